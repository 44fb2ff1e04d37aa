// Package cache keeps metered modules and their machine code in a log folder.
//
// Kafka refuses to start with a folder there that is not a partition's, and ignores files. So an entry is two files:
//
//	klamm-wasm-<key>.code     what wazero wrote
//	klamm-wasm-<key>.module   a checksum of both files, the path that wazero gave its file, a zero, the metered module
//
// wazero insists on a folder, and is lent one for as long as it compiles.
package cache

import (
	"bytes"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

const (
	prefix       = "klamm-wasm-"
	codeSuffix   = ".code"
	moduleSuffix = ".module"
)

// ErrDamaged is an entry that is not as it was written.
var ErrDamaged = errors.New("a cached module is damaged")

// A Cache is safe for concurrent use. It touches no files in Dir but its own.
type Cache struct {
	Dir      string
	MaxBytes int64
}

// A Bench is a folder for wazero's own cache, for the compilation of one module.
type Bench struct {
	Dir   string
	cache Cache
	stem  string // The entry's path without a suffix.
}

// Open returns an empty bench for the entry with that key.
func (c Cache) Open(key []byte) (*Bench, error) {
	dir, err := filepath.Abs(c.Dir)
	if err != nil {
		return nil, err
	}
	// It is named as a deleted partition is, so that Klamm and Kafka both clear away one that a crash leaves behind.
	var unique [16]byte
	rand.Read(unique[:])
	b := &Bench{
		Dir:   filepath.Join(dir, fmt.Sprintf("%s0.%x-delete", prefix, unique)),
		cache: c,
		stem:  filepath.Join(dir, fmt.Sprintf("%s%x", prefix, key)),
	}
	return b, os.MkdirAll(b.Dir, 0o700)
}

// Close removes the bench.
func (b *Bench) Close() error { return os.RemoveAll(b.Dir) }

// Restore puts the entry's machine code where wazero will look for it, and returns the metered module.
// If there is no entry, the error is [fs.ErrNotExist].
func (b *Bench) Restore() ([]byte, error) {
	file, err := os.ReadFile(b.stem + moduleSuffix)
	if err != nil {
		return nil, err
	}
	if len(file) < crc32.Size {
		return nil, ErrDamaged
	}
	// wazero's own checksum leaves out where its functions begin.
	sum, err := checksum(b.stem+codeSuffix, file[crc32.Size:])
	if err != nil {
		return nil, err
	}
	path, module, _ := bytes.Cut(file[crc32.Size:], []byte{0})
	if sum != binary.BigEndian.Uint32(file) || !filepath.IsLocal(string(path)) {
		return nil, ErrDamaged
	}
	link, now := filepath.Join(b.Dir, string(path)), time.Now()
	_ = os.Chtimes(b.stem+moduleSuffix, now, now) // At worst it is evicted early.
	return module, errors.Join(os.MkdirAll(filepath.Dir(link), 0o700), os.Symlink(b.stem+codeSuffix, link))
}

// Keep makes an entry of the module and of the machine code that wazero has written, if it has: for a new
// module, or with a new processor or version of itself. Nothing is synced, since damage is noticed.
func (b *Bench) Keep(module []byte) error {
	written, err := fs.Glob(os.DirFS(b.Dir), "*/*")
	written = slices.DeleteFunc(written, func(path string) bool {
		info, err := os.Lstat(filepath.Join(b.Dir, path))
		return err != nil || !info.Mode().IsRegular()
	})
	if len(written) != 1 {
		return err
	}
	code, draft := filepath.Join(b.Dir, written[0]), filepath.Join(b.Dir, moduleSuffix)
	file := slices.Concat(make([]byte, crc32.Size), []byte(written[0]), []byte{0}, module)
	sum, err := checksum(code, file[crc32.Size:])
	if err != nil {
		return err
	}
	binary.BigEndian.PutUint32(file, sum)
	if err := os.WriteFile(draft, file, 0o600); err != nil {
		return err
	}
	return errors.Join(os.Rename(code, b.stem+codeSuffix), os.Rename(draft, b.stem+moduleSuffix), b.cache.Trim())
}

func checksum(codePath string, rest []byte) (uint32, error) {
	code, err := os.Open(codePath)
	if err != nil {
		return 0, err
	}
	defer code.Close()
	sum := crc32.New(crc32.MakeTable(crc32.Castagnoli))
	sum.Write(rest)
	_, err = io.Copy(sum, code)
	return sum.Sum32(), err
}

// Trim removes the entries that were loaded longest ago, until the rest fit.
func (c Cache) Trim() error {
	files, err := os.ReadDir(c.Dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	type entry struct {
		paths []string
		bytes int64
		used  time.Time
	}
	var entries []*entry
	byKey := map[string]*entry{}
	for _, file := range files {
		name, suffix := file.Name(), filepath.Ext(file.Name())
		if !strings.HasPrefix(name, prefix) || suffix != codeSuffix && suffix != moduleSuffix {
			continue
		}
		info, err := file.Info()
		if err != nil || !info.Mode().IsRegular() {
			continue
		}
		key := strings.TrimSuffix(name, suffix)
		if byKey[key] == nil {
			byKey[key] = &entry{}
			entries = append(entries, byKey[key])
		}
		e := byKey[key]
		e.paths, e.bytes = append(e.paths, filepath.Join(c.Dir, name)), e.bytes+info.Size()
		if info.ModTime().After(e.used) {
			e.used = info.ModTime()
		}
	}

	slices.SortFunc(entries, func(a, b *entry) int { return b.used.Compare(a.used) })
	room := c.MaxBytes
	for _, e := range entries {
		if e.bytes <= room {
			room -= e.bytes
			continue
		}
		for _, path := range e.paths {
			if failed := os.Remove(path); !errors.Is(failed, fs.ErrNotExist) {
				err = errors.Join(err, failed)
			}
		}
	}
	return err
}
