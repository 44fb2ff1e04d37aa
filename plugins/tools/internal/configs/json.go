package configs

import (
	"time"

	"github.com/klamm/klamm/internal/configwire"
)

// A report is an entity's config as --json prints it.
type report struct {
	// Entity has the name under each of its types, and "" for a default.
	Entity  map[string]string `json:"entity"`
	Configs []entry           `json:"configs"`
}

// An entry has no value if it is a secret. Its synonyms are the layers, the winner first.
type entry struct {
	Name      string    `json:"name"`
	Value     *string   `json:"value"`
	Source    string    `json:"source,omitempty"`
	Origin    string    `json:"origin,omitempty"`
	Change    int64     `json:"change,omitempty"`
	ChangedBy string    `json:"changed_by,omitempty"`
	ChangedAt time.Time `json:"changed_at,omitzero"`
	Sensitive bool      `json:"sensitive,omitempty"`
	Synonyms  []entry   `json:"synonyms,omitempty"`
}

func (t target) entity() map[string]string {
	names := map[string]string{}
	for _, p := range t {
		names[p.singular()] = *p.name
	}
	return names
}

func entryOf(r row) entry {
	e := entry{Name: r.Name, Value: r.Value, Source: sourceName(r.Source), Sensitive: r.IsSensitive}
	for _, layer := range r.ConfigSynonyms {
		origin, _ := configwire.Get[configwire.Origin](&layer.UnknownTags)
		e.Synonyms = append(e.Synonyms, entry{Name: layer.Name, Value: layer.Value, Source: sourceName(layer.Source), Origin: string(origin)})
	}
	return e
}

// collect adds to what --describe has found.
func (s *session) collect(t target, configs []entry) {
	s.described = append(s.described, report{t.entity(), append([]entry{}, configs...)})
}
