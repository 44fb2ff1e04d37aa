package tests

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/klamm/klamm/internal/process"
	"github.com/klamm/klamm/internal/rawkafka"
	"github.com/klamm/klamm/tests/internal/fixture"
)

// The producer retries across each crash, so this also shows that its duplicates are caught after a restart.
func TestKill9KeepsAcknowledgedRecords(t *testing.T) {
	t.Parallel()
	broker := fixture.Broker(t)
	fixture.CreateTopic(t, broker.Addr, "orders", 4, 1, "segment.ms=100")
	load := fixture.StartLoad(t, broker.Addr, "orders", 4)
	for range 5 {
		broker.Kill()
		fixture.Check(t, broker.Start(fixture.Context(t)))
		load.AwaitProgress(t)
	}
	load.Verify(t)
}

func TestSIGTERMKeepsAcknowledgedRecordsAndExitsCleanly(t *testing.T) {
	t.Parallel()
	broker := fixture.Broker(t)
	fixture.CreateTopic(t, broker.Addr, "orders", 4, 1)
	load := fixture.StartLoad(t, broker.Addr, "orders", 4)
	fixture.Check(t, broker.Stop(fixture.Context(t)))
	fixture.Check(t, broker.Start(fixture.Context(t)))
	load.Verify(t)
}

func TestKill9KeepsAcknowledgedCommits(t *testing.T) {
	t.Parallel()
	broker := fixture.Broker(t)
	fixture.CreateTopic(t, broker.Addr, "orders", 1, 1)
	acknowledged := make([]atomic.Int64, 8)
	for round := range int64(3) {
		// The commits end before the restart: a retry would hide a lost one.
		admin := fixture.Admin(t, broker.Addr)
		ctx, stop := context.WithCancel(t.Context())
		var committers sync.WaitGroup
		for i := range acknowledged {
			committers.Go(func() { commitUpward(ctx, admin, fmt.Sprint("group-", i), &acknowledged[i]) })
		}
		fixture.Eventually(t, func() error {
			for i := range acknowledged {
				if offset := acknowledged[i].Load(); offset < (round+1)*20 {
					return fmt.Errorf("group-%d is stuck at %d", i, offset)
				}
			}
			return nil
		})
		broker.Kill()
		stop()
		committers.Wait()

		fixture.Check(t, broker.Start(fixture.Context(t)))
		for i := range acknowledged {
			got, want := fixture.Committed(t, broker.Addr, fmt.Sprint("group-", i), "orders")[0], acknowledged[i].Load()
			if got != want && got != want+1 {
				t.Fatalf("group-%d is at offset %d after the crash, but %d was acknowledged", i, got, want)
			}
		}
	}
}

func commitUpward(ctx context.Context, admin *kadm.Client, group string, acknowledged *atomic.Int64) {
	for ctx.Err() == nil {
		var offsets kadm.Offsets
		offsets.AddOffset("orders", 0, acknowledged.Load()+1, -1)
		if admin.CommitAllOffsets(ctx, group, offsets) == nil {
			acknowledged.Add(1)
		}
	}
}

func TestKill9KeepsTopicsAndTheirConfig(t *testing.T) {
	t.Parallel()
	broker := fixture.Broker(t)
	fixture.CreateTopic(t, broker.Addr, "kept", 3, 1, "retention.ms=123456789")
	fixture.CreateTopic(t, broker.Addr, "dropped", 1, 1)
	admin := fixture.Admin(t, broker.Addr)
	before, err := admin.Metadata(fixture.Context(t))
	fixture.Check(t, err)
	_, err = admin.DeleteTopic(fixture.Context(t), "dropped")
	fixture.Check(t, err)

	broker.Kill()
	fixture.Check(t, broker.Start(fixture.Context(t)))

	admin = fixture.Admin(t, broker.Addr)
	after, err := admin.Metadata(fixture.Context(t))
	fixture.Check(t, err)
	if kept := after.Topics["kept"]; after.Cluster != before.Cluster || kept.ID != before.Topics["kept"].ID || len(kept.Partitions) != 3 {
		t.Errorf("the cluster was %+v, and is %+v", before, after)
	}
	if after.Topics.Has("dropped") {
		t.Error("the deleted topic is back")
	}
	configs, err := admin.DescribeTopicConfigs(fixture.Context(t), "kept")
	fixture.Check(t, err)
	values := map[string]string{}
	for _, config := range configs[0].Configs {
		values[config.Key] = config.MaybeValue()
	}
	if got := values["retention.ms"]; got != "123456789" {
		t.Errorf("retention.ms is %q after the crash", got)
	}
}

func TestSecondBrokerOnAFolderExitsWithOneLine(t *testing.T) {
	t.Parallel()
	first := fixture.Broker(t)
	second, err := fixture.Klamm(t).NewStandalone(t.TempDir(), "log.dirs="+first.DataDir)
	fixture.Check(t, err)
	wantOneLineExit(t, second, first.DataDir, "another")
	fixture.Check(t, rawkafka.Probe(fixture.Context(t), first.Addr))
}

func TestBrokerOnABusyPortExitsWithOneLine(t *testing.T) {
	t.Parallel()
	broker, err := fixture.Klamm(t).NewStandalone(t.TempDir())
	fixture.Check(t, err)
	squatter, err := net.Listen("tcp", broker.Addr)
	fixture.Check(t, err)
	wantOneLineExit(t, broker, broker.Addr, "in use")

	// The failed start has left nothing in the way.
	fixture.Check(t, squatter.Close())
	fixture.Check(t, broker.Start(fixture.Context(t)))
}

func wantOneLineExit(t *testing.T, broker *process.Broker, fragments ...string) {
	t.Helper()
	fixture.Own(t, &broker.Server)
	fixture.Check(t, broker.Launch())
	err := broker.Wait(fixture.Context(t))
	if exit, ok := errors.AsType[*exec.ExitError](err); !ok || exit.ExitCode() != 1 {
		t.Fatalf("the broker ended with %v, want exit status 1", err)
	}
	if lines := strings.Count(broker.Log(), "\n"); lines != 1 {
		t.Errorf("the broker printed %d lines, want 1", lines)
	}
	fixture.WantText(t, broker.Log(), fragments...)
}

func TestLogsCanBeJSON(t *testing.T) {
	t.Parallel()
	text, err := os.ReadFile(fixture.Broker(t, "log.format=json", "no.such.key=\\u001b").LogFile)
	fixture.Check(t, err)
	fixture.WantText(t, string(text), `"level":"WARN"`, `"msg":"listening"`)
	for line := range strings.Lines(string(text)) {
		if !json.Valid([]byte(line)) {
			t.Errorf("not JSON: %s", line)
		}
	}
}
