package dumplog

import (
	"bytes"
	"context"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/klamm/klamm/storage/batch"
)

const (
	windowBytes = 64 << 10
	// maxBatchBytes bounds the memory that a damaged length can ask for.
	maxBatchBytes = 256 << 20
	magicAt       = 16
)

// A file is read through a window, up to the size that it had when it was opened.
type file struct {
	source *os.File
	size   int64
	// base is the offset in its name, or -1.
	base int64
	// err is the first failed read. All reads fail from then on.
	err error

	window []byte
	start  int64
}

func open(path string) (*file, error) {
	info, err := os.Stat(path) // To open a pipe would wait for its writer.
	if err != nil {
		return nil, err
	}
	if info.IsDir() {
		return nil, fmt.Errorf("%s is a folder; name its files, as in %s", path, filepath.Join(path, "*.log"))
	}
	if !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a regular file", path)
	}
	f := &file{size: info.Size(), base: -1}
	digits, _, _ := strings.Cut(filepath.Base(path), ".")
	if base, err := strconv.ParseUint(digits, 10, 63); err == nil {
		f.base = int64(base)
	}
	f.source, err = os.Open(path)
	return f, err
}

func (f *file) close() { _ = f.source.Close() } // Nothing was written.

// at returns n bytes, which last until the next call, or nil if the file doesn't have them.
func (f *file) at(position int64, n int) []byte {
	end := position + int64(n)
	if f.err != nil || position < 0 || end > f.size {
		return nil
	}
	if position < f.start || end > f.start+int64(len(f.window)) {
		size := max(n, int(min(windowBytes, f.size-position)))
		f.start, f.window = position, slices.Grow(f.window[:0], size)[:size]
		if _, err := f.source.ReadAt(f.window, position); err != nil {
			f.err = fmt.Errorf("read %s at position %d: %w", f.source.Name(), position, err)
			return nil
		}
	}
	return f.window[position-f.start : end-f.start]
}

// header returns the header of the batch at a position, or nil if no batch that fits the file starts there.
func (f *file) header(position int64) batch.View {
	h := batch.View(f.at(position, batch.HeaderSize))
	if h == nil || h.Magic() != 2 || h.Size() < batch.HeaderSize || int64(h.Size()) > min(maxBatchBytes, f.size-position) {
		return nil
	}
	return h
}

// batch is like header, and returns the whole batch.
func (f *file) batch(position int64) batch.View {
	if h := f.header(position); h != nil {
		return f.at(position, h.Size())
	}
	return nil
}

// nextSound returns the position of the first batch that starts from there up to a limit, whose CRC is right
// and whose offsets the segment can hold. Without one it returns the limit.
func (f *file) nextSound(ctx context.Context, position, limit int64) int64 {
	for position < limit && f.size-position >= batch.HeaderSize && ctx.Err() == nil && f.err == nil {
		// Half a window, so that one read serves many calls.
		ahead := f.at(position, int(min(windowBytes/2, f.size-position)))
		if ahead == nil {
			break
		}
		skipped := bytes.IndexByte(ahead[magicAt:], 2)
		if skipped < 0 {
			position += int64(len(ahead) - magicAt)
			continue
		}
		position += int64(skipped)
		if h := f.header(position); position < limit && h != nil && f.mayHold(h) {
			if whole := f.batch(position); whole != nil && whole.Verify() == nil {
				return position
			}
		}
		position++
	}
	return limit
}

// mayHold spares nearly all false starts the cost of a CRC.
func (f *file) mayHold(h batch.View) bool {
	first, last := h.BaseOffset(), h.LastOffset()
	return first >= max(0, f.base) && (f.base < 0 || last-f.base <= math.MaxInt32) &&
		h.Count() >= 0 && int64(h.Count()) <= last-first+1 && h.Codec() <= batch.Zstd
}
