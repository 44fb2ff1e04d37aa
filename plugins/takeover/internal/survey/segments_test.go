package survey

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"slices"
	"testing"
)

// entry returns a log entry of 40 bytes. Its CRC is right for the formats before v2.
func entry(magic byte) []byte {
	body := append([]byte{magic}, make([]byte, 23)...)
	be := binary.BigEndian
	return append(be.AppendUint32(be.AppendUint32(make([]byte, 8), uint32(4+len(body))), crc32.ChecksumIEEE(body)), body...)
}

func TestOldMessagesAreToldFromDamage(t *testing.T) {
	flipped := entry(2)
	flipped[magicAt] = 0
	for name, c := range map[string]struct {
		segment []byte
		budget  int64
		old     bool
	}{
		"empty":                    {nil, 1000, false},
		"v0":                       {entry(0), 1000, true},
		"v1, with no budget left":  {slices.Concat(entry(1), entry(2)), 0, true},
		"v1 after v2":              {slices.Concat(entry(2), entry(2), entry(1)), 1000, true},
		"v1 beyond the budget":     {slices.Concat(entry(2), entry(2), entry(1)), 80, false},
		"preallocated":             {slices.Concat(entry(2), make([]byte, 100)), 1000, false},
		"torn":                     {slices.Concat(entry(2), entry(2)[:20]), 1000, false},
		"a flipped bit in a magic": {flipped, 1000, false},
	} {
		if old, _, err := findOldMessage(bytes.NewReader(c.segment), c.budget); err != nil || old != c.old {
			t.Errorf("%s: got %t, %v", name, old, err)
		}
	}
}

func FuzzFindOldMessage(f *testing.F) {
	f.Add(slices.Concat(entry(2), entry(1)))
	f.Fuzz(func(t *testing.T, segment []byte) {
		if old, at, err := findOldMessage(bytes.NewReader(segment), 1<<20); err != nil || old && segment[at+magicAt] >= 2 {
			t.Errorf("got %t at %d, %v", old, at, err)
		}
	})
}
