package config

import (
	"iter"
	"maps"
	"slices"

	"github.com/klamm/klamm/internal/configkey"
	"github.com/klamm/klamm/internal/configlayer"
	"github.com/klamm/klamm/sdk"
)

// A Snapshot is all config at one moment. It never changes.
type Snapshot struct {
	catalog  *configkey.Catalog
	static   []layer
	empty    map[sdk.EntityKind]*Values
	handlers map[string]*handler // of the plugins that have one

	broker   *Values
	defaults *Values // what a broker without config of its own has
	// topics and quotas hold only the entities that have config. All other topics share plain.
	plain  *Values
	topics map[string]*Values
	quotas map[sdk.Entity]*Values
}

func newSnapshot(c *configkey.Catalog, static *Static) *Snapshot {
	s := &Snapshot{catalog: c, handlers: map[string]*handler{}, empty: map[sdk.EntityKind]*Values{}, topics: map[string]*Values{}, quotas: map[sdk.Entity]*Values{}}
	for _, l := range static.sources.Layers {
		s.static = append(s.static, layer{l, SourceStatic})
	}
	for kind := range c.Names {
		s.empty[kind] = &Values{kind: kind, catalog: c}
	}
	s.setBroker(stored{}, stored{})
	return s
}

// Broker returns this broker's values.
func (s *Snapshot) Broker() *Values { return s.broker }

// Topic returns a topic's values: its own, and the broker's where it has none. The pointer stays
// the same from one snapshot to the next unless the topic's or the broker's config changed.
func (s *Snapshot) Topic(name string) *Values {
	if v, ok := s.topics[name]; ok {
		return v
	}
	return s.plain
}

// Of returns any entity's values. Any broker with a name is this broker. A client, user or
// address inherits nothing, so [Key.IsSet] tells whether the key is set on that very entity.
func (s *Snapshot) Of(e sdk.Entity) *Values {
	switch {
	case e.Kind == sdk.TopicEntity:
		return s.Topic(e.Name)
	case e.Kind == sdk.BrokerEntity && e.Name == "":
		return s.defaults
	case e.Kind == sdk.BrokerEntity:
		return s.broker
	}
	if v, ok := s.quotas[e]; ok {
		return v
	}
	return s.empty[e.Kind]
}

// Quotas yields, in no order, each client, user, user with client, and address that has config.
func (s *Snapshot) Quotas() iter.Seq2[sdk.Entity, *Values] { return maps.All(s.quotas) }

// Describe returns every key that the entity takes, sorted by name.
func (s *Snapshot) Describe(e sdk.Entity) []Entry { return s.Of(e).Describe() }

// Preview returns the values that the entity would have with the given config in place of its
// own, or the refusal that says why that config is invalid.
func (s *Snapshot) Preview(e sdk.Entity, config map[string]string) (*Values, error) {
	if err := s.catalog.Validate(e, config); err != nil {
		return nil, err
	}
	own := stored{config: config}
	if e.Kind != sdk.BrokerEntity {
		return s.entityValues(e.Kind, own), nil
	}
	draft := *s
	draft.topics = nil
	draft.set(e, own)
	return draft.Of(e), nil
}

// stored is the valid part of an entity's node.
type stored struct {
	config map[string]string
	err    error // see Values.Err
}

func (s stored) empty() bool { return len(s.config) == 0 && s.err == nil }

func (v *Values) stored() stored { return stored{v.own, v.err} }

// draft returns a copy that may be changed until it is published.
func (s *Snapshot) draft() *Snapshot {
	d := *s
	d.topics, d.quotas = maps.Clone(s.topics), maps.Clone(s.quotas)
	return &d
}

func (s *Snapshot) set(e sdk.Entity, own stored) {
	switch empty := own.empty(); {
	case e.Kind == sdk.BrokerEntity && e.Name == "":
		s.setBroker(s.broker.stored(), own)
	case e.Kind == sdk.BrokerEntity:
		s.setBroker(own, s.defaults.stored())
	case e.Kind == sdk.TopicEntity && empty:
		delete(s.topics, e.Name)
	case e.Kind == sdk.TopicEntity:
		s.topics[e.Name] = s.entityValues(e.Kind, own)
	case empty:
		delete(s.quotas, e)
	default:
		s.quotas[e] = s.entityValues(e.Kind, own)
	}
}

func (s *Snapshot) setBroker(own, defaults stored) {
	s.defaults = s.brokerValues(defaults, layer{configlayer.FromMap("set for all brokers", defaults.config), SourceDynamicDefault}, s.static)
	s.broker = s.brokerValues(own, layer{configlayer.FromMap("set on this broker", own.config), SourceDynamicBroker}, s.defaults.layers)
	// The broker's layers include the defaults, so this link serves Err alone.
	s.broker.parent = &Values{err: defaults.err}
	s.plain = s.entityValues(sdk.TopicEntity, stored{})
	for name, old := range s.topics {
		v := *old
		v.parent = s.broker
		s.topics[name] = &v
	}
}

func (s *Snapshot) brokerValues(own stored, top layer, below []layer) *Values {
	v := &Values{
		typed: map[*configkey.Definition]any{}, kind: sdk.BrokerEntity, catalog: s.catalog,
		own: own.config, err: own.err, layers: append([]layer{top}, below...),
	}
	// Lowest precedence first, so that the winner is written last.
	for _, l := range slices.Backward(v.layers) {
		for _, def := range s.catalog.Definitions {
			for _, name := range slices.Backward(def.BrokerNames()) {
				if text, ok := l.Get(name.Name); ok {
					// Only a value that a higher static layer hides can be invalid.
					v.typed[def], _ = def.Rule.Parse(text, name.Scale)
				}
			}
		}
	}
	return v
}

func (s *Snapshot) entityValues(kind sdk.EntityKind, own stored) *Values {
	v := &Values{typed: map[*configkey.Definition]any{}, kind: kind, catalog: s.catalog, own: own.config, err: own.err}
	if kind == sdk.TopicEntity {
		v.parent = s.broker
	}
	for name, text := range own.config {
		def := s.catalog.Names[kind][name].Definition
		v.typed[def], _ = def.Rule.Parse(text, 1)
	}
	return v
}
