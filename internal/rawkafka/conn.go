// Package rawkafka sends Kafka requests exactly as given: no retry, no routing and no choice of version. It is for tests,
// benchmarks and checks that judge a broker's own answer.
package rawkafka

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

const maxResponseBytes = 256 << 20

// A Conn is one connection to a broker, for one goroutine.
type Conn struct {
	net.Conn
	ClientID string

	sent, received int32 // Correlation ids.
}

// Dial connects to a broker.
func Dial(ctx context.Context, addr string) (*Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", addr)
	if err != nil {
		return nil, err
	}
	return &Conn{Conn: conn, ClientID: "raw"}, nil
}

// Do sends request at the version set in it, and returns the answer.
func (c *Conn) Do(ctx context.Context, request kmsg.Request) (kmsg.Response, error) {
	if err := c.Send(ctx, request); err != nil {
		return nil, err
	}
	response := request.ResponseKind()
	return response, c.Receive(ctx, response)
}

// Send writes a request and does not wait for its answer.
func (c *Conn) Send(ctx context.Context, request kmsg.Request) error {
	defer c.interruptOn(ctx)()
	c.sent++
	_, err := c.Write(kmsg.NewRequestFormatter(kmsg.FormatterClientID(c.ClientID)).AppendRequest(nil, request, c.sent))
	return err
}

// Skip notes that the oldest unanswered request gets no answer, as with acks=0.
func (c *Conn) Skip() { c.received++ }

// Receive decodes the answer to the oldest unanswered request, at the version set in response.
func (c *Conn) Receive(ctx context.Context, response kmsg.Response) error {
	body, err := c.ReceiveBody(ctx, response.IsFlexible() && response.Key() != kmsg.ApiVersions.Int16())
	if err != nil {
		return err
	}
	if err := response.ReadFrom(body); err != nil {
		return fmt.Errorf("decode %s v%d: %w", kmsg.NameForKey(response.Key()), response.GetVersion(), err)
	}
	return nil
}

// ReceiveBody returns the undecoded answer to the oldest unanswered request.
func (c *Conn) ReceiveBody(ctx context.Context, flexibleHeader bool) ([]byte, error) {
	defer c.interruptOn(ctx)()
	var header [8]byte
	if _, err := io.ReadFull(c, header[:]); err != nil {
		return nil, err
	}
	size, id := binary.BigEndian.Uint32(header[:]), int32(binary.BigEndian.Uint32(header[4:]))
	if c.received++; id != c.received {
		return nil, fmt.Errorf("got the answer to request %d, want the one to %d", id, c.received)
	}
	if size < 4 || size > maxResponseBytes {
		return nil, fmt.Errorf("an answer of %d bytes", size)
	}
	body := make([]byte, size-4)
	if _, err := io.ReadFull(c, body); err != nil {
		return nil, err
	}
	if !flexibleHeader {
		return body, nil
	}
	if len(body) == 0 || body[0] != 0 {
		return nil, errors.New("the answer's header lacks its empty list of tags")
	}
	return body[1:], nil
}

// interruptOn makes reads and writes fail once ctx ends, until the returned function is called.
func (c *Conn) interruptOn(ctx context.Context) (stop func() bool) {
	return context.AfterFunc(ctx, func() { _ = c.SetDeadline(time.Unix(1, 0)) })
}

// Probe returns nil if the broker at addr answers Metadata, and the answer lists a broker at addr.
func Probe(ctx context.Context, addr string) error {
	conn, err := Dial(ctx, addr)
	if err != nil {
		return err
	}
	defer conn.Close()
	response, err := conn.Do(ctx, &kmsg.MetadataRequest{Version: 4, Topics: []kmsg.MetadataRequestTopic{}})
	if err != nil {
		return err
	}
	for _, broker := range response.(*kmsg.MetadataResponse).Brokers {
		if net.JoinHostPort(broker.Host, fmt.Sprint(broker.Port)) == addr {
			return nil
		}
	}
	return errors.New("the broker does not list itself yet")
}
