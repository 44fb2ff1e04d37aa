//go:build faults

package faults

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm/klamm/tests/faults/history"
	"github.com/klamm/klamm/tests/internal/fixture"
)

// A load's topics begin with these names.
const (
	ledger    = "ledger"    // Three replicas, of which two must take a write.
	moving    = "moving"    // Two replicas that are reassigned, of which one is enough. A plugin checks its writes.
	compacted = "compacted" // Reassigned too.
)

func partitionOf(topic string, index int32) history.Partition {
	return history.Partition{Topic: topic, Index: index, Compacted: strings.HasPrefix(topic, compacted) || strings.HasPrefix(topic, "__")}
}

// An activity is something that a load must get done.
type activity int

const (
	idempotentWrites activity = iota
	commits
	aborts
	desertions
	polls
	groupCommits
	lastingCommits
	configChanges
	pluginSwaps
	reassignments
	compactions
)

var activityNames = [...]string{
	"idempotent writes", "committed transactions", "aborted transactions", "deserted transactions", "polled records", "commits by members",
	"commits by others", "config changes", "plugin swaps", "reassignments", "checks that met compaction",
}

type tally [len(activityNames)]int

func (t *tally) add(other tally) {
	for a := range t {
		t[a] += other[a]
	}
}

func (t tally) String() string {
	var parts []string
	for a, count := range t {
		parts = append(parts, fmt.Sprint(count, " ", activityNames[a]))
	}
	return strings.Join(parts, ", ")
}

// A load is a set of topics, the clients that use them, and the history of what they saw.
type load struct {
	name                      string
	brokers                   []*broker
	addrs                     []string
	ledger, moving, compacted []history.Partition
	admin                     *kadm.Client

	ctx     context.Context
	stop    context.CancelFunc
	workers sync.WaitGroup
	closers []func() // They run when the workers have ended.

	mu           sync.Mutex
	history      history.History
	clock        int64
	slots        map[slot]bool
	acknowledged map[history.Partition]time.Time
	tally        tally
	paused       bool
	busy         map[string]int       // Operations under way, by worker.
	succeeded    map[string]time.Time // When each worker began the last step that went well.
	lastErr      map[string]error
	alarmed      error
}

// A step is one operation of a worker. It returns errIdle if there was nothing to do.
type step func(dice *rand.Rand) error

var errIdle = errors.New("there is nothing to do")

func (c *cluster) startLoad(number int, seed uint64) {
	l := &load{
		name: fmt.Sprint(number), brokers: c.brokers, addrs: c.addrs(),
		history: history.History{Transactions: map[string]history.Outcome{}, Polls: map[string][]history.Record{}},
		slots:   map[slot]bool{}, acknowledged: map[history.Partition]time.Time{},
		busy: map[string]int{}, succeeded: map[string]time.Time{}, lastErr: map[string]error{},
	}
	l.ctx, l.stop = context.WithCancel(c.t.Context())
	l.admin = kadm.NewClient(l.lasting(kgo.RequestTimeoutOverhead(fixture.Patience)))
	if number == 0 {
		c.await("the plugin to be installed", func() error { return l.install(c.brokers[0], 0) })
	}
	c.load = l
	l.ledger = c.createTopic(ledger, 3, 3, "segment.bytes=8192")
	l.moving = c.createTopic(moving, 2, 2, "segment.bytes=8192", "min.insync.replicas=1", "produce.checks="+pluginName)
	l.compacted = c.createTopic(compacted, 2, 3, "segment.bytes=2048", "cleanup.policy=compact")

	work := func(name string, pause time.Duration, newStep func(name string) step) {
		name, pause = name+"-"+l.name, time.Duration(float64(pause)*session.Seconds())
		l.succeeded[name] = time.Time{}
		dice := rand.New(rand.NewPCG(seed, uint64(len(l.succeeded))))
		step := newStep(name)
		l.workers.Go(func() { l.work(name, pause, dice, step) })
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, twin := range []string{"a", "b"} {
		work("producer-"+twin, 60*time.Millisecond, func(name string) step { return l.producer(name, c.clientLog(name)) })
		work("transactor-"+twin, 150*time.Millisecond, l.transactor)
		work("member-"+twin, 150*time.Millisecond, l.member)
	}
	work("deserter", 400*time.Millisecond, l.deserter)
	work("reader", 100*time.Millisecond, l.reader)
	work("committer", 120*time.Millisecond, l.committer)
	work("configurer", 400*time.Millisecond, l.configurer)
	work("swapper", 500*time.Millisecond, l.swapper)
	work("mover", 400*time.Millisecond, l.mover)
}

func (c *cluster) createTopic(kind string, count int32, replicas int16, configs ...string) (partitions []history.Partition) {
	topic, settings := kind+"-"+c.load.name, map[string]*string{}
	for _, config := range configs {
		key, value, _ := strings.Cut(config, "=")
		settings[key] = &value
	}
	for index := range count {
		partitions = append(partitions, partitionOf(topic, index))
	}
	c.await(topic+" to be created", func() error {
		if _, err := c.load.admin.CreateTopic(c.t.Context(), count, replicas, settings, topic); err != nil && !errors.Is(err, kerr.TopicAlreadyExists) {
			return err
		}
		v, err := c.agreedView(nil)
		if _, known := v.partitions[partitions[0]]; err == nil && !known {
			return errors.New("the brokers have yet to hear of it")
		}
		return err
	})
	return partitions
}

// stopLoad lets operations finish, and deletes the topics.
func (c *cluster) stopLoad() {
	l := c.load
	c.pauseLoad()
	c.load = nil
	l.close()
	admin := fixture.Admin(c.t, strings.Join(l.addrs, ","))
	defer admin.Close()
	for _, topic := range l.topics() {
		c.await(topic+" to be deleted", func() error {
			if _, err := admin.DeleteTopic(c.t.Context(), topic); !errors.Is(err, kerr.UnknownTopicOrPartition) {
				return errors.Join(err, errors.New("it is still there"))
			}
			return nil
		})
	}
}

func (l *load) close() {
	l.stop()
	l.workers.Wait()
	for _, closer := range l.closers {
		closer()
	}
}

// clientLog has a client write which broker refused what, and what it made of that, to a file in the cluster's folder.
func (c *cluster) clientLog(name string) kgo.Opt {
	file, err := os.Create(filepath.Join(c.dir, name+".log"))
	fixture.Check(c.t, err)
	c.t.Cleanup(func() { fixture.Check(c.t, file.Close()) })
	return kgo.WithLogger(kgo.BasicLogger(file, kgo.LogLevelInfo, func() string { return time.Now().Format("15:04:05.000 ") }))
}

func (c *cluster) keepHistory() {
	if l := c.load; l != nil {
		l.close()
		text, err := json.Marshal(l.history)
		fixture.Check(c.t, err)
		fixture.Check(c.t, os.WriteFile(filepath.Join(c.dir, "history.json"), text, 0o644))
	}
}

func (l *load) topics() []string {
	return []string{l.ledger[0].Topic, l.moving[0].Topic, l.compacted[0].Topic}
}

func (l *load) movable() []history.Partition { return slices.Concat(l.moving, l.compacted) }

func (l *load) partitions() []history.Partition {
	return slices.Concat(l.ledger, l.moving, l.compacted)
}

// client returns a client that retries for as long as the test waits.
func (l *load) client(options ...kgo.Opt) *kgo.Client {
	client, err := kgo.NewClient(append([]kgo.Opt{
		kgo.SeedBrokers(l.addrs...), kgo.WithContext(l.ctx), kgo.MetadataMinAge(*session / 10),
		kgo.RetryBackoffFn(func(tries int) time.Duration { return time.Duration(min(tries+1, 5)) * *session / 32 }),
		kgo.RequestRetries(10_000), kgo.RetryTimeout(fixture.Patience), kgo.DisableClientMetrics(), kgo.AlwaysRetryEOF(),
	}, options...)...)
	if err != nil {
		panic(err) // Only wrong options fail.
	}
	return client
}

// lasting returns a client that the caller need not close.
func (l *load) lasting(options ...kgo.Opt) *kgo.Client {
	client := l.client(options...)
	l.closers = append(l.closers, client.CloseAllowingRebalance)
	return client
}

func (l *load) work(name string, pause time.Duration, dice *rand.Rand, step step) {
	for {
		if l.enter(name) {
			began := time.Now()
			err := step(dice)
			l.with(func() {
				l.busy[name]--
				if l.lastErr[name] = err; err == nil {
					l.succeeded[name] = began
				}
			})
		}
		select {
		case <-l.ctx.Done():
			return
		case <-time.After(pause/2 + time.Duration(dice.Int64N(int64(pause)))):
		}
	}
}

func (l *load) with(change func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	change()
}

func (l *load) enter(name string) (entered bool) {
	l.with(func() {
		if entered = !l.paused; entered {
			l.busy[name]++
		}
	})
	return entered
}

// raise fails the test.
func (l *load) raise(err error) {
	l.with(func() {
		if l.alarmed == nil && l.ctx.Err() == nil {
			l.alarmed = err
		}
	})
}

func (l *load) alarm() (err error) {
	l.with(func() { err = l.alarmed })
	return err
}

func (l *load) did(a activity) { l.with(func() { l.tally[a]++ }) }

func (l *load) tallied() (t tally) {
	l.with(func() { t = l.tally })
	return t
}

func (l *load) count(a activity) int { return l.tallied()[a] }

func (l *load) lastAcknowledged(p history.Partition) (at time.Time) {
	l.with(func() { at = l.acknowledged[p] })
	return at
}

// awaitProgress waits until every worker has had a step go well.
func (c *cluster) awaitProgress() {
	l, since := c.load, time.Now()
	c.await("every client to make progress", func() (err error) {
		l.with(func() {
			for name, at := range l.succeeded {
				if at.Before(since) {
					err = errors.Join(err, fmt.Errorf("%s has %d operations under way, and last met: %s", name, l.busy[name], fmt.Sprint(l.lastErr[name])))
				}
			}
		})
		return err
	})
}

// pauseLoad returns when no operation is under way.
func (c *cluster) pauseLoad() {
	l := c.load
	l.with(func() { l.paused = true })
	c.await("the clients' operations to end", func() (err error) {
		l.with(func() {
			for name, count := range l.busy {
				if count > 0 {
					err = errors.Join(err, fmt.Errorf("%s has %d under way", name, count))
				}
			}
		})
		return err
	})
}

func (l *load) resume() { l.with(func() { l.paused = false }) }
