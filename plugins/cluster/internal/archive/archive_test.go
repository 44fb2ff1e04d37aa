package archive_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"testing"
	"time"

	co "github.com/klamm/klamm/coordination"
	"github.com/klamm/klamm/coordination/memory"
	"github.com/klamm/klamm/internal/znode"
	"github.com/klamm/klamm/plugins/cluster/internal/archive"
)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func empty(t testing.TB) archive.Target {
	s, err := memory.New().Connect(t.Context())
	check(t, err)
	return archive.Target{Session: s, Limits: co.PortableLimits(), Progress: func(int, int) {}}
}

func cluster(t testing.TB) archive.Target {
	s := empty(t)
	paths := append(znode.Skeleton(), "/config/changes", "/klamm/config-history")
	for i := range 100 {
		paths = append(paths, fmt.Sprintf("/brokers/topics/t-%010d", i))
	}
	check(t, co.EnsurePath(t.Context(), s, paths...))
	_, err := s.Commit(t.Context(), co.Create(znode.ClusterID, znode.EncodeClusterID("c1")), co.Create("/klamm/binary", []byte("\xff\x00")),
		co.Create("/klamm/text", []byte("<é>\n\u2028")), co.CreateEphemeral(znode.Controller, nil), co.CreateSequential("/config/changes/config_change_", nil),
		co.CreateSequential("/klamm/config-history/change_", []byte("first")), co.Set(znode.BrokerSequence, nil, 0), co.Set(znode.BrokerSequence, nil, 1))
	check(t, err)
	return s
}

func read(t testing.TB, s co.Session) (*archive.Archive, []byte) {
	a, _, err := archive.Read(t.Context(), s)
	check(t, err)
	var file bytes.Buffer
	check(t, a.Encode(&file))
	return a, file.Bytes()
}

// startable reports whether a broker would start on the tree.
func startable(t *testing.T, s co.Session) bool {
	node, _ := s.Get(t.Context(), znode.ClusterID)
	_, err := znode.DecodeClusterID(node.Data)
	return err == nil
}

func TestAFileRestoresWhatLastsAndItsCounters(t *testing.T) {
	_, file := read(t, cluster(t))
	if text := string(file); strings.Contains(text, "config_change_") || strings.Contains(text, `"/controller"`) {
		t.Errorf("the file has what does not last:\n%s", text)
	}
	a, err := archive.Decode(bytes.NewReader(file))
	check(t, err)
	to := empty(t)
	check(t, archive.Import(t.Context(), a, to))
	if _, again := read(t, to); !bytes.Equal(file, again) {
		t.Errorf("exported:\n%s\nimported:\n%s", file, again)
	}
	next, err := to.Commit(t.Context(), co.Set(znode.BrokerSequence, nil, co.AnyVersion), co.CreateSequential("/klamm/config-history/change_", nil))
	if err != nil || next[0].Version != 3 || !strings.HasSuffix(next[1].Path, "01") {
		t.Errorf("the counters go on with %+v (%v)", next, err)
	}
	if err := archive.Import(t.Context(), a, to); err == nil || !strings.Contains(err.Error(), "not empty") || !startable(t, to) {
		t.Errorf("a second import gave %v", err)
	}
}

func TestAFileThatIsNotWholeIsRefused(t *testing.T) {
	_, file := read(t, cluster(t))
	for text, want := range map[string]string{
		string(file) + string(file): "file of its own",
		"":                          "cut short", "broker.id=1\n": "not written by",
		string(file[:bytes.LastIndex(file, []byte(`{"sha`))]):          "cut short",
		strings.Replace(string(file), "first", "fir5t", 1):             "checksum",
		strings.Replace(string(file), `"version":1`, `"version":2`, 1): "newer Klamm",
	} {
		if _, err := archive.Decode(strings.NewReader(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	_, err := archive.Decode(bytes.NewReader(bytes.ReplaceAll(file, []byte("\n"), []byte("\r\n"))))
	check(t, err)
}

// failing lets some commits of a migration through, whichever side they go to.
type failing struct {
	co.Session
	left *int
}

func (f failing) Commit(ctx context.Context, ops ...co.Op) ([]co.Result, error) {
	if *f.left--; *f.left < 0 {
		return nil, errors.New("cut off")
	}
	return f.Session.Commit(ctx, ops...)
}

func TestAMigrationThatBreaksOffLeavesOneClusterAtMostAndCanBeRunAgain(t *testing.T) {
	for commits := 0; ; commits++ {
		from, to, left := cluster(t), empty(t), commits
		want, _ := read(t, from)
		broken := to
		broken.Session = failing{to, &left}
		_, err := archive.Migrate(t.Context(), failing{from, &left}, broken)
		if startable(t, to) != (err == nil) {
			t.Fatalf("after %d commits and %v, the target is in the wrong state", commits, err)
		}
		if err != nil {
			_, err := archive.Migrate(t.Context(), from, to)
			check(t, err)
		}
		if got, _ := read(t, to); !reflect.DeepEqual(got, want) || startable(t, from) {
			t.Fatalf("after %d commits, the target differs or the source can still start", commits)
		}
		if err == nil {
			return
		}
	}
}

func TestASealedSourceCompletesNoOtherTarget(t *testing.T) {
	from, abandoned, to, left := cluster(t), empty(t), empty(t), 1
	broken := abandoned
	broken.Session = failing{abandoned, &left}
	if _, err := archive.Migrate(t.Context(), from, broken); err == nil {
		t.Fatal("the migration did not break off")
	}
	_, err := archive.Migrate(t.Context(), from, to)
	check(t, err)
	for _, other := range []archive.Target{empty(t), abandoned} {
		if _, err := archive.Migrate(t.Context(), from, other); !strings.Contains(fmt.Sprint(err), "already left") || startable(t, other) {
			t.Errorf("got %v", err)
		}
	}
}

func TestARestorePassesTheNumbersThatTheLogsMayHold(t *testing.T) {
	restore := func(now time.Time) (nextProducer int64, state znode.Leadership) {
		a := archive.Archive{Nodes: []archive.Node{
			{Path: znode.ProducerBlock, Data: znode.EncodeProducerBlock(1, 0, 999)},
			{Path: "/brokers/topics/t/partitions/0/state", Data: []byte(`{"leader":2,"leader_epoch":7,"isr":[2,1]}`)},
		}}
		check(t, a.SkipAhead(now))
		nextProducer, err := znode.DecodeProducerBlock(a.Nodes[0].Data)
		check(t, err)
		state, err = znode.DecodeState(co.Node{Data: a.Nodes[1].Data})
		check(t, err)
		return nextProducer, state
	}
	now := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	first, state := restore(now)
	if second, _ := restore(now.Add(time.Hour)); first < 1e9 || second < first+1e9 {
		t.Errorf("producer ids start at %d, and after a second import of the file at %d", first, second)
	}
	if state.LeaderEpoch < 1e6 || state.Leader != 2 || len(state.ISR) != 2 {
		t.Errorf("the partition is %+v", state)
	}
	if znode.Succeeds(state.LeaderEpoch+100, 9) || !znode.Succeeds(state.LeaderEpoch+1, state.LeaderEpoch) || !znode.Succeeds(0, -1) {
		t.Error("a restored partition must supersede the logs that were written since the restore, and no others")
	}
}

func TestARunningClusterIsNotMigrated(t *testing.T) {
	from, to := cluster(t), empty(t)
	_, err := from.Commit(t.Context(), co.CreateEphemeral(znode.Broker(3), nil))
	check(t, err)
	if _, err := archive.Migrate(t.Context(), from, to); err == nil || !strings.Contains(err.Error(), "[3] are registered") || !startable(t, from) {
		t.Errorf("got %v", err)
	}
}

func FuzzDecode(f *testing.F) {
	_, file := read(f, cluster(f))
	f.Add(file)
	f.Fuzz(func(t *testing.T, file []byte) {
		if a, err := archive.Decode(bytes.NewReader(file)); err == nil && a.Cluster == "" {
			t.Error("a file without a cluster was accepted")
		}
	})
}
