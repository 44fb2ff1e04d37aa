package interbroker

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"maps"
	"net"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/klamm/klamm/kernel/metadata"
)

const (
	portDialTimeout = 5 * time.Second

	minRedialPause = 5 * time.Millisecond
	maxRedialPause = 250 * time.Millisecond

	// The pause between accusations doubles each time that the accused proves to be alive.
	minAccusationPause = 250 * time.Millisecond
	maxAccusationPause = time.Minute
)

// A cluster is what the port watcher needs of a [kernel.Host].
type cluster interface {
	ID() metadata.BrokerID
	Image() *metadata.Image
	AwaitImage(context.Context, func(*metadata.Image) bool) error
	Suspect(context.Context, metadata.BrokerID) (evicted bool, err error)
}

// A portWatcher notices a crashed broker long before its session expires. The system closes a dead
// process's sockets, so an idle connection to it ends, and the next dial is refused. A timeout
// proves nothing, and is left to the session.
type portWatcher struct {
	cluster  cluster
	listener string
	connect  func(context.Context, metadata.Broker) (net.Conn, error)
	logger   *slog.Logger
}

// A port is where a broker listens. If the broker comes back elsewhere, that is another port.
type port struct {
	broker   metadata.BrokerID
	endpoint metadata.Endpoint
}

// run watches the ports of the brokers in the image, until ctx ends.
func (w *portWatcher) run(ctx context.Context) error {
	var watchers sync.WaitGroup
	defer watchers.Wait()
	watched := make(map[port]context.CancelFunc)
	for ctx.Err() == nil {
		ports := w.ports(w.cluster.Image())
		maps.DeleteFunc(watched, func(p port, stop context.CancelFunc) bool {
			gone := !slices.Contains(ports, p)
			if gone {
				stop()
			}
			return gone
		})
		for _, p := range ports {
			if watched[p] == nil {
				ctx, stop := context.WithCancel(ctx)
				watched[p] = stop
				watchers.Go(func() { w.watch(ctx, p) })
			}
		}
		if w.cluster.AwaitImage(ctx, func(im *metadata.Image) bool { return !slices.Equal(w.ports(im), ports) }) != nil {
			break
		}
	}
	for _, stop := range watched {
		stop()
	}
	return nil
}

// ports returns every other broker's. To watch only the controller's would miss a new one that dies before it has said so.
func (w *portWatcher) ports(im *metadata.Image) (ports []port) {
	self := w.cluster.ID()
	for _, b := range im.Brokers {
		if endpoint, ok := b.Endpoint(w.listener); ok && b.ID != self {
			ports = append(ports, port{b.ID, endpoint})
		}
	}
	return ports
}

func (w *portWatcher) watch(ctx context.Context, p port) {
	redialPause, accusationPause := minRedialPause, minAccusationPause
	var quietUntil time.Time
	for ctx.Err() == nil {
		held, err := w.hold(ctx, p)
		if held > accusationPause {
			accusationPause = minAccusationPause
		}
		if held > maxRedialPause {
			redialPause = minRedialPause
			continue
		}
		if errors.Is(err, syscall.ECONNREFUSED) && !time.Now().Before(quietUntil) {
			alive := w.accuse(ctx, p)
			quietUntil = time.Now().Add(accusationPause)
			if alive {
				accusationPause = min(2*accusationPause, maxAccusationPause)
			}
		}
		select {
		case <-time.After(redialPause):
			redialPause = min(2*redialPause, maxRedialPause)
		case <-ctx.Done():
		}
	}
}

// hold keeps a connection open until the other side or ctx ends it. It returns the dial's error.
func (w *portWatcher) hold(ctx context.Context, p port) (time.Duration, error) {
	dialing, cancel := context.WithTimeout(ctx, portDialTimeout)
	defer cancel()
	conn, err := w.connect(dialing, metadata.Broker{ID: p.broker, Endpoints: []metadata.Endpoint{p.endpoint}})
	if err != nil {
		return 0, err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	opened := time.Now()
	_, _ = io.CopyN(io.Discard, conn, 1) // A broker never speaks first, so this waits for the end.
	return time.Since(opened), nil
}

// accuse reports whether the broker kept its registration.
func (w *portWatcher) accuse(ctx context.Context, p port) (alive bool) {
	evicted, err := w.cluster.Suspect(ctx, p.broker)
	if !evicted && ctx.Err() == nil {
		w.logger.Debug("a broker's port refuses connections, but it was not evicted",
			"broker", p.broker, "address", p.endpoint.Address(), "error", err)
	}
	return !evicted && err == nil
}
