package guard

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/klamm/klamm/coordination"
	"github.com/klamm/klamm/internal/configkey"
	"github.com/klamm/klamm/internal/confignode"
	"github.com/klamm/klamm/internal/kafkakeys"
	"github.com/klamm/klamm/kernel/config"
	"github.com/klamm/klamm/sdk"
)

// readStored keeps this broker's dynamic config as the tree has it, with what the broker will find no use for.
func (s *Set) readStored(ctx context.Context, session coordination.Session) error {
	node, err := session.Get(ctx, confignode.Path(sdk.Entity{Kind: sdk.BrokerEntity, Name: strconv.Itoa(int(s.host.ID()))}))
	if errors.Is(err, coordination.ErrNoNode) {
		return nil
	}
	s.stored, _ = confignode.Decode(node.Data) // The kernel reports a node that is unreadable.
	return err
}

// checkStored refuses to run without a security setting that is stored for a listener. Kafka, which may have written it,
// keeps more of them there than Klamm does, and a secret is lost without its password.encoder.secret.
func (s *Set) checkStored(entries []config.Entry) error {
	for _, name := range slices.Sorted(maps.Keys(s.stored)) {
		value := s.stored[name]
		inForce := func(e config.Entry) bool {
			return e.Name == name && (e.Secret || e.Value != nil && *e.Value == value || e.Source == config.SourceDynamicBroker)
		}
		if s.owner(name) != nil && kafkakeys.AsksForSecurity(name, value) && !slices.ContainsFunc(entries, inForce) {
			return fmt.Errorf("this broker's dynamic config has %s, which it cannot use from there, and will not run without: "+
				"set it in the config file too, or if it is a secret, set the password.encoder.secret that encrypted it", configkey.Shown(name))
		}
	}
	return nil
}
