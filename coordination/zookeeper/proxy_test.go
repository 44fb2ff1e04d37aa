//go:build interop

package zookeeper

import (
	"encoding/binary"
	"io"
	"net"
	"sync"
	"testing"
)

const (
	opMulti        = 14
	opCloseSession = -11
)

// A proxy stands between one session and the test's server, and breaks their link on request.
type proxy struct {
	listener net.Listener
	server   string
	pumps    sync.WaitGroup

	mu             sync.Mutex
	client, remote net.Conn
	down, stalled  bool
	loseReply      bool
	doomedRequest  uint32
}

func newProxy(t testing.TB, server string) *proxy {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	p := &proxy{listener: listener, server: server}
	p.pumps.Go(p.accept)
	t.Cleanup(func() {
		listener.Close()
		p.cut()
		p.pumps.Wait()
	})
	return p
}

func (p *proxy) addr() string { return p.listener.Addr().String() }

func (p *proxy) with(change func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	change()
}

// cut closes the link and every new one, until mend.
func (p *proxy) cut() {
	p.with(func() {
		if p.down = true; p.client != nil {
			p.client.Close()
		}
	})
}

// stall swallows all traffic and closes nothing, until mend.
func (p *proxy) stall() { p.with(func() { p.stalled = true }) }

func (p *proxy) mend() { p.with(func() { p.down, p.stalled = false, false }) }

// expire closes the session behind its client's back.
func (p *proxy) expire() {
	request := struct{ Size, ID, Op int32 }{8, 1 << 30, opCloseSession}
	p.with(func() { _ = binary.Write(p.remote, binary.BigEndian, request) })
}

func (p *proxy) accept() {
	for {
		client, err := p.listener.Accept()
		if err != nil {
			return
		}
		p.with(func() {
			remote, err := net.Dial("tcp", p.server)
			if err != nil {
				client.Close()
				return
			}
			if p.client, p.remote = client, remote; p.down {
				client.Close()
			}
			p.pumps.Go(func() { p.pump(client, remote, p.passRequest) })
			p.pumps.Go(func() { p.pump(remote, client, p.passReply) })
		})
	}
}

func (p *proxy) pump(from, to net.Conn, pass func(frame []byte) bool) {
	defer from.Close()
	defer to.Close()
	for open := true; open; {
		var size uint32
		if binary.Read(from, binary.BigEndian, &size) != nil {
			return
		}
		frame := make([]byte, size)
		if _, err := io.ReadFull(from, frame); err != nil {
			return
		}
		p.with(func() {
			if open = pass(frame); open && !p.stalled {
				_, err := to.Write(appendFrame(nil, frame))
				open = err == nil
			}
		})
	}
}

func (p *proxy) passRequest(frame []byte) bool {
	if p.loseReply && binary.BigEndian.Uint32(frame[4:]) == opMulti {
		p.loseReply, p.doomedRequest = false, binary.BigEndian.Uint32(frame)
	}
	return true
}

func (p *proxy) passReply(frame []byte) bool {
	return p.doomedRequest == 0 || binary.BigEndian.Uint32(frame) != p.doomedRequest
}
