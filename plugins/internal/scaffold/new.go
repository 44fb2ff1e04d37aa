// Package scaffold makes a folder for a new plugin, and builds it.
package scaffold

import (
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/klamm/klamm"
)

const (
	module = "github.com/klamm/klamm"
	// sdkDir is the folder, in a plugin's, that stands in for our module.
	sdkDir = "klamm-sdk"
	// placeholder is the plugin's name in the templates. Those in kinds are real packages, so they are tested and linted.
	placeholder = "my-plugin"

	// Only a process build needs gRPC, and so the network. A stub stands in the place of the file that imports it,
	// and the versions lie beside go.mod, where go test, go vet and go mod tidy don't look.
	processFile, hiddenProcessFile = "sdk/serve/process.go", "sdk/serve/_process.go"
	processMod, processSum         = "process.mod", "process.sum"
)

//go:embed files kinds
var templates embed.FS

var (
	kinds     = []string{"retention", "compaction", "config", "produce"}
	validName = regexp.MustCompile(`^[a-z][a-z0-9-]{0,63}$`)
	goVersion = regexp.MustCompile(`(?m)^go \S+$`)
	requires  = regexp.MustCompile(`(?ms)^require \($.*?^\)\n`)
)

// files are texts by their paths, with slashes.
type files map[string]string

// New fills dir, which must be empty if it exists, with a plugin that is named after it. The name must not be among taken.
func New(dir, kind string, taken []string) error {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return err
	}
	name := filepath.Base(dir)
	if !validName.MatchString(name) {
		return fmt.Errorf("%q can't name a plugin: use up to 64 lower-case letters, digits and hyphens, starting with a letter", name)
	}
	if slices.Contains(taken, name) {
		return fmt.Errorf("%s is the name of a plugin that is compiled into klamm, so yours could not be installed: choose another, such as my-%[1]s", name)
	}
	if !slices.Contains(kinds, kind) {
		return fmt.Errorf("--kind is %q, and must be one of %s", kind, strings.Join(kinds, ", "))
	}
	if entries, err := os.ReadDir(dir); len(entries) > 0 {
		return fmt.Errorf("%s has files in it already: choose another name, or remove it", dir)
	} else if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}

	goLine := goVersion.FindString(embedded(klamm.SDKSource(), "go.mod"))
	fill := strings.NewReplacer(placeholder, name).Replace
	plugin := files{
		"plugin.go":      fill(embedded(templates, path.Join("kinds", kind, "plugin.go"))),
		"plugin_test.go": fill(embedded(templates, path.Join("kinds", kind, "plugin_test.go"))),
		"cmd/main.go":    fill(embedded(templates, "files/main.go.txt")),
		".gitignore":     fmt.Sprintf("/%s\n/%[1]s.wasm\n", name),
		"go.mod":         fmt.Sprintf("module example.com/%s\n\n%s\n\nrequire %s v0.0.0\n\nreplace %[3]s => ./%s\n", name, goLine, module, sdkDir),
	}
	if inWorkspace(dir) {
		plugin["go.work"] = fmt.Sprintf("// This keeps the workspace above from claiming the folder.\n%s\n\nuse .\n", goLine)
	}
	if err := plugin.write(dir); err != nil {
		return err
	}
	return writeSDK(dir)
}

// inWorkspace reports whether a go.work lies above dir. The go command refuses a module that it doesn't list.
func inWorkspace(dir string) bool {
	for parent := filepath.Dir(dir); parent != dir; dir, parent = parent, filepath.Dir(parent) {
		if exists(filepath.Join(parent, "go.work")) {
			return true
		}
	}
	return false
}

func writeSDK(dir string) error {
	source, sdk := klamm.SDKSource(), files{}
	err := fs.WalkDir(source, "sdk", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() && !strings.HasSuffix(name, "_test.go") {
			sdk[name] = embedded(source, name)
		}
		return err
	})
	if err != nil {
		return err
	}
	ours := embedded(source, "go.mod")
	sdk["go.mod"] = fmt.Sprintf("// Written by klamm. Remove this folder, and klamm plugin build writes its own version.\nmodule %s\n\n%s\n", module, goVersion.FindString(ours))
	sdk["LICENSE"] = embedded(source, "LICENSE")
	sdk[hiddenProcessFile], sdk[processFile] = sdk[processFile], embedded(templates, "files/process.go.txt")
	sdk[processMod], sdk[processSum] = strings.Join(requires.FindAllString(ours, -1), "\n"), embedded(source, "go.sum")
	return sdk.write(filepath.Join(dir, sdkDir))
}

func (f files) write(dir string) error {
	for _, name := range slices.Sorted(maps.Keys(f)) {
		target := filepath.Join(dir, filepath.FromSlash(name))
		if err := os.MkdirAll(filepath.Dir(target), 0o777); err != nil {
			return err
		}
		if err := os.WriteFile(target, []byte(f[name]), 0o666); err != nil {
			return err
		}
	}
	return nil
}

func embedded(from fs.FS, name string) string {
	text, err := fs.ReadFile(from, name)
	if err != nil {
		panic(err) // The compiler has embedded it.
	}
	return string(text)
}

func exists(name string) bool {
	_, err := os.Stat(name)
	return err == nil
}
