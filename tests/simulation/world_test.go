package simulation

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/klamm/klamm/internal/brokertest"
	"github.com/klamm/klamm/kernel/metadata"
	"github.com/klamm/klamm/kernel/partition"
	"github.com/klamm/klamm/storage"
)

const (
	// tick is the time between two looks at the cluster. Faults strike at a tick, when every broker is at rest.
	tick = 20 * time.Millisecond
	// faultySpell is how long faults go on, and patience how long the cluster then has to become whole.
	faultySpell = 8 * time.Second
	patience    = 40 * time.Second
)

type (
	brokerID = metadata.BrokerID
	ids      = []metadata.BrokerID
	settings = map[string]string
)

var brokerSettings = settings{
	"log.dirs":                                "/a",
	"replica.lag.time.max.ms":                 "800",
	"controlled.shutdown.timeout.ms":          "1000",
	"leader.imbalance.check.interval.seconds": "5",
	"log.retention.check.interval.ms":         "1500",
	"log.cleaner.backoff.ms":                  "1500",
	"log.cleaner.dedupe.buffer.size":          "65536",
	"log.index.cache.bytes":                   "65536",
	"log.segment.bytes":                       "3000",
	"log.index.interval.bytes":                "500",

	"replica.high.watermark.checkpoint.interval.ms": "2000",
}

// A world is one seed's cluster, its clients, and what they have seen.
type world struct {
	*brokertest.Cluster
	t    *testing.T
	seed uint64
	bug  bug
	// plan chooses the cluster and its faults, and is the same in each run of a seed. noise is shared by all
	// goroutines, and chooses delays and what clients do.
	plan, noise dice
	nodes       []*node
	journal     journal
	agenda      []appointment // Only the world's own goroutine uses it.
	ctx         context.Context
	tasks       sync.WaitGroup

	mu          sync.Mutex // Guards what follows, and all that changes in nodes, runs and ledgers. It is never held across a wait.
	ledgers     []*ledger  // Of every partition that there ever was.
	topics      map[string][]*ledger
	leaderships map[partition.Leader]*leadership
	producerIDs map[int64]bool
	lastValue   uint64
	story       []entry
	tally       map[string]int
	violation   *violation
}

type entry struct {
	at   time.Time
	text string
}

type appointment struct {
	at time.Time
	do func()
}

func newWorld(t *testing.T, seed uint64, b bug) *world {
	s := maps.Clone(brokerSettings)
	maps.Copy(s, b.settings)
	w := &world{
		Cluster: brokertest.NewCluster(t, brokertest.Options{FakeDisk: true, Settings: s}),
		t:       t, seed: seed, bug: b, plan: newDice(seed, 0), noise: newDice(seed, 1),
		topics: map[string][]*ledger{}, leaderships: map[partition.Leader]*leadership{}, producerIDs: map[int64]bool{}, tally: map[string]int{},
	}
	count := 3 + w.plan.IntN(3)
	for range count {
		w.nodes = append(w.nodes, w.newNode(count))
	}
	return w
}

// live is a whole run: a start, faults, healing, and the last checks.
func (w *world) live() {
	var stop context.CancelFunc
	w.ctx, stop = context.WithCancel(w.t.Context())
	defer w.tasks.Wait()
	defer stop()
	defer func() {
		for _, n := range w.nodes {
			w.kill(n, unharmed)
		}
	}()

	w.await("the start", w.awaitBrokers)
	for _, name := range topicNames {
		w.createTopic(name, w.plan.fork())
	}
	w.await("the first topics", w.awaitPartitions)
	w.strikeFor(faultySpell)

	w.note("healing")
	w.await("healing", func() error {
		if len(w.agenda) > 0 {
			return fmt.Errorf("%d faults have yet to end", len(w.agenda))
		}
		w.acceptLosses()
		return w.awaitPartitions()
	})
	healed := time.Now()
	w.await("a write to each partition", func() error { return w.awaitWrites(healed) })
	stop()
	w.await("the last writes", w.awaitReplicas)
	w.compareReplicas()
	w.locked(w.countExcuses)
}

// pass lets time go by, unless a check has failed.
func (w *world) pass(d time.Duration) {
	for end := time.Now().Add(d); time.Now().Before(end) && !w.failed(); {
		time.Sleep(tick)
		synctest.Wait()
		for _, n := range w.nodes {
			w.reap(n)
		}
		synctest.Wait()
		w.observe()
		for i := 0; i < len(w.agenda); i++ {
			if a := w.agenda[i]; !a.at.After(time.Now()) {
				w.agenda, i = slices.Delete(w.agenda, i, i+1), i-1
				a.do()
				synctest.Wait()
			}
		}
	}
}

// after has the world's own goroutine do something later.
func (w *world) after(d time.Duration, do func()) {
	w.agenda = append(w.agenda, appointment{time.Now().Add(d), do})
}

// await is the check of progress: missing must come to return nil. Meanwhile brokers that are down are started.
func (w *world) await(what string, missing func() error) {
	for end := time.Now().Add(patience); !w.failed(); w.pass(5 * tick) {
		for _, n := range w.nodes {
			w.start(n)
		}
		synctest.Wait()
		err := missing()
		if err == nil {
			return
		}
		if time.Now().After(end) {
			w.locked(func() { w.violate(noProgress, "%s takes more than %v: %v", what, patience, err) })
		}
	}
}

func (w *world) locked(f func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	f()
}

func (w *world) failed() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.violation != nil
}

func (w *world) note(format string, args ...any) { w.locked(func() { w.tell(format, args...) }) }

// tell needs the lock.
func (w *world) tell(format string, args ...any) {
	w.story = append(w.story, entry{time.Now(), fmt.Sprintf(format, args...)})
}

// A violation is a check that has failed.
type violation struct {
	kind   kind
	detail string
}

type kind string

const (
	twoLeaders     kind = "two leaders in one epoch"
	watermarkFell  kind = "the watermark fell"
	lostWrite      kind = "an acknowledged write is lost"
	lostRead       kind = "a record that was read is lost"
	doubled        kind = "a write is in the log twice"
	replicasDiffer kind = "replicas differ"
	unreadable     kind = "a log can't be read"
	brokenProducer kind = "a producer is let down"
	noProgress     kind = "no progress"
	inexactReplay  kind = "a controller does not replay"
)

func (v *violation) String() string { return string(v.kind) + ": " + v.detail }

// violate keeps the first violation, since the others may follow from it. It needs the lock.
func (w *world) violate(k kind, format string, args ...any) {
	if w.violation == nil {
		w.violation = &violation{k, fmt.Sprintf(format, args...)}
		w.tell("VIOLATION %s", w.violation)
	}
}

// ledger returns nil unless the store has the partition. It needs the lock.
func (w *world) ledger(tp storage.TopicPartition) *ledger {
	if all := w.topics[tp.Topic]; int(tp.Partition) < len(all) {
		return all[tp.Partition]
	}
	return nil
}

// dice are safe for concurrent use.
type dice struct{ *rand.Rand }

type lockedSource struct {
	mu     sync.Mutex
	source rand.Source
}

func (s *lockedSource) Uint64() uint64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.source.Uint64()
}

func newDice(seed, stream uint64) dice {
	return dice{rand.New(&lockedSource{source: rand.NewPCG(seed, stream)})}
}

// fork returns dice whose use, however much, has no effect on d.
func (d dice) fork() dice { return newDice(d.Uint64(), d.Uint64()) }

func (d dice) oneIn(n int) bool { return d.IntN(n) == 0 }

// about returns a time that is mostly short, and at most five times its mean.
func (d dice) about(mean time.Duration) time.Duration {
	return time.Microsecond + time.Duration(min(d.ExpFloat64(), 5)*float64(mean))
}

func pick[T any](d dice, among []T) T { return among[d.IntN(len(among))] }

func closed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
