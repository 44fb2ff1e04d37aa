package inspect_test

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm/klamm/cmd/cli"
	"github.com/klamm/klamm/internal/brokertest"
	"github.com/klamm/klamm/internal/cleaning/facts"
	"github.com/klamm/klamm/internal/wake"
	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/kernel/config"
	"github.com/klamm/klamm/kernel/metadata"
	"github.com/klamm/klamm/plugins/admin"
	"github.com/klamm/klamm/plugins/cleanup/erase"
	"github.com/klamm/klamm/plugins/cleanup/untilconsumed"
	"github.com/klamm/klamm/plugins/groups"
	"github.com/klamm/klamm/plugins/inspect"
	"github.com/klamm/klamm/plugins/internal/cleanup/report"
	"github.com/klamm/klamm/plugins/kafka"
	"github.com/klamm/klamm/sdk"
)

// A rig is a cluster with this module. Commands go to the first broker that is running.
type rig struct {
	*testing.T
	*brokertest.Cluster
}

// A hook is a module that only opens.
type hook func(*kernel.Host)

func (hook) Manifest() kernel.Manifest   { return kernel.Manifest{Name: "hook"} }
func (f hook) Open(h *kernel.Host) error { f(h); return nil }

// manual leaves all cleaning to the test.
var manual = hook(func(h *kernel.Host) { kernel.Provide(h, facts.Manual{}) })

func start(t *testing.T, brokers int, settings map[string]string, modules ...kernel.Module) *rig {
	t.Parallel()
	all := map[string]string{"offsets.topic.num.partitions": "3", "offsets.topic.replication.factor": "1", "log.sync.sole.replica": "false"}
	maps.Copy(all, settings)
	modules = append(modules, kafka.Module, groups.Module, admin.Module, inspect.Module, kernel.Plugin(erase.Plugin), kernel.Plugin(untilconsumed.Plugin))
	return &rig{t, brokertest.StartCluster(t, brokers, brokertest.Options{Modules: modules, Settings: all})}
}

func (r *rig) check(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) topic(name string, partitions int32, replicas int16, settings ...string) {
	r.Helper()
	topic := kernel.NewTopic{Name: name, Partitions: partitions, ReplicationFactor: replicas, Config: map[string]string{}}
	for _, setting := range settings {
		key, value, _ := strings.Cut(setting, "=")
		topic.Config[key] = value
	}
	r.CreateTopic(topic)
}

// alter returns when every running broker has the change.
func (r *rig) alter(topic string, settings ...string) error {
	change := config.Change{Entity: sdk.Entity{Kind: sdk.TopicEntity, Name: topic}}
	for _, setting := range settings {
		key, value, _ := strings.Cut(setting, "=")
		change.Edits = append(change.Edits, config.Edit{Key: key, Value: value})
	}
	if err := r.Any().Host().Config().Alter(r.Context(), change); err != nil {
		return err
	}
	described := func(b *brokertest.Broker) string {
		text, err := json.Marshal(b.Host().Config().Current().Topic(topic).Describe())
		r.check(err)
		return string(text)
	}
	for _, b := range r.Brokers {
		r.eventually("the change on every broker", func() bool { return !b.Running() || described(b) == described(r.Any()) })
	}
	return nil
}

func (r *rig) client(opts ...kgo.Opt) *kgo.Client {
	client, err := kgo.NewClient(append(opts, kgo.SeedBrokers(r.Addrs()...), kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.MetadataMinAge(10*time.Millisecond), kgo.ProducerLinger(0))...)
	r.check(err)
	r.Cleanup(client.Close)
	return client
}

// write sends a batch for each key=value of the script, dated age ago. A bare key is a tombstone.
func (r *rig) write(topic string, partition int32, age time.Duration, script string) {
	r.Helper()
	client := r.client()
	defer client.Close()
	for word := range strings.FieldsSeq(script) {
		key, value, hasValue := strings.Cut(word, "=")
		record := &kgo.Record{Topic: topic, Partition: partition, Key: []byte(key), Timestamp: time.Now().Add(-age)}
		if hasValue {
			record.Value = []byte(value)
		}
		r.check(client.ProduceSync(r.Context(), record).FirstErr())
	}
}

// roll closes the active segments of a topic's replicas, once they all have the leader's watermark.
func (r *rig) roll(topic string) {
	r.Helper()
	r.settle(topic)
	for _, b := range r.Brokers {
		if b.Running() {
			engine, _ := kernel.Lookup[facts.Engine](b.Host())
			for _, replica := range engine.Inspect(r.Context(), topic) {
				r.check(replica.Log.Roll())
			}
		}
	}
}

func (r *rig) settle(topic string) {
	r.Helper()
	r.eventually("watermarks at the end", func() bool {
		for _, p := range r.explain(topic).Partitions {
			for _, replica := range p.Replicas {
				if r.Broker(metadata.BrokerID(replica.Broker)).Running() && replica.HighWatermark != p.Replicas[0].End {
					return false
				}
			}
		}
		return true
	})
}

func (r *rig) eventually(what string, done func() bool) {
	r.Helper()
	ctx, cancel := context.WithTimeout(r.Context(), brokertest.Patience)
	defer cancel()
	for !done() {
		if !wake.Sleep(ctx, 20*time.Millisecond) {
			r.Fatalf("waited in vain for %s", what)
		}
	}
}

// try runs "klamm cleanup", and returns its standard output and standard error.
func (r *rig) try(args ...string) (stdout, stderr string, _ error) {
	var out, progress bytes.Buffer
	cmd := inspect.Module.(cli.Commander).Commands()[0]
	cmd.SilenceUsage, cmd.SilenceErrors = true, true
	cmd.SetArgs(append(args, "--bootstrap-server", r.Any().Addr()))
	cmd.SetOut(&out)
	cmd.SetErr(&progress)
	ctx, cancel := context.WithTimeout(r.Context(), brokertest.Patience)
	defer cancel()
	err := cmd.ExecuteContext(ctx)
	return out.String(), progress.String(), err
}

func (r *rig) run(args ...string) string {
	r.Helper()
	out, progress, err := r.try(args...)
	if err != nil {
		r.Fatalf("cleanup %s: %v\n%s%s", args, err, progress, out)
	}
	return out
}

func decode[T any](r *rig, args ...string) (v T) {
	r.Helper()
	r.check(json.Unmarshal([]byte(r.run(append(args, "--json")...)), &v))
	return v
}

func (r *rig) explain(topic string) report.Explanation {
	r.Helper()
	return decode[report.Explanation](r, "explain", "--topic", topic)
}

// says fails the test unless the command's output has each of the phrases.
func (r *rig) says(command string, phrases ...string) {
	r.Helper()
	out := r.run(strings.Fields(command)...)
	r.Logf("$ klamm cleanup %s\n%s", command, out)
	for _, phrase := range phrases {
		if !strings.Contains(out, phrase) {
			r.Errorf("cleanup %s does not say %q", command, phrase)
		}
	}
}

func (r *rig) refuses(command, phrase string) {
	r.Helper()
	if _, _, err := r.try(strings.Fields(command)...); !strings.Contains(fmt.Sprint(err), phrase) {
		r.Errorf("cleanup %s: got the error %v, want one with %q", command, err, phrase)
	}
}
