package storage

import (
	"errors"

	"github.com/klamm/klamm/storage/batch"
)

// cursor is a scanner for readers. It knows the segment's damage, and checks the CRC of only those batches that
// this process has neither written nor checked.
type cursor struct {
	scanner
	segment *segment
	checked span // Not yet added to the segment's.
}

// cursor starts at an indexed batch that ends below an offset, or at the first. It must be closed, even after an error.
func (s *segment) cursor(offset Offset) (cursor, error) {
	c := cursor{scanner: s.scanner(stepBytes), segment: s}
	raw, _, err := s.offsets.Search(func(raw []byte) bool { return s.offsetEntry(raw).last < offset })
	if err == nil && raw != nil {
		err = c.jump(s.offsetEntry(raw))
	}
	return c, err
}

func (c *cursor) close() {
	c.remember()
	c.scanner.close()
}

func (c *cursor) remember() {
	if c.checked.to > c.checked.from {
		c.segment.verified.add(c.checked)
	}
}

// damage returns the damage that begins at the position, if any.
func (c *cursor) damage() *Damage {
	for _, damage := range c.segment.damage {
		if damage.Position == c.position {
			return &damage
		}
	}
	return nil
}

// header returns the header of the batch at the position, which is known to be sound. At damage it returns that.
func (c *cursor) header() (batch.View, error) {
	if damage := c.damage(); damage != nil {
		return nil, damage
	}
	if c.position >= c.segment.trustedFrom {
		return c.scanner.header()
	}
	if _, ok := c.segment.verified.holding(c.position); ok {
		return c.scanner.header()
	}
	b, err := c.whole()
	if err != nil {
		return nil, err
	}
	if c.position < c.checked.from || c.position > c.checked.to {
		c.remember()
		c.checked.from = c.position
	}
	c.checked.to, c.checked.next = c.position+int64(len(b)), Offset(b.LastOffset())+1
	return b, nil
}

// seek moves to the first batch that ends at or after an offset and returns its header, or nil at the segment's
// end. It passes damage that lies wholly below the offset, and stops at any other with that as the error.
func (c *cursor) seek(offset Offset) (batch.View, error) {
	for !c.done() {
		if damage := c.damage(); damage != nil && max(offset, damage.From) >= damage.Below {
			c.position, c.next = damage.Position+damage.Bytes, damage.Below
			continue
		}
		header, err := c.header()
		if err != nil || Offset(header.LastOffset()) >= offset {
			return header, err
		}
		c.pass(header)
	}
	return nil, nil
}

// verify checks all batches that begin before a position. None of them may be known damage.
func (c *cursor) verify(until int64) error {
	until = min(until, c.segment.trustedFrom)
	c.readAhead = int(min(windowBytes, max(until-c.position, 0)+stepBytes))
	for c.position < until {
		if known, ok := c.segment.verified.holding(c.position); ok {
			c.position, c.next = known.to, known.next
			continue
		}
		header, err := c.header()
		if err != nil {
			return err
		}
		c.pass(header)
	}
	return nil
}

// boundary divides the segment into the batches that lie wholly below an offset, and the rest.
// It returns the position where the rest begins, and the offset where the others end.
func (s *segment) boundary(offset Offset) (position int64, end Offset, err error) {
	c, err := s.cursor(offset)
	defer c.close()
	if err == nil {
		_, err = c.seek(offset)
	}
	if errors.Is(err, ErrDamaged) {
		err = nil
	}
	return c.position, c.next, err
}

// confirm checks an entry of the time index against its batch.
func (s *segment) confirm(entry timeEntry) error {
	c, err := s.cursor(entry.offset)
	defer c.close()
	if err != nil {
		return err
	}
	header, err := c.seek(entry.offset)
	if err == nil && (header == nil || header.MaxTimestamp() != entry.timestamp) {
		return errSuspect
	}
	return err
}
