package configs

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/klamm/klamm/internal/clientflags"
	"github.com/klamm/klamm/internal/configwire"
	"github.com/klamm/klamm/internal/human"
	"github.com/klamm/klamm/internal/suggest"
	"github.com/klamm/klamm/sdk"
)

// explain prints every layer's value of a key, the winner first. Against Kafka it has the layers
// but not their origins or history.
func (s *session) explain(ctx context.Context, t target, key string) error {
	if t.isQuota() {
		return s.explainQuota(ctx, t, key)
	}
	p := t[0]
	entity := sdk.Entity{Kind: sdk.EntityKind(p.singular()), Name: *p.name}
	resources, err := s.fetch(ctx, p, []string{*p.name}, true)
	if err != nil {
		return err
	}
	var rows []row
	for _, r := range resources {
		if err := clientflags.Error(r.ErrorCode, r.ErrorMessage); err != nil {
			return fmt.Errorf("describe %s: %w", entity, err)
		}
		rows = r.Configs
	}
	var names []string
	for _, r := range rows {
		names = append(names, r.Name)
	}
	at := slices.Index(names, key)
	if at < 0 {
		at = slices.IndexFunc(rows, func(r row) bool { return inherits(r, key) })
	}
	if at < 0 {
		return fmt.Errorf("%s has no key %q%s", entity, key, suggest.Hint(key, slices.Values(names)))
	}
	history, _ := s.revisions(ctx) // It only adds to the layers, and Kafka has none.
	s.printLayers(entity, rows[at], history)
	return nil
}

// inherits reports whether a topic's key has that name on a broker.
func inherits(r row, brokerKey string) bool {
	for _, synonym := range r.ConfigSynonyms {
		if synonym.Name == brokerKey {
			return true
		}
	}
	return "log."+r.Name == brokerKey
}

func (s *session) printLayers(entity sdk.Entity, r row, history []configwire.Revision) {
	show := func(value *string) string {
		if r.IsSensitive {
			return "[hidden]"
		}
		return text(value)
	}
	// A broker key in one unit has no value of its own while the key in another unit is in force.
	winner := r.Name + "=" + show(r.Value)
	if entity.Kind == sdk.BrokerEntity && len(r.ConfigSynonyms) > 0 {
		winner = r.ConfigSynonyms[0].Name + "=" + show(r.ConfigSynonyms[0].Value)
	}
	s.printf("For %s, %s is in force.\n", entity, winner)
	if r.Documentation != nil {
		s.printf("%s\n", human.Text(*r.Documentation))
	}
	explained := entryOf(r)
	table := tabwriter.NewWriter(s.out, 0, 0, 2, ' ', 0)
	for i, layer := range r.ConfigSynonyms {
		origin, _ := configwire.Get[configwire.Origin](&layer.UnknownTags)
		line := fmt.Sprintf("%s\t%s=%s\t%s\t%s", marker(i == 0), layer.Name, show(layer.Value), layer.Source, human.Text(string(origin)))
		if change := lastChange(history, layer.Source, entity, layer.Name); change != nil {
			line += fmt.Sprintf(" by %s at %s (change %d)", human.Text(change.Principal), change.Time.Format(time.RFC3339), change.Number)
			e := &explained.Synonyms[i]
			e.Change, e.ChangedBy, e.ChangedAt = change.Number, change.Principal, change.Time
		}
		fmt.Fprintln(table, line)
	}
	table.Flush()
	s.result = explained
}

func marker(wins bool) string {
	if wins {
		return "*"
	}
	return " "
}

// explainQuota walks the levels that apply to the entity, in Kafka's order of precedence.
func (s *session) explainQuota(ctx context.Context, t target, key string) error {
	// variants returns the part as named, then as its type's default.
	variants := func(kind string) (parts []part) {
		if p := t.find(kind); p != nil && *p.name != "" {
			parts = append(parts, *p)
		}
		return append(parts, part{kind, new("")})
	}
	var levels []target
	if t[0].kind == ips {
		for _, ip := range variants(ips) {
			levels = append(levels, target{ip})
		}
	} else {
		for _, user := range variants(users) {
			for _, client := range variants(clients) {
				levels = append(levels, target{user, client})
			}
			levels = append(levels, target{user})
		}
		for _, client := range variants(clients) {
			levels = append(levels, target{client})
		}
	}

	var layers strings.Builder
	table := tabwriter.NewWriter(&layers, 0, 0, 2, ' ', 0)
	winner := "no " + human.Text(key)
	found := false
	explained := entry{Name: key}
	for _, level := range levels {
		quotas, err := s.quotas(ctx, level)
		if err != nil {
			return err
		}
		value, set := quotas[level.quotaWords()].values[key]
		pair := "not set"
		if set {
			pair = key + "=" + javaDouble(value)
			explained.Synonyms = append(explained.Synonyms, entry{Name: key, Value: plain(value), Source: level.quotaWords()})
		}
		fmt.Fprintf(table, "%s\t%s\t%s\n", marker(set && !found), pair, level.quotaWords())
		if set && !found {
			winner, found, explained.Value = pair, true, plain(value)
		}
	}
	table.Flush()
	s.result = explained
	s.printf("For %s, %s is in force.\n%s", t.quotaWords(), winner, layers.String())
	return nil
}
