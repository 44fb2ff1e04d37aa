package main

import (
	"maps"
	"os"
	"path"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/klamm/klamm/internal/testlog"
	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/kernel/config"
	"github.com/klamm/klamm/sdk"
)

const keyOwnersPath = "../../internal/kafkakeys/modules.txt"

// keysOf returns the names that a build would know by this manifest alone.
func keysOf(t *testing.T, m kernel.Manifest) (names []string) {
	live, err := config.NewLive(config.FromMap(nil), config.Options{Keys: m.Keys, Plugins: m.Plugins})
	if err != nil {
		t.Fatal(err)
	}
	for _, kind := range []sdk.EntityKind{sdk.BrokerEntity, sdk.TopicEntity, sdk.UserEntity} {
		for _, e := range live.Current().Describe(sdk.Entity{Kind: kind}) {
			if !e.Ignored {
				names = append(names, e.Name)
			}
		}
	}
	return names
}

func TestTheListOfEachModulesKeysIsFresh(t *testing.T) {
	always, lines := keysOf(t, kernel.Manifest{}), map[string]string{}
	for _, m := range slices.Backward(modules()) {
		for _, key := range keysOf(t, m.Manifest()) {
			if !slices.Contains(always, key) {
				lines[key] = key + " " + m.Manifest().Name + "\n"
			}
		}
	}
	text := strings.Join(slices.Sorted(maps.Values(lines)), "")
	if *update {
		if err := os.WriteFile(keyOwnersPath, []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	if written, err := os.ReadFile(keyOwnersPath); err != nil || string(written) != text {
		t.Errorf("%s differs from the declarations (%v); run: go test ./cmd/klamm -update", keyOwnersPath, err)
	}
}

func TestAKeyOfAnAbsentModuleNamesIt(t *testing.T) {
	var log testlog.Buffer
	settings := map[string]string{"admin.listener": "off", "transaction.max.timeout.ms": "5"}
	if _, err := kernel.NewWith(kernel.Edges{Logger: log.Logger()}, config.FromMap(settings)); err != nil {
		t.Fatal(err)
	}
	for _, want := range []string{"klamm build --with admin", "klamm build --with transactions"} {
		if !strings.Contains(log.String(), want) {
			t.Errorf("no warning says %q:\n%s", want, log.String())
		}
	}
}

// klamm build finds a module by its folder, in a source that it can't run.
func TestEachModuleIsNamedAsItsFolder(t *testing.T) {
	for _, m := range modules() {
		if folder := path.Base(reflect.TypeOf(m).PkgPath()); folder != "kernel" && folder != strings.ReplaceAll(m.Manifest().Name, "-", "") {
			t.Errorf("the module %s lies in %s", m.Manifest().Name, folder)
		}
	}
}
