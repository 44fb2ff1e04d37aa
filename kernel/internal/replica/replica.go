package replica

import (
	"context"
	"runtime"
	"sync"
	"time"

	"github.com/klamm/klamm/internal/wake"
	"github.com/klamm/klamm/kernel/config"
	"github.com/klamm/klamm/kernel/metadata"
	"github.com/klamm/klamm/kernel/peer"
	"github.com/klamm/klamm/kernel/refusal"
	"github.com/klamm/klamm/storage"
)

// A replica is this broker's copy of one partition. While idle it has no goroutine and no timer.
type replica struct {
	set *Set
	id  storage.TopicPartition
	log *storage.Log
	// progress is broadcast when anything that a write waits for has happened.
	progress wake.Signal

	mu       sync.Mutex // also held while the log is written to, so that no write lands under the wrong role
	state    metadata.Partition
	settings *settings
	stopped  bool
	// At most one of these is set.
	lead   *leadership
	follow *following

	syncing, syncAgain bool
	syncErr            error
	flushTimer         *time.Timer
}

// ID implements partition.Leader.
func (r *replica) ID() storage.TopicPartition { return r.id }

// Offsets implements partition.Leader.
func (r *replica) Offsets() storage.Offsets { return r.log.Offsets() }

// Producer implements partition.Leader.
func (r *replica) Producer(id int64) storage.Producer { return r.log.Producer(id) }

// Epoch implements partition.Leader.
func (r *replica) Epoch() storage.LeaderEpoch {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.state.LeaderEpoch
}

// take moves r into a role. source fetches from the role's leader, if that is another live broker.
func (r *replica) take(role peer.Role, source *fetcher) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if err := r.log.Err(); err != nil {
		return err
	}
	sameEpoch := role.LeaderEpoch == r.state.LeaderEpoch
	switch {
	case role.LeaderEpoch < r.state.LeaderEpoch:
		return refusal.StaleControllerEpoch
	case sameEpoch && role.PartitionEpoch < r.state.PartitionEpoch:
		return nil // The answer to a proposal has overtaken this command.
	}
	newer := !sameEpoch || role.PartitionEpoch > r.state.PartitionEpoch
	r.state = role.Partition

	switch {
	case role.Leader == r.set.Self().ID:
		r.becomeLeader(newer)
	case sameEpoch && r.follow != nil && r.follow.fetcher == source:
	default:
		r.resign()
		// A log without an epoch can't be compared with the leader's, which may begin lower after an unclean election.
		if o := r.log.Offsets(); !sameEpoch && o.Start > 0 && o.Start == o.End && r.log.LatestEpoch() == storage.NoEpoch && !role.InSync(r.set.Self().ID) {
			if err := r.log.Reset(0); err != nil {
				return err
			}
		}
		if source != nil {
			r.follow = source.add(r)
		}
	}
	return nil
}

// resign leaves r with no role.
func (r *replica) resign() {
	if l := r.lead; l != nil {
		r.lead = nil
		close(l.done)
		l.stirAll()
		r.progress.Broadcast()
	}
	if f := r.follow; f != nil {
		r.follow = nil
		f.fetcher.remove(f)
	}
}

func (r *replica) stop() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.resign()
	r.stopped = true
	r.stopFlushTimer()
	r.progress.Broadcast()
}

// whileLeading calls f with the lock held, if r is the leader.
func (r *replica) whileLeading(f func(*leadership)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.lead != nil {
		f(r.lead)
	}
}

// checkLeads says why r can't serve a caller who believes in the epoch given.
func (r *replica) checkLeads(epoch storage.LeaderEpoch) error {
	switch {
	case epoch >= 0 && epoch < r.state.LeaderEpoch:
		return refusal.FencedLeaderEpoch
	case epoch > r.state.LeaderEpoch:
		return refusal.UnknownLeaderEpoch
	case r.lead != nil:
		return nil
	case r.log.Err() != nil && !r.stopped:
		return r.log.Err()
	default:
		return refusal.NotLeader
	}
}

func (r *replica) configure() {
	values := r.set.Config.Current().Topic(r.id.Topic)
	r.settings = newSettings(values, r.id.Partition, r.set.Self().ID)
	r.settings.checks = checksOf(r.id.Topic, values)
	r.log.Configure(LogConfig(values))
	r.stopFlushTimer()
	r.written()
	if r.lead != nil {
		r.lead.advance()
		r.progress.Broadcast()
	}
}

// written applies flush.messages and flush.ms. It reports whether the writer must wait for a sync.
func (r *replica) written() bool {
	if !r.settings.flushes() || r.stopped {
		return false
	}
	switch o := r.log.Offsets(); {
	case o.Synced >= o.End:
	case int64(o.End-o.Synced) >= r.settings.flushMessages || r.settings.flushAfter <= 0:
		r.syncSoon()
		return true
	case r.flushTimer == nil && r.settings.flushAfter != config.Forever:
		r.flushTimer = time.AfterFunc(r.settings.flushAfter, func() {
			r.mu.Lock()
			defer r.mu.Unlock()
			r.syncSoon()
		})
	}
	return false
}

func (r *replica) stopFlushTimer() {
	if r.flushTimer != nil {
		r.flushTimer.Stop()
		r.flushTimer = nil
	}
}

// syncSoon starts a sync that covers all that is in the log now. This is the group commit:
// whatever is appended during one sync shares the next.
func (r *replica) syncSoon() {
	r.stopFlushTimer()
	r.syncAgain, r.syncErr = true, nil
	if r.syncing || r.stopped {
		return
	}
	r.syncing = true
	r.set.tasks.Go(func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		for r.syncAgain && !r.stopped {
			r.syncAgain = false
			r.mu.Unlock()
			runtime.Gosched() // The last sync's replies go out first, and writes that are ready to run join this one.
			err := r.log.Sync()
			r.mu.Lock()
			r.syncErr = err
			r.progress.Broadcast()
		}
		r.syncing = false
	})
}

// synced reports whether the records below an offset are on disk, and has them synced if not.
func (r *replica) synced(below storage.Offset) (bool, error) {
	o := r.log.Offsets()
	switch {
	case o.Synced >= min(below, o.End):
		return true, nil
	case r.stopped:
		return false, refusal.NotLeader
	case !r.syncing && r.syncErr != nil:
		return false, r.syncErr
	case !r.syncing:
		r.syncSoon()
	}
	return false, nil
}

// await returns when check, which runs with the lock held, is satisfied or fails.
func (r *replica) await(ctx context.Context, check func() (bool, error)) error {
	for {
		r.mu.Lock()
		done, err := check()
		if done || err != nil {
			r.mu.Unlock()
			return err
		}
		next := r.progress.Next()
		r.mu.Unlock()
		select {
		case <-next:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// awaitSync returns when the records below an offset are on disk.
func (r *replica) awaitSync(ctx context.Context, below storage.Offset) error {
	return r.await(ctx, func() (bool, error) { return r.synced(below) })
}
