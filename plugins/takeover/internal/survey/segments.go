package survey

import (
	"context"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/klamm/klamm/internal/human"
)

const (
	// walkBytes is how much of a broker's logs is walked batch by batch. Of the other segments only the first batch is read,
	// which is enough unless a topic's format was lowered.
	walkBytes = 256 << 20

	// Every format begins with an offset (8), a length (4), four more bytes and the magic. In v0 and v1 those four are a CRC of the rest.
	lengthAt, crcAt, magicAt = 8, 12, 16
	minOldBytes              = 14
)

// scanSegments looks for messages in the formats before v2. Klamm writes none, so a start skips the folders that it has had before.
func (s *survey) scanSegments(ctx context.Context) {
	budget := int64(walkBytes)
	for _, f := range s.folders {
		var partitions, segments, sampled int
		for _, name := range f.children {
			if !partitionFolder.MatchString(name) || ctx.Err() != nil {
				continue
			}
			if partitions++; !f.kafkas && !s.asked {
				continue
			}
			dir := filepath.Join(f.path, name)
			entries, err := os.ReadDir(dir)
			for _, entry := range entries {
				if !strings.HasSuffix(entry.Name(), ".log") {
					continue
				}
				if segments++; budget <= 0 {
					sampled++
				}
				old, walked, readErr := scanSegment(filepath.Join(dir, entry.Name()), budget)
				budget, err = budget-walked, errors.Join(err, readErr)
				if old {
					s.block(dir, "the log has messages in a format older than v2, which Klamm can't read",
						"let them expire, remove them with kafka-delete-records.sh, or copy the topic to a new one; compaction keeps their format")
					break
				}
			}
			if err != nil && !errors.Is(err, fs.ErrNotExist) { // A running broker deletes as we read.
				s.block(dir, "the log can't be read: "+err.Error(), "run as the broker's user")
			}
		}
		s.see("%s has %s in %s.", f.path, human.Count(partitions, "partition"), human.Count(segments, "segment"))
		if sampled > 0 {
			s.see("Of %d of those, only the first batch was read.", sampled)
		}
	}
}

func scanSegment(path string, budget int64) (old bool, walked int64, err error) {
	file, err := os.Open(path)
	if err != nil {
		return false, 0, err
	}
	defer file.Close()
	return findOldMessage(file, budget)
}

// findOldMessage reads the first batch's header, and further ones until it has passed budget bytes.
// It stops at a torn or preallocated end, and leaves damage to the store.
func findOldMessage(segment io.ReaderAt, budget int64) (found bool, walked int64, _ error) {
	var header [magicAt + 1]byte
	for walked == 0 || walked < budget {
		if _, err := segment.ReadAt(header[:], walked); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return false, walked, err
		}
		length := int64(int32(binary.BigEndian.Uint32(header[lengthAt:])))
		if length < minOldBytes {
			break
		}
		if header[magicAt] < 2 {
			sum := crc32.NewIEEE()
			_, err := io.Copy(sum, io.NewSectionReader(segment, walked+magicAt, length-(magicAt-crcAt)))
			return sum.Sum32() == binary.BigEndian.Uint32(header[crcAt:]), walked, err
		}
		walked += crcAt + length
	}
	return false, walked, nil
}
