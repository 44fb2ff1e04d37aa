package dumplog

import (
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"io"
	"math"
	"path/filepath"
	"strings"
)

// The sizes of entries, whose fields docs/storage.md lists.
const (
	offsetEntryBytes    = 8
	timeEntryBytes      = 12
	abortEntryBytes     = 34
	producerEntryBytes  = 46
	snapshotHeaderBytes = 10
)

// maxMismatches is where the check of an index gives up. Each may cost a walk through the segment.
const maxMismatches = 20

func int16At(b []byte, at int) int64 { return int64(int16(binary.BigEndian.Uint16(b[at:]))) }
func int32At(b []byte, at int) int64 { return int64(int32(binary.BigEndian.Uint32(b[at:]))) }
func int64At(b []byte, at int) int64 { return int64(binary.BigEndian.Uint64(b[at:])) }

// entries calls visit for each entry from a position on, until that returns false.
func (d *dumper) entries(ctx context.Context, f *file, from int64, size int, visit func([]byte) bool) error {
	for position := from; ; position += int64(size) {
		if err := d.stopped(ctx); err != nil {
			return err
		}
		if entry := f.at(position, size); entry == nil || !visit(entry) {
			break
		}
	}
	if rest := (f.size - from) % int64(size); rest != 0 {
		return fmt.Errorf("%s ends in %d bytes that are no whole entry of %d", d.path, rest, size)
	}
	return nil
}

// An indexEntry pairs an offset with a position or a timestamp.
type indexEntry struct{ offset, value int64 }

// An index is one of the two kinds.
type index struct {
	entryBytes int
	// read returns an entry whose offset is relative to the segment's.
	read   func([]byte) indexEntry
	print  func(indexEntry)
	verify func(log *file, e, previous indexEntry)
}

func (d *dumper) index(ctx context.Context, f *file, kind index) error {
	if f.base < 0 {
		return fmt.Errorf("%s must be named for its segment's first offset, from which its entries count", d.path)
	}
	var log *file
	if !d.sanityOnly {
		var err error
		if log, err = open(strings.TrimSuffix(d.path, filepath.Ext(d.path)) + ".log"); err != nil {
			d.problem("", "%s can't be checked against its segment: %v.", d.path, err)
			log = nil
		} else {
			defer log.close()
		}
	}
	previous, first := indexEntry{f.base - 1, -1}, true
	err := d.entries(ctx, f, 0, kind.entryBytes, func(raw []byte) bool {
		e := kind.read(raw)
		// Kafka fills an active index with zeros, and its script prints them if nothing else is there.
		padding := e == indexEntry{}
		if e.offset += f.base; padding && !first {
			return false
		}
		switch {
		case padding:
		case d.sanityOnly && (e.offset < max(f.base, previous.offset) || e.value < previous.value):
			d.problem("", "%s is out of order at the entry for offset %d. A broker rebuilds an index that is removed.", d.path, e.offset)
			return false
		case log != nil && d.problems < maxMismatches:
			if kind.verify(log, e, previous); d.problems >= maxMismatches {
				d.note("", "The rest of %s is not checked.", d.path)
			}
		}
		if !d.sanityOnly && !d.verifyOnly && (!padding || !d.json) {
			kind.print(e)
		}
		previous, first = e, false
		return true
	})
	if log != nil {
		err = cmp.Or(log.err, err)
	}
	if d.sanityOnly && cmp.Or(err, f.err) == nil && d.problems == 0 {
		d.printf("%s passed sanity check.\n", d.path)
		d.emit("sane")
	}
	return err
}

func (d *dumper) offsetIndex(ctx context.Context, f *file) error {
	if f.size == 0 {
		d.printf("%s is empty.\n", d.path)
		return nil
	}
	return d.index(ctx, f, index{
		entryBytes: offsetEntryBytes,
		read:       func(raw []byte) indexEntry { return indexEntry{int32At(raw, 0), int32At(raw, 4)} },
		print: func(e indexEntry) {
			d.printf("offset: %d position: %d\n", e.offset, e.value)
			d.emit("offset", "offset", e.offset, "position", e.value)
		},
		verify: func(log *file, e, _ indexEntry) {
			found := int64(-1)
			if h := log.header(e.value); h != nil {
				found = h.LastOffset()
			}
			if found != e.offset {
				d.problem("Mismatches in :", "  Index offset: %d, log offset: %d", e.offset, found)
			}
		},
	})
}

func (d *dumper) timeIndex(ctx context.Context, f *file) error {
	var position int64 // Sound entries rise, so one walk through the segment serves all.
	return d.index(ctx, f, index{
		entryBytes: timeEntryBytes,
		read:       func(raw []byte) indexEntry { return indexEntry{int32At(raw, 8), int64At(raw, 0)} },
		print: func(e indexEntry) {
			d.printf("timestamp: %d offset: %d\n", e.value, e.offset)
			d.emit("time", "timestamp", e.value, "offset", e.offset)
		},
		verify: func(log *file, e, previous indexEntry) {
			if e.offset < previous.offset {
				position = 0
			}
			found, timestamp := int64(-1), int64(-1)
			for position < log.size && found < 0 && ctx.Err() == nil {
				if h := log.header(position); h == nil {
					position = log.nextSound(ctx, position+1, log.size)
				} else if h.LastOffset() < e.offset {
					position += int64(h.Size())
				} else {
					found, timestamp = max(0, h.LastOffset()), h.MaxTimestamp()
				}
			}
			switch {
			case ctx.Err() != nil:
			case found != e.offset:
				d.problem("The following indexed offsets are not found in :", "Indexed offset: %d, found log offset: %d", e.offset, found)
			case timestamp != e.value:
				d.problem("Found timestamp mismatch in :", "  Index timestamp: %d, log timestamp: %d", e.value, timestamp)
			case e.value <= previous.value:
				d.problem("Found out of order timestamp in :", "  Index timestamp: %d, Previously indexed timestamp: %d", e.value, previous.value)
			}
		},
	})
}

func (d *dumper) txnIndex(ctx context.Context, f *file) error {
	return d.entries(ctx, f, 0, abortEntryBytes, func(raw []byte) bool {
		version, producer, first, last, stable := int16At(raw, 0), int64At(raw, 2), int64At(raw, 10), int64At(raw, 18), int64At(raw, 26)
		d.printf("version: %d producerId: %d firstOffset: %d lastOffset: %d lastStableOffset: %d\n", version, producer, first, last, stable)
		d.emit("abort", "producer_id", producer, "first_offset", first, "last_offset", last, "last_stable_offset", stable)
		if version != 0 || producer < 0 || first < 0 || first > last {
			d.problem("", "%s has an entry that no broker writes, for offsets %d to %d.", d.path, first, last)
		}
		return true
	})
}

func (d *dumper) snapshot(ctx context.Context, f *file) error {
	head := f.at(0, snapshotHeaderBytes)
	if head == nil || int16At(head, 0) != 1 {
		return fmt.Errorf("%s does not begin as a snapshot of version 1", d.path)
	}
	const checkedFrom = 6
	crc := crc32.New(crc32.MakeTable(crc32.Castagnoli))
	if _, err := io.Copy(crc, io.NewSectionReader(f.source, checkedFrom, f.size-checkedFrom)); err != nil {
		return err
	}
	if crc.Sum32() != binary.BigEndian.Uint32(head[2:]) {
		d.problem("", "%s fails its CRC, so its entries may be wrong.", d.path)
	}
	return d.entries(ctx, f, snapshotHeaderBytes, producerEntryBytes, func(raw []byte) bool {
		producer, epoch, lastSequence, lastOffset := int64At(raw, 0), int16At(raw, 8), int32At(raw, 10), int64At(raw, 14)
		delta, timestamp, coordinator, open := int32At(raw, 22), int64At(raw, 26), int32At(raw, 34), int64At(raw, 38)
		openText, openJSON := optional(open, open >= 0)
		d.printf("producerId: %d producerEpoch: %d coordinatorEpoch: %d currentTxnFirstOffset: %s lastTimestamp: %d", producer, epoch, coordinator, openText, timestamp)
		fields := []any{"producer_id", producer, "producer_epoch", epoch, "coordinator_epoch", coordinator, "current_txn_first_offset", openJSON, "timestamp", timestamp}
		if lastOffset >= 0 {
			firstSequence := (lastSequence - delta) & math.MaxInt32
			d.printf(" firstSequence: %d lastSequence: %d lastOffset: %d offsetDelta: %d timestamp: %d", firstSequence, lastSequence, lastOffset, delta, timestamp)
			fields = append(fields, "first_sequence", firstSequence, "last_sequence", lastSequence, "last_offset", lastOffset)
		}
		d.printf("\n")
		d.emit("producer", fields...)
		return true
	})
}
