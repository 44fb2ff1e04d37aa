//go:build interop

// Package interop runs Kafka's own tools, and clients in other languages, against a standalone broker. Run it with
// "make interop", which installs the clients.
package interop

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/klamm/klamm/internal/process"
	"github.com/klamm/klamm/internal/realkafka"
	"github.com/klamm/klamm/tests/internal/fixture"
)

const noRebalanceDelay = "group.initial.rebalance.delay.ms=0"

func TestMain(m *testing.M) { fixture.Main(m) }

// run feeds a program its standard input and returns its standard output.
func run(t *testing.T, cmd *exec.Cmd, input string) string {
	t.Helper()
	cmd.Stdin = strings.NewReader(input)
	out, err := process.Output(cmd)
	fixture.Check(t, err)
	return out
}

// eachRelease runs a test with the tools of each release of Kafka, and a broker of its own.
func eachRelease(t *testing.T, test func(*testing.T, fixture.Tools, *process.Broker)) {
	for _, version := range []realkafka.Version{realkafka.V4, realkafka.V3} {
		t.Run(string(version), func(t *testing.T) {
			t.Parallel()
			broker := fixture.Broker(t, noRebalanceDelay)
			test(t, fixture.Tools{Kafka: fixture.Kafka(t, version), Bootstrap: broker.Addr}, broker)
		})
	}
}
