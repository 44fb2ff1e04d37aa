// Package index keeps files of fixed-size entries that only grow at the end: a segment's offset, time and transaction
// indexes. The newest entries are buffered in memory, and the others are read a page at a time through a cache.
package index

import (
	"github.com/klamm/klamm/storage/internal/filepool"
)

const pageEntries = 256

// Index is one file. Its owner serializes changes. A copy is a snapshot that may be read while the original grows.
type Index struct {
	file       *filepool.File
	cache      *Cache
	generation uint64
	entryBytes int
	stored     int    // Entries that are in the file.
	buffered   []byte // The entries after those. Bytes in here are never overwritten.
	exact      bool   // The file exists and holds the stored entries alone.
}

// New returns an empty index. Whatever the file holds is dropped by the first Flush.
func New(file *filepool.File, cache *Cache, entryBytes int) Index {
	return Index{file: file, cache: cache, generation: cache.generations.Add(1), entryBytes: entryBytes}
}

// Adopt takes the first fileBytes of the file for entries. It reports false if they end inside one.
func (x *Index) Adopt(fileBytes int64) bool {
	x.stored = int(fileBytes / int64(x.entryBytes))
	x.exact = fileBytes%int64(x.entryBytes) == 0
	return x.exact
}

// File returns the handle of the index's file.
func (x *Index) File() *filepool.File { return x.file }

// Len returns the number of entries.
func (x *Index) Len() int { return x.stored + len(x.buffered)/x.entryBytes }

// Bytes returns the size that the file has after a Flush.
func (x *Index) Bytes() int64 { return int64(x.Len()) * int64(x.entryBytes) }

// Add buffers an entry.
func (x *Index) Add(entry []byte) { x.buffered = append(x.buffered, entry...) }

// Flushed reports whether the file holds exactly the index's entries.
func (x *Index) Flushed() bool { return x.exact && len(x.buffered) == 0 }

// Spill flushes once a page of entries is buffered.
func (x *Index) Spill() error {
	if len(x.buffered) < pageEntries*x.entryBytes {
		return nil
	}
	return x.Flush()
}

// Flush writes the buffered entries. They stay buffered if it fails.
func (x *Index) Flush() error {
	end := int64(x.stored) * int64(x.entryBytes)
	if !x.exact {
		if err := x.file.Resize(end); err != nil {
			return err
		}
		x.exact = true
	}
	if len(x.buffered) > 0 {
		if err := x.file.Write(x.buffered, end); err != nil {
			return err
		}
		x.stored, x.buffered = x.Len(), nil
	}
	return nil
}

// KeepWhile drops the first entry that keep refuses, and all behind it. It is for an index that was just adopted.
func (x *Index) KeepWhile(keep func(entry []byte) bool) error {
	for cursor := x.Cursor(); cursor.next < x.stored; {
		entry, err := cursor.At(cursor.next)
		if err != nil {
			return err
		}
		if !keep(entry) {
			x.stored, x.exact, x.generation = cursor.next-1, false, x.cache.generations.Add(1)
		}
	}
	return nil
}

// Search returns the last entry that is before the target, or nil, and the number of such entries. They must all
// precede the others.
func (x *Index) Search(before func(entry []byte) bool) (last []byte, count int, err error) {
	cursor := x.Cursor()
	for high := x.Len(); count < high; {
		middle := int(uint(count+high) >> 1)
		entry, err := cursor.At(middle)
		if err != nil {
			return nil, 0, err
		}
		if before(entry) {
			last, count = entry, middle+1
		} else {
			high = middle
		}
	}
	return last, count, nil
}

// Last returns the last entry, or nil.
func (x *Index) Last() ([]byte, error) {
	if x.Len() == 0 {
		return nil, nil
	}
	cursor := x.Cursor()
	return cursor.At(x.Len() - 1)
}

// Cursor reads entries, and keeps hold of the page that it used last.
type Cursor struct {
	index *Index
	page  []byte
	first int // The number of the page's first entry.
	next  int // The number after that of the entry last read.
}

// Cursor returns a cursor over the index.
func (x *Index) Cursor() Cursor { return Cursor{index: x} }

// At returns an entry by its number. The caller must not change it.
func (c *Cursor) At(i int) ([]byte, error) {
	x := c.index
	c.next = i + 1
	if i >= x.stored {
		return x.buffered[(i-x.stored)*x.entryBytes:][:x.entryBytes], nil
	}
	if first := i - i%pageEntries; c.page == nil || c.first != first {
		page, err := x.page(first)
		if err != nil {
			return nil, err
		}
		c.page, c.first = page, first
	}
	return c.page[(i-c.first)*x.entryBytes:][:x.entryBytes], nil
}

func (x *Index) page(first int) ([]byte, error) {
	end := min(first+pageEntries, x.stored)
	key := pageKey(x.generation, end)
	if page, ok := x.cache.get(key); ok {
		return page, nil
	}
	page := make([]byte, (end-first)*x.entryBytes)
	if err := x.file.Read(page, int64(first)*int64(x.entryBytes)); err != nil {
		return nil, err
	}
	x.cache.put(key, page)
	return page, nil
}
