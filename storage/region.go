package storage

import (
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/klamm/klamm/storage/internal/filepool"
)

// Region is a run of record batches: a piece of a segment file, or bytes in memory. The zero value is empty.
//
// A piece of a file stays readable until Release, even if its segment is deleted or replaced by compaction. Copies of
// a Region share that hold, so release exactly one of them. If the log is truncated in that segment, reading fails
// with [ErrTruncated].
type Region struct {
	memory   []byte
	file     *filepool.File
	base     Offset // Of the file's segment.
	position int64
	size     int
}

// RegionOf returns a Region that refers to b.
func RegionOf(b []byte) Region { return Region{memory: b, size: len(b)} }

// Len returns the size in bytes.
func (r Region) Len() int { return r.size }

// AppendTo appends the bytes to dst. After an error dst comes back as it was.
func (r Region) AppendTo(dst []byte) ([]byte, error) {
	if r.file == nil {
		return append(dst, r.memory...), nil
	}
	grown := slices.Grow(dst, r.size)[:len(dst)+r.size]
	if err := r.file.Read(grown[len(dst):], r.position); err != nil {
		return dst, r.explain(err)
	}
	return grown, nil
}

// Bytes returns the bytes, without a copy if they are in memory.
func (r Region) Bytes() ([]byte, error) {
	if r.file == nil {
		return r.memory, nil
	}
	return r.AppendTo(nil)
}

// WriteTo writes the bytes to w, by sendfile if w is a socket and the file is the operating system's.
func (r Region) WriteTo(w io.Writer) (int64, error) {
	switch {
	case r.size == 0:
		return 0, nil
	case r.file == nil:
		n, err := w.Write(r.memory)
		return int64(n), err
	}
	n, err := r.file.Send(w, r.position, r.size)
	return n, r.explain(err)
}

// Release ends the hold on the file. The Region must not be used afterwards.
func (r Region) Release() {
	if r.file != nil {
		r.file.Unpin()
	}
}

func (r Region) explain(err error) error {
	if errors.Is(err, filepool.ErrGone) {
		return fmt.Errorf("read %s: %w", r.file.Path(), ErrTruncated)
	}
	return err
}
