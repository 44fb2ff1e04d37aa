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

func (b *Broker) cleanable() (replicas []cleanup.Replica) {
	image, self := b.image.Load(), b.self().ID
	b.replicas.Visit(func(log *storage.Log, leads bool) {
		// A replica that the image lacks belongs to a topic that is coming or going, whose config may not be in force.
		if p := image.Partition(log.ID()); p != nil {
			replicas = append(replicas, cleanup.Replica{Log: log, Leader: leads, InSync: p.InSync(self), FullISR: len(p.ISR) == len(p.Replicas)})
		}
	})
	return replicas
}
