package sandbox

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/tetratelabs/wazero"
	"github.com/tetratelabs/wazero/api"
	wasi "github.com/tetratelabs/wazero/imports/wasi_snapshot_preview1"

	"github.com/klamm/klamm/plugins/wasm/internal/meter"
	"github.com/klamm/klamm/sdk/abi"
)

const (
	exportMemory     = "memory"
	exportInitialize = "_initialize"
	exportStart      = "_start"

	rebuild = "build it with klamm plugin build, or with GOOS=wasip1 GOARCH=wasm go build -buildmode=c-shared"
)

// prepare returns the metered module, or says why it is no plugin. It spares a wrong file the seconds of compiling.
func prepare(code []byte) (meter.Module, error) {
	m, err := meter.Rewrite(code)
	if err != nil {
		return m, fmt.Errorf("the module can't be read: %w: copy it again if it was damaged, or else build it for plain WebAssembly 2.0", err)
	}
	return m, checkLinks(m)
}

func checkFormat(code []byte) error {
	begins := func(magics ...string) bool {
		return slices.ContainsFunc(magics, func(magic string) bool { return bytes.HasPrefix(code, []byte(magic)) })
	}
	switch text := bytes.TrimLeft(code, "\ufeff \t\r\n"); {
	case begins("\x00asm\x01\x00\x00\x00"):
		return nil
	case len(code) == 0:
		return errors.New("the file is empty: " + rebuild)
	case begins("\x00asm") && len(code) >= 8 && code[6] == 1:
		return errors.New("it is a WebAssembly component, and a plugin is a core module: build it for wasip1 or wasm32-unknown-unknown, not for wasip2")
	case begins("\x7fELF", "MZ", "\xcf\xfa\xed\xfe", "\xca\xfe\xba\xbe"):
		return errors.New("it is a native executable, not WASM: " + rebuild + "; a process plugin goes into plugin.dir, under a name without .wasm")
	case begins("!<arch>\n"):
		return errors.New("it is a library's archive, not WASM: build the package main that calls serve.Main, with klamm plugin build")
	case begins("\x1f\x8b", "PK\x03\x04", "\x28\xb5\x2f\xfd"):
		return errors.New("it is compressed, not WASM: unpack it first")
	case begins("version https://git-lfs"):
		return errors.New("it is a Git LFS pointer, not WASM: run git lfs pull")
	case bytes.HasPrefix(text, []byte("(module")), bytes.HasPrefix(text, []byte(";;")):
		return errors.New("it is WebAssembly text, not a WASM binary: convert it with wat2wasm")
	}
	return fmt.Errorf("it is not WASM, since it begins with %q: %s", code[:min(len(code), 8)], rebuild)
}

func checkLinks(m meter.Module) error {
	for _, i := range m.Imports {
		switch {
		case i.Module == wasi.ModuleName, i == meter.Import{Module: abi.ImportModule, Name: abi.ImportLog}:
		case i.Module == "gojs", i.Module == "go":
			return errors.New("it was built for a browser, with GOOS=js: " + rebuild)
		case i.Module == abi.ImportModule:
			return fmt.Errorf("it imports %.60q from klamm, which ABI version %d lacks: upgrade Klamm, or build it again with this Klamm's SDK", i.Name, abi.Version)
		default:
			return fmt.Errorf("it imports %.60q from %.60q, and a plugin gets only %s and %s.%s: leave out the code or library that needs it",
				i.Name, i.Module, wasi.ModuleName, abi.ImportModule, abi.ImportLog)
		}
	}
	if slices.Contains(m.Exports, exportStart) {
		return errors.New("it was built as a command, which exits when main returns: " + rebuild + " (in Rust, make the crate a cdylib)")
	}
	for _, name := range []string{abi.ExportCall, abi.ExportBuffer} {
		if !slices.Contains(m.Exports, name) {
			return fmt.Errorf("it is no Klamm plugin, since it doesn't export %s: call serve.Main in its main, or see docs/plugin-abi.md for other languages", name)
		}
	}
	return nil
}

// checkExports checks what only the compiler knows.
func checkExports(m wazero.CompiledModule, limits Limits) error {
	for _, want := range [][2]string{{abi.ExportBuffer, "(i32) -> (i32)"}, {abi.ExportCall, "(i32) -> (i64)"}, {exportInitialize, "() -> ()"}} {
		if f := m.ExportedFunctions()[want[0]]; f != nil && signature(f) != want[1] {
			return fmt.Errorf("its %s is %.100s, and in ABI version %d it is %s: see docs/plugin-abi.md", want[0], signature(f), abi.Version, want[1])
		}
	}
	memory := m.ExportedMemories()[exportMemory]
	if memory == nil {
		return fmt.Errorf("it doesn't export its memory as %q: see docs/plugin-abi.md", exportMemory)
	}
	if least := int64(memory.Min()) * pageBytes; least > limits.MemoryBytes {
		return fmt.Errorf("it starts with %d bytes of memory, and may have %d: raise %s", least, limits.MemoryBytes, MemoryKey)
	}
	return nil
}

func signature(f api.FunctionDefinition) string {
	list := func(types []api.ValueType) string {
		var names []string
		for _, t := range types {
			names = append(names, api.ValueTypeName(t))
		}
		return "(" + strings.Join(names, ", ") + ")"
	}
	return list(f.ParamTypes()) + " -> " + list(f.ResultTypes())
}
