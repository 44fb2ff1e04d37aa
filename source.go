// Package klamm is the root of a Kafka-compatible broker. Package sdk is for authors of plugins,
// and packages cli and kernel are for those who compose a build.
package klamm

import (
	"embed"
	"io/fs"
)

//go:embed LICENSE go.mod go.sum sdk/*.go sdk/*/*.go sdk/internal/*/*.go
var source embed.FS

// SDKSource returns the Go files under sdk/, with this module's go.mod, go.sum and LICENSE.
// The command klamm plugin new writes them out. They are embedded here because only the root can see them all.
func SDKSource() fs.FS { return source }
