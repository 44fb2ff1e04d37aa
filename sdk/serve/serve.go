// Package serve makes a program of a plugin. One source builds for both runtimes:
//
//	func main() { serve.Main(policy.Plugin) }
//
// For WASM, build it with GOOS=wasip1 GOARCH=wasm go build -buildmode=c-shared. Any other build is a process plugin.
// The command klamm plugin build does either.
package serve

import "github.com/klamm/klamm/sdk"

// Main serves p to the broker, and must be the last thing that main does. In a process it returns when the broker is
// done with the plugin. In WASM it returns at once, and the calls come afterwards.
func Main(p sdk.Plugin) { serve(&p) }
