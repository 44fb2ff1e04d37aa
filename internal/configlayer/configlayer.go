// Package configlayer keeps each source of settings in a koanf instance of its own, and remembers
// where each value was written.
package configlayer

import (
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/knadh/koanf/providers/confmap"
	"github.com/knadh/koanf/v2"

	"github.com/klamm/klamm/internal/kafkakeys"
	"github.com/klamm/klamm/internal/properties"
)

const maxFileBytes = 4 << 20

// Static is the settings that a broker starts with, as text that has not been validated yet.
type Static struct {
	Layers   []*Layer // highest first
	Warnings []string
}

// A Layer is one source's values, with where each was written.
type Layer struct {
	values  *koanf.Koanf
	Origins map[string]string
}

// A Setting is a value on its way into a layer.
type Setting struct{ Name, Value, Origin string }

// newLayer keeps the last value of a name.
func newLayer(settings []Setting) *Layer {
	// Kafka has max.connections beside max.connections.per.ip, so dots must not nest.
	l := &Layer{values: koanf.New("\x00"), Origins: map[string]string{}}
	values := map[string]any{}
	for _, s := range settings {
		values[s.Name], l.Origins[s.Name] = s.Value, s.Origin
	}
	_ = l.values.Load(confmap.Provider(values, ""), nil) // Loading a map cannot fail.
	return l
}

// FromMap returns a layer whose values all have one origin.
func FromMap(origin string, values map[string]string) *Layer {
	var settings []Setting
	for name, value := range values {
		settings = append(settings, Setting{name, value, origin})
	}
	return newLayer(settings)
}

// Get returns the value of a name.
func (l *Layer) Get(name string) (string, bool) {
	value, ok := l.values.Get(name).(string)
	return value, ok
}

// Load reads defaults, a file, which may be "", the environment and key=value pairs, each hiding the one before.
func Load(defaults map[string]string, file string, environ, pairs []string) (*Static, error) {
	var overrides []Setting
	for _, o := range pairs {
		name, value, ok := strings.Cut(o, "=")
		if !ok || strings.TrimSpace(name) == "" {
			return nil, fmt.Errorf("--override %q: write it as key=value", o)
		}
		overrides = append(overrides, Setting{strings.TrimSpace(name), tidy(value), "--override"})
	}
	s := &Static{Layers: []*Layer{newLayer(overrides), environment(environ)}}
	if file != "" {
		if err := s.addFile(file); err != nil {
			return nil, fmt.Errorf("read the config file: %w", err)
		}
	}
	if len(defaults) > 0 {
		s.Layers = append(s.Layers, FromMap("the defaults for this machine", defaults))
	}
	return s, nil
}

func environment(environ []string) *Layer {
	var settings []Setting
	ranks := map[string]int{}
	for _, pair := range environ {
		variable, value, _ := strings.Cut(pair, "=")
		if name, rank := kafkakeys.FromEnvironment(variable, value); name != "" && rank >= ranks[name] {
			ranks[name] = rank
			settings = append(settings, Setting{name, tidy(value), "environment variable " + variable})
		}
	}
	return newLayer(settings)
}

func (s *Static) addFile(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxFileBytes+1))
	if err != nil {
		return err
	}
	if len(data) > maxFileBytes {
		return fmt.Errorf("%s is larger than %d MiB; is it a server.properties?", path, maxFileBytes>>20)
	}
	entries, err := properties.Parse(data)
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	var settings []Setting
	for _, e := range entries {
		origin := fmt.Sprintf("%s:%d", path, e.Line)
		if strings.ContainsRune(e.Key, 0) {
			return fmt.Errorf("%s: this is not a text file; save it as UTF-8", origin)
		}
		if doubt := e.Doubt(); doubt != "" {
			s.Warnings = append(s.Warnings, fmt.Sprintf("%s: the value of %q %s", origin, e.Key, doubt))
		}
		settings = append(settings, Setting{strings.TrimSpace(e.Key), tidy(e.Value), origin})
	}
	s.Layers = append(s.Layers, newLayer(settings))
	return nil
}

// tidy trims a value, and drops the quotes that YAML lists and env files leave around it.
func tidy(value string) string {
	value = strings.TrimSpace(value)
	for _, quote := range []string{`"`, `'`} {
		if strings.Count(value, quote) == 2 && strings.HasPrefix(value, quote) && strings.HasSuffix(value, quote) {
			return strings.TrimSpace(value[1 : len(value)-1])
		}
	}
	return value
}

// Winner returns the value of the highest layer that has the name.
func (s *Static) Winner(name string) (Setting, bool) {
	for _, l := range s.Layers {
		if value, ok := l.Get(name); ok {
			return Setting{name, value, l.Origins[name]}, true
		}
	}
	return Setting{}, false
}

// Winners returns the winner of every name, sorted by name.
func (s *Static) Winners() []Setting {
	var names []string
	for _, l := range s.Layers {
		names = append(names, l.values.Keys()...)
	}
	slices.Sort(names)
	var settings []Setting
	for _, name := range slices.Compact(names) {
		winner, _ := s.Winner(name)
		settings = append(settings, winner)
	}
	return settings
}

// Under returns the winning values of the names that have a prefix, by the rest of each name.
func (s *Static) Under(prefix string) map[string]string {
	values := map[string]string{}
	for _, setting := range s.Winners() {
		if rest, ok := strings.CutPrefix(setting.Name, prefix); ok {
			values[rest] = setting.Value
		}
	}
	return values
}
