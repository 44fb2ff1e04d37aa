package kernel

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/klamm/klamm/internal/limit"
	"github.com/klamm/klamm/internal/wake"
	"github.com/klamm/klamm/kernel/metadata"
	"github.com/klamm/klamm/kernel/peer"
	"github.com/klamm/klamm/kernel/refusal"
	"github.com/klamm/klamm/storage"
)

// controllerTimeout bounds one request to the controller.
const controllerTimeout = 30 * time.Second

// router sends a broker's calls to itself past the wire.
type router struct{ broker *Broker }

func (r router) Dial(to metadata.Broker) peer.Conn {
	if to.ID == r.broker.self().ID {
		return &r.broker.control
	}
	return r.broker.peers.Dial(to)
}

// askController makes one call to the controller. It gives up as soon as the image names another,
// for one that is frozen would otherwise hold the caller until the timeout.
func askController[T any](ctx context.Context, b *Broker, call func(context.Context, peer.Conn) (T, error)) (result T, err error) {
	image := b.image.Load()
	to, live := image.Broker(image.Controller)
	if !live {
		return result, refusal.NotController
	}
	conn := router{b}.Dial(to)
	defer conn.Close()

	ctx, cancel := context.WithTimeout(ctx, controllerTimeout)
	watched := make(chan struct{})
	go func() {
		defer close(watched)
		defer cancel()
		_ = b.newImage.Until(ctx, func() bool { return b.image.Load().Controller != to.ID })
	}()
	result, err = call(ctx, conn)
	cancel()
	<-watched
	return result, err
}

func (b *Broker) alterPartition(ctx context.Context, changes []peer.ISRChange) ([]peer.ISRResult, error) {
	return askController(ctx, b, func(ctx context.Context, c peer.Conn) ([]peer.ISRResult, error) {
		return c.AlterPartition(ctx, b.self(), changes)
	})
}

// producerIDs is what is left of this broker's block.
type producerIDs struct {
	turn *limit.Slots
	left peer.ProducerIDs
}

// NextProducerID returns an id that the cluster has never given out. One call in a thousand needs the controller, and waits up to 30 s for one.
func (h *Host) NextProducerID(ctx context.Context) (int64, error) {
	b, ids := h.broker, &h.broker.producers
	ctx, cancel := context.WithTimeout(ctx, controllerTimeout)
	defer cancel()
	if err := ids.turn.Acquire(ctx); err != nil {
		return 0, err
	}
	defer ids.turn.Release()
	for backoff := (wake.Backoff{}); ids.left.Count <= 0; {
		block, err := askController(ctx, b, func(ctx context.Context, c peer.Conn) (peer.ProducerIDs, error) {
			return c.AllocateProducerIDs(ctx, b.self())
		})
		if err == nil {
			ids.left = block
		} else if !wake.Sleep(ctx, backoff.Next()) {
			return 0, fmt.Errorf("get producer ids from the controller: %w", errors.Join(context.Cause(ctx), err))
		}
	}
	ids.left.First++
	ids.left.Count--
	return ids.left.First - 1, nil
}

// handOver has the controller move this broker's leaderships, and waits until its own image sends clients to the new leaders.
func (b *Broker) handOver(ctx context.Context) {
	if !controlledShutdown.Get(b.settings()) {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, handOverTimeout.Get(b.settings()))
	defer cancel()
	for backoff := (wake.Backoff{}); len(b.image.Load().Brokers) > 1; {
		if _, err := b.connected(); err != nil {
			b.edges.Logger.Warn("stopping without a handover", "reason", err)
			return
		}
		remaining, err := askController(ctx, b, func(ctx context.Context, c peer.Conn) ([]storage.TopicPartition, error) {
			return c.ControlledShutdown(ctx, b.self())
		})
		pause, stop := context.WithTimeout(ctx, backoff.Next())
		done := b.newImage.Until(pause, func() bool { return err == nil && len(remaining) == 0 && !b.needed() }) == nil
		stop()
		if done {
			return
		}
		if ctx.Err() != nil {
			b.edges.Logger.Warn("stopping before the handover is complete", "partitions", len(remaining), "error", err)
			return
		}
	}
}

// needed reports whether the image still has this broker in an ISR with others, which would wait for it.
func (b *Broker) needed() bool {
	return slices.ContainsFunc(b.image.Load().Topics(), func(t *metadata.Topic) bool {
		return slices.ContainsFunc(t.Partitions, func(p metadata.Partition) bool {
			return p.Leader != metadata.NoBroker && len(p.ISR) > 1 && p.InSync(b.self().ID)
		})
	})
}
