package tlsconn

import (
	"bytes"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"os"
	"testing"
	"time"

	"github.com/klamm/klamm/internal/testcert"
)

type counted struct {
	net.Conn
	writes int
}

func (c *counted) Write(p []byte) (int, error) {
	c.writes++
	return c.Conn.Write(p)
}

func TestALargeWriteTakesFewSystemCallsAndLeavesNoBufferBehind(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(err)
	defer listener.Close()
	dialled, err := net.Dial("tcp", listener.Addr().String())
	must(err)
	accepted, err := listener.Accept()
	must(err)
	id, socket := testcert.New(t, "localhost"), &counted{Conn: accepted}
	server := Server(socket, &tls.Config{Certificates: []tls.Certificate{id.Pair}, DynamicRecordSizingDisabled: true})
	client := Client(dialled, id.Client())
	defer client.Close()
	defer server.Close()

	sent := make([]byte, 8*batchBytes)
	rand.Read(sent)
	written := make(chan error)
	go func() {
		err := server.Handshake()
		socket.writes = 0
		_, errWrite := server.Write(sent)
		written <- errors.Join(err, errWrite)
	}()
	must(client.Handshake())
	must(client.SetReadDeadline(time.Now()))
	got := make([]byte, len(sent))
	n, err := io.ReadFull(client, got)
	if !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatalf("a read past its deadline gave %v", err)
	}
	must(client.SetReadDeadline(time.Time{}))
	_, err = io.ReadFull(client, got[n:])
	must(errors.Join(err, <-written))
	if !bytes.Equal(got, sent) || socket.writes != 8 || client.below.ahead != nil || server.below.held != nil {
		t.Errorf("equal: %t, in %d writes; buffers kept: %t, %t", bytes.Equal(got, sent), socket.writes, client.below.ahead != nil, server.below.held != nil)
	}
}
