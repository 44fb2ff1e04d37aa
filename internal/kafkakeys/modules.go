package kafkakeys

import (
	_ "embed" // For modules.txt.
	"strings"
)

// modules has a line "key module" for each key of the standard build that a build may lack.
// It is written by go test ./cmd/klamm -update.
//
//go:embed modules.txt
var modules string

// Module returns the standard module or plugin that declares a key, or "".
func Module(key string) string {
	for line := range strings.Lines(modules) {
		if name, module, _ := strings.Cut(strings.TrimSpace(line), " "); name == key {
			return module
		}
	}
	return ""
}
