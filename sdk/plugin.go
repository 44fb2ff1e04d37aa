// Package sdk holds the contracts between Klamm and its plugins.
//
// A plugin is handed facts and proposes a decision. The kernel checks the
// decision and acts on it, so no plugin touches a file, and a wrong one can be
// stopped before it costs data. Facts and decisions are plain data, and a plugin
// keeps no state between calls: the kernel may repeat a call, make several at
// once, or make one only to see what would happen.
//
// The structs here gain fields over time, so write their literals with field names.
// Times are Unix milliseconds and durations are milliseconds, as in Kafka's configs.
package sdk

import (
	"strconv"
	"strings"
)

// A Plugin is a named set of contracts. It fills at least one.
type Plugin struct {
	// Name is what cleanup.policy, config.handlers and produce.checks call the plugin:
	// up to 64 lower-case letters, digits and hyphens, starting with a letter.
	Name    string
	Version string
	// Help says in a sentence what the plugin does.
	Help     string
	Settings []Setting

	// Retention and Compaction make the plugin a cleanup policy.
	Retention  *Retention
	Compaction *Compaction
	// Config makes the plugin a config handler.
	Config *ConfigHandler
	// Produce makes the plugin a produce check.
	Produce *ProduceCheck
}

// A Setting becomes the config key plugin.<plugin>.<name>. A topic can set it,
// and the same key on a broker or the cluster is the default.
type Setting struct {
	Name string
	Type Type
	// Default is written as in a config file. Empty is the type's zero.
	Default string
	Help    string
	// Min and Max bound an [Int], where they are not nil.
	Min, Max *int64
	// Choices, if any, are all that a [String] or an item of a [List] may be.
	Choices []string
}

// A Type says which values a [Setting] takes.
type Type string

// The types of setting. The zero Type is String.
const (
	String Type = ""
	Int    Type = "int"  // 64 bits, in decimal.
	Bool   Type = "bool" // true or false.
	List   Type = "list" // Items with commas between them.
)

// Values are settings by name. The kernel has checked each against its type, so
// the getters return no error; a name that is missing gives the zero value.
type Values map[string]string

// Int returns a setting of type [Int].
func (v Values) Int(name string) int64 {
	n, _ := strconv.ParseInt(v[name], 10, 64)
	return n
}

// Bool returns a setting of type [Bool].
func (v Values) Bool(name string) bool { return strings.EqualFold(v[name], "true") }

// List returns the items of a setting of type [List].
func (v Values) List(name string) []string {
	var items []string
	for item := range strings.SplitSeq(v[name], ",") {
		if item = strings.TrimSpace(item); item != "" {
			items = append(items, item)
		}
	}
	return items
}

// A Topic is what a plugin knows of the topic that it is asked about.
// Its maps are shared between calls, and must not be changed.
type Topic struct {
	Name string `json:"name"`
	// Settings are the plugin's own, by [Setting.Name], as they apply to this topic.
	Settings Values `json:"settings,omitempty"`
	// Config holds Kafka's cleanup keys as they apply to this topic: cleanup.policy,
	// retention.ms, retention.bytes, delete.retention.ms, min.compaction.lag.ms,
	// max.compaction.lag.ms and min.cleanable.dirty.ratio.
	Config Values `json:"config,omitempty"`
}
