package child_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/klamm/klamm/coordination"
	serve "github.com/klamm/klamm/coordination/child"
	"github.com/klamm/klamm/coordination/memory"
	"github.com/klamm/klamm/internal/brokertest"
	"github.com/klamm/klamm/internal/properties"
	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/kernel/config"
	"github.com/klamm/klamm/plugins/admin"
	"github.com/klamm/klamm/plugins/backends/child"
	"github.com/klamm/klamm/plugins/kafka"
	"github.com/klamm/klamm/plugins/loader"
	"github.com/klamm/klamm/plugins/process"
	"github.com/klamm/klamm/sdk/abi"
)

// TestMain makes the test binary a backend that takes the settings of the README's example.
func TestMain(m *testing.M) {
	if os.Getenv(abi.CookieKey) != "" {
		serve.Main(func(_ context.Context, c serve.Config) (coordination.Backend, error) {
			if c.Settings["sasl.password"] != "change-me" {
				return nil, errors.New("wrong password")
			}
			c.Logger.Info("opened", "keys", strings.Join(slices.Sorted(maps.Keys(c.Settings)), ","), "environment", os.Getenv("PATH") != "")
			return memory.New(), nil
		})
	}
	os.Exit(m.Run())
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// example returns the README's settings with some changed. The folder has the backend, and a second one that is not in use.
func example(t *testing.T, changes map[string]string) map[string]string {
	readme, err := os.ReadFile("README.md")
	must(t, err)
	_, text, _ := strings.Cut(string(readme), "```properties")
	text, _, _ = strings.Cut(text, "```")
	settings, err := properties.ParseMap([]byte(text))
	must(t, err)
	self, err := os.Executable()
	must(t, err)
	settings["plugin.dir"] = t.TempDir()
	for _, name := range []string{"acme-store", "spare"} {
		must(t, os.Symlink(self, filepath.Join(settings["plugin.dir"], name)))
	}
	maps.Copy(settings, changes)
	return settings
}

func broker(t *testing.T, changes map[string]string) *brokertest.Broker {
	return brokertest.New(t, brokertest.Options{
		Modules: []kernel.Module{kafka.Module, admin.Module, loader.Module, process.Module, child.Module}, Settings: example(t, changes),
	})
}

func TestTheExampleRunsWithNoWarningAndShowsNoSecret(t *testing.T) {
	t.Parallel()
	b := broker(t, nil)
	b.Start()
	b.CreateTopic(kernel.NewTopic{Name: "orders", Partitions: 1, ReplicationFactor: 1})
	log := b.Log()
	for _, want := range []string{"keys=endpoint,sasl.password environment=false", "coordination=acme-store", "is not in use"} {
		if !strings.Contains(log, want) {
			t.Errorf("the log lacks %q:\n%s", want, log)
		}
	}
	if strings.Contains(log, "level=WARN") || strings.Contains(log, "level=ERROR") || strings.Contains(log, "change-me") {
		t.Errorf("the log has a complaint or the secret:\n%s", log)
	}
	for _, e := range b.Host().Config().Current().Broker().Describe() {
		if strings.Contains(e.Name, "acme-store") {
			t.Errorf("%s is described", e.Name)
		}
	}
}

func TestMistakesStopTheStart(t *testing.T) {
	t.Parallel()
	notes := t.TempDir()
	must(t, os.WriteFile(filepath.Join(notes, "acme-store"), []byte("#!/bin/sh\necho hello\n"), 0o700))
	for want, changes := range map[string]map[string]string{
		"check the settings plugin.acme-store.*: wrong password": {"plugin.acme-store.sasl.password": "guess"},
		"remove one of them":                   {"zookeeper.connect": "localhost:1"},
		"plugin.checksums does not list":       {"plugin.checksums": strings.Repeat("0", 64)},
		"it may not be a coordination backend": {"plugin.dir": notes},
		`"acme" coordination backend`:          {"coordination.backend": "acme", "plugin.acme-store.sasl.password": ""},
	} {
		b, err := kernel.NewWith(kernel.Edges{}, config.FromMap(example(t, changes)), child.Module)
		if err == nil {
			err = b.WithBackend(t.Context(), func(coordination.Backend) error { return nil })
		}
		if !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%v gave %v, want %q", changes, err, want)
		}
	}
}

func TestToolsReachTheBackendWithoutABroker(t *testing.T) {
	t.Parallel()
	b, err := kernel.New(config.FromMap(example(t, nil)), kafka.Module, child.Module)
	must(t, err)
	must(t, b.WithBackend(t.Context(), func(backend coordination.Backend) error {
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		s, err := backend.Connect(ctx)
		must(t, err)
		return errors.Join(coordination.EnsurePath(ctx, s, "/a/b"), s.Close())
	}))
}
