package data

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/kernel/metadata"
	"github.com/klamm/klamm/kernel/partition"
	"github.com/klamm/klamm/kernel/refusal"
	"github.com/klamm/klamm/plugins/internal/transactional"
	"github.com/klamm/klamm/plugins/kafka/api"
	"github.com/klamm/klamm/plugins/kafka/internal/wire"
	"github.com/klamm/klamm/storage"
	"github.com/klamm/klamm/storage/batch"
)

const (
	// rowBytes is about what a partition of a request or reply takes in memory.
	rowBytes = 256
	// maxPooledRows keeps one huge request from pinning its memory in the pool.
	maxPooledRows = 1024
	// batchHeaderBytes is the length of a record batch without any record.
	batchHeaderBytes = 61

	// A few bytes can take long to unpack, and a request can hold thousands of batches. So one that has compressed
	// batches lets others go first after each timeSlice, and gives up after maxUnpackTime.
	timeSlice     = 10 * time.Millisecond
	maxUnpackTime = 10 * time.Second
)

var errTooCostly = api.Errorf(kerr.RequestTimedOut, "the request's earlier batches took over %v to unpack and append: send fewer at a time", maxUnpackTime)

// A produce is a Produce request from its decoding to its reply. It is pooled with all its slices.
//
// The batches are appended on the connection's reader, so they keep their order. Only the wait for followers or
// for a sync is deferred, and a batch that its transaction's coordinator must vouch for: see [heldWrite].
type produce struct {
	kmsg.ProduceResponse
	service *service
	call    *api.Call
	request produceRequest
	rows    []kmsg.ProduceResponseTopicPartition // of all topics
	pending []pendingWrite
	held    []heldWrite
	// heldFor is the transactional id of the held writes.
	heldFor  string
	bytes    int
	deadline time.Time
	// began and resumed are when it came to its first compressed batch, and when it last got its thread back.
	began, resumed time.Time
	await          api.Completion // p.awaitWrites, bound once
}

// A pendingWrite is in the log, but may not be acknowledged yet.
type pendingWrite struct {
	leader  partition.Leader
	receipt partition.Receipt
	row     *kmsg.ProduceResponseTopicPartition
}

func (s *service) produce(c *api.Call, body []byte) (kmsg.Response, api.Completion, error) {
	p, ok := s.produces.Get().(*produce)
	if !ok {
		p = &produce{service: s}
		p.await = p.awaitWrites
	}
	p.call, p.Version, p.began = c, c.Version, time.Time{}
	defer p.request.forget()
	if err := p.request.decode(body, c.Version); err != nil {
		return nil, nil, err
	}

	// Rows are pointed to, so they must not move.
	p.rows = slices.Grow(p.rows, len(p.request.batches))[:len(p.request.batches)]
	var failed error
	for _, t := range p.request.topics {
		name, err := p.admitTopic(t)
		p.Topics = append(p.Topics, kmsg.ProduceResponseTopic{Topic: name, TopicID: t.id, Partitions: p.rows[t.first:t.end]})
		for i := t.first; i < t.end; i++ {
			if err := p.write(name, p.request.batches[i], &p.rows[i], err); err != nil {
				failed = err
			}
		}
	}

	switch {
	case p.request.acks == 0 && failed != nil:
		// A closed connection is the only way to make such a producer look for the leader again.
		return nil, nil, fmt.Errorf("a write with acks=0 failed: %w", failed)
	case len(p.held) == 0 && (len(p.pending) == 0 || p.request.acks == 0):
		return p, nil, nil
	}
	p.deadline = time.Now().Add(waitOf(p.request.timeoutMillis))
	return p, p.await, nil
}

// admitTopic returns the topic's name as a string that may be kept, and what forbids writing to it.
func (p *produce) admitTopic(t topicBatches) (name string, err error) {
	var known *metadata.Topic
	if image := p.service.host.Image(); p.Version >= 13 {
		known = image.TopicByID(t.id)
	} else {
		known = image.Topic(kbin.UnsafeString(t.name))
	}
	switch {
	case known != nil:
		name = known.Name
	case p.Version >= 13:
		return "", refusal.UnknownTopicID
	default:
		name = string(t.name) // The replica may be here before the image is.
	}

	if err := p.call.Authorize(api.Topic(kernel.Write), name); err != nil {
		return name, err
	}
	if acks := p.request.acks; acks < -1 || acks > 1 {
		return name, api.Errorf(kerr.InvalidRequiredAcks, "acks is %d, but must be 0, 1 or -1 (all)", acks)
	}
	if metadata.IsInternal(name) {
		return name, refusal.InvalidTopic.Because("Cannot append to internal topic %s", name)
	}
	return name, nil
}

// write appends a batch unless its topic was refused, and fills in its row.
func (p *produce) write(topic string, b partitionBatch, row *kmsg.ProduceResponseTopicPartition, refused error) error {
	*row = kmsg.NewProduceResponseTopicPartition()
	row.Partition = b.partition
	p.bytes += len(b.records)
	tp := storage.TopicPartition{Topic: topic, Partition: b.partition}
	if refused == nil {
		refused = p.append(tp, b.records, row)
	}
	if refused != nil {
		p.refuse(tp, row, refused)
	}
	return refused
}

func (p *produce) append(tp storage.TopicPartition, records []byte, row *kmsg.ProduceResponseTopicPartition) error {
	if len(records) >= batchHeaderBytes && batch.View(records).Codec() != batch.None && !p.takeTurns() {
		return errTooCostly
	}
	leader, err := p.service.leader(tp, int32(storage.NoEpoch))
	if err != nil {
		return err
	}
	// The kernel checks what doesn't depend on the request, and refuses a malformed batch.
	switch b := batch.View(records); {
	case len(b) < batchHeaderBytes || b.Magic() != 2:
	case b.Codec() == batch.Zstd && p.Version < 7:
		return api.Errorf(kerr.UnsupportedCompressionType, "zstd needs Produce v7 or later")
	case b.Transactional():
		return p.appendTransactional(leader, b, row)
	}
	return p.appendTo(leader, records, nil, row)
}

// takeTurns reports whether there is time for another compressed batch.
func (p *produce) takeTurns() bool {
	switch now := time.Now(); {
	case p.began.IsZero():
		p.began, p.resumed = now, now
	case now.Sub(p.began) > maxUnpackTime:
		return false
	case now.Sub(p.resumed) > timeSlice:
		p.service.yield()
		p.resumed = time.Now()
	}
	return true
}

func (p *produce) appendTo(leader partition.Leader, records []byte, guard transactional.Guard, row *kmsg.ProduceResponseTopicPartition) error {
	receipt, err := leader.Append(partition.Write{Batch: records, AcksAll: p.request.acks == -1, Principal: p.call.Principal, Guard: guard})
	if err != nil {
		return err
	}
	p.service.traffic.Produced(leader.ID().Topic, len(records), int(receipt.Last-receipt.First)+1)
	row.BaseOffset, row.LogAppendTime, row.LogStartOffset = int64(receipt.First), receipt.LogAppendTime, int64(receipt.LogStart)
	if receipt.Pending() {
		p.pending = append(p.pending, pendingWrite{leader, receipt, row})
	}
	return nil
}

func (p *produce) refuse(tp storage.TopicPartition, row *kmsg.ProduceResponseTopicPartition, err error) {
	if errors.Is(err, storage.ErrOutOfOrderSequence) {
		err = p.service.unlessDeposed(err)
	}
	row.ErrorCode, row.ErrorMessage = codeFor(err, p.Version >= 4), api.Message(err)
	row.BaseOffset, row.LogAppendTime, row.LogStartOffset = -1, -1, -1
	p.service.traffic.Refused(row.ErrorCode)
	if rejected, ok := errors.AsType[*batch.RejectedError](err); ok {
		for _, r := range rejected.Records {
			row.ErrorRecords = append(row.ErrorRecords,
				kmsg.ProduceResponseTopicPartitionErrorRecord{RelativeOffset: int32(r.Index), ErrorMessage: &r.Message})
		}
	}
	if errors.Is(err, storage.ErrOutOfOrderSequence) {
		// The producer compares this with its last acknowledged offset, to tell retention from loss.
		if leader, err := p.service.leader(tp, int32(storage.NoEpoch)); err == nil {
			row.LogStartOffset = int64(leader.Offsets().Start)
		}
	}
	if to := p.service.redirect(tp, row.ErrorCode, p.call.Listener); to != nil && p.Version >= 10 {
		id := int32(to.leader.ID)
		row.CurrentLeader.LeaderID, row.CurrentLeader.LeaderEpoch = id, int32(to.epoch)
		if !slices.ContainsFunc(p.Brokers, func(b kmsg.ProduceResponseBroker) bool { return b.NodeID == id }) {
			p.Brokers = append(p.Brokers,
				kmsg.ProduceResponseBroker{NodeID: id, Host: to.endpoint.Host, Port: to.endpoint.Port, Rack: to.rack()})
		}
	}
}

func (p *produce) awaitWrites(ctx context.Context) {
	if len(p.held) > 0 {
		p.appendHeld(ctx)
	}
	// As in Kafka, the request's timeout is for followers. It doesn't cut a sync short.
	forFollowers := ctx
	if slices.ContainsFunc(p.pending, pendingWrite.awaitsFollowers) {
		var cancel context.CancelFunc
		forFollowers, cancel = context.WithDeadline(ctx, p.deadline)
		defer cancel()
	}
	for _, w := range p.pending {
		within := ctx
		if w.awaitsFollowers() {
			within = forFollowers
		}
		if err := w.leader.Await(within, w.receipt); err != nil {
			p.refuse(w.leader.ID(), w.row, err)
		}
	}
}

func (w pendingWrite) awaitsFollowers() bool {
	return w.receipt.AwaitsISR && w.leader.Offsets().HighWatermark <= w.receipt.Last
}

func (w pendingWrite) waits() bool {
	return w.awaitsFollowers() || w.receipt.AwaitsSync && w.leader.Offsets().Synced <= w.receipt.Last
}

func (p *produce) Settled() bool {
	return len(p.held) == 0 && !slices.ContainsFunc(p.pending, pendingWrite.waits)
}

func (p *produce) Usage() (api.Usage, bool) { return api.Usage{ProducedBytes: p.bytes}, true }

func (p *produce) Footprint() int {
	bytes := (len(p.rows) + len(p.Topics)) * rowBytes
	for _, t := range p.Topics {
		bytes += len(t.Topic)
	}
	for _, h := range p.held {
		bytes += len(h.records)
	}
	return bytes
}

func (p *produce) Encode(out *wire.Output, correlationID int32) error {
	if p.request.acks != 0 {
		out.Add(correlationID, &p.ProduceResponse)
	}
	return nil
}

func (p *produce) Release() {
	if len(p.rows)+len(p.Topics) > maxPooledRows {
		return
	}
	clear(p.pending)
	p.ProduceResponse = kmsg.ProduceResponse{Topics: p.Topics[:0]}
	p.call, p.rows, p.pending, p.held, p.heldFor, p.bytes = nil, p.rows[:0], p.pending[:0], nil, "", 0
	p.service.produces.Put(p)
}
