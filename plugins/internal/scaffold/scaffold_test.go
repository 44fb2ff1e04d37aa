package scaffold

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"github.com/klamm/klamm/internal/process"
)

func run(t *testing.T, args ...string) (string, error) {
	var out strings.Builder
	root := &cobra.Command{SilenceUsage: true, SilenceErrors: true}
	root.AddCommand(Commands([]string{"ttl"})...)
	root.SetArgs(args)
	root.SetOut(&out)
	root.SetErr(&out)
	err := root.ExecuteContext(t.Context())
	return out.String(), err
}

func mustRun(t *testing.T, args ...string) {
	t.Helper()
	if out, err := run(t, args...); err != nil {
		t.Fatalf("%v: %v\n%s", args, err, out)
	}
}

func goIn(t *testing.T, dir string, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "go", args...)
	cmd.Dir = dir
	out, err := process.Output(cmd)
	if err != nil {
		t.Fatal(err)
	}
	return strings.TrimSpace(out)
}

func write(t *testing.T, f files) {
	t.Helper()
	if err := f.write("."); err != nil {
		t.Fatal(err)
	}
}

func wantWASMReactor(t *testing.T, name string) {
	t.Helper()
	module, err := os.ReadFile(name)
	if err != nil {
		t.Fatal(err)
	}
	if !bytes.HasPrefix(module, []byte("\x00asm")) || !bytes.Contains(module, []byte("\x0b_initialize\x00")) || !bytes.Contains(module, []byte("\x0aklamm_call\x00")) {
		t.Errorf("%s lacks a plugin's exports", name)
	}
	if bytes.Contains(module, []byte("google.golang.org")) || bytes.Contains(module, []byte("hashicorp")) {
		t.Errorf("%s links gRPC or go-plugin", name)
	}
}

// offline moves to an empty folder, where the go command has no module but those that it finds there.
func offline(t *testing.T) {
	t.Chdir(t.TempDir())
	t.Setenv("PATH", filepath.Join(goIn(t, ".", "env", "GOROOT"), "bin")+string(filepath.ListSeparator)+os.Getenv("PATH"))
	t.Setenv("GOPROXY", "off")
	t.Setenv("GOMODCACHE", t.TempDir())
	t.Setenv("GOFLAGS", "")
	t.Setenv("GOWORK", "")
}

// Each kind's test also runs where it lies, in kinds.
func TestEachKindWorksWithNoCheckoutAndNoNetwork(t *testing.T) {
	offline(t)
	t.Setenv("GOFLAGS", "-mod=mod")
	for _, kind := range kinds {
		name := "my-" + kind
		mustRun(t, "new", name, "--kind", kind)
		if out := goIn(t, name, "test", "-vet=off", "-v", "./..."); !strings.Contains(out, "--- PASS") {
			t.Errorf("no test ran in %s: %s", name, out)
		}
		if source, _ := os.ReadFile(filepath.Join(name, "plugin.go")); !bytes.Contains(source, []byte(`"`+name+`"`)) {
			t.Errorf("the plugin is not named %s:\n%s", name, source)
		}
		goIn(t, name, "mod", "tidy", "-diff")
	}
}

func TestFolderInsideAWorkspaceWorksOffline(t *testing.T) {
	offline(t)
	write(t, files{"go.work": "go 1.26.0\nuse ./app\n", "app/go.mod": "module app\ngo 1.26.0\n"})
	mustRun(t, "new", "app/policies/tidy")
	t.Chdir("app/policies/tidy")
	goIn(t, ".", "test", "-vet=off")

	if err := os.RemoveAll(sdkDir); err != nil { // A build writes it again.
		t.Fatal(err)
	}
	t.Setenv("GOFLAGS", "-mod=mod")
	mustRun(t, "build")
	wantWASMReactor(t, "tidy.wasm")
}

// The module cache has the pinned versions, since this module has the same.
func TestProcessBuildUsesPinnedVersionsAndLeavesGoModAlone(t *testing.T) {
	const grpc = "google.golang.org/grpc"
	pinned := goIn(t, ".", "list", "-m", "-f", "{{.Version}}", grpc)
	goIn(t, ".", "list", "-deps", module+"/sdk/serve")
	t.Setenv("CGO_ENABLED", goIn(t, ".", "env", "CGO_ENABLED")) // What is compiled already can then be used.
	t.Setenv("GOPROXY", "off")
	t.Chdir(t.TempDir())
	mustRun(t, "new", "guard", "--kind", "config")
	before, _ := os.ReadFile("guard/go.mod")
	mustRun(t, "build", "guard", "--runtime", "process", "-o", "plugins/")
	mustRun(t, "build", "guard", "--runtime", "process", "--output", "renamed")

	if info := goIn(t, ".", "version", "-m", "renamed"); !strings.Contains(info, grpc+"\t"+pinned) {
		t.Errorf("want gRPC %s in:\n%s", pinned, info)
	}
	if after, _ := os.ReadFile("guard/go.mod"); !bytes.Equal(before, after) || exists("guard/go.sum") {
		t.Errorf("the build changed the module's files:\n%s", after)
	}
	out, err := exec.CommandContext(t.Context(), "plugins/guard").CombinedOutput()
	if err == nil || !strings.Contains(string(out), "This is the Klamm plugin guard") || !strings.Contains(string(out), "plugin.dir") {
		t.Errorf("run by hand, it said %q and %v", out, err)
	}
}

func TestMistakesNameTheFix(t *testing.T) {
	offline(t)
	write(t, files{
		"taken/notes.txt": "mine", "crate/Cargo.toml": "", "library/go.mod": "module library\ngo 1.26.0\n", "library/a.go": "package a",
		"broken/go.mod": "module broken\ngo 1.26.0\n", "broken/main.go": "package main\nfunc main() { oops }",
	})
	for args, want := range map[string]string{
		"new":                        "one name",
		"new My_Plugin":              "lower-case letters",
		"new fine --kind retain":     "retention, compaction, config, produce",
		"new sub/ttl":                "compiled into klamm",
		"new taken":                  "has files in it already",
		"new taken/notes.txt/inside": "not a directory",
		"build missing":              "not a folder",
		"build taken":                "klamm plugin new",
		"build library":              "main package",
		"build crate":                "cargo build",
		"build broken --runtime jvm": "wasm or process",
		"build broken":               "undefined: oops",
	} {
		if out, err := run(t, strings.Fields(args)...); err == nil || !strings.Contains(out+err.Error(), want) {
			t.Errorf("%s: got %q and %v, want %q", args, out, err, want)
		}
	}
	if notes, _ := os.ReadFile("taken/notes.txt"); string(notes) != "mine" || exists("fine") || exists("sub") || exists("taken/go.mod") {
		t.Error("a refused command wrote something")
	}
	t.Setenv("PATH", "")
	if _, err := run(t, "build", "broken"); err == nil || !strings.Contains(err.Error(), "needs Go") {
		t.Errorf("without Go: %v", err)
	}
}
