package kernel

import (
	"context"

	"github.com/klamm/klamm/internal/cleaning/facts"
	"github.com/klamm/klamm/kernel/internal/cleanup"
	"github.com/klamm/klamm/storage"
)

// newCleanup builds the engine from what the modules have provided, and provides it to them.
func (b *Broker) newCleanup() *cleanup.Engine {
	committed, _ := Lookup[facts.Committed](b.Host())
	engine := cleanup.New(cleanup.Options{
		Config: b.config, Replicas: b.cleanable, Dirs: b.store.Dirs, Moved: b.replicas.StartMoved, Committed: committed,
		Guard: func(topic string) cleanup.Guard { return b.owned[topic].BeforeDelete },
		Now:   b.edges.Now, Logger: b.edges.Logger,
	})
	b.config.Handle(engine.Handler())
	Provide[facts.Engine](b.Host(), engine)
	return engine
}

func (b *Broker) clean(ctx context.Context) error {
	if _, manual := Lookup[facts.Manual](b.Host()); manual {
		return nil
	}
	return b.cleanup.Run(ctx)
}

// cleanable goes by the image. A replica that it lacks belongs to a topic that is coming or going, whose config may not be in force.
func (b *Broker) cleanable(wanted func(topic string) bool) (replicas []cleanup.Replica) {
	self := b.self().ID
	for _, t := range b.image.Load().Topics() {
		if !wanted(t.Name) {
			continue
		}
		for i := range t.Partitions {
			if log, leads := b.replicas.Log(storage.TopicPartition{Topic: t.Name, Partition: int32(i)}); log != nil {
				p := &t.Partitions[i]
				replicas = append(replicas, cleanup.Replica{Log: log, Leader: leads, InSync: p.InSync(self), FullISR: len(p.ISR) == len(p.Replicas)})
			}
		}
	}
	return replicas
}
