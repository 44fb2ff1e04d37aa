package tests

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/klamm/klamm/internal/process"
	"github.com/klamm/klamm/tests/internal/fixture"
)

const module = "github.com/klamm/klamm/"

// A goPackage is what "go list" says of a package, without its tests.
type goPackage struct {
	ImportPath, Name, Dir, Export     string
	Standard                          bool
	GoFiles, IgnoredGoFiles, CgoFiles []string
	Imports, Deps                     []string
}

// listPackages returns our packages and all that they import, by import path.
func listPackages(t *testing.T, flags ...string) map[string]goPackage {
	t.Helper()
	args := slices.Concat([]string{"list", "-deps", "-json"}, flags, []string{module + "..."})
	out, err := process.Output(process.Command(t.Context(), "go", args...))
	fixture.Check(t, err)
	packages := map[string]goPackage{}
	for decoder := json.NewDecoder(strings.NewReader(out)); decoder.More(); {
		var p goPackage
		fixture.Check(t, decoder.Decode(&p))
		packages[p.ImportPath] = p
	}
	return packages
}

// within reports whether path is one of the roots or lies under one.
func within(path string, roots ...string) bool {
	return slices.ContainsFunc(roots, func(root string) bool { return path == root || strings.HasPrefix(path, root+"/") })
}

func TestImportsRunOneWay(t *testing.T) {
	packages := listPackages(t)
	ours := func(path string, roots ...string) bool {
		name, ok := strings.CutPrefix(path, module)
		return ok && within(name, roots...)
	}
	rules := []struct {
		roots   []string
		promise string
		forbids func(dependency string) bool
	}{
		{[]string{"plugins", "kernel", "storage", "coordination", "sdk"}, "lies below cmd and the tests",
			func(d string) bool { return ours(d, "cmd", "tests", "examples") }},
		{[]string{"kernel", "storage", "coordination", "sdk"}, "needs no plugin",
			func(d string) bool { return ours(d, "plugins") }},
		{[]string{"storage", "coordination", "sdk"}, "lies below the kernel",
			func(d string) bool { return ours(d, "kernel") }},
		{[]string{"storage"}, "knows nothing of coordination",
			func(d string) bool { return ours(d, "coordination") }},
		{[]string{"coordination"}, "knows nothing of storage",
			func(d string) bool { return ours(d, "storage") }},
		{[]string{"kernel"}, "knows the coordination contract, and no backend",
			func(d string) bool { return strings.HasPrefix(d, module+"coordination/") }},
		{[]string{"kernel", "storage"}, "never sees an API key, a runtime or HTTP",
			func(d string) bool {
				return within(d, "github.com/twmb/franz-go", "github.com/tetratelabs/wazero", "google.golang.org/grpc", "net/http")
			}},
		{[]string{"sdk"}, "needs the standard library alone",
			func(d string) bool { return !packages[d].Standard && !ours(d, "sdk") }},
		{[]string{"plugins/cleanup"}, "is written as an outsider would write it, on sdk alone",
			func(d string) bool { return !packages[d].Standard && !ours(d, "sdk", "plugins/cleanup") }},
		{[]string{"cmd"}, "ships no test code",
			func(d string) bool { // go-plugin has its helpers for tests in its one package.
				return slices.Contains(packages[d].Imports, "testing") && d != "github.com/hashicorp/go-plugin" || ours(d, "internal/faultfs", "internal/process")
			}},
	}
	for _, rule := range rules {
		checked := 0
		for path, p := range packages {
			if !ours(path, rule.roots...) {
				continue
			}
			checked++
			if path == module+"sdk/serve" && slices.Equal(rule.roots, []string{"sdk"}) {
				continue // Its process side is go-plugin's server. Its own tests hold its WASM side to the rule.
			}
			if i := slices.IndexFunc(p.Deps, rule.forbids); i >= 0 {
				t.Errorf("%s %s, yet depends on %s (see go mod why, or go list -deps)", path, rule.promise, p.Deps[i])
			}
		}
		if checked == 0 {
			t.Errorf("no package lies under %v", rule.roots)
		}
	}
}

func TestNoPackageNeedsCgo(t *testing.T) {
	for path, p := range listPackages(t) {
		if !p.Standard && len(p.CgoFiles) > 0 {
			t.Errorf("%s uses cgo in %v", path, p.CgoFiles)
		}
	}
}

// Tests, comments and blank lines are not counted.
func TestKernelStaysSmall(t *testing.T) {
	const limit = 8000
	lines, code := 0, 0
	for path, p := range listPackages(t) {
		if !within(path, module+"kernel") {
			continue
		}
		for _, name := range slices.Concat(p.GoFiles, p.IgnoredGoFiles) {
			if strings.HasSuffix(name, "_test.go") {
				continue
			}
			source, err := os.ReadFile(filepath.Join(p.Dir, name))
			fixture.Check(t, err)
			for line := range strings.Lines(string(source)) {
				lines++
				if line = strings.TrimSpace(line); line != "" && !strings.HasPrefix(line, "//") {
					code++
				}
			}
		}
	}
	if code == 0 || code >= limit {
		t.Errorf("kernel/ has %d lines of code, and must stay under %d: move a feature into a module", code, limit)
	}
	t.Logf("kernel/ has %d lines of code, and %d with comments and blank lines", code, lines)
}
