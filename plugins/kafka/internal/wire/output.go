package wire

import (
	"encoding/binary"
	"io"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/plugins/kafka/api"
	"github.com/klamm/klamm/storage"
)

const (
	// spliceBytes is the size from which sendfile is faster than a copy and one write.
	spliceBytes = 64 << 10
	// maxCopiedBytes bounds the memory that small regions take. Beyond it they are spliced too.
	maxCopiedBytes = 1 << 20
	// maxIdleSplices is the most that an empty output keeps room for.
	maxIdleSplices = 64
	// spliceFootprint covers a splice and the open file behind it.
	spliceFootprint = 256
)

// A Tuned response is one of the hot path. It is pooled or holds files, and encodes itself.
type Tuned interface {
	kmsg.Response
	// Usage returns the bytes moved so far, and whether quotas apply to them.
	Usage() (u api.Usage, metered bool)
	// Footprint is about how much memory it holds.
	Footprint() int
	// Settled reports whether its completion would return without waiting.
	Settled() bool
	// Encode adds the reply's frame to out, unless the request wants none.
	Encode(out *Output, correlationID int32) error
	// Release is the last call.
	Release()
}

// An Exclusive response may have effects left for its completion, although its API overlaps.
type Exclusive interface {
	// Exclusive reports whether the connection's next request must wait for the completion.
	Exclusive() bool
}

// An Output collects replies for few writes. The zero value is empty and holds no memory.
type Output struct {
	buffer  *Buffer
	splices []splice
	spliced int // the bytes in splices
}

// A splice is a region that is sent before the buffer's byte at.
type splice struct {
	at     int
	region storage.Region
}

// A Frame is a reply being encoded. Append its body to B.
type Frame struct {
	B []byte

	out            *Output
	start, spliced int
}

// Len returns how many bytes wait to be written.
func (o *Output) Len() int {
	if o.buffer == nil {
		return 0
	}
	return len(o.buffer.B) + o.spliced
}

// Footprint is about how much memory it holds.
func (o *Output) Footprint() int {
	if o.buffer == nil {
		return 0
	}
	return cap(o.buffer.B) + len(o.splices)*spliceFootprint
}

// Add encodes a whole reply.
func (o *Output) Add(correlationID int32, resp kmsg.Response) {
	// A client reads the reply to ApiVersions before it knows which versions the broker has.
	f := o.Begin(correlationID, resp.IsFlexible() && resp.Key() != kmsg.ApiVersions.Int16())
	f.B = resp.AppendTo(f.B)
	f.End()
}

// AddBare adds a frame that has no header.
func (o *Output) AddBare(body []byte) {
	f := o.Begin(0, false)
	f.B = append(f.B[:f.start+SizeBytes], body...)
	f.End()
}

// Begin starts a reply with its header. Until the frame ends, the output must not be used except to Reset it.
func (o *Output) Begin(correlationID int32, flexible bool) Frame {
	if o.buffer == nil {
		o.buffer = NewBuffer(spliceBytes)
	}
	f := Frame{out: o, start: len(o.buffer.B), spliced: o.spliced}
	f.B = kbin.AppendInt32(kbin.AppendInt32(o.buffer.B, 0), correlationID)
	if flexible {
		f.B = append(f.B, 0)
	}
	return f
}

// AppendRegion adds a region's bytes to the body, and sees to its release.
func (f *Frame) AppendRegion(r storage.Region) (err error) {
	if r.Len() >= spliceBytes || r.Len() > 0 && len(f.B) > maxCopiedBytes {
		f.out.splices = append(f.out.splices, splice{at: len(f.B), region: r})
		f.out.spliced += r.Len()
		return nil
	}
	defer r.Release()
	f.B, err = r.AppendTo(f.B)
	return err
}

// End completes the reply.
func (f *Frame) End() {
	size := len(f.B) - f.start - SizeBytes + f.out.spliced - f.spliced
	binary.BigEndian.PutUint32(f.B[f.start:], uint32(size))
	f.out.buffer.B = f.B
}

// Flush writes everything, and leaves the output empty even if that fails.
func (o *Output) Flush(w io.Writer) error {
	if o.buffer == nil {
		return nil
	}
	defer o.Reset()
	written := 0
	for _, s := range o.splices {
		if _, err := w.Write(o.buffer.B[written:s.at]); err != nil {
			return err
		}
		if _, err := s.region.WriteTo(w); err != nil {
			return err
		}
		written = s.at
	}
	if written == len(o.buffer.B) {
		return nil
	}
	_, err := w.Write(o.buffer.B[written:])
	return err
}

// Reset drops everything.
func (o *Output) Reset() {
	for _, s := range o.splices {
		s.region.Release()
	}
	o.buffer.Release()
	if clear(o.splices); cap(o.splices) > maxIdleSplices {
		o.splices = nil
	}
	*o = Output{splices: o.splices[:0]}
}
