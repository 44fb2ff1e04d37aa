package tests

import (
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm/klamm/internal/process"
	"github.com/klamm/klamm/tests/internal/fixture"
)

// author runs a script as someone who has only the binary and Go, and no network.
func author(t *testing.T, dir, broker, script string, env ...string) string {
	t.Helper()
	const aimed = `klamm() { case "$2" in new|build|test) "$KLAMM" "$@";; *) "$KLAMM" "$@" --bootstrap-server "$BROKER";; esac; }`
	shell := process.Command(fixture.Context(t), "sh", "-ec", aimed+"\n"+script)
	shell.Dir, shell.Env = dir, append(process.Environ(), "KLAMM="+string(fixture.Klamm(t)), "BROKER="+broker, "GOPROXY=off")
	shell.Env = append(shell.Env, env...)
	out, err := process.Output(shell)
	fixture.Check(t, err)
	return out
}

func TestAuthorsGuideWorksFromAnEmptyFolder(t *testing.T) {
	const guide = "../docs/plugins.md"
	e := follow(t, "docs")
	text, err := os.ReadFile(guide)
	fixture.Check(t, err)
	steps := regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllStringSubmatch(string(text), -1)
	dir, noModules := t.TempDir(), "GOMODCACHE="+t.TempDir()
	next := func() (out string) {
		t.Helper()
		out, steps = author(t, dir, e.addr, steps[0][1], noModules), steps[1:]
		return out
	}

	e.write("orders", 2*time.Hour, "a=1 b=2 c=3 d=4") // Each segment takes 70 bytes.
	if commands := strings.Count(steps[0][1], "\n"); commands != 4 {
		t.Errorf("the guide takes %d commands, and promises four", commands)
	}
	fixture.WantText(t, next(), "PASS")
	dir = filepath.Join(dir, "keep-recent")
	source, err := os.ReadFile(filepath.Join(dir, "plugin.go"))
	fixture.Check(t, err)
	fixture.WantText(t, string(source), block(t, guide, "go"))
	next()
	e.await("orders", "c=3 d=4")

	fixture.WantText(t, next(), "older than max.age.ms", "ok: keep-recent ran")
	fixture.WantText(t, next(), "0.2.0")
	fixture.WantText(t, author(t, dir, e.addr, "klamm plugin list"), "keep-recent", "0.1.0")
	for len(steps) > 0 {
		next()
	}
	if list := author(t, dir, e.addr, "klamm plugin list"); strings.Contains(list, "keep-recent") {
		t.Errorf("the plugin was not removed:\n%s", list)
	}
}

func TestExampleOfTheProcessRuntime(t *testing.T) {
	t.Parallel()
	const readme = "../plugins/process/README.md"
	dir := t.TempDir()
	// With this machine's CGO_ENABLED, the build finds gRPC compiled already.
	author(t, dir, "", "export CGO_ENABLED=$(go env CGO_ENABLED)\n"+block(t, readme, "sh"))
	settings := strings.Fields(strings.Replace(block(t, readme, "properties"), "=plugins", "="+filepath.Join(dir, "plugins"), 1))
	broker := fixture.Broker(t, settings...)
	fixture.CreateTopic(t, broker.Addr, "orders", 1, 1)
	client := fixture.Client(t, broker.Addr)

	fixture.Produce(t, client, &kgo.Record{Topic: "orders", Headers: []kgo.RecordHeader{{Key: "trace-id", Value: []byte("7")}}})
	if err := client.ProduceSync(fixture.Context(t), &kgo.Record{Topic: "orders"}).FirstErr(); !errors.Is(err, kerr.InvalidRecord) {
		t.Errorf("a record without the header got %v", err)
	}

	fixture.Check(t, broker.Stop(fixture.Context(t)))
	fixture.Check(t, broker.Configure("produce.checks=", "plugin.checksums="+strings.Repeat("AB", 32)))
	fixture.Check(t, broker.Start(fixture.Context(t)))
	fixture.WantText(t, author(t, dir, broker.Addr, "klamm plugin list || true"), "plugin.checksums does not list")
}
