package config

import (
	"cmp"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/klamm/klamm/internal/kafkakeys"
	"github.com/klamm/klamm/internal/suggest"
	"github.com/klamm/klamm/kernel/refusal"
	"github.com/klamm/klamm/sdk"
)

// A catalog is the keys of one build.
type catalog struct {
	definitions []*definition
	names       map[sdk.EntityKind]map[string]spelling
	empty       map[sdk.EntityKind]*Values
	// settings holds each plugin's keys by the plugin's own name for them.
	settings map[string]map[string]*definition
}

// A spelling is what one name stands for.
type spelling struct {
	def   *definition
	scale int64
}

func newCatalog(keys []Declared, plugins []sdk.Plugin) (*catalog, error) {
	c := &catalog{
		names:    map[sdk.EntityKind]map[string]spelling{},
		empty:    map[sdk.EntityKind]*Values{},
		settings: map[string]map[string]*definition{},
	}
	for _, kind := range []sdk.EntityKind{sdk.BrokerEntity, sdk.TopicEntity, sdk.ClientEntity, sdk.UserEntity, sdk.UserClientEntity, sdk.IPEntity} {
		c.names[kind], c.empty[kind] = map[string]spelling{}, &Values{kind: kind, catalog: c}
	}
	defs := []*definition{logLevel.def, handlerNames.def, encoderSecret.def, oldEncoderSecret.def}
	for _, key := range keys {
		defs = append(defs, key.definition())
	}
	for _, p := range plugins {
		settings, err := pluginKeys(p)
		if err != nil {
			return nil, err
		}
		c.settings[p.Name] = settings
		defs = slices.AppendSeq(defs, maps.Values(settings))
	}
	for _, def := range defs {
		if err := c.add(def); err != nil {
			return nil, err
		}
	}
	for _, s := range kafkakeys.Dynamic() {
		def := &definition{
			name: cmp.Or(s.Broker, s.Topic), topic: s.Topic, rule: s.Rule, mode: ModeClusterWide, ignored: true,
			help: "Klamm accepts this setting of Kafka's and ignores it.",
		}
		if s.Broker == "" {
			def.topic, def.kinds = "", []sdk.EntityKind{sdk.TopicEntity}
		}
		def.fallback, _ = s.Rule.Parse(s.Default, 1)
		_ = c.add(def) // It collides if this build acts on the key, and then that declaration stands.
	}
	return c, nil
}

func (c *catalog) add(def *definition) error {
	if slices.Contains(c.definitions, def) {
		return nil
	}
	spellings := map[sdk.EntityKind][]synonym{sdk.BrokerEntity: def.brokerNames()}
	if def.topic != "" {
		spellings[sdk.TopicEntity] = []synonym{{def.topic, 1}}
	}
	for _, kind := range def.kinds {
		spellings[kind] = []synonym{{def.name, 1}}
	}
	for kind, names := range spellings {
		for _, s := range names {
			if _, taken := c.names[kind][s.name]; taken {
				return fmt.Errorf("the %s key %s is declared twice; let one package export its declaration", kind, s.name)
			}
		}
	}
	for kind, names := range spellings {
		for _, s := range names {
			c.names[kind][s.name] = spelling{def, s.scale}
		}
	}
	c.definitions = append(c.definitions, def)
	return nil
}

// validate refuses a config that the entity may not have.
func (c *catalog) validate(e sdk.Entity, config map[string]string) error {
	for _, name := range slices.Sorted(maps.Keys(config)) {
		if err := c.validateKey(e, name, config[name]); err != nil {
			return err
		}
	}
	return nil
}

func (c *catalog) validateKey(e sdk.Entity, name, value string) error {
	key, err := c.changeable(e, name)
	if err != nil {
		return err
	}
	if err := key.check(name, value); err != nil {
		return invalid(e).Because("%s", err)
	}
	return nil
}

// changeable returns what a name stands for, if the entity can be given that key.
func (c *catalog) changeable(e sdk.Entity, name string) (spelling, error) {
	key, known := c.names[e.Kind][name]
	broker := e.Kind == sdk.BrokerEntity
	switch {
	case !known && broker && kafkakeys.IsBroker(name):
		return key, invalid(e).Because("Cannot update these configs dynamically: [%s]; this build of Klamm does not use that setting", shown(name))
	case !known:
		return key, invalid(e).Because("Unknown %s config name: %s%s", e.Kind, shown(name), c.hint(e.Kind, name))
	case key.def.mode == ModeReadOnly:
		return key, invalid(e).Because("Cannot update these configs dynamically: [%s]; change the broker's config file and restart it", name)
	case key.def.mode == ModePerBroker && broker && e.Name == "":
		return key, invalid(e).Because("Cannot update these configs at default cluster level, broker id must be specified: [%s]", name)
	}
	return key, nil
}

// invalid returns the reason that Kafka gives for a bad key or value.
func invalid(e sdk.Entity) refusal.Reason {
	if e.Kind == sdk.TopicEntity {
		return refusal.InvalidConfig
	}
	return refusal.InvalidRequest
}

// hint ends the message about an unknown name.
func (c *catalog) hint(kind sdk.EntityKind, name string) string {
	if key, ok := c.names[sdk.BrokerEntity][name]; ok && kind == sdk.TopicEntity && key.def.topic != "" {
		return "; on a topic it is called " + key.def.topic
	}
	if key, ok := c.names[sdk.TopicEntity][name]; ok && kind == sdk.BrokerEntity && key.def.topic != "" {
		return "; on a broker it is called " + key.def.name
	}
	var candidates iter.Seq[string] = maps.Keys(c.names[kind])
	switch kind {
	case sdk.TopicEntity:
	case sdk.BrokerEntity:
		candidates = slices.Values(slices.AppendSeq(slices.Collect(candidates), kafkakeys.Broker()))
	default:
		return cmp.Or(suggest.Hint(name, candidates), "; the keys are ["+strings.Join(slices.Sorted(candidates), ", ")+"]")
	}
	return suggest.Hint(name, candidates)
}

// check starts its error with Kafka's words for a bad value.
func (s spelling) check(name, value string) error {
	_, err := s.def.rule.Parse(value, s.scale)
	if err == nil && !utf8.ValidString(value) {
		err = fmt.Errorf("it is not UTF-8")
	}
	if err == nil {
		return nil
	}
	if value = shown(value); s.def.secret() {
		value = hidden
	}
	return fmt.Errorf("%s value %s for configuration %s: %w", "Invalid", value, name, err)
}

// shown makes a user's text fit for a message: short, on one line, and visible if it is empty.
func shown(text string) string {
	if quoted := fmt.Sprintf("%.200q", text); text == "" || quoted[1:len(quoted)-1] != text {
		return quoted
	}
	return text
}

// checkStatic returns the warnings about static settings, or the first reason not to start.
func (c *catalog) checkStatic(static *Static) (warnings []string, _ error) {
	var ignored []string
	for _, s := range static.winners() {
		key, known := c.names[sdk.BrokerEntity][s.name]
		switch {
		case known:
			if err := cmp.Or(key.check(s.name, s.value), static.checkNodeID(s)); err != nil {
				return nil, fmt.Errorf("%s: %w%s", s.origin, err, key.advice(s.value))
			}
			if key.def.ignored {
				ignored = append(ignored, s.name)
			}
		case kafkakeys.AsksForSecurity(s.name, s.value):
			return nil, fmt.Errorf("%s: this build of Klamm cannot enforce %s, and will not run as if it did; remove the setting to run without it", s.origin, shown(s.name))
		case kafkakeys.IsBroker(s.name):
			ignored = append(ignored, s.name)
		default:
			warnings = append(warnings, fmt.Sprintf("%s: unknown key %s has no effect%s", s.origin, shown(s.name), c.hint(sdk.BrokerEntity, s.name)))
		}
	}
	if len(ignored) > 0 {
		warnings = append(warnings, "Klamm ignores these settings of Kafka's: "+strings.Join(ignored, ", "))
	}
	return append(warnings, static.warnings...), nil
}

// advice ends the message about a bad value in a file.
func (s spelling) advice(value string) string {
	switch allowed := s.def.rule.Allowed(); {
	case s.def.secret():
	case strings.Contains(value, "#"):
		return "; a comment must be on a line of its own"
	case strings.Contains(value, "*"):
		return "; write the result, since arithmetic is not evaluated"
	case allowed != "" && s.scale == 1 && s.def.rule.Choices == nil:
		return " (allowed: " + allowed + ")"
	}
	return ""
}

// checkNodeID keeps one of a broker's two names for its id from quietly hiding the other.
func (s *Static) checkNodeID(node setting) error {
	broker, ok := s.winner("broker.id")
	if node.name != "node.id" || !ok || broker.value == node.value {
		return nil
	}
	return fmt.Errorf("node.id is %s, but broker.id is %s (%s); they must agree, so set only one", shown(node.value), shown(broker.value), broker.origin)
}
