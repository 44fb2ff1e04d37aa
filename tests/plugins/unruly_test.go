package plugins

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"github.com/klamm/klamm/internal/brokertest"
	"github.com/klamm/klamm/tests/internal/fixture"
)

// A vice is a way to fail, with the reason that the operator must be given.
type vice struct{ runtime, name, reason string }

const (
	late       = "its deadline|not answer|not returned"
	outOfRange = "offset|edit|rejected record 99|retention.ms"
)

// Only WASM has a memory cap. Compiled in, a plugin that exits or overflows its stack ends the broker.
// The loops come first, since outside WASM each takes the kernel's ten seconds.
var vices = []vice{
	{compiledIn, "loop", late},
	{asProcess, "loop", late},
	{asWASM, "loop", late},

	{compiledIn, "panic", "panic: out of cheese"},
	{compiledIn, "overstep", outOfRange},

	{asProcess, "recurse", "stack"},
	{asProcess, "panic", "panic: out of cheese"},
	{asProcess, "exit", "status 3"},
	{asProcess, "garbage", "malformed"},
	{asProcess, "overstep", outOfRange},

	{asWASM, "recurse", "ran out of stack"},
	{asWASM, "panic", "panic: out of cheese"},
	{asWASM, "exit", "exited with status 3"},
	{asWASM, "hog", `ran out of memory at 32 MiB \(wasm.memory.max.bytes\)`},
	{asWASM, "garbage", "malformed"},
	{asWASM, "overstep", outOfRange},
}

// An unrulyRig has one plugin with a vice, and the topic "bystander", which doesn't use it.
type unrulyRig struct {
	*rig
	plugin string
	reason string // A regular expression.
}

func TestUnrulyPluginCostsNothing(t *testing.T) {
	t.Parallel()
	roles := map[string]func(unrulyRig){
		"retention": unrulyRig.tryAsPolicy, "compaction": unrulyRig.tryAsPolicy, "handler": unrulyRig.tryAsHandler, "check": unrulyRig.tryAsCheck,
	}
	var cases errgroup.Group // More at once than t.Parallel would run, since the slow ones only wait.
	cases.SetLimit(10)
	for _, v := range vices {
		settings := map[string]string{"wasm.memory.max.bytes": fmt.Sprint(32 << 20)}
		switch {
		case v.name == "loop" && v.runtime == asWASM:
			settings["wasm.call.timeout.ms"] = "100"
		case v.name == "loop":
			settings["produce.check.timeout.ms"] = "100"
		}
		for role, try := range roles {
			plugin := v.name + "-" + role
			cases.Go(func() error {
				t.Run(v.runtime+"/"+plugin, func(t *testing.T) {
					r := unrulyRig{start(t, v.runtime, brokertest.Options{Settings: settings}, plugin), plugin, v.reason}
					r.createTopic("bystander")
					try(r)
				})
				return nil
			})
		}
	}
	_ = cases.Wait()
}

func (r unrulyRig) tryAsPolicy() {
	// Each of the topic's other policies would remove records.
	r.createTopic("victim", "cleanup.policy=", "segment.bytes=100", "retention.ms=1000")
	for range 3 {
		r.write("victim")
	}
	before := r.files("victim")
	fixture.Check(r.t, r.alter("victim", "cleanup.policy=delete,compact,"+r.plugin))

	out, err := r.klamm("cleanup run --topic victim")
	r.wantRefusal("a run", explained(err, out))
	r.wantUnhealthy()
	r.wantReason("cleanup explain", r.mustKlamm("cleanup explain --topic victim"))

	r.wantServed("bystander", 1)
	fixture.Check(r.t, r.alter("bystander", "retention.ms=1000"))
	r.awaitEmpty("bystander")
	if after := r.files("victim"); !bytes.Equal(before, after) {
		r.t.Fatalf("the log had %d bytes, and has %d", len(before), len(after))
	}
	r.wantServed("victim", 4)

	fixture.Check(r.t, r.alter("victim", "cleanup.policy=delete", "cleanup.policy.drop="+r.plugin))
	r.awaitEmpty("victim")
}

func (r unrulyRig) tryAsHandler() {
	fixture.Check(r.t, r.alter("", "config.handlers="+r.plugin))
	r.wantRefusal("a change", r.alter("bystander", "retention.ms=1000"))
	if r.reason != outOfRange { // A patch that is not valid is refused as the user's own change would be.
		r.wantUnhealthy()
	}
	r.wantServed("bystander", 1) // The change would have deleted the record.

	fixture.Check(r.t, r.alter("", "config.handlers="))
	fixture.Check(r.t, r.alter("bystander", "retention.ms=1000"))
	r.awaitEmpty("bystander")
}

func (r unrulyRig) tryAsCheck() {
	r.createTopic("guarded")
	r.write("guarded")
	fixture.Check(r.t, r.alter("guarded", "produce.checks="+r.plugin))
	r.wantRefusal("a write", r.produce("guarded", now, kmsg.Record{}))
	r.wantUnhealthy()
	r.wantServed("bystander", 1)
	r.wantRecords("guarded", 1)

	fixture.Check(r.t, r.alter("guarded", "produce.checks="))
	r.wantServed("guarded", 2)
}

// write adds a record that is an hour old.
func (r unrulyRig) write(topic string) {
	r.t.Helper()
	fixture.Check(r.t, r.produce(topic, now.Add(-time.Hour), kmsg.Record{Key: []byte("key"), Value: []byte("value")}))
}

// wantServed writes a record, and then reads so many.
func (r unrulyRig) wantServed(topic string, records int) {
	r.t.Helper()
	r.write(topic)
	r.wantRecords(topic, records)
}

func (r unrulyRig) wantRecords(topic string, want int) {
	r.t.Helper()
	if got := len(fixture.ReadAll(r.t, r.Addr(), topic)); got != want {
		r.t.Errorf("%s has %d records, want %d", topic, got, want)
	}
}

func (r unrulyRig) awaitEmpty(topic string) {
	r.t.Helper()
	fixture.Eventually(r.t, func() error {
		if len(fixture.EndOffsets(r.t, r.Addr(), topic)) > 0 {
			return errors.New(topic + " is not cleaned")
		}
		return nil
	})
}

func (r unrulyRig) wantRefusal(of string, err error) {
	r.t.Helper()
	if err == nil {
		r.t.Fatalf("%s succeeded", of)
	}
	r.wantReason("the refusal of "+of, err.Error())
}

func (r unrulyRig) wantReason(where, text string) {
	r.t.Helper()
	if !regexp.MustCompile(r.plugin + ".*(" + r.reason + ")").MatchString(text) {
		r.t.Errorf("%s does not name %s and %q: %s", where, r.plugin, r.reason, text)
	}
}

// wantUnhealthy waits, since a call is recorded when it returns, and its caller may have given up on it sooner.
func (r unrulyRig) wantUnhealthy() {
	r.t.Helper()
	want := regexp.MustCompile(" unhealthy .* " + r.plugin + " on broker 1: .*(" + r.reason + ")")
	fixture.Eventually(r.t, func() error {
		if list := r.mustKlamm("plugin list " + r.plugin); !want.MatchString(list) {
			return fmt.Errorf("klamm plugin list does not match %q: %s", want, list)
		}
		return nil
	})
}
