package configkey

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/klamm/klamm/internal/suggest"
	"github.com/klamm/klamm/sdk"
)

const (
	pluginPrefix = "plugin."
	maxSettings  = 100
)

var (
	pluginName  = regexp.MustCompile(`^[a-z][a-z0-9-]{0,63}$`)
	settingName = regexp.MustCompile(`^[a-z][a-z0-9._-]{0,99}$`)
)

// A Role is a part that a key gives to the plugins that it lists.
type Role struct {
	// Name is such as "produce check".
	Name string
	Fits func(*sdk.Plugin) bool
}

// The roles, one for each key that lists plugins.
var (
	Policy  = &Role{"cleanup policy", func(p *sdk.Plugin) bool { return p.Retention != nil || p.Compaction != nil }}
	Handler = &Role{"config handler", func(p *sdk.Plugin) bool { return p.Config != nil }}
	Check   = &Role{"produce check", func(p *sdk.Plugin) bool { return p.Produce != nil }}
)

// roles holds each key that lists plugins, by its name on a broker.
var roles = map[string]*Role{"log.cleanup.policy": Policy, "config.handlers": Handler, "produce.checks": Check}

// Role returns what the key makes of the plugins that it lists, or nil if it lists none.
func (d *Definition) Role() *Role { return roles[d.Name] }

// With returns a catalog in which the name stands for p, or for nothing if p is nil.
func (c *Catalog) With(name string, p *sdk.Plugin) (*Catalog, error) {
	plugins := maps.Clone(c.Plugins)
	if plugins[name] = p; p == nil {
		delete(plugins, name)
	}
	return newCatalog(c.declared, plugins)
}

// Find returns the plugin that can play the role under that name.
func (c *Catalog) Find(role *Role, name string) (*sdk.Plugin, error) {
	if p := c.Plugins[name]; p != nil && role.Fits(p) {
		return p, nil
	}
	fitting := slices.DeleteFunc(slices.Sorted(maps.Keys(c.Plugins)), func(name string) bool { return !role.Fits(c.Plugins[name]) })
	hint := suggest.Hint(name, slices.Values(fitting))
	if hint == "" {
		hint = "; it has " + cmp.Or(strings.Join(fitting, ", "), "none") + ", and `klamm plugin install` adds more"
	}
	return nil, fmt.Errorf("this broker has no %s named %s%s", role.Name, Shown(name), hint)
}

// checkPlugin refuses what no broker could run.
func checkPlugin(p *sdk.Plugin) error {
	switch {
	case !pluginName.MatchString(p.Name):
		return fmt.Errorf("%s is no name for a plugin: use up to 64 lower-case letters, digits and hyphens, starting with a letter", Shown(p.Name))
	case len(p.Settings) > maxSettings:
		return fmt.Errorf("plugin %s declares %d settings, and may have %d", p.Name, len(p.Settings), maxSettings)
	}
	if err := checkContracts(p); err != nil {
		return fmt.Errorf("plugin %s: %w", p.Name, err)
	}
	for _, s := range p.Settings {
		if !settingName.MatchString(s.Name) {
			return fmt.Errorf("plugin %s: %s is no name for a setting: use lower-case letters, digits, dots and hyphens", p.Name, Shown(s.Name))
		}
	}
	return nil
}

func checkContracts(p *sdk.Plugin) error {
	switch {
	case !Policy.Fits(p) && !Handler.Fits(p) && !Check.Fits(p):
		return errors.New("it does nothing: set Retention, Compaction, Config or Produce")
	case p.Retention != nil && p.Retention.Decide == nil:
		return errors.New("its Retention has no Decide")
	case p.Compaction != nil && p.Compaction.Decide == nil && p.Compaction.Rank == nil:
		return errors.New("its Compaction has neither Decide nor Rank")
	case p.Produce != nil && p.Produce.Check == nil:
		return errors.New("its Produce has no Check")
	case p.Retention == nil || p.Retention.GroupsSetting == "":
		return nil
	}
	if !slices.ContainsFunc(p.Settings, func(s sdk.Setting) bool { return s.Name == p.Retention.GroupsSetting && s.Type == sdk.List }) {
		return fmt.Errorf("its GroupsSetting is %s, which is not one of its settings of type List", Shown(p.Retention.GroupsSetting))
	}
	return nil
}
