package wire

import (
	"encoding/binary"
	"errors"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	// SizeBytes is the length of the size that starts every frame, and that doesn't count itself.
	SizeBytes = 4
	// PrefixBytes is how much of a frame ParsePrefix needs.
	PrefixBytes = SizeBytes + 8
)

var errHeader = errors.New("the request header is cut short")

// A Prefix is the start of a request, which is the same in all versions.
type Prefix struct {
	Key           kmsg.Key
	Version       int16
	CorrelationID int32
}

// FrameSize reads the size that a frame announces.
func FrameSize(frame []byte) int { return int(int32(binary.BigEndian.Uint32(frame))) }

// ParsePrefix reads the first PrefixBytes of a frame.
func ParsePrefix(frame []byte) Prefix {
	r := kbin.Reader{Src: frame[SizeBytes:PrefixBytes]}
	return Prefix{Key: kmsg.Key(r.Int16()), Version: r.Int16(), CorrelationID: r.Int32()}
}

// SplitHeader reads the rest of a whole frame's header. Both results point into the frame.
func SplitHeader(frame []byte, flexible bool) (clientID, body []byte, err error) {
	r := kbin.Reader{Src: frame[PrefixBytes:]}
	clientID = Encoding{}.String(&r) // It keeps its old form in flexible versions.
	Encoding{flexible}.SkipTags(&r)
	if !r.Ok() {
		return nil, nil, errHeader
	}
	return clientID, r.Src, nil
}
