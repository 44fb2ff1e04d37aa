package tools_test

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm/klamm/coordination"
	"github.com/klamm/klamm/coordination/memory"
	"github.com/klamm/klamm/internal/brokertest"
	"github.com/klamm/klamm/internal/wake"
	"github.com/klamm/klamm/internal/zktree"
	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/plugins/groups"
	"github.com/klamm/klamm/plugins/kafka"
	"github.com/klamm/klamm/plugins/quotas"
	"github.com/klamm/klamm/plugins/tools"
)

// A rig runs commands on a cluster. The cluster's tree stands in for the ZooKeeper of any --zookeeper.
type rig struct {
	*brokertest.Cluster
	t *testing.T
}

func start(t *testing.T, brokers int, more ...kernel.Module) rig {
	t.Parallel()
	return rig{brokertest.StartCluster(t, brokers, brokertest.Options{
		Modules: append([]kernel.Module{kafka.Module, groups.Module, quotas.Module}, more...),
		Settings: map[string]string{
			"offsets.topic.num.partitions": "3", "offsets.topic.replication.factor": "1", "group.initial.rebalance.delay.ms": "0",
			"auto.leader.rebalance.enable": "false", "log.sync.sole.replica": "false", "replica.fetch.max.bytes": "20000",
		},
	}), t}
}

type treeDialer struct{ *memory.Tree }

func (d treeDialer) DialZooKeeper(ctx context.Context, _, _ string) (coordination.Session, error) {
	return d.Connect(ctx)
}

// run returns standard output with each line's columns one space apart, and standard error followed by the failure.
func (r rig) run(line string) (out, notes string, err error) {
	args := strings.Fields(line)
	if !strings.Contains(line, "--zookeeper") && !strings.Contains(line, "--bootstrap-server") {
		args = append(args, "--bootstrap-server", r.Any().Addr())
	}
	var stdout, stderr strings.Builder
	root := &cobra.Command{Use: "klamm", SilenceUsage: true, SilenceErrors: true}
	root.AddCommand(tools.Module.(interface{ Commands() []*cobra.Command }).Commands()...)
	root.SetArgs(args)
	root.SetOut(&stdout)
	root.SetErr(&stderr)
	ctx, cancel := context.WithTimeout(zktree.WithDialer(r.t.Context(), treeDialer{r.Tree}), brokertest.Patience)
	defer cancel()
	if err = root.ExecuteContext(ctx); err != nil {
		fmt.Fprintln(&stderr, err)
	}
	for text := range strings.Lines(stdout.String()) {
		out += strings.Join(strings.Fields(text), " ") + "\n"
	}
	return out, stderr.String(), err
}

// ok wants a command to succeed, and what it prints on both streams to match every pattern.
func (r rig) ok(line string, patterns ...string) string {
	r.t.Helper()
	return r.want(true, line, patterns)
}

func (r rig) fails(line string, patterns ...string) {
	r.t.Helper()
	r.want(false, line, patterns)
}

func (r rig) want(success bool, line string, patterns []string) string {
	r.t.Helper()
	out, notes, err := r.run(line)
	if (err == nil) != success {
		r.t.Fatalf("%s: the error is %v\n%s%s", line, err, out, notes)
	}
	for _, pattern := range patterns {
		if !regexp.MustCompile(pattern).MatchString(out + notes) {
			r.t.Errorf("%s: no %q in\n%s%s", line, pattern, out, notes)
		}
	}
	return out
}

// prints wants exactly that standard output.
func (r rig) prints(line, want string) {
	r.t.Helper()
	if out := r.ok(line); out != want {
		r.t.Errorf("%s printed\n%s\nwant\n%s", line, out, want)
	}
}

// json wants a command's whole output under --json to be one value, which has the text given once it is compact.
func (r rig) json(line, want string) {
	r.t.Helper()
	var compact bytes.Buffer
	if err := json.Compact(&compact, []byte(r.ok(line+" --json"))); err != nil || !strings.Contains(compact.String(), want) {
		r.t.Errorf("%s --json: %v: no %s in\n%s", line, err, want, &compact)
	}
}

func (r rig) await(line, pattern string) {
	r.t.Helper()
	ctx, cancel := context.WithTimeout(r.t.Context(), brokertest.Patience)
	defer cancel()
	for out, notes, _ := r.run(line); !regexp.MustCompile(pattern).MatchString(out); out, notes, _ = r.run(line) {
		if !wake.Sleep(ctx, 10*time.Millisecond) {
			r.t.Fatalf("%s: no %q in\n%s%s", line, pattern, out, notes)
		}
	}
}

func (r rig) file(text string) string {
	path := filepath.Join(r.t.TempDir(), "file")
	r.check(os.WriteFile(path, []byte(text), 0o600))
	return path
}

func (r rig) check(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func (r rig) client(opts ...kgo.Opt) *kgo.Client {
	client, err := kgo.NewClient(append(opts, kgo.SeedBrokers(r.Addrs()...), kgo.MetadataMinAge(10*time.Millisecond))...)
	r.check(err)
	r.t.Cleanup(client.Close)
	return client
}

// produce writes n records to partition 0, each in a batch of its own, one for each day from 2020-01-01.
func (r rig) produce(topic string, n, size int) {
	client := r.client(kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerLinger(0), kgo.ProducerBatchCompression(kgo.NoCompression()))
	for day := range n {
		record := &kgo.Record{Topic: topic, Value: make([]byte, size), Timestamp: time.Date(2020, 1, 1+day, 0, 0, 0, 0, time.UTC)}
		r.check(client.ProduceSync(r.t.Context(), record).FirstErr())
	}
}
