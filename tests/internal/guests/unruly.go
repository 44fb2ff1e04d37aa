package guests

import (
	"context"
	"os"
	"runtime"
	"runtime/debug"
	"strings"
	"time"

	"github.com/klamm/klamm/sdk"
)

// unruly returns the plugin "<vice>-<role>". It answers as destructively as its role allows, and then
// gives in to its vice. The roles are retention, compaction, handler and check.
func unruly(name string) (sdk.Plugin, bool) {
	vice, role, _ := strings.Cut(name, "-")
	indulge, known := map[string]func(){
		"loop":     loop,
		"recurse":  recurse,
		"panic":    func() { panic("out of cheese") },
		"exit":     func() { os.Exit(3) },
		"hog":      hog,
		"overstep": func() {},
	}[vice]
	var beyond int8 // How far its answers are out of range.
	if vice == "overstep" {
		beyond = 99
	}

	p := sdk.Plugin{Name: name, Version: "1"}
	switch role {
	case "retention":
		p.Retention = &sdk.Retention{Decide: func(_ context.Context, disk sdk.Disk, cuts []sdk.Cut) error {
			for i, partition := range disk.Partitions {
				cuts[i].DeleteBefore = partition.End + int64(beyond)
			}
			indulge()
			return nil
		}}
	case "compaction":
		p.Compaction = &sdk.Compaction{Decide: func(_ context.Context, _ sdk.Batch, fates []sdk.Fate) error {
			for i := range fates {
				fates[i].Edit = sdk.Drop
			}
			fates[len(fates)-1].Edit += sdk.Edit(beyond)
			indulge()
			return nil
		}}
	case "handler":
		p.Config = &sdk.ConfigHandler{Review: func(context.Context, sdk.Change) (sdk.Verdict, error) {
			indulge()
			return sdk.Verdict{Set: map[string]string{"retention.ms": "-99"}}, nil
		}}
	case "check":
		p.Produce = &sdk.ProduceCheck{Check: func(context.Context, sdk.Write) (*sdk.Rejection, error) {
			indulge()
			return &sdk.Rejection{Record: int(beyond)}, nil
		}}
	default:
		known = false
	}
	return p, known
}

// loop spins only in WASM. Elsewhere nothing would stop it, and a broker can't tell it from one that sleeps.
func loop() {
	for {
		if runtime.GOARCH != "wasm" {
			time.Sleep(time.Hour)
		}
	}
}

func recurse() {
	if runtime.GOARCH != "wasm" {
		debug.SetMaxStack(1 << 20) // Go would take seconds to fill its 1 GB.
	}
	_ = descend(0)
}

func descend(n int) int { return descend(n+1) + 1 } //nolint:staticcheck // It is meant to be endless.

func hog() {
	var hoard [][]byte
	for len(hoard) < 1<<10 {
		hoard = append(hoard, make([]byte, 1<<20))
	}
}
