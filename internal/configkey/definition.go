// Package configkey holds the declarations of a build's config keys, and judges names and values
// by them. Package config is its typed front.
package configkey

import (
	"fmt"
	"strconv"

	"github.com/klamm/klamm/internal/configtype"
	"github.com/klamm/klamm/sdk"
)

// A Definition is all that is known of one key.
type Definition struct {
	Name string
	// Topic is the key's name on a topic, if it has one.
	Topic    string
	Help     string
	Rule     configtype.Rule
	Fallback any
	Mode     Mode
	Synonyms []Synonym
	// Kinds are the only entities that take the key. Without any, it is a broker key.
	Kinds []sdk.EntityKind
	// Ignored marks one of Kafka's keys that is accepted although nothing reads it.
	Ignored bool
	// PerListener lets the key take a listener's prefix, and after that one of Mechanisms.
	PerListener bool
	Mechanisms  []string
	// Prefixed marks what [Definition.Under] returns. No catalog lists it, so its value is found by its name.
	Prefixed bool
}

// A Synonym is a name whose numbers are multiplied by Scale.
type Synonym struct {
	Name  string
	Scale int64
}

// A Mode says where a broker key can be changed while the broker runs.
type Mode int8

// The update modes.
const (
	ReadOnly Mode = iota
	PerBroker
	ClusterWide
)

// Hidden stands in for a secret.
const Hidden = "[hidden]"

// BrokerNames returns the key's names on a broker, in order of precedence.
func (d *Definition) BrokerNames() []Synonym {
	if d.Kinds != nil {
		return nil
	}
	return append([]Synonym{{d.Name, 1}}, d.Synonyms...)
}

// Secret reports whether the key's value must never be shown.
func (d *Definition) Secret() bool { return d.Rule.Type == configtype.Password }

// DefaultText spells the default in the largest unit that fits, as Kafka does: log.retention.hours=168.
func (d *Definition) DefaultText() (name, value string) {
	name, value = d.Name, configtype.Format(d.Fallback)
	if n, err := strconv.ParseInt(value, 10, 64); err == nil {
		for _, s := range d.Synonyms {
			if s.Scale > 1 && n%s.Scale == 0 {
				name, value = s.Name, strconv.FormatInt(n/s.Scale, 10)
			}
		}
	}
	return name, value
}

// pluginKeys declares a plugin's settings, and returns them by the plugin's own names.
func pluginKeys(p *sdk.Plugin) (map[string]*Definition, error) {
	if err := checkPlugin(p); err != nil {
		return nil, err
	}
	keys := map[string]*Definition{}
	for _, s := range p.Settings {
		name := pluginPrefix + p.Name + "." + s.Name
		def := &Definition{Name: name, Topic: name, Help: s.Help, Mode: ClusterWide, Rule: configtype.Rule{Choices: s.Choices}}
		if !Policy.Fits(p) && !Check.Fits(p) {
			def.Topic = "" // A handler is given the cluster's settings, so a topic's would do nothing.
		}
		switch s.Type {
		case sdk.String:
			def.Rule.Type, def.Fallback = configtype.String, ""
		case sdk.Int:
			def.Rule.Type, def.Fallback = configtype.Long, int64(0)
		case sdk.Bool:
			def.Rule.Type, def.Fallback = configtype.Bool, false
		case sdk.List:
			def.Rule.Type, def.Fallback = configtype.List, []string(nil)
		default:
			return nil, fmt.Errorf("the setting %s has the unknown type %q", name, s.Type)
		}
		if s.Min != nil {
			def.Rule.Min = new(float64(*s.Min))
		}
		if s.Max != nil {
			def.Rule.Max = new(float64(*s.Max))
		}
		if s.Default != "" {
			var err error
			if def.Fallback, err = def.Rule.Parse(s.Default, 1); err != nil {
				return nil, fmt.Errorf("the default of %s is invalid: %w", name, err)
			}
		}
		if keys[s.Name] != nil {
			return nil, fmt.Errorf("the setting %s is declared twice", name)
		}
		keys[s.Name] = def
	}
	return keys, nil
}
