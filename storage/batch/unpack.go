package batch

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"runtime"
	"sync"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/snappy"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
	"golang.org/x/sys/unix"
)

// MaxUnpacked is the most that a compressed batch's records may unpack to.
const MaxUnpacked = 256 << 20

// A shelf lends a bounded number of unpackers with buffers of one size. A batch
// that outgrows its buffer gives it back before it queues for a larger one, so
// nobody waits while holding one, and bombs queue only behind other huge batches.
type shelf struct {
	size int
	lent chan struct{}
	idle sync.Pool
	// huge is the unpacker of a shelf that has only one. Its buffer is outside Go's heap,
	// where it would double the collector's goal, and its pages go back after each use.
	huge *unpacker
	// zstd is not pooled: it holds a channel, and one made in a synctest bubble can't leave it.
	zstd *zstd.Decoder
}

func newShelf(size, count int) *shelf {
	const javaMaxWindow = 1 << 27 // A larger one would stop Java consumers.
	decoder, err := zstd.NewReader(nil, zstd.WithDecoderConcurrency(min(count, runtime.GOMAXPROCS(0))),
		zstd.WithDecodeAllCapLimit(true), zstd.WithDecoderMaxWindow(javaMaxWindow))
	must(err)
	return &shelf{size: size, lent: make(chan struct{}, count), zstd: decoder}
}

// shelves bound the memory of all unpacking in the process.
var shelves = [...]*shelf{
	newShelf(1<<20, max(16, 2*runtime.GOMAXPROCS(0))),
	newShelf(8<<20, max(4, runtime.GOMAXPROCS(0))),
	newShelf(64<<20, 1),
	newShelf(MaxUnpacked, 1),
}

type unpacker struct {
	from   *shelf
	buf    []byte
	source bytes.Reader
	gzip   gzip.Reader
	lz4    *lz4.Reader
}

func (s *shelf) borrow() *unpacker {
	s.lent <- struct{}{}
	if s.huge == nil && cap(s.lent) == 1 {
		if buf, err := unix.Mmap(-1, 0, s.size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE); err == nil {
			s.huge = &unpacker{from: s, buf: buf}
		}
	}
	if s.huge != nil {
		return s.huge
	}
	if u, ok := s.idle.Get().(*unpacker); ok {
		return u
	}
	return &unpacker{from: s, buf: make([]byte, s.size)}
}

// release does nothing on nil, which stands for an uncompressed batch.
func (u *unpacker) release() {
	if u == nil {
		return
	}
	from := u.from
	u.source.Reset(nil)
	if u == from.huge {
		_ = unix.Madvise(u.buf, unix.MADV_DONTNEED) // If it fails, the pages merely stay.
	} else {
		from.idle.Put(u)
	}
	<-from.lent
}

var errNoRoom = errors.New("the buffer is too small")

// unpack returns v's records uncompressed. They are valid until lent is released.
func unpack(v View, limit int) (body []byte, lent *unpacker, err error) {
	codec, packed := v.Codec(), v[HeaderSize:]
	switch {
	case codec == None:
		return packed, nil, nil
	case codec > Zstd:
		return nil, nil, fmt.Errorf("%w: %s", ErrUnsupportedCodec, codec)
	}
	for i, s := range shelves {
		const usualRatio = 4
		if i == 0 && s.size < min(limit, usualRatio*len(packed)) {
			continue
		}
		u, room := s.borrow(), min(s.size, limit)
		if body, err = u.run(codec, u.buf[:room:room], packed); err == nil {
			return body, u, nil
		}
		u.release()
		if !errors.Is(err, errNoRoom) {
			return nil, nil, fmt.Errorf("%w: its records do not unpack as %s: %w", ErrInvalid, codec, err)
		}
		if room == limit {
			break
		}
	}
	return nil, nil, fmt.Errorf("%w: it unpacks to more than the limit of %d bytes; send smaller batches", ErrTooLarge, limit)
}

// run unpacks src into the start of dst, or fails with errNoRoom.
func (u *unpacker) run(codec Codec, dst, src []byte) ([]byte, error) {
	u.source.Reset(src)
	switch codec {
	case Gzip:
		if err := u.gzip.Reset(&u.source); err != nil {
			return nil, err
		}
		return readAll(dst, &u.gzip)
	case Snappy:
		return unpackSnappy(dst, src)
	case LZ4:
		if err := checkLZ4Frame(src); err != nil {
			return nil, err
		}
		if u.lz4 == nil {
			u.lz4 = lz4.NewReader(nil)
		}
		u.lz4.Reset(&u.source)
		return readAll(dst, u.lz4)
	default:
		return unpackZstd(u.from.zstd, dst, src)
	}
}

func readAll(dst []byte, r io.Reader) ([]byte, error) {
	for n := 0; ; {
		into := dst[n:]
		if len(into) == 0 {
			into = make([]byte, 1) // Tells a perfect fit from an overflow.
		}
		got, err := r.Read(into)
		switch n += got; {
		case n > len(dst):
			return nil, errNoRoom
		case err == io.EOF:
			return dst[:n], nil
		case err != nil:
			return nil, err
		}
	}
}

func unpackZstd(decoder *zstd.Decoder, dst, src []byte) ([]byte, error) {
	body, err := decoder.DecodeAll(src, dst[:0])
	// A block that overruns the buffer fails like a malformed one, so a failure
	// near the buffer's end is put down to the buffer.
	const maxBlock = 129 << 10
	if errors.Is(err, zstd.ErrDecoderSizeExceeded) || len(body) > len(dst) || err != nil && len(body)+maxBlock > len(dst) {
		return nil, errNoRoom
	}
	return body, err
}

// xerialHeader starts Java's framing of snappy: a magic and two versions. Blocks
// follow, each after its length. Other clients send one bare block.
const (
	xerialMagic  = "\x82SNAPPY\x00"
	xerialHeader = xerialMagic + "\x00\x00\x00\x01\x00\x00\x00\x01"
)

func unpackSnappy(dst, src []byte) ([]byte, error) {
	if len(src) < len(xerialHeader) || string(src[:len(xerialMagic)]) != xerialMagic {
		return unpackSnappyBlock(dst, src)
	}
	n := 0
	for src = src[len(xerialHeader):]; len(src) > 0; {
		if len(src) < 4 || int64(be.Uint32(src)) > int64(len(src)-4) {
			return nil, io.ErrUnexpectedEOF
		}
		end := 4 + int(be.Uint32(src))
		block, err := unpackSnappyBlock(dst[n:], src[4:end])
		if err != nil {
			return nil, err
		}
		n, src = n+len(block), src[end:]
	}
	return dst[:n], nil
}

func unpackSnappyBlock(dst, src []byte) ([]byte, error) {
	size, err := snappy.DecodedLen(src)
	switch {
	case err != nil:
		return nil, err
	case size > len(dst):
		return nil, errNoRoom
	}
	// The plain Decode also takes S2's extensions, which no consumer can read.
	return snappy.DecodeStrict(dst[:size], src)
}

// checkLZ4Frame refuses what the library would unpack but Java consumers can't:
// legacy frames, linked blocks, and a second frame.
func checkLZ4Frame(src []byte) error {
	const (
		frameMagic      = "\x04\x22\x4d\x18"
		independent     = 0x20
		blockChecksums  = 0x10
		contentSize     = 0x08
		contentChecksum = 0x04
		storedBlock     = 1 << 31
	)
	at := int64(len(frameMagic) + 3) // Flags, block size and the header's checksum.
	if int64(len(src)) < at || string(src[:len(frameMagic)]) != frameMagic || src[4]&independent == 0 {
		return errors.New("it is not a frame of independent blocks")
	}
	optional := func(flag byte, size int64) int64 {
		if src[4]&flag == 0 {
			return 0
		}
		return size
	}
	for at += optional(contentSize, 8); at+4 <= int64(len(src)); {
		size := binary.LittleEndian.Uint32(src[at:])
		if size == 0 {
			if at+4+optional(contentChecksum, 4) == int64(len(src)) {
				return nil
			}
			break
		}
		at += 4 + int64(size&^storedBlock) + optional(blockChecksums, 4)
	}
	return errors.New("the frame does not end where the batch does")
}
