package config

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/klamm/klamm/internal/configkey"
	"github.com/klamm/klamm/internal/confignode"
	"github.com/klamm/klamm/kernel/refusal"
	"github.com/klamm/klamm/sdk"
)

// A Revision is one entry of the history.
type Revision struct {
	// Number counts the cluster's changes from 1. It may have gaps.
	Number          int64
	Time            time.Time
	Principal, Note string
	Entity          sdk.Entity
	Keys            []KeyChange

	record confignode.Record
}

// A KeyChange is what a [Revision] did to one key.
type KeyChange struct {
	Name string
	// Old and New are nil where the key was not set, and "[hidden]" for a secret.
	Old, New *string
}

// newRecord takes the config on both sides of a change, in the clear and as the node holds it.
func (l *Live) newRecord(c Change, before, after, old, content map[string]string) confignode.Record {
	kept := func(config, content map[string]string) map[string]string {
		values := map[string]string{}
		for name := range config {
			if values[name] = configkey.Hidden; l.Current().catalog.Restorable(c.Entity.Kind, name) {
				values[name] = content[name]
			}
		}
		return values
	}
	return confignode.Record{
		TimestampMs: l.now().UnixMilli(), Principal: c.Principal, Note: fmt.Sprintf("%.300s", c.Note), Entity: c.Entity,
		Old: kept(before, old), New: kept(after, content), Changed: changedKeys(before, after),
	}
}

func (l *Live) trimHistory(ctx context.Context, a *attachment) error {
	all, err := confignode.ListNumbered(ctx, a.session, confignode.History, confignode.HistoryPrefix)
	if err != nil {
		return err
	}
	return confignode.Remove(ctx, a.session, all[:max(0, len(all)-confignode.MaxHistory)])
}

// History returns the cluster's latest config changes, oldest first.
func (l *Live) History(ctx context.Context) ([]Revision, error) {
	a, err := l.attached()
	if err != nil {
		return nil, err
	}
	all, err := confignode.ListNumbered(ctx, a.session, confignode.History, confignode.HistoryPrefix)
	if err != nil {
		return nil, unavailable(err)
	}
	nodes, err := confignode.ReadNumbered(ctx, a.session, all)
	if err != nil {
		return nil, unavailable(err)
	}
	var history []Revision
	for _, n := range all {
		// A record is missing if it was trimmed meanwhile.
		if record, err := confignode.DecodeRecord(nodes[n.Path].Data); err == nil {
			history = append(history, newRevision(l.Current().catalog, n.N+1, record))
		}
	}
	return history, nil
}

func newRevision(c *configkey.Catalog, number int64, record confignode.Record) Revision {
	r := Revision{
		Number: number, Time: time.UnixMilli(record.TimestampMs),
		Principal: record.Principal, Note: record.Note, Entity: record.Entity, record: record,
	}
	for _, name := range record.Changed {
		value := func(config map[string]string) *string {
			text, set := config[name]
			if !set {
				return nil
			}
			if key, known := c.Lookup(r.Entity.Kind, name); !known || key.Secret() {
				text = configkey.Hidden
			}
			return &text
		}
		r.Keys = append(r.Keys, KeyChange{name, value(record.Old), value(record.New)})
	}
	return r
}

// Rollback gives the revision's entity the config that the revision left it with. It is a change
// like any other: it is validated, reviewed and recorded. Of c it uses all but Entity and Replace;
// c.Edits come on top of the restored config.
func (l *Live) Rollback(ctx context.Context, r Revision, c Change) error {
	c.Note = strings.TrimSpace(fmt.Sprintf("rollback to %d %s", r.Number, c.Note))
	return l.restore(ctx, r, r.record.New, c)
}

// Undo is like [Live.Rollback], but restores the config that the revision found.
func (l *Live) Undo(ctx context.Context, r Revision, c Change) error {
	c.Note = strings.TrimSpace(fmt.Sprintf("undo of %d %s", r.Number, c.Note))
	return l.restore(ctx, r, r.record.Old, c)
}

func (l *Live) restore(ctx context.Context, r Revision, content map[string]string, c Change) error {
	catalog, kind := l.Current().catalog, r.Entity.Kind
	content = clone(content)
	maps.DeleteFunc(content, func(name, value string) bool { return value == configkey.Hidden && !catalog.Restorable(kind, name) })
	config, faults := l.Current().sift(r.Entity, content)
	if names := slices.Sorted(maps.Keys(faults)); len(names) > 0 {
		return refusal.InvalidRequest.Because("the config of change %d cannot be restored: %s", r.Number, faults[names[0]])
	}
	// Every key is named, and Replace is not used, so that credentials and foreign keys stay.
	c.Entity, c.Replace, c.Edits = r.Entity, false, slices.Clone(c.Edits)
	prefixed := changedKeys(l.Current().Of(r.Entity).own, config) // The catalog lists no name with a listener's prefix.
	for _, name := range append(slices.Sorted(maps.Keys(catalog.Names[kind])), prefixed...) {
		if _, fixed := catalog.Changeable(r.Entity, name); fixed != nil || !catalog.Restorable(kind, name) || c.names(name) {
			continue
		}
		if value, set := config[name]; set {
			c.Edits = append(c.Edits, Edit{Set, name, value})
		} else {
			c.Edits = append(c.Edits, Edit{Op: Delete, Key: name})
		}
	}
	return l.Alter(ctx, c)
}
