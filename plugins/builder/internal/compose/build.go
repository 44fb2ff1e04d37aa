package compose

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"
)

// sources is the folder, inside a build's own, that holds or links every module that is not downloaded. A binary
// names the paths of such modules, so these keep it the same wherever it is built.
const sources = "_src"

// A workshop is a build's folder.
type workshop struct {
	ctx      context.Context
	dir      string
	progress io.Writer
}

// Build leaves Output as it was unless the new build compiles and its modules fit together.
func (r Recipe) Build(ctx context.Context, progress io.Writer) error {
	if _, err := exec.LookPath("go"); err != nil {
		return errors.New("a build needs the go command: install Go, and put it on PATH")
	}
	dir, err := filepath.Abs(r.Dir)
	if err != nil {
		return err
	}
	w := workshop{ctx, dir, progress}
	if err := w.clear(); err != nil {
		return err
	}
	source, err := w.addKlamm(r.Source)
	if err != nil {
		return err
	}
	standard, err := standardParts(source)
	if err != nil {
		return err
	}
	parts, extras, err := r.choose(standard)
	if err != nil {
		return err
	}
	for _, e := range extras {
		added, err := w.add(e)
		if err != nil {
			return fmt.Errorf("--with %s: %w", e.pkg, err)
		}
		parts = append(parts, slices.DeleteFunc(added, func(p part) bool { return slices.Contains(parts, p) })...)
	}
	text, err := mainFile(parts)
	if err == nil {
		err = os.WriteFile(filepath.Join(dir, "main.go"), text, 0o644)
	}
	if err != nil {
		return err
	}
	return w.compile(r.Output)
}

// clear empties the folder of an earlier build's files, and refuses any other.
func (w workshop) clear() error {
	entries, err := os.ReadDir(w.dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if old, _ := os.ReadFile(filepath.Join(w.dir, "main.go")); len(entries) > 0 && !bytes.HasPrefix(old, []byte(header)) {
		return fmt.Errorf("%s holds files that klamm build did not write: choose another folder with --dir", w.dir)
	}
	for _, name := range []string{sources, "go.mod", "go.sum"} {
		if err := os.RemoveAll(filepath.Join(w.dir, name)); err != nil { // It follows no link.
			return err
		}
	}
	return errors.Join(os.MkdirAll(filepath.Join(w.dir, sources), 0o755), os.WriteFile(filepath.Join(w.dir, "main.go"), []byte(header), 0o644))
}

// run returns what a program prints, or an error with its complaint.
func (w workshop) run(dir, program string, args ...string) (string, error) {
	cmd := exec.CommandContext(w.ctx, program, args...)
	var complaint strings.Builder
	cmd.Dir, cmd.Stderr = dir, &complaint
	// The user's GOFLAGS and workspace would make the result depend on the machine.
	cmd.Env = append(os.Environ(), "GOWORK=off", "GOFLAGS=-trimpath -buildvcs=false", "CGO_ENABLED=0", "GIT_TERMINAL_PROMPT=0", "TZ=UTC")
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s %s: %s", filepath.Base(program), args[0], cmp.Or(strings.TrimSpace(complaint.String()), err.Error()))
	}
	return strings.TrimSpace(string(out)), nil
}

type goModule struct{ Path, Dir, GoVersion string }

// moduleAt returns the Go module that a folder lies in.
func (w workshop) moduleAt(dir string) (m goModule, _ error) {
	if info, err := os.Stat(dir); err != nil || !info.IsDir() {
		return m, fmt.Errorf("%s is no folder", dir)
	}
	out, err := w.run(dir, "go", "list", "-m", "-json")
	if err == nil {
		err = json.Unmarshal([]byte(out), &m)
	}
	if err == nil && m.Dir == "" {
		err = fmt.Errorf("%s has no go.mod: run `go mod init` there", dir)
	}
	return m, err
}

// addKlamm starts go.mod and go.sum, and returns the source's folder. Klamm's own go.mod then pins its libraries.
func (w workshop) addKlamm(source string) (_ string, err error) {
	dir := cmp.Or(source, ".")
	if isURL(source) {
		if dir, err = w.clone(source); err != nil {
			return "", err
		}
	}
	m, err := w.moduleAt(dir)
	if err != nil || m.Path != klamm {
		return "", errors.Join(fmt.Errorf("%s is not Klamm's source: name a checkout or a git URL with --source", dir), err)
	}
	sums, err := os.ReadFile(filepath.Join(m.Dir, "go.sum"))
	if err != nil {
		return "", err
	}
	return m.Dir, cmp.Or(
		os.WriteFile(filepath.Join(w.dir, "go.sum"), sums, 0o644),
		os.WriteFile(filepath.Join(w.dir, "go.mod"), fmt.Appendf(nil, "module klamm-build\n\ngo %s\n", m.GoVersion), 0o644),
		w.link(m, ""))
}

func (w workshop) clone(source string) (string, error) {
	url, ref, _ := strings.Cut(source, "#")
	dir := filepath.Join(w.dir, sources, "clone")
	fmt.Fprintln(w.progress, "Cloning Klamm's source")
	_, err := w.run(w.dir, "git", "clone", "--quiet", "--", url, dir)
	if strings.HasPrefix(ref, "-") {
		err = fmt.Errorf("%q is no branch, tag or commit", ref)
	} else if err == nil && ref != "" {
		_, err = w.run(dir, "git", "checkout", "--quiet", ref, "--")
	}
	return dir, err
}

// link makes go.mod take a module from its folder, under a version that says what is there.
func (w workshop) link(m goModule, version string) error {
	name := filepath.Join(sources, strings.ReplaceAll(m.Path, "/", "_"))
	if err := os.Symlink(m.Dir, filepath.Join(w.dir, name)); err != nil {
		if old, _ := os.Readlink(filepath.Join(w.dir, name)); old != m.Dir {
			return fmt.Errorf("the module %s is wanted from both %s and %s: %w", m.Path, old, m.Dir, err)
		}
	}
	_, err := w.run(w.dir, "go", "mod", "edit", "-require="+m.Path+"@"+cmp.Or(version, w.versionOf(m)), "-replace="+m.Path+"=./"+name)
	return err
}

// versionOf spells a checkout's commit as Go does.
func (w workshop) versionOf(m goModule) string {
	version := "v0.0.0"
	if _, major, ok := strings.Cut(m.Path[strings.LastIndex(m.Path, "/")+1:], "v"); ok && strings.HasSuffix(m.Path, "/v"+major) && strings.Trim(major, "0123456789") == "" {
		version = "v" + major + ".0.0"
	}
	var seconds int64
	var hash string
	out, _ := w.run(m.Dir, "git", "log", "-1", "--format=%ct %H", "--", ".")
	if _, err := fmt.Sscan(out, &seconds, &hash); err != nil {
		return version
	}
	version += fmt.Sprintf("-%s-%.12s", time.Unix(seconds, 0).UTC().Format("20060102150405"), hash)
	if changes, _ := w.run(m.Dir, "git", "status", "--porcelain", "--", "."); changes != "" {
		version += "-dirty"
	}
	return version
}

func (w workshop) add(e extra) (_ []part, err error) {
	if e.path != "" {
		m, err := w.moduleAt(e.path)
		if err != nil {
			return nil, err
		}
		if e.pkg != m.Path && !strings.HasPrefix(e.pkg, m.Path+"/") {
			return nil, fmt.Errorf("%s holds the Go module %s, so the import path must start with that", e.path, m.Path)
		}
		if err := w.link(m, e.version); err != nil {
			return nil, err
		}
	} else if _, err := w.run(w.dir, "go", "get", e.pkg+"@"+cmp.Or(e.version, "upgrade")); err != nil {
		return nil, fmt.Errorf("%w; for code that is not published, add =FOLDER", err)
	}
	out, err := w.run(w.dir, "go", "list", "-mod=mod", "-find", "-json=Dir,GoFiles", e.pkg)
	if err != nil {
		return nil, err
	}
	var found struct {
		Dir     string
		GoFiles []string
	}
	if err := json.Unmarshal([]byte(out), &found); err != nil {
		return nil, err
	}
	return exported(e.pkg, found.Dir, found.GoFiles)
}

func (w workshop) compile(output string) error {
	output, err := filepath.Abs(output)
	if err != nil {
		return err
	}
	fmt.Fprintln(w.progress, "Compiling; the first time takes a few minutes")
	draft := output + ".new"
	defer os.Remove(draft)
	// With -mod=mod, go.mod and go.sum come to list every module that is linked.
	if _, err := w.run(w.dir, "go", "build", "-mod=mod", "-ldflags=-s -w -buildid=", "-o", draft, "."); err != nil {
		return err
	}
	if platform, _ := w.run(w.dir, "go", "env", "GOOS", "GOARCH"); platform == runtime.GOOS+"\n"+runtime.GOARCH {
		if _, err := w.run(w.dir, draft, "version"); err != nil {
			_, reason, _ := strings.Cut(err.Error(), "version: ")
			return fmt.Errorf("this build could not start: %s", strings.TrimPrefix(reason, "klamm: "))
		}
	}
	return os.Rename(draft, output)
}
