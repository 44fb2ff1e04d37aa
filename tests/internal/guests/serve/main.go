// Command serve is the plugin of package guests that its file is named for.
package main

import (
	"log"
	"os"
	"path/filepath"
	"strings"

	"github.com/klamm/klamm/sdk/serve"
	"github.com/klamm/klamm/tests/internal/guests"
)

func main() {
	name := strings.TrimSuffix(filepath.Base(os.Args[0]), ".wasm")
	if strings.HasPrefix(name, "garbage-") {
		serveGarbage(name)
		return
	}
	plugin, ok := guests.Find(name)
	if !ok {
		log.Fatalf("there is no plugin %s", name)
	}
	serve.Main(plugin)
}
