// Package supervisor keeps a go-plugin child process running, whatever gRPC service it has.
package supervisor

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-plugin"
	"google.golang.org/grpc"

	"github.com/klamm/klamm/internal/wake"
)

// The pause before a restart doubles between these bounds, and starts over once a child has lived for steady.
const (
	minBackoff = 100 * time.Millisecond
	maxBackoff = 10 * time.Second
	steady     = time.Minute
)

var errClosed = errors.New("it has been unloaded")

// Config says what to run.
type Config struct {
	Path string
	// Checksums, unless empty, are the SHA-256 sums in hex that the file may have. Each start checks.
	Checksums []string
	Handshake plugin.HandshakeConfig
	// Kind, BuiltBy and Library are for errors: what the executable should be, what makes one, and what it is built with.
	Kind, BuiltBy, Library string
	// TidiesUp leaves it to the child to exit when its lifeline ends. Any other is killed when the broker dies.
	TidiesUp bool
	// Greet is called with each new child before anyone else gets it. Its error fails that start.
	Greet func(context.Context, *grpc.ClientConn) error
	// Logger is asked where each line goes: the child's output, and news of restarts.
	Logger func() *slog.Logger
}

// A Supervisor has one child at a time. It is safe for concurrent use.
type Supervisor struct {
	config  Config
	state   atomic.Pointer[state]
	changed wake.Signal
	cancel  context.CancelFunc
	done    chan struct{}
}

// A state has a child, or the reason why there is none.
type state struct {
	child *Child
	err   error
	// failed says that the reason is a start that failed.
	failed bool
}

// Start returns once the first child has been greeted, and gives up if that one fails. The context bounds only this wait.
func Start(ctx context.Context, config Config) (*Supervisor, error) {
	life, cancel := context.WithCancel(context.WithoutCancel(ctx))
	s := &Supervisor{config: config, cancel: cancel, done: make(chan struct{})}
	started := make(chan error, 1)
	go s.run(life, started)
	select {
	case err := <-started:
		if err != nil {
			s.Close()
			return nil, err
		}
		return s, nil
	case <-ctx.Done():
		s.Close()
		return nil, context.Cause(ctx)
	}
}

// Child returns the child that is running. Between two of them it fails at once, and says what became of the last.
func (s *Supervisor) Child() (*Child, error) {
	now := s.state.Load()
	return now.child, now.err
}

// Await returns the child that is running, or else the outcome of the next start.
func (s *Supervisor) Await(ctx context.Context) (*Child, error) {
	first := s.state.Load()
	var now *state
	if err := s.changed.Until(ctx, func() bool {
		if now = s.state.Load(); now.child != nil {
			return now != first || !now.child.process.doomed()
		}
		return now.failed && now != first || errors.Is(now.err, errClosed)
	}); err != nil {
		return nil, errors.Join(err, now.err)
	}
	return now.child, now.err
}

func (s *Supervisor) set(now state) {
	s.state.Store(&now)
	s.changed.Broadcast()
}

// Close returns when the child is gone. One that doesn't leave when it is asked to is killed.
func (s *Supervisor) Close() {
	s.cancel()
	<-s.done
}

func (s *Supervisor) run(ctx context.Context, started chan<- error) {
	defer close(s.done)
	// Linux sends the death signal when the thread that started a child ends, so this one must outlive them all.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	defer s.set(state{err: errClosed})

	child, err := launch(ctx, s.config)
	s.set(state{child: child, err: err})
	if started <- err; err != nil {
		return
	}
	for backoff := minBackoff; ; backoff = min(2*backoff, maxBackoff) {
		if child != nil {
			born := time.Now()
			select {
			case <-child.process.exited:
			case <-ctx.Done():
			}
			child.stop()
			if err = child.process.fate(); time.Since(born) >= steady {
				backoff = minBackoff
			}
		}
		if ctx.Err() != nil {
			return
		}
		s.set(state{err: fmt.Errorf("it is waiting to restart: %w", err), failed: child == nil})
		s.config.Logger().WarnContext(ctx, "the plugin's process is down", "err", err, "restart_in", backoff)
		select {
		case <-time.After(backoff):
		case <-ctx.Done():
			return
		}
		if child, err = launch(ctx, s.config); err == nil {
			s.set(state{child: child})
			s.config.Logger().InfoContext(ctx, "restarted the plugin's process", "pid", child.process.ID())
		}
	}
}
