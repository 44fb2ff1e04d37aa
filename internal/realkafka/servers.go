package realkafka

import (
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/klamm/klamm/internal/process"
)

// ClusterID is the id of every KRaft cluster that this package formats.
const ClusterID = "a2xhbW0tcmVhbC1rYWZrYQ"

// The classes of Kafka's authorizers, with KRaft and with ZooKeeper. Klamm takes either.
const (
	StandardAuthorizer = "org.apache.kafka.metadata.authorizer.StandardAuthorizer"
	ACLAuthorizer      = "kafka.security.authorizer.AclAuthorizer"
)

// Tuned returns k with brokers that run as Kafka's own script starts them, on 1 GiB of heap. Benchmarks need that; by
// default a broker gets a small JVM that starts fast.
func (k *Kafka) Tuned() *Kafka {
	tuned := *k
	tuned.tuned = true
	return &tuned
}

// NewStandalone prepares one KRaft node, broker and controller in one, with id 1. It is formatted but not started.
// Settings are key=value lines.
func (k *Kafka) NewStandalone(ctx context.Context, dir string, settings ...string) (*process.Broker, error) {
	nodes, err := k.NewKRaftCluster(ctx, dir, 1, settings...)
	if err != nil {
		return nil, err
	}
	return nodes[0], nil
}

// NewKRaftCluster prepares size nodes with ids from 1, each broker and controller in one, in folders under dir. They need
// a majority to serve: Launch them all, then AwaitReady.
func (k *Kafka) NewKRaftCluster(ctx context.Context, dir string, size int, settings ...string) ([]*process.Broker, error) {
	controllers, voters := make([]string, size), make([]string, size)
	for i := range size {
		addr, err := process.FreeAddr()
		if err != nil {
			return nil, err
		}
		controllers[i], voters[i] = addr, fmt.Sprintf("%d@%s", i+1, addr)
	}
	nodes := make([]*process.Broker, size)
	for i := range size {
		node, err := k.newBroker(filepath.Join(dir, fmt.Sprint("kafka-", i+1)), i+1)
		if err != nil {
			return nil, err
		}
		if err := node.Configure(slices.Concat([]string{
			"process.roles=broker,controller",
			fmt.Sprint("node.id=", i+1),
			"controller.quorum.voters=" + strings.Join(voters, ","),
			"controller.listener.names=CONTROLLER",
			fmt.Sprintf("listeners=PLAINTEXT://%s,CONTROLLER://%s", node.Addr, controllers[i]),
			fmt.Sprint("offsets.topic.replication.factor=", min(size, 3)),
			fmt.Sprint("transaction.state.log.replication.factor=", min(size, 3)),
			fmt.Sprint("transaction.state.log.min.isr=", min(size, 2)),
		}, settings)...); err != nil {
			return nil, err
		}
		format := []string{"format", "-t", ClusterID, "-c", node.ConfigFile}
		if k.Version != V3 && !k.tuned {
			// With this feature a new cluster has a dynamic min.insync.replicas that cannot be removed.
			format = append(format, "--feature", "eligible.leader.replicas.version=0")
		}
		if _, err := k.Run(ctx, "kafka-storage", format...); err != nil {
			return nil, err
		}
		nodes[i] = node
	}
	return nodes, nil
}

// NewZooKeeperBroker prepares a broker in ZooKeeper mode, which only V3 has. It is not started.
func (k *Kafka) NewZooKeeperBroker(dir string, id int, connect string, settings ...string) (*process.Broker, error) {
	broker, err := k.newBroker(dir, id)
	if err != nil {
		return nil, err
	}
	return broker, broker.Configure(append([]string{fmt.Sprint("broker.id=", id), "zookeeper.connect=" + connect}, settings...)...)
}

func (k *Kafka) newBroker(dir string, id int) (*process.Broker, error) {
	broker, err := process.NewBroker(fmt.Sprintf("Kafka %s broker %d", k.Version, id), dir)
	if err != nil {
		return nil, err
	}
	flags := quickJVM()
	if k.tuned {
		flags = tunedJVM("-Xms1G", "-Xmx1G")
	}
	broker.Command = k.java(flags, "INFO", "kafka.Kafka", broker.ConfigFile)
	return broker, nil
}

// NewZooKeeper prepares a ZooKeeper server in dir; k must be V3. It is not started. Sessions may last from 1 s to 60 s.
// Settings are further lines of zoo.cfg.
func (k *Kafka) NewZooKeeper(dir string, settings ...string) (*process.Server, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	addr, err := process.FreeAddr()
	if err != nil {
		return nil, err
	}
	host, port, _ := strings.Cut(addr, ":")
	lines := append([]string{
		"tickTime=500", "maxSessionTimeout=60000", "maxClientCnxns=0", "admin.enableServer=false",
		"dataDir=" + filepath.Join(dir, "data"), "clientPortAddress=" + host, "clientPort=" + port,
	}, settings...)
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return nil, err
	}
	file := filepath.Join(dir, "zoo.cfg")
	if err := os.WriteFile(file, []byte(strings.Join(lines, "\n")+"\n"), 0o644); err != nil {
		return nil, err
	}
	return &process.Server{
		Name: "ZooKeeper", Addr: addr, Dir: dir, LogFile: filepath.Join(dir, "server.log"), Probe: probeZooKeeper,
		Command: k.java(quickJVM(), "INFO", "org.apache.zookeeper.server.quorum.QuorumPeerMain", file),
	}, nil
}

func probeZooKeeper(ctx context.Context, addr string) error {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", addr)
	if err != nil {
		return err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	if _, err := io.WriteString(conn, "srvr"); err != nil {
		return err
	}
	status, err := io.ReadAll(conn)
	if err == nil && !strings.Contains(string(status), "Mode: ") {
		return fmt.Errorf("ZooKeeper says %q", status)
	}
	return err
}
