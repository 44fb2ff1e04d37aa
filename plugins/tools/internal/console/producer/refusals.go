package producer

import (
	"encoding/binary"
	"net"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// A refusalReader is a connection that also looks through the answers to Produce for the broker's reason to refuse a batch,
// such as a produce check's message. kgo keeps only the error's code.
//
// It relies on kgo to write each request in one piece, and to have no other kind of request under way beside a Produce.
type refusalReader struct {
	net.Conn
	tell func(partition int32, reason string)
	// version is that of the last request if it was a Produce, and otherwise 0, which has no messages.
	version atomic.Int32
	// partial is the start of an answer. kgo closes the connection if that announces more than BrokerMaxReadBytes.
	partial []byte
}

func (c *refusalReader) Write(request []byte) (int, error) {
	header := kbin.Reader{Src: request}
	_, key, version := header.Int32(), header.Int16(), header.Int16()
	if kmsg.Key(key) != kmsg.Produce {
		version = 0
	}
	c.version.Store(int32(version))
	return c.Conn.Write(request)
}

func (c *refusalReader) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	version := int16(c.version.Load())
	if version == 0 {
		return n, err
	}
	c.partial = append(c.partial, p[:n]...)
	for len(c.partial) >= 4 && int64(len(c.partial)-4) >= int64(binary.BigEndian.Uint32(c.partial)) {
		end := 4 + int(binary.BigEndian.Uint32(c.partial))
		c.search(c.partial[4:end], version)
		c.partial = c.partial[end:]
	}
	return n, err
}

func (c *refusalReader) search(frame []byte, version int16) {
	answer, body := kmsg.ProduceResponse{Version: version}, kbin.Reader{Src: frame}
	body.Int32() // The correlation id.
	if answer.IsFlexible() {
		kmsg.SkipTags(&body)
	}
	if answer.ReadFrom(body.Src) != nil {
		return // kgo reports that.
	}
	for _, t := range answer.Topics {
		for _, p := range t.Partitions {
			if p.ErrorMessage != nil && (p.ErrorCode == kerr.InvalidRecord.Code || p.ErrorCode == kerr.PolicyViolation.Code) {
				c.tell(p.Partition, *p.ErrorMessage)
			}
		}
	}
}
