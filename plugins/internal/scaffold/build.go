package scaffold

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"strings"
)

// A Runtime is what a plugin is built for.
type Runtime string

// The runtimes.
const (
	WASM    Runtime = "wasm"
	Process Runtime = "process"
)

// Build compiles the plugin in dir to a file there, and returns its path. The go command's output goes to stderr.
// The main package is dir or else dir/cmd, and the module need not be one that [New] made.
func Build(ctx context.Context, dir string, runtime Runtime, stderr io.Writer) (string, error) {
	return buildTo(ctx, "", dir, runtime, stderr)
}

// buildTo writes to output, unless that is empty. It names a file or a folder.
func buildTo(ctx context.Context, output, dir string, runtime Runtime, stderr io.Writer) (string, error) {
	if runtime != WASM && runtime != Process {
		return "", fmt.Errorf("--runtime is %q, and must be %s or %s", runtime, WASM, Process)
	}
	if !isDir(dir) {
		return "", fmt.Errorf("%s is not a folder: name one that klamm plugin new made", dir)
	}
	if exists(filepath.Join(dir, "Cargo.toml")) {
		return "", fmt.Errorf("%s is a Rust crate: build it with cargo build --release --target wasm32-unknown-unknown", dir)
	}
	if _, err := exec.LookPath("go"); err != nil {
		return "", errors.New("building a plugin needs Go, and the go command is not on PATH: install it from https://go.dev/dl")
	}

	tool, flags := goTool{dir: dir, stderr: stderr}, []string{"-buildvcs=false", "-ldflags=-s -w"}
	goMod, _ := os.ReadFile(filepath.Join(dir, "go.mod"))
	hasOwnSDK := strings.Contains(string(goMod), "=> ./"+sdkDir)
	if hasOwnSDK {
		tool.env = append(tool.env, "GOWORK=off")
		if !exists(filepath.Join(dir, sdkDir)) {
			if err := writeSDK(dir); err != nil {
				return "", err
			}
		}
	}
	name, main, err := tool.findMain(ctx)
	if err != nil {
		return "", err
	}

	if runtime == WASM {
		name += ".wasm"
		tool.env, flags = append(tool.env, "GOOS=wasip1", "GOARCH=wasm", "CGO_ENABLED=0"), append(flags, "-buildmode=c-shared")
	} else {
		tool.env = append(tool.env, "CGO_ENABLED="+cmp.Or(os.Getenv("CGO_ENABLED"), "0"))
	}
	if runtime == Process && hasOwnSDK {
		scratch, err := os.MkdirTemp("", "klamm-build")
		if err != nil {
			return "", err
		}
		defer os.RemoveAll(scratch)
		more, err := withGRPC(dir, scratch, string(goMod))
		if err != nil {
			return "", fmt.Errorf("%w: remove %s, and the next build writes it again", err, filepath.Join(dir, sdkDir))
		}
		flags = append(flags, more...)
	}
	built := cmp.Or(output, dir)
	if isDir(built) || strings.HasSuffix(built, "/") {
		built = filepath.Join(built, name)
	}
	if isDir(built) {
		return "", fmt.Errorf("the folder %s is where the plugin would go: name another place with --output", built)
	}
	target, err := filepath.Abs(built)
	if err != nil {
		return "", err
	}
	if err := tool.command(ctx, append(append([]string{"build", "-o", target}, flags...), main)...).Run(); err != nil {
		return "", fmt.Errorf("go build failed in %s: %w", dir, err)
	}
	return built, nil
}

func isDir(name string) bool {
	info, err := os.Stat(name)
	return err == nil && info.IsDir()
}

// withGRPC returns the flags that give a build the SDK's process side and the versions of what that imports.
// It writes only in scratch, so the plugin's own go.mod still needs no network afterwards.
func withGRPC(dir, scratch, goMod string) ([]string, error) {
	pins, err := os.ReadFile(filepath.Join(dir, sdkDir, processMod))
	if err != nil {
		return nil, err
	}
	sums, err := os.ReadFile(filepath.Join(dir, sdkDir, processSum))
	if err != nil {
		return nil, err
	}
	goSum, _ := os.ReadFile(filepath.Join(dir, "go.sum")) // A plugin that imports only the SDK has none.
	overlay, err := json.Marshal(map[string]files{"Replace": {path.Join(sdkDir, processFile): path.Join(sdkDir, hiddenProcessFile)}})
	if err != nil {
		return nil, err
	}
	err = files{"go.mod": goMod + "\n" + string(pins), "go.sum": string(sums) + string(goSum), "overlay.json": string(overlay)}.write(scratch)
	return []string{"-mod=mod", "-modfile=" + filepath.Join(scratch, "go.mod"), "-overlay=" + filepath.Join(scratch, "overlay.json")}, err
}

type goTool struct {
	dir    string
	env    []string
	stderr io.Writer
}

func (g goTool) command(ctx context.Context, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, "go", args...)
	cmd.Dir, cmd.Stderr = g.dir, g.stderr
	cmd.Env = append(cmd.Environ(), g.env...)
	return cmd
}

// findMain returns the plugin's name, which is the end of its import path, and the package to build.
func (g goTool) findMain(ctx context.Context) (name, main string, err error) {
	for _, main := range []string{".", "./cmd"} {
		out, err := g.command(ctx, "list", "-e", "-find", "-f", "{{.Name}} {{.ImportPath}}", main).Output()
		if err != nil {
			return "", "", fmt.Errorf("go list failed in %s (%w): run this in a plugin's folder, or make one with klamm plugin new", g.dir, err)
		}
		if importPath, ok := strings.CutPrefix(strings.TrimSpace(string(out)), "main "); ok {
			return path.Base(strings.TrimSuffix(importPath, main[1:])), main, nil
		}
	}
	return "", "", fmt.Errorf("neither %s nor its folder cmd has a main package: run this in a plugin's folder, or make one with klamm plugin new", g.dir)
}
