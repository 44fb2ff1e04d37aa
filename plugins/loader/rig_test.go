package loader_test

import (
	"context"
	"encoding/json"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm/klamm/cmd/cli"
	"github.com/klamm/klamm/coordination"
	"github.com/klamm/klamm/internal/brokertest"
	"github.com/klamm/klamm/internal/wake"
	"github.com/klamm/klamm/internal/wasmtest"
	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/kernel/config"
	"github.com/klamm/klamm/kernel/metadata"
	"github.com/klamm/klamm/plugins/admin"
	"github.com/klamm/klamm/plugins/internal/pluginreport"
	"github.com/klamm/klamm/plugins/kafka"
	"github.com/klamm/klamm/plugins/loader"
	"github.com/klamm/klamm/plugins/process"
	"github.com/klamm/klamm/plugins/wasm"
	"github.com/klamm/klamm/sdk"
)

func options(more ...kernel.Module) brokertest.Options {
	return brokertest.Options{Modules: append(more, kafka.Module, admin.Module, loader.Module, wasm.Module, process.Module)}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func write(t *testing.T, path string, content []byte) string {
	check(t, os.WriteFile(path, content, 0o644))
	return path
}

func file(t *testing.T, g wasmtest.Gate) string {
	return write(t, filepath.Join(t.TempDir(), "gate.wasm"), g.Assemble())
}

func gate(t *testing.T, version string) string {
	return file(t, wasmtest.Gate{Name: "gate", Version: version})
}

// execute runs klamm plugin against a broker.
func execute(ctx context.Context, out io.Writer, b *brokertest.Broker, args ...string) error {
	cmd := loader.Module.(cli.BuildCommander).CommandsFor(nil)[0]
	cmd.SilenceErrors, cmd.SilenceUsage = true, true
	cmd.SetOut(out)
	cmd.SetErr(out)
	cmd.SetArgs(append(args, "--bootstrap-server", b.Addr()))
	return cmd.ExecuteContext(ctx)
}

// run returns what a command prints, with each line's columns one space apart.
func run(t *testing.T, b *brokertest.Broker, args ...string) string {
	t.Helper()
	var out, squeezed strings.Builder
	check(t, execute(t.Context(), &out, b, args...))
	for line := range strings.Lines(out.String()) {
		squeezed.WriteString(strings.Join(strings.Fields(line), " ") + "\n")
	}
	return squeezed.String()
}

// refused returns the error of a command that must fail.
func refused(t *testing.T, b *brokertest.Broker, args ...string) string {
	t.Helper()
	err := execute(t.Context(), io.Discard, b, args...)
	if err == nil {
		t.Fatalf("%v succeeded", args)
	}
	return err.Error()
}

func report(t *testing.T, b *brokertest.Broker, name string) pluginreport.Plugin {
	t.Helper()
	var list pluginreport.List
	check(t, json.Unmarshal([]byte(run(t, b, "list", name, "--json")), &list))
	return list.Plugins[0]
}

func want(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is missing from:\n%s", part, text)
		}
	}
}

func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), brokertest.Patience)
	defer cancel()
	for !done() {
		if !wake.Sleep(ctx, 5*time.Millisecond) {
			t.Fatalf("waited in vain for %s", what)
		}
	}
}

// running returns the version, without its hash, that a broker's kernel has of a plugin.
func running(b *brokertest.Broker, name string) string {
	for _, p := range b.Host().Plugins() {
		if p.Plugin.Name == name {
			version, _, _ := strings.Cut(p.Plugin.Version, "+")
			return version
		}
	}
	return ""
}

func wantRunning(t *testing.T, c *brokertest.Cluster, name, version string) {
	t.Helper()
	for _, b := range c.Brokers {
		if b.Running() && running(b, name) != version {
			t.Errorf("broker %d runs %s %q, want %q", b.ID, name, running(b, name), version)
		}
	}
}

func awaitBrokers(c *brokertest.Cluster, n int) {
	c.Await("the live brokers", func(im *metadata.Image) bool { return len(im.Brokers) == n })
}

func connect(t *testing.T, addrs ...string) *kgo.Client {
	client, err := kgo.NewClient(kgo.SeedBrokers(addrs...), kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.DisableIdempotentWrite(),
		kgo.ProducerLinger(0), kgo.ProducerBatchCompression(kgo.NoCompression()),
		kgo.MetadataMinAge(10*time.Millisecond), kgo.RetryBackoffFn(func(int) time.Duration { return 10 * time.Millisecond }))
	check(t, err)
	t.Cleanup(client.Close)
	return client
}

// knock writes to a partition of the topic "guarded", and returns why that fails.
func knock(t *testing.T, client *kgo.Client, partition int32) string {
	t.Helper()
	err := client.ProduceSync(t.Context(), &kgo.Record{Topic: "guarded", Partition: partition}).FirstErr()
	if err == nil {
		t.Fatal("the write got past the check")
	}
	return err.Error()
}

func configure(t *testing.T, b *brokertest.Broker, topic, key, value string) {
	t.Helper()
	check(t, b.Host().Config().Alter(t.Context(), config.Change{
		Entity: sdk.Entity{Kind: sdk.TopicEntity, Name: topic}, Edits: []config.Edit{{Key: key, Value: value}},
	}))
}

func session(t *testing.T, b *brokertest.Broker) coordination.Session {
	s, err := b.Host().Session()
	check(t, err)
	return s
}

// storedModules returns the paths of the modules in the tree.
func storedModules(t *testing.T, b *brokertest.Broker) []string {
	const parent = "/klamm/plugins/modules"
	paths, _ := session(t, b).Children(t.Context(), parent)
	for i := range paths {
		paths[i] = parent + "/" + paths[i]
	}
	return paths
}

func copies(b *brokertest.Broker) []string {
	paths, _ := filepath.Glob(filepath.Join(b.Settings["log.dirs"], "klamm-plugin-*"))
	return paths
}
