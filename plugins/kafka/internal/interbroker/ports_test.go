package interbroker

import (
	"context"
	"log/slog"
	"maps"
	"net"
	"os"
	"slices"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/klamm/klamm/kernel/metadata"
)

// A neighbourhood is brokers 1 to 3 as broker 1's port watcher sees them. Nobody is ever evicted.
type neighbourhood struct {
	mu       sync.Mutex
	image    *metadata.Image
	changed  chan struct{}
	dialErr  map[metadata.BrokerID]error
	held     map[metadata.BrokerID]net.Conn
	accused  ids
	hangUp   bool
	attempts int
}

func watch(t *testing.T) *neighbourhood {
	n := &neighbourhood{changed: make(chan struct{}), dialErr: map[metadata.BrokerID]error{}, held: map[metadata.BrokerID]net.Conn{}}
	n.list(1, 2, 3)
	var group sync.WaitGroup
	group.Go(func() {
		_ = (&portWatcher{cluster: n, listener: internal, connect: n.connect, logger: slog.New(slog.DiscardHandler)}).run(t.Context())
	})
	t.Cleanup(group.Wait)
	synctest.Wait()
	return n
}

// change lets the watcher react to what f does, without any time passing.
func (n *neighbourhood) change(f func()) {
	n.mu.Lock()
	f()
	n.mu.Unlock()
	synctest.Wait()
}

func (n *neighbourhood) list(live ...metadata.BrokerID) {
	n.change(func() {
		n.image = &metadata.Image{}
		for _, id := range live {
			n.image.Brokers = append(n.image.Brokers, metadata.Broker{ID: id, Endpoints: []metadata.Endpoint{{Listener: internal}}})
		}
		close(n.changed)
		n.changed = make(chan struct{})
	})
}

// fail ends the connection to a broker, and makes dials end in err.
func (n *neighbourhood) fail(id metadata.BrokerID, err error) {
	n.change(func() { n.dialErr[id] = err; n.held[id].Close() })
}

func (n *neighbourhood) after(d time.Duration) (accused ids, attempts int) {
	time.Sleep(d)
	synctest.Wait()
	n.change(func() { accused, attempts, n.accused, n.attempts = n.accused, n.attempts, nil, 0 })
	return accused, attempts
}

func (n *neighbourhood) watched() (open ids) {
	n.change(func() {
		open = slices.DeleteFunc(slices.Sorted(maps.Keys(n.held)), func(id metadata.BrokerID) bool {
			return n.held[id].SetDeadline(time.Time{}) != nil // A pipe refuses once either end is closed.
		})
	})
	return open
}

func (n *neighbourhood) ID() metadata.BrokerID { return 1 }

func (n *neighbourhood) Image() *metadata.Image {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.image
}

func (n *neighbourhood) AwaitImage(ctx context.Context, done func(*metadata.Image) bool) error {
	for {
		n.mu.Lock()
		image, changed := n.image, n.changed
		n.mu.Unlock()
		if done(image) {
			return nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (n *neighbourhood) Suspect(_ context.Context, id metadata.BrokerID) (bool, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.accused = append(n.accused, id)
	return false, nil
}

func (n *neighbourhood) connect(_ context.Context, to metadata.Broker) (net.Conn, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.attempts++
	if err := n.dialErr[to.ID]; err != nil {
		return nil, err
	}
	ours, theirs := net.Pipe()
	if n.held[to.ID] = theirs; n.hangUp {
		theirs.Close()
	}
	return ours, nil
}

func TestEveryOtherLiveBrokerIsWatched(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := watch(t)
		wantEqual(t, n.watched(), ids{2, 3})
		n.list(1, 3)
		wantEqual(t, n.watched(), ids{3})
		if accused, attempts := n.after(time.Hour); accused != nil || attempts != 2 {
			t.Fatalf("a quiet hour saw %d dials and accused %v", attempts, accused)
		}
	})
}

func TestRefusingPortIsAccusedAtOnceAndThenEverMoreRarely(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := watch(t)
		for range 2 { // Once the link has been good for a while, all is forgiven.
			n.after(2 * maxAccusationPause)
			n.fail(2, syscall.ECONNREFUSED)
			accused, _ := n.after(0)
			wantEqual(t, accused, ids{2})
			if accused, _ = n.after(2 * time.Second); len(accused) < 2 {
				t.Fatalf("the first seconds saw %d more accusations", len(accused))
			}
			if accused, _ = n.after(10 * time.Minute); len(accused) < 10 || len(accused) > 16 {
				t.Fatalf("ten minutes of a bad link saw %d accusations", len(accused))
			}
			n.change(func() { n.dialErr[2] = nil })
		}
	})
}

func TestOnlyARefusalIsGroundsForAnAccusation(t *testing.T) {
	for _, err := range []error{os.ErrDeadlineExceeded, syscall.EHOSTUNREACH, syscall.ECONNRESET, &net.DNSError{}, nil} {
		synctest.Test(t, func(t *testing.T) {
			n := watch(t)
			n.change(func() { n.hangUp = true })
			n.fail(2, err)
			if accused, attempts := n.after(time.Minute); accused != nil || attempts > 250 {
				t.Fatalf("a minute of %v saw %d dials and accused %v", err, attempts, accused)
			}
		})
	}
}
