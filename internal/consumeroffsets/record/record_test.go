package record

import (
	"encoding/hex"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/klamm/klamm/storage"
)

const (
	offsetKeyHex = "0001 0001 67 0001 74 00000002"
	groupKeyHex  = "0002 0001 67"
)

var t2 = storage.TopicPartition{Topic: "t", Partition: 2}

func commit(c Commit) Record {
	c.Offset, c.Metadata, c.CommitMillis = 7, "m", 1000
	return Record{Kind: SetOffset, Group: "g", Partition: t2, Commit: c}
}

func membership(since time.Time, instanceID string, rebalanceTimeout time.Duration) Record {
	return Record{Kind: SetGroup, Group: "g", Membership: &Membership{
		ProtocolType: "c", Generation: 5, Protocol: "r", Leader: "a", Since: since,
		Members: []Member{{
			ID: "a", InstanceID: instanceID, ClientID: "k", ClientHost: "h", RebalanceTimeout: rebalanceTimeout,
			SessionTimeout: 16 * time.Millisecond, Subscription: []byte{1}, Assignment: []byte{2},
		}},
	}}
}

// formats spells out every version byte by byte. Those marked as ours are also what is written.
var formats = []struct {
	name, key, value string
	record           Record
	ours             bool
}{
	{"commit 0", "0000 0001 67 0001 74 00000002", "0000 0000000000000007 0001 6d 00000000000003e8", commit(Commit{ExpireMillis: -1, LeaderEpoch: -1}), false},
	{"commit 1", offsetKeyHex, "0001 0000000000000007 0001 6d 00000000000003e8 00000000000007d0", commit(Commit{ExpireMillis: 2000, LeaderEpoch: -1}), true},
	{"commit 2", offsetKeyHex, "0002 0000000000000007 0001 6d 00000000000003e8", commit(Commit{ExpireMillis: -1, LeaderEpoch: -1}), false},
	{"commit 3", offsetKeyHex, "0003 0000000000000007 00000009 0001 6d 00000000000003e8", commit(Commit{ExpireMillis: -1, LeaderEpoch: 9}), false},
	{
		"commit 4", offsetKeyHex, "0004 0000000000000007 00000009 02 6d 00000000000003e8 01 00 10 ab000000000000000000000000000000",
		commit(Commit{ExpireMillis: -1, LeaderEpoch: 9, TopicID: storage.TopicID{0xab}}), true,
	},
	{"commit 4, unknown tag", offsetKeyHex, "0004 0000000000000007 00000009 02 6d 00000000000003e8 01 05 01 ff", commit(Commit{ExpireMillis: -1, LeaderEpoch: 9}), false},
	{"deleted commit", offsetKeyHex, "", Record{Kind: DeleteOffset, Group: "g", Partition: t2}, true},
	{
		"group 0", groupKeyHex, "0000 0001 63 00000005 0001 72 0001 61 00000001 0001 61 0001 6b 0001 68 00000010 00000001 01 00000001 02",
		membership(time.Time{}, "", 16*time.Millisecond), false,
	},
	{
		"group 1", groupKeyHex, "0001 0001 63 00000005 0001 72 0001 61 00000001 0001 61 0001 6b 0001 68 00000020 00000010 00000001 01 00000001 02",
		membership(time.Time{}, "", 32*time.Millisecond), false,
	},
	{
		"group 2", groupKeyHex, "0002 0001 63 00000005 0001 72 0001 61 00000000000003e8 00000001 0001 61 0001 6b 0001 68 00000020 00000010 00000001 01 00000001 02",
		membership(time.UnixMilli(1000), "", 32*time.Millisecond), false,
	},
	{
		"group 3", groupKeyHex, "0003 0001 63 00000005 0001 72 0001 61 00000000000003e8 00000001 0001 61 0001 69 0001 6b 0001 68 00000020 00000010 00000001 01 00000001 02",
		membership(time.UnixMilli(1000), "i", 32*time.Millisecond), true,
	},
	{
		"group 4", groupKeyHex, "0004 02 63 00000005 02 72 02 61 00000000000003e8 02 02 61 02 69 02 6b 02 68 00000020 00000010 02 01 02 02 00 00",
		membership(time.UnixMilli(1000), "i", 32*time.Millisecond), false,
	},
	{
		"empty group", groupKeyHex, "0003 0001 63 00000005 ffff ffff ffffffffffffffff 00000000",
		Record{Kind: SetGroup, Group: "g", Membership: &Membership{ProtocolType: "c", Generation: 5}}, true,
	},
	{"deleted group", groupKeyHex, "", Record{Kind: DeleteGroup, Group: "g"}, true},
	{"another kind of group", "0003 0001 67", "0000 00000001 00", Record{Kind: Foreign}, false},
}

func unhex(t testing.TB, s string) []byte {
	t.Helper()
	if s == "" {
		return nil
	}
	b, err := hex.DecodeString(strings.ReplaceAll(s, " ", ""))
	if err != nil {
		t.Fatal(err)
	}
	return b
}

func TestFormatsAreKafkas(t *testing.T) {
	for _, f := range formats {
		key, value := unhex(t, f.key), unhex(t, f.value)
		if f.ours && !reflect.DeepEqual([][]byte{f.record.AppendKey(nil), f.record.AppendValue(nil)}, [][]byte{key, value}) {
			t.Errorf("%s: wrote %x and %x", f.name, f.record.AppendKey(nil), f.record.AppendValue(nil))
		}
		got, err := Decode(key, value)
		clear(key)
		clear(value)
		if err != nil || !reflect.DeepEqual(got, f.record) {
			t.Errorf("%s: read %+v, %v; want %+v", f.name, got, err, f.record)
		}
	}
}

func TestMalformedRecordsAreErrors(t *testing.T) {
	for _, f := range formats {
		key, value := unhex(t, f.key), unhex(t, f.value)
		if f.record.Kind == Foreign {
			continue
		}
		for n := range key {
			if _, err := Decode(key[:n], value); err == nil {
				t.Errorf("%s: read a key cut to %d bytes", f.name, n)
			}
		}
		for n := range value {
			if _, err := Decode(key, value[:n]); err == nil {
				t.Errorf("%s: read a value cut to %d bytes", f.name, n)
			}
		}
		if value != nil {
			value[1] = newestValue + 1
			if _, err := Decode(key, value); err == nil {
				t.Errorf("%s: read a value of an unknown version", f.name)
			}
		}
	}
}

// FuzzDecode checks that whatever can be read means the same once it is written again, as it is ahead of retention.
func FuzzDecode(f *testing.F) {
	for _, format := range formats {
		f.Add(unhex(f, format.key), unhex(f, format.value))
	}
	f.Fuzz(func(t *testing.T, key, value []byte) {
		r, err := Decode(key, value)
		if err != nil || r.Kind == Foreign || len(value) > MaxString {
			return
		}
		again, err := Decode(r.AppendKey(nil), r.AppendValue(nil))
		if err != nil || !reflect.DeepEqual(again, r) {
			t.Fatalf("%+v came back as %+v, %v", r, again, err)
		}
	})
}
