package store

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"regexp"
	"slices"
	"sync"
	"testing"

	"github.com/klamm/klamm/coordination"
	"github.com/klamm/klamm/coordination/memory"
	"github.com/klamm/klamm/plugins/internal/runtimes"
)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func connect(t testing.TB, tree *memory.Tree) coordination.Session {
	s, err := tree.Connect(t.Context())
	check(t, err)
	t.Cleanup(func() { _ = s.Close() })
	return s
}

// noise doesn't compress.
func noise(seed byte, size int) []byte {
	code := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(code)
	return code
}

func list(ctx context.Context, s coordination.Session, name string, code []byte) error {
	_, err := Update(ctx, s, name, func(c Catalog) error { return c.Install(name, Version{Module: Identify(code)}) })
	return err
}

func install(ctx context.Context, s coordination.Session, name string, code []byte) error {
	if _, err := Put(ctx, s, code); err != nil {
		return err
	}
	return errors.Join(list(ctx, s, name, code), Collect(ctx, s))
}

func stored(t *testing.T, s coordination.Session) int {
	hashes, err := s.Children(t.Context(), modulesPath)
	check(t, err)
	return len(hashes)
}

func TestEverySizeFitsTheSmallestBackend(t *testing.T) {
	s := connect(t, memory.New())
	for _, size := range []int{1, chunkBytes, chunkBytes + 1, runtimes.MaxModuleBytes} {
		code := noise(1, size)
		check(t, install(t.Context(), s, "p", code))
		if got, err := Get(t.Context(), s, Identify(code)); err != nil || !bytes.Equal(got, code) {
			t.Errorf("%d bytes came back as %d, %v", size, len(got), err)
		}
	}
	_, err := Update(t.Context(), s, "p", func(c Catalog) error { delete(c.Plugins, "p"); return nil })
	check(t, errors.Join(err, Collect(t.Context(), s)))
	if n := stored(t, s); n != 0 {
		t.Errorf("%d modules outlive their plugin", n)
	}
}

func TestDamageIsFoundAndMendedByTheSameFile(t *testing.T) {
	s, code := connect(t, memory.New()), noise(1, 2*chunkBytes)
	m := Identify(code)
	check(t, install(t.Context(), s, "p", code))
	first, err := s.Get(t.Context(), m.chunkPaths()[0])
	check(t, err)
	for _, wrong := range [][]byte{nil, []byte("garbage"), first.Data} {
		_, err := s.Commit(t.Context(), coordination.Set(m.chunkPaths()[1], wrong, coordination.AnyVersion))
		check(t, err)
		if _, err := Get(t.Context(), s, m); !errors.Is(err, ErrDamaged) {
			t.Errorf("a chunk of %d wrong bytes gave %v", len(wrong), err)
		}
		check(t, install(t.Context(), s, "p", code))
		_, err = Get(t.Context(), s, m)
		check(t, err)
	}
}

func TestUploadIsCollectedOnlyOnceItsBrokerIsGone(t *testing.T) {
	tree, code := memory.New(), noise(1, 100)
	uploader, other := connect(t, tree), connect(t, tree)
	_, err := Put(t.Context(), uploader, code)
	check(t, errors.Join(err, Collect(t.Context(), other)))
	if stored(t, other) != 1 {
		t.Fatal("an upload under way was collected")
	}
	tree.Expire(uploader.ID())
	check(t, Collect(t.Context(), other))
	if stored(t, other) != 0 {
		t.Error("the upload of a dead broker stays")
	}
	if err := list(t.Context(), other, "p", code); !errors.Is(err, coordination.ErrNoNode) {
		t.Errorf("listing a module that is gone gave %v", err)
	}
}

func TestConcurrentInstallsLoseNothing(t *testing.T) {
	const brokers, rounds = 6, 30
	tree := memory.New()
	var installs sync.WaitGroup
	for id := range brokers {
		s := connect(t, tree)
		installs.Go(func() {
			// They share a few files, so one's collection meets another's upload of the same.
			for round := range rounds {
				for _, name := range []string{"shared", fmt.Sprint("own-", id)} {
					if err := install(t.Context(), s, name, noise(byte(round), 100)); err != nil {
						t.Error(err)
					}
				}
			}
		})
	}
	installs.Wait()
	s := connect(t, tree)
	c, err := Read(t.Context(), s)
	check(t, errors.Join(err, Collect(t.Context(), s)))
	if len(c.Plugins) != brokers+1 || c.Revision != 2*brokers*rounds || stored(t, s) != len(c.versions()) {
		t.Errorf("%d plugins after %d changes, with %d modules for %d versions", len(c.Plugins), c.Revision, stored(t, s), len(c.versions()))
	}
	for _, v := range c.versions() {
		_, err := Get(t.Context(), s, v.Module)
		check(t, err)
	}
}

func TestCatalogIsBounded(t *testing.T) {
	c := Catalog{Plugins: map[string][]Version{}}
	version := func(n int) Version { return Version{Module: Identify([]byte{byte(n)}), Version: fmt.Sprint(n)} }
	for _, n := range []int{1, 2, 3, 4, 5, 5, 3} {
		check(t, c.Install("p", version(n)))
	}
	if want := []Version{version(3), version(5), version(4), version(2)}; !slices.Equal(c.Plugins["p"], want) {
		t.Errorf("it keeps %v", c.Plugins["p"])
	}
	for n := 1; n < MaxPlugins; n++ {
		check(t, c.Install(fmt.Sprint("p", n), version(n)))
	}
	large := version(99)
	large.StoredBytes = maxStoredBytes + 1
	if tooMany, tooLarge := c.Install("one-more", version(1)), c.Install("p", large); !errors.Is(tooMany, ErrFull) || !errors.Is(tooLarge, ErrFull) {
		t.Errorf("got %v and %v", tooMany, tooLarge)
	}
}

// documented returns the catalog that the README shows.
func documented(t testing.TB) []byte {
	readme, err := os.ReadFile("../../README.md")
	check(t, err)
	return regexp.MustCompile("(?s)```json\n(.*?)```").FindSubmatch(readme)[1]
}

func TestStoredFormatIsTheDocumentedOne(t *testing.T) {
	c, err := decode(documented(t))
	check(t, err)
	v := c.InForce("keep-week")
	if chunks := v.chunkPaths(); len(chunks) != 7 || chunks[6] != "/klamm/plugins/modules/"+v.SHA256+"/6" || v.InstalledBy != "User:ana" || v.StoredBytes == 0 {
		t.Errorf("got %+v in %v", v, chunks)
	}
}

func FuzzCatalog(f *testing.F) {
	f.Add(documented(f))
	f.Add([]byte(`{"format":1,"plugins":{"p":[{"sha256":"../..","bytes":1}]}}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		c, err := decode(data)
		if err != nil {
			return
		}
		for name := range c.Plugins {
			paths := c.InForce(name).chunkPaths()
			if len(paths) == 0 || len(paths) >= coordination.PortableLimits().MaxOps || coordination.ValidatePath(paths[0]) != nil {
				t.Errorf("it accepts a module in %q", paths)
			}
		}
	})
}

func FuzzChunk(f *testing.F) {
	s, code := connect(f, memory.New()), bytes.Repeat([]byte("wasm"), 100)
	m := Identify(code)
	check(f, install(f.Context(), s, "p", code))
	node, err := s.Get(f.Context(), m.chunkPaths()[0])
	check(f, err)
	f.Add(node.Data)
	f.Fuzz(func(t *testing.T, chunk []byte) {
		_, err := s.Commit(t.Context(), coordination.Set(m.chunkPaths()[0], chunk[:min(len(chunk), chunkBytes)], coordination.AnyVersion))
		check(t, err)
		if got, err := Get(t.Context(), s, m); !bytes.Equal(got, code) && !errors.Is(err, ErrDamaged) {
			t.Errorf("got %q, %v", got, err)
		}
	})
}
