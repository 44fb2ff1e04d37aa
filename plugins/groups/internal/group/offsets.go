package group

import (
	"encoding/binary"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm/klamm/internal/consumeroffsets/record"
)

// consumers is the protocol type whose subscriptions a broker can read.
const consumers = "consumer"

// CheckCommit says whether the caller may commit offsets, and counts that as a heartbeat.
// A caller that is no member, with a negative generation, may commit while the group is empty.
func (g *Group) CheckCommit(now time.Time, id Identity, generation int32) error {
	if generation < 0 && g.state == Empty {
		return nil
	}
	m, err := g.current(id, generation)
	if err != nil {
		return err
	}
	if g.state == CompletingRebalance {
		return kerr.RebalanceInProgress
	}
	m.heardAt(now)
	return nil
}

// CheckTxnCommit says whether a producer may commit offsets in a consumer's name. Old clients name none, and
// rely on their transactional id alone to be fenced.
func (g *Group) CheckTxnCommit(id Identity, generation int32) error {
	if generation < 0 && (g.state == Empty || id == Identity{}) {
		return nil
	}
	_, err := g.current(id, generation)
	return err
}

// Subscribed returns a test for the topics that members may be reading.
// It fails if there are members and they are not consumers.
func (g *Group) Subscribed() (func(topic string) bool, error) {
	if g.state != Empty && g.protocolType != consumers {
		return nil, kerr.NonEmptyGroup
	}
	topics := map[string]bool{}
	for _, m := range g.members {
		if !readSubscription(m.metadata(g.protocol), topics) {
			return func(string) bool { return true }, nil
		}
	}
	return func(topic string) bool { return topics[topic] }, nil
}

// readSubscription adds the topics of a consumer's subscription to a set, and reports whether it could read them.
// Every version starts alike, so those that don't exist yet can be read too.
func readSubscription(b []byte, topics map[string]bool) bool {
	if len(b) < 6 {
		return false
	}
	count, b := binary.BigEndian.Uint32(b[2:]), b[6:]
	for range count {
		if len(b) < 2 {
			return false
		}
		end := 2 + int(binary.BigEndian.Uint16(b))
		if len(b) < end {
			return false
		}
		topics[string(b[2:end])], b = true, b[end:]
	}
	return true
}

// Expired returns a test for the commits whose retention is over. No commit expires while members may read its
// topic. Retention starts with the commit, or when the group became empty if that was later.
func (g *Group) Expired(now time.Time, retention time.Duration) func(topic string, c record.Commit) bool {
	subscribed, err := g.Subscribed()
	if err != nil || g.state != Stable && !g.Vacant() {
		return func(string, record.Commit) bool { return false }
	}
	recentlyLeft := g.state == Empty && now.Sub(g.since) < retention
	return func(topic string, c record.Commit) bool {
		switch {
		case subscribed(topic):
			return false
		case c.ExpireMillis != record.NoExpiry:
			return now.UnixMilli() >= c.ExpireMillis
		default:
			return !recentlyLeft && now.Sub(time.UnixMilli(c.CommitMillis)) >= retention
		}
	}
}
