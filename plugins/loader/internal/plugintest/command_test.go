package plugintest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/plugins/cleanup/compact"
	deletepolicy "github.com/klamm/klamm/plugins/cleanup/delete"
	"github.com/klamm/klamm/plugins/cleanup/diskbudget"
	"github.com/klamm/klamm/plugins/cleanup/keeplast"
	"github.com/klamm/klamm/plugins/cleanup/ttl"
	"github.com/klamm/klamm/plugins/cleanup/untilconsumed"
	"github.com/klamm/klamm/sdk"
)

var (
	valued = sdk.Plugin{Name: "valued", Produce: &sdk.ProduceCheck{Check: func(_ context.Context, w sdk.Write) (*sdk.Rejection, error) {
		for i, r := range w.Records {
			if r.Tombstone {
				return &sdk.Rejection{Record: i, Message: "no tombstones"}, nil
			}
		}
		return nil, nil
	}}}
	small = sdk.Plugin{Name: "small", Config: &sdk.ConfigHandler{
		Review: func(_ context.Context, c sdk.Change) (v sdk.Verdict, _ error) {
			if c.After.Partitions > 100 {
				v.Deny = "too wide"
			} else if c.After.Config["retention.ms"] == "-1" {
				v.Warnings, v.Set = []string{"not for ever"}, map[string]string{"retention.ms": "5"}
			}
			return v, nil
		},
		Apply: func(ctx context.Context, c sdk.EntityConfig) error {
			sdk.Logger(ctx).Info(fmt.Sprint(c.Entity, " has ", c.Config))
			return nil
		},
	}}
	shouting = sdk.Plugin{Name: "shouting", Compaction: &sdk.Compaction{Needs: sdk.NeedValue, Decide: func(_ context.Context, b sdk.Batch, fates []sdk.Fate) error {
		for i, r := range b.Records {
			fates[i] = sdk.Fate{Edit: sdk.Replace, Value: bytes.ToUpper(r.Value)}
		}
		return nil
	}}}
)

// test runs the command on a build with p, with the scenario unless that is empty.
func test(t *testing.T, p sdk.Plugin, scenario string, args ...string) (string, error) {
	t.Helper()
	build := []kernel.Module{kernel.Plugin(p), kernel.Plugin(deletepolicy.Plugin), kernel.Plugin(compact.Plugin)}
	if scenario != "" {
		path := filepath.Join(t.TempDir(), "steps.txt")
		if err := os.WriteFile(path, []byte(scenario), 0o600); err != nil {
			t.Fatal(err)
		}
		args = append(args, "--scenario", path)
	}
	var out bytes.Buffer
	cmd := Command(build)
	cmd.SilenceUsage, cmd.SilenceErrors = true, true
	cmd.SetOut(&out)
	cmd.SetArgs(append(args, p.Name))
	err := cmd.ExecuteContext(t.Context())
	return out.String(), err
}

func passes(t *testing.T, p sdk.Plugin, scenario string, args []string, phrases ...string) {
	t.Helper()
	out, err := test(t, p, scenario, args...)
	for _, phrase := range append(phrases, "ok: "+p.Name) {
		if err != nil || !strings.Contains(out, phrase) {
			t.Fatalf("want %q; got the error %v after:\n%s", phrase, err, out)
		}
	}
}

func TestEachKindHasAScenarioThatShowsItAtWork(t *testing.T) {
	passes(t, deletepolicy.Plugin, "", nil, "deleted offsets 0-2047: 2,048 records, 2 MiB (delete: older than retention.ms)", "events has 0 records")
	passes(t, untilconsumed.Plugin, "", []string{"--set", "free=true"}, "has committed nothing", "holds the log from offset 2500", "deleted offsets 0-2047")
	passes(t, keeplast.Plugin, "", []string{"--set", "count=2"}, `offset 0, user/1={"plan":"free"}: dropped by keep-last (outranked by 2)`)
	passes(t, shouting, "", nil, "offset 2, tmp/1=old: changed to tmp/1=OLD by shouting")
	passes(t, valued, "", nil, "accepted", "refused: record 0, order-1: valued: no tombstones")
	passes(t, small, "", nil, "warning: not for ever", "patched: retention.ms=5", "log: INFO topic billing.invoices has map[retention.ms:5]",
		"topic billing.invoices has map[]", "refused: small: too wide")

	printed, err := test(t, ttl.Plugin, "", "--print-scenario")
	if err != nil {
		t.Fatal(err)
	}
	passes(t, ttl.Plugin, printed, nil, "ttl asks to look again in 1m", "session/1=open: dropped by ttl")
}

func TestExampleOfTheManual(t *testing.T) {
	page, err := os.ReadFile("../../../../docs/plugin-test.md")
	if err != nil {
		t.Fatal(err)
	}
	blocks := regexp.MustCompile("(?s)```text\n(.*?)```.*```console\n(.*?)```").FindStringSubmatch(string(page))
	passes(t, ttl.Plugin, "\ufeff"+strings.ReplaceAll(blocks[1], "\n", "\r\n"), nil, blocks[2], "met 2 expectations")
	for name := range verbs() {
		if !strings.Contains(string(page), "| `"+name) || !strings.Contains(long, " "+name+" ") {
			t.Errorf("the manual or the help lacks the step %s", name)
		}
	}
}

func TestScenariosDescribeGroupsDisksAndRefusals(t *testing.T) {
	passes(t, untilconsumed.Plugin, `
		set groups=g
		topic t cleanup.policy=delete,until-consumed retention.ms=0
		fill 10 @-1h
		roll
		fill 10 @-1h
		commit g 15
		clean
		expect hold 15
		expect start 10
		commit g unknown
		clean
		expect hold 10
		commit g none
		clean
		expect count 10`, nil, "is unknown", "has committed nothing")
	passes(t, diskbudget.Plugin, `
		set percent=50
		topic new
		fill 100 1KiB
		topic old
		fill 100 1KiB @-1d
		disk 300KiB
		clean
		expect log
		expect hold none
		topic new
		expect count 100`, nil, "more than 50% full")
	passes(t, valued, "topic t\nwrite a=1 b\nexpect refused record 1\nwrite a=2\nexpect accepted\nexpect log a=2", nil)
	passes(t, keeplast.Plugin, "set count=1\ntopic t\nwrite a=1 a=2\nclean\nexpect count 2", nil, "`roll` closes it")
}

func TestFailureNamesItsLineAndCause(t *testing.T) {
	retention := func(decide func([]sdk.Cut) error) sdk.Plugin {
		return sdk.Plugin{Name: "bad", Retention: &sdk.Retention{Decide: func(_ context.Context, _ sdk.Disk, cuts []sdk.Cut) error { return decide(cuts) }}}
	}
	boom := errors.New("boom")
	for _, c := range []struct {
		plugin         sdk.Plugin
		scenario, want string
	}{
		{retention(func([]sdk.Cut) error { panic("boom") }), "", "bad failed: .*boom"},
		{retention(func(cuts []sdk.Cut) error { cuts[0].DeleteBefore = 1 << 40; return nil }), "", "which ends at 5120"},
		{sdk.Plugin{Name: "bad", Compaction: &sdk.Compaction{Decide: func(context.Context, sdk.Batch, []sdk.Fate) error { return boom }}}, "", "bad failed: .*boom"},
		{sdk.Plugin{Name: "bad", Produce: &sdk.ProduceCheck{Check: func(context.Context, sdk.Write) (*sdk.Rejection, error) { return nil, boom }}},
			"topic t\nwrite a=1\nexpect refused", ":2: bad failed: .*boom"},
		{sdk.Plugin{Name: "bad", Config: &sdk.ConfigHandler{Review: func(context.Context, sdk.Change) (sdk.Verdict, error) { return sdk.Verdict{}, boom }}}, "", "boom"},
		{sdk.Plugin{Name: "bad", Config: &sdk.ConfigHandler{Apply: func(context.Context, sdk.EntityConfig) error { return boom }}}, "", "boom"},

		{ttl.Plugin, "topic t\nwrite a=1\nexpect log a=2", ":3: expected log a=2, but got log a=1"},
		{ttl.Plugin, "topic t\nwrite a=1\nexpect refused", "but it was accepted"},
		{valued, "topic t\nwrite a\nexpect accepted", "but it was refused: .*no tombstones"},
		{valued, "topic t\nwrite a\nexpect refused something else", "expected a refusal with"},
		{ttl.Plugin, "topic t\nexpect start 1", "expected start 1, but got start 0"},

		{ttl.Plugin, "topic t\ncleen", `:2: there is no step "cleen".*clean`},
		{ttl.Plugin, "write a=1", "there is no topic"},
		{ttl.Plugin, "set heder=x", "plugin.ttl.header"},
		{ttl.Plugin, "topic t\nwrite 'a=1", "not closed"},
		{ttl.Plugin, "wait soon", "not a span"},
		{ttl.Plugin, "disk 5MB", "not a size"},
		{ttl.Plugin, "topic t\nfill 9223372036854775807 8TiB", "may write 256 MiB"},
		{ttl.Plugin, "topic t\nexpect size 1", "write this step as"},
		{ttl.Plugin, "# nothing", "has no steps"},
		{ttl.Plugin, "\xff\xfet\x00", "UTF-8"},
	} {
		if out, err := test(t, c.plugin, c.scenario); err == nil || !regexp.MustCompile(c.want).MatchString(err.Error()) {
			t.Errorf("%q: want an error like %q, got %v after:\n%s", c.scenario, c.want, err, out)
		}
	}
}

func FuzzScenario(f *testing.F) {
	f.Add(defaultScenario(ttl.Plugin))
	f.Add("fill 5 1KiB @-3d # 'x\ndisk iB")
	f.Fuzz(func(t *testing.T, text string) {
		steps, _ := parse("f", text)
		for _, s := range steps {
			_, _ = parseRecords(s.args, time.UnixMilli(epoch))
			for _, word := range s.args {
				if size, err := parseSize(word); err == nil && size < 0 {
					t.Errorf("%q is the size %d", word, size)
				}
			}
		}
	})
}
