package replica

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/klamm/klamm/internal/wake"
	"github.com/klamm/klamm/kernel/metadata"
	"github.com/klamm/klamm/kernel/partition"
	"github.com/klamm/klamm/kernel/peer"
	"github.com/klamm/klamm/storage"
)

// A new partition must not wait out a long poll, so it interrupts one, which costs the session. Partitions
// come in bursts, so for busySpell after each, polls are too short to need that.
const (
	busySpell = time.Second
	busyWait  = 10 * time.Millisecond
)

// A fetcher copies from one leader all the partitions that this broker follows there.
type fetcher struct {
	set    *Set
	leader metadata.Broker
	retire context.CancelFunc

	mu        sync.Mutex
	count     int
	changes   map[storage.TopicPartition]*following // nil: no longer followed
	interrupt context.CancelFunc                    // ends the long poll in progress

	// The rest belongs to the fetcher's goroutine.
	conn      peer.Conn
	reader    partition.Reader
	session   partition.FetchSession
	following map[storage.TopicPartition]*following
	paused    map[*following]time.Time // left out of the session until then
	busyUntil time.Time
}

// fetcherFor needs Set.commands.
func (s *Set) fetcherFor(leader metadata.Broker) *fetcher {
	old := s.fetchers[leader.ID]
	if old != nil && slices.Equal(old.leader.Endpoints, leader.Endpoints) {
		return old
	}
	ctx, retire := context.WithCancel(context.Background())
	f := &fetcher{
		set: s, leader: leader, retire: retire, changes: map[storage.TopicPartition]*following{},
		following: map[storage.TopicPartition]*following{}, paused: map[*following]time.Time{},
	}
	s.fetchers[leader.ID] = f
	s.tasks.Go(func() { f.run(ctx) })
	if old == nil {
		return f
	}
	old.retire()
	for _, r := range s.all() {
		r.mu.Lock()
		if r.follow != nil && r.follow.fetcher == old {
			r.follow = f.add(r)
		}
		r.mu.Unlock()
	}
	return f
}

// retireFetchers ends those with nothing to fetch. It needs Set.commands.
func (s *Set) retireFetchers() {
	maps.DeleteFunc(s.fetchers, func(_ metadata.BrokerID, f *fetcher) bool {
		f.mu.Lock()
		defer f.mu.Unlock()
		if f.count == 0 {
			f.retire()
		}
		return f.count == 0
	})
}

// add needs r's lock.
func (f *fetcher) add(r *replica) *following {
	fol := &following{replica: r, fetcher: f, epoch: r.state.LeaderEpoch}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.count++
	f.changes[r.id] = fol
	if f.interrupt != nil {
		f.interrupt()
	}
	return fol
}

func (f *fetcher) remove(fol *following) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.count--
	f.changes[fol.id] = nil
}

func (f *fetcher) run(ctx context.Context) {
	f.conn = f.set.Peers.Dial(f.leader)
	defer f.conn.Close()
	f.renewSession()
	defer func() { f.session.Close() }()

	var backoff wake.Backoff
	for failures := 0; ctx.Err() == nil; {
		if f.reader.BrokerEpoch != f.set.Self().Epoch {
			f.session.Close()
			f.renewSession()
		}
		err := f.round(ctx)
		if err == nil {
			backoff, failures = wake.Backoff{}, 0
			continue
		}
		if failures++; failures%60 == 8 { // After a second, and then once a minute.
			f.set.Logger.Warn("cannot fetch from a leader", "leader", f.leader.ID, "error", err)
		}
		wake.Sleep(ctx, backoff.Next())
	}
}

// renewSession fetches under this broker's current epoch from now on.
func (f *fetcher) renewSession() {
	self := f.set.Self()
	f.reader = partition.Reader{Isolation: partition.Follower, Replica: self.ID, BrokerEpoch: self.Epoch}
	f.session = f.conn.NewFetchSession(f.reader)
	for _, fol := range f.following {
		f.paused[fol] = time.Time{}
	}
}

// round is one fetch, and what follows from its answer.
func (f *fetcher) round(ctx context.Context) error {
	broker := f.set.Config.Current().Broker()
	limits := partition.Limits{MinBytes: int(fetchMinBytes.Get(broker)), MaxBytes: int(fetchResponseBytes.Get(broker)), MaxWait: fetchWait.Get(broker)}
	poll, interrupt := context.WithCancel(ctx)
	defer interrupt()
	limits.MaxWait = f.prepare(limits.MaxWait, interrupt)

	results, err := f.session.Fetch(poll, limits)
	if err != nil {
		if poll.Err() != nil {
			return nil
		}
		return err
	}

	var unsynced []*following
	for _, result := range results {
		if fol := f.following[result.ID]; fol != nil && f.digest(ctx, fol, result) {
			unsynced = append(unsynced, fol)
		}
		result.Records.Release()
	}
	// The next fetch tells the leader that the records are safe here, so flush.messages must be met first.
	for _, fol := range unsynced {
		if err := fol.awaitSync(ctx, fol.log.Offsets().End); err != nil {
			f.pause(fol, fol.backoff.Next())
		}
	}
	return nil
}

// prepare brings the session up to date, and returns how long the next poll may wait.
func (f *fetcher) prepare(wait time.Duration, interrupt context.CancelFunc) time.Duration {
	now := time.Now()
	f.mu.Lock()
	for tp, fol := range f.changes {
		delete(f.paused, f.following[tp])
		delete(f.following, tp)
		if fol == nil {
			f.session.Forget(tp)
		} else {
			f.following[tp], f.paused[fol], f.busyUntil = fol, now, now.Add(busySpell)
		}
	}
	clear(f.changes)
	f.interrupt = interrupt
	if now.Before(f.busyUntil) {
		f.interrupt, wait = nil, min(wait, busyWait)
	}
	f.mu.Unlock()

	debt := f.set.followerRate.Debt()
	for fol, until := range f.paused {
		left := until.Sub(now)
		if fol.throttled {
			left = max(left, debt)
		}
		if left > 0 {
			wait = min(wait, max(left, time.Millisecond))
			continue
		}
		delete(f.paused, fol)
		f.session.Want(fol.position())
	}
	return wait
}

func (f *fetcher) pause(fol *following, d time.Duration) {
	f.session.Forget(fol.id)
	f.paused[fol] = time.Now().Add(d)
}
