package config

import (
	"cmp"
	"maps"
	"slices"
	"strconv"

	"github.com/klamm/klamm/internal/configtype"
	"github.com/klamm/klamm/sdk"
)

// Values is the config of one entity at one moment. It never changes. Read it with [Key.Get].
type Values struct {
	typed  map[*definition]any
	parent *Values // a topic's broker

	kind    sdk.EntityKind
	catalog *catalog
	own     map[string]string // what is set on the entity itself; all of it is valid
	layers  []*layer          // a broker's layers, highest first
	err     error
}

func (v *Values) lookup(def *definition) (value any, set bool) {
	for ; v != nil; v = v.parent {
		if value, ok := v.typed[def]; ok {
			return value, true
		}
	}
	return def.fallback, false
}

// Err is not nil if some of the stored config is unreadable and this broker has never seen it
// intact. Defaults then stand in for what the operator chose, so nothing may be deleted on their
// word.
func (v *Values) Err() error {
	if v == nil {
		return nil
	}
	return cmp.Or(v.err, v.parent.Err())
}

// A Source is a kind of layer. Its number is the one that DescribeConfigs sends.
type Source int8

// The sources, highest precedence first.
const (
	// SourceEntity is what is set on a topic, client, user or address.
	SourceEntity Source = iota + 1
	SourceDynamicBroker
	SourceDynamicDefault
	// SourceStatic is --override, the environment or the file.
	SourceStatic
	SourceDefault
)

// An Entry describes one key of an entity.
type Entry struct {
	Name string
	// Value is nil for a secret, and for a key without a value.
	Value  *string
	Source Source
	// Layers holds every value that the key has under any of its names. The first is in force.
	Layers []Layer

	// Type is Kafka's name for it, such as LONG.
	Type    string
	Help    string
	Allowed string
	Mode    Mode
	Secret  bool
	// Ignored marks one of Kafka's keys that this build accepts but does not act on.
	Ignored bool
}

// A Layer is one value that a key was given.
type Layer struct {
	Name   string
	Value  *string
	Source Source
	// Origin says where it was written, such as "server.properties:12".
	Origin string
}

// Describe returns every key that the entity takes, sorted by name.
func (v *Values) Describe() []Entry {
	names := v.catalog.names[v.kind]
	entries := make([]Entry, 0, len(names))
	for _, name := range slices.Sorted(maps.Keys(names)) {
		entries = append(entries, v.describe(name, names[name].def))
	}
	return entries
}

// Origin says where the key's value in force was written, for a message about that value.
func (v *Values) Origin(key Declared) string {
	if layers := v.layersOf(key.definition()); len(layers) > 0 {
		return layers[0].Origin
	}
	return builtIn
}

const (
	builtIn = "built-in default"
	hidden  = "[hidden]"
)

func (v *Values) describe(name string, def *definition) Entry {
	e := Entry{
		Name: name, Source: SourceDefault, Layers: v.layersOf(def),
		Type: def.rule.Type.String(), Help: def.help, Allowed: def.rule.Allowed(),
		Mode: def.mode, Secret: def.secret(), Ignored: def.ignored,
	}
	for _, l := range e.Layers {
		// Each of a broker key's names shows its own value, because tools write back what they read.
		if l.Name == name || v.kind != sdk.BrokerEntity {
			e.Value, e.Source = l.Value, l.Source
			break
		}
	}
	// A topic shows hours as milliseconds, and an alias such as node.id what the other name holds.
	scaled := slices.ContainsFunc(def.synonyms, func(s synonym) bool { return s.scale > 1 })
	if value, set := v.lookup(def); !e.Secret && (set || len(e.Layers) > 0) && (v.kind != sdk.BrokerEntity || !scaled) {
		e.Value = new(configtype.Format(value))
	}
	return e
}

func (v *Values) layersOf(def *definition) []Layer {
	var layers []Layer
	add := func(name, value string, source Source, origin string) {
		l := Layer{Name: name, Source: source, Origin: origin}
		if !def.secret() {
			l.Value = &value
		}
		layers = append(layers, l)
	}
	broker := v
	if v.kind != sdk.BrokerEntity {
		name := cmp.Or(def.topic, def.name)
		if value, ok := v.own[name]; ok {
			add(name, value, SourceEntity, "set on the "+string(v.kind))
		}
		broker = cmp.Or(v.parent, &Values{})
	}
	for _, l := range broker.layers {
		for _, s := range def.brokerNames() {
			if value, ok := l.get(s.name); ok {
				add(s.name, value, l.source, l.origins[s.name])
			}
		}
	}
	if name, value := def.defaultText(); value != "" || def.rule.Type == configtype.List {
		add(name, value, SourceDefault, builtIn)
	}
	return layers
}

// defaultText spells the default in the largest unit that fits, as Kafka does: log.retention.hours=168.
func (d *definition) defaultText() (name, value string) {
	name, value = d.name, configtype.Format(d.fallback)
	if n, err := strconv.ParseInt(value, 10, 64); err == nil {
		for _, s := range d.synonyms {
			if s.scale > 1 && n%s.scale == 0 {
				name, value = s.name, strconv.FormatInt(n/s.scale, 10)
			}
		}
	}
	return name, value
}

// public returns the config without its secrets.
func (c *catalog) public(kind sdk.EntityKind, config map[string]string) map[string]string {
	shown := maps.Clone(config)
	maps.DeleteFunc(shown, func(name, _ string) bool { return c.names[kind][name].def.secret() })
	return shown
}

// public returns what a config handler is shown.
func (v *Values) public() (config, effective map[string]string) {
	inherits := v.kind == sdk.BrokerEntity || v.kind == sdk.TopicEntity
	effective = map[string]string{}
	for name, key := range v.catalog.names[v.kind] {
		if value, set := v.lookup(key.def); !key.def.secret() && key.scale == 1 && (set || inherits) {
			effective[name] = configtype.Format(value)
		}
	}
	return v.catalog.public(v.kind, v.own), effective
}
