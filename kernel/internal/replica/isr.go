package replica

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/klamm/klamm/internal/wake"
	"github.com/klamm/klamm/kernel/metadata"
	"github.com/klamm/klamm/kernel/partition"
	"github.com/klamm/klamm/kernel/peer"
	"github.com/klamm/klamm/kernel/refusal"
	"github.com/klamm/klamm/storage"
)

const (
	// ineligiblePause is how long a leader proposes no member after the controller has turned one down.
	ineligiblePause = 100 * time.Millisecond
	// joinPause is the longest that the watermark waits for a follower outside the ISR.
	joinPause = 250 * time.Millisecond
	// syncPatience is how long proposals that are ready wait for those whose logs are being synced.
	syncPatience = time.Second
)

// A follower is what the leader knows of another replica.
type follower struct {
	id          metadata.BrokerID
	brokerEpoch metadata.BrokerEpoch
	start, end  storage.Offset // storage.NoOffset until it has fetched
	// caughtUp is the last time at which it had all that the leader had.
	caughtUp time.Time
	// The time of its previous fetch, and the leader's log end then.
	lastFetch     time.Time
	lastLeaderEnd storage.Offset
}

// trackFollowers follows a change of the state. A member of the ISR starts with the benefit of the doubt.
func (l *leadership) trackFollowers() {
	var followers []*follower
	for _, id := range l.state.Replicas {
		if id == l.state.Leader {
			continue
		}
		f := l.follower(id)
		if f == nil || !l.counts(id) {
			f = &follower{id: id, brokerEpoch: -1, start: storage.NoOffset, end: storage.NoOffset}
			if l.state.InSync(id) {
				f.caughtUp = time.Now()
			}
		}
		followers = append(followers, f)
	}
	l.followers = followers
}

func (l *leadership) follower(id metadata.BrokerID) *follower {
	for _, f := range l.followers {
		if f.id == id {
			return f
		}
	}
	return nil
}

// counts reports whether the watermark waits for a replica. A member counts from the moment that it is
// proposed until its removal is confirmed, since the controller may elect it at any time in between.
func (l *leadership) counts(id metadata.BrokerID) bool {
	return l.state.InSync(id) || l.proposal != nil && slices.Contains(l.proposal.ISR, id)
}

func (l *leadership) minISR() int { return min(l.settings.minISR, len(l.state.Replicas)) }

// advance raises the watermark as far as it may go, and reports whether it moved.
func (l *leadership) advance() bool {
	if len(l.state.ISR) < l.minISR() || l.joining != nil {
		return false
	}
	o := l.log.Offsets()
	watermark := o.End
	for _, f := range l.followers {
		if l.counts(f.id) {
			watermark = min(watermark, f.end)
		}
	}
	if watermark <= o.HighWatermark {
		return false
	}
	l.log.SetHighWatermark(watermark)
	l.stirAll()
	l.progress.Broadcast()
	return true
}

// isrChanged follows any change to the ISR or the proposal.
func (l *leadership) isrChanged() {
	if o := l.log.Offsets(); l.mustSync() && o.Synced < o.End {
		l.syncSoon() // What was acknowledged on the strength of a second copy has only this one now.
	}
	l.advance()
	l.progress.Broadcast()
}

// fetched takes a follower's word that it has everything below p.Offset.
func (l *leadership) fetched(f *follower, r partition.Reader, p partition.Position) {
	o, now := l.log.Offsets(), time.Now()
	switch {
	case p.Offset < f.end && r.BrokerEpoch == f.brokerEpoch && l.counts(f.id):
		return // This is a fetch that the follower has given up on, overtaken by its next.
	case p.Offset >= o.End:
		f.caughtUp = now
	case p.Offset >= f.lastLeaderEnd && f.lastFetch.After(f.caughtUp):
		f.caughtUp = f.lastFetch
	}
	if p.LogStart != f.start {
		l.progress.Broadcast()
	}
	f.brokerEpoch, f.start, f.end, f.lastFetch, f.lastLeaderEnd = r.BrokerEpoch, p.LogStart, p.Offset, now, o.End

	if !l.state.InSync(f.id) && l.proposal == nil && !now.Before(l.quietUntil) {
		l.admit(f, o)
	}
	l.advance()
}

// admit proposes f for the ISR if it has all that is committed, and nothing that is deleted. Under steady writes a
// follower is always one fetch behind, so for one that keeps up the watermark stands still until it has arrived.
func (l *leadership) admit(f *follower, o storage.Offsets) {
	if _, live := l.set.Image().Broker(f.id); !live {
		return
	}
	if f.end >= max(o.HighWatermark, l.epochStart) && f.start >= o.Start {
		f.caughtUp = f.lastFetch
		l.propose(append(slices.Clone(l.state.ISR), f.id))
		l.endJoin()
	} else if f.lastFetch.Sub(f.caughtUp) < joinPause && l.joining == nil {
		l.joining = time.AfterFunc(joinPause, func() { l.whileLeading(func(*leadership) { l.endJoin() }) })
	}
}

// endJoin lets the watermark go on without the follower that it stood still for.
func (l *leadership) endJoin() {
	if l.joining == nil {
		return
	}
	l.joining.Stop()
	l.joining = nil
	if l.proposal == nil {
		l.quietUntil = time.Now().Add(10 * joinPause)
	}
	if l.check() == nil {
		l.advance()
	}
}

// dropLaggards proposes an ISR without the followers that have been behind for longer than maxLag.
func (l *leadership) dropLaggards(maxLag time.Duration) {
	if len(l.followers) == 0 {
		return
	}
	end := l.log.Offsets().End
	isr := slices.DeleteFunc(slices.Clone(l.state.ISR), func(id metadata.BrokerID) bool {
		f := l.follower(id)
		return f != nil && f.end != end && time.Since(f.caughtUp) > maxLag
	})
	if l.proposal == nil && len(isr) < len(l.state.ISR) {
		l.set.Logger.Warn("shrinking an ISR", "partition", l.id, "from", l.state.ISR, "to", isr)
		l.propose(isr)
	}
}

// A proposal is an ISR that a leader wants. A leadership has one at a time.
type proposal struct {
	peer.ISRChange
	by *leadership
	// syncBelow is how much of the log must be on disk before the controller hears of it.
	syncBelow storage.Offset
}

func (l *leadership) propose(isr []metadata.BrokerID) {
	p := &proposal{by: l, ISRChange: peer.ISRChange{
		TopicID: l.log.TopicID(), Partition: l.id.Partition,
		LeaderEpoch: l.state.LeaderEpoch, PartitionEpoch: l.state.PartitionEpoch, ISR: isr,
	}}
	for _, id := range isr {
		epoch := l.set.Self().Epoch
		if f := l.follower(id); f != nil {
			epoch = f.brokerEpoch
		}
		p.MemberEpochs = append(p.MemberEpochs, epoch)
	}
	if len(isr) == 1 && l.settings.syncSoleReplica {
		p.syncBelow = l.log.Offsets().End
		l.syncSoon()
	}
	l.proposal = p
	l.set.proposer.add(p)
}

// stands reports whether nothing has overtaken the proposal.
func (p *proposal) stands() bool {
	p.by.mu.Lock()
	defer p.by.mu.Unlock()
	return p.by.check() == nil && p.by.proposal == p
}

// settle takes the controller's answer, and reports whether the proposal must be sent again.
func (p *proposal) settle(result peer.ISRResult) (again bool) {
	l := p.by
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.check() != nil || l.proposal != p {
		return false
	}
	switch reason, refused := errors.AsType[refusal.Reason](result.Err); {
	case result.Err == nil:
		l.state.ISR, l.state.PartitionEpoch, l.state.Recovering = result.ISR, result.PartitionEpoch, result.Recovering
	case errors.Is(result.Err, refusal.IneligibleReplica):
		l.quietUntil = time.Now().Add(ineligiblePause)
	case refused && reason != refusal.NotController && reason != refusal.StaleBrokerEpoch:
		return false // The state has moved on, maybe by an earlier try of this very proposal. It stands until a command tells.
	default:
		return true
	}
	l.proposal = nil
	l.isrChanged()
	l.stirAll() // Another follower may be waiting to join.
	return false
}

// The proposer takes all of a broker's proposals to the controller, as many at a time as there are.
type proposer struct {
	set  *Set
	bell wake.Bell

	mu      sync.Mutex
	waiting map[storage.TopicPartition]*proposal
}

func (pr *proposer) add(p *proposal) {
	pr.mu.Lock()
	defer pr.mu.Unlock()
	if pr.waiting == nil {
		pr.waiting = map[storage.TopicPartition]*proposal{}
	}
	pr.waiting[p.by.id] = p
	pr.bell.Ring()
}

func (pr *proposer) run(ctx context.Context) {
	var backoff wake.Backoff
	var batch []*proposal
	for {
		if len(batch) == 0 {
			backoff = wake.Backoff{}
			select {
			case <-pr.bell:
			case <-ctx.Done():
				return
			}
		} else if !wake.Sleep(ctx, backoff.Next()) {
			return
		}
		pr.mu.Lock()
		for _, p := range pr.waiting {
			batch = append(batch, p)
		}
		pr.waiting = nil
		pr.mu.Unlock()
		batch = pr.send(ctx, batch)
	}
}

// send returns the proposals that must be sent again.
func (pr *proposer) send(ctx context.Context, batch []*proposal) (again []*proposal) {
	var ready []*proposal
	var changes []peer.ISRChange
	patience, cancel := context.WithTimeout(ctx, syncPatience)
	defer cancel()
	for _, p := range batch {
		switch {
		case !p.stands():
		case p.by.awaitSync(patience, p.syncBelow) != nil:
			p.by.whileLeading((*leadership).syncSoon) // It may have failed for want of a file descriptor.
			again = append(again, p)
		default:
			ready, changes = append(ready, p), append(changes, p.ISRChange)
		}
	}
	if len(ready) == 0 {
		return again
	}
	results, err := pr.set.AlterPartition(ctx, changes)
	for i, p := range ready {
		if err != nil || p.settle(results[i]) {
			again = append(again, p)
		}
	}
	return again
}
