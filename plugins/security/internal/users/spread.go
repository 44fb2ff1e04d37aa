package users

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"maps"
	"slices"
	"time"

	"github.com/klamm/klamm/internal/wake"
	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/kernel/config"
	"github.com/klamm/klamm/plugins/kafka/api"
	"github.com/klamm/klamm/sdk"
)

const (
	// spreadTimeout bounds the wait for the other brokers. One that is slower has the change a little later.
	spreadTimeout = 2 * time.Second
	// haveUsers is answered once each user's credentials have the digest given.
	haveUsers = api.Question[map[string]string, struct{}]("security.users")
)

// A spreader holds the reply to a change until all brokers have it: a new user can then log in anywhere, and a
// deleted one nowhere.
type spreader struct {
	config  *config.Live
	link    api.Link
	changed wake.Signal
}

func newSpreader(h *kernel.Host) *spreader {
	s := &spreader{config: h.Config()}
	s.link, _ = kernel.Lookup[api.Link](h)
	s.config.Handle(sdk.Plugin{Name: "users", Config: &sdk.ConfigHandler{
		Apply: func(context.Context, sdk.EntityConfig) error { s.changed.Broadcast(); return nil },
	}})
	haveUsers.Serve(s.link, func(ctx context.Context, wanted map[string]string) (none struct{}, _ error) {
		ctx, cancel := context.WithTimeout(ctx, spreadTimeout)
		defer cancel()
		names := slices.Collect(maps.Keys(wanted))
		return none, s.changed.Until(ctx, func() bool { return maps.Equal(s.digests(names), wanted) })
	})
	return s
}

func (s *spreader) await(ctx context.Context, names []string) {
	if len(names) > 0 && len(s.link.Brokers()) > 1 {
		ctx, cancel := context.WithTimeout(ctx, spreadTimeout)
		defer cancel()
		haveUsers.AskAll(ctx, s.link, s.digests(names))
	}
}

func (s *spreader) digests(names []string) map[string]string {
	digests := map[string]string{}
	for _, name := range names {
		values := s.config.Current().Of(entity(name))
		sum := sha256.Sum256([]byte(sha256Key.Get(values) + "\n" + sha512Key.Get(values)))
		digests[name] = hex.EncodeToString(sum[:8])
	}
	return digests
}
