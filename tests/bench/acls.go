package main

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/internal/realkafka"
)

const otherACLs = 10_000

// costOfACLs runs a load in turn on a broker without an authorizer, and on one with many ACLs where the client is
// no super user. Neither syncs, which would hide the cost.
func costOfACLs(work string, l load) step {
	return func(ctx context.Context, t *trial) error {
		var pair [2]*cluster
		for i, settings := range [][]string{nil, {"authorizer.class.name=" + realkafka.StandardAuthorizer, "allow.everyone.if.no.acl.found=true"}} {
			c, err := t.prepare(ctx, filepath.Join(t.dir, fmt.Sprint(t.scenario, i)), 1)
			if err != nil {
				return err
			}
			defer c.kill()
			t.cluster, pair[i] = c, c
			if err := c.brokers[0].Configure(append(settings, t.syncKey+"="+t.syncOff)...); err != nil {
				return err
			}
			if err := c.start(ctx); err != nil {
				return err
			}
			if settings != nil {
				err = createACLs(ctx, c.anyAddr())
			}
			if err == nil && !t.quick {
				err = t.warm(ctx, l)
			}
			if err != nil {
				return err
			}
		}
		for n := range t.rounds {
			var rates [2]float64
			for _, i := range []int{n % 2, 1 - n%2} {
				t.cluster = pair[i]
				r, err := l(ctx, t)
				if err != nil {
					return err
				}
				rates[i] = float64(r.requests) / r.elapsed.Seconds()
				t.recordRound(work+[]string{": no authorizer", ": 10,000 ACLs"}[i], goals{}, r)
			}
			t.record(measure{work: work + ": cost of ACLs", unit: "% of throughput", bar: under(3)}, 100*(1-rates[1]/rates[0]))
		}
		return nil
	}
}

// createACLs makes every check weigh a wildcard and a prefix, among thousands of patterns with names like the topics'.
func createACLs(ctx context.Context, addr string) error {
	rule := func(kind kmsg.ACLResourcePatternType, name, principal string, op kmsg.ACLOperation) kmsg.CreateACLsRequestCreation {
		return kmsg.CreateACLsRequestCreation{
			ResourceType: kmsg.ACLResourceTypeTopic, ResourcePatternType: kind, ResourceName: name,
			Principal: principal, Host: "*", Operation: op, PermissionType: kmsg.ACLPermissionTypeAllow,
		}
	}
	const literal, prefixed = kmsg.ACLResourcePatternTypeLiteral, kmsg.ACLResourcePatternTypePrefixed
	all := []kmsg.CreateACLsRequestCreation{
		rule(prefixed, "bench", "User:ANONYMOUS", kmsg.ACLOperationAll), rule(literal, "*", "User:*", kmsg.ACLOperationDescribe),
	}
	for i := range otherACLs / 2 {
		name, user := fmt.Sprint("bench", i), fmt.Sprint("User:app", i)
		all = append(all, rule(literal, name, user, kmsg.ACLOperationRead), rule(prefixed, name, user, kmsg.ACLOperationWrite))
	}
	for some := range slices.Chunk(all, 2000) {
		response, err := ask[*kmsg.CreateACLsResponse](ctx, addr, &kmsg.CreateACLsRequest{Version: 3, Creations: some})
		if err != nil {
			return err
		}
		if slices.ContainsFunc(response.Results, func(r kmsg.CreateACLsResponseResult) bool { return r.ErrorCode != 0 }) {
			return wrongAnswer(response)
		}
	}
	return nil
}
