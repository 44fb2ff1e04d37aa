package configkey

import (
	"slices"
	"strings"

	"github.com/klamm/klamm/sdk"
)

// ListenerPrefix starts a key that is meant for one listener: listener.name.internal.ssl.client.auth.
const ListenerPrefix = "listener.name."

// Under returns the definition of a key's name with a prefix.
func (d *Definition) Under(prefix string) *Definition {
	prefixed := *d
	prefixed.Name, prefixed.Prefixed, prefixed.PerListener = prefix+d.Name, true, false
	return &prefixed
}

// Lookup returns what a name stands for, with or without a listener's prefix.
func (c *Catalog) Lookup(kind sdk.EntityKind, name string) (Spelling, bool) {
	rest, prefixed := strings.CutPrefix(name, ListenerPrefix)
	if key, known := c.Names[kind][name]; known || !prefixed {
		return key, known
	}
	listener, bare, _ := strings.Cut(rest, ".")
	key, known := c.Names[kind][bare]
	if !known {
		mechanism, bare, _ := strings.Cut(bare, ".")
		key, known = c.Names[kind][bare]
		known = known && slices.Contains(key.Mechanisms, mechanism)
	}
	if !known || !key.PerListener || listener == "" || listener != strings.ToLower(listener) {
		return Spelling{}, false
	}
	return Spelling{key.Under(strings.TrimSuffix(name, key.Name)), 1}, true
}
