package replica

import (
	"errors"

	"github.com/klamm/klamm/kernel/partition"
	"github.com/klamm/klamm/kernel/refusal"
	"github.com/klamm/klamm/storage"
)

// read fills c.news with at most maxBytes of records, or with one batch whatever its size if it is the fetch's first.
// It reports whether a throttle held records back.
func (c *cursor) read(maxBytes int, first bool) (held bool) {
	c.news, c.behind, c.throttled = partition.Fetched{ID: c.ID}, false, false
	o, err := c.locate()
	end := visibleEnd(o, c.session.reader.Isolation)
	if err == nil && c.news.Diverging == nil && c.Offset < end {
		c.behind = true
		held = c.throttled && c.session.set.leaderRate.Debt() > 0
		if maxBytes = max(min(maxBytes, c.MaxBytes), 0); !held && (maxBytes > 0 || first) {
			err = c.readRecords(end, maxBytes, first)
		}
	}
	if err != nil {
		c.news = partition.Fetched{ID: c.ID, Err: err, LogStart: storage.NoOffset, LastStable: storage.NoOffset, HighWatermark: storage.NoOffset}
		return false
	}
	c.news.LogStart, c.news.LastStable, c.news.HighWatermark = o.Start, o.LastStable, o.HighWatermark
	return held
}

func (c *cursor) readRecords(end storage.Offset, maxBytes int, first bool) (err error) {
	if log := c.lead.log; c.session.reader.Isolation == partition.ReadCommitted {
		c.news.Records, c.news.Aborted, err = log.ReadCommitted(c.Offset, end, maxBytes, first)
	} else {
		c.news.Records, err = log.Read(c.Offset, end, maxBytes, first)
	}
	if c.lead.over() || errors.Is(err, storage.ErrClosed) {
		err = refusal.NotLeader
	}
	if err != nil {
		c.news.Records.Release()
	}
	return err
}

// locate checks the position against the leader, and has the leader stir c from now on.
func (c *cursor) locate() (none storage.Offsets, err error) {
	r, err := c.session.set.hosted(c.ID)
	if err != nil {
		c.detach()
		return none, err
	}
	if c.lead != nil && c.lead.replica != r {
		c.detach()
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if !c.TopicID.IsZero() && c.TopicID != r.log.TopicID() {
		return none, refusal.InconsistentTopicID
	}
	if err := r.checkLeads(c.LeaderEpoch); err != nil {
		return none, err
	}
	l := r.lead
	if c.lead != l {
		if l.readers == nil {
			l.readers = map[*cursor]struct{}{}
		}
		c.lead, l.readers[c] = l, struct{}{}
	}

	o := r.log.Offsets()
	if c.LastFetchedEpoch != storage.NoEpoch {
		known := r.log.EpochEnd(c.LastFetchedEpoch)
		if known.End == storage.NoOffset || c.Offset < o.Start {
			return none, storage.ErrOutOfRange
		}
		if known.Epoch < c.LastFetchedEpoch || known.End < c.Offset {
			c.news.Diverging = &known
			return o, nil
		}
	}
	if c.Offset < o.Start || c.Offset > o.End {
		return none, storage.ErrOutOfRange
	}
	if c.session.reader.Isolation != partition.Follower {
		return o, nil
	}

	f := l.follower(c.session.reader.Replica)
	if f == nil {
		return none, refusal.UnknownLeaderEpoch // It has heard of its assignment before this broker has.
	}
	l.fetched(f, c.session.reader, c.Position)
	c.behind = !r.state.InSync(f.id)
	c.throttled = c.behind && r.settings.throttleAsLeader
	return r.log.Offsets(), nil
}
