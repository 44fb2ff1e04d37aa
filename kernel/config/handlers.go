package config

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/klamm/klamm/internal/plugincall"
	"github.com/klamm/klamm/internal/wake"
	"github.com/klamm/klamm/sdk"
)

type handler struct {
	name string
	sdk.ConfigHandler
	calls plugincall.Caller
	// owed holds the entities whose config the handler has yet to apply. Live.mu guards it.
	owed map[sdk.Entity]bool
}

func newHandler(p sdk.Plugin) *handler {
	return &handler{name: p.Name, ConfigHandler: *p.Config, owed: map[sdk.Entity]bool{}}
}

// Handle adds p.Config as a built-in handler, which config.handlers can neither order nor remove.
//
// Its Apply runs after the change shows in [Live.Current] and before the call that made or found
// it returns. It must be quick, and must call no method of Live that changes anything. It is told
// of both broker entities at start, and of any other entity once that has config. A change to a
// broker entity may change the values of every topic.
func (l *Live) Handle(p sdk.Plugin) {
	h := newHandler(p)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.builtIn.Store(new(append(slices.Clone(*l.builtIn.Load()), h)))
	if a := l.attachment.Load(); a != nil {
		h.owe(l.Current().entities(a.broker))
		l.settleBuiltIn(context.Background())
	}
}

// namedHandlers returns the handlers that config.handlers lists, and an error if one is missing.
func (s *Snapshot) namedHandlers(names []string) (handlers []*handler, err error) {
	for _, name := range names {
		if _, missing := s.broker.Find(handlerNames, name); missing == nil {
			handlers = append(handlers, s.handlers[name])
		} else {
			err = fmt.Errorf("config.handlers: %w", missing)
		}
	}
	return handlers, err
}

// entities returns all that a handler is told of at start.
func (s *Snapshot) entities(broker sdk.Entity) []sdk.Entity {
	entities := slices.AppendSeq([]sdk.Entity{{Kind: sdk.BrokerEntity}, broker}, maps.Keys(s.quotas))
	for name := range s.topics {
		entities = append(entities, topicEntity(name))
	}
	return entities
}

func topicEntity(name string) sdk.Entity { return sdk.Entity{Kind: sdk.TopicEntity, Name: name} }

// publish puts next in force and tells the handlers. The caller holds mu.
func (l *Live) publish(ctx context.Context, next *Snapshot, changed []sdk.Entity) {
	known := handlerNames.Get(l.current.Swap(next).Broker())
	for _, h := range *l.builtIn.Load() {
		h.owe(changed)
	}
	l.settleBuiltIn(ctx)

	named, _ := next.namedHandlers(handlerNames.Get(next.Broker())) // A missing one refuses changes.
	for _, h := range named {
		if h.owe(changed); !slices.Contains(known, h.name) {
			h.owe(next.entities(l.attachment.Load().broker))
		}
		l.undelivered.Ring()
	}
}

func (h *handler) owe(entities []sdk.Entity) {
	if h.Apply != nil {
		for _, e := range entities {
			h.owed[e] = true
		}
	}
}

// takeOwed returns brokers first, the default before this one.
func (h *handler) takeOwed() []sdk.Entity {
	owed := slices.SortedFunc(maps.Keys(h.owed), byEntity)
	clear(h.owed)
	return owed
}

// settleBuiltIn lets the built-in handlers apply what they are owed. The caller holds mu.
func (l *Live) settleBuiltIn(ctx context.Context) {
	for _, h := range *l.builtIn.Load() {
		// A client that hangs up must not leave its change half in force.
		if h.owe(l.apply(context.WithoutCancel(ctx), h, h.takeOwed())); len(h.owed) > 0 {
			l.undelivered.Ring()
		}
	}
}

// apply returns the entities that h failed to apply.
func (l *Live) apply(ctx context.Context, h *handler, entities []sdk.Entity) (failed []sdk.Entity) {
	var first error
	for _, e := range entities {
		snapshot := l.Current()
		err := h.calls.Call(ctx, "apply", func(ctx context.Context) error {
			config := snapshot.catalog.Public(e.Kind, snapshot.Of(e).own)
			return h.Apply(ctx, sdk.EntityConfig{Entity: e, Config: config, Settings: snapshot.Broker().Settings(h.name)})
		})
		if err != nil {
			first, failed = cmp.Or(first, err), append(failed, e)
		}
	}
	if first != nil && ctx.Err() == nil {
		l.log.Error("a config handler could not apply a change, and will be told again",
			"handler", h.name, "entity", failed[0].String(), "error", first)
	}
	return failed
}

// deliver serves the named handlers, so that a slow one never delays a change, and repeats what
// any handler failed to apply. It returns when ctx ends.
func (l *Live) deliver(ctx context.Context) {
	var backoff wake.Backoff
	for ctx.Err() == nil {
		if !l.settleAll(ctx) {
			wake.Sleep(ctx, backoff.Next())
			continue
		}
		backoff = wake.Backoff{}
		select {
		case <-l.undelivered:
		case <-ctx.Done():
		}
	}
}

func (l *Live) settleAll(ctx context.Context) (settled bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.settleBuiltIn(ctx)
	named, _ := l.Current().namedHandlers(handlerNames.Get(l.Current().Broker()))
	settled = !slices.ContainsFunc(*l.builtIn.Load(), func(h *handler) bool { return len(h.owed) > 0 })
	for _, h := range named {
		owed := h.takeOwed()
		l.mu.Unlock()
		failed := l.apply(ctx, h, owed)
		l.mu.Lock()
		h.owe(failed)
		settled = settled && len(failed) == 0
	}
	return settled
}
