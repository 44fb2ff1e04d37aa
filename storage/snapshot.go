package storage

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"maps"
	"slices"
)

const (
	snapshotVersion     = 1
	snapshotHeaderBytes = 10
	snapshotEntryBytes  = 46
)

// encode returns a .snapshot file. Kafka writes one entry for a producer, and so forgets four of its five batches.
// Klamm writes one for each batch, oldest first, of which Kafka would keep the last.
func (ps *producers) encode() []byte {
	be := binary.BigEndian
	data := make([]byte, snapshotHeaderBytes, snapshotHeaderBytes+snapshotEntryBytes*len(ps.byID))
	for _, id := range slices.Sorted(maps.Keys(ps.byID)) {
		p := ps.byID[id]
		batches := p.batches
		if len(batches) == 0 {
			batches = []written{{lastOffset: NoOffset, lastSequence: -1}}
		}
		for i, w := range batches {
			if i == len(batches)-1 {
				w.timestamp = p.timestamp
			}
			data = be.AppendUint16(be.AppendUint64(data, uint64(id)), uint16(p.epoch))
			data = be.AppendUint64(be.AppendUint32(data, uint32(w.lastSequence)), uint64(w.lastOffset))
			data = be.AppendUint64(be.AppendUint32(data, uint32(w.delta)), uint64(w.timestamp))
			data = be.AppendUint64(be.AppendUint32(data, uint32(p.coordinatorEpoch)), uint64(p.txnStart))
		}
	}
	be.PutUint16(data, snapshotVersion)
	be.PutUint32(data[6:], uint32((len(data)-snapshotHeaderBytes)/snapshotEntryBytes))
	be.PutUint32(data[2:], crc32.Checksum(data[6:], castagnoli))
	return data
}

func decodeSnapshot(data []byte) (producers, error) {
	be := binary.BigEndian
	if len(data) < snapshotHeaderBytes || be.Uint16(data) != snapshotVersion ||
		be.Uint32(data[2:]) != crc32.Checksum(data[6:], castagnoli) ||
		int64(be.Uint32(data[6:]))*snapshotEntryBytes != int64(len(data)-snapshotHeaderBytes) {
		return producers{}, errors.New("its version, size or CRC is wrong")
	}
	var ps producers
	for entry := range slices.Chunk(data[snapshotHeaderBytes:], snapshotEntryBytes) {
		w := written{
			lastSequence: int32(be.Uint32(entry[10:])), lastOffset: Offset(be.Uint64(entry[14:])),
			delta: int32(be.Uint32(entry[22:])), timestamp: int64(be.Uint64(entry[26:])),
		}
		p := ps.get(int64(be.Uint64(entry)))
		p.epoch, p.timestamp, p.seen = int16(be.Uint16(entry[8:])), w.timestamp, w.timestamp
		p.coordinatorEpoch, p.txnStart = int32(be.Uint32(entry[34:])), max(NoOffset, Offset(be.Uint64(entry[38:])))
		if w.lastOffset >= 0 {
			p.keep(w)
		}
	}
	for _, p := range ps.byID {
		if p.txnStart != NoOffset {
			ps.open = append(ps.open, p.txnStart)
		}
	}
	slices.Sort(ps.open)
	return ps, nil
}
