package kernel

import (
	"fmt"
	"slices"
	"strings"

	"github.com/klamm/klamm/kernel/config"
	"github.com/klamm/klamm/sdk"
)

// A Module is a part of a build: a protocol, a coordinator, a backend.
// One value may serve many brokers in a process, so its state belongs in what Open creates.
type Module interface {
	Manifest() Manifest
	// Open sets the module up for one broker. It runs after the modules that it needs, with the logs
	// open and the static config read, and before the broker joins the cluster.
	Open(h *Host) error
}

// A Manifest is what the kernel must know of a module before it reads the config.
type Manifest struct {
	Name string
	// Needs names the modules that must be in the build. They open before this one and close after it.
	Needs []string
	// Backends says that Open does no more than hand in coordination backends. [Broker.WithBackend] opens only such modules.
	Backends bool
	// Keys are the settings that the module declares.
	Keys []config.Declared
	// Plugins are the policies and handlers that it brings.
	Plugins []sdk.Plugin
}

// Plugin returns a module that compiles p into the build.
func Plugin(p sdk.Plugin) Module { return compiledIn{p} }

type compiledIn struct{ plugin sdk.Plugin }

func (c compiledIn) Manifest() Manifest {
	return Manifest{Name: c.plugin.Name, Plugins: []sdk.Plugin{c.plugin}}
}

func (compiledIn) Open(*Host) error { return nil }

// inOrderOfNeeds puts every module after those that it needs, and otherwise keeps the order given.
func inOrderOfNeeds(modules []Module) ([]Module, error) {
	byName := map[string]Module{}
	for _, m := range modules {
		name := m.Manifest().Name
		if byName[name] != nil {
			return nil, fmt.Errorf("the build lists module %q twice: remove one from main.go", name)
		}
		byName[name] = m
	}

	var ordered []Module
	placed := map[string]bool{}
	var place func(name string, neededBy []string) error
	place = func(name string, neededBy []string) error {
		switch {
		case placed[name]:
			return nil
		case byName[name] == nil:
			return fmt.Errorf("module %q needs module %q: add it to main.go or by `klamm build --with %[2]s`, or leave %[1]q out", neededBy[len(neededBy)-1], name)
		case slices.Contains(neededBy, name):
			return fmt.Errorf("modules need each other in a circle: %s -> %s", strings.Join(neededBy, " -> "), name)
		}
		for _, need := range byName[name].Manifest().Needs {
			if err := place(need, append(neededBy, name)); err != nil {
				return err
			}
		}
		placed[name] = true
		ordered = append(ordered, byName[name])
		return nil
	}
	for _, m := range modules {
		if err := place(m.Manifest().Name, nil); err != nil {
			return nil, err
		}
	}
	return ordered, nil
}
