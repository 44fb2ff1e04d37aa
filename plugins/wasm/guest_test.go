package wasm

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	asm "github.com/klamm/klamm/internal/wasmtest"
	"github.com/klamm/klamm/sdk/abi"
)

func TestGuestThatFailsIsStoppedAndReplaced(t *testing.T) {
	r := newRig(t, sharedCache)
	p := r.loadProbe()
	for _, c := range []struct {
		does, want string
		timeout    time.Duration
	}{
		{does: "loop", want: "ran past its deadline", timeout: 50 * time.Millisecond},
		{does: "tree", want: "ran past its deadline", timeout: 50 * time.Millisecond},
		{does: "recursion", want: "ran out of stack"},
		{does: "hog", want: "ran out of memory at 40 MiB (wasm.memory.max.bytes)"},
		{does: "error", want: "no such luck"},
		{does: "panic", want: "panic: out of cheese"},
		{does: "goroutine", want: "panic: out of cheese"},
		{does: "deadlock", want: "fatal error: all goroutines are asleep"},
		{does: "exit", want: "exited with status 0: goodbye"},
	} {
		_, err := r.ask(within(t, cmp.Or(c.timeout, time.Minute)), p, c.does, "")
		wantError(t, err, c.want)
		if calls, err := r.ask(t.Context(), p, "calls", ""); calls != "1" {
			t.Errorf("after %s, the instance has had %s calls (%v)", c.does, calls, err)
		}
	}
	if calls, err := r.ask(t.Context(), p, "calls", ""); calls != "2" {
		t.Errorf("an instance that answered has had %s calls (%v)", calls, err)
	}
	for _, want := range []string{"main.descend", "panic: out of cheese", "goodbye"} {
		if !strings.Contains(r.log.String(), want) {
			t.Errorf("the log lacks %q:\n%s", want, r.log)
		}
	}
}

func TestGuestIsShutIn(t *testing.T) {
	t.Setenv("SECRET", "swordfish")
	file := filepath.Join(t.TempDir(), "secret")
	if err := os.WriteFile(file, []byte("swordfish"), 0o644); err != nil {
		t.Fatal(err)
	}
	r := newRig(t, sharedCache)
	p := r.loadProbe()
	for does, want := range map[string]string{
		"file":        "open " + file + ": Bad file number",
		"socket":      "Bad file number",
		"environment": "[GOMEMLIMIT=31457280]",
		"clock":       "2022",
		"garbage":     "collected", // Go would let its heap double, and pass the cap.
	} {
		if got, err := r.ask(t.Context(), p, does, file); got != want {
			t.Errorf("%s: got %q, %v, want %q", does, got, err, want)
		}
	}

	one, _ := r.ask(t.Context(), r.loadProbe(), "random", "")
	if other, err := r.ask(t.Context(), r.loadProbe(), "random", ""); one == other {
		t.Errorf("two instances drew %q (%v)", one, err)
	}
}

func TestOutputReachesTheLogWithinBounds(t *testing.T) {
	r := newRig(t, sharedCache)
	p := r.loadProbe()
	for _, does := range []string{"talk", "flood"} {
		if _, err := r.ask(t.Context(), p, does, ""); err != nil {
			t.Fatal(err)
		}
	}
	log := r.log.String()
	for _, want := range []string{`INFO msg="by the logger"`, `INFO msg="by stdout"`, `WARN msg="by stderr"`, "lines=200"} {
		if !strings.Contains(log, want) {
			t.Errorf("the log lacks %s", want)
		}
	}
	if len(log) > 110_000 {
		t.Errorf("the log has %d bytes", len(log))
	}
}

func TestRequestsOfAnySizeArriveAtOnce(t *testing.T) {
	r := newRig(t, sharedCache)
	p := r.loadProbe()
	var callers sync.WaitGroup
	for range 4 {
		callers.Go(func() {
			for size, want := range map[int]string{0: "0", 70_000: "70000", 10: "10", 3e6: "3000000"} {
				if got, err := r.ask(t.Context(), p, "size", strings.Repeat("v", size)); got != want {
					t.Errorf("got %q, %v, want %s", got, err, want)
				}
			}
		})
	}
	callers.Wait()
	_, err := r.ask(t.Context(), p, "size", strings.Repeat("v", 41<<20))
	wantError(t, err, "ran out of memory")
}

func TestHandmadeFailures(t *testing.T) {
	logImport := asm.Func{Module: abi.ImportModule, Name: abi.ImportLog, Params: asm.I32 + asm.I32}
	// As a guest without WASI tells of its panic: kind, size, level, the message's size, the message, no attributes.
	line := []byte("\x03\x10\x00\x00\x00\x08\x00\x00\x00\x04\x00\x00\x00oops\x00\x00\x00\x00")
	logThenTrap := asm.Seq(asm.Const(asm.DataAddress), asm.Const(int32(len(line))), asm.Call(0), asm.Op(opUnreachable))

	for want, g := range map[string]asm.Guest{
		"malformed: it starts with the byte 0x67": {Data: []byte("garbage")},
		"outside the plugin's memory":             {Answer: asm.Const64(-1)},
		"crashed (unreachable): oops":             {Imports: []asm.Func{logImport}, Data: line, Answer: logThenTrap},
		"was given no log line":                   {Imports: []asm.Func{logImport}, Answer: logThenTrap},
	} {
		r := newRig(t, t.TempDir())
		g.Manifest = asm.Manifest(abi.Version, "odd", asm.Check)
		_, err := r.ask(t.Context(), r.load(g.Module().Assemble()), "t", "")
		wantError(t, err, want)
	}
}

// spinner returns a guest that prints a line in each call, and then loops.
func spinner() []byte {
	g := handmade("spinner")
	g.Imports = []asm.Func{{Module: "wasi_snapshot_preview1", Name: "fd_write", Params: strings.Repeat(asm.I32, 4), Results: asm.I32}}
	g.Data = []byte("\x08\x04\x00\x00\x09\x00\x00\x00spinning\n") // The address and size of the text, and the text.
	g.Answer = asm.Seq(asm.Const(1), asm.Const(asm.DataAddress), asm.Const(1), asm.Const(4096), asm.Call(0), asm.Op(opDrop), asm.Forever())
	return g.Module().Assemble()
}

func TestCallsBeyondTheBoundWaitAndOutliveAClose(t *testing.T) {
	r := newRig(t, t.TempDir())
	p := r.load(spinner())
	ctx, cancel := context.WithCancel(t.Context())
	var spinners sync.WaitGroup
	for range r.Limits.Instances {
		spinners.Go(func() {
			if _, err := r.ask(ctx, p, "t", ""); !errors.Is(err, context.Canceled) {
				t.Errorf("a spinner ended with %v", err)
			}
		})
	}
	await(t, "the spinners", func() bool { return strings.Count(r.log.String(), "spinning") == r.Limits.Instances })
	_, err := r.ask(within(t, 10*time.Millisecond), p, "t", "")
	wantError(t, err, "all its 2 instances stayed busy (wasm.instances.max)")

	if err := errors.Join(p.Close(), p.Close()); err != nil {
		t.Error(err)
	}
	_, err = r.ask(t.Context(), p, "t", "")
	wantError(t, err, "unloaded")
	cancel()
	spinners.Wait()
}
