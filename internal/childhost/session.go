package childhost

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/klamm/klamm/coordination"
	"github.com/klamm/klamm/internal/childwire"
	"github.com/klamm/klamm/internal/supervisor"
	"github.com/klamm/klamm/internal/wake"
)

const (
	// closeTimeout is how long a child has to close a session with its store.
	closeTimeout = 5 * time.Second
	// maxCancels keeps a message small when a great many watches end at once.
	maxCancels = 10_000
)

var errClosed = errors.New("it was closed")

// A session is one stream to the child. It has a goroutine that reads, one that writes, and one that counts beats.
type session struct {
	backend *Backend
	child   *supervisor.Child
	// life ends when the session does, with the reason.
	life   context.Context
	finish context.CancelCauseFunc
	// hungUp is closed when the stream is over, and the child has let go of the session or been killed.
	hungUp  chan struct{}
	running sync.WaitGroup

	// slots has an item for each call that is unanswered. A message that out has taken counts as sent.
	slots chan struct{}
	out   chan *wrapperspb.BytesValue
	beat  wake.Bell

	mu          sync.Mutex
	id          coordination.SessionID
	state       coordination.State
	changed     chan struct{}
	silentBeats int
	lastID      int64
	calls       map[int64]*call
	watches     map[int64]watch
	cancels     []int64
}

func startSession(b *Backend, child *supervisor.Child) *session {
	s := &session{
		backend: b, child: child, hungUp: make(chan struct{}),
		slots: make(chan struct{}, childwire.MaxCalls), out: make(chan *wrapperspb.BytesValue), beat: wake.NewBell(),
		state: coordination.InDoubt, changed: make(chan struct{}), calls: map[int64]*call{}, watches: map[int64]watch{},
	}
	s.life, s.finish = context.WithCancelCause(context.Background())
	// A child's death ends the stream too, but the session must not rest on that.
	streaming, hangUp := context.WithCancel(context.Background())
	s.running.Go(func() {
		defer hangUp()
		s.countBeats()
		select {
		case <-s.hungUp:
		case <-time.After(closeTimeout):
			child.Kill(fmt.Errorf("it did not close a session within %s", closeTimeout))
		}
	})
	s.running.Go(func() {
		defer close(s.hungUp)
		stream, err := newStream(streaming, child.Conn, childwire.SessionMethod)
		if err != nil {
			s.end(child.Lost(err))
			return
		}
		s.running.Go(func() { s.write(stream) })
		s.end(s.read(stream))
	})
	return s
}

func (s *session) awaitID(ctx context.Context) error {
	for {
		state, changed := s.State()
		switch {
		case s.ID() != 0:
			return nil
		case state == coordination.Ended:
			return context.Cause(s.life)
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// write leaves a broken stream for read to notice.
func (s *session) write(stream grpc.ClientStream) {
	for {
		select {
		case message := <-s.out:
			_ = stream.SendMsg(message)
		case <-s.beat:
			_ = childwire.Send(stream, childwire.Request{Cancel: s.takeCancels()})
		case <-s.life.Done():
			_ = stream.CloseSend()
			return
		}
	}
}

func (s *session) takeCancels() (ids []int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	n := min(len(s.cancels), maxCancels)
	if ids, s.cancels = s.cancels[:n], s.cancels[n:]; len(s.cancels) > 0 {
		s.beat.Ring()
	}
	return ids
}

// read returns why the session is over, once the child can no longer write in its name.
func (s *session) read(stream childwire.Stream) error {
	for {
		news, err := childwire.Receive[childwire.News](stream)
		if err == nil {
			err = s.hear(news)
		}
		switch {
		case errors.Is(err, childwire.ErrMalformed):
			s.child.Kill(err)
			return err
		case err != nil:
			return s.child.Lost(err)
		case news.State == childwire.Ended && news.Error != nil:
			return news.Error.Unpack(nil)
		case news.State == childwire.Ended:
			return errors.New("the backend ended it")
		}
	}
}

func (s *session) hear(news childwire.News) error {
	notify, err := s.apply(news)
	for _, f := range notify {
		f()
	}
	return err
}

func (s *session) apply(news childwire.News) (notify []func(), _ error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.state == coordination.Ended || news.State == childwire.Ended {
		return nil, nil
	}
	if err := checkState(news, s.id); err != nil {
		return nil, err
	}
	s.silentBeats = 0
	if s.id != news.Session {
		s.id = news.Session
		s.announce()
	}
	if news.State == childwire.Connected {
		s.become(coordination.Connected)
	} else {
		s.become(coordination.InDoubt)
	}
	for _, id := range news.Fired {
		if w, ok := s.watches[id]; ok {
			notify = append(notify, w.notify)
		}
	}
	if news.Reply == nil {
		return notify, nil
	}
	return notify, s.answer(news.Reply)
}

// countBeats judges by beats and not by the clock, so that a broker which was itself frozen doesn't blame its child.
func (s *session) countBeats() {
	ticker := time.NewTicker(s.backend.open.Beat())
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
		case <-s.life.Done():
			return
		}
		s.beat.Ring()
		if err := s.age(); err != nil {
			s.child.Kill(err)
			s.end(err)
		}
	}
}

func (s *session) age() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	limit := s.backend.open.MaxSilentBeats
	timeout := time.Duration(limit) * s.backend.open.Beat()
	switch s.silentBeats++; {
	case s.silentBeats > limit:
		return fmt.Errorf("it was silent for %s", timeout)
	case s.silentBeats > doubtBeats:
		s.become(coordination.InDoubt)
	}
	for _, c := range s.calls {
		if c.beats++; s.state != coordination.Connected {
			c.beats = 0
		} else if c.beats > limit {
			return fmt.Errorf("it left a call unanswered for %s, and said all the while that it was connected", timeout)
		}
	}
	return nil
}

// end keeps the first reason.
func (s *session) end(reason error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.state != coordination.Ended && s.id != 0 && !errors.Is(reason, errClosed) {
		s.backend.logger.Warn("the coordination session has ended", "reason", reason)
	}
	s.become(coordination.Ended)
	s.finish(reason)
	for _, w := range s.watches {
		w.release()
	}
	clear(s.watches)
}

// become needs the lock, as announce does.
func (s *session) become(state coordination.State) {
	if s.state != state && s.state != coordination.Ended {
		s.state = state
		s.announce()
	}
}

func (s *session) announce() {
	close(s.changed)
	s.changed = make(chan struct{})
}

func (s *session) ID() coordination.SessionID {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.id
}

func (s *session) State() (coordination.State, <-chan struct{}) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.state, s.changed
}

func (s *session) Close() error {
	s.mu.Lock()
	silent := s.state != coordination.Ended && s.silentBeats > doubtBeats
	s.mu.Unlock()
	if silent {
		s.child.Kill(errors.New("it was silent when a session was closed"))
	}
	s.end(errClosed)
	s.running.Wait()
	return nil
}
