package meter

import (
	"context"
	"errors"
	"testing"

	"github.com/tetratelabs/wazero"
	"github.com/tetratelabs/wazero/api"

	asm "github.com/klamm/klamm/internal/wasmtest"
)

const (
	memoryPages = 64

	opI32Load  = 0x28
	opI32Store = 0x36
	opI32Mul   = 0x6c
	opI32And   = 0x71
	opI32Xor   = 0x73
	memoryCopy = 10
	memoryFill = 11
	tableGrow  = 15
)

var errPauses = errors.New("the call has had its pauses")

// pauses is a context that ends at a certain pause, which makes a deadline that no load on the machine moves.
type pauses struct {
	context.Context
	cancel context.CancelCauseFunc
	left   int
}

func afterPauses(t testing.TB, n int) *pauses {
	ctx, cancel := context.WithCancelCause(t.Context())
	t.Cleanup(func() { cancel(nil) })
	return &pauses{Context: ctx, cancel: cancel, left: n}
}

func (p *pauses) Err() error {
	if p.left--; p.left <= 0 {
		p.cancel(errPauses)
	}
	return p.Context.Err()
}

// hostFunc is the one function that newRuntime provides besides the meter's. It triples a number.
var hostFunc = asm.Func{Module: "host", Name: "triple", Params: asm.I32, Results: asm.I32}

func newRuntime(t testing.TB) wazero.Runtime {
	t.Helper()
	runtime := wazero.NewRuntimeWithConfig(t.Context(), wazero.NewRuntimeConfig().WithMemoryLimitPages(memoryPages))
	t.Cleanup(func() { _ = runtime.Close(context.Background()) })
	_, err := runtime.NewHostModuleBuilder(hostFunc.Module).NewFunctionBuilder().
		WithFunc(func(n uint32) uint32 { return 3 * n }).Export(hostFunc.Name).Instantiate(t.Context())
	if err = errors.Join(err, Provide(t.Context(), runtime)); err != nil {
		t.Fatal(err)
	}
	return runtime
}

func rewritten(t testing.TB, m asm.Module) []byte {
	t.Helper()
	out, err := Rewrite(m.Assemble())
	if err != nil {
		t.Fatal(err)
	}
	return out.Binary
}

// instantiate meters a module of these functions.
func instantiate(t testing.TB, funcs ...asm.Func) api.Module {
	t.Helper()
	instance, err := newRuntime(t).Instantiate(t.Context(), rewritten(t, asm.Module{Funcs: funcs}))
	if err != nil {
		t.Fatal(err)
	}
	return instance
}

// count adds one to the number at address 0.
func count() asm.Code {
	return asm.Seq(asm.Const(0), asm.Const(0), asm.Op(opI32Load, 2, 0), asm.Const(1), asm.Op(opI32Add), asm.Op(opI32Store, 2, 0))
}

func counted(instance api.Module) int {
	n, _ := instance.Memory().ReadUint32Le(0)
	return int(n)
}
