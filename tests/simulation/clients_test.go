package simulation

import (
	"context"
	"encoding/binary"
	"errors"
	"strconv"
	"time"

	"github.com/klamm/klamm/internal/wake"
	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/kernel/metadata"
	"github.com/klamm/klamm/kernel/partition"
	"github.com/klamm/klamm/storage"
	"github.com/klamm/klamm/storage/batch"
)

// A topic's name says how it is configured.
const (
	plain     = "plain"
	flushed   = "flushed"
	compacted = "compacted"
	expiring  = "expiring"
)

var topicNames = []string{plain, flushed, compacted, expiring}

const (
	retention      = 2 * time.Second
	keys           = 7
	meanWritePause = 150 * time.Millisecond
	writeTimeout   = 400 * time.Millisecond
)

func (w *world) someBrokers(d dice) (some ids) {
	for _, i := range d.Perm(len(w.nodes))[:pick(d, []int{1, 2, 2, 3, 3, 3})] {
		some = append(some, w.nodes[i].ID)
	}
	return some
}

func (w *world) newTopic(name string, d dice) kernel.NewTopic {
	config := map[string]settings{
		plain:     {"segment.bytes": pick(d, []string{"3000", "1000000"})},
		flushed:   {"flush.messages": "1"},
		compacted: {"cleanup.policy": "compact", "min.cleanable.dirty.ratio": "0.1"},
		expiring:  {"retention.ms": strconv.FormatInt(retention.Milliseconds(), 10)},
	}[name]
	config["min.insync.replicas"] = pick(d, []string{"1", "1", "2"})
	return kernel.NewTopic{Name: name, Assignment: []ids{w.someBrokers(d)}, Config: config}
}

func (w *world) createTopic(name string, d dice) {
	r, topic := pick(d, w.nodes).run.Load(), w.newTopic(name, d)
	w.administer(r, func(ctx context.Context) error {
		_, err := r.host.Admin().CreateTopic(ctx, kernel.Caller{}, topic)
		return err
	})
}

// remakeTopic deletes a topic, and creates it again as soon as its name is free.
func (w *world) remakeTopic(n *node, d dice) {
	name := pick(d, topicNames)
	r, topic := n.run.Load(), w.newTopic(name, d)
	w.administer(r, func(ctx context.Context) error {
		errDelete := r.host.Admin().DeleteTopic(ctx, kernel.Caller{}, name)
		_, err := r.host.Admin().CreateTopic(ctx, kernel.Caller{}, topic)
		return errors.Join(errDelete, err)
	})
	w.after(3*meanFault, func() { w.createTopic(name, d) })
}

func (w *world) reassign(r *run, topic string, d dice) {
	tp, target := storage.TopicPartition{Topic: topic}, w.someBrokers(d)
	if d.oneIn(5) {
		target = nil
	}
	w.locked(func() {
		w.tell("%s is to move to %v", tp, target)
		if l := w.ledger(tp); l != nil {
			l.moved = true
		}
	})
	w.administer(r, func(ctx context.Context) error {
		results, err := r.host.Admin().Reassign(ctx, map[storage.TopicPartition]ids{tp: target})
		return errors.Join(err, results[tp])
	})
}

func (w *world) electPreferred(*node, dice) {
	r := w.controller()
	w.administer(r, func(ctx context.Context) error {
		_, err := r.host.Admin().ElectLeaders(ctx, false, nil)
		return err
	})
}

// acceptLosses is the operator's part in healing: an unclean election where every member of the ISR has lost its disk.
func (w *world) acceptLosses() {
	var hopeless []storage.TopicPartition
	w.locked(func() {
		for _, l := range w.ledgers {
			if !l.deleted && l.Leader == metadata.NoBroker && l.allWiped() {
				hopeless = append(hopeless, l.id)
			}
		}
	})
	if r := w.controller(); hopeless != nil {
		w.administer(r, func(ctx context.Context) error {
			_, err := r.host.Admin().ElectLeaders(ctx, true, hopeless)
			return err
		})
	}
}

// A producer writes to one partition, at any broker that believes it leads, for as long as that takes its writes.
type producer struct {
	*world
	ledger *ledger
	at     *leadership
	// identity is nil until it has an id.
	identity *batch.Producer
}

// startProducers needs the lock.
func (w *world) startProducers(l *ledger) {
	for range 2 {
		w.tasks.Go((&producer{world: w, ledger: l}).run)
	}
}

func (p *producer) run() {
	for p.pause() {
		records := p.records()
		if p.noise.oneIn(6) {
			_ = p.send(batch.Build(batch.BuildOptions{}, records...), records, false) // With acks=1 nothing is promised.
		} else if p.identify() {
			p.insist(records)
		}
	}
}

// pause returns once the producer has a leader to try, or with false when its work is over.
func (p *producer) pause() bool {
	for deleted := false; !deleted && wake.Sleep(p.ctx, p.noise.about(meanWritePause)); {
		p.locked(func() {
			if deleted = p.ledger.deleted; p.at == nil && len(p.ledger.claims) > 0 {
				p.at = pick(p.noise, p.ledger.claims)
			}
		})
		if p.at != nil && !deleted {
			return true
		}
	}
	return false
}

// records returns values that were never used before. Some span several sectors. Each ends in a byte with several bits
// set, since recovery must report a torn end that lacks just one bit as damage.
func (p *producer) records() (records []batch.Record) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for range 1 + p.noise.IntN(2) {
		p.lastValue++
		value := binary.BigEndian.AppendUint64(nil, p.lastValue)
		for range pick(p.noise, []int{1, 50, 100, 700}) {
			value = append(value, 'x')
		}
		records = append(records, batch.Record{Key: []byte{byte(p.lastValue % keys)}, Value: value, Timestamp: time.Now().UnixMilli()})
	}
	return records
}

func (p *producer) identify() bool {
	if p.identity != nil {
		return true
	}
	ctx, cancel := context.WithTimeout(p.ctx, writeTimeout)
	defer cancel()
	id, err := p.at.run.host.NextProducerID(ctx)
	if err != nil {
		p.at = nil
		return false
	}
	p.locked(func() {
		if p.producerIDs[id] {
			p.violate(brokenProducer, "the id %d is given out twice", id)
		}
		p.producerIDs[id], p.identity = true, &batch.Producer{ID: id}
	})
	return true
}

// insist sends a batch until the producer hears that it is acknowledged.
func (p *producer) insist(records []batch.Record) {
	for again := true; again; again = p.pause() {
		identity := p.identity
		if p.bug.anonymous {
			identity = nil
		}
		at := p.at
		switch err := p.send(batch.Build(batch.BuildOptions{Producer: identity}, records...), records, true); {
		case err == nil && !p.noise.oneIn(8): // Or else the reply is lost.
			p.identity.Sequence += int32(len(records))
			return
		case errors.Is(err, storage.ErrOutOfOrderSequence) && p.forgotten(at, err):
			p.identity = nil
			return
		}
	}
}

// forgotten reports whether the leader that has refused a sequence is the real one. A deposed one may well be behind.
func (p *producer) forgotten(by *leadership, err error) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	current := by.Epoch() == p.ledger.LeaderEpoch
	if current && !p.ledger.mayHaveLostWrites() {
		p.violate(brokenProducer, "%v", err)
	}
	return current
}

func (p *producer) send(b batch.View, records []batch.Record, acksAll bool) error {
	ctx, cancel := context.WithTimeout(p.ctx, writeTimeout)
	defer cancel()
	at := p.at
	receipt, err := at.Append(partition.Write{Batch: b, AcksAll: acksAll})
	if err == nil && p.bug.appended != nil {
		p.bug.appended(p.world, at)
	}
	if err == nil && receipt.Pending() {
		err = at.Await(ctx, receipt)
	}
	epoch := at.Epoch()
	if err == nil && !at.run.alive() {
		err = errNoAnswer
	}
	if err != nil {
		p.at = nil
		return err
	}
	if acksAll {
		p.locked(func() {
			for i, r := range records {
				r.Offset = int64(receipt.First) + int64(i)
				p.witness(at, recordOf(r), epoch, true)
			}
		})
	}
	return nil
}
