package traffic

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// Bounds are the upper ends of the buckets of a [Timing].
func Bounds() [buckets]time.Duration {
	const us, ms = time.Microsecond, time.Millisecond
	return [...]time.Duration{100 * us, 250 * us, ms, 2500 * us, 10 * ms, 25 * ms, 100 * ms, 250 * ms, time.Second, 10 * time.Second}
}

const buckets = 10

// Requests counts a broker's connections and requests. The zero value is ready, and safe for concurrent use.
type Requests struct {
	// Connections are those that are open. Refused counts those that a limit turned away, and
	// Dropped those that were closed for a request that could not be served.
	Connections, Refused, Dropped atomic.Int64
	// Throttled counts the replies that came with a pause under a quota, and Paused adds the pauses up, in nanoseconds.
	Throttled, Paused atomic.Int64

	// timings has Kafka's APIs by key. All of Klamm's own share the last.
	timings [ownAPIs + 1]atomic.Pointer[timing]
}

const ownAPIs = 128

type timing struct {
	counts [buckets + 1]atomic.Uint64
	nanos  atomic.Int64
}

// Served counts a request that took so long until its reply was ready, and told its client to pause for so long.
func (r *Requests) Served(key kmsg.Key, took, pause time.Duration) {
	slot := &r.timings[min(uint16(key), ownAPIs)]
	if slot.Load() == nil {
		slot.CompareAndSwap(nil, new(timing))
	}
	t, bounds, bucket := slot.Load(), Bounds(), 0
	for bucket < buckets && took > bounds[bucket] {
		bucket++
	}
	t.counts[bucket].Add(1)
	t.nanos.Add(int64(took))
	if pause > 0 {
		r.Throttled.Add(1)
		r.Paused.Add(int64(pause))
	}
}

// A Timing counts the requests of one API by how long they took. The last count is of those beyond all [Bounds].
type Timing struct {
	Counts [buckets + 1]uint64
	Sum    time.Duration
}

// Timings returns the timing of each API that has been asked, by its name.
func (r *Requests) Timings() map[string]Timing {
	all := map[string]Timing{}
	for key := range r.timings {
		t := r.timings[key].Load()
		if t == nil {
			continue
		}
		read, name := Timing{Sum: time.Duration(t.nanos.Load())}, kmsg.Key(key).Name()
		for i := range t.counts {
			read.Counts[i] = t.counts[i].Load()
		}
		if key == ownAPIs {
			name = "Klamm"
		}
		all[name] = read
	}
	return all
}

// refusals counts produced batches that were not acknowledged, by Kafka's error code.
type refusals struct{ byCode sync.Map }

// Refused counts a produced batch that got an error.
func (r *refusals) Refused(code int16) {
	n, ok := r.byCode.Load(code)
	if !ok {
		n, _ = r.byCode.LoadOrStore(code, new(atomic.Int64))
	}
	n.(*atomic.Int64).Add(1)
}

// Refusals returns those counts by code.
func (r *refusals) Refusals() map[int16]int64 {
	counts := map[int16]int64{}
	for code, n := range r.byCode.Range {
		counts[code.(int16)] = n.(*atomic.Int64).Load()
	}
	return counts
}
