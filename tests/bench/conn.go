package main

import (
	"bufio"
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	correlationID = 0x6b6c // Every request has the same, so a frame can be sent again as it is.
	maxReplyBytes = 64 << 20
)

// A conn costs the client next to nothing, which leaves the machine to the broker: it sends frames that were encoded once,
// and reads every reply into one buffer.
type conn struct {
	net.Conn
	in    *bufio.Reader
	reply []byte
}

// dial returns a connection that closes when ctx ends.
func dial(ctx context.Context, addr string) (*conn, error) {
	return dialWith(ctx, new(net.Dialer), addr)
}

func dialWith(ctx context.Context, d dialer, addr string) (*conn, error) {
	c, err := d.DialContext(ctx, "tcp", addr)
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, func() { _ = c.Close() })
	return &conn{Conn: c, in: bufio.NewReader(c)}, nil
}

func encode(request kmsg.Request) []byte {
	return kmsg.NewRequestFormatter(kmsg.FormatterClientID("bench")).AppendRequest(nil, request, correlationID)
}

// receive decodes the next reply. Records in it are valid until the next call.
func (c *conn) receive(response kmsg.Response) error {
	header, err := c.in.Peek(8)
	if err != nil {
		return fmt.Errorf("wait for %s: %w", kmsg.NameForKey(response.Key()), err)
	}
	size, id := int(binary.BigEndian.Uint32(header)), binary.BigEndian.Uint32(header[4:])
	if size < 5 || size > maxReplyBytes || id != correlationID {
		return fmt.Errorf("a reply of %d bytes with correlation id %d", size, id)
	}
	c.reply = slices.Grow(c.reply[:0], 4+size)[:4+size]
	if _, err := io.ReadFull(c.in, c.reply); err != nil {
		return err
	}
	body := c.reply[8:]
	if response.IsFlexible() {
		body = body[1:] // The header's empty list of tags.
	}
	return response.ReadFrom(body)
}

func (c *conn) exchange(frame []byte, response kmsg.Response) error {
	if _, err := c.Write(frame); err != nil {
		return err
	}
	return c.receive(response)
}

// ask sends one request on a connection of its own.
func ask[R kmsg.Response](ctx context.Context, addr string, request kmsg.Request) (R, error) {
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	response := request.ResponseKind().(R)
	c, err := dial(ctx, addr)
	if err != nil {
		return response, err
	}
	return response, c.exchange(encode(request), response)
}

func wrongAnswer(response kmsg.Response) error {
	return fmt.Errorf("a wrong answer to %s: %.500s", kmsg.NameForKey(response.Key()), fmt.Sprintf("%+v", response))
}
