package producecheck

import (
	"fmt"
	"maps"
	"sync"
	"sync/atomic"
	"time"
)

// suspects keeps a check that runs into its deadline from holding the threads that serve other topics.
// Such a check rests for as long as it took, and then gets one call at a time until one ends sooner.
type suspects struct {
	count atomic.Int32 // Spares the healthy the lock.
	mu    sync.Mutex
	all   map[subject]*suspect
}

type suspect struct {
	err     error
	resting time.Time // Until when.
	trying  bool
}

// forgetAfter bounds how long a replaced check or a deleted topic is remembered.
const forgetAfter = time.Hour

func (s *suspects) guard(about subject, timeout time.Duration, call func() error) error {
	if err := s.admit(about); err != nil {
		return err
	}
	began := time.Now()
	err := call()
	slow := err != nil && time.Since(began) >= timeout/2
	if !slow && s.count.Load() == 0 {
		return err
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	maps.DeleteFunc(s.all, func(old subject, suspect *suspect) bool {
		return old == about || time.Since(suspect.resting) > forgetAfter
	})
	if slow {
		if s.all == nil {
			s.all = map[subject]*suspect{}
		}
		s.all[about] = &suspect{err: err, resting: time.Now().Add(time.Since(began))}
	}
	s.count.Store(int32(len(s.all)))
	return err
}

func (s *suspects) admit(about subject) error {
	if s.count.Load() == 0 {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	suspect := s.all[about]
	if suspect == nil {
		return nil
	}
	if suspect.trying || time.Now().Before(suspect.resting) {
		return fmt.Errorf("%w (on an earlier write; it will be tried again soon)", suspect.err)
	}
	suspect.trying = true
	return nil
}
