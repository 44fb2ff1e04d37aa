//go:build interop

package secure

import (
	"crypto/tls"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"reflect"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm/klamm/internal/process"
	"github.com/klamm/klamm/internal/realkafka"
	"github.com/klamm/klamm/internal/testcert"
	"github.com/klamm/klamm/tests/internal/fixture"
)

// A member is a broker whose listener SASL_SSL serves other brokers and the load. PLAINTEXT is for the test's own looks.
type member struct {
	*process.Broker
	secureAddr, keyStore string
}

type cluster struct {
	ca        testcert.Identity
	zooKeeper *process.Server
	members   []member
}

// add starts a broker. The same settings serve Klamm and Kafka.
func (c *cluster) add(t *testing.T, create func(dir string, id int, connect string, settings ...string) (*process.Broker, error), more ...string) {
	m := member{keyStore: c.ca.Issue(t, "broker").PKCS12(t, "first")}
	var err error
	m.Broker, err = create(t.TempDir(), len(c.members)+1, c.zooKeeper.Addr, append(saslSettings("SASL_SSL"),
		"security.inter.broker.protocol=SASL_SSL", "sasl.mechanism.inter.broker.protocol=SCRAM-SHA-512", "listener.name.sasl_ssl.ssl.client.auth=required",
		"ssl.keystore.location="+m.keyStore, "ssl.keystore.password=first", "ssl.truststore.type=PEM", "ssl.truststore.location="+c.ca.TrustStore,
		"password.encoder.secret=encoder", "zookeeper.session.timeout.ms=600000", "auto.leader.rebalance.enable=false")...)
	fixture.Check(t, err)
	fixture.Check(t, m.Configure(more...))
	m.secureAddr = listen(t, m.Broker, "SASL_SSL")["SASL_SSL"]
	fixture.Start(t, &m.Server)
	c.members = append(c.members, m)
}

func startCluster(t *testing.T, size int) *cluster {
	c := &cluster{ca: testcert.New(t, "ca"), zooKeeper: fixture.ZooKeeper(t)}
	for range size {
		c.add(t, fixture.Klamm(t).NewZooKeeperBroker, scramUsers, "ssl.file.check.interval.ms=100")
	}
	return c
}

func (c *cluster) way(t *testing.T) way {
	return way{c.members[0].secureAddr, "SASL_SSL", "SCRAM-SHA-256", c.ca, c.ca.Issue(t, "ana")}
}

// load writes to a topic of which every broker leads a partition. Each write needs all three.
func (c *cluster) load(t *testing.T, more ...kgo.Opt) *fixture.Load {
	w := c.way(t)
	fixture.CreateTopic(t, c.members[0].Addr, "orders", 3, 3, "min.insync.replicas=3")
	return fixture.StartLoad(t, c.members[0].Addr, "orders", 3, append(append(w.options(), kgo.SeedBrokers(w.addr)), more...)...)
}

func (c *cluster) shows(m member, id testcert.Identity) error {
	conn, err := tls.Dial("tcp", m.secureAddr, c.ca.Client(id))
	if err != nil {
		return err
	}
	defer conn.Close()
	if !conn.ConnectionState().PeerCertificates[0].Equal(id.Pair.Leaf) {
		return fmt.Errorf("%s shows another certificate", m.Name)
	}
	return nil
}

// hangUps counts the connections that a client has lost.
type hangUps struct{ atomic.Int64 }

func (h *hangUps) OnBrokerDisconnect(kgo.BrokerMetadata, net.Conn) { h.Add(1) }

func TestAClusterRotatesItsCertificatesUnderLoad(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 3)
	var lost hangUps
	load := c.load(t, kgo.WithHooks(&lost), kgo.ConnIdleTimeout(15*time.Minute))
	lostBefore := lost.Load()
	const prefix = "listener.name.sasl_ssl."

	// Broker 1 is given another file by Kafka's tool, 2 by Klamm's, and 3 finds its own file replaced.
	w := c.way(t)
	tools := fixture.Tools{Kafka: fixture.Kafka(t, realkafka.V4), Bootstrap: w.addr}
	for i, m := range c.members {
		id := c.ca.Issue(t, "broker")
		args := []string{"--command-config", w.properties(t), "--entity-type", "brokers", "--entity-name", fmt.Sprint(i + 1), "--alter", "--add-config",
			fmt.Sprintf("%sssl.keystore.location=%s,%[1]sssl.keystore.password=second,%[1]sssl.key.password=third", prefix, id.JKS(t, "second", "third"))}
		switch i {
		case 0:
			tools.Run(t, "kafka-configs", args...)
		case 1:
			_, err := process.Output(fixture.Klamm(t).Command(fixture.Context(t), append([]string{"configs"}, args...)...))
			fixture.Check(t, err)
		case 2:
			fixture.Check(t, os.Rename(id.PKCS12(t, "first"), m.keyStore))
		}
		fixture.Eventually(t, func() error { return c.shows(m, id) })
		load.AwaitProgress(t)
	}
	if n := lost.Load() - lostBefore; n > 0 {
		t.Errorf("the producer lost %d connections", n)
	}

	// A restart makes all brokers shake hands with the new certificates.
	fixture.Check(t, c.members[0].Stop(fixture.Context(t)))
	fixture.Check(t, c.members[0].Start(fixture.Context(t)))
	load.Verify(t)
}

func TestKafkaReplicatesWithKlammOverTLSAndSCRAM(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 2)
	c.add(t, fixture.Kafka(t, realkafka.V3).NewZooKeeperBroker)
	c.load(t).Verify(t)

	conn, _, err := zk.Connect([]string{c.zooKeeper.Addr}, time.Minute, zk.WithLogInfo(false))
	fixture.Check(t, err)
	defer conn.Close()
	registration := func(id int) (node map[string]any) {
		data, _, err := conn.Get(fmt.Sprint("/brokers/ids/", id))
		fixture.Check(t, err)
		m := c.members[id-1]
		fixture.Check(t, json.Unmarshal([]byte(strings.NewReplacer(m.Addr, "open", m.secureAddr, "secure").Replace(string(data))), &node))
		for _, own := range []string{"port", "timestamp", "klamm"} {
			delete(node, own)
		}
		return node
	}
	if ours, theirs := registration(1), registration(3); !reflect.DeepEqual(ours, theirs) {
		t.Errorf("Klamm registers as %v, and Kafka as %v", ours, theirs)
	}
}
