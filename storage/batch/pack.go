package batch

import (
	"bytes"
	"fmt"
	"io"
	"slices"
	"sync"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/s2"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
)

// Encoders are costly to make, so idle ones are kept, by level.
var (
	gzipWriters  [gzip.BestCompression + 1]sync.Pool
	lz4Writers   [10]sync.Pool
	zstdEncoders [zstd.SpeedBestCompression + 1]sync.Pool
)

// pack appends src, compressed, to dst. The level is Kafka's, and 0 is the default.
func pack(dst, src []byte, codec Codec, level int) []byte {
	switch codec {
	case Gzip:
		return packGzip(dst, src, level)
	case Snappy:
		return packSnappy(dst, src)
	case LZ4:
		return packLZ4(dst, src, level)
	case Zstd:
		return packZstd(dst, src, level)
	default:
		panic("batch: cannot compress with " + codec.String())
	}
}

func packGzip(dst, src []byte, level int) []byte {
	if level < gzip.BestSpeed || level > gzip.BestCompression {
		level = 6
	}
	w, ok := gzipWriters[level].Get().(*gzip.Writer)
	if !ok {
		var err error
		w, err = gzip.NewWriterLevel(nil, level)
		must(err)
	}
	defer gzipWriters[level].Put(w)
	return stream(dst, src, w)
}

func packSnappy(dst, src []byte) []byte {
	const blockSize = 32 << 10 // As Java's producer.
	dst = append(dst, xerialHeader...)
	for block := range slices.Chunk(src, blockSize) {
		dst = slices.Grow(dst, 4+s2.MaxEncodedLen(len(block)))
		packed := s2.EncodeSnappy(dst[len(dst)+4:cap(dst)], block)
		dst = append(be.AppendUint32(dst, uint32(len(packed))), packed...)
	}
	return dst
}

func packLZ4(dst, src []byte, level int) []byte {
	// Kafka takes its default, 9, to mean the fast compressor, and any other level
	// for the thorough one, whose levels 1 to 17 are here 1 to 9.
	depth, mode := 0, lz4.Fast
	if level > 0 && level != 9 {
		depth = min((level+1)/2, 9)
		mode = lz4.Level1 << (depth - 1)
	}
	w, ok := lz4Writers[depth].Get().(*lz4.Writer)
	if !ok {
		w = lz4.NewWriter(nil)
		must(w.Apply(lz4.BlockSizeOption(lz4.Block64Kb), lz4.ChecksumOption(false), lz4.CompressionLevelOption(mode)))
	}
	defer lz4Writers[depth].Put(w)
	return stream(dst, src, w)
}

func packZstd(dst, src []byte, level int) []byte {
	speed := zstd.SpeedDefault
	if level != 0 {
		speed = zstd.EncoderLevelFromZstd(level)
	}
	e, ok := zstdEncoders[speed].Get().(*zstd.Encoder)
	if !ok {
		var err error
		e, err = zstd.NewWriter(nil, zstd.WithEncoderLevel(speed), zstd.WithEncoderConcurrency(1),
			zstd.WithEncoderCRC(false), zstd.WithWindowSize(1<<20))
		must(err)
	}
	defer zstdEncoders[speed].Put(e)
	return stream(dst, src, e) // EncodeAll would give the pooled encoder a channel.
}

type streamEncoder interface {
	io.WriteCloser
	Reset(io.Writer)
}

func stream(dst, src []byte, w streamEncoder) []byte {
	out := bytes.NewBuffer(dst)
	w.Reset(out)
	_, err := w.Write(src)
	must(err)
	must(w.Close())
	dst, *out = out.Bytes(), bytes.Buffer{} // The idle encoder must not keep dst alive.
	return dst
}

// must is for errors that can't happen: the options are valid, and the output is memory.
func must(err error) {
	if err != nil {
		panic(fmt.Errorf("batch: %w", err))
	}
}
