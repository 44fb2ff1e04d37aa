//go:build interop

package differential

import (
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
)

type quotaOp = kmsg.AlterClientQuotasRequestEntryOp

// alterQuota takes an entity such as "user=ann client-id", in which a type without a name means its default.
func alterQuota(entity string, ops ...quotaOp) *kmsg.AlterClientQuotasRequest {
	entry := kmsg.AlterClientQuotasRequestEntry{Ops: ops}
	for part := range strings.FieldsSeq(entity) {
		kind, name := splitConfig(part)
		entry.Entity = append(entry.Entity, kmsg.AlterClientQuotasRequestEntryEntity{Type: kind, Name: name})
	}
	return &kmsg.AlterClientQuotasRequest{Entries: []kmsg.AlterClientQuotasRequestEntry{entry}}
}

// describeQuotas takes a filter written as an entity, in which the name * matches any.
func describeQuotas(filter string, strict bool) *kmsg.DescribeClientQuotasRequest {
	request := &kmsg.DescribeClientQuotasRequest{Strict: strict}
	for part := range strings.FieldsSeq(filter) {
		kind, name := splitConfig(part)
		component := kmsg.DescribeClientQuotasRequestComponent{EntityType: kind, MatchType: kmsg.QuotasMatchTypeExact, Match: name}
		switch {
		case name == nil:
			component.MatchType = kmsg.QuotasMatchTypeDefault
		case *name == "*":
			component.MatchType, component.Match = kmsg.QuotasMatchTypeAny, nil
		}
		request.Components = append(request.Components, component)
	}
	return request
}

func quotaStories() []story {
	const produceRate, consumeRate = "producer_byte_rate", "consumer_byte_rate"
	return []story{
		{api: kmsg.DescribeClientQuotas, name: "filters", tell: func(s *session) {
			entities := []string{
				"user=ann client-id=app", "user=ann client-id", "user=ann", "user client-id=app", "user client-id", "user",
				"client-id=app", "client-id", "user=CN=a/b,~*%ü", "user=<default>",
			}
			for i, entity := range entities {
				s.must(alterQuota(entity, quotaOp{Key: produceRate, Value: 1e9 + float64(i)}))
			}
			s.settle()
			for _, filter := range []string{
				"", "user=ann", "user", "user=*", "client-id=app", "client-id=*", "user=* client-id", "user=ann client-id=*", "user=nobody",
				"team=a", "user=ann user=bob", "ip=* user=*",
			} {
				s.ask("loose "+filter, describeQuotas(filter, false))
				s.ask("strict "+filter, describeQuotas(filter, true))
			}
			for _, entity := range entities {
				s.must(alterQuota(entity, quotaOp{Key: produceRate, Remove: true}))
			}
			s.settle()
			s.ask("all removed", describeQuotas("", false))
		}},
		{api: kmsg.DescribeUserSCRAMCredentials, name: "none", tell: func(s *session) {
			s.ask("all", &kmsg.DescribeUserSCRAMCredentialsRequest{})
			s.ask("one", &kmsg.DescribeUserSCRAMCredentialsRequest{Users: []kmsg.DescribeUserSCRAMCredentialsRequestUser{{Name: "ann"}}})
		}},
		{api: kmsg.AlterClientQuotas, name: "changes", tell: func(s *session) {
			const app = "client-id=app"
			good := []quotaOp{{Key: produceRate, Value: 1024}, {Key: consumeRate, Value: 2048}, {Key: "request_percentage", Value: 12.5}}
			s.ask("good", alterQuota(app, good...))
			s.ask("unknown key", alterQuota(app, quotaOp{Key: produceRate, Value: 5}, quotaOp{Key: "no_such", Value: 1}))
			s.ask("zero", alterQuota(app, quotaOp{Key: produceRate}))
			s.ask("negative", alterQuota(app, quotaOp{Key: produceRate, Value: -1}))
			s.ask("half a byte", alterQuota(app, quotaOp{Key: produceRate, Value: 1.5}))
			s.ask("a key twice", alterQuota(app, good[0], good[0]))
			for _, entity := range []string{"", "team=a", "client-id="} {
				s.ask("entity "+entity, alterQuota(entity, good[0]))
			}
			dry := alterQuota(app, quotaOp{Key: produceRate, Value: 7})
			dry.ValidateOnly = true
			s.ask("validate only", dry)
			s.ask("remove one", alterQuota(app, quotaOp{Key: consumeRate, Remove: true}))
			s.settle()
			s.ask("in force", describeQuotas("", false))

			s.ask("a type twice", alterQuota("user=ann user=bob", good[0]))

			removals := slices.Clone(good)
			for i := range removals {
				removals[i].Remove = true
			}
			s.ask("remove all", alterQuota(app, removals...))
			s.must(alterQuota("user=bob", removals...))
			s.settle()
		}},
	}
}
