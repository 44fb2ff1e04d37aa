package kernel

import (
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/klamm/klamm/internal/pluginwatch"
	"github.com/klamm/klamm/sdk"
)

// PluginStatus is how a plugin has fared since the broker started.
type PluginStatus struct {
	Plugin     sdk.Plugin
	CompiledIn bool
	// Calls counts the Failures too, and Busy is the time spent in them all.
	Calls, Failures int64
	Busy            time.Duration
	// Err is why the plugin is unhealthy, or nil.
	Err error
}

// A PluginLine is one line of a plugin's log.
type PluginLine struct {
	// Number counts from 1 at the broker's start.
	Number int64
	Time   time.Time
	Level  slog.Level
	// Text is the message and its attributes, without control characters.
	Text string
}

// roster holds what the config doesn't know of the plugins in force.
type roster struct {
	mu         sync.Mutex
	watches    map[string]*pluginwatch.Watch
	compiledIn map[string]bool
}

// InstallPlugin adds a plugin, or swaps it for the one of that name, at any time. Work under way keeps to the old version,
// and a failed call to that is harmless. Version must differ whenever the code does.
// It does not ask whether the plugin fits the config in force: [config.Live.CheckPlugin] does.
func (h *Host) InstallPlugin(p sdk.Plugin) error { return h.broker.setPlugin(p.Name, &p) }

// RemovePlugin takes an installed plugin away. Whatever still lists it stops as if it had failed: see [config.Snapshot.PluginUses].
func (h *Host) RemovePlugin(name string) error { return h.broker.setPlugin(name, nil) }

func (b *Broker) setPlugin(name string, p *sdk.Plugin) error {
	r := &b.roster
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.compiledIn[name] {
		return fmt.Errorf("the plugin %s is compiled into this build, so its name is taken", name)
	}
	if p == nil {
		delete(r.watches, name)
		return b.configDriver.SetPlugin(name, nil)
	}
	watch := r.watches[name]
	if watch == nil {
		watch = pluginwatch.New(name, b.edges.Logger, b.edges.Now)
	}
	watched, adopt := watch.Wrap(*p)
	if err := b.configDriver.SetPlugin(name, &watched); err != nil {
		return err
	}
	r.watches[name] = watch
	adopt()
	return nil
}

// Plugins returns all the broker's plugins, in order of name.
func (h *Host) Plugins() []PluginStatus {
	r := &h.broker.roster
	r.mu.Lock()
	defer r.mu.Unlock()
	var all []PluginStatus
	for _, name := range slices.Sorted(maps.Keys(r.watches)) {
		watch, now := r.watches[name], h.Config().Current()
		watch.Forget(func(topic string) bool {
			return topic != "" && h.Image().Topic(topic) == nil || !now.Lists(topic, name)
		})
		counts, err := watch.Status()
		if err == nil && h.broker.cleanup != nil {
			err = h.broker.cleanup.Fault(name) // An answer that made no sense.
		}
		all = append(all, PluginStatus{*now.Broker().Plugin(name), r.compiledIn[name], counts.Calls, counts.Failures, counts.Busy, err})
	}
	return all
}

// PluginLog returns those of a plugin's latest 1,000 lines whose number is above after.
func (h *Host) PluginLog(name string, after int64) (lines []PluginLine) {
	h.broker.roster.mu.Lock()
	defer h.broker.roster.mu.Unlock()
	if watch := h.broker.roster.watches[name]; watch != nil {
		for _, line := range watch.Lines(after) {
			lines = append(lines, PluginLine(line))
		}
	}
	return lines
}
