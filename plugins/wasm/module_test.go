package wasm

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/klamm/klamm/internal/brokertest"
	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/plugins/admin"
	"github.com/klamm/klamm/plugins/kafka"
	"github.com/klamm/klamm/plugins/loader"
	"github.com/klamm/klamm/sdk"
)

func newBroker(t *testing.T) *brokertest.Broker {
	return brokertest.New(t, brokertest.Options{Modules: []kernel.Module{kafka.Module, admin.Module, loader.Module, Module}})
}

func cacheFiles(dir string) []string {
	files, _ := filepath.Glob(filepath.Join(dir, "klamm-wasm-*"))
	return files
}

func TestExampleOfTheREADME(t *testing.T) {
	b, dir := newBroker(t), t.TempDir()
	readme, err := os.ReadFile("README.md")
	if err = errors.Join(err, os.WriteFile(filepath.Join(dir, "spinner.wasm"), spinner(), 0o644)); err != nil {
		t.Fatal(err)
	}
	wantCached := func(when string, want int) {
		if files := cacheFiles(b.Settings["log.dirs"]); len(files) != want {
			t.Errorf("%s, the cache has %v", when, files)
		}
	}
	b.Start()
	wantCached("without a plugin", 0)
	b.Settings["plugin.dir"] = dir
	b.Restart()
	wantCached("by default", 2)

	_, example, _ := strings.Cut(string(readme), "```properties")
	example, _, _ = strings.Cut(example, "```")
	for line := range strings.FieldsSeq(example) {
		key, value, _ := strings.Cut(line, "=")
		b.Settings[key] = value
	}
	b.Restart()
	wantCached("under the example", 0)

	check := b.Host().Config().Current().Broker().Plugin("spinner").Produce.Check
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	go func() {
		for ctx.Err() == nil {
			_, _ = check(ctx, sdk.Write{})
		}
	}()
	await(t, "a call that finds no instance", func() bool {
		_, err := check(within(t, time.Millisecond), sdk.Write{})
		return strings.Contains(err.Error(), "all its 1 instances stayed busy")
	})
}

// crashWhileCompiling leaves an entry in a log folder, and the folder that a compilation has at the moment of a crash.
func crashWhileCompiling(t *testing.T, logDir string) (leftover string) {
	r := newRig(t, logDir)
	r.load(spinner())
	_ = r.Cache.Store([]byte{1}, nil, nil, func(dir string, _ []byte) error {
		leftover = dir
		return errors.New("crash")
	})
	file := filepath.Join(leftover, "wazero-v1", "code.tmp")
	if err := errors.Join(os.MkdirAll(filepath.Dir(file), 0o700), os.WriteFile(file, []byte("half"), 0o600)); err != nil {
		t.Fatal(err)
	}
	return leftover
}

func awaitOnlyTheEntry(t *testing.T, logDir, leftover string) {
	await(t, "the removal of "+leftover, func() bool {
		_, err := os.Stat(leftover)
		return err != nil
	})
	if files := cacheFiles(logDir); len(files) != 2 {
		t.Errorf("the cache has %v", files)
	}
}

func TestBrokerClearsAwayWhatACrashLeft(t *testing.T) {
	b := newBroker(t)
	leftover := crashWhileCompiling(t, b.Settings["log.dirs"])
	b.Start()
	awaitOnlyTheEntry(t, b.Settings["log.dirs"], leftover)
}
