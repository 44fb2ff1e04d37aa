package childhost

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/klamm/klamm/coordination"
	"github.com/klamm/klamm/internal/childwire"
)

// A call keeps its slot until it is answered, even if its caller has gone.
type call struct {
	request childwire.Request
	// beats counts those that it has waited while the session was connected.
	beats int
	// done is closed once reply or err is set.
	done  chan struct{}
	reply *childwire.Reply
	err   error
}

type watch struct {
	notify func()
	// release detaches it from its context.
	release func() bool
}

func (s *session) Get(ctx context.Context, path string) (coordination.Node, error) {
	reply, err := s.about(ctx, childwire.Request{ID: s.nextID(), Call: childwire.Get, Path: path})
	if err != nil {
		return coordination.Node{}, err
	}
	n := reply.Node
	if len(n.Data) == 0 {
		n.Data = nil
	}
	return coordination.Node{
		Data: n.Data, Version: n.Version, Created: n.Created, Modified: n.Modified, CreatedAt: time.UnixMilli(n.CreatedMillis), Owner: n.Owner,
	}, nil
}

func (s *session) Children(ctx context.Context, path string) ([]string, error) {
	reply, err := s.about(ctx, childwire.Request{ID: s.nextID(), Call: childwire.Children, Path: path})
	if err != nil {
		return nil, err
	}
	return reply.Names, nil
}

func (s *session) Commit(ctx context.Context, ops ...coordination.Op) ([]coordination.Result, error) {
	if err := s.backend.limits.Validate(ops); err != nil {
		return nil, err
	}
	request := childwire.Request{ID: s.nextID(), Call: childwire.Commit, Ops: make([]childwire.Op, len(ops))}
	for i, op := range ops {
		request.Ops[i] = childwire.Op(op)
	}
	reply, err := s.do(ctx, request)
	if err != nil {
		return nil, err
	}
	results := make([]coordination.Result, len(ops))
	for i, result := range reply.Results {
		results[i] = coordination.Result(result)
	}
	return results, nil
}

func (s *session) WatchNode(ctx context.Context, path string, notify func()) error {
	return s.watch(ctx, childwire.WatchNode, path, notify)
}

func (s *session) WatchChildren(ctx context.Context, path string, notify func()) error {
	return s.watch(ctx, childwire.WatchChildren, path, notify)
}

// watch listens before it asks, since the watch may fire before the reply comes.
func (s *session) watch(ctx context.Context, kind, path string, notify func()) error {
	id := s.nextID()
	s.mu.Lock()
	s.watches[id] = watch{notify, context.AfterFunc(ctx, func() { s.cancel(id) })}
	s.mu.Unlock()
	_, err := s.about(ctx, childwire.Request{ID: id, Call: kind, Path: path})
	if err != nil || ctx.Err() != nil { // The context's own cancel may have overtaken the request.
		s.cancel(id)
	}
	return err
}

func (s *session) nextID() int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lastID++
	return s.lastID
}

// cancel tells the child that a call or watch is no longer wanted.
func (s *session) cancel(id int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if w, ok := s.watches[id]; ok {
		w.release()
		delete(s.watches, id)
	}
	if s.state != coordination.Ended {
		s.cancels = append(s.cancels, id)
		s.beat.Ring()
	}
}

// about makes a call that has a path.
func (s *session) about(ctx context.Context, request childwire.Request) (*childwire.Reply, error) {
	if err := coordination.ValidatePath(request.Path); err != nil {
		return nil, err
	}
	return s.do(ctx, request)
}

func (s *session) do(ctx context.Context, request childwire.Request) (*childwire.Reply, error) {
	c := &call{request: request, done: make(chan struct{})}
	if err := s.send(ctx, c); err != nil {
		return nil, err
	}
	select {
	case <-c.done:
	case <-s.life.Done():
	case <-ctx.Done():
		s.cancel(request.ID)
	}
	select {
	case <-c.done:
		return c.reply, c.err
	default:
	}
	if request.Call == childwire.Commit {
		return nil, fmt.Errorf("%w: %w", coordination.ErrUnknownOutcome, s.obstacle(ctx))
	}
	return nil, s.obstacle(ctx)
}

// send waits for the session to be connected, and for a turn. After an error the child has seen nothing.
func (s *session) send(ctx context.Context, c *call) error {
	for {
		state, changed := s.State()
		if err := s.obstacle(ctx); err != nil {
			return err
		}
		if state == coordination.Connected {
			break
		}
		select {
		case <-changed:
		case <-s.life.Done():
		case <-ctx.Done():
		}
	}
	select {
	case s.slots <- struct{}{}:
	case <-s.life.Done():
		return s.obstacle(ctx)
	case <-ctx.Done():
		return ctx.Err()
	}
	message, err := childwire.Encode(c.request)
	if err != nil {
		<-s.slots
		return err
	}
	for i := range c.request.Ops {
		c.request.Ops[i].Data = nil // The call may outlive its caller.
	}
	s.mu.Lock()
	s.calls[c.request.ID] = c
	s.mu.Unlock()
	select {
	case s.out <- message:
		return nil
	case <-s.life.Done():
	case <-ctx.Done():
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.forget(c.request.ID)
	return s.obstacle(ctx)
}

// obstacle returns why a call can't go on. A session's end has its reason as text alone, lest it pass for the call's own failure.
func (s *session) obstacle(ctx context.Context) error {
	if reason := context.Cause(s.life); reason != nil {
		return fmt.Errorf("%w: backend %s: %s", coordination.ErrSessionEnded, s.backend.name, reason.Error())
	}
	return ctx.Err()
}

// forget needs the lock, as answer does.
func (s *session) forget(id int64) {
	if s.calls[id] != nil {
		delete(s.calls, id)
		<-s.slots
	}
}

func (s *session) answer(reply *childwire.Reply) error {
	c := s.calls[reply.ID]
	if c == nil {
		return fmt.Errorf("%w: a reply to call %d, which awaits none", childwire.ErrMalformed, reply.ID)
	}
	err := checkReply(c.request, reply)
	if errors.Is(err, childwire.ErrMalformed) {
		return err
	}
	c.reply, c.err = reply, err
	s.forget(reply.ID)
	close(c.done)
	return nil
}
