package process

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/klamm/klamm/internal/process"
	"github.com/klamm/klamm/internal/testlog"
	"github.com/klamm/klamm/plugins/cleanup/compact"
	"github.com/klamm/klamm/plugins/internal/runtimes"
	"github.com/klamm/klamm/sdk"
	"github.com/klamm/klamm/sdk/abi"
	"github.com/klamm/klamm/sdk/serve"
)

const (
	patience = time.Minute
	// hostKey makes the test binary stand in for a broker that has loaded the plugin at that path.
	hostKey = "KLAMM_TEST_HOST"
)

// The test binary is also the plugin, so that nothing has to be built.
func TestMain(m *testing.M) {
	switch {
	case filepath.Base(os.Args[0]) == "bare":
		panic(serveBare())
	case os.Getenv(abi.CookieKey) != "":
		fmt.Println("before the handshake")
		version, _ := os.ReadFile(os.Args[0] + ".version")
		serve.Main(sdk.Plugin{
			Name: "puppet", Version: string(version),
			Produce: &sdk.ProduceCheck{Needs: sdk.NeedValue, Check: obey}, Compaction: compact.Plugin.Compaction,
		})
	case os.Getenv(hostKey) != "":
		c, err := start(context.Background(), os.Getenv(hostKey), nil, slog.New(slog.DiscardHandler))
		if err != nil {
			panic(err)
		}
		fmt.Println(ask(context.Background(), c.plugin, "pid"))
		time.Sleep(patience)
	default:
		goleak.VerifyTestMain(m)
	}
}

// obey does what the principal says, and tells the outcome in a rejection.
func obey(ctx context.Context, w sdk.Write) (*sdk.Rejection, error) {
	var outcome any
	switch w.Principal {
	case "pid":
		outcome = os.Getpid()
	case "size":
		outcome = len(w.Records[0].Value)
	case "inheritance":
		input, _ := io.ReadAll(os.Stdin)
		outcome = append(os.Environ(), string(input))
	case "print":
		sdk.Logger(ctx).Info("logged", "n", 1)
		fmt.Println("printed")
		fmt.Fprintln(os.Stderr, strings.Repeat("long ", 30_000)+"end")
	case "spawn":
		sleeper := exec.Command("/bin/sleep", "600")
		sleeper.Stdout, sleeper.Stderr = os.Stdout, os.Stderr
		if err := sleeper.Start(); err != nil {
			return nil, err
		}
		outcome = sleeper.Process.Pid
	case "panic":
		panic("in the call")
	case "crash":
		go panic("beside the call")
		select {}
	case "wait":
		<-ctx.Done()
		sdk.Logger(ctx).Info("gave up")
		return nil, ctx.Err()
	case "hang":
		select {}
	}
	return &sdk.Rejection{Message: fmt.Sprint(outcome)}, nil
}

func ask(ctx context.Context, p sdk.Plugin, what string, records ...sdk.Record) (string, error) {
	rejection, err := p.Produce.Check(ctx, sdk.Write{Principal: what, Records: records})
	if err != nil {
		return "", err
	}
	return rejection.Message, nil
}

// puppetFile returns a path of its own for the test binary.
func puppetFile(t *testing.T) string { return selfAs(t, "puppet") }

func selfAs(t *testing.T, name string) string {
	self, err := os.Executable()
	path := filepath.Join(t.TempDir(), name)
	if err = errors.Join(err, os.Symlink(self, path)); err != nil {
		t.Fatal(err)
	}
	return path
}

// A puppet is the test binary, loaded as a plugin.
type puppet struct {
	runtimes.Loaded
	t   *testing.T
	ctx context.Context
	log testlog.Buffer
}

func tryLoad(t *testing.T, path string, checksums ...string) (_ *puppet, err error) {
	p := &puppet{t: t}
	p.ctx = sdk.WithLogger(t.Context(), p.log.Logger())
	if p.Loaded, err = (runtime{p.log.Logger(), checksums}).Load(t.Context(), runtimes.File{Path: path}); err == nil {
		t.Cleanup(func() { _ = p.Close() })
	}
	return p, err
}

func load(t *testing.T, path string, checksums ...string) *puppet {
	t.Helper()
	p, err := tryLoad(t, path, checksums...)
	if err != nil {
		t.Fatal(err)
	}
	return p
}

// ask waits until the plugin answers.
func (p *puppet) ask(what string, records ...sdk.Record) (outcome string) {
	p.t.Helper()
	await(p.t, "an answer", func() bool {
		var err error
		outcome, err = ask(p.ctx, p.Plugin, what, records...)
		return err == nil
	})
	return outcome
}

// askTooLate makes a call that misses its deadline. On a busy machine that can pass before the call is even sent.
func (p *puppet) askTooLate(what string, records ...sdk.Record) {
	p.t.Helper()
	timeout := 100 * time.Millisecond
	await(p.t, "a call that is sent and is late", func() bool {
		timeout *= 2
		ctx, cancel := context.WithTimeout(p.ctx, timeout)
		defer cancel()
		_, err := ask(ctx, p.Plugin, what, records...)
		return errors.Is(err, context.DeadlineExceeded) && strings.Contains(err.Error(), "did not answer in time")
	})
}

func (p *puppet) number(what string) int {
	p.t.Helper()
	n, _ := strconv.Atoi(p.ask(what))
	if n <= 1 {
		p.t.Fatalf("%s gave no process id", what)
	}
	return n
}

func (p *puppet) awaitLog(want string) {
	p.t.Helper()
	await(p.t, want+" in the log", func() bool { return strings.Contains(p.log.String(), want) })
}

func (p *puppet) awaitFault(want string) {
	p.t.Helper()
	await(p.t, "the fault "+want, func() bool { return strings.Contains(fmt.Sprint(p.Fault()), want) })
}

func await(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !done(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

func signal(t *testing.T, pid int, s syscall.Signal) {
	t.Helper()
	if err := process.Signal(pid, s); err != nil {
		t.Fatal(err)
	}
}

// awaitEnd counts a zombie as ended, since a container may have nobody to reap an orphan.
func awaitEnd(t *testing.T, pid int) {
	t.Helper()
	await(t, fmt.Sprint("the end of process ", pid), func() bool {
		stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
		return syscall.Kill(pid, 0) != nil || strings.Contains(string(stat), ") Z ")
	})
}

func wantError(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got %v, want %q", err, want)
	}
}
