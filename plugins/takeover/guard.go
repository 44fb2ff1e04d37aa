package takeover

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/klamm/klamm/coordination"
	"github.com/klamm/klamm/internal/human"
	"github.com/klamm/klamm/internal/wake"
	"github.com/klamm/klamm/internal/znode"
	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/kernel/metadata"
	"github.com/klamm/klamm/plugins/takeover/internal/kafka39"
	"github.com/klamm/klamm/plugins/takeover/internal/roster"
	"github.com/klamm/klamm/sdk"
)

// A guard keeps from a cluster what its Kafka brokers would not understand.
type guard struct{ host *kernel.Host }

func openGuard(h *kernel.Host) {
	g := guard{h}
	h.Config().Handle(sdk.Plugin{Name: "takeover", Config: &sdk.ConfigHandler{Review: g.review}})
	h.FollowTree(func(context.Context, coordination.Session) error { return nil }, g.follow)
}

// review looks only at the keys that a change sets, so what is stored already can always be removed, and blocks nothing else.
func (g guard) review(ctx context.Context, c sdk.Change) (sdk.Verdict, error) {
	changed := maps.Clone(c.After.Config)
	maps.DeleteFunc(changed, func(name, value string) bool {
		before, was := c.Before.Config[name]
		return was && before == value
	})
	for _, name := range slices.Sorted(maps.Keys(changed)) {
		gap := kafka39.Judge(c.Entity, name, changed[name])
		// No Kafka broker reads this broker's own config. A plugin there would still act on some replicas and not on others.
		if gap == nil || g.host.Standalone() || c.Entity.Kind == sdk.BrokerEntity && c.Entity.Name != "" && !gap.Plugin {
			continue
		}
		kafkas, err := g.kafkaBrokers(ctx)
		if err != nil || len(kafkas) == 0 {
			return sdk.Verdict{}, err
		}
		return sdk.Verdict{Deny: fmt.Sprintf("%s is refused while Kafka is in the cluster (%s): %s. %s",
			name, human.Numbered("broker", kafkas), gap.Reason, gap.Meanwhile)}, nil
	}
	return sdk.Verdict{}, nil
}

func (g guard) kafkaBrokers(ctx context.Context) ([]metadata.BrokerID, error) {
	s, err := g.host.Session()
	if err != nil {
		return nil, err
	}
	r, err := roster.Read(ctx, s)
	if err != nil {
		return nil, err
	}
	for _, topic := range g.host.Image().Topics() {
		for _, p := range topic.Partitions {
			r.AddHolders(p.Replicas)
		}
	}
	return r.Kafka(), nil
}

// follow keeps the marks true to the registrations, and reports a Kafka broker that joins too late.
func (g guard) follow(ctx context.Context, s coordination.Session) error {
	if g.host.Standalone() {
		return nil
	}
	changed := wake.NewBell()
	for _, parent := range []string{znode.Brokers, roster.Marks} {
		if err := s.WatchChildren(ctx, parent, changed.Ring); err != nil {
			return err
		}
	}
	seen := map[metadata.BrokerID]metadata.BrokerEpoch{}
	for {
		r, err := roster.Read(ctx, s)
		if err == nil {
			err = r.Mend(ctx, s, g.host.ID())
		}
		if err != nil {
			return err
		}
		for id, live := range r.Live {
			if live.IsKafka() && seen[id] != live.Epoch {
				seen[id] = live.Epoch
				g.reportGaps(id)
			}
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return nil
		}
	}
}

func (g guard) reportGaps(kafka metadata.BrokerID) {
	var used []string
	for _, status := range g.host.Plugins() {
		if name := status.Plugin.Name; !kafka39.HasPolicy(name) && len(g.host.Config().Current().PluginUses(name)) > 0 {
			used = append(used, name)
		}
	}
	if len(used) > 0 {
		g.host.Logger().Error("a Kafka broker is in the cluster, and can't run the plugins in use; stop it, and see `klamm check --return`",
			"broker", kafka, "plugins", used)
	}
}
