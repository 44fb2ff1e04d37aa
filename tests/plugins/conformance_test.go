package plugins

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/internal/brokertest"
	"github.com/klamm/klamm/internal/cleaning/facts"
	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/tests/internal/fixture"
	"github.com/klamm/klamm/tests/internal/guests"
)

// A policyCase is a topic's config. Each must change the log, and leave some of it.
type policyCase struct {
	policies string
	configs  []string
}

// Every broker has delete and compact compiled in, so it is their copies that are tried.
func policyCases() []policyCase {
	hash := func(key string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(key))) }
	return []policyCase{
		{"delete-as-copy", []string{"retention.ms=1200000"}},
		{"delete-as-copy", []string{"retention.bytes=20000"}},
		{"compact-as-copy", nil},
		{"disk-budget", []string{"plugin.disk-budget.bytes=1", "plugin.disk-budget.floor.ms=600000"}},
		{"until-consumed", []string{"plugin.until-consumed.groups=ahead,behind", "plugin.until-consumed.free=true"}},
		{"until-consumed,delete-as-copy", []string{"plugin.until-consumed.groups=ahead,absent", "plugin.until-consumed.max.age.ms=1500000", "retention.ms=1"}},
		{"highest-version", []string{"plugin.highest-version.header=version"}},
		{"highest-version", nil},
		{"ttl", nil},
		{"keep-last", []string{"plugin.keep-last.count=3"}},
		{"erase", []string{"plugin.erase.keys=" + hash("key-1") + "," + hash(""), "plugin.erase.redact=" + hash("key-2") + ":gone%2C%FF," + hash("key-3") + ":"}},
		{"keep-last,ttl,until-consumed", []string{"plugin.keep-last.count=2", "plugin.until-consumed.groups=ahead"}},
	}
}

func policyNames() (names []string) {
	for _, c := range policyCases() {
		names = append(names, strings.Split(c.policies, ",")...)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func TestEveryShippedPolicyHasACase(t *testing.T) {
	shipped, err := os.ReadDir("../../plugins/cleanup")
	fixture.Check(t, err)
	for _, folder := range shipped {
		tried := func(name string) bool { return strings.HasPrefix(strings.ReplaceAll(name, "-", ""), folder.Name()) }
		if folder.IsDir() && !slices.ContainsFunc(policyNames(), tried) {
			t.Errorf("add %s to policyCases", folder.Name())
		}
	}
}

const batches, batchRecords = 40, 15

// fill writes the same log each time: a batch a minute up to now, with all that a codec might confuse.
func (r *rig) fill(topic string) {
	random := rand.New(rand.NewPCG(1, 2))
	pick := func(usual string) []byte {
		odd := [][]byte{nil, {}, {0xff, 0, 0xfe}, []byte("-1"), []byte("99999999999999999999")}
		if i := random.IntN(25); i < len(odd) {
			return odd[i]
		}
		return []byte(usual)
	}
	for b := range batches {
		records := make([]kmsg.Record, batchRecords)
		for i := range records {
			records[i] = kmsg.Record{
				TimestampDelta64: -int64(min(i, 1) * random.IntN(600_000)),
				Key:              pick(fmt.Sprint("key-", random.IntN(30))),
				Value:            pick(strings.Repeat("v", random.IntN(100))),
				Headers: []kmsg.Header{
					{Key: "version", Value: pick(fmt.Sprint(random.IntN(50)))},
					{Key: "ttl", Value: pick(fmt.Sprint(random.IntN(3_000_000)))},
					{Key: "version", Value: pick(fmt.Sprint(random.IntN(50)))},
				}[:random.IntN(4)],
			}
		}
		fixture.Check(r.t, r.produce(topic, now.Add(time.Duration(b-batches)*time.Minute), records...))
	}
}

// onlyOnCommand keeps a broker from cleaning of its own accord, since a second pass may find more than the first.
type onlyOnCommand struct{}

func (onlyOnCommand) Manifest() kernel.Manifest { return kernel.Manifest{Name: "only-on-command"} }

func (onlyOnCommand) Open(h *kernel.Host) error {
	kernel.Provide(h, facts.Manual{})
	return nil
}

// clean returns the log that a case leaves.
func (r *rig) clean(topic string, c policyCase) []byte {
	r.createTopic(topic, "cleanup.policy=", "segment.bytes=4000")
	r.fill(topic)
	fixture.Commit(r.t, r.Addr(), "ahead", topic, batches*batchRecords*3/4)
	fixture.Commit(r.t, r.Addr(), "behind", topic, batches*batchRecords/3)
	before := r.files(topic)
	fixture.Check(r.t, r.alter(topic, append(c.configs, "cleanup.policy="+c.policies)...))
	r.mustKlamm("cleanup run --topic " + topic)
	after := r.files(topic)
	if len(after) == 0 || len(after) >= len(before) {
		r.t.Errorf("%v left %d of %d bytes", c, len(after), len(before))
	}
	return after
}

func TestPoliciesLeaveTheSameLogInEveryRuntime(t *testing.T) {
	t.Parallel()
	var want [][]byte
	for _, runtime := range []string{compiledIn, asProcess, asWASM} {
		passed := t.Run(runtime, func(t *testing.T) {
			r := start(t, runtime, brokertest.Options{Modules: []kernel.Module{onlyOnCommand{}}}, policyNames()...)
			for i, c := range policyCases() {
				got := r.clean(fmt.Sprint("topic", i), c)
				if runtime == compiledIn {
					want = append(want, got)
				} else if !bytes.Equal(got, want[i]) {
					t.Errorf("%v left %d bytes, which are not the %d that it leaves compiled in", c, len(got), len(want[i]))
				}
			}
			for _, name := range policyNames() {
				fixture.WantText(t, r.mustKlamm("plugin list "+name), name+" 1 "+runtime, " healthy")
			}
		})
		if !passed {
			return
		}
	}
}

// guardedStory returns what clients and the plugins' logs are told, under two config handlers and a produce check.
func (r *rig) guardedStory() string {
	var story strings.Builder
	tell := func(what string, err error) { fmt.Fprintf(&story, "%s: %v\n", what, err) }
	ctx := fixture.Context(r.t)
	create := func(topic string, partitions int32) {
		created, err := r.admin.CreateTopic(ctx, partitions, 1, nil, topic)
		tell("create "+topic, explained(err, created.ErrMessage))
	}

	tell("rules", r.alter("", "config.handlers=guardrails,echo", "plugin.guardrails.topic.pattern=[a-z]+",
		"plugin.guardrails.protected.pattern=orders", "plugin.guardrails.max.partitions=2", "plugin.guardrails.min.retention.ms=1000"))
	tell("a broken rule", r.alter("", "plugin.guardrails.topic.pattern=("))
	create("Orders", 1)
	create("wide", 3)
	r.createTopic("orders", "produce.checks=require-header")
	tell("keep less", r.alter("orders", "retention.ms=5000"))
	tell("keep more", r.alter("orders", "retention.ms=-1"))
	grown, err := r.admin.UpdatePartitions(ctx, 3, "orders")
	tell("grow", errors.Join(err, explained(grown["orders"].Err, grown["orders"].ErrMessage)))
	deleted, err := r.admin.DeleteTopic(ctx, "orders")
	tell("delete", explained(err, deleted.ErrMessage))

	good := kmsg.Record{Headers: []kmsg.Header{{Key: guests.Header, Value: []byte("acme")}}}
	tell("a bad write", r.produce("orders", now, good, good, kmsg.Record{}, good))
	tell("a good write", r.produce("orders", now, good))
	fmt.Fprintf(&story, "the log: %x\n", r.files("orders"))

	fixture.Eventually(r.t, func() error {
		for _, line := range r.Host().PluginLog("echo", 0) {
			if strings.Contains(line.Text, "retention.ms:-1") {
				story.WriteString(line.Text)
				return nil
			}
		}
		return errors.New("echo has not logged the change")
	})
	return story.String()
}

func TestHandlersAndChecksAnswerAlikeInEveryRuntime(t *testing.T) {
	t.Parallel()
	story := func(runtime string) string {
		return start(t, runtime, brokertest.Options{}, "guardrails", "echo", "require-header").guardedStory()
	}
	want := story(compiledIn)
	fixture.WantText(t, want, "rules: <nil>", "missing closing )", "the name Orders does not match", "must be at most 2", "could remove records",
		"keep more: <nil>", "protected from deletion", `"RelativeOffset":2`, "names no tenant", "a good write: <nil>", `entity="topic orders"`)
	for _, runtime := range []string{asProcess, asWASM} {
		if got := story(runtime); got != want {
			t.Errorf("as %s:\n%s\n\ncompiled in:\n%s", runtime, got, want)
		}
	}
}
