package child

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/klamm/klamm/coordination"
	"github.com/klamm/klamm/internal/childwire"
	"github.com/klamm/klamm/internal/wake"
)

// A relay carries one session over one stream.
type relay struct {
	stream childwire.Stream
	// end cancels the context of the session and all its calls.
	end context.CancelCauseFunc
	// session is set before connected is closed.
	session   coordination.Session
	connected chan struct{}

	// replies has room for all the calls that the broker may have under way.
	replies     chan *childwire.Reply
	news        wake.Bell
	silentBeats atomic.Int64

	mu      sync.Mutex
	cancels map[int64]context.CancelFunc
	fired   map[int64]struct{}
}

// serveSession tells the broker that the session has ended only after it is closed.
func serveSession(ctx context.Context, backend coordination.Backend, terms childwire.Open, stream childwire.Stream) error {
	r := &relay{
		stream: stream, connected: make(chan struct{}), replies: make(chan *childwire.Reply, childwire.MaxCalls), news: wake.NewBell(),
		cancels: map[int64]context.CancelFunc{}, fired: map[int64]struct{}{},
	}
	ctx, r.end = context.WithCancelCause(ctx)
	go func() { r.end(r.read(ctx)) }() // gRPC frees a reader only once the handler has returned.
	// Writing blocks while the broker is frozen, so the session's life and the count of beats have goroutines of their own.
	var running sync.WaitGroup
	running.Go(func() { r.hold(ctx, backend) })
	running.Go(func() { r.countBeats(ctx, terms) })
	r.end(r.write(ctx))
	running.Wait()
	return childwire.Send(stream, childwire.News{State: childwire.Ended, Error: childwire.Pack(context.Cause(ctx))})
}

// hold opens the session, and closes it when either the store or the broker is done with it.
func (r *relay) hold(ctx context.Context, backend coordination.Backend) {
	s, err := backend.Connect(ctx)
	if err != nil {
		r.end(err)
		return
	}
	defer s.Close()
	r.session = s
	close(r.connected)
	for ctx.Err() == nil {
		state, changed := s.State()
		if r.news.Ring(); state == coordination.Ended {
			r.end(errors.New("the store expired it, or was out of reach for too long"))
		}
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
}

// countBeats ends the session of a frozen broker, which this process would otherwise keep alive for good.
func (r *relay) countBeats(ctx context.Context, terms childwire.Open) {
	for wake.Sleep(ctx, terms.Beat()) {
		if r.news.Ring(); r.silentBeats.Add(1) > int64(terms.MaxSilentBeats) {
			r.end(fmt.Errorf("the broker was silent for %s", time.Duration(terms.MaxSilentBeats)*terms.Beat()))
		}
	}
}

func (r *relay) write(ctx context.Context) error {
	for {
		var reply *childwire.Reply
		select {
		case reply = <-r.replies:
		case <-r.news:
		case <-ctx.Done():
		}
		// A call that failed because the session is being closed must not pass for one that failed by itself.
		if err := context.Cause(ctx); err != nil {
			return err
		}
		news := r.gather(reply)
		err := childwire.Send(r.stream, news)
		if errors.Is(err, childwire.ErrTooLong) && reply != nil && reply.Results == nil {
			news.Reply = &childwire.Reply{ID: reply.ID, Error: childwire.Pack(err)}
			err = childwire.Send(r.stream, news)
		}
		if err != nil {
			return err
		}
	}
}

func (r *relay) gather(reply *childwire.Reply) childwire.News {
	select {
	case <-r.connected:
	default:
		return childwire.News{State: childwire.Connecting}
	}
	news := childwire.News{State: childwire.InDoubt, Session: r.session.ID(), Reply: reply}
	if state, _ := r.session.State(); state == coordination.Connected {
		news.State = childwire.Connected
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.fired) > 0 {
		news.Fired, r.fired = slices.Collect(maps.Keys(r.fired)), map[int64]struct{}{}
	}
	return news
}

func (r *relay) read(ctx context.Context) error {
	for {
		request, err := childwire.Receive[childwire.Request](r.stream)
		if err != nil {
			return err
		}
		r.silentBeats.Store(0)
		for _, id := range request.Cancel {
			r.cancel(id)
		}
		if request.Call != "" {
			r.start(ctx, request)
		}
	}
}

func (r *relay) start(ctx context.Context, request childwire.Request) {
	call, cancel := context.WithCancel(ctx)
	r.mu.Lock()
	r.cancels[request.ID] = cancel
	r.mu.Unlock()
	go func() {
		select {
		case <-r.connected:
		case <-ctx.Done():
			return
		}
		reply := &childwire.Reply{ID: request.ID}
		err := r.answer(call, request, reply)
		if err != nil {
			reply = &childwire.Reply{ID: request.ID, Error: childwire.Pack(err)}
		}
		if err != nil || request.Call != childwire.WatchNode && request.Call != childwire.WatchChildren {
			r.cancel(request.ID)
		}
		select {
		case r.replies <- reply:
		case <-ctx.Done():
		}
	}()
}

func (r *relay) cancel(id int64) {
	r.mu.Lock()
	cancel := r.cancels[id]
	delete(r.cancels, id)
	r.mu.Unlock()
	if cancel != nil {
		cancel()
	}
}

func (r *relay) answer(ctx context.Context, request childwire.Request, reply *childwire.Reply) (err error) {
	switch request.Call {
	case childwire.Get:
		n, err := r.session.Get(ctx, request.Path)
		reply.Node = &childwire.Node{
			Data: n.Data, Version: n.Version, Created: n.Created, Modified: n.Modified, CreatedMillis: n.CreatedAt.UnixMilli(), Owner: n.Owner,
		}
		return err
	case childwire.Children:
		reply.Names, err = r.session.Children(ctx, request.Path)
		return err
	case childwire.Commit:
		ops := make([]coordination.Op, len(request.Ops))
		for i, op := range request.Ops {
			ops[i] = coordination.Op(op)
		}
		results, err := r.session.Commit(ctx, ops...)
		for _, result := range results {
			reply.Results = append(reply.Results, childwire.Result(result))
		}
		return err
	case childwire.WatchNode:
		return r.session.WatchNode(ctx, request.Path, r.notifier(request.ID))
	case childwire.WatchChildren:
		return r.session.WatchChildren(ctx, request.Path, r.notifier(request.ID))
	}
	return fmt.Errorf("%w: unknown call %q", coordination.ErrInvalid, request.Call)
}

// notifier merges a watch's notifications until the next message leaves, so they never queue up.
func (r *relay) notifier(id int64) func() {
	return func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.fired[id] = struct{}{}
		r.news.Ring()
	}
}
