package tracks

import (
	"time"

	"github.com/klamm/klamm/storage"
)

// A Schedule is what calls for a log's next compaction pass, besides new records.
type Schedule struct {
	// Signature and Truncations are those that the rest was worked out under.
	Signature   string
	Truncations uint64
	// Due is when a horizon passes, or a policy wants to look again.
	Due int64
	// Owed is an offset that a pass must reach, unless the log starts there or later.
	Owed storage.Offset
	// Below Vetted, the policies that override holds have seen the log. InSync is how the replica stood then.
	Vetted storage.Offset
	InSync bool
	// AfterCheck is the count of retention checks that the next pass waits for, or 0.
	AfterCheck int64
	// Failed is set from a failure until the next success.
	Failed bool

	retry           time.Time
	awaitsISR, more bool
}

// A Scope is what a pass covers: the log from Start up to Below, as it is at Now.
type Scope struct {
	Now          int64
	Start, Below storage.Offset
	// Cleaned is how far earlier passes got.
	Cleaned storage.Offset
	// Dirty is set when the new records are many or old enough to call for a pass.
	Dirty bool
}

// Leftovers are what a pass leaves for later ones.
type Leftovers struct {
	Due int64
	// AwaitsISR is set when a tombstone or marker stays only for a replica that is out of sync,
	// and More when the next pass has work at once.
	AwaitsISR, More bool
}

// Wants reports whether a pass is called for.
func (s *Schedule) Wants(p Scope, fullISR bool) bool {
	if s.Failed {
		return !time.Now().Before(s.retry)
	}
	return p.Below > p.Start && (p.Dirty || p.Now >= s.Due || s.awaitsISR && fullISR || s.Owed > 0 && p.Below >= s.Owed)
}

// Unfinished reports whether a pass is owed to a log that starts at an offset, or the last left work.
func (s *Schedule) Unfinished(start storage.Offset) bool {
	return s.Owed > start || s.more || s.awaitsISR || s.Failed
}

// restFactor gives a tenth of a thread at most to a log that keeps failing, or whose records expire one after the other.
const restFactor = 10

// Finish notes a pass that succeeded.
func (s *Schedule) Finish(p Scope, left Leftovers, took time.Duration) {
	if s.Due = max(left.Due, p.Now+restFactor*took.Milliseconds()); left.More {
		s.Due = p.Now
	}
	s.Failed, s.AfterCheck, s.awaitsISR, s.more, s.Vetted = false, 0, left.AwaitsISR, left.More, max(s.Vetted, p.Below)
	if s.Owed = max(s.Owed, p.Cleaned); s.Owed <= p.Below {
		s.Owed = 0
	}
}

// Fail notes a pass that failed.
func (s *Schedule) Fail(took time.Duration) {
	s.Failed, s.retry = true, time.Now().Add(restFactor*took)
}
