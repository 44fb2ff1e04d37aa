package meter

import (
	"bytes"
	"context"
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/tetratelabs/wazero"

	asm "github.com/klamm/klamm/internal/wasmtest"
)

// tree calls function 0, which is itself, twice for each level below 60: for ever, but with no loop and little stack.
func tree() asm.Func {
	below := asm.Seq(asm.Op(opLocalGet, 0), asm.Const(1), asm.Op(opI32Add), asm.Call(0))
	return asm.Func{Params: asm.I32, Code: asm.Seq(count(), asm.Op(opLocalGet, 0), asm.Const(60), asm.Op(opI32LtS), asm.If(below, below))}
}

func TestEndlessWorkPausesInProportionToItsCost(t *testing.T) {
	run := func(code ...asm.Code) asm.Func { return asm.Func{Name: "run", Code: asm.Seq(code...)} }
	grow := asm.Seq(asm.Const(memoryPages-1), asm.Op(opMemoryGrow, 0), asm.Op(opDrop))
	fill := func(n int32) asm.Code {
		return asm.Seq(asm.Const(4), asm.Const(7), asm.Const(n), asm.Op(opMisc, memoryFill, 0))
	}
	vector := asm.Seq(asm.Const(16), asm.Op(opVector, 0, 4, 0), asm.Op(opVector, 0xa0), asm.Op(opDrop)) // v128.load, i32x4.abs
	jump := func(to int32, label int) asm.Code {
		return asm.Seq(asm.Const(to), asm.Op(opLocalSet, 0), asm.Op(opBr, label))
	}
	dispatch := asm.Loop(asm.Block(asm.Block(asm.Op(opLocalGet, 0), asm.Op(opBrTable, 1, 0, 1)), jump(1, 1)), count(), jump(0, 0))

	for name, c := range map[string]struct {
		funcs     []asm.Func
		mostTurns int // Between two pauses.
	}{
		"loop":          {[]asm.Func{run(asm.Forever(count()))}, fullTank / 6},
		"long loop":     {[]asm.Func{run(asm.Forever(count(), bytes.Repeat(vector, 1000)))}, fullTank / 4000},
		"Go's dispatch": {[]asm.Func{{Name: "run", Locals: asm.I32, Code: dispatch}}, fullTank / 6},
		"recursion":     {[]asm.Func{tree(), run(asm.Const(0), asm.Call(0))}, fullTank / 6},
		"long fill":     {[]asm.Func{run(grow, asm.Forever(count(), fill(1<<20)))}, 5},
		"short fill":    {[]asm.Func{run(asm.Forever(count(), fill(shortBulk)))}, 1024},
		"host call":     {[]asm.Func{hostFunc, run(asm.Forever(count(), asm.Const(1), asm.Call(0), asm.Op(opDrop)))}, 1},
		"host call by table": {[]asm.Func{hostFunc,
			run(asm.Forever(count(), asm.Const(1), asm.Const(0), asm.Op(opCallIndirect, 0, 0), asm.Op(opDrop)))}, 1},
	} {
		t.Run(name, func(t *testing.T) {
			const pauses = 3
			instance := instantiate(t, c.funcs...)
			if _, err := instance.ExportedFunction("run").Call(afterPauses(t, pauses)); !errors.Is(err, errPauses) {
				t.Fatalf("the call ended with %v", err)
			}
			if turns := counted(instance); turns == 0 || turns > pauses*c.mostTurns {
				t.Errorf("%d turns in %d pauses, want up to %d for each", turns, pauses, c.mostTurns)
			}
		})
	}
}

func TestStartFunctionIsStopped(t *testing.T) {
	binary := rewritten(t, asm.Module{Start: "start", Funcs: []asm.Func{hostFunc, {Name: "start", Code: asm.Forever()}}})
	if _, err := newRuntime(t).Instantiate(afterPauses(t, 2), binary); !errors.Is(err, errPauses) {
		t.Fatalf("instantiation ended with %v", err)
	}
}

// If a pause stops being a point where Go preempts, this test hangs: the first collection waits for the guest,
// and the guest for a cancellation that follows the collections.
func TestCollectorRunsWhileAGuestSpins(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	started := asm.Func{Module: "test", Name: "started"}
	spinning := make(chan struct{})
	wasm := newRuntime(t)
	if _, err := wasm.NewHostModuleBuilder(started.Module).NewFunctionBuilder().
		WithFunc(func() { close(spinning) }).Export(started.Name).Instantiate(t.Context()); err != nil {
		t.Fatal(err)
	}
	binary := rewritten(t, asm.Module{Start: "spin", Funcs: []asm.Func{started, {Name: "spin", Code: asm.Seq(asm.Call(0), asm.Forever())}}})

	ctx, cancel := context.WithCancel(t.Context())
	go func() {
		<-spinning
		runtime.GC()
		runtime.GC()
		cancel()
	}()
	if _, err := wasm.Instantiate(ctx, binary); !errors.Is(err, context.Canceled) {
		t.Fatalf("the guest ended with %v", err)
	}
}

func TestDeepRecursionEndsWithinTheStack(t *testing.T) {
	var keep, use asm.Code // Values that live across the call make the frame large.
	for i := range 200 {
		keep = asm.Seq(keep, asm.Const(int32(8*i)), asm.Op(opI32Load, 2, 0), asm.Op(opLocalSet, i))
		use = asm.Seq(use, asm.Const(8), asm.Op(opLocalGet, i), asm.Op(opI32Store, 2, 0))
	}
	for name, f := range map[string]asm.Func{
		"small frames": {Name: "run", Code: asm.Call(0)},
		"large frames": {Name: "run", Locals: strings.Repeat(asm.I32, 200), Code: asm.Seq(keep, asm.Call(0), use)},
	} {
		t.Run(name, func(t *testing.T) {
			run := instantiate(t, f).ExportedFunction("run")
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			if _, err := run.Call(t.Context()); !errors.Is(err, ErrTooDeep) {
				t.Fatalf("the call ended with %v", err)
			}
			runtime.ReadMemStats(&after)
			// The stack grows by doubling, so all its copies together are twice the last.
			if last := (after.TotalAlloc - before.TotalAlloc) / 2; last > 2*stackBytes {
				t.Errorf("the stack grew to %d bytes", last)
			}
		})
	}
}

func TestEveryWayOutGivesTheStackBack(t *testing.T) {
	results := asm.Seq(asm.Const(1), asm.Const64(2))
	for name, leave := range map[string]asm.Code{
		"end":      results,
		"return":   asm.Seq(asm.Loop(results, asm.Op(opReturn)), asm.Op(opUnreachable)),
		"br":       asm.Seq(asm.Block(results, asm.Op(opBr, 1)), asm.Op(opUnreachable)),
		"br_if":    asm.Seq(results, asm.Const(1), asm.Op(opBrIf, 0), asm.Op(opUnreachable)),
		"br_table": asm.Seq(results, asm.Const(0), asm.Op(opBrTable, 0, 0)),
	} {
		t.Run(name, func(t *testing.T) {
			instance := instantiate(t,
				asm.Func{Results: asm.I32 + asm.I64, Code: leave},
				asm.Func{Name: "run", Code: asm.Forever(count(), asm.Call(0), asm.Op(opDrop), asm.Op(opDrop))})
			if _, err := instance.ExportedFunction("run").Call(afterPauses(t, 20)); !errors.Is(err, errPauses) {
				t.Fatalf("after %d calls: %v", counted(instance), err)
			}
			if calls := counted(instance); calls < stackBytes/64 {
				t.Errorf("%d calls are too few to have used up the stack", calls)
			}
		})
	}
}

func TestCountersLieBehindImportedGlobals(t *testing.T) {
	wasm := newRuntime(t)
	env := asm.Seq([]byte(preamble),
		asm.Section(globalSection, asm.Seq(asm.Code{1, typeI32, 0}, asm.Const(42), asm.Op(opEnd))),
		asm.Section(exportSection, asm.Code{1, 1, 'g', globalKind, 0}))
	if _, err := wasm.InstantiateWithConfig(t.Context(), env, wazero.NewModuleConfig().WithName("env")); err != nil {
		t.Fatal(err)
	}
	instance, err := wasm.Instantiate(t.Context(), rewritten(t, asm.Module{ImportedGlobal: "g", Funcs: []asm.Func{{
		Name: "run",
		Code: asm.Forever(asm.Const(1<<30), asm.Op(opGlobalSet, 1), asm.Const(0), asm.Op(opGlobalGet, 0), asm.Op(opI32Store, 2, 0)),
	}}}))
	if err != nil {
		t.Fatal(err)
	}
	if _, err := instance.ExportedFunction("run").Call(afterPauses(t, 2)); !errors.Is(err, errPauses) || counted(instance) != 42 {
		t.Fatalf("the call read %d, and ended with %v", counted(instance), err)
	}
}

func TestTableStopsGrowingAtItsBound(t *testing.T) {
	grow := asm.Seq(asm.Op(opRefNull, typeFuncRef), asm.Op(opLocalGet, 0), asm.Op(opMisc, tableGrow, 0))
	run := instantiate(t, asm.Func{Name: "run", Params: asm.I32, Results: asm.I32, Code: grow}).ExportedFunction("run")
	for by, grows := range map[uint64]bool{1000: true, maxTableEntries: false} {
		if got, err := run.Call(t.Context(), by); err != nil || (int32(got[0]) >= 0) != grows {
			t.Errorf("growing by %d gave %v, %v", by, got, err)
		}
	}
}

// wazero reads one byte of a vector opcode, so it would take the padding for instructions.
func TestPaddedOpcodeIsWrittenShort(t *testing.T) {
	load := func(opcode ...byte) []byte {
		code := asm.Seq(asm.Const(0), asm.Code{opVector}, opcode, asm.Code{4, 0, opDrop})
		return rewritten(t, asm.Module{Funcs: []asm.Func{{Code: code}}})
	}
	if padded, short := load(0x80, 0x00), load(0x00); !bytes.Equal(padded, short) {
		t.Errorf("got  %x\nwant %x", padded, short)
	}
}

func TestJoinedSegmentsLeaveTheSameMemory(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 100 {
		segments, address := asm.Code{6}, int32(100)
		for range segments[0] {
			address += random.Int32N(100) - 12 // Some lie before the last, or overlap it.
			segments = asm.Seq(segments, asm.Code{0}, asm.Const(address), asm.Code{opEnd, 3, 1, 2, byte(address)})
		}
		binary := asm.Seq([]byte(preamble), asm.Section(memorySection, asm.Code{1, 0, 1}),
			asm.Section(exportSection, []byte("\x01\x06memory\x02\x00")), asm.Section(dataSection, segments))
		m, err := Rewrite(binary)
		if err != nil || compare(t, binary, m) != nil {
			t.Fatalf("%x: %v", binary, err)
		}
	}
}

func TestSegmentsAreJoinedInAnyOrder(t *testing.T) {
	segment := func(address int32, content string) asm.Code {
		return asm.Seq(asm.Code{0}, asm.Const(address), asm.Code{opEnd, byte(len(content))}, []byte(content))
	}
	m, err := Rewrite(asm.Seq([]byte(preamble), asm.Section(dataSection, asm.Seq(asm.Code{3}, segment(20, "c"), segment(16, "a"), segment(18, "b")))))
	if want := asm.Section(dataSection, asm.Seq(asm.Code{1}, segment(16, "a\x00b\x00c"))); err != nil || !bytes.HasSuffix(m.Binary, want) {
		t.Errorf("got %q, %v", m.Binary, err)
	}
}

func TestTraceHasTheGuestsNames(t *testing.T) {
	binary := asm.Seq(
		asm.Module{Start: "run", Funcs: []asm.Func{hostFunc, {Code: asm.Op(opUnreachable)}, {Name: "run", Code: asm.Call(1)}}}.Assemble(),
		asm.Section(customSection, asm.Seq([]byte("\x04name"), asm.Section(functionNames, []byte("\x02\x01\x05inner\x02\x05outer")))))
	m, err := Rewrite(binary)
	if err != nil {
		t.Fatal(err)
	}
	_, err = newRuntime(t).Instantiate(t.Context(), m.Binary)
	if err == nil || !strings.Contains(err.Error(), "inner()\n\t.outer()") {
		t.Errorf("got %v", err)
	}
}

func TestRefusals(t *testing.T) {
	code := func(code ...asm.Code) []byte {
		return asm.Module{Funcs: []asm.Func{{Code: asm.Seq(code...)}}}.Assemble()
	}
	sections := func(sections ...[]byte) []byte { return asm.Seq([]byte(preamble), asm.Seq(sections...)) }
	oneFunction := asm.Seq(asm.Section(typeSection, asm.Code{1, typeFunction, 0, 0}), asm.Section(functionSection, asm.Code{1, 0}))
	billion := asm.Op(0, 1e9)[1:]

	for _, c := range []struct {
		what, want string
		binary     []byte
	}{
		{"setting the fuel", "no global 1", code(asm.Const(1), asm.Op(opGlobalSet, 1))},
		{"reading the stack", "no global 2", code(asm.Op(opGlobalGet, 2), asm.Op(opDrop))},
		{"exporting the fuel", "no global 0", sections(asm.Section(exportSection, asm.Code{1, 1, 'g', globalKind, 0}))},
		{"calling a helper", "no function 1", code(asm.Call(1))},
		{"a helper in a table", "no function 0", sections(asm.Section(elementSection, asm.Code{1, notActive, 0, 1, 0}))},
		{"importing the pause", "reserved", asm.Module{Funcs: []asm.Func{{Module: hostModule, Name: hostPause}}}.Assemble()},
		{"skipping the end", "no label 1", code(asm.Op(opBr, 1))},
		{"code behind the end", "left over", code(asm.Op(opEnd), asm.Op(opNop))},
		{"no end", "cut short", code(asm.Op(opBlock, typeNone))},
		{"a tail call", "0x12 is not in WebAssembly 2.0", code(asm.Op(0x12, 0))},
		{"an exception", "0x1f is not in WebAssembly 2.0", code(asm.Op(0x1f, typeNone, 0), asm.Op(opEnd))},
		{"an atomic wait", "0xfe is not in WebAssembly 2.0", code(asm.Op(0xfe, 1, 2, 0))},
		{"relaxed SIMD", "0xfd 256 is not in WebAssembly 2.0", code(asm.Op(opVector, 256))},
		{"a second memory", "no memory 1", code(asm.Op(opMemorySize, 1), asm.Op(opDrop))},
		{"ref.func", "ref.func", code(asm.Op(opRefFunc, 0), asm.Op(opDrop))},
		{"shared memory", "shared", sections(asm.Section(memorySection, asm.Code{1, 3, 1, 1}))},
		{"a vast table", "entries", sections(asm.Section(tableSection, asm.Seq(asm.Code{1, typeFuncRef, 0}, billion)))},
		{"a vast count", "cut short", sections(asm.Section(typeSection, billion))},
		{"vast locals", "too many locals", sections(oneFunction, asm.Section(codeSection, asm.Seq(asm.Code{1, 8, 1}, billion, asm.Code{typeI32, opEnd})))},
		{"a missing body", "no code", sections(oneFunction)},
		{"a section twice", "out of order", sections(oneFunction, oneFunction)},
		{"text", "does not begin", []byte("(module)")},
	} {
		if _, err := Rewrite(c.binary); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v, want %q", c.what, err, c.want)
		}
	}
}

func TestFingerprintCoversEveryFile(t *testing.T) {
	var fingerprint bytes.Buffer
	Fingerprint(&fingerprint)
	files, _ := filepath.Glob("*.go")
	for _, file := range files {
		text, err := os.ReadFile(file)
		if err != nil || !strings.HasSuffix(file, "_test.go") && !bytes.Contains(fingerprint.Bytes(), text) {
			t.Errorf("add %s to the go:embed line in meter.go (%v)", file, err)
		}
	}
}
