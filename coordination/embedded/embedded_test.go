package embedded

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"reflect"
	"strconv"
	"strings"
	"testing"

	"github.com/klamm/klamm/coordination"
	"github.com/klamm/klamm/coordination/coordinationtest"
	"github.com/klamm/klamm/coordination/internal/tree"
)

func open(t testing.TB, file string) (coordination.Backend, coordination.Session) {
	t.Helper()
	b, err := Open(file)
	must(t, err)
	t.Cleanup(func() { must(t, b.Close()) })
	s, err := b.Connect(t.Context())
	must(t, err)
	return b, s
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func commit(t testing.TB, s coordination.Session, ops ...coordination.Op) {
	t.Helper()
	_, err := s.Commit(t.Context(), ops...)
	must(t, err)
}

func TestConformance(t *testing.T) {
	coordinationtest.Run(t, func(t *testing.T) coordinationtest.Store {
		file := filepath.Join(t.TempDir(), "tree")
		start := func() coordination.Backend { b, _ := open(t, file); return b }
		return coordinationtest.Store{Backend: start(), Restart: start}
	})
}

func TestFileServesOneOwnerAndStandsAlone(t *testing.T) {
	dir := t.TempDir()
	open(t, filepath.Join(dir, "tree"))
	if _, err := Open(filepath.Join(dir, "tree")); !errors.Is(err, ErrLocked) {
		t.Fatalf("a second Open gave %v", err)
	}
	if entries, _ := os.ReadDir(dir); len(entries) != 1 {
		t.Fatalf("the folder holds %v", entries)
	}
}

func TestCrashKeepsCommitsButNoEphemeralNode(t *testing.T) {
	file := filepath.Join(t.TempDir(), "tree")
	_, s := open(t, file)
	commit(t, s, coordination.Create("/kept", nil), coordination.CreateEphemeral("/id", nil))
	image, err := os.ReadFile(file)
	must(t, err)
	must(t, os.WriteFile(file+".crashed", image, 0o600))
	_, s = open(t, file+".crashed")
	if names, err := s.Children(t.Context(), "/"); !reflect.DeepEqual(names, []string{"kept"}) {
		t.Fatalf("got %q, %v", names, err)
	}
}

func TestFullDiskRefusesTheCommitAndRecovers(t *testing.T) {
	file := filepath.Join(t.TempDir(), "tree")
	b, s := open(t, file)
	commit(t, s, coordination.Create("/a", []byte("old")))
	must(t, s.WatchNode(t.Context(), "/big", func() { t.Error("a refused commit fired a watch") }))

	if info, err := os.Stat(file + ".spare"); err != nil || info.Size() != spareBytes {
		t.Fatalf("no room is held in reserve: %v", err)
	}
	db := b.(*backend).store.db
	db.MaxSize = 256 << 10
	_, err := s.Commit(t.Context(), coordination.Set("/a", []byte("new"), 0), coordination.Create("/big", make([]byte, 900_000)))
	if err == nil || errors.Is(err, coordination.ErrUnknownOutcome) || !strings.Contains(err.Error(), file) {
		t.Fatalf("a commit without room gave %v", err)
	}
	if _, err := os.Stat(file + ".spare"); err == nil {
		t.Fatal("the commit was refused with room still in reserve")
	}
	db.MaxSize = 0
	commit(t, s, coordination.Check("/a", 0), coordination.Create("/later", make([]byte, 900_000)))
	must(t, b.Close())

	_, s = open(t, file)
	commit(t, s, coordination.Check("/a", 0), coordination.Check("/later", 0), coordination.Create("/big", nil))
}

func TestFailureOfUnknownEffectStopsWritesButNotReads(t *testing.T) {
	b, s := open(t, filepath.Join(t.TempDir(), "tree"))
	commit(t, s, coordination.Create("/a", nil))
	must(t, b.(*backend).store.db.Close())
	_, first := s.Commit(t.Context(), coordination.Set("/a", nil, 0))
	_, second := s.Commit(t.Context(), coordination.Set("/a", nil, 0))
	if !errors.Is(first, coordination.ErrUnknownOutcome) || second == nil || !strings.Contains(second.Error(), "restart") {
		t.Fatalf("the commits gave %v, then %v", first, second)
	}
	commit(t, s, coordination.Check("/a", 0))
}

func TestDamagedFileIsRefusedAndLeftAlone(t *testing.T) {
	file := filepath.Join(t.TempDir(), "tree")
	b, s := open(t, file)
	for i := range 50 {
		commit(t, s, coordination.Create("/n"+strconv.Itoa(i), bytes.Repeat([]byte("precious"), 50)))
	}
	must(t, b.Close())
	whole, err := os.ReadFile(file)
	must(t, err)
	metaBytes := 2 * os.Getpagesize()

	for name, content := range map[string][]byte{
		"empty":        {},
		"text":         []byte("not a database"),
		"long text":    bytes.Repeat([]byte("not a database"), 5000),
		"cut short":    whole[:metaBytes+100],
		"zeroed pages": append(bytes.Clone(whole[:metaBytes]), make([]byte, len(whole)-metaBytes)...),
		"changed data": bytes.ReplaceAll(whole, []byte("precious"), []byte("previous")),
		"changed path": bytes.ReplaceAll(whole, []byte("/n17"), []byte("/n1x")),
	} {
		t.Run(name, func(t *testing.T) {
			file := filepath.Join(t.TempDir(), "tree")
			must(t, os.WriteFile(file, content, 0o600))
			if _, err := Open(file); err == nil || !strings.Contains(err.Error(), "damaged") {
				t.Fatalf("Open gave %v", err)
			}
			if after, _ := os.ReadFile(file); !bytes.Equal(after, content) {
				t.Fatal("Open changed the file")
			}
		})
	}
}

func FuzzDecodeRecord(f *testing.F) {
	f.Add([]byte("/a"), encodeRecord([]byte("/a"), &tree.Record{Data: []byte("x"), Version: 3, Created: 4, Modified: 5}))
	f.Fuzz(func(t *testing.T, path, b []byte) {
		if record, err := decodeRecord(path, b); err == nil && !bytes.Equal(encodeRecord(path, record), b) {
			t.Fatalf("%x decoded to %+v", b, record)
		}
	})
}

func BenchmarkOpen(b *testing.B) {
	for _, nodes := range []int{100, 20_000} {
		b.Run(strconv.Itoa(nodes), func(b *testing.B) {
			file := filepath.Join(b.TempDir(), "tree")
			first, s := open(b, file)
			paths := make([]string, nodes)
			for i := range paths {
				paths[i] = "/brokers/topics/orders/partitions/" + strconv.Itoa(i)
			}
			must(b, errors.Join(coordination.EnsurePath(b.Context(), s, paths...), first.Close()))
			for b.Loop() {
				backend, err := Open(file)
				must(b, err)
				must(b, backend.Close())
			}
		})
	}
}
