package quotas

import (
	"cmp"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/kernel/refusal"
	"github.com/klamm/klamm/plugins/kafka/api"
	"github.com/klamm/klamm/plugins/quotas/internal/rules"
	"github.com/klamm/klamm/sdk"
)

func (s service) describe(c *api.Call, req *kmsg.DescribeClientQuotasRequest, resp *kmsg.DescribeClientQuotasResponse) api.Completion {
	if err := cmp.Or(c.Authorize(api.Cluster(kernel.DescribeConfigs), ""), checkFilter(req.Components)); err != nil {
		resp.ErrorCode, resp.ErrorMessage = api.Explain(err)
		return nil
	}
	resp.Entries = []kmsg.DescribeClientQuotasResponseEntry{} // Null would mean an error.
	all := maps.Collect(s.config.Current().Quotas())
	for _, e := range slices.SortedFunc(maps.Keys(all), compareEntities) {
		p := partsOf(e)
		if !isClient(e) || !p.match(req) {
			continue
		}
		entry := kmsg.DescribeClientQuotasResponseEntry{Entity: p.describe()}
		for _, key := range rules.Keys() {
			if key.IsSet(all[e]) {
				entry.Values = append(entry.Values, kmsg.DescribeClientQuotasResponseEntryValue{Key: key.Name(), Value: key.Get(all[e])})
			}
		}
		// A user may have nothing but credentials.
		if len(entry.Values) > 0 {
			resp.Entries = append(resp.Entries, entry)
		}
	}
	return nil
}

func compareEntities(a, b sdk.Entity) int {
	return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Name, b.Name), cmp.Compare(a.Client, b.Client))
}

func checkFilter(components []kmsg.DescribeClientQuotasRequestComponent) error {
	seen := map[string]bool{}
	for _, c := range components {
		switch {
		case c.EntityType == "":
			return refusal.InvalidRequest.Because("Unexpected empty filter component entity type")
		case c.EntityType != userType && c.EntityType != clientType && c.EntityType != ipType:
			return api.Errorf(kerr.UnsupportedVersion, "Unsupported entity type %q: use user or client-id", c.EntityType)
		case seen[c.EntityType]:
			return refusal.InvalidRequest.Because("Entity type %s cannot appear more than once in the filter", c.EntityType)
		case c.MatchType < kmsg.QuotasMatchTypeExact || c.MatchType > kmsg.QuotasMatchTypeAny:
			return refusal.InvalidRequest.Because("Unknown match type %d", c.MatchType)
		case (c.MatchType == kmsg.QuotasMatchTypeExact) != (c.Match != nil):
			return refusal.InvalidRequest.Because("A filter names an entity if, and only if, it asks for an exact match")
		}
		seen[c.EntityType] = true
	}
	if seen[ipType] && len(seen) > 1 {
		return refusal.InvalidRequest.Because("An IP filter can't be combined with user or client-id")
	}
	return nil
}

func (p parts) match(filter *kmsg.DescribeClientQuotasRequest) bool {
	for _, c := range filter.Components {
		name, ok := p[c.EntityType]
		if !ok ||
			c.MatchType == kmsg.QuotasMatchTypeExact && (name == "" || name != *c.Match) ||
			c.MatchType == kmsg.QuotasMatchTypeDefault && name != "" {
			return false
		}
	}
	return !filter.Strict || len(p) == len(filter.Components)
}

func (p parts) describe() (entity []kmsg.DescribeClientQuotasResponseEntryEntity) {
	for _, kind := range slices.Sorted(maps.Keys(p)) {
		part := kmsg.DescribeClientQuotasResponseEntryEntity{Type: kind}
		if name := p[kind]; name != "" {
			part.Name = &name
		}
		entity = append(entity, part)
	}
	return entity
}
