package etcd

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/klamm/klamm/coordination"
	"github.com/klamm/klamm/internal/limit"
	"github.com/klamm/klamm/internal/wake"
)

const (
	// revokeTimeout bounds the wait for etcd in Close. The lease runs out anyway.
	revokeTimeout = 2 * time.Second
	// maxPatience keeps a long session from waiting long on a frozen member.
	maxPatience = 5 * time.Second
	// renewPause is the wait after a renewal that failed.
	renewPause = 50 * time.Millisecond
)

var errExpired = errors.New("etcd has expired the session")

type session struct {
	*backend
	id      coordination.SessionID
	timeout time.Duration // As etcd granted it.
	// life ends with the session, and done is closed once keep has returned.
	life context.Context
	end  context.CancelFunc
	done chan struct{}
	// expiry runs out when etcd may have expired the lease.
	expiry *time.Timer
	next   int // The endpoint to try next.

	watches watches
	// contended lets the commits that lost a race try again one at a time.
	contended *limit.Slots

	mu      sync.Mutex
	link    *link // nil unless connected
	changed chan struct{}
}

func (b *backend) Connect(ctx context.Context) (coordination.Session, error) {
	ctx, cancel := context.WithTimeout(ctx, b.ConnectTimeout)
	defer cancel()
	s := &session{backend: b, timeout: b.SessionTimeout, done: make(chan struct{}), changed: make(chan struct{}), contended: limit.NewSlots(1)}
	var granted time.Time
	l, events, err := s.reach(ctx, func(ctx context.Context, l *link) error {
		granted = time.Now()
		lease, err := l.Grant(ctx, int64((b.SessionTimeout+b.LeaseMargin+time.Second-1)/time.Second))
		if err != nil {
			return err
		}
		s.id, s.timeout = coordination.SessionID(lease.ID), time.Duration(lease.TTL)*time.Second-b.LeaseMargin
		_, err = l.Put(ctx, b.keys.session(s.id), "", clientv3.WithLease(lease.ID))
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("open a session on etcd at %v: %w", b.Endpoints, err)
	}
	s.life, s.end = context.WithCancel(context.Background())
	s.link, s.expiry = l, time.AfterFunc(s.timeout-time.Since(granted), s.finish)
	go s.keep(l, events)
	return s, nil
}

// patience bounds one exchange with a member that is well.
func (s *session) patience() time.Duration { return min(s.timeout/3, maxPatience) }

// reach goes round the endpoints until one lets greet succeed, and returns its link and a watch of the whole tree.
func (s *session) reach(ctx context.Context, greet func(context.Context, *link) error) (*link, clientv3.WatchChan, error) {
	var last error
	for backoff, tried := (wake.Backoff{}), 1; ctx.Err() == nil; tried++ {
		address := s.Endpoints[s.next%len(s.Endpoints)]
		s.next++
		l, events, err := s.attempt(ctx, address, greet)
		if err == nil || isRefused(err) || errors.Is(err, errExpired) {
			return l, events, err
		}
		if ctx.Err() == nil || last == nil {
			last = fmt.Errorf("%s: %w", address, err)
		}
		if tried%len(s.Endpoints) == 0 {
			wake.Sleep(ctx, min(backoff.Next(), s.patience()/10))
		}
	}
	return nil, nil, errors.Join(ctx.Err(), last)
}

func (s *session) attempt(ctx context.Context, address string, greet func(context.Context, *link) error) (*link, clientv3.WatchChan, error) {
	ctx, cancel := context.WithTimeout(ctx, s.patience())
	defer cancel()
	l, err := s.dial(ctx, address)
	if err != nil {
		return nil, nil, err
	}
	stop := context.AfterFunc(ctx, func() { l.drop(fmt.Errorf("no answer within %s", s.patience())) })
	var events clientv3.WatchChan
	if err = greet(clientv3.WithRequireLeader(l.ctx), l); err == nil {
		events, err = s.watchTree(l)
	}
	if !stop() && err == nil {
		err = ctx.Err()
	}
	if err != nil {
		err = l.explain(err)
		l.close()
		return nil, nil, err
	}
	return l, events, nil
}

// renew extends the lease, and with it the session's own timer.
func (s *session) renew(ctx context.Context, l *link) error {
	asked := time.Now()
	_, err := l.KeepAliveOnce(ctx, clientv3.LeaseID(s.id))
	if errors.Is(err, rpctypes.ErrLeaseNotFound) {
		return errExpired
	}
	if err == nil {
		s.expiry.Reset(s.timeout - time.Since(asked))
	}
	return err
}

// insist renews the lease through an election. To leave a member for want of a leader could lead to the frozen one.
func (s *session) insist(l *link) error {
	ctx, cancel := context.WithTimeout(clientv3.WithRequireLeader(l.ctx), s.patience())
	defer cancel()
	for {
		if err := s.renew(ctx, l); err == nil || errors.Is(err, errExpired) || !wake.Sleep(ctx, renewPause) {
			return err
		}
	}
}

// keep goes from link to link for as long as the session lasts.
func (s *session) keep(l *link, events clientv3.WatchChan) {
	defer close(s.done)
	defer s.expiry.Stop()
	defer s.finish()
	for {
		err := s.attend(l, events)
		if s.life.Err() != nil || errors.Is(err, errExpired) {
			return
		}
		s.setLink(nil)
		s.Logger.Warn("lost the connection to etcd", "endpoint", l.address, "reason", err)
		if l, events, err = s.reach(s.life, s.renew); err != nil {
			return
		}
		s.Logger.Info("connected to etcd again", "endpoint", l.address)
		s.setLink(l)
		s.watches.notifyAll() // What changed meanwhile is unknown.
	}
}

// attend renews the lease and passes events on until the link or the session ends. It closes the link.
func (s *session) attend(l *link, events clientv3.WatchChan) error {
	var renewing sync.WaitGroup
	defer renewing.Wait()
	defer l.close()
	renewing.Go(func() {
		for wake.Sleep(l.ctx, s.patience()/3) {
			if err := s.insist(l); err != nil {
				l.drop(err)
			}
		}
	})
	for {
		select {
		case news, open := <-events:
			if err := s.hear(news, open); err != nil {
				return l.explain(err)
			}
		case <-l.ctx.Done():
			return context.Cause(l.ctx)
		case <-s.life.Done():
			ctx, cancel := context.WithTimeout(l.ctx, revokeTimeout)
			defer cancel()
			_, err := l.Revoke(ctx, clientv3.LeaseID(s.id))
			return err
		}
	}
}

func (s *session) setLink(l *link) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.life.Err() == nil {
		close(s.changed)
		s.link, s.changed = l, make(chan struct{})
	}
}

func (s *session) finish() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.life.Err() == nil {
		s.end()
		close(s.changed)
		s.link, s.changed = nil, make(chan struct{})
	}
}

func (s *session) ID() coordination.SessionID { return s.id }

func (s *session) State() (coordination.State, <-chan struct{}) {
	state, _, changed := s.standing()
	return state, changed
}

func (s *session) standing() (coordination.State, *link, <-chan struct{}) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.life.Err() != nil:
		return coordination.Ended, nil, s.changed
	case s.link == nil:
		return coordination.InDoubt, nil, s.changed
	}
	return coordination.Connected, s.link, s.changed
}

// await returns the link, once there is one that has not been dropped.
func (s *session) await(ctx context.Context) (*link, error) {
	for ctx.Err() == nil {
		state, l, changed := s.standing()
		if state == coordination.Ended {
			return nil, coordination.ErrSessionEnded
		}
		if l != nil && l.ctx.Err() == nil {
			return l, nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
	return nil, ctx.Err()
}

func (s *session) Close() error {
	s.finish()
	<-s.done
	return nil
}
