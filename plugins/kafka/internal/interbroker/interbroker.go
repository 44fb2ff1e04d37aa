// Package interbroker is the wire between brokers: the requests of Kafka 3.9 in ZooKeeper mode, in
// the versions that it sends, so that either kind of broker can be at either end.
//
// Each control request has its two halves side by side: the method that sends it, and the handler
// that gives it to the kernel. For Fetch and ListOffsets only the follower's half is here.
package interbroker

import (
	"math"
	"net"
	"strings"
	"time"

	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/kernel/config"
	"github.com/klamm/klamm/kernel/peer"
	"github.com/klamm/klamm/plugins/kafka/api"
)

var (
	controlTimeout = config.Millis("controller.socket.timeout.ms", 30*time.Second,
		"How long a request between the controller and a broker may take before it is given up and sent again.", config.Between(1, math.MaxInt32))
	replicaTimeout = config.Millis("replica.socket.timeout.ms", 30*time.Second,
		"How long a follower waits for its leader's reply, beyond the wait that the fetch asks for.", config.Between(1, math.MaxInt32))
	controlPlane = config.String("control.plane.listener.name", "",
		"A further listener on which a controller's requests are taken, since Kafka's brokers send them there. Klamm's use the one between brokers.")
)

// Keys returns the settings that [Register] reads.
func Keys() []config.Declared { return []config.Declared{controlTimeout, replicaTimeout, controlPlane} }

// Register connects a broker to the others, through the same listener on each.
// dialSelf opens a connection to the broker's own server.
func Register(h *kernel.Host, table *api.Table, listener *api.Listener, dialSelf func(api.Caller) (net.Conn, error)) {
	settings := h.Config().Current().Broker()
	peers := &client{self: h.ID, listener: listener.Name, protocol: listener.Protocol, controlTimeout: controlTimeout.Get(settings), replicaTimeout: replicaTimeout.Get(settings)}
	h.OnStart(func() error { peers.guard = listener.Guard; return nil })
	h.SetPeers(peers)
	s := &server{table: table, local: func() peer.Control { return h.Local() }, listener: listener.Name, protocol: listener.Protocol, logger: h.Logger()}
	s.controlPlane = strings.ToUpper(controlPlane.Get(settings))
	s.register()
	provideLink(h, peers, s, dialSelf)
	h.Go((&portWatcher{cluster: h, listener: listener.Name, connect: peers.connect, logger: h.Logger()}).run)
}
