package wasmtest

import (
	"context"
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/klamm/klamm/internal/process"
	"github.com/klamm/klamm/sdk/abi"
)

// Build compiles a Go package as a WASM plugin, and returns the module.
func Build(ctx context.Context, pkg string) ([]byte, error) {
	dir, err := os.MkdirTemp("", "klamm-guest-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	file := filepath.Join(dir, "guest.wasm")
	build := process.Command(ctx, "go", "build", "-buildmode=c-shared", "-buildvcs=false", "-o", file, pkg)
	build.Env = append(build.Environ(), "GOOS=wasip1", "GOARCH=wasm")
	if _, err := process.Output(build); err != nil {
		return nil, fmt.Errorf("build %s: %w", pkg, err)
	}
	return os.ReadFile(file)
}

// The methods that a manifest can list.
const Retain, Decide, Review, Check = 1 << 1, 1 << 3, 1 << 4, 1 << 6

// Manifest returns the reply to Describe of a plugin that has no settings.
func Manifest(version uint32, name string, methods uint32) []byte {
	return Reply(Seq(u32(version), text(name), text("1"), text("It is made by hand."), u32(0),
		u32(methods), text(""), u32(0), []byte{0}, u32(0)))
}

// Reply returns the reply that answers with a struct of these fields.
func Reply(fields []byte) []byte { return Seq([]byte{1}, text(string(fields))) }

func u32(n uint32) []byte  { return binary.LittleEndian.AppendUint32(nil, n) }
func text(s string) []byte { return append(u32(uint32(len(s))), s...) }

// A Guest is a plugin that is made by hand.
type Guest struct {
	// Manifest is its reply to Describe.
	Manifest []byte
	// Answer is its code for any other request, which leaves the reply's place as an i64. Without code, the reply is Data.
	Answer Code
	// Data lies at [DataAddress].
	Data []byte
	// Imports become its first functions, and Funcs follow them.
	Imports, Funcs []Func
}

// Where things lie in a guest's memory. Its manifest lies at 0.
const (
	DataAddress   = 1024
	bufferAddress = 8192
)

// Module returns the guest's module.
func (g Guest) Module() Module {
	if g.Answer == nil {
		g.Answer = Const64(DataAddress<<32 | int64(len(g.Data)))
	}
	const i32Load, i32Eqz, opReturn = 0x28, 0x45, 0x0f
	describe := Seq(Const(bufferAddress), Op(i32Load, 2, 0), Op(i32Eqz), If(Const64(int64(len(g.Manifest))), Op(opReturn)))
	funcs := append(append([]Func{}, g.Imports...), g.Funcs...)
	return Module{
		Data: Seq(g.Manifest, make([]byte, DataAddress-len(g.Manifest)), g.Data),
		Funcs: append(funcs,
			Func{Name: abi.ExportBuffer, Params: I32, Results: I32, Code: Const(bufferAddress)},
			Func{Name: abi.ExportCall, Params: I32, Results: I64, Code: Seq(describe, g.Answer)}),
	}
}

// Garbage returns a guest that gives a well-framed reply with nonsense in it. Its name ends in its
// role: retention, compaction, handler or check.
func Garbage(name string) Guest {
	role := name[strings.LastIndex(name, "-")+1:]
	methods := map[string]uint32{"retention": Retain, "compaction": Decide, "handler": Review, "check": Check}
	return Guest{Manifest: Manifest(abi.Version, name, methods[role]), Data: Reply([]byte("\xffgarbage, and more garbage"))}
}

// BuildNative compiles a Go package as a process plugin at path.
func BuildNative(ctx context.Context, pkg, path string) error {
	_, err := process.Output(process.Command(ctx, "go", "build", "-buildvcs=false", "-ldflags=-s -w", "-o", path, pkg))
	return err
}
