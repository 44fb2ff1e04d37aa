package wasm

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	asm "github.com/klamm/klamm/internal/wasmtest"
	"github.com/klamm/klamm/sdk/abi"
)

func TestWrongFileIsRefusedWithTheFix(t *testing.T) {
	altered := func(change func(*asm.Guest)) []byte {
		g := handmade("wrong")
		change(&g)
		return g.Module().Assemble()
	}
	importing := func(module, name string) []byte {
		return altered(func(g *asm.Guest) { g.Imports = []asm.Func{{Module: module, Name: name}} })
	}
	good := altered(func(*asm.Guest) {})
	executable, err := os.ReadFile(os.Args[0])
	if err != nil {
		t.Fatal(err)
	}

	for _, c := range []struct {
		code       []byte
		cause, fix string
	}{
		{nil, "empty", "klamm plugin build"},
		{[]byte("package main"), `not WASM, since it begins with "package "`, "klamm plugin build"},
		{[]byte("\ufeff(module)"), "WebAssembly text", "wat2wasm"},
		{[]byte("\x1f\x8b\x08"), "compressed", "unpack"},
		{[]byte("version https://git-lfs.github.com/spec/v1"), "Git LFS", "git lfs pull"},
		{[]byte("!<arch>\n__.PKGDEF"), "library", "package main"},
		{executable, "native executable", "plugin.dir"},
		{[]byte("\x00asm\x0d\x00\x01\x00"), "component", "wasip1"},
		{good[:len(good)/2], "cut short", "copy it again"},
		{importing("gojs", "runtime.wasmExit"), "GOOS=js", "GOOS=wasip1"},
		{importing("env", "connect"), `imports "connect" from "env"`, "leave out"},
		{importing("klamm", "fetch"), `imports "fetch" from klamm`, "upgrade Klamm"},
		{importing("wasi_snapshot_preview1", "sock_open"), "sock_open", "build it again"},
		{importing("klamm", "log"), "signature mismatch", "build it again"},
		{altered(func(g *asm.Guest) { g.Funcs = []asm.Func{{Name: "_start"}} }), "as a command", "-buildmode=c-shared"},
		{asm.Module{}.Assemble(), "doesn't export klamm_call", "serve.Main"},
		{asm.Module{Funcs: []asm.Func{{Name: abi.ExportCall}, {Name: abi.ExportBuffer}}}.Assemble(), "klamm_buffer is () -> ()", "plugin-abi.md"},
		{bytes.Replace(good, []byte("memory"), []byte("hidden"), 1), "doesn't export its memory", "plugin-abi.md"},
		{altered(func(g *asm.Guest) { g.Answer = asm.Const(1) }), "not valid", "build it again"},
		{altered(func(g *asm.Guest) { g.Manifest = asm.Manifest(abi.Version+1, "new", asm.Check) }), "ABI version 2", "build it again"},
	} {
		r := newRig(t, t.TempDir())
		_, err := r.tryLoad(t.Context(), c.code)
		wantError(t, err, c.cause, c.fix)
		if r.log.String() != "" {
			t.Errorf("%s: the runtime logged %s", c.cause, r.log)
		}
	}

	r := newRig(t, t.TempDir())
	r.Limits.MemoryBytes = 1000
	_, err = r.tryLoad(t.Context(), good)
	wantError(t, err, "starts with 65536 bytes", "raise wasm.memory.max.bytes")
}

func TestStartThatLoopsIsStopped(t *testing.T) {
	for _, name := range []string{"_initialize", "start"} {
		g := handmade("sleepless")
		g.Funcs = []asm.Func{{Name: name, Code: asm.Forever()}}
		m := g.Module()
		m.Start = "start"
		pool, err := newRig(t, t.TempDir()).Compile(t.Context(), name, m.Assemble())
		if err != nil {
			t.Fatal(err)
		}
		_, err = abi.Connect(within(t, 20*time.Millisecond), pool.Exchange)
		wantError(t, err, "while it started, it ran past its deadline")
		_ = pool.Close()
	}
}

// cached returns the files in a cache, and fails if it has a folder, which would keep Kafka from starting.
func cached(t *testing.T, dir string) (files []os.FileInfo) {
	t.Helper()
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		info, err := entry.Info()
		if err != nil || !info.Mode().IsRegular() {
			t.Fatalf("%s is no plain file (%v)", entry.Name(), err)
		}
		files = append(files, info)
	}
	if err != nil {
		t.Fatal(err)
	}
	return files
}

func TestSecondLoadComesFromTheCache(t *testing.T) {
	r, code := newRig(t, t.TempDir()), handmade("twice").Module().Assemble()
	r.load(code)
	first := cached(t, r.Cache.Dir)
	if _, err := r.ask(t.Context(), r.load(code), "t", ""); err != nil {
		t.Error(err)
	}
	// Whatever is compiled is written anew.
	if second := cached(t, r.Cache.Dir); len(first) != 2 || !slices.EqualFunc(first, second, os.SameFile) || r.log.String() != "" {
		t.Errorf("the cache had %v, and has %v; the log has %s", first, second, r.log)
	}
}

func TestDamagedCacheIsMadeAnew(t *testing.T) {
	r, code := newRig(t, t.TempDir()), handmade("sturdy").Module().Assemble()
	r.load(code)
	for _, file := range cached(t, r.Cache.Dir) {
		path := filepath.Join(r.Cache.Dir, file.Name())
		whole, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		damaged := [][]byte{{}, whole[:len(whole)/2], make([]byte, len(whole))}
		for at := 0; at < len(whole); at += 1 + at/2 {
			flipped := slices.Clone(whole)
			flipped[at] ^= 0x10
			damaged = append(damaged, flipped)
		}
		for i, content := range append(damaged, nil) {
			if err = os.Remove(path); content != nil {
				err = os.WriteFile(path, content, 0o600)
			}
			if err != nil {
				t.Fatal(err)
			}
			if _, err := r.ask(t.Context(), r.load(code), "t", ""); err != nil {
				t.Fatal(err)
			}
			if mended, _ := os.ReadFile(path); !bytes.Equal(mended, whole) {
				t.Fatalf("%s is not mended after damage %d", file.Name(), i)
			}
		}
	}
	if !strings.Contains(r.log.String(), "damaged") {
		t.Errorf("the log has %s", r.log)
	}
}

// Another processor or version of wazero looks for the code under another name, and compiles the outline instead.
func TestEntryOfAnotherMachineIsMadeAnew(t *testing.T) {
	r, code := newRig(t, t.TempDir()), handmade("moved").Module().Assemble()
	r.load(code)
	files := cached(t, r.Cache.Dir)
	machineCode, _ := os.ReadFile(filepath.Join(r.Cache.Dir, files[0].Name()))
	path := filepath.Join(r.Cache.Dir, files[1].Name())
	whole, _ := os.ReadFile(path)

	moved := bytes.Replace(whole, []byte("wazero-"), []byte("wazero+"), 1)
	binary.BigEndian.PutUint32(moved, crc32.Checksum(slices.Concat(moved[4:], machineCode), crc32.MakeTable(crc32.Castagnoli)))
	if err := os.WriteFile(path, moved, 0o600); err != nil {
		t.Fatal(err)
	}
	if _, err := r.ask(t.Context(), r.load(code), "t", ""); err != nil {
		t.Error(err)
	}
	if mended, _ := os.ReadFile(path); !bytes.Equal(mended, whole) || r.log.String() != "" {
		t.Errorf("the entry is %q, and the log has %s", mended, r.log)
	}
}

func TestCacheDropsWhatWasLoadedLongestAgo(t *testing.T) {
	r := newRig(t, t.TempDir())
	foreign := filepath.Join(r.Cache.Dir, "meta.properties")
	if err := os.WriteFile(foreign, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	// load returns the files that loading adds, and makes all an hour older.
	load := func(name string) (added []string) {
		before := cached(t, r.Cache.Dir)
		r.load(handmade(name).Module().Assemble())
		for _, file := range cached(t, r.Cache.Dir) {
			if !slices.ContainsFunc(before, func(old os.FileInfo) bool { return old.Name() == file.Name() }) {
				added = append(added, file.Name())
			}
			if err := os.Chtimes(filepath.Join(r.Cache.Dir, file.Name()), time.Time{}, file.ModTime().Add(-time.Hour)); err != nil {
				t.Fatal(err)
			}
		}
		return added
	}
	load("a")
	load("b")
	r.Cache.MaxBytes = 0
	for _, file := range cached(t, r.Cache.Dir) {
		r.Cache.MaxBytes += file.Size()
	}
	for _, step := range []struct {
		name  string
		added int
	}{{"a", 0}, {"c", 2}, {"a", 0}, {"b", 2}} {
		if added := load(step.name); len(added) != step.added || len(cached(t, r.Cache.Dir)) != 5 {
			t.Fatalf("loading %s added %v, and left %d files", step.name, added, len(cached(t, r.Cache.Dir)))
		}
	}
	if _, err := os.Stat(foreign); err != nil {
		t.Error(err)
	}
}

func TestPluginLoadsThoughTheCacheCannotBeWritten(t *testing.T) {
	r := newRig(t, os.DevNull)
	if _, err := r.ask(t.Context(), r.load(handmade("homeless").Module().Assemble()), "t", ""); err != nil {
		t.Error(err)
	}
	if !strings.Contains(r.log.String(), "the WASM cache can't be written") {
		t.Errorf("the log has %s", r.log)
	}
}

func BenchmarkCachedLoad(b *testing.B) {
	r := newRig(b, sharedCache)
	r.loadProbe()
	for b.Loop() {
		_ = r.loadProbe().Close()
	}
}
