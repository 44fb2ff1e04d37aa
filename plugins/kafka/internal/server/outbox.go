package server

import (
	"context"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/internal/wake"
	"github.com/klamm/klamm/plugins/kafka/api"
	"github.com/klamm/klamm/plugins/kafka/internal/wire"
)

const (
	// A connection with this many replies in flight, or this much memory in them, has to wait.
	maxReplies   = 1024
	maxFootprint = 4 << 20
	// maxIdleReplies is the most that a connection with nothing in flight keeps room for.
	maxIdleReplies = 32
	// flushBytes is how much output is worth a write although more is about to follow.
	flushBytes = 64 << 10
	// recordBytes is the most that TLS writes without a buffer of its own.
	recordBytes = 16 << 10
)

// A reply is a handled request on its way out.
type reply struct {
	key           kmsg.Key
	arrived       time.Duration // by the connection's age
	correlationID int32
	call          *api.Call
	response      kmsg.Response
	completion    api.Completion
	footprint     int
	encoded       bool // it is in the output already

	quotas   api.Quotas // nil if none apply
	throttle time.Duration
}

// An outbox sends a connection's replies in order.
type outbox struct {
	conn *conn
	// output belongs to the writer while writing is set, and otherwise to the reader.
	output  wire.Output
	held    int // of the output, as the crowd has been told
	writing atomic.Bool
	broken  atomic.Bool // nothing more may be written

	// These are the reader's.
	overlapping bool // the API of the last reply overlaps
	bell        wake.Bell
	writer      sync.WaitGroup

	sent wake.Signal // a reply is no longer in flight

	mu                  sync.Mutex
	queue               []reply
	inFlight, footprint int // of the replies that aren't encoded yet
}

func newOutbox(c *conn) *outbox { return &outbox{conn: c} }

// admits reports whether a request may be handled now.
func (o *outbox) admits(overlap bool) bool {
	if !o.writing.Load() {
		return true
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.inFlight == 0 || overlap && o.overlapping && o.inFlight < maxReplies && o.footprint < maxFootprint
}

func (o *outbox) hasNone() bool { return !o.writing.Load() }

// send takes over a reply from the reader.
func (o *outbox) send(r reply, overlap bool) {
	o.overlapping = overlap
	if r.completion == nil && !o.writing.Load() {
		o.encode(r)
		o.flushIfFull()
		return
	}
	o.conn.hold(r.footprint)
	o.mu.Lock()
	o.queue = append(o.queue, r)
	o.inFlight++
	o.footprint += r.footprint
	busy := o.writing.Swap(true)
	o.mu.Unlock()
	if busy {
		return
	}
	if o.bell == nil {
		o.bell = wake.NewBell()
		o.writer.Go(o.write)
	}
	o.bell.Ring()
}

func (o *outbox) flushFromReader() {
	if !o.writing.Load() {
		o.flush()
	}
}

// close returns when every reply has been completed, and written if that is possible.
func (o *outbox) close() {
	if o.bell != nil {
		close(o.bell)
		o.writer.Wait()
	}
	o.flush()
}

func (o *outbox) write() {
	var replies []reply
	for range o.bell {
		for replies = o.take(replies); len(replies) > 0; replies = o.take(replies) {
			for i := range replies {
				o.complete(&replies[i])
				o.encode(replies[i])
				o.retire(replies[i])
				replies[i] = reply{} // It no longer counts, and the write may take long.
				o.flushIfFull()
			}
			o.flush()
		}
	}
}

// take swaps the queue for a slice that is done with. If the queue is empty, the output goes back to the reader.
func (o *outbox) take(done []reply) []reply {
	o.mu.Lock()
	defer o.mu.Unlock()
	replies := o.queue
	if o.queue = done[:0]; len(replies) == 0 && cap(replies)+cap(done) > maxIdleReplies {
		o.queue, replies = nil, nil
	}
	o.writing.Store(len(replies) > 0)
	return replies
}

func (o *outbox) retire(r reply) {
	o.mu.Lock()
	o.inFlight--
	o.footprint -= r.footprint
	o.mu.Unlock()
	o.conn.hold(-r.footprint)
	o.sent.Broadcast()
}

func (o *outbox) complete(r *reply) {
	if r.completion == nil {
		return
	}
	var err error
	defer o.abortOn(&err)
	defer o.conn.contain(&err)

	// Writes that shared a sync share a packet too. No reply waits behind one that has yet to wait.
	tuned, ok := r.response.(wire.Tuned)
	if !ok || !tuned.Settled() {
		o.flush()
	}
	o.conn.beginWait()
	defer o.conn.endWait()
	r.completion(o.conn.waits)

	if ok && r.quotas != nil {
		if usage, _ := tuned.Usage(); usage.FetchedBytes > 0 {
			o.conn.charge(r, usage)
		}
	}
}

func (o *outbox) encode(r reply) {
	var err error
	defer o.abortOn(&err)
	defer o.conn.contain(&err)
	o.conn.count(r)

	tuned, ok := r.response.(wire.Tuned)
	if ok {
		defer tuned.Release()
	}
	if r.response == nil || o.broken.Load() {
		return
	}
	if throttled, ok := r.response.(kmsg.SetThrottleResponse); ok && r.throttle > 0 {
		throttled.SetThrottle(int32(min((r.throttle + time.Millisecond - 1).Milliseconds(), math.MaxInt32)))
	}
	// No slot is held for long, so this needs no way out.
	_ = o.conn.server.network.Acquire(context.Background())
	defer o.conn.server.network.Release()
	if ok {
		err = tuned.Encode(&o.output, r.correlationID)
	} else {
		o.output.Add(r.correlationID, r.response)
	}
	o.report()
}

// report tells the crowd what the output holds until it has been written.
func (o *outbox) report() {
	held := o.output.Footprint()
	if o.conn.stream != o.conn.socket && o.output.Len() > recordBytes {
		held += secureWriteBytes
	}
	o.conn.hold(held - o.held)
	o.held = held
}

func (o *outbox) flushIfFull() {
	if o.output.Len() >= flushBytes {
		o.flush()
	}
}

func (o *outbox) flush() {
	defer o.report()
	if o.output.Len() == 0 || o.broken.Load() {
		o.output.Reset()
		return
	}
	err := o.output.Flush(o.conn.stream)
	o.abortOn(&err)
	o.conn.markActive()
}

func (o *outbox) abortOn(err *error) {
	if *err != nil {
		o.conn.abort(*err)
	}
}
