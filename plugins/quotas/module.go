// Package quotas is the module that limits what each user and client may produce, fetch and keep the broker busy with.
package quotas

import (
	"context"

	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/plugins/kafka/api"
	"github.com/klamm/klamm/plugins/quotas/internal/meter"
	"github.com/klamm/klamm/plugins/quotas/internal/rules"
	"github.com/klamm/klamm/sdk"
)

// Module enforces client quotas, and serves DescribeClientQuotas and AlterClientQuotas.
var Module kernel.Module = module{}

type module struct{}

func (module) Manifest() kernel.Manifest {
	m := kernel.Manifest{Name: "quotas", Needs: []string{"kafka"}}
	for _, key := range rules.Keys() {
		m.Keys = append(m.Keys, key)
	}
	return m
}

func (module) Open(h *kernel.Host) error {
	live, m := h.Config(), meter.New()
	live.Handle(sdk.Plugin{Name: "quotas", Config: &sdk.ConfigHandler{
		Apply: func(_ context.Context, c sdk.EntityConfig) error {
			if isClient(c.Entity) {
				m.SetRules(rules.From(live.Current()))
			}
			return nil
		},
	}})

	table, _ := kernel.Lookup[*api.Table](h)
	table.SetQuotas(m)
	s := service{live}
	api.Serve(table, api.Spec{Max: 1, MaxBytes: 64 << 10, Needs: []api.Need{api.Cluster(kernel.DescribeConfigs)}}, s.describe)
	api.Serve(table, api.Spec{Max: 1, Needs: []api.Need{api.Cluster(kernel.AlterConfigs)}}, s.alter)
	return nil
}
