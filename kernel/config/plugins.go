package config

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/klamm/klamm/internal/configkey"
	"github.com/klamm/klamm/sdk"
)

// Plugin returns the plugin of that name as it was at the values' moment, or nil. It must not be changed.
func (v *Values) Plugin(name string) *sdk.Plugin { return v.catalog.Plugins[name] }

// Find returns the plugin of that name if the key, which lists plugins, can list it. Otherwise the error says what it can.
func (v *Values) Find(key Declared, name string) (*sdk.Plugin, error) {
	return v.catalog.Find(key.definition().Role(), name)
}

// Lists reports whether the topic's config lists the plugin. For no topic, it reports whether any entity's does.
func (s *Snapshot) Lists(topic, plugin string) bool {
	if topic != "" {
		return len(s.Topic(topic).roles(plugin, true)) > 0
	}
	return len(s.PluginUses(plugin)) > 0
}

// SetPlugin makes the name stand for p, or for nothing if p is nil. The plugin and its keys come into force together,
// with the values that are stored for them.
func (l driver) SetPlugin(name string, p *sdk.Plugin) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	last := l.Current()
	next, err := l.blankWith(name, p)
	if err != nil {
		return err
	}
	for e, node := range l.nodes {
		kept := last.Of(e).stored()
		kept.config = maps.Clone(kept.config)
		maps.DeleteFunc(kept.config, func(key, value string) bool { return next.catalog.ValidateKey(e, key, value) != nil })
		next.set(e, l.accept(next, e, node.Data, kept, false))
	}
	a := l.attachment.Load()
	if a == nil {
		l.current.Store(next)
		return nil
	}
	if h := next.handlers[name]; h != nil {
		h.owe(next.entities(a.broker))
	}
	l.publish(context.Background(), next, []sdk.Entity{a.broker})
	return nil
}

// blankWith returns a snapshot with a plugin changed, and no dynamic config.
func (l *Live) blankWith(name string, p *sdk.Plugin) (*Snapshot, error) {
	last := l.Current()
	catalog, err := last.catalog.With(name, p)
	if err == nil {
		_, err = catalog.CheckStatic(&l.static.sources)
	}
	if err != nil {
		return nil, err
	}
	next := newSnapshot(catalog, l.static)
	maps.Copy(next.handlers, last.handlers)
	if delete(next.handlers, name); p != nil && p.Config != nil {
		next.handlers[name] = newHandler(*p)
	}
	return next, nil
}

// CheckPlugin returns why p can't take its name's place: a fault of its own, a key that gives it a role that it
// can't play, or a setting that it doesn't take on an entity that uses it.
func (l *Live) CheckPlugin(p sdk.Plugin) error {
	next, err := l.blankWith(p.Name, &p)
	if err != nil {
		return err
	}
	now := l.Current()
	for _, e := range now.entities(thisBroker) {
		values, used := now.Of(e), e.Kind == sdk.BrokerEntity
		for _, role := range values.roles(p.Name, true) {
			if used = true; !role.Fits(&p) {
				return fmt.Errorf("%s uses %s as a %s, which this version is not: take it off first", e, p.Name, role.Name)
			}
		}
		for _, def := range now.catalog.Settings[p.Name] {
			if value, set := values.own[def.Name]; set && used {
				if err := next.catalog.ValidateKey(e, def.Name, value); err != nil {
					return fmt.Errorf("%s has a setting that this version does not take, so change or delete it first: %w", e, err)
				}
			}
		}
	}
	return nil
}

// PluginUses returns the entities that list the plugin, in order. An entry for brokers stands for the topics that inherit
// from them too. If it has a name, that is "this": the plugin is listed for this broker alone.
func (s *Snapshot) PluginUses(name string) []sdk.Entity {
	uses := slices.DeleteFunc(s.entities(thisBroker), func(e sdk.Entity) bool { return len(s.Of(e).roles(name, false)) == 0 })
	if len(s.defaults.roles(name, false)) > 0 {
		uses = slices.DeleteFunc(uses, func(e sdk.Entity) bool { return e == thisBroker })
	}
	slices.SortFunc(uses, byEntity)
	return uses
}

// roles returns what the entity's keys, and if asked those that it inherits, make of the plugin.
func (v *Values) roles(plugin string, inherited bool) (roles []*configkey.Role) {
	for _, def := range v.catalog.Listing {
		value, _ := v.lookup(def)
		_, own := v.typed[def]
		applies := v.kind == sdk.BrokerEntity || v.kind == sdk.TopicEntity && def.Topic != "" && (own || inherited)
		if names, _ := value.([]string); applies && slices.Contains(names, plugin) {
			roles = append(roles, def.Role())
		}
	}
	return roles
}

// CheckStatic refuses a static setting that lists a plugin which the broker lacks, and warns of settings for such a plugin.
// Call it once the plugins of the start are set, and before Attach.
func (l driver) CheckStatic() error {
	broker := l.Current().Broker()
	for _, warning := range broker.catalog.StrayPluginKeys(&l.static.sources) {
		l.log.Warn(warning)
	}
	var errs []error
	for _, def := range broker.catalog.Listing {
		names, _ := broker.typed[def].([]string)
		for _, name := range names {
			if _, err := broker.catalog.Find(def.Role(), name); err != nil {
				errs = append(errs, fmt.Errorf("%s: %s: %w", broker.layersOf(def)[0].Origin, def.Name, err))
			}
		}
	}
	return errors.Join(errs...)
}

var thisBroker = sdk.Entity{Kind: sdk.BrokerEntity, Name: "this"}

func byEntity(a, b sdk.Entity) int {
	return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Name, b.Name), cmp.Compare(a.Client, b.Client))
}
