package pluginwatch_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/klamm/klamm/internal/pluginwatch"
	"github.com/klamm/klamm/internal/testlog"
	"github.com/klamm/klamm/sdk"
)

func TestAFloodOfLinesIsBoundedAndStaysText(t *testing.T) {
	var broker testlog.Buffer
	watch := pluginwatch.New("chatty", broker.Logger(), func() time.Time { return time.Unix(1, 0) })
	p, _ := watch.Wrap(sdk.Plugin{Config: &sdk.ConfigHandler{Apply: func(ctx context.Context, _ sdk.EntityConfig) error {
		for i := range 1500 {
			sdk.Logger(ctx).WithGroup("g").Info("\x1b[2J", "i", i, "long", strings.Repeat("x", 5000))
		}
		return nil
	}}})
	if err := p.Config.Apply(t.Context(), sdk.EntityConfig{}); err != nil {
		t.Fatal(err)
	}
	lines := watch.Lines(0)
	if first := lines[0]; len(lines) != 1000 || first.Number != 501 || len(first.Text) > 2010 || !strings.HasPrefix(first.Text, `\x1b[2J g.i=500 g.long=xx`) {
		t.Errorf("%d lines are kept, the first being %.80v", len(lines), first)
	}
	if n := strings.Count(broker.String(), "plugin=chatty"); n != 101 {
		t.Errorf("the broker's log has %d of its lines, want 100 and a warning", n)
	}
}
