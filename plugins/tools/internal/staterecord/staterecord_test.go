package staterecord

import (
	"encoding/json"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/plugins/tools/internal/render"
)

func TestAnOldCommitShowsOnlyItsVersionsFields(t *testing.T) {
	key := (&kmsg.OffsetCommitKey{Version: 1, Group: "g", Topic: "t"}).AppendTo(nil)
	value := (&kmsg.OffsetCommitValue{Version: 1, Offset: 5, CommitTimestamp: 6, ExpireTimestamp: 7}).AppendTo(nil)
	e, err := Commits(key, value)
	if got := string(render.JSON(nil, e.Value)); err != nil || got != `{"offset":5,"metadata":"","commitTimestamp":6,"expireTimestamp":7}` {
		t.Errorf("got %s, %v", got, err)
	}
	line, err := OldCommits(nil, key, value)
	if err != nil || string(line) != "[g,t,0]::OffsetAndMetadata(offset=5, leaderEpoch=Optional.empty, metadata=, commitTimestamp=6, expireTimestamp=Some(7))\n" {
		t.Errorf("got %s, %v", line, err)
	}
	if e, err := Commits(key, nil); err != nil || e.Key == nil || e.Value != nil {
		t.Errorf("a deletion gave %v, %v", e, err)
	}
	if _, err := Commits(key, value[:5]); err == nil {
		t.Error("half a value was decoded")
	}
}

func FuzzAnyRecordIsJSONOrAnError(f *testing.F) {
	group := kmsg.GroupMetadataValue{Version: 3, ProtocolType: "consumer", Members: make([]kmsg.GroupMetadataValueMember, 1)}
	f.Add([]byte("\x00\x02\x00\x01g"), group.AppendTo(nil))
	f.Add([]byte("\x00\x00\x00\x01x"), (&kmsg.TxnMetadataValue{Version: 1}).AppendTo(nil))
	f.Add([]byte{}, []byte{})
	f.Fuzz(func(t *testing.T, key, value []byte) {
		for _, decode := range []Decoder{CommitsAndGroups, Groups, Transactions} {
			if e, err := decode(key, value); err == nil && e.Key != nil {
				k, v := e.Labelled()
				if text := render.JSON(nil, []any{k, v}); !json.Valid(text) {
					t.Errorf("not JSON: %s", text)
				}
			}
		}
		for _, format := range []OldFormat{OldCommits, OldGroups, OldTransactions} {
			if line, err := format(nil, key, value); err != nil && len(line) > 0 {
				t.Errorf("printed %q despite %v", line, err)
			}
		}
	})
}
