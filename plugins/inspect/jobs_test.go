package inspect_test

import (
	"context"
	"fmt"
	"io/fs"
	"net/http"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/plugins/admin"
	"github.com/klamm/klamm/plugins/internal/cleanup/report"
	"github.com/klamm/klamm/sdk"
)

// logBytes measures the topic's .log files on all brokers.
func (r *rig) logBytes(topic string) (total int64) {
	for _, b := range r.Brokers {
		r.check(filepath.WalkDir(b.Settings["log.dirs"], func(path string, entry fs.DirEntry, err error) error {
			if err != nil || filepath.Ext(path) != ".log" || !strings.HasPrefix(filepath.Base(filepath.Dir(path)), topic+"-") {
				return err
			}
			info, err := entry.Info()
			if err == nil {
				total += info.Size()
			}
			return err
		}))
	}
	return total
}

func TestRealPassMatchesThePreviewOnEveryReplica(t *testing.T) {
	r := start(t, 3, nil) // The brokers clean of their own accord, as soon as the config changes.
	for topic, c := range map[string]struct {
		change  []string
		records int64
	}{
		"retention":  {[]string{"retention.ms=86400000"}, 2 * 3},
		"compaction": {[]string{"cleanup.policy=compact"}, 2 * 4},
		"both":       {[]string{"cleanup.policy=compact,delete", "retention.ms=86400000"}, 2 * 5},
	} {
		r.topic(topic, 2, 3)
		for _, age := range []time.Duration{2 * day, 0} {
			for partition := range int32(2) {
				r.write(topic, partition, age, map[bool]string{true: "old=1 a=0 b=0", false: "a=1 b=1 a=2 b"}[age > 0])
			}
			r.roll(topic)
		}
		before, args := r.logBytes(topic), []string{"preview", "--topic", topic}
		for _, setting := range c.change {
			args = append(args, "--config", setting)
		}
		r.says(strings.Join(args, " "), fmt.Sprintf("Would remove %d records", c.records), "Nothing was changed")
		preview := decode[report.Job](r, args...)
		if now := r.logBytes(topic); now != before || r.explain(topic).Policies[0] != "delete" {
			t.Fatalf("%s: the preview changed the config, or the logs from %d to %d bytes", topic, before, now)
		}

		r.check(r.alter(topic, c.change...))
		r.eventually("the passes", func() bool {
			for _, p := range r.explain(topic).Partitions {
				for _, replica := range p.Replicas {
					if replica.Running != nil || replica.Reasons[0].Code == report.Due {
						return false
					}
				}
			}
			return true
		})
		if removed := before - r.logBytes(topic); removed != preview.DiskBytes || removed != 3*preview.Removed.Bytes {
			t.Errorf("%s: %d bytes went, and the preview said %d\n%s", topic, removed, preview.DiskBytes, r.run("explain", "--topic", topic))
		}
	}
}

func TestPreviewIsValidatedAndPatchedAsTheRealChange(t *testing.T) {
	r := start(t, 1, map[string]string{"config.handlers": "floor"}, manual, kernel.Plugin(sdk.Plugin{Name: "floor", Config: &sdk.ConfigHandler{
		Review: func(_ context.Context, c sdk.Change) (v sdk.Verdict, _ error) {
			switch c.After.Config["retention.ms"] {
			case "0":
				v.Deny = "not so fast"
			case "1":
				v.Set = map[string]string{"retention.ms": "86400000"}
			}
			return v, nil
		},
	}}))
	r.topic("t", 1, 1, "retention.ms=-1")
	for _, age := range []time.Duration{8 * day, 2 * day, time.Hour} {
		r.write("t", 0, age, "a=1")
		r.roll("t")
	}
	r.says("preview --topic t", "Would remove 0 records")
	r.says("preview --topic t --delete-config retention.ms", "Would remove 1 record")
	r.says("preview --topic t --config retention.ms=1", "Would remove 2 records")
	r.says("preview --topic t --config cleanup.policy=[compact,delete]", "Would remove 2 records")
	r.refuses("preview --topic t --config retention.ms=0", "floor: not so fast")
	r.refuses("preview --topic t --config retention.ms=soon", "soon")
	r.refuses("preview --topic t --config retension.ms=5", "retention.ms")
	r.refuses("preview --topic t --config cleanup.policy=nope", "nope")
	r.refuses("preview --topic t --config retention.ms", "KEY=VALUE")
}

func TestRunShowsProgressAndABrokerBoundsItsJobs(t *testing.T) {
	entered, release := make(chan struct{}, 1), make(chan struct{})
	r := start(t, 1, nil, manual, kernel.Plugin(sdk.Plugin{Name: "slow", Compaction: &sdk.Compaction{
		Decide: func(ctx context.Context, _ sdk.Batch, _ []sdk.Fate) error {
			select {
			case entered <- struct{}{}:
			default:
			}
			select {
			case <-release:
			case <-ctx.Done():
			}
			return nil
		},
	}}))
	r.topic("t", 1, 1, "cleanup.policy=compact,slow")
	r.write("t", 0, 0, "a=1 a=2")
	type ending struct {
		progress string
		err      error
	}
	endings := make(chan ending)
	for range 5 {
		go func() {
			_, progress, err := r.try("run", "--topic", "t", "--roll")
			endings <- ending{progress, err}
		}()
	}
	<-entered
	if refused := <-endings; !strings.Contains(fmt.Sprint(refused.err), "busy with 4") {
		t.Errorf("the fifth run ended with %v", refused.err)
	}
	r.says("explain --topic t", "compacting 140 B")
	close(release)
	for range 4 {
		if e := <-endings; e.err != nil || !strings.HasSuffix(e.progress, "1 of 1 replica done\n") {
			t.Errorf("a run ended with %v after %q", e.err, e.progress)
		}
	}
}

type allowOnly kernel.Operation

func (op allowOnly) Allows(a kernel.Access) bool {
	return a.Resource != kernel.TopicResource || a.Name == "t" && a.Operation == kernel.Operation(op)
}

func TestWhoMayOnlyDescribeCanRemoveNothing(t *testing.T) {
	r := start(t, 1, nil, hook(func(h *kernel.Host) { h.SetAuthorizer(allowOnly(kernel.DescribeConfigs)) }))
	r.topic("t", 1, 1)
	r.says("explain --topic t", "Topic t")
	r.says("erase --topic t", "lists no key")
	for _, command := range []string{"preview", "run", "erase --key k", "erase --forget"} {
		r.refuses(command+" --topic t", "lacks the right")
	}
	r.refuses("explain --topic other", "lacks the right")
}

func TestRoutesRefuseWhatMakesNoSense(t *testing.T) {
	r := start(t, 1, nil)
	r.topic("t", 1, 1)
	for request, want := range map[string]int{
		`GET /jobs/nope `:                        http.StatusNotFound,
		`GET ?partition=-1 `:                     http.StatusNotFound,
		`POST /run {"set":{"retention.ms":"1"}}`: http.StatusBadRequest,
		`POST /preview {"sett":{}}`:              http.StatusBadRequest,
		`POST /erase {"hashes":["ana"]}`:         http.StatusBadRequest,
		`POST /erase {}`:                         http.StatusBadRequest,
		`POST /run `:                             http.StatusOK,
	} {
		parts := strings.SplitN(request, " ", 3)
		req, err := http.NewRequestWithContext(t.Context(), parts[0], admin.URL(r.Any().Host())+"/api/v1/topics/t/cleanup"+parts[1], strings.NewReader(parts[2]))
		r.check(err)
		req.Header.Set("Content-Type", "application/json")
		resp, err := http.DefaultClient.Do(req)
		r.check(err)
		if r.check(resp.Body.Close()); resp.StatusCode != want {
			t.Errorf("%s: status %d, want %d", request, resp.StatusCode, want)
		}
	}
}
