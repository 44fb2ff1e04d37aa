package storage

import "encoding/binary"

// The entries of the three indexes.
const (
	offsetEntryBytes = 8
	timeEntryBytes   = 12
	abortEntryBytes  = 34
)

// offsetEntry says that the batch at a position ends with an offset.
type offsetEntry struct {
	last     Offset
	position int64
}

func (s *segment) offsetEntry(raw []byte) offsetEntry {
	return offsetEntry{s.base + Offset(binary.BigEndian.Uint32(raw)), int64(binary.BigEndian.Uint32(raw[4:]))}
}

// timeEntry says that the batch that ends with an offset is the first with so large a timestamp.
type timeEntry struct {
	timestamp int64
	offset    Offset
}

func (s *segment) timeEntry(raw []byte) timeEntry {
	return timeEntry{int64(binary.BigEndian.Uint64(raw)), s.base + Offset(binary.BigEndian.Uint32(raw[8:]))}
}

// abortEntry lives in the segment of the transaction's marker.
type abortEntry struct {
	AbortedTxn
	lastStable Offset // No transaction that began below it was open after the marker.
}

func decodeAbort(raw []byte) (entry abortEntry, valid bool) {
	field := func(i int) Offset { return Offset(binary.BigEndian.Uint64(raw[2+8*i:])) }
	entry = abortEntry{AbortedTxn{int64(field(0)), field(1), field(2)}, field(3)}
	return entry, binary.BigEndian.Uint16(raw) == 0 && 0 <= entry.FirstOffset && entry.FirstOffset < entry.LastOffset
}

func (s *segment) noteAbort(entry abortEntry) {
	var raw [abortEntryBytes]byte
	for i, field := range [...]Offset{Offset(entry.ProducerID), entry.FirstOffset, entry.LastOffset, entry.lastStable} {
		binary.BigEndian.PutUint64(raw[2+8*i:], uint64(field))
	}
	s.aborts.Add(raw[:])
	s.hasAborts = true
}
