// Package kafka is the module that speaks Kafka's protocol, to clients and between brokers.
// Other modules add their APIs through package api.
package kafka

import (
	"context"
	"os"
	"slices"

	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/plugins/kafka/api"
	"github.com/klamm/klamm/plugins/kafka/internal/admin"
	"github.com/klamm/klamm/plugins/kafka/internal/configs"
	"github.com/klamm/klamm/plugins/kafka/internal/data"
	"github.com/klamm/klamm/plugins/kafka/internal/discovery"
	"github.com/klamm/klamm/plugins/kafka/internal/interbroker"
	"github.com/klamm/klamm/plugins/kafka/internal/listeners"
	"github.com/klamm/klamm/plugins/kafka/internal/server"
	"github.com/klamm/klamm/sdk"
)

// Module opens the listeners, provides the broker's [api.Table], and serves the data and admin APIs.
var Module kernel.Module = module{}

type module struct{}

func (module) Manifest() kernel.Manifest {
	return kernel.Manifest{Name: "kafka", Keys: slices.Concat(listeners.Keys(), server.Keys(), data.Keys(), admin.Keys(), interbroker.Keys())}
}

func (module) Open(h *kernel.Host) error {
	plan, err := planListeners(h)
	if err != nil {
		return err
	}
	table := api.NewTable(h)
	kernel.Provide(h, table)
	described := plan.Describe()
	kernel.Provide(h, described)
	discovery.Register(h, table)
	s := server.New(table, h.Config().Current().Broker(), h.Ready(), h.Logger())
	data.Register(h, table, s.Yield)
	admin.Register(h, table)
	configs.Register(h, table)
	kernel.Provide(h, &s.Requests)
	inner := s.Inner()
	interbroker.Register(h, table, described.Named(plan.InterBroker), inner.Dial)
	return serve(h, plan, described, s, inner)
}

func planListeners(h *kernel.Host) (*listeners.Plan, error) {
	hostname, err := os.Hostname()
	if err != nil {
		hostname = "localhost"
	}
	plan, err := listeners.NewPlan(h.Config().Current().Broker(), hostname)
	if err != nil {
		return nil, err
	}
	for _, warning := range plan.Warnings {
		h.Logger().Warn(warning)
	}
	return plan, nil
}

// serve binds now, so that the broker registers its real ports, and accepts once every module has opened.
func serve(h *kernel.Host, plan *listeners.Plan, described api.Listeners, s *server.Server, inner *server.Inner) error {
	bound, err := plan.Bind()
	if err != nil {
		return err
	}
	h.OnClose(func() error { bound.Close(); return nil })
	h.OnStart(func() error { return bound.Guard(described) })
	h.Advertise(bound.Advertised...)
	for _, e := range bound.Advertised {
		h.Logger().Info("listening", "listener", e.Listener, "protocol", e.Protocol, "advertised", e.Address())
	}

	h.Config().Handle(sdk.Plugin{Name: "kafka", Config: &sdk.ConfigHandler{
		Apply: func(_ context.Context, c sdk.EntityConfig) error {
			if c.Entity.Kind == sdk.BrokerEntity {
				s.Reconfigure(h.Config().Current().Broker())
			}
			return nil
		},
	}})
	h.Go(func(ctx context.Context) error {
		defer inner.Close()
		s.Serve(ctx, bound.Sockets...)
		return nil
	})
	return nil
}
