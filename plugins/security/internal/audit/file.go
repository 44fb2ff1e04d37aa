package audit

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
)

const keptFiles = 9

// A file appends lines to a name, and sets what it has written aside as name.1 when that is large enough.
// It also begins anew when another program has moved or deleted the file.
type file struct {
	name     string
	maxBytes int64

	mu   sync.Mutex
	open *os.File // nil after a failure
}

func openFile(name string, maxBytes int64) (*file, error) {
	f := &file{name: name, maxBytes: maxBytes}
	if err := os.MkdirAll(filepath.Dir(name), 0o750); err != nil {
		return nil, err
	}
	return f, f.reopen()
}

func (f *file) Write(line []byte) (int, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if err := f.makeRoom(len(line)); err != nil {
		return 0, err
	}
	return f.open.Write(line)
}

func (f *file) makeRoom(bytes int) error {
	named, err := os.Stat(f.name)
	if err != nil {
		return f.reopen()
	}
	if named.Mode().IsRegular() && named.Size() > 0 && named.Size()+int64(bytes) > f.maxBytes {
		if err := f.setAside(); err != nil {
			return err
		}
		return f.reopen()
	}
	if open, err := f.open.Stat(); err != nil || !os.SameFile(named, open) {
		return f.reopen()
	}
	return nil
}

func (f *file) setAside() error {
	for n := keptFiles; n > 0; n-- {
		from := f.name
		if n > 1 {
			from = fmt.Sprint(f.name, ".", n-1)
		}
		if err := os.Rename(from, fmt.Sprint(f.name, ".", n)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

func (f *file) reopen() (err error) {
	_ = f.open.Close() // Its writes have reported their errors.
	f.open, err = os.OpenFile(f.name, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	return err
}

func (f *file) Close() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.open == nil {
		return nil
	}
	return f.open.Close()
}
