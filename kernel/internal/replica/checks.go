package replica

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/klamm/klamm/internal/configtype"
	"github.com/klamm/klamm/internal/producecheck"
	"github.com/klamm/klamm/kernel/config"
	"github.com/klamm/klamm/kernel/metadata"
	"github.com/klamm/klamm/sdk"
)

var (
	checkNames = config.List("produce.checks", nil, "The plugins that must accept a batch before it is written, in order. Internal topics have none.",
		config.Topic("produce.checks"))
	checkTimeout = config.Millis("produce.check.timeout.ms", 2*time.Second, "How long a produce check may take over one call before the write is refused.",
		config.ClusterWide(), config.Between(1, 10_000))
)

func checksOf(name string, topic *config.Values) (checks []producecheck.Check) {
	if metadata.IsInternal(name) {
		return nil
	}
	for _, name := range checkNames.Get(topic) {
		c := producecheck.New(name, topic.Settings(name), checkTimeout.Get(topic))
		if p := topic.Plugin(name); p != nil {
			c.ProduceCheck = p.Produce
		}
		checks = append(checks, c)
	}
	return checks
}

// ReviewChecks refuses a change that adds a produce check which could not run.
func (s *Set) ReviewChecks(_ context.Context, c sdk.Change) (v sdk.Verdict, _ error) {
	key := checkNames.Name()
	for _, name := range configtype.Split(c.After.Config[key]) {
		if slices.Contains(configtype.Split(c.Before.Config[key]), name) {
			continue
		}
		if metadata.IsInternal(c.Entity.Name) {
			v.Deny = "an internal topic takes no produce checks"
		} else if _, err := s.Config.Current().Broker().Find(checkNames, name); err != nil {
			v.Deny = fmt.Sprintf("Invalid value %.200q for configuration %s: %s", c.After.Config[key], key, err)
		}
	}
	return v, nil
}
