package batch

import "strconv"

// A Codec is a way to compress a batch's records. The numbers are Kafka's.
type Codec int8

// The codecs.
const (
	None Codec = iota
	Gzip
	Snappy
	LZ4
	Zstd
)

// String is the codec's name in Kafka's configs.
func (c Codec) String() string {
	if c < None || c > Zstd {
		return "codec " + strconv.Itoa(int(c))
	}
	return [...]string{"none", "gzip", "snappy", "lz4", "zstd"}[c]
}
