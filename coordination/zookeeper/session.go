package zookeeper

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/klamm/klamm/coordination"
)

// A session is one ZooKeeper session, on a client of its own. Left alone, the client would replace
// an expired session and send the old one's writes under the new; the link never lets it.
type session struct {
	*backend
	id      coordination.SessionID
	client  *zk.Conn
	link    *link
	watches *watches
	slots   chan struct{} // Holds a token for each request in flight.

	life    context.Context // Ends with the session.
	endLife context.CancelFunc
	workers sync.WaitGroup

	mu      sync.Mutex
	state   coordination.State
	changed chan struct{}
}

func openSession(ctx context.Context, b *backend) (*session, error) {
	s := &session{
		backend: b,
		slots:   make(chan struct{}, b.MaxInFlight),
		state:   coordination.InDoubt,
		changed: make(chan struct{}),
	}
	s.life, s.endLife = context.WithCancel(context.Background())
	s.link = newLink(s.life, b)
	s.watches = newWatches(s)
	client, events, err := zk.Connect(b.servers, b.SessionTimeout,
		zk.WithDialer(s.link.dial), zk.WithHostProvider(s.link), zk.WithEventCallback(s.hear),
		zk.WithLogger(s.link), zk.WithLogInfo(false),
		zk.WithMaxBufferSize(maxReplyBytes), zk.WithMaxConnBufferSize(maxRequestBytes+4))
	if err != nil {
		s.endLife()
		return nil, err
	}
	s.client = client
	s.workers.Go(func() {
		s.expireWhenSilent()
		s.watches.endAll()
		client.Close()
		s.link.hangUp()
		for range events { // The client closes the channel as its last act.
		}
	})

	ctx, cancel := context.WithTimeoutCause(ctx, b.ConnectTimeout, fmt.Errorf("no session within %v", b.ConnectTimeout))
	defer cancel()
	if err := s.start(ctx); err != nil {
		if ctx.Err() != nil {
			err = context.Cause(ctx)
		}
		if failure := s.link.lastFailure(); failure != nil {
			err = fmt.Errorf("%w: %w", err, failure)
		}
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

func (s *session) start(ctx context.Context) error {
	if err := s.awaitConnected(ctx); err != nil {
		return err
	}
	s.id = coordination.SessionID(s.client.SessionID())
	if granted := s.link.sessionTimeout(); granted != s.SessionTimeout {
		s.Logger.Warn("ZooKeeper granted another session timeout; see its minSessionTimeout and maxSessionTimeout",
			"asked", s.SessionTimeout, "granted", granted)
	}
	if login := s.Digest; login != nil {
		err := s.retry(ctx, func() error { return s.client.AddAuth("digest", []byte(login.User+":"+login.Password)) })
		if err != nil {
			return fmt.Errorf("log in as %q: %w", login.User, err)
		}
	}
	if s.LeaveChroot {
		return nil
	}
	return s.createChroot(ctx)
}

func (s *session) createChroot(ctx context.Context) error {
	// Looking first spares a client that may not write above its chroot.
	if _, err := s.Get(ctx, "/"); !errors.Is(err, coordination.ErrNoNode) {
		return err
	}
	for end := 1; end <= len(s.chroot); end++ {
		if end < len(s.chroot) && s.chroot[end] != '/' {
			continue
		}
		err := s.retry(ctx, func() error {
			exists, _, err := s.client.Exists(s.chroot[:end])
			if err == nil && !exists {
				_, err = s.client.Create(s.chroot[:end], nil, zk.FlagPersistent, s.acl("/"))
			}
			return err
		})
		if err != nil && !errors.Is(err, coordination.ErrNodeExists) {
			return fmt.Errorf("create the chroot %q: %w", s.chroot[:end], err)
		}
	}
	return nil
}

func (s *session) ID() coordination.SessionID { return s.id }

func (s *session) State() (coordination.State, <-chan struct{}) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.state, s.changed
}

func (s *session) Close() error {
	s.setState(coordination.Ended)
	s.workers.Wait()
	return nil
}

// hear runs on the client's goroutines, so it never blocks.
func (s *session) hear(event zk.Event) {
	switch {
	case event.Type != zk.EventSession:
		s.watches.fired(event.Type, s.treePath(event.Path))
	case event.State == zk.StateHasSession: // StateConnected means no more than TCP.
		s.setState(coordination.Connected)
		s.watches.reconnected()
	case event.State == zk.StateExpired:
		if s.setState(coordination.Ended) {
			s.Logger.Warn("ZooKeeper expired the session", "server", event.Server)
		}
	case event.State == zk.StateDisconnected && errors.Is(s.link.lastFailure(), coordination.ErrDenied):
		s.setState(coordination.Ended)
	case event.State == zk.StateDisconnected:
		if s.setState(coordination.InDoubt) {
			s.Logger.Warn("lost the connection to ZooKeeper", "server", event.Server)
		}
	}
}

func (s *session) setState(state coordination.State) (changed bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.state == state || s.state == coordination.Ended {
		return false
	}
	if state == coordination.Ended {
		s.endLife()
	}
	close(s.changed)
	s.state, s.changed = state, make(chan struct{})
	return true
}

// expireWhenSilent returns once the session has ended, and ends it if no server is heard from for a
// whole timeout. The client would wait for ever, while others saw our ephemeral nodes go.
func (s *session) expireWhenSilent() {
	for {
		state, changed := s.State()
		if state == coordination.Ended {
			return
		}
		var expired <-chan time.Time
		if heard, ok := s.link.lastHeard(); ok && state == coordination.InDoubt {
			expired = time.After(time.Until(heard.Add(s.link.sessionTimeout())))
		}
		select {
		case <-changed:
		case <-expired:
			if s.setState(coordination.Ended) {
				s.Logger.Warn("gave up the ZooKeeper session: no server answered within its timeout",
					"timeout", s.link.sessionTimeout(), "error", s.link.lastFailure())
			}
		}
	}
}

func (s *session) awaitConnected(ctx context.Context) error {
	for ctx.Err() == nil {
		state, changed := s.State()
		switch state {
		case coordination.Connected:
			return nil
		case coordination.Ended:
			return coordination.ErrSessionEnded
		case coordination.InDoubt:
		}
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}

// spawn runs work on a goroutine that Close waits for, unless the session has ended.
func (s *session) spawn(work func()) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.state == coordination.Ended {
		return false
	}
	s.workers.Go(work)
	return true
}
