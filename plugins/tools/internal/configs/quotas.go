package configs

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/internal/clientflags"
	"github.com/klamm/klamm/internal/human"
	"github.com/klamm/klamm/plugins/tools/internal/render"
)

// quotaType returns how quota requests name the part's type.
func (p part) quotaType() string {
	if p.kind == clients {
		return "client-id"
	}
	return p.singular()
}

type quotas struct {
	entity target
	values map[string]float64
}

// quotas returns the quotas of the target's entities, by Kafka's words for each entity.
func (s *session) quotas(ctx context.Context, t target) (map[string]quotas, error) {
	req := kmsg.NewPtrDescribeClientQuotasRequest()
	req.Strict = true
	for _, p := range t {
		c := kmsg.NewDescribeClientQuotasRequestComponent()
		switch c.EntityType = p.quotaType(); {
		case p.name == nil:
			c.MatchType = kmsg.QuotasMatchTypeAny
		case *p.name == "":
			c.MatchType = kmsg.QuotasMatchTypeDefault
		default:
			c.MatchType, c.Match = kmsg.QuotasMatchTypeExact, p.name
		}
		req.Components = append(req.Components, c)
	}
	resp, err := req.RequestWith(ctx, s.client)
	if err == nil {
		err = clientflags.Error(resp.ErrorCode, resp.ErrorMessage)
	}
	if err != nil {
		return nil, fmt.Errorf("describe quotas: %w", err)
	}
	found := map[string]quotas{}
	for _, entry := range resp.Entries {
		var entity target
		for _, component := range entry.Entity {
			entity = append(entity, part{strings.TrimSuffix(component.Type, "-id") + "s", cmp.Or(component.Name, new(""))})
		}
		values := map[string]float64{}
		for _, v := range entry.Values {
			values[v.Key] = v.Value
		}
		found[entity.quotaWords()] = quotas{entity, values}
	}
	return found, nil
}

// quotaWords names one entity as kafka-configs.sh does.
func (t target) quotaWords() string {
	var words []string
	for _, kind := range []string{users, clients, ips} {
		p := t.find(kind)
		if p == nil {
			continue
		}
		noun := strings.Replace(p.quotaType(), "user", "user-principal", 1)
		if *p.name == "" {
			words = append(words, "the default "+noun)
		} else {
			words = append(words, fmt.Sprintf("%s '%s'", noun, human.Text(*p.name)))
		}
	}
	return strings.Join(words, ", ")
}

func (s *session) describeQuotas(ctx context.Context, t target) error {
	quotas, err := s.quotas(ctx, t)
	for _, entity := range slices.Sorted(maps.Keys(quotas)) {
		var pairs []string
		var entries []entry
		values := quotas[entity].values
		for _, key := range slices.Sorted(maps.Keys(values)) {
			pairs = append(pairs, key+"="+javaDouble(values[key]))
			entries = append(entries, entry{Name: key, Value: plain(values[key])})
		}
		s.collect(quotas[entity].entity, entries)
		s.printf("Quota configs for %s are %s\n", entity, strings.Join(pairs, ", "))
	}
	return err
}

func javaDouble(f float64) string { return string(render.Float(nil, f, 64)) }

func plain(f float64) *string { return new(strconv.FormatFloat(f, 'f', -1, 64)) }

func (s *session) alterQuotas(ctx context.Context, t target, e edits) error {
	entry := kmsg.NewAlterClientQuotasRequestEntry()
	for _, p := range t {
		component := kmsg.AlterClientQuotasRequestEntryEntity{Type: p.quotaType()}
		if *p.name != "" {
			component.Name = p.name
		}
		entry.Entity = append(entry.Entity, component)
	}
	for _, key := range slices.Sorted(maps.Keys(e.set)) {
		value, err := strconv.ParseFloat(strings.TrimSpace(e.set[key]), 64)
		if err != nil {
			return fmt.Errorf("the value of %q is not a number; %s take quotas, such as producer_byte_rate=1048576, and users also SCRAM-SHA-256 and SCRAM-SHA-512", key, t[0].kind)
		}
		entry.Ops = append(entry.Ops, kmsg.AlterClientQuotasRequestEntryOp{Key: key, Value: value})
	}
	for _, key := range e.remove {
		entry.Ops = append(entry.Ops, kmsg.AlterClientQuotasRequestEntryOp{Key: key, Remove: true})
	}
	req := kmsg.NewPtrAlterClientQuotasRequest()
	req.Entries = append(req.Entries, entry)
	resp, err := req.RequestWith(ctx, s.client)
	if err != nil {
		return fmt.Errorf("alter quotas: %w", err)
	}
	for _, result := range resp.Entries {
		err = cmp.Or(err, clientflags.Error(result.ErrorCode, result.ErrorMessage))
	}
	return err
}
