package replica

import (
	"context"
	"errors"
	"fmt"

	"github.com/klamm/klamm/internal/wake"
	"github.com/klamm/klamm/kernel/metadata"
	"github.com/klamm/klamm/kernel/partition"
	"github.com/klamm/klamm/kernel/refusal"
	"github.com/klamm/klamm/storage"
)

// A following is one replica following one leader under one epoch. Its fields belong to the fetcher's goroutine.
type following struct {
	*replica
	fetcher  *fetcher
	epoch    storage.LeaderEpoch
	asked    partition.Position
	backoff  wake.Backoff
	failures int
	// throttled says that the replica is catching up, and that this is paced.
	throttled bool
}

// position returns where the log ends now, and remembers it as what the leader was asked for.
func (fol *following) position() partition.Position {
	o := fol.log.Offsets()
	fol.asked = partition.Position{
		ID: fol.id, TopicID: fol.log.TopicID(), Offset: o.End, LogStart: o.Start,
		LeaderEpoch: fol.epoch, LastFetchedEpoch: fol.log.LatestEpoch(),
		MaxBytes: int(fetchPartitionBytes.Get(fol.set.Config.Current().Broker())),
	}
	return fol.asked
}

// change runs f on the log, unless the replica has taken another role meanwhile.
func (fol *following) change(f func() error) error {
	fol.mu.Lock()
	defer fol.mu.Unlock()
	if fol.follow != fol {
		return refusal.FencedLeaderEpoch
	}
	return f()
}

// digest acts on the leader's answer, and asks for what comes next. It reports whether the log must be synced first.
func (f *fetcher) digest(ctx context.Context, fol *following, news partition.Fetched) (sync bool) {
	err := news.Err
	switch {
	case errors.Is(err, storage.ErrOutOfRange):
		err = f.realign(ctx, fol)
	case err != nil:
	case news.Diverging != nil:
		err = fol.change(func() error { return fol.truncate(*news.Diverging) })
	default:
		err = fol.change(func() error {
			fol.throttled = fol.settings.throttleAsFollower && fol.log.Offsets().End < news.HighWatermark
			err := fol.copy(news)
			sync = fol.written()
			return err
		})
	}

	if err != nil {
		// A few failures are normal: the leader and its followers hear of an election at different times.
		if fol.failures++; fol.failures%60 == 10 {
			f.set.Logger.Warn("cannot follow a partition", "partition", fol.id, "leader", f.leader.ID, "error", err)
		}
		f.pause(fol, fol.backoff.Next())
		return false
	}
	fol.backoff, fol.failures = wake.Backoff{}, 0
	if fol.throttled {
		f.set.followerRate.Spend(news.Records.Len())
		f.pause(fol, 0)
	} else if asked := fol.asked; fol.position() != asked {
		f.session.Want(fol.asked)
	}
	return sync
}

func (fol *following) copy(news partition.Fetched) error {
	// An older leader's tail can't be compared with records that are gone, and it has shaped the producers' state.
	if o := fol.log.Offsets(); o.HighWatermark < o.End && o.End == news.LogStart && fol.log.LatestEpoch() < fol.epoch {
		if err := fol.log.Reset(news.LogStart); err != nil {
			return err
		}
	}
	if news.Records.Len() > 0 {
		records, err := news.Records.Bytes()
		if err == nil {
			err = fol.log.Room()
		}
		if err == nil {
			err = fol.log.Replicate(records)
		}
		if err != nil {
			return err
		}
	}
	fol.log.SetHighWatermark(news.HighWatermark)
	if o := fol.log.Offsets(); min(news.LogStart, o.HighWatermark) > o.Start {
		// An internal topic's leader has appended again what is still live in the records that go.
		if metadata.IsInternal(fol.id.Topic) {
			if err := fol.log.Sync(); err != nil {
				return err
			}
		}
		return fol.log.AdvanceStart(min(news.LogStart, o.HighWatermark))
	}
	return nil
}

// truncate cuts the log back to where it may agree with the leader's. If it still doesn't, the next fetch says so.
func (fol *following) truncate(leader storage.EpochEnd) error {
	o := fol.log.Offsets()
	to := min(leader.End, o.End)
	if own := fol.log.EpochEnd(leader.Epoch); own.End != storage.NoOffset {
		to = min(to, own.End)
	}
	if to < o.HighWatermark {
		fol.set.Logger.Warn("cutting committed records to match the leader", "partition", fol.id, "from", to, "to", o.End)
	}
	// Compaction may have dropped records in favour of those that go. A member of the ISR can't afford to start over.
	if cleaned := fol.log.CleanedBelow(); cleaned > 0 && to < max(cleaned, o.HighWatermark) && !fol.state.InSync(fol.set.Self().ID) {
		to = min(to, o.Start)
	}
	return fol.log.TruncateTo(to)
}

// realign deals with a log that ends beyond the leader's, or before the leader's begins.
func (f *fetcher) realign(ctx context.Context, fol *following) error {
	start, err := f.conn.ListOffset(ctx, f.reader, fol.id, fol.epoch, partition.Earliest)
	if err != nil {
		return err
	}
	end, err := f.conn.ListOffset(ctx, f.reader, fol.id, fol.epoch, partition.Latest)
	if err != nil {
		return err
	}
	return fol.change(func() error {
		switch own := fol.log.Offsets().End; {
		case own > end:
			return fol.truncate(storage.EpochEnd{Epoch: storage.NoEpoch, End: end})
		case own < start:
			return fol.log.Reset(start)
		default:
			return fmt.Errorf("the leader refuses offset %d of epoch %d, though it has %d to %d: %w", own, fol.asked.LastFetchedEpoch, start, end, storage.ErrOutOfRange)
		}
	})
}
