package storage

import (
	"bytes"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"math/bits"

	"github.com/klamm/klamm/storage/batch"
)

const (
	sectorBytes = 512
	// maxBatchBytes bounds the search for the end of a batch whose length is in doubt.
	maxBatchBytes = 128 << 20
	// minRecordBytes is the size of a record with no key, value or header.
	minRecordBytes = 7
)

// isTorn reports whether a crash explains the bad bytes at the position: they are a batch that the file's end cuts
// short, or one with a sector that never reached the disk. Anything else was once written whole.
func (s *scanner) isTorn(mayHaveHoles bool) (bool, error) {
	raw, err := s.peek(s.position, batch.HeaderSize)
	if err != nil || len(raw) < batch.HeaderSize {
		return true, err
	}
	if !s.isHeader(raw) {
		return s.hasHole(s.position + batch.HeaderSize)
	}
	size := int64(batch.View(raw).Size())
	if _, onlyLengthIsWrong, err := s.endByCRC(); err != nil || onlyLengthIsWrong {
		return false, err
	}
	if s.position+size > s.size || !mayHaveHoles {
		return s.position+size > s.size, nil
	}
	// The zeros may be the records' own.
	if syndrome, err := s.syndrome(s.position); err != nil || isOneFlippedBit(syndrome, size-coveredAt) {
		return false, err
	}
	return s.hasHole(s.position + size)
}

// isOneFlippedBit reports whether a single bit, of so many bytes or of their CRC, accounts for the difference between
// the CRC that they have and the one that they should have. A hole in 1 MiB passes for that once in 500 times.
func isOneFlippedBit(syndrome uint32, size int64) bool {
	effect := uint32(1)
	for range 8 * size {
		if effect = effect>>1 ^ crc32.Castagnoli*(effect&1); effect == syndrome {
			return true
		}
	}
	return bits.OnesCount32(syndrome) == 1
}

// hasHole looks for a sector that is zero from the batch's start, or from its own, to its end.
func (s *scanner) hasHole(end int64) (bool, error) {
	var zeros [sectorBytes]byte
	for at := s.position; at < end; at += sectorBytes - at%sectorBytes {
		sector, err := s.peek(at, int(sectorBytes-at%sectorBytes))
		if err != nil {
			return false, err
		}
		// A sound batch begins with some zeros too: the high bytes of its offset, and maybe of its length.
		expected := append(binary.BigEndian.AppendUint64(nil, uint64(s.next)), 0, 0, 0)
		if bytes.HasPrefix(zeros[:], sector) && (at > s.position || !bytes.HasPrefix(expected, sector)) {
			return true, nil
		}
	}
	return false, nil
}

// endByCRC finds the end of the batch at the position without its length: where the file ends or another batch
// could begin, and the bytes so far have the CRC that the header states.
func (s *scanner) endByCRC() (end int64, found bool, err error) {
	header, err := s.peek(s.position, batch.HeaderSize)
	if err != nil || len(header) < batch.HeaderSize {
		return 0, false, err
	}
	want, sum := binary.BigEndian.Uint32(header[crcAt:]), crc32.Checksum(header[coveredAt:], castagnoli)
	stop := min(s.size, s.position+maxBatchBytes)
	for at := s.position + batch.HeaderSize; at < stop; at += windowBytes {
		piece, err := s.peek(at, windowBytes+batch.HeaderSize)
		if err != nil {
			return 0, false, err
		}
		summed, size := 0, min(len(piece), windowBytes)
		for i := range size {
			if i+magicAt < len(piece) && piece[i+magicAt] == 2 {
				if sum, summed = crc32.Update(sum, castagnoli, piece[summed:i]), i; sum == want {
					return at + int64(i), true, nil
				}
			}
		}
		sum = crc32.Update(sum, castagnoli, piece[summed:size])
	}
	return s.size, stop == s.size && sum == want, nil
}

// passDamage moves on from bad bytes to the next sound batch, or to the file's end, and says what lay between.
func (s *scanner) passDamage() (Damage, error) {
	damage := Damage{File: s.file.Path(), Position: s.position, From: s.next, Below: s.limit}
	resume, err := s.findSound()
	if err != nil {
		return Damage{}, err
	}
	if resume < s.size {
		header, err := s.headerAt(resume)
		if err != nil {
			return Damage{}, err
		}
		damage.Below = Offset(header.BaseOffset())
	}
	damage.Bytes = resume - s.position
	s.position, s.next = resume, damage.Below
	return damage, nil
}

// findSound returns the position of the next sound batch. A record's value may itself look like a batch, so the
// search byte by byte comes last: first the CRC and then the length get to say where the bad batch ends.
func (s *scanner) findSound() (int64, error) {
	end, found, err := s.endByCRC()
	if err != nil {
		return 0, err
	}
	if found {
		if sound, err := s.isSound(end); sound || err != nil {
			return end, err
		}
	}
	for at := s.position; ; {
		header, err := s.peek(at, batch.HeaderSize)
		if err != nil {
			return 0, err
		}
		if len(header) < batch.HeaderSize || batch.View(header).Size() < batch.HeaderSize {
			break
		}
		if at += int64(batch.View(header).Size()); at > s.size {
			break
		}
		if sound, err := s.isSound(at); sound || err != nil {
			return at, err
		}
	}
	for at := s.position + 1; ; at++ {
		header, err := s.peek(at, batch.HeaderSize)
		if err != nil || len(header) < batch.HeaderSize {
			return s.size, err
		}
		if s.isHeader(header) {
			if sound, err := s.isSound(at); sound || err != nil {
				return at, err
			}
		}
	}
}

// isSound reports whether a valid batch, or the end of the file, lies at a position behind the bad bytes.
func (s *scanner) isSound(position int64) (bool, error) {
	if position == s.size {
		return true, nil
	}
	_, err := s.wholeAt(position)
	if errors.Is(err, errSuspect) {
		return false, nil
	}
	return err == nil, err
}

// offsetsAtMost estimates how many offsets the damage at the end of a log used up. It errs on the high side, since
// an offset must never be given out twice: a header counts only if its two tallies of the records agree.
func (s *scanner) offsetsAtMost(damage Damage) (Offset, error) {
	var count int64
	at := damage.Position
	for at+batch.HeaderSize <= s.size {
		raw, err := s.peek(at, batch.HeaderSize)
		if err != nil {
			return 0, err
		}
		header := batch.View(raw)
		records, size := header.LastOffset()-header.BaseOffset()+1, int64(header.Size())
		if records < 1 || records != int64(header.Count()) || size < batch.HeaderSize || at+size > s.size {
			break
		}
		count, at = count+records, at+size
	}
	const maxPackingRatio = 1000
	return Offset(count + (s.size-at)*maxPackingRatio/minRecordBytes), nil
}
