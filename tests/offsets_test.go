package tests

import (
	"testing"

	"github.com/klamm/klamm/internal/process"
	"github.com/klamm/klamm/tests/internal/fixture"
)

func TestEachWayToCommitRepeatsAndLosesWhatTheManualSays(t *testing.T) {
	t.Parallel()
	broker := fixture.Broker(t, "offsets.topic.num.partitions=1")
	got, err := process.Output(process.Command(fixture.Context(t), "go", "run", "../examples/offsets/commits", "-bootstrap-server", broker.Addr))
	fixture.Check(t, err)
	if want := block(t, "../docs/offsets.md", "text"); got != want {
		t.Errorf("it printed:\n%s\nthe manual has:\n%s", got, want)
	}
}
