package cleanup

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/klamm/klamm/kernel/config"
	"github.com/klamm/klamm/sdk"
)

const cleanerOff = "the log cleaner is off, so compacted topics such as __consumer_offsets will grow until the disk is full; " +
	"set log.cleaner.enable=true and log.cleaner.threads to at least 1, which needs no restart"

// Handler returns the config handler that checks changes to cleanup, and makes
// them act at once.
func (e *Engine) Handler() sdk.Plugin {
	return sdk.Plugin{Name: "cleanup", Config: &sdk.ConfigHandler{Review: e.review, Apply: e.apply}}
}

// Check refuses a log.cleanup.policy that this build can't run. Call it before the
// stored config is attached, so that only the static settings can stop a start.
func (e *Engine) Check() error {
	broker := e.Config.Current().Broker()
	if err := e.resolve(broker).err; err != nil && policyNames.IsSet(broker) {
		return fmt.Errorf("%s: log.cleanup.policy: %w", broker.Origin(policyNames), err)
	}
	return nil
}

func (e *Engine) review(_ context.Context, c sdk.Change) (v sdk.Verdict, _ error) {
	topic := c.Entity.Kind == sdk.TopicEntity
	if !topic && c.Entity.Kind != sdk.BrokerEntity || c.Action == sdk.GrowTopic || c.Action == sdk.DeleteTopic {
		return v, nil
	}
	snapshot := e.Config.Current()
	before, err := snapshot.Preview(c.Entity, c.Before.Config)
	if err != nil {
		return v, err
	}
	after, err := snapshot.Preview(c.Entity, c.After.Config)
	if err != nil {
		return v, err
	}
	v.Deny = e.objection(c, before, after)
	if _, ok := c.After.Config[policyDrop.Name()]; ok {
		v.Unset = []string{policyDrop.Name()}
	}
	if topic && len(e.resolve(after).compaction) > 0 && !cleanerOn(snapshot.Broker()) || !topic && cleanerOn(before) && !cleanerOn(after) {
		v.Warnings = []string{cleanerOff}
	}
	return v, nil
}

// objection looks only at what the change changes, so that a policy which has gone
// missing blocks no other change.
func (e *Engine) objection(c sdk.Change, before, after *config.Values) string {
	least, most := minLag.Get(after), maxLag.Get(after)
	if least > most && (least != minLag.Get(before) || most != maxLag.Get(before)) {
		return fmt.Sprintf("conflict topic config setting min.compaction.lag.ms (%d) > max.compaction.lag.ms (%d)", least.Milliseconds(), most.Milliseconds())
	}
	was, will := policyNames.Get(before), policyNames.Get(after)
	if slices.Equal(was, will) {
		return ""
	}
	key, err := policyNames.Name(), e.resolve(after).err
	if c.Entity.Kind == sdk.TopicEntity {
		key, err = "cleanup.policy", cmp.Or(err, e.checkInternal(c.Entity.Name, after))
	}
	if err != nil && after.Err() == nil {
		return fmt.Sprintf("Invalid value %.200q for configuration %s: %s", strings.Join(will, ","), key, err)
	}
	dropped := slices.DeleteFunc(slices.Clone(was), func(name string) bool { return kafkaHas(name) || slices.Contains(will, name) })
	unconfirmed := func(name string) bool { return !slices.Contains(policyDrop.Get(after), name) }
	if c.Entity.Kind == sdk.TopicEntity && c.Action == sdk.AlterConfig && slices.ContainsFunc(dropped, unconfirmed) {
		return fmt.Sprintf("this change takes %[1]s out of cleanup.policy, which some tools do to a policy that they don't know; "+
			"if you mean it, set cleanup.policy.drop=%[1]s in the same change", strings.Join(dropped, ","))
	}
	return ""
}

func (e *Engine) apply(_ context.Context, c sdk.EntityConfig) error {
	if c.Entity.Kind != sdk.TopicEntity && c.Entity.Kind != sdk.BrokerEntity {
		return nil
	}
	e.resize()
	if off := !e.cleanerOn(); !e.warned.Swap(off) && off {
		e.Logger.Warn(cleanerOff)
	}
	e.tracks.Recheck()
	e.retentionBell.Ring()
	e.cleanerBell.Ring()
	return nil
}
