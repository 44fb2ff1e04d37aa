// Localcluster runs a real ZooKeeper and three Klamm brokers on loopback until it is interrupted. Its arguments are
// key=value settings for every broker.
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

	fmt.Fprintln(out, "Starting. The first run downloads ZooKeeper with Maven.")
	servers, err := prepare(ctx, dir, settings)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, stopAll(servers)) }()
	starting, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	for _, server := range servers {
		if err := server.Start(starting); err != nil {
			return err
		}
	}
	describe(out, servers)
	<-ctx.Done()
	fmt.Fprintln(out, "\nStopping.")
	return nil
}

// prepare returns ZooKeeper, then the brokers.
func prepare(ctx context.Context, dir string, settings []string) ([]*process.Server, error) {
	kafka, err := realkafka.Install(ctx, realkafka.V3)
	if err != nil {
		return nil, err
	}
	klamm, err := realklamm.Build(ctx, dir)
	if err != nil {
		return nil, err
	}
	zooKeeper, err := kafka.NewZooKeeper(filepath.Join(dir, "zookeeper"))
	if err != nil {
		return nil, err
	}
	servers := []*process.Server{zooKeeper}
	settings = append([]string{"default.replication.factor=3", "min.insync.replicas=2"}, settings...)
	for id := 1; id <= brokerCount; id++ {
		broker, err := klamm.NewZooKeeperBroker(filepath.Join(dir, fmt.Sprint("broker-", id)), id, zooKeeper.Addr, settings...)
		if err != nil {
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
	fmt.Fprintf(out, "\nConnect with --bootstrap-server %s\n", strings.Join(bootstrap[1:], ","))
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
