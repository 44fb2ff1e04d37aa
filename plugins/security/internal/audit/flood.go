package audit

import (
	"maps"
	"sync"
	"time"
)

// In each window, this many different refusals and failures are written, from all hosts and from one.
// The second bound keeps one host's flood from hiding what the others do.
const (
	floodWindow     = time.Minute
	maxLines        = 1000
	maxLinesPerHost = 100
)

// A flood decides which lines are written, and counts the rest. The zero value is ready.
type flood struct {
	mu sync.Mutex
	// repeats has each line of this window, and how often it came again.
	repeats map[line]int
	perHost map[string]int
	written int
}

// admit reports whether a line is to be written now.
func (f *flood) admit(l line) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.repeats == nil {
		f.repeats, f.perHost = map[line]int{}, map[string]int{}
	}
	if _, seen := f.repeats[l]; seen {
		f.repeats[l]++
		return false
	}
	if f.written < maxLines && f.perHost[l.host] < maxLinesPerHost {
		f.written++
		f.perHost[l.host]++
		f.repeats[l] = 0
		return true
	}
	rest := line{result: l.result, action: "(too many to list)"}
	if f.perHost[l.host] > 0 {
		rest.host = l.host
	}
	f.repeats[rest]++
	return false
}

// drain returns how often each line was not admitted, and forgets all.
func (f *flood) drain() map[line]int {
	f.mu.Lock()
	defer f.mu.Unlock()
	repeats := f.repeats
	f.repeats, f.perHost, f.written = nil, nil, 0
	maps.DeleteFunc(repeats, func(_ line, times int) bool { return times == 0 })
	return repeats
}
