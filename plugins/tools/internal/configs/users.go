package configs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/internal/clientflags"
	"github.com/klamm/klamm/internal/human"
	"github.com/klamm/klamm/internal/scramcred"
)

func isCredential(key string) bool {
	return slices.Contains(scramcred.Mechanisms(), scramcred.Mechanism(key))
}

func (e edits) keys() []string { return append(slices.Sorted(maps.Keys(e.set)), e.remove...) }

// hasCredentials reports whether the target's entities can have SCRAM credentials.
func (t target) hasCredentials() bool {
	return len(t) == 1 && t[0].kind == users && (t[0].name == nil || *t[0].name != "")
}

func (s *session) describeCredentials(ctx context.Context, t target) error {
	req := kmsg.NewPtrDescribeUserSCRAMCredentialsRequest()
	if name := t[0].name; name != nil {
		req.Users = append(req.Users, kmsg.DescribeUserSCRAMCredentialsRequestUser{Name: *name})
	}
	resp, err := req.RequestWith(ctx, s.client)
	if err == nil {
		err = clientflags.Error(resp.ErrorCode, resp.ErrorMessage)
	}
	if err != nil {
		return fmt.Errorf("describe SCRAM credentials: %w", err)
	}
	slices.SortFunc(resp.Results, func(a, b kmsg.DescribeUserSCRAMCredentialsResponseResult) int { return cmp.Compare(a.User, b.User) })
	for _, user := range resp.Results {
		if err := clientflags.Error(user.ErrorCode, user.ErrorMessage); errors.Is(err, kerr.ResourceNotFound) {
			continue
		} else if err != nil {
			return fmt.Errorf("describe the SCRAM credentials of %q: %w", user.User, err)
		}
		var pairs []string
		var entries []entry
		for _, info := range user.CredentialInfos {
			m, _ := scramcred.Numbered(info.Mechanism)
			pairs = append(pairs, fmt.Sprintf("%s=iterations=%d", m, info.Iterations))
			entries = append(entries, entry{Name: string(m), Value: new(fmt.Sprint("iterations=", info.Iterations))})
		}
		s.collect(target{{users, &user.User}}, entries)
		slices.Sort(pairs)
		s.printf("SCRAM credential configs for user-principal '%s' are %s\n", human.Text(user.User), strings.Join(pairs, ", "))
	}
	return nil
}

// alterCredentials salts the passwords here, so that no broker sees them.
func (s *session) alterCredentials(ctx context.Context, t target, e edits) error {
	switch {
	case !t.hasCredentials():
		return errors.New("only one user, with a name and without a client, can have SCRAM credentials")
	case slices.ContainsFunc(e.keys(), func(key string) bool { return !isCredential(key) }):
		return errors.New("change SCRAM credentials and quotas in separate commands")
	}
	user := *t[0].name
	// Kafka's controller takes only one of a user's credentials in a request.
	var requests []*kmsg.AlterUserSCRAMCredentialsRequest
	for _, key := range slices.Sorted(maps.Keys(e.set)) {
		fields := strings.TrimSuffix(strings.TrimPrefix(strings.TrimSpace(e.set[key]), "["), "]")
		specs, err := scramcred.ParseSpecs(key + "=[" + fields + "]")
		if err != nil || len(specs) != 1 || specs[0].Name != "" {
			return fmt.Errorf("write the credential as %s=[password=secret] or %[1]s=[iterations=8192,password=secret], with %d to %d iterations, "+
				`and a password that has "," in quotes`, key, scramcred.MinIterations, scramcred.MaxIterations)
		}
		spec := specs[0]
		requests = append(requests, &kmsg.AlterUserSCRAMCredentialsRequest{Upsertions: []kmsg.AlterUserSCRAMCredentialsRequestUpsertion{{
			Name: user, Mechanism: spec.Mechanism.Number(), Iterations: int32(spec.Iterations), Salt: spec.Salt, SaltedPassword: spec.Password,
		}}})
	}
	for _, key := range e.remove {
		requests = append(requests, &kmsg.AlterUserSCRAMCredentialsRequest{Deletions: []kmsg.AlterUserSCRAMCredentialsRequestDeletion{{
			Name: user, Mechanism: scramcred.Mechanism(key).Number(),
		}}})
	}
	// One that fails doesn't stop the next: a user who is to be locked out may have only the second credential.
	var failure error
	for i, req := range requests {
		resp, err := req.RequestWith(ctx, s.client)
		if err == nil && len(resp.Results) > 0 {
			err = clientflags.Error(resp.Results[0].ErrorCode, resp.Results[0].ErrorMessage)
		}
		if err != nil {
			failure = errors.Join(failure, fmt.Errorf("alter %s: %w", e.keys()[i], err))
		}
	}
	return failure
}
