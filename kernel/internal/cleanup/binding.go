package cleanup

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/klamm/klamm/internal/configtype"
	"github.com/klamm/klamm/kernel/config"
	"github.com/klamm/klamm/kernel/metadata"
	"github.com/klamm/klamm/sdk"
)

// A binding is a topic's config, resolved to the policies that it names. It never
// changes, and topics without config of their own share one.
type binding struct {
	values                *config.Values
	facts                 sdk.Values
	retention, compaction []policy
	ranker                *policy
	needs                 sdk.Fields
	// table is set when records are weighed against the other versions of their key.
	table bool
	// overrides is set when a compaction policy overrides holds.
	overrides bool
	// ages is set when a policy judges each record alone, so that it can't wait for new ones to make the log dirty.
	ages bool
	// custom is set when a policy other than Kafka's compact sees records.
	custom bool
	// signature spells out the policies, their versions and their settings.
	signature string
	// err says why the policies can't run.
	err error
}

type policy struct {
	*sdk.Plugin
	settings sdk.Values
}

func (b *binding) topicFor(p policy, name string) sdk.Topic {
	return sdk.Topic{Name: name, Settings: p.settings, Config: b.facts}
}

// sameAs reports whether a decision made under b still stands under other.
func (b *binding) sameAs(other *binding) bool {
	return b == other || b.signature == other.signature && maps.Equal(b.facts, other.facts) && other.err == nil
}

// bind returns a topic's current binding.
func (e *Engine) bind(topic string) *binding {
	e.mu.Lock()
	if snapshot := e.Config.Current(); snapshot != e.snapshot {
		e.snapshot, e.bindings = snapshot, map[*config.Values]*binding{}
	}
	values := e.snapshot.Topic(topic)
	b, ok := e.bindings[values]
	if !ok {
		b = e.resolve(values)
		e.bindings[values] = b
	}
	e.mu.Unlock()
	if err := e.checkInternal(topic, values); err != nil {
		return &binding{values: values, err: err}
	}
	return b
}

func (e *Engine) resolve(values *config.Values) *binding {
	names := policyNames.Get(values)
	b := &binding{values: values, err: values.Err(), facts: sdk.Values{
		"cleanup.policy":            configtype.Format(names),
		"retention.ms":              configtype.Format(retentionTime.Get(values)),
		"retention.bytes":           configtype.Format(retentionBytes.Get(values)),
		"delete.retention.ms":       configtype.Format(deleteRetention.Get(values)),
		"min.compaction.lag.ms":     configtype.Format(minLag.Get(values)),
		"max.compaction.lag.ms":     configtype.Format(maxLag.Get(values)),
		"min.cleanable.dirty.ratio": configtype.Format(minDirtyRatio.Get(values)),
	}}
	for i, name := range names {
		if plugin, err := values.Find(policyNames, name); err != nil {
			b.err = cmp.Or(b.err, err)
		} else if !slices.Contains(names[:i], name) {
			b.err = cmp.Or(b.err, b.add(policy{plugin, values.Settings(name)}))
		}
	}
	return b
}

func (b *binding) add(p policy) error {
	b.signature += fmt.Sprintf("%q %q %q\n", p.Name, p.Version, p.settings)
	if p.Retention != nil {
		b.retention = append(b.retention, p)
	}
	c := p.Compaction
	if c == nil {
		return nil
	}
	b.compaction = append(b.compaction, p)
	b.table = b.table || c.Needs&sdk.NeedStanding != 0 || c.Rank != nil
	b.overrides = b.overrides || c.OverridesHolds
	b.ages = b.ages || c.Needs&sdk.NeedStanding == 0 && c.Rank == nil && !c.OverridesHolds
	b.needs, b.custom = b.needs|c.Needs, b.custom || p.Name != compactPolicy
	if c.Rank != nil {
		if b.ranker != nil {
			return fmt.Errorf("%s and %s both rank a key's versions, and a topic can have only one such policy", b.ranker.Name, p.Name)
		}
		b.ranker = &p
	}
	return nil
}

func kafkaHas(policy string) bool { return policy == deletePolicy || policy == compactPolicy }

func (e *Engine) checkInternal(topic string, values *config.Values) error {
	if slices.ContainsFunc(policyNames.Get(values), func(name string) bool { return !kafkaHas(name) }) &&
		(metadata.IsInternal(topic) || e.Guard(topic) != nil) {
		return errors.New("an internal topic takes only the policies delete and compact")
	}
	return nil
}
