package replica

import (
	"context"
	"iter"
	"slices"
	"time"

	"github.com/klamm/klamm/internal/sealed"
	"github.com/klamm/klamm/kernel/metadata"
	"github.com/klamm/klamm/kernel/partition"
	"github.com/klamm/klamm/kernel/refusal"
	"github.com/klamm/klamm/sdk"
	"github.com/klamm/klamm/storage"
	"github.com/klamm/klamm/storage/batch"
)

// A leadership implements partition.Leader. The replica's lock guards its fields.
type leadership struct {
	sealed.Mark
	*replica
	done chan struct{}
	// startedAt is the log end when the leadership began. Clients may have seen a watermark up to there.
	startedAt storage.Offset
	// epochStart is the log end when the current epoch began.
	epochStart storage.Offset
	followers  []*follower
	proposal   *proposal   // nil unless the controller has yet to settle one
	quietUntil time.Time   // no member is proposed before this
	joining    *time.Timer // set while the watermark waits for a follower that is about to join
	readers    map[*cursor]struct{}
}

// becomeLeader starts a leadership, or carries one on under r.state. newer says that the state is one not seen before.
func (r *replica) becomeLeader(newer bool) {
	end := r.log.Offsets().End
	l, elected := r.lead, r.lead == nil
	if elected {
		r.resign()
		l = &leadership{replica: r, done: make(chan struct{}), startedAt: end}
		r.lead = l
	}
	if elected || r.log.LatestEpoch() != r.state.LeaderEpoch {
		r.log.BeginEpoch(r.state.LeaderEpoch)
		l.epochStart = end
		l.followers = nil // This broker may have missed another leader's epoch, in which they cut their logs.
		l.stirAll()
	}
	if newer {
		l.proposal = nil
	}
	l.trackFollowers()
	l.isrChanged()
	if r.state.Recovering && l.proposal == nil {
		l.propose(r.state.ISR)
	}
	if elected {
		for _, notify := range r.set.elected[r.id.Topic] {
			notify(l)
		}
	}
}

// Done implements partition.Leader.
func (l *leadership) Done() <-chan struct{} { return l.done }

// over is asked after a read without the lock: what was read since the leadership ended may be another leader's.
func (l *leadership) over() bool {
	select {
	case <-l.done:
		return true
	default:
		return false
	}
}

// check fails once the leadership is over. It needs the lock.
func (l *leadership) check() error {
	if l.lead == l {
		return nil
	}
	if err := l.checkLeads(storage.NoEpoch); err != nil {
		return err
	}
	return refusal.NotLeader
}

// snapshot returns the offsets as they stood at a moment of this leadership.
func (l *leadership) snapshot() (storage.Offsets, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.log.Offsets(), l.check()
}

// Append implements partition.Leader.
func (l *leadership) Append(w partition.Write) (partition.Receipt, error) {
	refused := partition.Receipt{First: storage.NoOffset, Last: storage.NoOffset, LogStart: storage.NoOffset, LogAppendTime: -1}
	l.mu.Lock()
	rules, checks := &l.settings.rules, l.settings.checks
	l.mu.Unlock()
	// Validation is most of the work, and needs no lock.
	admit := batch.Admit
	if w.Own {
		admit, checks = batch.AdmitOwn, nil
	}
	b, err := admit(w.Batch, rules, l.set.Now())
	if err == nil && len(checks) > 0 {
		write := sdk.Write{Now: l.set.Now().UnixMilli(), Topic: sdk.Topic{Name: l.id.Topic}, Partition: l.id.Partition, Principal: w.Principal}
		err = l.set.checks.Run(checks, write, b)
	}
	if err == nil && !w.UseReserve {
		err = l.log.Room()
	}

	l.mu.Lock()
	defer l.mu.Unlock()
	if over := l.check(); over != nil {
		return refused, over
	}
	if err == nil && w.Guard != nil {
		err = w.Guard(l.log.Producer(b.ProducerID()))
	}
	if err != nil {
		return refused, err
	}
	if w.AcksAll && len(l.state.ISR) < l.minISR() {
		return refused, refusal.NotEnoughReplicas.Because("%s has %d in-sync replicas, and min.insync.replicas asks for %d", l.id, len(l.state.ISR), l.minISR())
	}
	appended, err := l.log.Append(b, l.state.LeaderEpoch)
	if err != nil {
		return refused, err
	}
	if !appended.Duplicate {
		l.grew(appended.First)
	}

	o := l.log.Offsets()
	receipt := partition.Receipt{First: appended.First, Last: appended.Last, LogStart: o.Start, LogAppendTime: -1}
	if rules.LogAppendTime {
		receipt.LogAppendTime = appended.MaxTimestamp
	}
	receipt.AwaitsSync = l.written()
	if w.AcksAll && l.mustSync() {
		receipt.AwaitsSync = true
		l.syncSoon()
	}
	receipt.AwaitsISR = w.AcksAll && (o.HighWatermark <= receipt.Last || len(l.state.ISR) > 1)
	return receipt, nil
}

// grew follows an append at the offset given.
func (l *leadership) grew(from storage.Offset) {
	for _, f := range l.followers {
		if f.end == from { // It had everything until now, however long ago it said so.
			f.caughtUp = time.Now()
		}
	}
	if !l.advance() && len(l.followers) == 0 {
		return
	}
	for c := range l.readers {
		if c.session.reader.Isolation == partition.Follower {
			c.stir()
		}
	}
}

// mustSync reports whether only a sync can keep the promise of an acks=all write. A follower's copy is no use while
// the controller may have an ISR without it: after a restart, this leader would have that copy cut to match its own.
func (l *leadership) mustSync() bool {
	return l.settings.syncSoleReplica && (len(l.state.ISR) == 1 || l.proposal != nil && len(l.proposal.ISR) == 1)
}

// Await implements partition.Leader.
func (l *leadership) Await(ctx context.Context, r partition.Receipt) error {
	return l.await(ctx, func() (bool, error) {
		if err := l.check(); err != nil {
			return false, err
		}
		if r.AwaitsISR && l.log.Offsets().HighWatermark <= r.Last {
			if len(l.state.ISR) < l.minISR() {
				return false, refusal.NotEnoughReplicasAfterAppend
			}
			return false, nil
		}
		// The ISR may have shrunk since the append, and taken the second copy with it.
		if r.AwaitsSync || r.AwaitsISR && l.mustSync() {
			return l.synced(r.Last + 1)
		}
		return true, nil
	})
}

func visibleEnd(o storage.Offsets, isolation partition.Isolation) storage.Offset {
	switch isolation {
	case partition.Follower:
		return o.End
	case partition.ReadCommitted:
		return o.LastStable
	default:
		return o.HighWatermark
	}
}

// ListOffset implements partition.Leader.
func (l *leadership) ListOffset(r partition.Reader, timestamp int64) (storage.Stamped, error) {
	none := storage.Stamped{Offset: storage.NoOffset, Timestamp: -1, Epoch: storage.NoEpoch}
	o, err := l.snapshot()
	if err != nil {
		return none, err
	}
	end := visibleEnd(o, r.Isolation)
	// The last leader may have shown a higher watermark, and "latest" must not go back.
	unsure := r.Isolation != partition.Follower && o.HighWatermark < l.startedAt

	var found storage.Stamped
	var ok bool
	switch timestamp {
	case partition.Earliest:
		return storage.Stamped{Offset: o.Start, Timestamp: -1, Epoch: l.log.EpochAt(o.Start)}, nil
	case partition.Latest:
		if !unsure {
			return storage.Stamped{Offset: end, Timestamp: -1, Epoch: l.Epoch()}, nil
		}
	case partition.MaxTimestamp:
		found, ok, err = l.log.MaxTimestamp()
	default:
		found, ok, err = l.log.OffsetForTime(timestamp)
	}
	switch {
	case err != nil:
		return none, err
	case ok && found.Offset < end:
		return found, nil
	case unsure:
		return none, refusal.OffsetNotAvailable
	}
	return none, nil
}

// EpochEnd implements partition.Leader.
func (l *leadership) EpochEnd(epoch storage.LeaderEpoch) (storage.EpochEnd, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if err := l.check(); err != nil {
		return storage.EpochEnd{Epoch: storage.NoEpoch, End: storage.NoOffset}, err
	}
	return l.log.EpochEnd(epoch), nil
}

// Batches implements partition.Leader.
func (l *leadership) Batches(from, below storage.Offset) iter.Seq2[batch.View, error] {
	return func(yield func(batch.View, error) bool) {
		for b, err := range l.log.Batches(from, below) {
			if l.over() {
				yield(nil, refusal.NotLeader)
				return
			}
			if !yield(b, err) {
				return
			}
		}
	}
}

// DeleteRecords implements partition.Leader.
func (l *leadership) DeleteRecords(ctx context.Context, before storage.Offset) (storage.Offset, error) {
	before, err := l.moveStart(before)
	if err != nil {
		return storage.NoOffset, err
	}
	var lowest storage.Offset
	err = l.await(ctx, func() (bool, error) {
		lowest = l.log.Offsets().Start
		image := l.set.Image()
		for _, f := range l.followers {
			if _, live := image.Broker(f.id); live && !offline(image, l.id, f.id) {
				lowest = min(lowest, f.start)
			}
		}
		return lowest >= before, l.check()
	})
	if err != nil {
		return storage.NoOffset, err
	}
	return lowest, nil
}

func (l *leadership) moveStart(to storage.Offset) (storage.Offset, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	watermark := l.log.Offsets().HighWatermark
	if to == storage.NoOffset {
		to = watermark
	}
	switch err := l.check(); {
	case err != nil:
		return 0, err
	case !l.settings.allowsDeleteRecords:
		return 0, refusal.PolicyViolation.Because("Records of %s can't be deleted by offset: add delete to the topic's cleanup.policy first.", l.id)
	case to < 0 || to > watermark:
		return 0, storage.ErrOutOfRange
	}
	defer l.stirAll()
	return to, l.log.AdvanceStart(to)
}

// stirAll has every reader look at the partition again.
func (l *leadership) stirAll() {
	for c := range l.readers {
		c.stir()
	}
}

func offline(image *metadata.Image, tp storage.TopicPartition, id metadata.BrokerID) bool {
	p := image.Partition(tp)
	return p != nil && slices.Contains(p.Offline, id)
}
