package admin

import (
	"crypto/tls"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"sync"
)

const (
	maxConnections = 512
	// maxPerAddress doesn't bind loopback, which all local users and a proxy's share.
	maxPerAddress = 64
)

// A door closes the connections that are beyond the limits. When all places are taken, a newcomer gets one from an
// address that has more than its own, so that others can't keep a health check out, from wherever it comes.
type door struct {
	net.Listener
	served sync.WaitGroup

	mu    sync.Mutex
	open  []net.Conn // oldest first
	count map[netip.Addr]int
}

func (d *door) Accept() (net.Conn, error) {
	for {
		conn, err := d.Listener.Accept()
		if err != nil || d.enter(conn) {
			return conn, err
		}
		_ = conn.Close()
	}
}

func (d *door) enter(conn net.Conn) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	from := addressOf(conn)
	if d.count[from] >= maxPerAddress && !from.IsLoopback() {
		return false
	}
	if len(d.open) >= maxConnections {
		victim, most := d.oldestOfLargest()
		if most <= d.count[from] {
			return false
		}
		d.forget(victim)
		_ = victim.Close()
	}
	d.open = append(d.open, conn)
	d.count[from]++
	d.served.Add(1)
	return true
}

// oldestOfLargest returns the oldest connection of the addresses that have the most, and how many that is.
func (d *door) oldestOfLargest() (oldest net.Conn, most int) {
	for _, conn := range d.open {
		if n := d.count[addressOf(conn)]; n > most {
			oldest, most = conn, n
		}
	}
	return oldest, most
}

// forget frees a connection's place, unless it has lost it already.
func (d *door) forget(conn net.Conn) {
	if at := slices.Index(d.open, conn); at >= 0 {
		d.open = slices.Delete(d.open, at, at+1)
		from := addressOf(conn)
		if d.count[from]--; d.count[from] == 0 {
			delete(d.count, from)
		}
	}
}

func (d *door) track(conn net.Conn, state http.ConnState) {
	if state != http.StateClosed && state != http.StateHijacked {
		return
	}
	if secured, ok := conn.(*tls.Conn); ok {
		conn = secured.NetConn()
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.forget(conn)
	d.served.Done()
}

func addressOf(conn net.Conn) netip.Addr {
	tcp, _ := conn.RemoteAddr().(*net.TCPAddr)
	return tcp.AddrPort().Addr().Unmap()
}
