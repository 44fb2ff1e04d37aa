package process

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	goruntime "runtime"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/klamm/klamm/sdk"
	"github.com/klamm/klamm/sdk/abi"
)

func TestCallsOfAnySizeRunAtOnce(t *testing.T) {
	t.Parallel()
	p := load(t, puppetFile(t))
	var calls sync.WaitGroup
	for _, size := range []int{0, 1, 2, 3, 1000, 1 << 20, 9 << 20} {
		calls.Go(func() {
			for range 3 {
				if got, err := ask(p.ctx, p.Plugin, "size", sdk.Record{Value: make([]byte, size)}); got != fmt.Sprint(size) {
					t.Errorf("sent %d bytes, got %q and %v", size, got, err)
				}
			}
		})
	}
	calls.Wait()
}

func TestChildInheritsNoEnvironmentAndNoInput(t *testing.T) {
	t.Setenv("DATABASE_PASSWORD", "secret")
	t.Setenv("TMPDIR", filepath.Join(t.TempDir(), strings.Repeat("too-long-for-a-socket", 5)))
	input := filepath.Join(t.TempDir(), "input")
	if err := os.WriteFile(input, []byte("secret"), 0o600); err != nil {
		t.Fatal(err)
	}
	stdin := os.Stdin
	defer func() { _, os.Stdin = os.Stdin.Close(), stdin }()
	os.Stdin, _ = os.Open(input)

	if got := load(t, puppetFile(t)).ask("inheritance"); strings.Contains(got, "secret") || strings.Contains(got, "[PATH=") || strings.Contains(got, " PATH=") {
		t.Errorf("the child has %s", got)
	}
}

func TestOutputGoesToThePluginsLog(t *testing.T) {
	t.Parallel()
	p := load(t, puppetFile(t))
	p.ask("print")
	for _, want := range []string{`msg="before the handshake"`, "level=INFO msg=logged n=1", "msg=printed stream=stdout", `long end" stream=stderr`} {
		p.awaitLog(want)
	}
}

func TestPanicCostsOnlyItsCall(t *testing.T) {
	t.Parallel()
	p := load(t, puppetFile(t))
	pid := p.number("pid")
	_, err := ask(p.ctx, p.Plugin, "panic")
	wantError(t, err, "panic: in the call")
	if p.number("pid") != pid {
		t.Error("the process was replaced")
	}
}

func TestCrashedChildIsRestartedWithBackoff(t *testing.T) {
	t.Parallel()
	p := load(t, puppetFile(t))
	for _, pause := range []string{"100ms", "200ms", "400ms"} {
		grandchild := p.number("spawn") // It holds the child's output open.
		_, err := ask(p.ctx, p.Plugin, "crash")
		wantError(t, err, `ended (exit status 2) after printing "panic: beside the call"`)
		p.awaitLog("restart_in=" + pause)
		awaitEnd(t, grandchild)
	}
	if p.number("pid"); p.Fault() != nil {
		t.Errorf("it answers, yet has the fault %v", p.Fault())
	}
}

func TestLateCallCostsTheProcessOnlyIfItNeverEnds(t *testing.T) {
	t.Parallel()
	p := load(t, puppetFile(t))
	pid := p.number("pid")
	p.askTooLate("wait")
	if p.awaitLog("gave up"); p.number("pid") != pid {
		t.Error("a call that heeded its deadline cost the process")
	}
	p.askTooLate("hang")
	p.awaitLog(errStuck.Error())
	awaitEnd(t, pid)
	p.number("pid")
}

func TestFrozenChildHoldsUpNeitherACallNorClose(t *testing.T) {
	t.Parallel()
	p := load(t, puppetFile(t))
	pid := p.number("pid")
	signal(t, pid, syscall.SIGSTOP)
	p.askTooLate("size", sdk.Record{Value: make([]byte, 8<<20)}) // Too much for the connection to hold.
	awaitEnd(t, pid)

	pid = p.number("pid")
	signal(t, pid, syscall.SIGSTOP)
	if err := p.Close(); err != nil || syscall.Kill(pid, 0) == nil {
		t.Errorf("Close gave %v, and must leave no process", err)
	}
	_, err := ask(p.ctx, p.Plugin, "pid")
	wantError(t, err, "unloaded")
}

func TestKilledBrokerLeavesNoProcessAndNoSocket(t *testing.T) {
	t.Parallel()
	temp, err := os.MkdirTemp("/tmp", "klamm") //nolint:usetesting // The name must be short enough for a socket.
	if err != nil {
		t.Fatal(err)
	}
	defer os.RemoveAll(temp)
	path := puppetFile(t)
	host := exec.CommandContext(t.Context(), path)
	host.Env = []string{hostKey + "=" + path, "TMPDIR=" + temp}
	out, _ := host.StdoutPipe()
	if err := host.Start(); err != nil {
		t.Fatal(err)
	}
	var pid int
	if _, err := fmt.Fscan(out, &pid); err != nil {
		t.Fatal(err)
	}
	if goruntime.GOOS == "linux" {
		signal(t, pid, syscall.SIGSTOP) // Now only the death signal can end it.
	}
	_, _ = host.Process.Kill(), host.Wait()
	awaitEnd(t, pid)
	if left, _ := os.ReadDir(temp); len(left) > 0 {
		t.Errorf("left behind: %v", left)
	}
}

func TestChildExitsWhenItsLifelineEnds(t *testing.T) {
	t.Parallel()
	theirs, lifeline, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer theirs.Close()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	child := exec.CommandContext(ctx, puppetFile(t))
	child.Dir, child.ExtraFiles = t.TempDir(), []*os.File{theirs}
	child.Env = []string{abi.CookieKey + "=" + abi.CookieValue, abi.LifelineKey + "=3", "PLUGIN_UNIX_SOCKET_DIR=."}
	if err := errors.Join(child.Start(), lifeline.Close(), child.Wait()); err != nil {
		t.Error(err)
	}
}

func TestChildOutlivesTheThreadThatLoadedIt(t *testing.T) {
	t.Parallel()
	loaded := make(chan *puppet)
	go func() {
		goruntime.LockOSThread() // The thread ends with this goroutine.
		p, _ := tryLoad(t, puppetFile(t))
		loaded <- p
	}()
	p := <-loaded
	for range 100 {
		if _, err := ask(p.ctx, p.Plugin, "pid"); err != nil {
			t.Fatal(err)
		}
	}
}

func TestChildWithAnotherManifestIsNotCalled(t *testing.T) {
	t.Parallel()
	path := puppetFile(t)
	p := load(t, path)
	if err := os.WriteFile(path+".version", []byte("2"), 0o600); err != nil {
		t.Fatal(err)
	}
	signal(t, p.number("pid"), syscall.SIGKILL)
	p.awaitFault("another manifest")
	_, err := ask(p.ctx, p.Plugin, "pid")
	wantError(t, err, "restart the broker")

	_ = os.Remove(path + ".version")
	p.number("pid")
}

func TestChecksumIsCheckedAtEachStart(t *testing.T) {
	t.Parallel()
	path := puppetFile(t)
	code, _ := os.ReadFile(path)
	sum, other := fmt.Sprintf("%x", sha256.Sum256(code)), strings.Repeat("0", 64)
	_, err := tryLoad(t, path, other)
	wantError(t, err, sum+", which plugin.checksums does not list")

	p := load(t, path, other, sum)
	signal(t, p.number("pid"), syscall.SIGKILL)
	p.awaitLog("restarted")
	pid := p.number("pid")
	if err := errors.Join(os.Remove(path), os.WriteFile(path, []byte("#!/bin/sh\n: >$0.ran\n"), 0o700)); err != nil {
		t.Fatal(err)
	}
	signal(t, pid, syscall.SIGKILL)
	p.awaitFault("does not list")
	if _, err := os.Stat(path + ".ran"); err == nil {
		t.Error("the changed file was run")
	}
}

// It is not parallel: a fork while a script is open for writing would make the script "busy".
func TestProgramThatIsNoPluginIsRefusedWithTheReason(t *testing.T) {
	for script, want := range map[string]string{
		"\x7fELF for another machine":                                    "build it for this machine",
		"#!/bin/sh\necho usage: backup DIR >&2; exit 3":                  `may not be a plugin (klamm plugin build --runtime process makes one): its process ended (exit status 3) after printing "usage: backup DIR"`,
		"#!/bin/sh\necho '1|2|unix|/none|grpc'; exec /bin/sleep 600":     "another ABI version",
		"#!/bin/sh\necho '1|1|tcp|none|grpc'; exec /bin/sleep 600":       "must use a Unix socket",
		"#!/bin/sh\necho \"1|1|unix|$0.none|grpc\"; exec /bin/sleep 600": "no such file",
	} {
		path := filepath.Join(t.TempDir(), "plugin")
		if err := os.WriteFile(path, []byte(script), 0o700); err != nil {
			t.Fatal(err)
		}
		_, err := tryLoad(t, path)
		wantError(t, err, want)
	}
}

func TestLoadOfASilentProgramEndsWithItsContext(t *testing.T) {
	path := filepath.Join(t.TempDir(), "plugin")
	if err := os.WriteFile(path, []byte("#!/bin/sh\necho $$; exec /bin/sleep 600"), 0o700); err != nil {
		t.Fatal(err)
	}
	p, pid := &puppet{t: t}, 0
	ctx, cancel := context.WithCancel(t.Context())
	failed := make(chan error)
	go func() {
		_, err := start(ctx, path, nil, p.log.Logger())
		failed <- err
	}()
	p.awaitLog("msg=")
	cancel()
	wantError(t, <-failed, "canceled")
	_, line, _ := strings.Cut(p.log.String(), "msg=")
	if _, err := fmt.Sscan(line, &pid); err != nil || syscall.Kill(pid, 0) == nil {
		t.Errorf("process %d is left: %v", pid, err)
	}
}

// BenchmarkDecide is one call of a compaction pass.
func BenchmarkDecide(b *testing.B) {
	self, err := os.Executable()
	if err != nil {
		b.Fatal(err)
	}
	c, err := start(b.Context(), self, nil, slog.New(slog.DiscardHandler))
	if err != nil {
		b.Fatal(err)
	}
	b.Cleanup(func() { _ = c.close() })
	const records = 8192
	batch, fates := sdk.Batch{Records: make([]sdk.Record, records)}, make([]sdk.Fate, records)
	for b.Loop() {
		if err := c.plugin.Compaction.Decide(b.Context(), batch, fates); err != nil {
			b.Fatal(err)
		}
	}
}
