package kernel_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/klamm/klamm/coordination"
	"github.com/klamm/klamm/internal/brokertest"
	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/kernel/config"
	"github.com/klamm/klamm/kernel/partition"
	"github.com/klamm/klamm/kernel/refusal"
	"github.com/klamm/klamm/sdk"
	"github.com/klamm/klamm/storage/batch"
)

// censor rejects the value that its setting names, and misbehaves on some others.
func censor(version string, calls *atomic.Int32) sdk.Plugin {
	return sdk.Plugin{
		Name: "censor", Version: version, Settings: []sdk.Setting{{Name: "word", Default: "bad"}},
		Produce: &sdk.ProduceCheck{Needs: sdk.NeedValue, Check: func(ctx context.Context, w sdk.Write) (*sdk.Rejection, error) {
			calls.Add(1)
			for i, r := range w.Records {
				switch value := string(r.Value); {
				case r.Key != nil:
					return nil, errors.New("shown a key that it did not ask for")
				case value == w.Topic.Settings["word"]:
					sdk.Logger(ctx).Info("found\n", "by", w.Principal)
					return &sdk.Rejection{Record: i, Message: "version " + version}, nil
				case value == "panic":
					panic("boom")
				case value == "stray":
					return &sdk.Rejection{Record: len(w.Records)}, nil
				case value == "loop":
					<-ctx.Done()
				}
			}
			return nil, nil
		}},
	}
}

func (r rig) alter(e sdk.Entity, key, value string) error {
	return r.Broker(1).Host().Config().Alter(r.t.Context(), config.Change{Entity: e, Edits: []config.Edit{{Key: key, Value: value}}})
}

func (r rig) status(name string) kernel.PluginStatus {
	r.t.Helper()
	for _, s := range r.Broker(1).Host().Plugins() {
		if s.Plugin.Name == name {
			return s
		}
	}
	r.t.Fatalf("there is no plugin %s", name)
	return kernel.PluginStatus{}
}

func (r rig) wantText(err error, text string) {
	r.t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		r.t.Fatalf("got error %v, want one with %q", err, text)
	}
}

var ordersTopic = sdk.Entity{Kind: sdk.TopicEntity, Name: orders.Topic}

func TestACheckNamesTheRecordAndNothingIsWritten(t *testing.T) {
	withCluster(t, 1, nil, func(t *testing.T, r rig) {
		h := r.Broker(1).Host()
		r.check(h.InstallPlugin(censor("1", new(atomic.Int32))))
		r.create(ids{1}, settings{"produce.checks": "censor"})
		for _, codec := range []batch.Codec{batch.None, batch.Zstd} {
			records := make([]batch.Record, 5000) // More than one call takes.
			for i := range records {
				records[i] = batch.Record{Offset: int64(i), Key: []byte("k"), Value: []byte("fine"), Timestamp: time.Now().UnixMilli()}
			}
			records[4500].Value = []byte("bad")
			_, err := r.leaderOn(1).Append(partition.Write{Batch: batch.Build(batch.BuildOptions{Codec: codec}, records...), Principal: "User:ana"})
			r.wantErr(err, batch.ErrInvalid)
			r.wantText(err, "index 4500: censor: version 1")
		}
		r.produce(1, "fine")
		r.wantLog(1, "fine")
		if lines := h.PluginLog("censor", 1); len(lines) != 1 || lines[0].Text != `found\n by=User:ana` {
			t.Errorf("the log has %+v", lines)
		}
		if s := r.status("censor"); s.Err != nil || s.Calls != 5 || s.CompiledIn {
			t.Errorf("the status is %+v", s)
		}
	})
}

func TestAFailingCheckRefusesWritesButNotItsRemoval(t *testing.T) {
	for value, reason := range map[string]string{"panic": "boom", "stray": "rejected record 1", "loop": "within 2s"} {
		withCluster(t, 1, nil, func(t *testing.T, r rig) {
			r.check(r.Broker(1).Host().InstallPlugin(censor("1", new(atomic.Int32))))
			r.create(ids{1}, settings{"produce.checks": "censor"})
			err := try(r.leaderOn(1), value, time.Minute)
			r.wantErr(err, refusal.PolicyViolation)
			r.wantText(err, reason)
			if synctest.Wait(); r.status("censor").Err == nil {
				t.Errorf("%s: it shows as healthy", value)
			}
			r.check(r.alter(ordersTopic, "produce.checks", ""))
			r.produce(1, value)
			r.check(r.status("censor").Err)
		})
	}
}

func TestAHandlerWhosePatchIsInvalidIsUnhealthyUntilItReviewsWell(t *testing.T) {
	withCluster(t, 1, nil, func(t *testing.T, r rig) {
		r.create(ids{1}, nil)
		r.check(r.Broker(1).Host().InstallPlugin(sdk.Plugin{Name: "meddler", Config: &sdk.ConfigHandler{
			Review: func(_ context.Context, c sdk.Change) (v sdk.Verdict, _ error) {
				if c.After.Config["retention.ms"] == "13" {
					v.Set = map[string]string{"segment.ms": "soon"}
				}
				return v, nil
			},
		}}))
		r.check(r.alter(sdk.Entity{Kind: sdk.BrokerEntity}, "config.handlers", "meddler"))
		r.wantErr(r.alter(ordersTopic, "retention.ms", "13"), refusal.PolicyViolation)
		status := r.status("meddler")
		if r.wantText(status.Err, "patched the change into an invalid one"); status.Failures != 1 {
			t.Errorf("the status is %+v", status)
		}
		r.check(r.alter(ordersTopic, "retention.ms", "14"))
		r.check(r.status("meddler").Err)
	})
}

func TestACheckThatRunsIntoItsDeadlineHoldsOneThreadAtMost(t *testing.T) {
	withCluster(t, 1, settings{"produce.check.timeout.ms": "500"}, func(t *testing.T, r rig) {
		var calls atomic.Int32
		r.check(r.Broker(1).Host().InstallPlugin(censor("1", &calls)))
		r.create(ids{1}, settings{"produce.checks": "censor"})
		l := r.leaderOn(1)
		r.wantText(try(l, "loop", time.Minute), "within 500ms")
		r.wantText(try(l, "fine", time.Minute), "tried again soon")
		pass(time.Second)
		for range 10 {
			go func() { _ = try(l, "loop", time.Minute) }()
		}
		if pass(2 * time.Second); calls.Load() != 2 {
			t.Errorf("it was called %d times, want 2", calls.Load())
		}
		r.produce(1, "fine", "again")
		r.check(r.status("censor").Err)
	})
}

func TestStoredSettingsComeIntoForceWithTheirPlugin(t *testing.T) {
	withCluster(t, 1, nil, func(t *testing.T, r rig) {
		r.create(ids{1}, nil)
		r.wantText(r.alter(ordersTopic, "produce.checks", "censor"), "no produce check named censor")
		r.wantText(r.alter(ordersTopic, "produce.checks", "delete"), "no produce check named delete")
		r.check(r.Broker(1).Host().InstallPlugin(censor("1", new(atomic.Int32))))
		r.check(r.alter(ordersTopic, "produce.checks", "censor"))
		r.check(r.alter(ordersTopic, "plugin.censor.word", "rude"))

		r.Broker(1).Restart()
		r.awaitState(1, 1)
		r.wantText(try(r.leaderOn(1), "fine", time.Minute), "no such check")
		h := r.Broker(1).Host()
		r.check(h.InstallPlugin(censor("2", new(atomic.Int32))))
		r.wantText(try(r.leaderOn(1), "rude", time.Minute), "version 2")
		r.produce(1, "bad")
		if uses := h.Config().Current().PluginUses("censor"); fmt.Sprint(uses) != "[topic orders]" {
			t.Errorf("it is used by %v", uses)
		}

		strict, other := censor("3", nil), censor("3", nil)
		strict.Settings[0].Choices = []string{"bad"}
		r.wantText(h.Config().CheckPlugin(strict), "topic orders has a setting that this version does not take")
		other.Produce, other.Config = nil, &sdk.ConfigHandler{}
		r.wantText(h.Config().CheckPlugin(other), "uses censor as a produce check")
		r.wantText(h.InstallPlugin(sdk.Plugin{Name: "Censor"}), "no name for a plugin")
		r.wantText(h.InstallPlugin(sdk.Plugin{Name: "idle"}), "does nothing")
		r.wantText(h.RemovePlugin("delete"), "compiled into this build")
	})
}

func TestASettingThatANewVersionRefusesStopsCleanupRatherThanTakeItsDefault(t *testing.T) {
	withCluster(t, 1, nil, func(t *testing.T, r rig) {
		policy := func(most int64) sdk.Plugin {
			return sdk.Plugin{
				Name: "keep", Version: fmt.Sprint(most), Settings: []sdk.Setting{{Name: "records", Type: sdk.Int, Max: &most}},
				Retention: &sdk.Retention{Decide: func(_ context.Context, d sdk.Disk, cuts []sdk.Cut) error {
					cuts[0].DeleteBefore = max(0, d.Partitions[0].End-d.Partitions[0].Topic.Settings.Int("records"))
					return nil
				}},
			}
		}
		r.check(r.Broker(1).Host().InstallPlugin(policy(100)))
		r.create(ids{1}, settings{"cleanup.policy": "keep", "plugin.keep.records": "50"})
		r.produce(1, "a")
		r.check(r.Broker(1).Host().InstallPlugin(policy(10)))
		pass(time.Hour)
		r.wantLog(1, "a")
		r.check(r.alter(ordersTopic, "plugin.keep.records", "0"))
		pass(time.Hour)
		r.wantLog(1)
	})
}

// installer is a module that installs a plugin as the broker joins its cluster.
type installer struct{ plugin sdk.Plugin }

func (installer) Manifest() kernel.Manifest { return kernel.Manifest{Name: "installer"} }

func (m installer) Open(h *kernel.Host) error {
	h.FollowTree(
		func(context.Context, coordination.Session) error { return h.InstallPlugin(m.plugin) },
		func(ctx context.Context, _ coordination.Session) error { <-ctx.Done(); return nil })
	return nil
}

func TestTheConfigFileMayNameAPluginThatIsLoadedAtTheStart(t *testing.T) {
	file := settings{"produce.checks": "censor", "plugin.censor.word": "rude", "plugin.censer.word": "x"}
	b := brokertest.Start(t, brokertest.Options{Settings: file, Modules: []kernel.Module{installer{censor("1", new(atomic.Int32))}}})
	if log := b.Log(); strings.Count(log, "unknown key") != 1 || !strings.Contains(log, "did you mean plugin.censor.word") {
		t.Errorf("want one warning, of the misspelt key:\n%s", log)
	}
	for _, key := range []string{"produce.checks", "config.handlers", "log.cleanup.policy"} {
		err := brokertest.New(t, brokertest.Options{Settings: settings{key: "censor"}}).TryStart()
		if err == nil || !strings.Contains(err.Error(), key+": this broker has no") {
			t.Errorf("a start with a missing plugin in %s: %v", key, err)
		}
	}
}

func TestContractWithoutItsFunctionStopsTheStart(t *testing.T) {
	for want, p := range map[string]sdk.Plugin{
		"its Retention has no Decide":                {Name: "hollow", Retention: &sdk.Retention{}},
		"its Compaction has neither Decide nor Rank": {Name: "hollow", Compaction: &sdk.Compaction{}},
		"its Produce has no Check":                   {Name: "hollow", Produce: &sdk.ProduceCheck{}},
	} {
		if _, err := kernel.New(config.FromMap(nil), kernel.Plugin(p)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got error %v, want one with %q", err, want)
		}
	}
}
