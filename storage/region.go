package storage

import (
	"io"
	"slices"
)

// Region is a run of record batches: a piece of a segment file, or bytes in memory. The zero value is empty.
//
// A piece of a file stays readable until Release, even if its segment is deleted or replaced by compaction. Copies of
// a Region share that hold, so release exactly one of them.
type Region struct {
	memory   []byte
	file     pinnedFile
	position int64
	size     int
}

// pinnedFile is a segment file that is held open for a Region.
type pinnedFile interface {
	readAt(p []byte, position int64) error
	copyTo(w io.Writer, position int64, size int) (int64, error)
	unpin()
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
	if err := r.file.readAt(grown[len(dst):], r.position); err != nil {
		return dst, err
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
	return r.file.copyTo(w, r.position, r.size)
}

// Release ends the hold on the file. The Region must not be used afterwards.
func (r Region) Release() {
	if r.file != nil {
		r.file.unpin()
	}
}
