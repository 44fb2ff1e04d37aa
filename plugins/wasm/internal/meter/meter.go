// Package meter rewrites a WebAssembly module so that its host can stop it.
//
// Go can't preempt the machine code that wazero generates, so a guest that loops would hold up the next
// garbage collection, and with it every goroutine. A rewritten module counts what it does in two
// globals, and pauses in a Go function whenever one of them runs out:
//
//   - Fuel is paid at the start of each function and of each turn of a loop, for all the instructions
//     that can run before the next payment. A bulk instruction pays by its length, and a call to the
//     host uses up what is left.
//   - Stack is paid at the start of each function, by an estimate of its frame, and given back at its end.
//
// The pause ends the call if its context has ended or the stack is spent, and otherwise refuels it.
//
// The guest can't name the globals or the functions that are added: every index is checked against the
// module as it came. Every instruction is decoded and written anew in its shortest form, so the compiler
// can't read the bytes otherwise than the rewriter did. Whatever is not WebAssembly 2.0 is refused.
package meter

import (
	"context"
	"embed"
	"errors"
	"io"
	"io/fs"

	"github.com/tetratelabs/wazero"
	"github.com/tetratelabs/wazero/api"
)

const (
	// fullTank is the fuel between two pauses, in instructions: well under a millisecond of most code.
	fullTank = 1<<20 - 1
	// stackBytes bounds the sum of the frames' estimates.
	stackBytes = 16 << 20

	hostModule = "klamm:meter"
	hostPause  = "pause"
)

// ErrTooDeep ends a call whose stack is spent.
var ErrTooDeep = errors.New("its calls nest too deeply")

// A Module is a rewritten module, and what the original asked for and offered.
type Module struct {
	Binary []byte
	// Outline is Binary with a trap for the code of each function: all that is needed beside its machine code.
	Outline []byte
	Imports []Import
	// Exports are the names of the functions that it exports.
	Exports []string
}

// An Import is something that a module needs from its host.
type Import struct{ Module, Name string }

// Rewrite returns the module with metering in it. It checks the module's form and sizes, and leaves
// its types to the compiler. Custom sections are dropped, but for the names of functions.
func Rewrite(binary []byte) (Module, error) {
	var m module
	if err := m.read(binary); err != nil {
		return Module{}, err
	}
	m.addMeter()
	metered := m.write()
	m.hollow()
	return Module{Binary: metered, Outline: m.write(), Imports: m.imports, Exports: m.exports}, nil
}

// Provide adds to a runtime what rewritten modules import. A call that is stopped returns an error
// that wraps [ErrTooDeep] or the cause of its context's end. Its instance is of no more use.
func Provide(ctx context.Context, runtime wazero.Runtime) error {
	_, err := runtime.NewHostModuleBuilder(hostModule).NewFunctionBuilder().
		WithGoFunction(api.GoFunc(pause), []api.ValueType{api.ValueTypeI32}, nil).
		Export(hostPause).Instantiate(ctx)
	return err
}

// pause is where Go's scheduler and collector get their turn, as in any Go function that calls another.
// A panic is wazero's way for a host function to end a call.
func pause(ctx context.Context, params []uint64) {
	if stackLeft := api.DecodeI32(params[0]); stackLeft < 0 {
		panic(ErrTooDeep)
	}
	if ctx.Err() != nil {
		panic(context.Cause(ctx))
	}
}

//go:embed meter.go binary.go module.go segments.go additions.go function.go instruction.go dispatch.go
var source embed.FS

// Fingerprint writes what decides the output of [Rewrite], which is its source. A cache that has
// it in its keys never serves the work of another rewriter, and nobody has a number to raise.
func Fingerprint(w io.Writer) {
	files, _ := fs.ReadDir(source, ".")
	for _, file := range files {
		text, _ := source.ReadFile(file.Name())
		_, _ = w.Write(text)
	}
}
