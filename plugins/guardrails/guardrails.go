// Package guardrails is the config handler guardrails.
package guardrails

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"
	"strings"

	"github.com/klamm/klamm/sdk"
)

// Plugin refuses topics and changes that lie outside a platform team's rules.
var Plugin = sdk.Plugin{
	Name:    "guardrails",
	Version: "1.0.0",
	Help:    "Holds topics to name patterns and to bounds on partitions, replication and retention, and protects some from deletion.",
	Settings: []sdk.Setting{
		{Name: "topic.pattern", Help: "A regular expression that a new topic's whole name must match."},
		{Name: "protected.pattern", Help: "A regular expression for the whole names of topics that can't be deleted or made to keep less."},
		limit("min.partitions", "The fewest partitions of a new topic."),
		limit("max.partitions", "The most partitions of a new or grown topic."),
		limit("min.replication", "The lowest replication factor of a new topic."),
		limit("max.replication", "The highest replication factor of a new topic."),
		limit("min.retention.ms", "The shortest retention.ms of a topic that has the delete policy."),
		limit("max.retention.ms", "The longest retention.ms of a topic that has the delete policy."),
	},
	Config: &sdk.ConfigHandler{Review: review},
}

func limit(name, help string) sdk.Setting {
	return sdk.Setting{Name: name, Type: sdk.Int, Min: new(int64(0)), Help: help + " 0 is no limit."}
}

func review(_ context.Context, c sdk.Change) (sdk.Verdict, error) {
	switch topic := c.Entity.Name; {
	case c.Entity.Kind == sdk.BrokerEntity:
		return sdk.Verdict{Deny: cmp.Or(ownSettings(c), retention(c, "log."))}, nil
	case c.Entity.Kind != sdk.TopicEntity || topic == "__consumer_offsets" || topic == "__transaction_state":
		return sdk.Verdict{}, nil
	}
	protected, err := matches(c, "protected.pattern")
	if err != nil {
		return sdk.Verdict{}, err
	}
	var deny string
	switch c.Action {
	case sdk.CreateTopic, sdk.AutoCreateTopic:
		deny, err = name(c)
		deny = cmp.Or(deny, partitions(c), outside(c.Settings, "replication", int64(c.After.ReplicationFactor), "the replication factor"), retention(c, ""))
	case sdk.GrowTopic:
		c.Settings = sdk.Values{"max.partitions": c.Settings["max.partitions"]} // Too few is no reason to refuse more.
		deny = partitions(c)
	case sdk.AlterConfig:
		if deny = retention(c, ""); protected {
			deny = cmp.Or(keepsLess(c), deny)
		}
	case sdk.DeleteTopic:
		if protected {
			deny = c.Entity.Name + " is protected from deletion" + unprotect
		}
	}
	return sdk.Verdict{Deny: deny}, err
}

const (
	prefix    = "plugin.guardrails."
	unprotect = "; take it out of " + prefix + "protected.pattern first"
)

// matches reports whether a pattern is set and matches the topic's whole name.
func matches(c sdk.Change, setting string) (bool, error) {
	if c.Settings[setting] == "" {
		return false, nil
	}
	pattern, err := regexp.Compile(c.Settings[setting])
	if err != nil {
		return false, fmt.Errorf("%s%s: %w", prefix, setting, err)
	}
	pattern.Longest()
	return pattern.FindString(c.Entity.Name) == c.Entity.Name, nil
}

func name(c sdk.Change) (deny string, _ error) {
	ok, err := matches(c, "topic.pattern")
	if pattern := c.Settings["topic.pattern"]; !ok && pattern != "" {
		deny = fmt.Sprintf("the name %s does not match %s (%stopic.pattern)", c.Entity.Name, pattern, prefix)
	}
	return deny, err
}

func partitions(c sdk.Change) string {
	return outside(c.Settings, "partitions", int64(c.After.Partitions), "the number of partitions")
}

// outside judges n by the settings min.<what> and max.<what>.
func outside(settings sdk.Values, what string, n int64, noun string) string {
	switch least, most := settings.Int("min."+what), settings.Int("max."+what); {
	case n < least:
		return fmt.Sprintf("%s must be at least %d (%smin.%s)", noun, least, prefix, what)
	case n > most && most > 0:
		return fmt.Sprintf("%s must be at most %d (%smax.%s)", noun, most, prefix, what)
	}
	return ""
}

// retention judges a retention time that comes into effect. One that is in effect already blocks no other change.
func retention(c sdk.Change, keyPrefix string) string {
	policy, time := keyPrefix+"cleanup.policy", keyPrefix+"retention.ms"
	deletes := func(s sdk.EntityState) bool { return slices.Contains(s.Effective.List(policy), "delete") }
	if !deletes(c.After) || deletes(c.Before) && c.Before.Effective[time] == c.After.Effective[time] {
		return ""
	}
	return outside(c.Settings, "retention.ms", kept(c.After, time), fmt.Sprintf("%s, which would be %s,", time, c.After.Effective[time]))
}

// kept reads a retention limit, of which a negative one is none.
func kept(s sdk.EntityState, key string) int64 {
	if n := s.Effective.Int(key); n >= 0 {
		return n
	}
	return math.MaxInt64
}

// keepingKeys say how much a topic keeps, or for how long.
var keepingKeys = []string{"retention.ms", "retention.bytes", "delete.retention.ms", "min.compaction.lag.ms"}

// keepsLess refuses what lowers one of those, and any change to the policies, whose effect it can't judge.
func keepsLess(c sdk.Change) string {
	for _, key := range slices.Sorted(maps.Keys(c.After.Effective)) {
		lowered := slices.Contains(keepingKeys, key) && kept(c.After, key) < kept(c.Before, key)
		changed := (key == "cleanup.policy" || strings.HasPrefix(key, "plugin.")) && c.After.Effective[key] != c.Before.Effective[key]
		if lowered || changed {
			return fmt.Sprintf("%s is protected, and this change to %s could remove records from it%s", c.Entity.Name, key, unprotect)
		}
	}
	return ""
}

// ownSettings refuses a change that would leave the handler failing or refusing every topic.
func ownSettings(c sdk.Change) string {
	changed := func(key string) bool { return c.After.Effective[key] != c.Before.Effective[key] }
	for _, key := range []string{prefix + "topic.pattern", prefix + "protected.pattern"} {
		if _, err := regexp.Compile(c.After.Effective[key]); err != nil && changed(key) {
			return fmt.Sprintf("%s: %s", key, err)
		}
	}
	for _, what := range []string{"partitions", "replication", "retention.ms"} {
		low, high := prefix+"min."+what, prefix+"max."+what
		if most := c.After.Effective.Int(high); most > 0 && c.After.Effective.Int(low) > most && (changed(low) || changed(high)) {
			return fmt.Sprintf("%s would be above %s", low, high)
		}
	}
	return ""
}
