package storage

import (
	"errors"
	"slices"
	"sync"
	"time"
)

// maxChoreWorkers bounds the goroutines, and so the fsyncs, that work in the background.
const maxChoreWorkers = 2

// chores is the work that is kept off the callers' paths: settling logs and removing deleted ones. It has goroutines
// only while there is work. A log is in the queue at most once.
type chores struct {
	store *Store

	mu      sync.Mutex
	queue   []func()
	queued  map[*Log]bool // True if the whole log is to be settled.
	due     map[*Log]time.Time
	workers int
	stopped bool
	running sync.WaitGroup
}

// settle asks for a log's sealed segments to be settled now, or for the whole log to be after a delay.
func (c *chores) settle(l *Log, delay time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if delay == 0 {
		c.enqueue(l, false)
	} else if _, waits := c.due[l]; !waits {
		c.due[l] = c.store.now().Add(delay)
	}
}

// startDue starts the settlements whose delay is over.
func (c *chores) startDue() {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := c.store.now()
	var ready []*Log
	for l, due := range c.due {
		if !due.After(now) || due.Sub(now) > settleDelay { // The second is a clock that was set back.
			ready = append(ready, l)
			delete(c.due, l)
		}
	}
	slices.SortFunc(ready, func(a, b *Log) int { return a.id.Compare(b.id) })
	for _, l := range ready {
		c.enqueue(l, true)
	}
}

func (c *chores) enqueue(l *Log, whole bool) {
	wholeAlready, queued := c.queued[l]
	c.queued[l] = whole || wholeAlready
	if !queued {
		c.start(func() { c.runSettlement(l) })
	}
}

func (c *chores) runSettlement(l *Log) {
	l.upkeep.acquire()
	defer l.upkeep.release()
	c.mu.Lock()
	whole := c.queued[l]
	delete(c.queued, l)
	c.mu.Unlock()
	if err := l.settle(whole); err != nil && !errors.Is(err, ErrClosed) && !errors.Is(err, ErrOffline) {
		c.store.logger.Warn("a log's indexes and snapshot can't be written for now", "log", l.path, "error", err)
		c.settle(l, settleDelay)
	}
}

// do runs a chore in the background, unless the store closes first.
func (c *chores) do(chore func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.start(chore)
}

func (c *chores) start(chore func()) {
	if c.stopped {
		return
	}
	c.queue = append(c.queue, chore)
	if c.workers < maxChoreWorkers {
		c.workers++
		c.running.Go(c.work)
	}
}

func (c *chores) work() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for len(c.queue) > 0 {
		chore := c.queue[0]
		c.queue[0], c.queue = nil, c.queue[1:]
		c.mu.Unlock()
		chore()
		c.mu.Lock()
	}
	c.workers--
}

// stop drops the chores that haven't begun, and waits for the others.
func (c *chores) stop() {
	c.mu.Lock()
	c.stopped, c.queue = true, nil
	c.mu.Unlock()
	c.running.Wait()
}
