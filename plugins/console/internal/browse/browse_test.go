package browse

import (
	"bytes"
	"testing"
	"unicode/utf8"

	"github.com/klamm/klamm/internal/consumeroffsets/record"
	"github.com/klamm/klamm/storage/batch"
)

func FuzzCursor(f *testing.F) {
	f.Add(encodeCursor([]position{{0, 7}, {9, 1 << 62}, {10, 0}}))
	f.Fuzz(func(t *testing.T, cursor string) {
		positions, _ := decodeCursor(cursor)
		for partition, offset := range positions {
			again, err := decodeCursor(encodeCursor([]position{{partition, offset}}))
			if err != nil || offset < 0 || again[partition] != offset {
				t.Fatalf("partition %d at %d comes back as %v, %v", partition, offset, again, err)
			}
		}
	})
}

func FuzzPayloadIsTheStartOfItsBytes(f *testing.F) {
	for _, seed := range []string{"", "short", "1234567€", `{"a":[1,2,3]}`, "\x80\x80\x80\x80\x80\x80\x80\x80\x80", "\x00\x01\x00\x01g"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, b []byte) {
		candidateOf(record.Topic, batch.Record{Key: b, Value: b})
		p := newPayload(b, 8)
		if p == nil {
			return
		}
		if !utf8.ValidString(p.Data) || !bytes.HasPrefix(b, p.Raw()) || p.Clipped != (len(p.Raw()) < len(b)) {
			t.Fatalf("%q is shown as %+v", b, p)
		}
	})
}
