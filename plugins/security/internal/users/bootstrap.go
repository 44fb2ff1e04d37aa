package users

import (
	"context"
	"errors"
	"fmt"
	"net/url"

	"github.com/klamm/klamm/coordination"
	"github.com/klamm/klamm/internal/confignode"
	"github.com/klamm/klamm/internal/scramcred"
	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/kernel/config"
	"github.com/klamm/klamm/plugins/kafka/api"
)

// bootstrapped has an empty node for each credential that a broker's settings have ever named.
const bootstrapped = "/klamm/scram-bootstrap"

var firstUsers = config.Password("scram.bootstrap.users", "",
	"SCRAM users to make before the broker serves: SCRAM-SHA-512=[name=admin,password=secret], with commas between. "+
		"Each is made once in a cluster's life, so a later change or deletion stands.",
	config.Check(func(text string) error { _, err := parseFirstUsers(text); return err }))

func parseFirstUsers(text string) ([]scramcred.Spec, error) {
	specs, err := scramcred.ParseSpecs(text)
	for _, s := range specs {
		if s.Name == "" {
			return nil, errors.New("each user needs a name, as in SCRAM-SHA-512=[name=admin,password=secret]")
		}
	}
	return specs, err
}

// bootstrap runs before the broker reads its dynamic config, so the users are there for its first connection,
// even one from another broker.
func bootstrap(h *kernel.Host, table *api.Table) {
	specs, _ := parseFirstUsers(firstUsers.Get(h.Config().Current().Broker()))
	load := func(ctx context.Context, s coordination.Session) error {
		for _, spec := range specs {
			made, err := makeOnce(ctx, s, spec)
			for errors.Is(err, coordination.ErrNodeExists) || errors.Is(err, coordination.ErrBadVersion) {
				made, err = makeOnce(ctx, s, spec) // Brokers that start together race.
			}
			if err != nil {
				return fmt.Errorf("%s: make the user %q: %w", firstUsers.Name(), spec.Name, err)
			}
			if made {
				table.Audit(api.Event{Action: firstUsers.Name(), Resource: Resource, Name: spec.Name, Detail: "set " + string(spec.Mechanism)})
			}
		}
		return nil
	}
	h.FollowTree(load, func(context.Context, coordination.Session) error { return nil })
}

// makeOnce stores a credential and its mark in one commit. A credential that is there already stays.
func makeOnce(ctx context.Context, s coordination.Session, spec scramcred.Spec) (made bool, _ error) {
	user, key := entity(spec.Name), string(spec.Mechanism)
	mark, path := bootstrapped+"/"+key+":"+url.QueryEscape(spec.Name), confignode.Path(user)
	if err := coordination.EnsurePath(ctx, s, append(confignode.Folders(), bootstrapped)...); err != nil {
		return false, err
	}
	nodes, err := coordination.GetAll(ctx, s, []string{mark, path})
	if _, marked := nodes[mark]; err != nil || marked {
		return false, err
	}
	node, exists := nodes[path]
	content, err := confignode.Decode(node.Data)
	if err != nil {
		return false, fmt.Errorf("%s: %w", path, err)
	}
	ops := []coordination.Op{coordination.Create(mark, nil)}
	if made = content[key] == ""; made {
		content[key] = spec.Mechanism.Credential(spec.Salted).Encode()
		write := coordination.Create(path, confignode.Encode(content))
		if exists {
			write = coordination.Set(path, write.Data, node.Version)
		}
		ops = append(ops, write, coordination.CreateSequential(confignode.Changes+"/"+confignode.ChangePrefix, confignode.EncodeNotification(user)))
	}
	_, err = s.Commit(ctx, ops...)
	return made, err
}
