package config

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

// Sources name where the settings of a starting broker come from, lowest precedence first.
type Sources struct {
	// File is the path of a server.properties, or empty.
	File string
	// Environ is as os.Environ returns it.
	Environ []string
	// Overrides have the form key=value.
	Overrides []string
}

// Static is the settings that a broker starts with, as text that has not been validated yet.
type Static struct {
	layers   []*layer // highest first
	warnings []string
}

// A layer is one source's values, with where each was written.
type layer struct {
	source  Source
	values  *koanf.Koanf
	origins map[string]string
}

// A setting is a value on its way into a layer.
type setting struct{ name, value, origin string }

// newLayer keeps the last value of a name.
func newLayer(source Source, settings []setting) *layer {
	// Kafka has max.connections beside max.connections.per.ip, so dots must not nest.
	l := &layer{source: source, values: koanf.New("\x00"), origins: map[string]string{}}
	values := map[string]any{}
	for _, s := range settings {
		values[s.name], l.origins[s.name] = s.value, s.origin
	}
	_ = l.values.Load(confmap.Provider(values, ""), nil) // Loading a map cannot fail.
	return l
}

func layerOf(source Source, origin string, values map[string]string) *layer {
	var settings []setting
	for name, value := range values {
		settings = append(settings, setting{name, value, origin})
	}
	return newLayer(source, settings)
}

func (l *layer) get(name string) (string, bool) {
	value, ok := l.values.Get(name).(string)
	return value, ok
}

// FromMap returns settings that a program supplies itself.
func FromMap(values map[string]string) *Static {
	return &Static{layers: []*layer{layerOf(SourceStatic, "the given settings", values)}}
}

// Load reads the sources. [NewLive] validates what they hold.
func Load(src Sources) (*Static, error) {
	var overrides []setting
	for _, o := range src.Overrides {
		name, value, ok := strings.Cut(o, "=")
		if !ok || strings.TrimSpace(name) == "" {
			return nil, fmt.Errorf("--override %q: write it as key=value", o)
		}
		overrides = append(overrides, setting{strings.TrimSpace(name), tidy(value), "--override"})
	}
	s := &Static{layers: []*layer{newLayer(SourceStatic, overrides), environment(src.Environ)}}
	if src.File != "" {
		if err := s.addFile(src.File); err != nil {
			return nil, fmt.Errorf("read the config file: %w", err)
		}
	}
	return s, nil
}

func environment(environ []string) *layer {
	var settings []setting
	ranks := map[string]int{}
	for _, pair := range environ {
		variable, value, _ := strings.Cut(pair, "=")
		if name, rank := kafkakeys.FromEnvironment(variable, value); name != "" && rank >= ranks[name] {
			ranks[name] = rank
			settings = append(settings, setting{name, tidy(value), "environment variable " + variable})
		}
	}
	return newLayer(SourceStatic, settings)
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
	var settings []setting
	for _, e := range entries {
		origin := fmt.Sprintf("%s:%d", path, e.Line)
		if strings.ContainsRune(e.Key, 0) {
			return fmt.Errorf("%s: this is not a text file; save it as UTF-8", origin)
		}
		if doubt := e.Doubt(); doubt != "" {
			s.warnings = append(s.warnings, fmt.Sprintf("%s: the value of %q %s", origin, e.Key, doubt))
		}
		settings = append(settings, setting{strings.TrimSpace(e.Key), tidy(e.Value), origin})
	}
	s.layers = append(s.layers, newLayer(SourceStatic, settings))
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

// winner returns the value of the highest layer that has the name.
func (s *Static) winner(name string) (setting, bool) {
	for _, l := range s.layers {
		if value, ok := l.get(name); ok {
			return setting{name, value, l.origins[name]}, true
		}
	}
	return setting{}, false
}

// winners returns the winner of every name, sorted by name.
func (s *Static) winners() []setting {
	var names []string
	for _, l := range s.layers {
		names = append(names, l.values.Keys()...)
	}
	slices.Sort(names)
	var settings []setting
	for _, name := range slices.Compact(names) {
		winner, _ := s.winner(name)
		settings = append(settings, winner)
	}
	return settings
}
