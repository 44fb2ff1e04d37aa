package gather

import (
	"fmt"
	"slices"

	"github.com/klamm/klamm/sdk"
	"github.com/klamm/klamm/storage/batch"
)

// A chunk is flushed when it reaches either of the first two. Fewer records make a process plugin pay for more
// round trips, and more raise the peak memory of a pass.
const (
	maxRecords = 8192
	maxBytes   = 1 << 20
	maxHeaders = 1 << 20
)

// A Record is what is known of every gathered record, whatever parts were asked for.
type Record struct {
	Offset, Timestamp int64
	// Horizon is the delete horizon of the record's batch, or 0.
	Horizon   int64
	Tombstone bool

	// These are filled in later, for a topic that is a table of keys.
	Expired   bool
	Outranked int64
}

// A Chunk holds copies of as many records as suit one call to a policy, however
// producers happened to batch them. Its slices are parallel.
type Chunk struct {
	Records []Record
	Keys    [][]byte
	// Values and headers are filled only if they were asked for.
	Values  [][]byte
	headers []batch.Headers

	from         int64
	needs        sdk.Fields
	full         func() error
	arena, plain []byte
	shown        []sdk.Record
	shownHeaders []sdk.Header
	ranks        []int64
	fates        []sdk.Fate
}

// begin empties the chunk. It will skip records below the offset from, and call
// full each time that it fills.
func (c *Chunk) begin(from int64, needs sdk.Fields, full func() error) {
	c.from, c.needs, c.full = from, needs, full
	if c.arena == nil {
		c.arena = make([]byte, 0, 1<<10) // An empty key must not come out nil.
	}
	c.truncate(0)
	c.arena = c.arena[:0]
}

// add copies a batch's records.
func (c *Chunk) add(b batch.View) (err error) {
	if b.Codec() != batch.None {
		if b, err = b.Unpacked(c.plain); err != nil {
			return err
		}
		c.plain = b
	}
	horizon, _ := b.DeleteHorizon()
	for r, err := range b.Records() {
		if err != nil {
			return err
		}
		if r.Offset < c.from {
			continue
		}
		c.Records = append(c.Records, Record{Offset: r.Offset, Timestamp: r.Timestamp, Horizon: horizon, Tombstone: r.Value == nil})
		c.Keys = append(c.Keys, c.copy(r.Key))
		if c.needs&sdk.NeedValue != 0 {
			c.Values = append(c.Values, c.copy(r.Value))
		}
		if c.needs&sdk.NeedHeaders != 0 {
			c.headers = append(c.headers, c.copy(r.Headers))
		}
		if len(c.Records) == maxRecords || len(c.arena) >= maxBytes {
			if err := c.flush(); err != nil {
				return err
			}
		}
	}
	return nil
}

// flush hands over the records, if there are any, and empties the chunk.
func (c *Chunk) flush() error {
	if len(c.Records) == 0 {
		return nil
	}
	err := c.full()
	c.begin(c.from, c.needs, c.full)
	return err
}

func (c *Chunk) copy(b []byte) []byte {
	if b == nil {
		return nil
	}
	at := len(c.arena)
	c.arena = append(c.arena, b...)
	return c.arena[at:len(c.arena):len(c.arena)]
}

func (c *Chunk) truncate(n int) {
	c.Records, c.Keys = c.Records[:n], c.Keys[:n]
	c.Values, c.headers = c.Values[:min(n, len(c.Values))], c.headers[:min(n, len(c.headers))]
}

// Sift keeps the records whose companion is not zero, and if keyless is true those that
// have no key. It returns the companions of the records that it kept.
func Sift[T ~uint32](c *Chunk, companions []T, keyless bool) []T {
	n := 0
	for i, companion := range companions {
		if companion == 0 && (!keyless || c.Keys[i] != nil) {
			continue
		}
		if n != i {
			c.Records[n], c.Keys[n], companions[n] = c.Records[i], c.Keys[i], companion
			if len(c.Values) > 0 {
				c.Values[n] = c.Values[i]
			}
			if len(c.headers) > 0 {
				c.headers[n] = c.headers[i]
			}
		}
		n++
	}
	c.truncate(n)
	return companions[:n]
}

// show returns the records as a policy with the given needs sees them. They are
// valid until the next call.
func (c *Chunk) show(needs sdk.Fields) ([]sdk.Record, error) {
	c.shown, c.shownHeaders = Zeroed(c.shown, len(c.Records)), c.shownHeaders[:0]
	for i := range c.Records {
		r, s := &c.Records[i], &c.shown[i]
		s.Offset, s.Timestamp, s.Tombstone, s.Keyless = r.Offset, r.Timestamp, r.Tombstone, c.Keys[i] == nil
		if needs&sdk.NeedStanding != 0 {
			s.Outranked, s.Expired = r.Outranked, r.Expired
		}
		if needs&sdk.NeedKey != 0 {
			s.Key = c.Keys[i]
		}
		if needs&sdk.NeedValue != 0 {
			s.Value = c.Values[i]
		}
		if needs&sdk.NeedHeaders == 0 || c.headers[i] == nil {
			continue
		}
		first := len(c.shownHeaders)
		for key, value := range c.headers[i].All() {
			if len(c.shownHeaders) == maxHeaders {
				return nil, fmt.Errorf("the record at offset %d has too many headers to show to a policy", r.Offset)
			}
			c.shownHeaders = append(c.shownHeaders, sdk.Header{Key: key, Value: value})
		}
		s.Headers = slices.Clip(c.shownHeaders[first:])
	}
	return c.shown, nil
}

// Zeroed returns n zero values, in buf's memory if that is enough.
func Zeroed[T any](buf []T, n int) []T {
	buf = slices.Grow(buf[:0], n)[:n]
	clear(buf)
	return buf
}
