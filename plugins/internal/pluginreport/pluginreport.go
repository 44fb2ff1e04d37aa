// Package pluginreport is the JSON of the admin API's routes under /api/v1/plugins.
package pluginreport

import (
	"time"

	"github.com/klamm/klamm/kernel/metadata"
)

// Path is where the routes are.
const Path = "/api/v1/plugins"

// ChangeTimeout bounds an install, a rollback or a removal.
const ChangeTimeout = 3 * time.Minute

// A Source is how a plugin came to a broker.
type Source string

// The sources. Only an installed plugin can be rolled back or removed.
const (
	Build     Source = "build"
	Dir       Source = "plugin.dir"
	Installed Source = "installed"
)

// CompiledIn is the runtime of a plugin from the [Build]. The others are "wasm" and "process".
const CompiledIn = "compiled-in"

// A List is the plugins of all live brokers, in order of name.
type List struct {
	Plugins []Plugin `json:"plugins"`
	// Unreached are the live brokers that did not answer.
	Unreached []Outcome `json:"unreached,omitempty"`
}

// A Plugin is all that goes by one name. Where brokers differ, the first to have it describes it.
type Plugin struct {
	Name string `json:"name"`
	Help string `json:"help,omitempty"`
	// Contracts are among retention, compaction, config and produce.
	Contracts []string  `json:"contracts"`
	Settings  []Setting `json:"settings,omitempty"`
	UsedBy    []User    `json:"usedBy"`
	// Stored are the versions that the cluster keeps, the one in force first.
	Stored  []Version  `json:"stored,omitempty"`
	Brokers []Instance `json:"brokers"`
}

// A Setting is one of a plugin's config keys.
type Setting struct {
	Key     string `json:"key"`
	Type    string `json:"type"`
	Default string `json:"default"`
	Help    string `json:"help,omitempty"`
}

// A User is what lists a plugin in its config.
type User struct {
	// Kind is topic or broker. A broker stands for the topics that inherit from it too.
	Kind string `json:"kind"`
	Name string `json:"name"`
}

func (u User) String() string { return u.Kind + " " + u.Name }

// A Version is one installed file.
type Version struct {
	Version     string    `json:"version"`
	SHA256      string    `json:"sha256"`
	Bytes       int       `json:"bytes"`
	InstalledAt time.Time `json:"installedAt"`
	InstalledBy string    `json:"installedBy"`
}

// An Instance is a plugin on one broker. It counts from that broker's start.
type Instance struct {
	Broker  metadata.BrokerID `json:"broker"`
	Source  Source            `json:"source"`
	Runtime string            `json:"runtime"`
	// Version is empty if nothing runs.
	Version string `json:"version"`
	Healthy bool   `json:"healthy"`
	// Reason says why it is not healthy.
	Reason   string  `json:"reason,omitempty"`
	Calls    int64   `json:"calls"`
	Failures int64   `json:"failures"`
	BusyMs   float64 `json:"busyMs"`
}

// A Change is an install, a rollback or a removal that the cluster has stored.
type Change struct {
	Name string `json:"name"`
	// Version is now in force, and Previous was before. Either may be empty, and both may be the same.
	Version  string    `json:"version"`
	Previous string    `json:"previous"`
	Brokers  []Outcome `json:"brokers"`
}

// An Outcome is how one broker fared.
type Outcome struct {
	Broker metadata.BrokerID `json:"broker"`
	// Version is what it runs after a change. A later change may have overtaken that one.
	Version string `json:"version,omitempty"`
	Error   string `json:"error,omitempty"`
}

// A Log is a plugin's latest lines on all live brokers, in order of time.
type Log struct {
	Lines []Line `json:"lines"`
	// Next, as the parameter "after", asks for the lines that follow these.
	Next      string    `json:"next"`
	Unreached []Outcome `json:"unreached,omitempty"`
}

// A Line is one line of a plugin's log.
type Line struct {
	Broker metadata.BrokerID `json:"broker"`
	Time   time.Time         `json:"time"`
	Level  string            `json:"level"`
	Text   string            `json:"text"`
}
