// Package guests has the plugins that tests and benchmarks run in every runtime.
//
// One program serves them all, and goes by the name of its file. So it is built once for each runtime,
// and a broker compiles its WASM once.
package guests

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/klamm/klamm/plugins/cleanup/compact"
	deletepolicy "github.com/klamm/klamm/plugins/cleanup/delete"
	"github.com/klamm/klamm/plugins/cleanup/diskbudget"
	"github.com/klamm/klamm/plugins/cleanup/erase"
	"github.com/klamm/klamm/plugins/cleanup/highestversion"
	"github.com/klamm/klamm/plugins/cleanup/keeplast"
	"github.com/klamm/klamm/plugins/cleanup/ttl"
	"github.com/klamm/klamm/plugins/cleanup/untilconsumed"
	"github.com/klamm/klamm/plugins/guardrails"
	"github.com/klamm/klamm/sdk"
)

// Program is the package that serves them.
const Program = "github.com/klamm/klamm/tests/internal/guests/serve"

// Find returns a shipped plugin, require-header, echo, or one that is unruly. A name such as "ttl-as-mine"
// gives a copy under that name, for a broker that has the original compiled in.
func Find(name string) (sdk.Plugin, bool) {
	original, _, _ := strings.Cut(name, "-as-")
	for _, p := range []sdk.Plugin{
		deletepolicy.Plugin, compact.Plugin, diskbudget.Plugin, untilconsumed.Plugin, highestversion.Plugin,
		ttl.Plugin, keeplast.Plugin, erase.Plugin, guardrails.Plugin,
		{Name: "require-header", Version: "1", Produce: &sdk.ProduceCheck{Needs: sdk.NeedHeaders, Check: requireHeader}},
		{Name: "echo", Version: "1", Config: &sdk.ConfigHandler{Apply: echo}},
	} {
		if p.Name == original {
			p.Name = name
			return p, true
		}
	}
	return unruly(name)
}

// Header is what require-header wants of each record.
const Header = "tenant"

func requireHeader(_ context.Context, write sdk.Write) (*sdk.Rejection, error) {
	for i := range write.Records {
		if value, _ := write.Records[i].Header(Header); len(value) == 0 {
			return &sdk.Rejection{Record: i, Message: fmt.Sprintf("%s names no %s", write.Principal, Header)}, nil
		}
	}
	return nil, nil
}

func echo(ctx context.Context, c sdk.EntityConfig) error {
	sdk.Logger(ctx).InfoContext(ctx, "applied", "entity", c.Entity, "config", c.Config)
	return nil
}

// Link puts the program that was built at path into dir, once for each of the plugins.
func Link(path, dir string, names ...string) error {
	for _, name := range names {
		if err := os.Link(path, filepath.Join(dir, name+filepath.Ext(path))); err != nil {
			return err
		}
	}
	return nil
}
