package interbroker

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/goleak"

	"github.com/klamm/klamm/kernel/metadata"
	"github.com/klamm/klamm/kernel/partition"
	"github.com/klamm/klamm/kernel/peer"
)

const internal = "INTERNAL"

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// listen returns a line to a loopback port that gives each connection to serve.
func listen(t testing.TB, serve func(net.Conn)) *conn {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	var group sync.WaitGroup
	group.Go(func() {
		for {
			socket, err := listener.Accept()
			if err != nil {
				return
			}
			group.Go(func() { defer socket.Close(); serve(socket) })
		}
	})
	peers := &client{self: func() metadata.BrokerID { return 1 }, listener: internal, protocol: plaintext, controlTimeout: time.Minute, replicaTimeout: time.Minute}
	c := peers.Dial(metadata.Broker{ID: 2, Endpoints: []metadata.Endpoint{
		{Listener: internal, Protocol: plaintext, Host: "127.0.0.1", Port: int32(listener.Addr().(*net.TCPAddr).Port)},
	}})
	t.Cleanup(func() { c.Close(); listener.Close(); group.Wait() })
	return c.(*conn)
}

// An answerer returns nil to hang up.
type answerer func(key, version int16, body []byte) kmsg.Response

func (answer answerer) serve(socket net.Conn) {
	for answer.serveOne(socket) {
	}
}

func (answer answerer) serveOne(socket net.Conn) bool {
	frame, err := new(replyBuffer).read(socket, maxControlBytes)
	if err != nil {
		return false
	}
	r := kbin.Reader{Src: frame}
	key, version, correlation, _ := r.Int16(), r.Int16(), r.Int32(), r.NullableString()
	kmsg.SkipTags(&r)
	resp := answer(key, version, r.Src)
	if resp == nil {
		return false
	}
	resp.SetVersion(version)
	reply := resp.AppendTo(append(kbin.AppendInt32(make([]byte, 4), correlation), 0))
	binary.BigEndian.PutUint32(reply, uint32(len(reply)-4))
	_, err = socket.Write(reply)
	return err == nil
}

func grantIDs(int16, int16, []byte) kmsg.Response {
	return &kmsg.AllocateProducerIDsResponse{ProducerIDLen: 1000}
}

func TestConnectionIsKeptAndReplacedWhenClosedIdle(t *testing.T) {
	var connections atomic.Int32
	c := listen(t, func(socket net.Conn) {
		connections.Add(1)
		for range 3 {
			answerer(grantIDs).serveOne(socket)
		}
	})
	for range 6 {
		_, err := c.AllocateProducerIDs(t.Context(), peer.Sender{})
		must(t, err)
	}
	if n := connections.Load(); n != 2 {
		t.Fatalf("six calls took %d connections, want 2", n)
	}
}

func TestSilentBrokerCostsNoMoreThanTheContextOrTheTimeout(t *testing.T) {
	heard := make(chan struct{}, 3)
	c := listen(t, func(socket net.Conn) {
		_, _ = socket.Read(make([]byte, 1))
		heard <- struct{}{}
		_, _ = io.Copy(io.Discard, socket)
	})
	ctx, cancel := context.WithCancel(t.Context())
	go func() { <-heard; cancel() }()
	if _, err := c.ControlledShutdown(ctx, peer.Sender{}); !errors.Is(err, context.Canceled) {
		t.Fatalf("a cancelled call gave %v", err)
	}
	wantTimeout := func(_ any, err error) {
		t.Helper()
		if !errors.Is(err, os.ErrDeadlineExceeded) && !errors.Is(err, context.DeadlineExceeded) || c.socket != nil {
			t.Fatalf("an unanswered call gave %v, and left the socket %v", err, c.socket)
		}
	}
	c.controlTimeout, c.replicaTimeout = 20*time.Millisecond, time.Hour
	wantTimeout(c.ControlledShutdown(t.Context(), peer.Sender{}))
	c.controlTimeout, c.replicaTimeout = time.Hour, 20*time.Millisecond
	s := c.NewFetchSession(follower)
	s.Want(at("a", 0, 0))
	wantTimeout(s.Fetch(t.Context(), partition.Limits{}))
}

func TestBadReplyIsExplained(t *testing.T) {
	for want, reply := range map[string]string{
		"is this a Kafka listener": "HTTP/1.1 400 Bad Request\r\n",
		"no size":                  "\xff\xff\xff\xff",
		"to request 9, not 1":      "\x00\x00\x00\x05\x00\x00\x00\x09\x00",
		"decode the reply":         "\x00\x00\x00\x06\x00\x00\x00\x01\x00\x00",
		"EOF":                      "\x00\x10\x00\x00\x00",
	} {
		c := listen(t, func(socket net.Conn) {
			_, _ = new(replyBuffer).read(socket, maxControlBytes)
			_, _ = io.WriteString(socket, reply)
		})
		if _, err := c.AllocateProducerIDs(t.Context(), peer.Sender{}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gave %v, want %q", reply, err, want)
		}
	}
}

func TestUnusableEndpointIsExplained(t *testing.T) {
	for want, change := range map[string]func(*metadata.Endpoint){
		"inter.broker.listener.name":   func(e *metadata.Endpoint) { e.Listener = "OTHER" },
		"this broker's uses PLAINTEXT": func(e *metadata.Endpoint) { e.Protocol = "SSL" },
	} {
		c := listen(t, answerer(grantIDs).serve)
		change(&c.to.Endpoints[0])
		if _, err := c.AllocateProducerIDs(t.Context(), peer.Sender{}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestReplyBufferFollowsWhatArrives(t *testing.T) {
	var b replyBuffer
	frame := func(size int) io.Reader {
		return bytes.NewReader(append(kbin.AppendInt32(nil, int32(size)), make([]byte, size)...))
	}
	if _, err := b.read(bytes.NewReader(kbin.AppendInt32(nil, 1<<29)), maxFetchReplyBytes); err == nil || cap(b.bytes) > 2<<20 {
		t.Fatalf("an empty promise gave %v and took %d bytes", err, cap(b.bytes))
	}
	first, err := b.read(frame(5<<20), maxFetchReplyBytes)
	must(t, err)
	second, err := b.read(frame(4<<20), maxFetchReplyBytes)
	must(t, err)
	if len(first) != 5<<20 || len(second) != 4<<20 || &first[0] != &second[0] {
		t.Fatal("the buffer was not reused")
	}
	for range maxIdleReplies + 1 {
		_, err := b.read(frame(20), maxFetchReplyBytes)
		must(t, err)
	}
	if cap(b.bytes) > keptBytes {
		t.Fatalf("an idle buffer keeps %d bytes", cap(b.bytes))
	}
}

func FuzzReply(f *testing.F) {
	f.Add([]byte("\x00\x00\x00\x11\x00\x00\x00\x01\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x07\x01\x00"))
	f.Fuzz(func(t *testing.T, stream []byte) {
		frame, err := new(replyBuffer).read(bytes.NewReader(stream), 1<<16)
		if err != nil {
			return
		}
		if !bytes.HasPrefix(stream[4:], frame) {
			t.Fatalf("read %x", frame)
		}
		_ = decodeReply(frame, 1, &kmsg.FetchResponse{Version: fetchVersion})
	})
}
