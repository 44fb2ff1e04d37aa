// Localcluster runs three Klamm brokers on loopback until it is interrupted. Its arguments are key=value settings for every
// broker. They form a quorum, unless coordination.backend is zookeeper or etcd: it then starts that server too.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/klamm/klamm/internal/process"
	"github.com/klamm/klamm/internal/realetcd"
	"github.com/klamm/klamm/internal/realkafka"
	"github.com/klamm/klamm/internal/realklamm"
)

const (
	brokerCount  = 3
	startTimeout = time.Minute
	stopTimeout  = 30 * time.Second
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	err := run(ctx, os.Stdout, os.Args[1:])
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(ctx context.Context, out io.Writer, settings []string) (err error) {
	dir, err := os.MkdirTemp("", "klamm-cluster-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)

	fmt.Fprintln(out, "Starting.")
	store, joining, err := prepareStore(ctx, dir, settings)
	if err != nil {
		return err
	}
	brokers, err := prepareBrokers(ctx, dir, joining, settings)
	if err != nil {
		return err
	}
	defer func() {
		err = errors.Join(err, stopAll(brokers))
		for _, server := range store {
			server.Kill() // Its data goes anyway, and etcd has no clean exit status.
		}
	}()
	starting, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	for _, servers := range [][]*process.Server{store, brokers} {
		if err := realklamm.StartTogether(starting, servers...); err != nil {
			return err
		}
	}
	describe(out, slices.Concat(store, brokers))
	<-ctx.Done()
	fmt.Fprintln(out, "\nStopping.")
	return nil
}

// prepareStore returns the servers that the backend needs, and the settings with which a broker joins.
func prepareStore(ctx context.Context, dir string, settings []string) (_ []*process.Server, joining func(id int, addr string) []string, _ error) {
	just := func(setting string) func(int, string) []string {
		return func(int, string) []string { return []string{setting} }
	}
	switch {
	case slices.Contains(settings, "coordination.backend=zookeeper"):
		kafka, err := realkafka.Install(ctx, realkafka.V3)
		if err != nil {
			return nil, nil, err
		}
		zooKeeper, err := kafka.NewZooKeeper(filepath.Join(dir, "zookeeper"))
		if err != nil {
			return nil, nil, err
		}
		return []*process.Server{zooKeeper}, just("zookeeper.connect=" + zooKeeper.Addr), nil
	case slices.Contains(settings, "coordination.backend=etcd"):
		etcd, err := realetcd.NewCluster(dir, 1)
		if err != nil {
			return nil, nil, err
		}
		return etcd, just("etcd.endpoints=" + etcd[0].Addr), nil
	}
	quorum, err := realklamm.NewQuorum(brokerCount)
	return nil, quorum.Settings, err
}

func prepareBrokers(ctx context.Context, dir string, joining func(int, string) []string, settings []string) (servers []*process.Server, _ error) {
	klamm, err := realklamm.Build(ctx, dir)
	if err != nil {
		return nil, err
	}
	for id := 1; id <= brokerCount; id++ {
		broker, err := klamm.NewBroker(filepath.Join(dir, fmt.Sprint("broker-", id)), id, "default.replication.factor=3", "min.insync.replicas=2")
		if err != nil {
			return nil, err
		}
		if err := broker.Configure(append(joining(id, broker.Addr), settings...)...); err != nil {
			return nil, err
		}
		servers = append(servers, &broker.Server)
	}
	return servers, nil
}

func describe(out io.Writer, servers []*process.Server) {
	var bootstrap []string
	fmt.Fprintln(out)
	for _, server := range servers {
		fmt.Fprintf(out, "  %-15s %s  pid %-7d %s\n", server.Name, server.Addr, server.PID(), server.LogFile)
		bootstrap = append(bootstrap, server.Addr)
	}
	fmt.Fprintf(out, "\nConnect with --bootstrap-server %s\n", strings.Join(bootstrap[len(bootstrap)-brokerCount:], ","))
	fmt.Fprintln(out, "Kill a broker by its pid to see a failover. Ctrl-C stops the cluster and deletes its data.")
}

func stopAll(servers []*process.Server) (err error) {
	ctx, cancel := context.WithTimeout(context.Background(), stopTimeout)
	defer cancel()
	for _, server := range slices.Backward(servers) {
		err = errors.Join(err, server.Stop(ctx))
	}
	return err
}
