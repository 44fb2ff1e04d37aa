package voter

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/klamm/klamm/plugins/backends/quorum/internal/link"
)

func TestOnlyAllBlankVotersFoundAQuorum(t *testing.T) {
	answer := func(node int32, r link.Report) link.Answer {
		r.Node, r.Disk = node, uint64(100+node)
		return link.Answer{Report: r, Address: fmt.Sprint("host", node)}
	}
	blank := func(node int32) link.Answer { return answer(node, link.Report{Blank: true}) }
	down := link.Answer{Address: "host3", Err: errors.New("refused")}
	twin := blank(2)
	twin.Disk, twin.Address = 7, "host3"
	withThisDisk, withTheOldDisk := &link.Charter{Seats: []link.Seat{{Node: 1, Disk: 101}}}, &link.Charter{Seats: []link.Seat{{Node: 1, Disk: 5}}}

	for _, c := range []struct {
		answers []link.Answer
		want    string
	}{
		{[]link.Answer{blank(1), blank(2), blank(3)}, "found 3"},
		{[]link.Answer{blank(1), blank(1)}, "found 1"},
		{[]link.Answer{blank(0), blank(1), blank(2)}, "node 0 is to found it"},
		{[]link.Answer{blank(2), blank(3)}, "node 2 is to found it"},
		{[]link.Answer{blank(1), blank(2), down}, "host3: refused"},
		{[]link.Answer{blank(1), blank(2), twin}, "both have node.id 2"},
		{[]link.Answer{blank(1), blank(2), answer(3, link.Report{Blank: true, Logs: "c"})}, "node 3 has the logs of cluster c"},
		{[]link.Answer{blank(1), blank(2), answer(3, link.Report{Charter: withTheOldDisk})}, "node 3 is in a quorum that has no leader"},
		{[]link.Answer{blank(1), answer(2, link.Report{Charter: withTheOldDisk, Leader: 9}), down}, "ask host2"},
		{[]link.Answer{blank(1), answer(2, link.Report{Leader: 9}), answer(3, link.Report{Charter: withThisDisk})}, "adopt"},
	} {
		next := decide(blank(1).Report, c.answers)
		got := fmt.Sprint("found ", len(next.found), " ask ", next.ask, " ", next.wait)
		if next.adopt != nil {
			got = "adopt"
		}
		if !strings.Contains(got, c.want) {
			t.Errorf("%+v: got %q, want %q", c.answers, got, c.want)
		}
	}
}

func openWith(t *testing.T, text string) (record, error) {
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, recordFile), []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	d, r, err := openDisk(dir, 1)
	if err == nil {
		err = d.close()
	}
	return r, err
}

func TestAFolderThatCannotBeTrustedIsRefused(t *testing.T) {
	for text, want := range map[string]string{
		``:                                      "damaged",
		`{"version":2}`:                         "needs a newer Klamm",
		`{"version":1,"node":2,"started":true}`: "belongs to node 2",
		`{"version":1,"node":1,"started":true}`: "etcd's log is missing",
	} {
		if _, err := openWith(t, text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", text, err, want)
		}
	}
}

func FuzzRecord(f *testing.F) {
	f.Add(`{"version":1,"node":1,"disk":"7","charter":{"token":"t","seats":[{"node":1,"address":"a:1","disk":"7"}]}}`)
	f.Fuzz(func(t *testing.T, text string) {
		if r, err := openWith(t, text); err == nil && (r.Started || r.Node != 1) {
			t.Errorf("a folder without a log opens as %+v", r)
		}
	})
}
