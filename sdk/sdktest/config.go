package sdktest

import (
	"context"
	"strings"

	"github.com/klamm/klamm/sdk"
)

// Config makes a config of keys that are each written "name=value".
func Config(keys ...string) sdk.Values {
	config := sdk.Values{}
	for _, key := range keys {
		name, value, _ := strings.Cut(key, "=")
		config[name] = value
	}
	return config
}

// CreateTopic makes up the creation of a topic.
func CreateTopic(name string, partitions int32, replicas int16, config ...string) sdk.Change {
	return sdk.Change{
		Action: sdk.CreateTopic, Entity: sdk.Entity{Kind: sdk.TopicEntity, Name: name},
		After: sdk.EntityState{Config: Config(config...), Partitions: partitions, ReplicationFactor: replicas},
	}
}

// AlterTopic makes up a change to a topic's own config.
func AlterTopic(name string, before, after sdk.Values) sdk.Change {
	return sdk.Change{
		Action: sdk.AlterConfig, Entity: sdk.Entity{Kind: sdk.TopicEntity, Name: name},
		Before: sdk.EntityState{Config: before}, After: sdk.EntityState{Config: after},
	}
}

// DeleteTopic makes up the deletion of a topic of one partition.
func DeleteTopic(name string) sdk.Change {
	return sdk.Change{
		Action: sdk.DeleteTopic, Entity: sdk.Entity{Kind: sdk.TopicEntity, Name: name},
		Before: sdk.EntityState{Partitions: 1, ReplicationFactor: 1},
	}
}

// Review asks the config handler about a change. It fills in the settings, and if they are empty
// the principal and the effective config: the entity's own, which for a topic lies over the rig's.
func (r *Rig) Review(c sdk.Change) (verdict sdk.Verdict) {
	r.t.Helper()
	if c.Settings = r.Settings; c.Principal == "" {
		c.Principal = r.Principal
	}
	inherited := sdk.Values{}
	if c.Entity.Kind == sdk.TopicEntity {
		inherited = over(r.Config, sdk.Values{"cleanup.policy": "delete"})
	}
	if c.Before.Effective == nil && c.Action != sdk.CreateTopic && c.Action != sdk.AutoCreateTopic {
		c.Before.Effective = over(inherited, c.Before.Config)
	}
	if c.After.Effective == nil && c.Action != sdk.DeleteTopic {
		c.After.Effective = over(inherited, c.After.Config)
	}
	h := r.plugin.Config
	r.call("Config.Review", h != nil && h.Review != nil, func(ctx context.Context) (err error) {
		verdict, err = h.Review(ctx, c)
		return err
	})
	return verdict
}

// Apply tells the config handler an entity's whole config.
func (r *Rig) Apply(e sdk.Entity, config ...string) {
	r.t.Helper()
	h := r.plugin.Config
	r.call("Config.Apply", h != nil && h.Apply != nil, func(ctx context.Context) error {
		return h.Apply(ctx, sdk.EntityConfig{Entity: e, Config: Config(config...), Settings: r.Settings})
	})
}
