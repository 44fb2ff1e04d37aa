// Package plugins runs the same plugins compiled in, as processes and as WASM, on whole brokers.
package plugins

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/cmd/cli"
	"github.com/klamm/klamm/internal/brokertest"
	"github.com/klamm/klamm/internal/wasmtest"
	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/plugins/admin"
	"github.com/klamm/klamm/plugins/groups"
	"github.com/klamm/klamm/plugins/inspect"
	"github.com/klamm/klamm/plugins/kafka"
	"github.com/klamm/klamm/plugins/loader"
	"github.com/klamm/klamm/plugins/process"
	"github.com/klamm/klamm/plugins/wasm"
	"github.com/klamm/klamm/tests/internal/fixture"
	"github.com/klamm/klamm/tests/internal/guests"
)

// The runtimes, as klamm plugin list names them.
const (
	compiledIn = "compiled-in"
	asProcess  = "process"
	asWASM     = "wasm"
)

// now is the time on every broker's clock.
var now = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

var (
	// shared has the program's two builds, and the WASM cache that all brokers start with.
	shared string

	buildProcess = sync.OnceValue(func() error {
		return wasmtest.BuildNative(context.Background(), guests.Program, filepath.Join(shared, "guest"))
	})
	buildWASM = sync.OnceValue(func() error {
		code, err := wasmtest.Build(context.Background(), guests.Program)
		return errors.Join(err, os.WriteFile(filepath.Join(shared, "guest.wasm"), code, 0o644))
	})
	warmCache sync.Once
)

func TestMain(m *testing.M) {
	var err error
	if shared, err = os.MkdirTemp("", "klamm-guests-"); err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(shared)
	m.Run()
}

// A rig is a broker with some plugins in one runtime.
type rig struct {
	*brokertest.Broker
	t      *testing.T
	client *kgo.Client
	admin  *kadm.Client
}

func modules() []kernel.Module {
	return []kernel.Module{kafka.Module, groups.Module, admin.Module, loader.Module, wasm.Module, process.Module, inspect.Module}
}

func start(t *testing.T, runtime string, more brokertest.Options, plugins ...string) *rig {
	t.Helper()
	b := prepare(t, runtime, more, plugins...)
	if runtime == asWASM {
		warmCache.Do(func() {
			first := prepare(t, asWASM, brokertest.Options{}, "echo")
			first.Start()
			first.Stop()
			linkCache(t, first.Settings["log.dirs"], shared)
		})
		linkCache(t, shared, b.Settings["log.dirs"])
	}
	b.Start()
	client := fixture.Client(t, b.Addr(), kgo.RequestTimeoutOverhead(fixture.Patience))
	return &rig{Broker: b, t: t, client: client, admin: kadm.NewClient(client)}
}

func prepare(t *testing.T, runtime string, more brokertest.Options, plugins ...string) *brokertest.Broker {
	t.Helper()
	dir := t.TempDir()
	o := brokertest.Options{Modules: append(modules(), more.Modules...), Now: func() time.Time { return now }, Settings: map[string]string{
		"plugin.dir": dir, "offsets.topic.num.partitions": "1", "log.sync.sole.replica": "false",
		"wasm.call.timeout.ms": "10000", "produce.check.timeout.ms": "10000",
	}}
	maps.Copy(o.Settings, more.Settings)
	for _, name := range plugins {
		switch {
		case runtime == compiledIn:
			plugin, _ := guests.Find(name)
			o.Modules = append(o.Modules, kernel.Plugin(plugin))
		case runtime == asProcess:
			fixture.Check(t, errors.Join(buildProcess(), guests.Link(filepath.Join(shared, "guest"), dir, name)))
		case strings.HasPrefix(name, "garbage-"):
			fixture.Check(t, os.WriteFile(filepath.Join(dir, name+".wasm"), wasmtest.Garbage(name).Module().Assemble(), 0o644))
		default:
			fixture.Check(t, errors.Join(buildWASM(), guests.Link(filepath.Join(shared, "guest.wasm"), dir, name)))
		}
	}
	return brokertest.New(t, o)
}

func linkCache(t *testing.T, from, to string) {
	files, _ := filepath.Glob(filepath.Join(from, "klamm-wasm-*"))
	for _, file := range files {
		fixture.Check(t, os.Link(file, filepath.Join(to, filepath.Base(file))))
	}
}

// klamm runs a command line against the broker, and returns what it prints, with columns one space apart.
func (r *rig) klamm(line string) (string, error) {
	var out bytes.Buffer
	root := &cobra.Command{SilenceUsage: true}
	root.AddCommand(inspect.Module.(cli.Commander).Commands()...)
	root.AddCommand(loader.Module.(cli.BuildCommander).CommandsFor(modules())...)
	root.SetArgs(append(strings.Fields(line), "--bootstrap-server", r.Addr()))
	root.SetOut(&out)
	root.SetErr(&out)
	err := root.ExecuteContext(fixture.Context(r.t))
	return strings.Join(strings.Fields(out.String()), " "), err
}

func (r *rig) mustKlamm(line string) string {
	r.t.Helper()
	out, err := r.klamm(line)
	if err != nil {
		r.t.Fatalf("klamm %s: %s", line, out)
	}
	return out
}

func (r *rig) createTopic(name string, configs ...string) {
	r.t.Helper()
	fixture.CreateTopic(r.t, r.Addr(), name, 1, 1, configs...)
}

// alter sets key=value pairs on a topic, or on all brokers if that is empty.
func (r *rig) alter(topic string, pairs ...string) error {
	var configs []kadm.AlterConfig
	for _, pair := range pairs {
		key, value, _ := strings.Cut(pair, "=")
		configs = append(configs, kadm.AlterConfig{Name: key, Value: &value})
	}
	var answers kadm.AlterConfigsResponses
	var err error
	if topic == "" {
		answers, err = r.admin.AlterBrokerConfigs(fixture.Context(r.t), configs)
	} else {
		answers, err = r.admin.AlterTopicConfigs(fixture.Context(r.t), configs, topic)
	}
	if err != nil {
		return err
	}
	return explained(answers[0].Err, answers[0].ErrMessage)
}

func explained(err error, message string) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%w: %s", err, message)
}

// produce writes the records as one batch, whose time is at. It has no producer id, so equal records make equal files.
func (r *rig) produce(topic string, at time.Time, records ...kmsg.Record) error {
	var encoded []byte
	for i, record := range records {
		record.OffsetDelta = int32(i)
		encoded = fixture.AppendRecord(encoded, record)
	}
	batch := fixture.Seal(kmsg.RecordBatch{
		Magic: 2, NumRecords: int32(len(records)), LastOffsetDelta: int32(len(records) - 1), Records: encoded,
		FirstTimestamp: at.UnixMilli(), MaxTimestamp: at.UnixMilli(), ProducerID: -1, ProducerEpoch: -1, FirstSequence: -1,
	})
	response, err := r.client.Broker(int(r.ID)).Request(fixture.Context(r.t), &kmsg.ProduceRequest{Topics: []kmsg.ProduceRequestTopic{{
		Topic: topic, TopicID: r.Host().Image().Topic(topic).ID, Partitions: []kmsg.ProduceRequestTopicPartition{{Records: batch}},
	}}})
	if err != nil {
		return err
	}
	answer := response.(*kmsg.ProduceResponse).Topics[0].Partitions[0]
	told, _ := json.Marshal([]any{answer.ErrorMessage, answer.ErrorRecords})
	return explained(kerr.ErrorForCode(answer.ErrorCode), string(told))
}

// files returns a topic's segments, one after the other, without those that are deleted but not gone yet.
func (r *rig) files(topic string) (all []byte) {
	r.t.Helper()
	paths, _ := filepath.Glob(filepath.Join(r.Settings["log.dirs"], topic+"-0", "*.log"))
	starts, err := r.admin.ListStartOffsets(fixture.Context(r.t), topic)
	fixture.Check(r.t, errors.Join(err, starts.Error()))
	for _, path := range paths {
		if filepath.Base(path) < fmt.Sprintf("%020d", starts[topic][0].Offset) {
			continue
		}
		segment, err := os.ReadFile(path)
		fixture.Check(r.t, err)
		all = append(all, segment...)
	}
	return all
}
