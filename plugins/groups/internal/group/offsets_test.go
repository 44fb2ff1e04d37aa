package group

import (
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/internal/consumeroffsets/record"
)

func subscription(version int16, topics ...string) []byte {
	return (&kmsg.ConsumerMemberMetadata{Version: version, Topics: topics}).AppendTo(nil)
}

func TestWhichCommitsExpire(t *testing.T) {
	const day = 24 * time.Hour
	ago := func(d time.Duration) time.Time { return start.Add(-d) }
	restore := func(protocolType string, since time.Time, subscriptions ...[]byte) *Group {
		m := &record.Membership{ProtocolType: protocolType, Protocol: "range", Since: since}
		for _, s := range subscriptions {
			m.Members = append(m.Members, record.Member{ID: "a", Subscription: s})
		}
		return Restore(start, m)
	}
	rebalancing := restore("consumer", ago(9*day), subscription(0, "other"))
	rebalancing.moveOn(start, "a test")
	old := record.Commit{CommitMillis: ago(7 * day).UnixMilli(), ExpireMillis: record.NoExpiry}
	fresh := record.Commit{CommitMillis: ago(6 * day).UnixMilli(), ExpireMillis: record.NoExpiry}

	for _, c := range []struct {
		name    string
		group   *Group
		commit  record.Commit
		expired bool
	}{
		{"old, never had members", New(), old, true},
		{"fresh, never had members", New(), fresh, false},
		{"old, long empty", restore("consumer", ago(7*day)), old, true},
		{"old, recently emptied", restore("consumer", ago(day)), old, false},
		{"set by a tool in a long empty group", restore("consumer", ago(30*day)), fresh, false},
		{"old, subscribed", restore("consumer", ago(9*day), subscription(3, "t")), old, false},
		{"old, no longer subscribed", restore("consumer", ago(day), subscription(99, "other")), old, true},
		{"old, subscription unreadable", restore("consumer", ago(9*day), []byte{0, 1}), old, false},
		{"old, members aren't consumers", restore("connect", ago(9*day), subscription(0, "other")), old, false},
		{"old, during a rebalance", rebalancing, old, false},
		{"its own expiry has come", New(), record.Commit{CommitMillis: fresh.CommitMillis, ExpireMillis: start.UnixMilli()}, true},
		{"its own expiry is ahead", New(), record.Commit{CommitMillis: old.CommitMillis, ExpireMillis: start.UnixMilli() + 1}, false},
	} {
		if got := c.group.Expired(start, 7*day)("t", c.commit); got != c.expired {
			t.Errorf("%s: expired = %v", c.name, got)
		}
	}
}

func FuzzReadSubscription(f *testing.F) {
	f.Add(subscription(0, "a", "b"))
	f.Add(subscription(3))
	f.Fuzz(func(t *testing.T, b []byte) {
		topics := map[string]bool{}
		var want kmsg.ConsumerMemberMetadata
		if !readSubscription(b, topics) || want.ReadFrom(b) != nil {
			return
		}
		slices.Sort(want.Topics)
		if len(slices.Compact(slices.Clone(want.Topics))) != len(topics) || slices.ContainsFunc(want.Topics, func(s string) bool { return !topics[s] }) {
			t.Fatalf("read %v, and kmsg read %v", topics, want.Topics)
		}
	})
}
