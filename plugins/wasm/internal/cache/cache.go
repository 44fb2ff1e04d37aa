// Package cache keeps the machine code of modules in a log folder.
//
// Kafka refuses to start with a folder there that is not a partition's, and ignores files. So an entry is two files:
//
//	klamm-wasm-<key>.code      what wazero wrote when it compiled the module
//	klamm-wasm-<key>.outline   a checksum of both files, the path at which wazero looks for the outline's code, a zero, the outline
//
// wazero validates a module before it looks for its machine code, which would be half the time of a load. So it is
// shown the module's outline, whose functions are empty, and finds the whole module's code in place of the outline's.
// It insists on a folder, and is lent one for as long as it compiles.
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
	prefix        = "klamm-wasm-"
	codeSuffix    = ".code"
	outlineSuffix = ".outline"
)

var (
	// ErrMiss says that there is no entry, or none for this processor and this version of wazero.
	ErrMiss    = errors.New("the module is not in the cache")
	errDamaged = errors.New("a cached module is damaged")
)

// A Cache is safe for concurrent use. It touches no files in Dir but its own.
type Cache struct {
	Dir      string // An absolute path.
	MaxBytes int64
}

// A Compile compiles a module with dir as the folder of wazero's cache.
type Compile func(dir string, module []byte) error

// Load has compile load the entry's machine code. After an error, whatever that made must be thrown away.
func (c Cache) Load(key []byte, compile Compile) error {
	path, outline, err := c.read(key)
	if errors.Is(err, fs.ErrNotExist) {
		return ErrMiss
	} else if err != nil {
		return err
	}
	dir := c.scratch()
	defer os.RemoveAll(dir)
	link := filepath.Join(dir, path)
	if err := errors.Join(os.MkdirAll(filepath.Dir(link), 0o700), os.Symlink(c.path(key, codeSuffix), link)); err != nil {
		return err
	}
	if err := compile(dir, outline); err != nil {
		return err
	}
	if written(dir) != "" {
		return ErrMiss // wazero has compiled the outline itself.
	}
	_ = os.Chtimes(c.path(key, outlineSuffix), time.Time{}, time.Now()) // At worst it is evicted early.
	return nil
}

func (c Cache) read(key []byte) (path string, outline []byte, _ error) {
	file, err := os.ReadFile(c.path(key, outlineSuffix))
	if err != nil {
		return "", nil, err
	}
	if len(file) < crc32.Size {
		return "", nil, errDamaged
	}
	// wazero's own checksum leaves out where its functions begin.
	sum, err := checksum(c.path(key, codeSuffix), file[crc32.Size:])
	if err != nil {
		return "", nil, err
	}
	name, outline, _ := bytes.Cut(file[crc32.Size:], []byte{0})
	if sum != binary.BigEndian.Uint32(file) || !filepath.IsLocal(string(name)) {
		return "", nil, errDamaged
	}
	return string(name), outline, nil
}

// Store has compile compile the outline and then the module, and makes an entry of them.
// It syncs nothing, since damage is noticed.
func (c Cache) Store(key, module, outline []byte, compile Compile) error {
	dir := c.scratch()
	defer os.RemoveAll(dir)
	if err := compile(dir, outline); err != nil {
		return err
	}
	path := written(dir)
	if path == "" {
		return errors.New("wazero has no compiler for this machine")
	}
	if err := os.Remove(filepath.Join(dir, path)); err != nil {
		return err
	}
	if err := compile(dir, module); err != nil {
		return err
	}

	code, draft := filepath.Join(dir, written(dir)), filepath.Join(dir, outlineSuffix)
	file := slices.Concat(make([]byte, crc32.Size), []byte(path), []byte{0}, outline)
	sum, err := checksum(code, file[crc32.Size:])
	if err != nil {
		return err
	}
	binary.BigEndian.PutUint32(file, sum)
	if err := os.WriteFile(draft, file, 0o600); err != nil {
		return err
	}
	return errors.Join(os.Rename(code, c.path(key, codeSuffix)), os.Rename(draft, c.path(key, outlineSuffix)), c.Trim())
}

func (c Cache) path(key []byte, suffix string) string {
	return filepath.Join(c.Dir, fmt.Sprintf("%s%x%s", prefix, key, suffix))
}

// scratch names a new folder as a deleted partition is named, so that Klamm and Kafka both clear away one that a crash leaves behind.
func (c Cache) scratch() string {
	var unique [16]byte
	rand.Read(unique[:])
	return filepath.Join(c.Dir, fmt.Sprintf("%s0.%x-delete", prefix, unique))
}

// written returns the path, within dir, of the file that wazero has written there, if any.
func written(dir string) string {
	paths, _ := fs.Glob(os.DirFS(dir), "*/*")
	for _, path := range paths {
		if info, err := os.Lstat(filepath.Join(dir, path)); err == nil && info.Mode().IsRegular() {
			return path
		}
	}
	return ""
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
		if !strings.HasPrefix(name, prefix) || suffix != codeSuffix && suffix != outlineSuffix {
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
