package wasm

import (
	"context"
	"log"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/klamm/klamm/internal/testlog"
	asm "github.com/klamm/klamm/internal/wasmtest"
	"github.com/klamm/klamm/plugins/internal/runtimes"
	"github.com/klamm/klamm/plugins/wasm/internal/cache"
	"github.com/klamm/klamm/plugins/wasm/internal/sandbox"
	"github.com/klamm/klamm/sdk"
	"github.com/klamm/klamm/sdk/abi"
)

const (
	opUnreachable = 0x00
	opDrop        = 0x1a
)

var (
	// sharedCache spares all tests but the first the compiling of the probe.
	sharedCache string
	probe       = sync.OnceValues(func() ([]byte, error) { return asm.Build(context.Background(), "./testdata/probe") })
)

func TestMain(m *testing.M) {
	var err error
	if sharedCache, err = os.MkdirTemp("", "klamm-wasm-test-"); err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(sharedCache)
	m.Run()
}

// A rig is a runtime, whose plugins log where it does.
type rig struct {
	testing.TB
	*sandbox.Compiler
	log *testlog.Buffer
}

func newRig(t testing.TB, cacheDir string) rig {
	log := new(testlog.Buffer)
	return rig{TB: t, log: log, Compiler: &sandbox.Compiler{
		Limits: sandbox.Limits{MemoryBytes: 40 << 20, CallTimeout: time.Minute, Instances: 2},
		Cache:  &cache.Cache{Dir: cacheDir, MaxBytes: 1 << 30},
		Logger: log.Logger(),
	}}
}

func (r rig) tryLoad(ctx context.Context, code []byte) (runtimes.Loaded, error) {
	loaded, err := runtime{r.Compiler}.Load(ctx, runtimes.File{Code: code})
	if err == nil {
		r.Cleanup(func() { _ = loaded.Close() })
	}
	return loaded, err
}

func (r rig) load(code []byte) runtimes.Loaded {
	r.Helper()
	loaded, err := r.tryLoad(r.Context(), code)
	if err != nil {
		r.Fatal(err)
	}
	return loaded
}

func (r rig) loadProbe() runtimes.Loaded {
	r.Helper()
	code, err := probe()
	if err != nil {
		r.Fatal(err)
	}
	return r.load(code)
}

// ask has a plugin check one record of a topic, and returns the message of its rejection.
func (r rig) ask(ctx context.Context, p runtimes.Loaded, topic, value string) (string, error) {
	write := sdk.Write{Topic: sdk.Topic{Name: topic}, Records: []sdk.Record{{Value: []byte(value)}}}
	rejection, err := p.Plugin.Produce.Check(sdk.WithLogger(ctx, r.log.Logger()), write)
	if rejection == nil {
		return "", err
	}
	return rejection.Message, err
}

// handmade returns a guest that accepts every write.
func handmade(name string) asm.Guest {
	return asm.Guest{Manifest: asm.Manifest(abi.Version, name, asm.Check), Data: asm.Reply(make([]byte, 9))}
}

func wantError(t testing.TB, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("got %v, want an error with %q", err, part)
		}
	}
}

func within(t testing.TB, timeout time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), timeout)
	t.Cleanup(cancel)
	return ctx
}

func await(t testing.TB, what string, done func() bool) {
	t.Helper()
	for patience := within(t, 2*time.Minute); !done(); time.Sleep(5 * time.Millisecond) {
		if patience.Err() != nil {
			t.Fatalf("waited in vain for %s", what)
		}
	}
}
