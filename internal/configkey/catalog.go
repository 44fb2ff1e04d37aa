package configkey

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/klamm/klamm/internal/configtype"
	"github.com/klamm/klamm/internal/kafkakeys"
	"github.com/klamm/klamm/internal/suggest"
	"github.com/klamm/klamm/kernel/refusal"
	"github.com/klamm/klamm/sdk"
)

// A Catalog is the keys and plugins of one broker at one moment. It never changes.
type Catalog struct {
	Definitions []*Definition
	// Names has a map for each kind of entity.
	Names map[sdk.EntityKind]map[string]Spelling
	// Settings holds each plugin's keys by the plugin's own names for them.
	Settings map[string]map[string]*Definition
	Plugins  map[string]*sdk.Plugin
	// Listing are the keys that list plugins.
	Listing []*Definition

	declared []*Definition
}

// A Spelling is what one name stands for.
type Spelling struct {
	*Definition
	Scale int64
}

// NewCatalog adds to defs those of Kafka's dynamic keys that are missing.
func NewCatalog(defs []*Definition) (*Catalog, error) {
	return newCatalog(defs, map[string]*sdk.Plugin{})
}

func newCatalog(defs []*Definition, plugins map[string]*sdk.Plugin) (*Catalog, error) {
	c := &Catalog{declared: slices.Clip(defs), Plugins: plugins, Settings: map[string]map[string]*Definition{}, Names: map[sdk.EntityKind]map[string]Spelling{
		sdk.BrokerEntity: {}, sdk.TopicEntity: {}, sdk.ClientEntity: {}, sdk.UserEntity: {}, sdk.UserClientEntity: {}, sdk.IPEntity: {},
	}}
	for _, p := range plugins {
		settings, err := pluginKeys(p)
		if err != nil {
			return nil, err
		}
		c.Settings[p.Name] = settings
		defs = slices.AppendSeq(slices.Clip(defs), maps.Values(settings))
	}
	for _, def := range defs {
		if err := c.add(def); err != nil {
			return nil, err
		}
	}
	for _, s := range kafkakeys.Dynamic() {
		def := &Definition{
			Name: cmp.Or(s.Broker, s.Topic), Topic: s.Topic, Rule: s.Rule, Mode: ClusterWide, Ignored: true,
			Help: "Klamm accepts this setting of Kafka's and ignores it.",
		}
		if s.Broker == "" {
			def.Topic, def.Kinds = "", []sdk.EntityKind{sdk.TopicEntity}
		}
		def.Fallback, _ = s.Rule.Parse(s.Default, 1)
		_ = c.add(def) // It collides if this build acts on the key, and then that declaration stands.
	}
	return c, nil
}

func (c *Catalog) add(def *Definition) error {
	if slices.Contains(c.Definitions, def) {
		return nil
	}
	spellings := map[sdk.EntityKind][]Synonym{sdk.BrokerEntity: def.BrokerNames()}
	if def.Topic != "" {
		spellings[sdk.TopicEntity] = []Synonym{{def.Topic, 1}}
	}
	for _, kind := range def.Kinds {
		spellings[kind] = []Synonym{{def.Name, 1}}
	}
	for kind, names := range spellings {
		for _, s := range names {
			if _, taken := c.Names[kind][s.Name]; taken {
				return fmt.Errorf("the %s key %s is declared twice; let one package export its declaration", kind, s.Name)
			}
		}
	}
	for kind, names := range spellings {
		for _, s := range names {
			c.Names[kind][s.Name] = Spelling{def, s.Scale}
		}
	}
	if c.Definitions = append(c.Definitions, def); def.Role() != nil {
		c.Listing = append(c.Listing, def)
	}
	return nil
}

// Validate refuses a config that the entity may not have.
func (c *Catalog) Validate(e sdk.Entity, config map[string]string) error {
	for _, name := range slices.Sorted(maps.Keys(config)) {
		if err := c.ValidateKey(e, name, config[name]); err != nil {
			return err
		}
	}
	return nil
}

// ValidateKey refuses a key or value that the entity may not have.
func (c *Catalog) ValidateKey(e sdk.Entity, name, value string) error {
	key, err := c.Changeable(e, name)
	if err != nil {
		return err
	}
	if err := key.check(name, value); err != nil {
		return Invalid(e).Because("%s", err)
	}
	return nil
}

// Changeable returns what a name stands for, if the entity can be given that key.
func (c *Catalog) Changeable(e sdk.Entity, name string) (Spelling, error) {
	key, known := c.Lookup(e.Kind, name)
	broker := e.Kind == sdk.BrokerEntity
	switch {
	case !known && broker && kafkakeys.IsBroker(name) && kafkakeys.Module(name) == "":
		return key, Invalid(e).Because("Cannot update these configs dynamically: [%s]; this build of Klamm does not use that setting", Shown(name))
	case !known:
		return key, Invalid(e).Because("Unknown %s config name: %s%s", e.Kind, Shown(name), c.hint(e.Kind, name))
	case key.Mode == ReadOnly:
		return key, Invalid(e).Because("Cannot update these configs dynamically: [%s]; change the broker's config file and restart it", name)
	case key.PerListener:
		return key, Invalid(e).Because("These security configs can be dynamically updated only per-listener using the listener prefix: [%s]; write %s<name>.%[1]s", name, ListenerPrefix)
	case key.Mode == PerBroker && broker && e.Name == "":
		return key, Invalid(e).Because("Cannot update these configs at default cluster level, broker id must be specified: [%s]", name)
	}
	return key, nil
}

// Invalid returns the reason that Kafka gives for a bad key or value.
func Invalid(e sdk.Entity) refusal.Reason {
	if e.Kind == sdk.TopicEntity {
		return refusal.InvalidConfig
	}
	return refusal.InvalidRequest
}

// knows reports whether any kind of entity has the name.
func (c *Catalog) knows(name string) bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(c.Names)), func(names map[string]Spelling) bool { return names[name].Definition != nil })
}

// hint ends the message about an unknown name.
func (c *Catalog) hint(kind sdk.EntityKind, name string) string {
	if module := kafkakeys.Module(name); module != "" && !c.knows(name) {
		return fmt.Sprintf("; it belongs to %s, which this build lacks: `klamm build --with %[1]s` adds it", module)
	}
	for _, onBroker := range []string{name, "log." + name} {
		switch key, ok := c.Names[sdk.BrokerEntity][onBroker]; {
		case !ok || kind != sdk.TopicEntity || key.Topic == "":
		case key.Scale > 1 && key.Rule.Type == configtype.Millis:
			// Whoever only changed the name would keep 168 milliseconds of data.
			return "; on a topic it is called " + key.Topic + ", which counts milliseconds"
		default:
			return "; on a topic it is called " + key.Topic
		}
	}
	if key, ok := c.Names[sdk.TopicEntity][name]; ok && kind == sdk.BrokerEntity && key.Topic != "" {
		return "; on a broker it is called " + key.Name
	}
	candidates := maps.Keys(c.Names[kind])
	switch kind {
	case sdk.TopicEntity:
	case sdk.BrokerEntity:
		candidates = slices.Values(slices.AppendSeq(slices.Collect(candidates), kafkakeys.Broker()))
	default:
		return cmp.Or(suggest.Hint(name, candidates), "; the keys are ["+strings.Join(slices.Sorted(candidates), ", ")+"]")
	}
	return suggest.Hint(name, candidates)
}

// Shown makes a user's text fit for a message: short, on one line, and visible if it is empty.
func Shown(text string) string {
	if quoted := fmt.Sprintf("%.200q", text); text == "" || quoted[1:len(quoted)-1] != text {
		return quoted
	}
	return text
}

// Public returns the config without its secrets.
func (c *Catalog) Public(kind sdk.EntityKind, config map[string]string) map[string]string {
	kept := maps.Clone(config)
	maps.DeleteFunc(kept, func(name, _ string) bool {
		key, _ := c.Lookup(kind, name)
		return key.Secret()
	})
	return kept
}

// Encrypted reports whether a node holds the key as ciphertext. A user's secrets are salted
// hashes, which every broker must be able to read, so they are stored as they come.
func (c *Catalog) Encrypted(kind sdk.EntityKind, name string) bool {
	key, known := c.Lookup(kind, name)
	return known && key.Secret() && kind != sdk.UserEntity
}

// Restorable reports whether the history keeps a key's values. It keeps no credential that could
// be read, or that a rollback could bring back after it was revoked.
func (c *Catalog) Restorable(kind sdk.EntityKind, name string) bool {
	key, known := c.Lookup(kind, name)
	return known && (!key.Secret() || c.Encrypted(kind, name))
}
