//go:build interop

package main

import (
	"bufio"
	"context"
	"io"
	"net"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm/klamm/tests/internal/fixture"
)

func TestClusterServesUntilInterrupted(t *testing.T) {
	t.Run("quorum", func(t *testing.T) { serveUntilInterrupted(t) })
	t.Run("etcd", func(t *testing.T) { serveUntilInterrupted(t, "coordination.backend=etcd") })
	t.Run("zookeeper", func(t *testing.T) { serveUntilInterrupted(t, "coordination.backend=zookeeper") })
}

func serveUntilInterrupted(t *testing.T, settings ...string) {
	ctx, interrupt := context.WithCancel(t.Context())
	printed, out := io.Pipe()
	result := make(chan error, 1)
	go func() {
		result <- run(ctx, out, settings)
		_ = out.Close()
	}()
	var bootstrap string
	for lines := bufio.NewScanner(printed); lines.Scan(); {
		if addrs, found := strings.CutPrefix(lines.Text(), "Connect with --bootstrap-server "); found {
			bootstrap = addrs
			fixture.CreateTopic(t, bootstrap, "orders", 3, 3)
			fixture.Produce(t, fixture.Client(t, bootstrap), &kgo.Record{Topic: "orders", Value: []byte("hello")})
			interrupt()
		}
	}
	interrupt()
	fixture.Check(t, <-result)

	addrs := strings.Split(bootstrap, ",")
	if len(addrs) != brokerCount {
		t.Fatalf("it printed the brokers %q", bootstrap)
	}
	for _, addr := range addrs {
		if conn, err := net.Dial("tcp", addr); err == nil {
			_ = conn.Close()
			t.Errorf("%s still accepts connections", addr)
		}
	}
}
