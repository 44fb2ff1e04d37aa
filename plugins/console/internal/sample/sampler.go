// Package sample keeps a broker's recent traffic and lag in memory, and adds up those of all brokers.
//
// Only change is recorded. While nothing is written, read or committed, a tick reads a few counters,
// and no broker calls another. Nothing here checks a right.
package sample

import (
	"context"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/klamm/klamm/internal/consumeroffsets/record"
	"github.com/klamm/klamm/internal/wake"
	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/kernel/metadata"
	"github.com/klamm/klamm/plugins/internal/lag"
	"github.com/klamm/klamm/plugins/internal/traffic"
	"github.com/klamm/klamm/plugins/kafka/api"
	"github.com/klamm/klamm/storage"
)

const (
	// askWait bounds a question to the other brokers.
	askWait = 3 * time.Second
	// restFactor keeps the sampling of lag to a tenth of the time, however many groups there are.
	restFactor = 10
	// attempts bounds the ticks at which lag is measured only because some of it was unknown.
	attempts = 6
)

// stir tells a broker that records were written, so its groups' lag may have grown.
const stir = api.Question[struct{}, struct{}]("console.stir")

type groupTopic struct{ group, topic string }

// A reading is a group's lag in a topic. It holds until the next.
type reading struct{ records, oldestMillis int64 }

// gone is the reading of a group that was deleted, or has moved to another coordinator.
var gone = reading{records: -1}

// A Sampler is one broker's.
type Sampler struct {
	host     *kernel.Host
	link     api.Link
	counters *traffic.Counters
	meter    *lag.Meter
	interval time.Duration
	since    slot // the first that is sampled
	stirred  atomic.Bool

	mu      sync.Mutex
	total   series[traffic.Counts]
	topics  shelf[string, traffic.Counts]
	lags    shelf[groupTopic, reading]
	counted traffic.Counts            // the broker's counters at the last tick
	byTopic map[string]traffic.Counts // the topics' counters at the last tick
	latest  map[string]traffic.Counts // what the last interval added to them
}

// Open starts a sampler with the broker. Call it while the module opens.
func Open(h *kernel.Host, interval time.Duration) *Sampler {
	link, _ := kernel.Lookup[api.Link](h)
	counters, _ := kernel.Lookup[*traffic.Counters](h)
	s := &Sampler{
		host: h, link: link, counters: counters, meter: lag.Open(h), interval: interval,
		topics: shelf[string, traffic.Counts]{}, lags: shelf[groupTopic, reading]{},
	}
	s.since = s.slotOf(h.Now())
	stir.Serve(link, func(context.Context, struct{}) (struct{}, error) {
		s.stirred.Store(true)
		return struct{}{}, nil
	})
	askTraffic.Serve(link, s.traffic)
	askLag.Serve(link, s.lag)
	askUsage.Serve(link, s.usage)
	h.Go(s.followTraffic)
	h.Go(s.followLag)
	return s
}

func (s *Sampler) slotOf(t time.Time) slot { return slot(t.UnixMilli() / s.interval.Milliseconds()) }

// tick waits until a little into the next slot, and returns the slot that has ended.
func (s *Sampler) tick(ctx context.Context, delay time.Duration) (ended slot, alive bool) {
	now := s.host.Now()
	next := time.UnixMilli(int64(s.slotOf(now)+1) * s.interval.Milliseconds())
	alive = wake.Sleep(ctx, next.Sub(now)+delay)
	return max(s.slotOf(s.host.Now())-1, s.slotOf(now)), alive
}

func (s *Sampler) followTraffic(ctx context.Context) error {
	for {
		ended, alive := s.tick(ctx, time.Millisecond)
		if !alive {
			return nil
		}
		if s.recordTraffic(ended).RecordsIn > 0 {
			asking, cancel := context.WithTimeout(ctx, s.interval/2)
			stir.AskAll(asking, s.link, struct{}{})
			cancel()
		}
	}
}

func sum(a, b traffic.Counts) traffic.Counts {
	return traffic.Counts{BytesIn: a.BytesIn + b.BytesIn, BytesOut: a.BytesOut + b.BytesOut, RecordsIn: a.RecordsIn + b.RecordsIn}
}

// recordTraffic returns what the slot added.
func (s *Sampler) recordTraffic(at slot) traffic.Counts {
	s.mu.Lock()
	defer s.mu.Unlock()
	total, image := s.counters.Total(), s.host.Image()
	added := total.Minus(s.counted)
	s.counted, s.latest = total, nil
	maps.DeleteFunc(s.topics, func(name string, t *series[traffic.Counts]) bool {
		return expired(t.last().slot, at) || image.Topic(name) == nil
	})
	if added == (traffic.Counts{}) {
		return added
	}
	s.total.add(at, added, sum)
	byTopic := s.counters.ByTopic()
	s.latest = map[string]traffic.Counts{}
	for name, counts := range byTopic {
		// Counters that fell are those of a new topic with an old name.
		if more := counts.Minus(s.byTopic[name]); min(more.BytesIn, more.BytesOut, more.RecordsIn) >= 0 {
			counts = more
		}
		if counts != (traffic.Counts{}) {
			s.latest[name] = counts
			s.topics.add(name, at, counts, sum)
		}
	}
	s.byTopic = byTopic
	return added
}

func (s *Sampler) followLag(ctx context.Context) error {
	var seen commitMark
	for owed := 0; ; {
		// The delay lets the other brokers' news of this slot arrive.
		ended, alive := s.tick(ctx, s.interval/10)
		if !alive {
			return nil
		}
		if mark := s.commitMark(); s.stirred.Swap(false) || mark != seen {
			seen, owed = mark, attempts
		}
		if owed == 0 {
			continue
		}
		began := time.Now()
		lags, err := s.meter.Coordinated(ctx)
		if owed--; s.recordLag(ended, lags, err == nil) {
			owed = 0
		}
		if rest := restFactor*time.Since(began) - s.interval; rest > 0 {
			wake.Sleep(ctx, rest)
		}
	}
}

// A commitMark changes when a group commits on this broker, and with the cluster's leaders and topics.
type commitMark struct {
	image   *metadata.Image
	offsets int64
}

func (s *Sampler) commitMark() (mark commitMark) {
	mark.image = s.host.Image()
	if topic := mark.image.Topic(record.Topic); topic != nil {
		for i := range topic.Partitions {
			leader, err := s.host.Partitions().Leader(storage.TopicPartition{Topic: record.Topic, Partition: int32(i)}, storage.NoEpoch)
			if err == nil {
				mark.offsets += int64(leader.Offsets().HighWatermark)
			}
		}
	}
	return mark
}

// recordLag takes the lags of all the broker's groups, or only of some. It reports whether nothing was missing.
func (s *Sampler) recordLag(at slot, lags []lag.Lag, all bool) (complete bool) {
	totals := map[groupTopic]lag.Total{}
	for _, l := range lags {
		key := groupTopic{l.Group, l.Partition.Topic}
		total := totals[key]
		total.Add(l)
		totals[key] = total
	}
	later := func(_, r reading) reading { return r }

	s.mu.Lock()
	defer s.mu.Unlock()
	for key, history := range s.lags {
		_, here := totals[key]
		switch last := history.last(); {
		case last.value == gone && (expired(last.slot, at) || len(s.lags) >= maxSeries):
			delete(s.lags, key)
		case last.value != gone && !here && all:
			history.add(at, gone, later)
		}
	}
	complete = all
	for key, total := range totals {
		r := reading{total.Records, total.OldestMillis}
		if total.Unknown > 0 {
			complete = false
		} else if history := s.lags[key]; history == nil || history.last().value != r {
			s.lags.add(key, at, r, later)
		}
	}
	return complete
}
