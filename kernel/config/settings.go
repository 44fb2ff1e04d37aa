package config

import (
	"fmt"

	"github.com/klamm/klamm/internal/configtype"
	"github.com/klamm/klamm/sdk"
)

// pluginKeys declares a plugin's settings, and returns them by the plugin's own names.
func pluginKeys(p sdk.Plugin) (map[string]*definition, error) {
	keys := map[string]*definition{}
	for _, s := range p.Settings {
		name := "plugin." + p.Name + "." + s.Name
		def := &definition{name: name, topic: name, help: s.Help, mode: ModeClusterWide, rule: configtype.Rule{Choices: s.Choices}}
		if p.Retention == nil && p.Compaction == nil && p.Config != nil {
			def.topic = "" // A handler is given the cluster's settings, so a topic's would do nothing.
		}
		switch s.Type {
		case sdk.String:
			def.rule.Type, def.fallback = configtype.String, ""
		case sdk.Int:
			def.rule.Type, def.fallback = configtype.Long, int64(0)
		case sdk.Bool:
			def.rule.Type, def.fallback = configtype.Bool, false
		case sdk.List:
			def.rule.Type, def.fallback = configtype.List, []string(nil)
		default:
			return nil, fmt.Errorf("the setting %s has the unknown type %q", name, s.Type)
		}
		if s.Min != nil {
			def.rule.Min = new(float64(*s.Min))
		}
		if s.Max != nil {
			def.rule.Max = new(float64(*s.Max))
		}
		if s.Default != "" {
			var err error
			if def.fallback, err = def.rule.Parse(s.Default, 1); err != nil {
				return nil, fmt.Errorf("the default of %s is invalid: %w", name, err)
			}
		}
		keys[s.Name] = def
	}
	return keys, nil
}

// Settings returns the values in force of a plugin's settings, by the plugin's own names.
func (v *Values) Settings(plugin string) sdk.Values {
	settings := sdk.Values{}
	for name, def := range v.catalog.settings[plugin] {
		value, _ := v.lookup(def)
		settings[name] = configtype.Format(value)
	}
	return settings
}
