package meter

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/tetratelabs/wazero"

	asm "github.com/klamm/klamm/internal/wasmtest"
)

// FuzzRewrite feeds the rewriter bytes, of which few are a module.
func FuzzRewrite(f *testing.F) {
	for seed := range uint64(8) {
		f.Add(program(seed).Assemble())
	}
	f.Add([]byte(preamble))
	f.Fuzz(func(t *testing.T, binary []byte) {
		if m, err := Rewrite(binary); err == nil {
			_ = compare(t, binary, m) // The rewriter leaves types to the compiler.
		}
	})
}

// FuzzPrograms feeds it valid modules that are full of jumps.
func FuzzPrograms(f *testing.F) {
	for seed := range uint64(150) {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, seed uint64) {
		binary := program(seed).Assemble()
		m, err := Rewrite(binary)
		if err != nil {
			t.Fatal(err)
		}
		if err := compare(t, binary, m); err != nil {
			t.Fatalf("the program is invalid: %v", err)
		}
	})
}

// compare fails unless the metered module is valid, and either is stopped or does what the original does.
// It returns why the original is invalid, if it is.
func compare(t *testing.T, original []byte, metered Module) error {
	wasm := newRuntime(t)
	plain, invalid := wasm.CompileModule(t.Context(), original)
	if invalid != nil {
		return invalid
	}
	compiled, err := wasm.CompileModule(t.Context(), metered.Binary)
	if err != nil {
		t.Fatalf("the output is invalid: %v", err)
	}
	got, err := outcome(afterPauses(t, 30), wasm, compiled, metered.Exports)
	if errors.Is(err, errPauses) || errors.Is(err, ErrTooDeep) {
		return nil // The original may never end.
	}
	want, wantErr := outcome(t.Context(), wasm, plain, metered.Exports)
	if got != want || trap(err) != trap(wantErr) {
		t.Fatalf("metered:  %s %v\noriginal: %s %v", got, err, want, wantErr)
	}
	return nil
}

// outcome calls the functions until one fails, and describes their results and the memory that they leave.
func outcome(ctx context.Context, wasm wazero.Runtime, compiled wazero.CompiledModule, names []string) (string, error) {
	instance, err := wasm.InstantiateModule(ctx, compiled, wazero.NewModuleConfig().WithName("").WithStartFunctions())
	if err != nil {
		return "", err
	}
	var told bytes.Buffer
	for _, name := range names {
		definition := compiled.ExportedFunctions()[name]
		if _, _, imported := definition.Import(); imported || err != nil {
			continue
		}
		var results []uint64
		results, err = instance.ExportedFunction(name).Call(ctx, make([]uint64, len(definition.ParamTypes()))...)
		for _, result := range results {
			fmt.Fprint(&told, uint32(result), " ") // Above an i32, wazero leaves what was there.
		}
	}
	if memory := instance.ExportedMemory("memory"); memory != nil {
		content, _ := memory.Read(0, memory.Size())
		fmt.Fprintf(&told, "memory %x", crc32.ChecksumIEEE(content))
	}
	return told.String(), err
}

// trap returns an error without the parts that have functions' numbers.
func trap(err error) string {
	if err == nil {
		return "none"
	}
	_, kind, _ := strings.Cut(err.Error(), "wasm error: ")
	kind, _, _ = strings.Cut(kind, "\n")
	return kind
}

// A generator writes functions that take an i32 and return two. Whatever they do leaves its trace in memory.
type generator struct {
	*rand.Rand
	function int
	depth    int   // The labels that are open, but for the function's.
	loops    []int // The depths of the dispatch loops.
}

const generatedLocals = 3

func program(seed uint64) asm.Module {
	g := generator{Rand: rand.New(rand.NewPCG(seed, 0))}
	m := asm.Module{Funcs: []asm.Func{hostFunc}, Data: []byte("some bytes to begin with")}
	for g.function = 1; g.function <= 4; g.function++ {
		m.Funcs = append(m.Funcs, asm.Func{
			Name: fmt.Sprint("f", g.function), Params: asm.I32, Results: asm.I32 + asm.I32,
			Locals: strings.Repeat(asm.I32, generatedLocals-1), Code: asm.Seq(g.statements(), g.value(), g.value()),
		})
	}
	return m
}

func (g *generator) statements() (code asm.Code) {
	for range 1 + g.IntN(3) {
		code = asm.Seq(code, g.trace(), g.statement())
	}
	return code
}

// trace mixes a number of its own into the global, and stores that.
func (g *generator) trace() asm.Code {
	return asm.Seq(asm.Op(opGlobalGet, 0), asm.Const(31), asm.Op(opI32Mul), asm.Const(g.Int32()), asm.Op(opI32Add), asm.Op(opGlobalSet, 0),
		asm.Const(1024), asm.Op(opGlobalGet, 0), asm.Op(opI32Store, 2, 0))
}

func (g *generator) nested(wrap func(...asm.Code) asm.Code) asm.Code {
	g.depth++
	defer func() { g.depth-- }()
	if g.depth > 8 {
		return wrap()
	}
	return wrap(g.statements())
}

func (g *generator) statement() asm.Code {
	switch kind := g.IntN(14); {
	case kind == 0:
		return g.nested(asm.Block)
	case kind == 1:
		return g.nested(asm.Loop)
	case kind <= 3:
		return asm.Seq(g.below(2), g.nested(asm.If))
	case kind == 4 && g.depth > 0:
		return asm.Seq(g.below(2), asm.Op(opBrIf, g.IntN(g.depth)))
	case kind == 5 && g.depth > 0:
		return asm.Seq(g.below(4), asm.Op(opBrTable, 2, g.IntN(g.depth), g.IntN(g.depth), g.IntN(g.depth)))
	case kind == 6 && g.depth > 0:
		return asm.Seq(g.value(), g.value(), [...]asm.Code{asm.Op(opReturn), asm.Op(opBr, g.depth)}[g.IntN(2)])
	case kind == 7:
		return asm.Seq(g.below(256), g.below(256), g.below(256), asm.Op(opMisc, memoryCopy, 0, 0))
	case kind == 8:
		return asm.Seq(g.below(256), g.value(), asm.Const(g.Int32N(500)), asm.Op(opMisc, memoryFill, 0))
	case kind <= 10 && g.depth < 5:
		return g.dispatch()
	case kind <= 12 && len(g.loops) > 0:
		label := g.depth + 1 - g.loops[g.IntN(len(g.loops))]
		return asm.Seq(g.below(2), asm.If(asm.Const(g.Int32N(6)-1), asm.Op(opLocalSet, g.IntN(2)), asm.Op(opBr, label)))
	}
	return asm.Seq(g.value(), asm.Op(opLocalSet, g.IntN(generatedLocals)))
}

// dispatch returns a loop in the manner of Go's compiler, whose table may also lead out of it.
func (g *generator) dispatch() asm.Code {
	const blocks = 3
	g.loops = append(g.loops, g.depth+1)
	g.depth += 1 + blocks
	code := asm.Seq(asm.Op(opLocalGet, 0), asm.Op(opBrTable, 3, 0, 1, g.IntN(g.depth), 2))
	for range blocks {
		g.depth--
		code = asm.Seq(asm.Block(code), g.statements())
	}
	g.depth--
	g.loops = g.loops[:len(g.loops)-1]
	return asm.Loop(code)
}

// below returns a value under a power of two, which differs from turn to turn.
func (g *generator) below(n int32) asm.Code {
	return asm.Seq(g.value(), asm.Op(opGlobalGet, 0), asm.Const(11), asm.Op(opI32ShrU), asm.Op(opI32Xor), asm.Const(n-1), asm.Op(opI32And))
}

func (g *generator) value() asm.Code {
	const splat, add, extract = 17, 174, 27 // Of i32x4.
	callee := g.IntN(g.function)
	joinResults := asm.Op(opI32Sub)
	if callee == 0 {
		joinResults = nil
	}
	switch g.IntN(24) {
	case 0:
		return asm.Seq(g.value(), asm.Call(callee), joinResults)
	case 1:
		return asm.Seq(g.value(), asm.Const(int32(callee)), asm.Op(opCallIndirect, callee, 0), joinResults)
	case 2:
		return asm.Seq(g.value(), asm.Op(opVector, splat), g.value(), asm.Op(opVector, splat), asm.Op(opVector, add), asm.Op(opVector, extract, 3))
	case 3, 4:
		return asm.Seq(g.below(256), asm.Op(opI32Load, 0, 0))
	case 5, 6, 7, 8, 9, 10:
		return asm.Const(int32(g.Uint32()) >> g.IntN(32))
	}
	return asm.Op(opLocalGet, g.IntN(generatedLocals))
}
