package users

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/internal/scramcred"
	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/kernel/config"
	"github.com/klamm/klamm/plugins/kafka/api"
	"github.com/klamm/klamm/sdk"
)

// alterTimeout bounds a request, which has no timeout of its own. Java's client gives up after 30 seconds.
const alterTimeout = 25 * time.Second

type service struct {
	config *config.Live
	spread *spreader
}

// Open serves the APIs, and has the first users made before the broker joins its cluster.
func Open(h *kernel.Host, table *api.Table) {
	s := service{h.Config(), newSpreader(h)}
	api.Serve(table, api.Spec{Needs: []api.Need{api.Cluster(kernel.Describe)}}, s.describe)
	api.Serve(table, api.Spec{Needs: []api.Need{api.Cluster(kernel.Alter)}}, s.alter)
	bootstrap(h, table)
}

func (s service) describe(c *api.Call, req *kmsg.DescribeUserSCRAMCredentialsRequest, resp *kmsg.DescribeUserSCRAMCredentialsResponse) api.Completion {
	denied := c.Authorize(api.Cluster(kernel.Describe), "")
	resp.ErrorCode, resp.ErrorMessage = api.Explain(denied)
	snapshot, times := s.config.Current(), map[string]int{}
	for _, user := range req.Users {
		times[user.Name]++
	}
	if len(req.Users) == 0 && denied == nil {
		for e := range snapshot.Quotas() {
			if e.Kind == sdk.UserEntity && len(credentials(snapshot, e.Name)) > 0 {
				times[e.Name] = 1
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(times)) {
		row, err := kmsg.DescribeUserSCRAMCredentialsResponseResult{User: name}, denied
		switch infos := credentials(snapshot, name); {
		case denied != nil:
		case times[name] > 1:
			err = api.Errorf(kerr.DuplicateResource, "Cannot describe SCRAM credentials for the same user twice in a single request: %.200s", name)
		case len(infos) == 0:
			err = api.Errorf(kerr.ResourceNotFound, "Attempt to describe a user credential that does not exist: %.200s", name)
		default:
			row.CredentialInfos = infos
		}
		row.ErrorCode, row.ErrorMessage = api.Explain(err)
		resp.Results = append(resp.Results, row)
	}
	return nil
}

func credentials(s *config.Snapshot, name string) (infos []kmsg.DescribeUserSCRAMCredentialsResponseResultCredentialInfo) {
	for _, m := range scramcred.Mechanisms() {
		if c, ok := Lookup(s, m, name); ok {
			infos = append(infos, kmsg.DescribeUserSCRAMCredentialsResponseResultCredentialInfo{Mechanism: m.Number(), Iterations: int32(c.Iterations)})
		}
	}
	return infos
}

// An alteration is all that a request asks for one user. It is made whole or not at all.
type alteration struct {
	edits []config.Edit
	err   error
}

func (a *alteration) add(e config.Edit, err error) {
	if err == nil && slices.ContainsFunc(a.edits, func(other config.Edit) bool { return other.Key == e.Key }) {
		err = api.Errorf(kerr.DuplicateResource, "A user credential cannot be altered twice in the same request")
	}
	if a.err = cmp.Or(a.err, err); a.err == nil {
		a.edits = append(a.edits, e)
	}
}

func (s service) alter(c *api.Call, req *kmsg.AlterUserSCRAMCredentialsRequest, resp *kmsg.AlterUserSCRAMCredentialsResponse) api.Completion {
	denied := c.Authorize(api.Cluster(kernel.Alter), "")
	users := map[string]*alteration{}
	of := func(name string) *alteration {
		if users[name] == nil {
			users[name] = &alteration{err: denied}
		}
		return users[name]
	}
	for _, d := range req.Deletions {
		of(d.Name).add(s.deletion(d))
	}
	for _, u := range req.Upsertions {
		of(u.Name).add(upsertion(u))
	}
	return func(ctx context.Context) {
		// A client that hangs up must not leave a change stored, and in the audit log as failed.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), alterTimeout)
		defer cancel()
		var changed []string
		for _, name := range slices.Sorted(maps.Keys(users)) {
			a := users[name]
			if a.err == nil {
				a.err = s.config.Alter(ctx, config.Change{Entity: entity(name), Principal: c.Principal, Note: "from " + c.Host, Edits: a.edits})
			}
			if a.err == nil {
				changed = append(changed, name)
			}
			row := kmsg.AlterUserSCRAMCredentialsResponseResult{User: name}
			row.ErrorCode, row.ErrorMessage = api.Explain(a.err)
			resp.Results = append(resp.Results, row)
		}
		s.spread.await(ctx, changed)
	}
}

func mechanismFor(name string, number int8) (Mechanism, error) {
	m, known := scramcred.Numbered(number)
	switch {
	case name == "":
		return m, api.Errorf(kerr.UnacceptableCredential, "Username must not be empty")
	case !known:
		return m, api.Errorf(kerr.UnsupportedSaslMechanism, "Unknown SCRAM mechanism")
	}
	return m, nil
}

func (s service) deletion(d kmsg.AlterUserSCRAMCredentialsRequestDeletion) (config.Edit, error) {
	m, err := mechanismFor(d.Name, d.Mechanism)
	if err == nil && !keyOf(m).IsSet(s.config.Current().Of(entity(d.Name))) {
		err = api.Errorf(kerr.ResourceNotFound, "Attempt to delete a user credential that does not exist")
	}
	return config.Edit{Op: config.Delete, Key: string(m)}, err
}

func upsertion(u kmsg.AlterUserSCRAMCredentialsRequestUpsertion) (e config.Edit, _ error) {
	m, err := mechanismFor(u.Name, u.Mechanism)
	switch {
	case err != nil:
		return e, err
	case u.Iterations < scramcred.MinIterations:
		return e, api.Errorf(kerr.UnacceptableCredential, "Too few iterations: the least is %d", scramcred.MinIterations)
	case u.Iterations > scramcred.MaxIterations:
		return e, api.Errorf(kerr.UnacceptableCredential, "Too many iterations: the most is %d", scramcred.MaxIterations)
	case len(u.Salt) == 0 || len(u.SaltedPassword) != m.Hash().Size():
		return e, api.Errorf(kerr.UnacceptableCredential, "%s needs a salt, and a salted password of %d bytes", m, m.Hash().Size())
	}
	c := m.Credential(scramcred.Salted{Salt: u.Salt, Password: u.SaltedPassword, Iterations: int(u.Iterations)})
	return config.Edit{Op: config.Set, Key: string(m), Value: c.Encode()}, nil
}
