package site

import (
	"cmp"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/klamm/klamm/internal/configkey"
	"github.com/klamm/klamm/internal/configwire"
	"github.com/klamm/klamm/plugins/admin/web"
	"github.com/klamm/klamm/plugins/console/internal/client"
	"github.com/klamm/klamm/sdk"
)

func (s *site) addHistory() {
	addPage(s, place{path: "/history"}, page[listing[revision]]{look{"history", "Config history", "history"}, loadHistory})
	restoring := place{path: "/history/{number}/restore"}
	addPage(s, restoring, page[restoreView]{look{"config-restore", "Restore config", "history"}, loadRestore})
	addAction(s, restoring, action[restore, saved]{
		parse: confirmed[restore], do: restoreConfig,
		then: func(w http.ResponseWriter, r *request, result saved) error {
			return redirect(w, r, link(cmp.Or(configLink(result.Entity), "/history"), noticeField, "restored"))
		},
	})
}

type revision = configwire.Revision

var revisionColumns = columns[revision]{
	text: func(r revision) string {
		words := []string{r.Entity.String(), r.Principal, r.Note}
		for _, key := range r.Keys {
			words = append(words, key.Name)
		}
		return strings.Join(words, " ")
	},
	usual: "-number",
	sorts: map[string]func(a, b revision) int{
		"number":    by(func(r revision) int64 { return r.Number }),
		"entity":    by(func(r revision) string { return r.Entity.String() }),
		"principal": by(func(r revision) string { return r.Principal }),
	},
}

func loadHistory(r *request) (listing[revision], error) {
	history, err := r.kafka.History(r.Context())
	if kind := sdk.EntityKind(r.form.text("kind")); kind != "" {
		history = slices.DeleteFunc(history, func(c revision) bool { return c.Entity.Kind != kind || c.Entity.Name != r.form.text("name") })
	}
	rows := revisionColumns.list(r, history)
	return rows, cmp.Or(err, r.form.err)
}

// A restore asks for the config as a change left it or, with Undo, as it found it. Set comes on top.
type restore struct {
	Undo bool              `json:"undo,omitempty"`
	Set  map[string]string `json:"set,omitempty"`
}

type restoreView struct {
	Revision revision `json:"revision"`
	preview
	// Refusal says why the config can't be restored as asked.
	Refusal string  `json:"refusal,omitempty"`
	Restore restore `json:"-"`
}

// sinceRevision returns the change that the path names, and the later ones to its entity.
func (r *request) sinceRevision() ([]revision, error) {
	history, err := r.kafka.History(r.Context())
	if err != nil {
		return nil, err
	}
	number := r.Request.PathValue("number")
	at := slices.IndexFunc(history, func(c revision) bool { return fmt.Sprint(c.Number) == number })
	if at < 0 {
		return nil, web.Errorf(http.StatusNotFound, "the history has no change %.40q that you may see", number)
	}
	entity := history[at].Entity
	return slices.DeleteFunc(history[at:], func(c revision) bool { return c.Entity != entity }), nil
}

func loadRestore(r *request) (restoreView, error) {
	asked := restore{Undo: r.form.flag("undo"), Set: r.form.settings("set")}
	changes, err := r.sinceRevision()
	if err = cmp.Or(err, r.form.err); err != nil {
		return restoreView{}, err
	}
	v := restoreView{Revision: changes[0], Restore: asked}
	e := v.Revision.Entity
	if !asked.Undo {
		changes = changes[1:]
	}
	edit, settings := reversal(changes, asked.Set)
	if configLink(e) != "" {
		if settings, err = r.kafka.Config(r.Context(), e); err != nil {
			return restoreView{}, err
		}
	}
	warnings, err := r.kafka.Restore(r.Context(), e, configwire.Restore{Number: v.Revision.Number, Undo: asked.Undo, Set: asked.Set}, true)
	if e.Kind != sdk.BrokerEntity && dropHidden(&edit, settings) {
		warnings = append(warnings, "Credentials stay as they are: the history does not keep them.")
	}
	if v.preview = newPreview(r, e, settings, edit, warnings); err != nil {
		v.Refusal, v.Cleanup = err.Error(), nil
	}
	return v, nil
}

// reversal returns the edit that takes changes back, with more on top, and the keys' values after the last change.
func reversal(changes []revision, more map[string]string) (edit client.Edit, now []client.Setting) {
	first, last := map[string]*string{}, map[string]*string{}
	for _, c := range changes {
		for _, key := range c.Keys {
			if _, seen := first[key.Name]; !seen {
				first[key.Name] = key.Old
			}
			last[key.Name] = key.New
		}
	}
	for key, value := range more {
		first[key] = &value
	}
	edit.Set = map[string]string{}
	for key, old := range first {
		switch now = append(now, client.Setting{Name: key, Value: last[key], Own: true}); {
		case old != nil && (last[key] == nil || *old != *last[key] || *old == configkey.Hidden):
			edit.Set[key] = *old
		case old == nil && last[key] != nil:
			edit.Unset = append(edit.Unset, key)
		}
	}
	return edit, now
}

// dropHidden takes the secrets out of an edit, and reports whether it had any.
func dropHidden(edit *client.Edit, now []client.Setting) bool {
	before := len(edit.Set) + len(edit.Unset)
	maps.DeleteFunc(edit.Set, func(_, value string) bool { return value == configkey.Hidden })
	edit.Unset = slices.DeleteFunc(edit.Unset, func(key string) bool {
		s, _ := find(now, key)
		return s.Value != nil && *s.Value == configkey.Hidden
	})
	return len(edit.Set)+len(edit.Unset) < before
}

func restoreConfig(r *request, asked restore) (saved, error) {
	changes, err := r.sinceRevision()
	if err != nil {
		return saved{}, err
	}
	c := changes[0]
	warnings, err := r.kafka.Restore(r.Context(), c.Entity, configwire.Restore{Number: c.Number, Undo: asked.Undo, Set: asked.Set}, false)
	return saved{c.Entity, warnings}, err
}
