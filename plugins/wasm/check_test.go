package wasm

import (
	"slices"
	"testing"
	"time"

	"github.com/klamm/klamm/internal/pluginwatch"
	"github.com/klamm/klamm/internal/producecheck"
	"github.com/klamm/klamm/sdk"
	"github.com/klamm/klamm/storage/batch"
)

// checks returns a plugin as a topic's one check, called as the broker calls it.
func (r rig) checks(p sdk.Plugin, timeout time.Duration) []producecheck.Check {
	watched, _ := pluginwatch.New(p.Name, r.log.Logger(), time.Now).Wrap(p)
	c := producecheck.New(p.Name, nil, timeout)
	c.ProduceCheck = watched.Produce
	return []producecheck.Check{c}
}

// The first call is watched from another goroutine, and later ones rest on the runtime alone.
func TestACheckThatHasAnsweredBeforeStillStopsAtItsDeadline(t *testing.T) {
	r := newRig(t, sharedCache)
	checks := r.checks(r.loadProbe().Plugin, time.Minute)
	var runner producecheck.Runner
	run := func(topic string) error {
		return runner.Run(checks, sdk.Write{Topic: sdk.Topic{Name: topic}}, batch.Build(batch.BuildOptions{}, batch.Record{}))
	}
	wantError(t, run("error"), "failed")
	wantError(t, run("panic"), "failed")
	wantError(t, run("error"), "failed")
	checks[0].Timeout = 50 * time.Millisecond
	wantError(t, run("loop"), "did not answer within 50ms")
}

// BenchmarkCheck has a guest that does nothing, so it measures the way there and back.
func BenchmarkCheck(b *testing.B) {
	r := newRig(b, b.TempDir())
	checks := r.checks(r.load(handmade("idle").Module().Assemble()).Plugin, time.Second)
	records := batch.Build(batch.BuildOptions{}, slices.Repeat([]batch.Record{{Value: make([]byte, 100)}}, 16)...)
	var runner producecheck.Runner
	b.ReportAllocs()
	for b.Loop() {
		if err := runner.Run(checks, sdk.Write{}, records); err != nil {
			b.Fatal(err)
		}
	}
}
