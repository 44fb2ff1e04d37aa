package producer

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"slices"
	"testing"
	"testing/iotest"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

type cannedConn struct {
	net.Conn
	answers io.Reader
}

func (c cannedConn) Read(p []byte) (int, error) { return c.answers.Read(p) }
func (cannedConn) Write(p []byte) (int, error)  { return len(p), nil }

func TestReasonsAreFoundHoweverTheAnswersArrive(t *testing.T) {
	for version := int16(8); version <= 13; version++ {
		var stream []byte
		for i, code := range []int16{kerr.InvalidRecord.Code, kerr.NotLeaderForPartition.Code, kerr.PolicyViolation.Code} {
			answer := kmsg.ProduceResponse{Version: version, Topics: []kmsg.ProduceResponseTopic{{
				Partitions: []kmsg.ProduceResponseTopicPartition{{Partition: int32(i), ErrorCode: code, ErrorMessage: new("no")}},
			}}}
			header := binary.BigEndian.AppendUint32(nil, uint32(i))
			if answer.IsFlexible() {
				header = append(header, 0)
			}
			frame := answer.AppendTo(header)
			stream = append(binary.BigEndian.AppendUint32(stream, uint32(len(frame))), frame...)
		}
		for _, answers := range []io.Reader{bytes.NewReader(stream), iotest.OneByteReader(bytes.NewReader(stream))} {
			var told []string
			c := &refusalReader{Conn: cannedConn{answers: answers}, tell: func(p int32, reason string) { told = append(told, fmt.Sprint(p, reason)) }}
			if _, err := c.Write(new(kmsg.RequestFormatter).AppendRequest(nil, &kmsg.ProduceRequest{Version: version}, 0)); err != nil {
				t.Fatal(err)
			}
			if got, err := io.ReadAll(c); err != nil || !bytes.Equal(got, stream) || !slices.Equal(told, []string{"0no", "2no"}) {
				t.Errorf("version %d: told %q, and passed on %d of %d bytes: %v", version, told, len(got), len(stream), err)
			}
		}
	}
}
