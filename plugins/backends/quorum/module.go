// Package quorum adds the coordination backend "quorum", with which brokers form a cluster by themselves, as they do with KRaft.
// The voters among them run etcd within their process.
package quorum

import (
	"context"
	"math"
	"time"

	"github.com/klamm/klamm/coordination"
	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/kernel/config"
)

var (
	metadataDir = config.String("metadata.log.dir", "",
		"Where a voter keeps its folder, klamm-quorum. By default it is the first of log.dirs.")
	sessionTimeout = config.Millis("broker.session.timeout.ms", 9*time.Second,
		"How long a broker of a quorum may be silent before the cluster counts it as dead. It is rounded up to seconds.", config.Between(1, math.MaxInt32))
	electionTimeout = config.Millis("controller.quorum.election.timeout.ms", time.Second,
		"How long voters go without a word from their leader before they elect another: between this and twice this.", config.Between(100, 50_000))
	history = config.Millis("controller.quorum.history.ms", time.Minute,
		"How long voters keep old versions of the metadata, and how often they drop them.", config.Between(100, 3_600_000))
)

// Module adds the backend and "klamm quorum" to a build.
var Module kernel.Module = module{}

type module struct{}

func (module) Manifest() kernel.Manifest {
	return kernel.Manifest{Name: "quorum", Backends: true, Keys: []config.Declared{metadataDir, sessionTimeout, electionTimeout, history}}
}

func (module) Open(h *kernel.Host) error {
	h.AddBackend("quorum", kernel.Backend{
		Open: func(ctx context.Context) (coordination.Backend, error) {
			n, err := readSettings(h)
			if err != nil {
				return nil, err
			}
			return n.visit(ctx)
		},
		Serve: func(ctx context.Context, logs string, fail func(error)) (coordination.Backend, error) {
			n, err := readSettings(h)
			if err != nil {
				return nil, err
			}
			if n.Logs = logs; n.votes && n.Link.TLS == nil && settings(h.Config().Static().Get).guardsClientsOnly(n.Listen) {
				n.Logger.Warn("clients face logins or ACLs, but the controller listener is PLAINTEXT: whoever reaches it can change users, ACLs and plugins; "+
					"make it SSL, or keep it on a private network", "address", n.Listen)
			}
			return n.serve(ctx, fail)
		},
	})
	return nil
}
