package config

import (
	"cmp"
	"maps"
	"slices"

	"github.com/klamm/klamm/internal/configkey"
	"github.com/klamm/klamm/internal/configlayer"
	"github.com/klamm/klamm/internal/configtype"
	"github.com/klamm/klamm/sdk"
)

// Values is the config of one entity at one moment. It never changes. Read it with [Key.Get].
type Values struct {
	typed  map[*configkey.Definition]any
	parent *Values // a topic's broker

	kind    sdk.EntityKind
	catalog *configkey.Catalog
	own     map[string]string // what is set on the entity itself; all of it is valid
	layers  []layer           // a broker's layers, highest first
	err     error
}

func (v *Values) lookup(def *configkey.Definition) (value any, set bool) {
	for ; v != nil; v = v.parent {
		if value, ok := v.typed[def]; ok {
			return value, true
		}
		for i := 0; def.Prefixed && i < len(v.layers); i++ {
			if text, ok := v.layers[i].Get(def.Name); ok {
				value, _ = def.Rule.Parse(text, 1) // The highest layer's value is valid.
				return value, true
			}
		}
	}
	return def.Fallback, false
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

type layer struct {
	*configlayer.Layer
	source Source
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

	// Type is Kafka's name for it, such as LONG. Allowed is its range or choices, if it has any.
	Type, Help, Allowed string
	// BrokerNames are the key's names on a broker, by precedence.
	BrokerNames []string
	// PerBroker is set if a running broker can be given the key, but not the whole cluster.
	// Ignored marks a key of Kafka's that this build accepts and does not act on.
	ReadOnly, PerBroker, Secret, Ignored bool
}

// A Layer is one value that a key was given.
type Layer struct {
	Name   string
	Value  *string
	Source Source
	// Origin says where it was written, such as "server.properties:12".
	Origin string
}

// Describe returns every key that the entity takes, and those with a listener's prefix that are set, sorted by name.
func (v *Values) Describe() []Entry {
	names := maps.Clone(v.catalog.Names[v.kind])
	for _, l := range v.layers {
		for name := range l.Origins {
			if key, known := v.catalog.Lookup(v.kind, name); known {
				names[name] = key
			}
		}
	}
	entries := make([]Entry, 0, len(names))
	for _, name := range slices.Sorted(maps.Keys(names)) {
		entries = append(entries, v.describe(name, names[name].Definition))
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

const builtIn = "built-in default"

func (v *Values) describe(name string, def *configkey.Definition) Entry {
	e := Entry{
		Name: name, Source: SourceDefault, Layers: v.layersOf(def),
		Type: def.Rule.Type.String(), Help: def.Help, Allowed: def.Rule.Allowed(),
		ReadOnly: def.Mode == configkey.ReadOnly, PerBroker: def.Mode == configkey.PerBroker, Secret: def.Secret(), Ignored: def.Ignored,
	}
	for _, s := range def.BrokerNames() {
		e.BrokerNames = append(e.BrokerNames, s.Name)
	}
	for _, l := range e.Layers {
		// Each of a broker key's names shows its own value, because tools write back what they read.
		if l.Name == name || v.kind != sdk.BrokerEntity {
			e.Value, e.Source = l.Value, l.Source
			break
		}
	}
	// A topic shows hours as milliseconds, and an alias such as node.id what the other name holds.
	scaled := slices.ContainsFunc(def.Synonyms, func(s configkey.Synonym) bool { return s.Scale > 1 })
	if value, set := v.lookup(def); !e.Secret && (set || len(e.Layers) > 0) && (v.kind != sdk.BrokerEntity || !scaled) {
		e.Value = new(configtype.Format(value))
	}
	return e
}

func (v *Values) layersOf(def *configkey.Definition) []Layer {
	var layers []Layer
	add := func(name, value string, source Source, origin string) {
		l := Layer{Name: name, Source: source, Origin: origin}
		if !def.Secret() {
			l.Value = &value
		}
		layers = append(layers, l)
	}
	broker := v
	if v.kind != sdk.BrokerEntity {
		name := cmp.Or(def.Topic, def.Name)
		if value, ok := v.own[name]; ok {
			add(name, value, SourceEntity, "set on the "+string(v.kind))
		}
		broker = cmp.Or(v.parent, &Values{})
	}
	for _, l := range broker.layers {
		for _, s := range def.BrokerNames() {
			if value, ok := l.Get(s.Name); ok {
				add(s.Name, value, l.source, l.Origins[s.Name])
			}
		}
	}
	if name, value := def.DefaultText(); value != "" || def.Rule.Type == configtype.List {
		add(name, value, SourceDefault, builtIn)
	}
	return layers
}

// public returns what a config handler is shown.
func (v *Values) public() (config, effective map[string]string) {
	inherits := v.kind == sdk.BrokerEntity || v.kind == sdk.TopicEntity
	effective = map[string]string{}
	for name, key := range v.catalog.Names[v.kind] {
		if value, set := v.lookup(key.Definition); !key.Secret() && key.Scale == 1 && (set || inherits) {
			effective[name] = configtype.Format(value)
		}
	}
	return v.catalog.Public(v.kind, v.own), effective
}

// Settings returns the values in force of a plugin's settings, by the plugin's own names.
func (v *Values) Settings(plugin string) sdk.Values {
	settings := sdk.Values{}
	for name, def := range v.catalog.Settings[plugin] {
		value, _ := v.lookup(def)
		settings[name] = configtype.Format(value)
	}
	return settings
}
