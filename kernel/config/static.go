package config

import "github.com/klamm/klamm/internal/configlayer"

// Sources name where the settings of a starting broker come from, lowest precedence first.
type Sources struct {
	// Defaults take the place of the keys' own.
	Defaults map[string]string
	// File is the path of a server.properties, or empty.
	File string
	// Environ is as os.Environ returns it.
	Environ []string
	// Overrides have the form key=value.
	Overrides []string
}

// Static is the settings that a broker starts with, as text that has not been validated yet.
type Static struct{ sources configlayer.Static }

// Load reads the sources. [NewLive] validates what they hold.
func Load(src Sources) (*Static, error) {
	sources, err := configlayer.Load(src.Defaults, src.File, src.Environ, src.Overrides)
	if err != nil {
		return nil, err
	}
	return &Static{*sources}, nil
}

// FromMap returns settings that a program supplies itself.
func FromMap(values map[string]string) *Static {
	return &Static{configlayer.Static{Layers: []*configlayer.Layer{configlayer.FromMap("the given settings", values)}}}
}

// Get returns the text of the highest layer that has the name, whether or not the build declares it, or "".
func (s *Static) Get(name string) string {
	winner, _ := s.sources.Winner(name)
	return winner.Value
}

// Origins returns every name that is set, and where the value of [Static.Get] was written, such as "server.properties:12".
func (s *Static) Origins() map[string]string {
	origins := map[string]string{}
	for _, winner := range s.sources.Winners() {
		origins[winner.Name] = winner.Origin
	}
	return origins
}

// Under returns the texts of all names that have the prefix, by the rest of each name. They may be secrets.
func (s *Static) Under(prefix string) map[string]string { return s.sources.Under(prefix) }
