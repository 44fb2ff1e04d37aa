package main

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	otherBytesPerSecond = 20e6
	// settleTime lets a fetch reach the broker and begin to wait there.
	settleTime = 500 * time.Microsecond
)

// reachWaitingConsumer times one record from its send until a consumer has it, while others write at a steady rate.
func reachWaitingConsumer(others producers) step {
	const work = "Send to a waiting consumer, beside 20 MB/s"
	others.inFlight = 1
	return func(ctx context.Context, t *trial) error {
		return t.repeat(ctx, others.besideProbe, func(r round) {
			slices.Sort(r.delays)
			percentile := func(p int) float64 { return r.delays[len(r.delays)*p/100].Seconds() * 1e6 }
			t.record(measure{work: work, unit: "µs, median", bar: times(2)}, percentile(50))
			t.record(measure{work: work, unit: "µs, 99th percentile", bar: times(2.5)}, percentile(99))
		})
	}
}

func (p producers) besideProbe(ctx context.Context, t *trial) (round, error) {
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	busy, clients, err := p.connect(ctx, t)
	if err != nil {
		return round{}, err
	}
	for i, c := range clients {
		clients[i] = c.paced(time.Duration(float64(len(busy.batch)*len(clients)) / otherBytesPerSecond * float64(time.Second)))
	}
	probe, err := t.newProbe(ctx)
	if err != nil {
		return round{}, err
	}
	r, err := t.drive(append(clients, probe.loop), math.MaxInt64)
	if r.delays = probe.delays; err != nil || len(r.delays) == 0 {
		return r, cmp.Or(err, errors.New("no record reached the consumer"))
	}
	return r, errors.Join(busy.verify(ctx), busy.remove(ctx), probe.consumer.topic.remove(ctx))
}

// paced sends a request in each interval, and catches up after a delay.
func (c client) paced(interval time.Duration) client {
	return func(more func() bool) error {
		due := time.Now()
		return c(func() bool {
			due = due.Add(interval)
			time.Sleep(time.Until(due))
			return more()
		})
	}
}

// A probe sends one record at a time to a consumer that waits for it.
type probe struct {
	producer *conn
	consumer *reader
	delays   []time.Duration
}

func (t *trial) newProbe(ctx context.Context) (*probe, error) {
	tp, _, err := producers{records: 1, valueBytes: 100, partitions: 1}.connect(ctx, t)
	if err != nil {
		return nil, err
	}
	producer, errProducer := tp.dialForRecords(ctx, tp.leader(0))
	consumer, errConsumer := tp.newReader(ctx, 0, len(tp.batch))
	return &probe{producer: producer, consumer: consumer}, errors.Join(errProducer, errConsumer)
}

func (p *probe) loop(more func() bool) error {
	tp := p.consumer.topic
	frame, ack := encode(tp.produceRequest(acksAll, tp.batch, 0)), &kmsg.ProduceResponse{Version: produceVersion}
	for more() {
		fetch := tp.fetchFrame(0, p.consumer.offset)
		if _, err := p.consumer.Write(fetch); err != nil {
			return err
		}
		time.Sleep(settleTime)
		began := time.Now()
		if _, err := p.producer.Write(frame); err != nil {
			return err
		}
		answer, err := p.consumer.receiveFetched()
		for err == nil && answer.ErrorCode == 0 && len(answer.RecordBatches) == 0 { // A broker may answer early.
			if _, err = p.consumer.Write(fetch); err == nil {
				answer, err = p.consumer.receiveFetched()
			}
		}
		if err != nil {
			return err
		}
		p.delays = append(p.delays, time.Since(began))

		p.consumer.end++
		// Kafka can send the watermark that it saw before the record.
		answer.HighWatermark = max(answer.HighWatermark, p.consumer.end)
		if err := errors.Join(p.consumer.take(answer), p.producer.receive(ack)); err != nil {
			return err
		}
		if _, err := producedAt(ack); err != nil {
			return err
		}
	}
	return nil
}
