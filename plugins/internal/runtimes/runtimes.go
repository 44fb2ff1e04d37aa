// Package runtimes is what the loader knows of the ways to run a plugin that isn't compiled in.
//
// A runtime's module is a [Provider], needs "loader", and calls [Register] while it opens.
package runtimes

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"strings"
	"sync"

	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/kernel/config"
	"github.com/klamm/klamm/sdk"
)

// MaxModuleBytes bounds a WASM module.
const MaxModuleBytes = 16 << 20

// A Kind names a runtime, and its module.
type Kind string

// The kinds of runtime.
const (
	WASM    Kind = "wasm"
	Process Kind = "process"
)

// A Provider is a module that brings a runtime.
type Provider interface {
	RuntimeKind() Kind
	// OpenRuntime is called for the first file of its kind, by a broker or by a command that has none.
	OpenRuntime(o Options) (Runtime, error)
}

// Options are what a runtime opens with.
type Options struct {
	// Settings are the broker's at its start. They are nil in a command, which gives every key its default.
	Settings *config.Values
	// CacheDir is a log folder, where Kafka tolerates plain files but no folder. The runtime keeps to the names klamm-<kind>-*,
	// which may be wiped between runs. If it is empty, keep no files.
	CacheDir string
	Logger   *slog.Logger
}

// A Runtime loads plugins. It is safe for concurrent use.
type Runtime interface {
	// Load checks a file and reads its manifest. ctx bounds that, and not the life of the plugin.
	// An error names the fix, and leaves naming the file to the caller.
	Load(ctx context.Context, f File) (Loaded, error)
	// Close comes after that of all its plugins.
	Close() error
}

// A File is a plugin to load.
type File struct {
	// Path is empty for a module that was installed.
	Path string
	// Code is a WASM module's bytes, and nil for an executable.
	Code []byte
}

// Loaded is a plugin that is ready for calls.
type Loaded struct {
	Plugin sdk.Plugin
	// Close frees the plugin. Calls that are under way or come later may fail, but must not crash or hang.
	Close func() error
	// Fault may be nil. It says why the plugin can't be called now, as while a process waits to be started again.
	Fault func() error
}

// A Set is the runtimes of one build. It is safe for concurrent use.
type Set struct {
	options func(Kind) Options

	mu        sync.Mutex
	providers map[Kind]Provider
	open      map[Kind]Runtime
}

// NewSet returns the runtimes among the modules, none of which is open yet.
func NewSet(options func(Kind) Options, modules ...kernel.Module) *Set {
	s := &Set{options: options, providers: map[Kind]Provider{}, open: map[Kind]Runtime{}}
	for _, m := range modules {
		if p, ok := m.(Provider); ok {
			s.providers[p.RuntimeKind()] = p
		}
	}
	return s
}

// Register offers a runtime to the broker's loader.
func Register(h *kernel.Host, p Provider) error {
	s, ok := kernel.Lookup[*Set](h)
	if !ok {
		return fmt.Errorf("the %s runtime needs the module loader: add it to main.go", p.RuntimeKind())
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.providers[p.RuntimeKind()] = p
	return nil
}

// Load loads a file in the runtime that it is for.
func (s *Set) Load(ctx context.Context, f File) (Loaded, error) {
	r, err := s.runtime(f.Kind())
	if err != nil {
		return Loaded{}, err
	}
	return r.Load(ctx, f)
}

func (s *Set) runtime(kind Kind) (Runtime, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if r := s.open[kind]; r != nil {
		return r, nil
	}
	if s.providers[kind] == nil {
		return nil, fmt.Errorf("this build has no %s runtime: add %[1]s.Module to main.go", kind)
	}
	r, err := s.providers[kind].OpenRuntime(s.options(kind))
	if err != nil {
		return nil, fmt.Errorf("open the %s runtime: %w", kind, err)
	}
	s.open[kind] = r
	return r, nil
}

// Close closes the runtimes. Close their plugins first.
func (s *Set) Close() (err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, r := range s.open {
		err = errors.Join(err, r.Close())
	}
	clear(s.open)
	return err
}

// Kind returns the runtime that the file is for.
func (f File) Kind() Kind {
	if f.Code != nil || f.Path == "" {
		return WASM
	}
	return Process
}

// ErrNoPlugin is a file that is neither a WASM module nor an executable.
var ErrNoPlugin = errors.New("it is neither a .wasm file nor an executable")

// ErrBackend is an executable that is for the module child to run.
var ErrBackend = errors.New("it is a coordination backend, which a broker runs if coordination.backend has its name")

// ReadFile prepares the file at path for loading. It is WASM if its name or its first bytes say so.
func ReadFile(path string) (File, error) {
	info, err := os.Stat(path)
	if err != nil {
		return File{}, err
	}
	if !info.Mode().IsRegular() {
		return File{}, ErrNoPlugin
	}
	file, err := os.Open(path)
	if err != nil {
		return File{}, err
	}
	defer file.Close()
	magic := make([]byte, 4)
	_, _ = file.ReadAt(magic, 0) // A shorter file has no magic.
	switch {
	case strings.HasSuffix(path, ".wasm"), bytes.Equal(magic, []byte("\x00asm")):
		code, err := io.ReadAll(io.LimitReader(file, MaxModuleBytes+1))
		if len(code) > MaxModuleBytes {
			return File{}, fmt.Errorf("it has %d bytes, and a WASM module may have %d MiB", info.Size(), MaxModuleBytes>>20)
		}
		return File{Path: path, Code: code}, err
	case info.Mode()&0o111 != 0:
		return File{Path: path}, nil
	default:
		return File{}, ErrNoPlugin
	}
}
