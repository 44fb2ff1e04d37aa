package admin

import (
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"testing"
)

// A visitor is a connection without a socket.
type visitor struct {
	net.Conn
	from   string
	closed bool
}

func (v *visitor) RemoteAddr() net.Addr { return &net.TCPAddr{IP: net.ParseIP(v.from)} }
func (v *visitor) Close() error         { v.closed = true; return nil }

// crowd returns the connections that the door admits from one address, of as many as asked.
func crowd(d *door, from string, asked int) (admitted []*visitor) {
	for range asked {
		if v := (&visitor{from: from}); d.enter(v) {
			admitted = append(admitted, v)
		}
	}
	return admitted
}

func TestConnectionsAreBounded(t *testing.T) {
	d := &door{count: map[netip.Addr]int{}}
	remote, local := crowd(d, "192.0.2.7", 2*maxConnections), crowd(d, "127.0.0.1", 2*maxConnections)
	if len(remote) != maxPerAddress || len(remote)+len(local) != maxConnections {
		t.Errorf("it admitted %d from one host, and then %d from loopback", len(remote), len(local))
	}
}

func TestFullListenerStillAdmitsAHealthCheck(t *testing.T) {
	for _, hosts := range []int{maxConnections / maxPerAddress, maxConnections} {
		for _, prober := range []string{"127.0.0.1", "192.0.2.7"} {
			d := &door{count: map[netip.Addr]int{}}
			var all []*visitor
			flood := func(hosts, each int) {
				for host := range hosts {
					all = append(all, crowd(d, fmt.Sprintf("2001:db8::%x", host), each)...)
				}
			}
			flood(hosts, maxConnections/hosts)
			check := crowd(d, prober, 1)
			if len(check) == 0 || !all[0].closed {
				t.Fatalf("%d hosts keep %s out, or their oldest connection stays open", hosts, prober)
			}
			flood(maxConnections/maxPerAddress, maxPerAddress)
			if check[0].closed || len(d.open) != maxConnections {
				t.Errorf("after more of the flood, %d are open, and the check is closed: %t", len(d.open), check[0].closed)
			}

			for _, v := range append(all, check...) {
				d.track(tls.Server(v, nil), http.StateClosed)
			}
			if d.served.Wait(); len(d.open)+len(d.count) > 0 {
				t.Errorf("%d connections and %d addresses still count when all have closed", len(d.open), len(d.count))
			}
		}
	}
}
