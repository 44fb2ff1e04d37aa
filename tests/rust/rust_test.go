//go:build interop

// Package rust tests the Rust SDK: its example on a real broker, and each field of the ABI against the broker's end.
package rust

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm/klamm/internal/process"
	"github.com/klamm/klamm/tests/internal/fixture"
)

const crate, example = "../../sdk/rust", "../../examples/plugins/scratch-rust"

func TestMain(m *testing.M) { fixture.Main(m) }

// shell runs a script in dir, and returns its output.
func shell(t *testing.T, dir, script string, env ...string) string {
	t.Helper()
	targets, err := filepath.Abs("../../.cache/rust")
	fixture.Check(t, err)
	cmd := process.Command(fixture.Context(t), "sh", "-ec", script)
	cmd.Dir, cmd.Env = dir, append(process.Environ(), append(env, "CARGO_TARGET_DIR="+targets, "CARGO_NET_OFFLINE=true")...)
	out, err := process.Output(cmd)
	fixture.Check(t, err)
	return out
}

func TestCargoTestsPass(t *testing.T) {
	for _, dir := range []string{crate, example} {
		if out := shell(t, dir, "cargo test --locked"); !regexp.MustCompile(`ok\. [1-9]\d* passed`).MatchString(out) {
			t.Errorf("no test ran in %s:\n%s", dir, out)
		}
	}
}

func TestExampleWorksOnABroker(t *testing.T) {
	addr := fixture.Broker(t, "log.retention.check.interval.ms=50", "log.cleaner.backoff.ms=50",
		"log.cleaner.min.cleanable.ratio=0", "log.segment.bytes=130").Addr // Each record has a segment of its own.
	run := func(script string) string {
		return shell(t, example, `klamm() { "$KLAMM" "$@" --bootstrap-server "$BROKER"; }`+"\n"+script, "KLAMM="+string(fixture.Klamm(t)), "BROKER="+addr)
	}
	await := func(want string) {
		t.Helper()
		fixture.Eventually(t, func() error {
			var values []string
			for _, r := range fixture.ReadAll(t, addr, "scratch-pad") {
				values = append(values, string(r.Value))
			}
			if got := strings.Join(values, " "); got != want {
				return fmt.Errorf("the topic has %q, want %q", got, want)
			}
			return nil
		})
	}
	readme, err := os.ReadFile(example + "/README.md")
	fixture.Check(t, err)
	run(string(regexp.MustCompile("(?s)```sh\n(.*?)```").FindSubmatch(readme)[1]))

	fixture.CreateTopic(t, addr, "scratch-pad", 1, 1)
	client := fixture.Client(t, addr, kgo.DefaultProduceTopic("scratch-pad"))
	for _, value := range []string{"1", "2", "three", "4", "5"} {
		fixture.Produce(t, client, kgo.StringRecord(value))
	}
	await("three 4 5")
	run("klamm configs --alter --topic scratch-pad --add-config plugin.scratch.max.value.bytes=2")
	await("4 5")
	if err := client.ProduceSync(fixture.Context(t), kgo.StringRecord("six")).FirstErr(); !errors.Is(err, kerr.InvalidRecord) {
		t.Errorf("a large value got %v", err)
	}
	fixture.WantText(t, run("klamm plugin logs scratch"), "a new scratch topic", "topic=scratch-pad")
}
