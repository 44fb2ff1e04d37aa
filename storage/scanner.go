package storage

import (
	"cmp"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
	"io/fs"
	"sync"

	"github.com/klamm/klamm/storage/batch"
	"github.com/klamm/klamm/storage/internal/filepool"
)

// errSuspect means that a batch or an index entry is not what it should be. A survey of the segment finds out which.
var errSuspect = errors.New("a segment and its index disagree")

func isSuspect(err error) bool {
	return errors.Is(err, errSuspect) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, fs.ErrNotExist)
}

const (
	windowBytes = 256 << 10
	// stepBytes covers the way from one index entry to the next at the default interval.
	stepBytes = 4096 + 2*batch.HeaderSize
	// trustedLength is the largest batch that gets a buffer before its CRC is known to be right.
	trustedLength = 8 << 20

	// Positions in a batch.
	magicAt   = 16
	crcAt     = 17
	coveredAt = 21 // The CRC covers everything from here on.
)

var (
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
	windows    = sync.Pool{New: func() any { return new([]byte) }}
)

// scanner steps through the batches of a segment file. What it returns is valid until its next read.
type scanner struct {
	file     *filepool.File
	size     int64
	position int64
	next     Offset // No batch from position on may begin below it,
	limit    Offset // or reach this,
	fence    Offset // or leap across this, where a batch is known to end.

	readAhead int
	throttle  func(bytes int) error // May be nil.
	window    *[]byte
	windowAt  int64
}

// scanner starts at the segment's first batch. It must be closed.
func (s *segment) scanner(readAhead int) scanner {
	window := windows.Get().(*[]byte)
	*window = (*window)[:0]
	return scanner{file: s.file, size: s.size, next: s.base, limit: s.end, readAhead: readAhead, window: window}
}

func (s *scanner) close() {
	if cap(*s.window) <= trustedLength {
		windows.Put(s.window)
	}
}

func (s *scanner) done() bool { return s.position >= s.size }

// peek returns n bytes from a position, or as many as there are.
func (s *scanner) peek(position int64, n int) ([]byte, error) {
	n = int(min(int64(n), s.size-position))
	if skip := position - s.windowAt; skip >= 0 && skip+int64(n) <= int64(len(*s.window)) {
		return (*s.window)[skip:][:n:n], nil
	}
	size := int(min(int64(max(n, s.readAhead)), s.size-position))
	if s.throttle != nil {
		if err := s.throttle(size); err != nil {
			return nil, err
		}
	}
	var kept []byte // What was read ahead isn't read again.
	if skip := position - s.windowAt; skip >= 0 && skip < int64(len(*s.window)) {
		kept = (*s.window)[skip:]
	}
	window := *s.window
	if cap(window) < size {
		window = make([]byte, size+size/8)
	}
	window = window[:size]
	have := copy(window, kept)
	*s.window, s.windowAt = window[:0], position
	if err := s.file.Read(window[have:], position+int64(have)); err != nil {
		return nil, err
	}
	*s.window = window
	return window[:n:n], nil
}

// isHeader reports whether b begins like a batch that may lie at or after the scanner's position.
func (s *scanner) isHeader(b batch.View) bool {
	return len(b) >= batch.HeaderSize && b.Magic() == 2 && b.Size() >= batch.HeaderSize &&
		Offset(b.BaseOffset()) >= s.next && b.LastOffset() >= b.BaseOffset() && Offset(b.LastOffset()) < s.limit
}

// header returns the header at the position, without a look at the rest of the batch.
func (s *scanner) header() (batch.View, error) { return s.headerAt(s.position) }

func (s *scanner) headerAt(position int64) (batch.View, error) {
	b, err := s.peek(position, batch.HeaderSize)
	if err == nil && (!s.isHeader(b) || position+int64(batch.View(b).Size()) > s.size) {
		return nil, errSuspect
	}
	return b, err
}

// whole returns the batch at the position, with its CRC and its offsets checked.
func (s *scanner) whole() (batch.View, error) { return s.wholeAt(s.position) }

func (s *scanner) wholeAt(position int64) (batch.View, error) {
	header, err := s.headerAt(position)
	if err != nil {
		return nil, err
	}
	size := header.Size()
	if size > trustedLength {
		if syndrome, err := s.syndrome(position); err != nil || syndrome != 0 {
			return nil, cmp.Or(err, errSuspect)
		}
	}
	both, err := s.peek(position, size+batch.HeaderSize)
	if err != nil {
		return nil, err
	}
	b := batch.View(both[:size:size])
	if b.Verify() != nil || s.isDisplaced(b, both[size:]) {
		return nil, errSuspect
	}
	return b, nil
}

// isDisplaced reports whether a batch's base offset, which no CRC covers, has been raised. It has if the batch
// would fit into the gap before it, and what comes after it isn't any higher.
func (s *scanner) isDisplaced(b, following batch.View) bool {
	base, last := Offset(b.BaseOffset()), Offset(b.LastOffset())
	if base == s.next {
		return false
	}
	if s.next < s.fence && s.fence <= last {
		return true
	}
	return s.isHeader(following) && Offset(following.BaseOffset()) <= last &&
		Offset(following.BaseOffset()) > s.next+last-base
}

// syndrome returns the bits in which a batch's CRC differs from the one in its header. It needs no large buffer.
func (s *scanner) syndrome(position int64) (uint32, error) {
	header, err := s.headerAt(position)
	if err != nil {
		return 0, err
	}
	stated, end := binary.BigEndian.Uint32(header[crcAt:]), position+int64(header.Size())
	var sum uint32
	for position += coveredAt; position < end; position += windowBytes {
		piece, err := s.peek(position, int(min(windowBytes, end-position)))
		if err != nil {
			return 0, err
		}
		sum = crc32.Update(sum, castagnoli, piece)
	}
	return sum ^ stated, nil
}

// pass moves on behind the batch that was just returned.
func (s *scanner) pass(b batch.View) {
	s.position, s.next = s.position+int64(b.Size()), Offset(b.LastOffset())+1
}

// jump moves to the batch that an index entry names, if it is there.
func (s *scanner) jump(entry offsetEntry) error {
	if entry.position >= s.size {
		return errSuspect
	}
	header, err := s.headerAt(entry.position)
	if err != nil {
		return err
	}
	if Offset(header.LastOffset()) != entry.last {
		return errSuspect
	}
	s.position, s.next = entry.position, Offset(header.BaseOffset())
	return nil
}
