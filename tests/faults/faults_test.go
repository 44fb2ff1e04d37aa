//go:build faults

package faults

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/klamm/klamm/tests/internal/fixture"
)

const (
	// roundsPerCheck is how often the load pauses for the checker. Each check judges the load's whole history.
	roundsPerCheck = 3
	// roundsPerLoad bounds a history. The next load has new topics and clients.
	roundsPerLoad = 18
	// maxOverlap is the most faults in a round.
	maxOverlap = 4
	// A fault has so many sessions to be felt: while others may mask it, and when it is alone but may miss.
	overlapSessions, missSessions = 2, 15
	maxPause                      = 300 * time.Millisecond
)

var errNotFelt = errors.New("the cluster shows no sign of it")

func TestNothingAcknowledgedIsLost(t *testing.T) {
	t.Logf("-seed %d", *seed)
	stores := []struct {
		name  string
		start func(*cluster) store
	}{{"zookeeper", (*cluster).startZooKeeper}, {"quorum", (*cluster).formQuorum}}
	for i, s := range stores {
		t.Run(s.name, func(t *testing.T) {
			t.Parallel()
			want := (*faultCount + len(stores) - 1) / len(stores)
			if testing.Short() {
				want = 0
			}
			n := &nemesis{stream: uint64(i), felt: map[string]int{}, began: time.Now()}
			t.Cleanup(func() { n.report(t) })
			n.cluster = startCluster(t, s.start)
			n.run(want)
		})
	}
}

// A nemesis deals faults in rounds. Each round's choices follow from the seed and its number alone.
type nemesis struct {
	*cluster
	stream    uint64
	began     time.Time
	schedule  []string
	unchecked bool

	rounds, total, masked int
	felt                  map[string]int // By kind.
	leaderChanges         int
	underFaults           int // Records that were acknowledged while a fault was in force.
	done                  tally
}

func (n *nemesis) run(want int) {
	filter, err := regexp.Compile(*onlyKind)
	fixture.Check(n.t, err)
	allowed := slices.DeleteFunc(slices.Clone(kinds), func(k kind) bool { return !filter.MatchString(k.name) })
	if len(allowed) == 0 {
		n.t.Fatalf("no kind of fault matches %q", *onlyKind)
	}
	var deck []kind // Every kind opens a round before any does so again.
	for n.total < want || len(n.felt) < len(allowed) {
		if n.rounds > want+4*len(allowed) {
			n.t.Fatalf("after %d rounds only these faults were felt: %v", n.rounds, n.felt)
		}
		dice := rand.New(rand.NewPCG(*seed, uint64(n.rounds)<<1|n.stream))
		if n.rounds%roundsPerLoad == 0 {
			n.endLoad()
			n.startLoad(n.rounds/roundsPerLoad, dice.Uint64())
			n.awaitProgress()
		}
		if len(deck) == 0 {
			deck = slices.Clone(allowed)
			dice.Shuffle(len(deck), func(i, j int) { deck[i], deck[j] = deck[j], deck[i] })
		}
		hand := []kind{deck[0]}
		deck = deck[1:]
		for range dice.IntN(maxOverlap) {
			if k := allowed[dice.IntN(len(allowed))]; !k.opens {
				hand = append(hand, k)
			}
		}
		if n.rounds%roundsPerCheck == 0 && n.rounds%roundsPerLoad != 0 {
			n.verify()
		}
		n.rounds++
		if testing.Short() { // There is time only for what is new.
			if hand = slices.DeleteFunc(hand, func(k kind) bool { return n.felt[k.name] > 0 }); len(hand) == 0 {
				continue
			}
		}
		n.round(dice, hand)
	}
	n.endLoad()
	if *onlyKind == "" {
		n.wantSubstance()
	}
}

// round strikes with each fault in turn, heals them in any order, and waits for the cluster to be whole.
func (n *nemesis) round(dice *rand.Rand, hand []kind) {
	before := n.awaitHealth()
	var mends []func()
	var acknowledged int
	for i, k := range hand {
		a, pause := n.aim(dice, before), time.Duration(dice.Int64N(int64(maxPause)))
		mend, felt := n.strike(k, a, i == 0)
		if mend != nil {
			mends = append(mends, mend)
		}
		if i == 0 {
			acknowledged = n.load.count(idempotentWrites)
			if !felt {
				break
			}
			if k.failsOver {
				n.awaitWrites()
			}
		}
		time.Sleep(pause)
	}
	n.underFaults += n.load.count(idempotentWrites) - acknowledged
	dice.Shuffle(len(mends), func(i, j int) { mends[i], mends[j] = mends[j], mends[i] })
	for i, mend := range mends {
		if i > 0 {
			time.Sleep(time.Duration(dice.Int64N(int64(maxPause))))
		}
		mend()
	}
	for name, p := range n.awaitHealth().partitions {
		if strings.HasPrefix(name.Topic, ledger) && p.Leader != before.partitions[name].Leader {
			n.leaderChanges++
		}
	}
	n.unchecked = true
	n.note("healed")
}

// verify lets the healed cluster work, and then judges the history. It ends by spreading the leaders again, under load.
func (n *nemesis) verify() {
	if !n.unchecked {
		return
	}
	n.awaitProgress()
	n.pauseLoad()
	n.check()
	n.load.resume()
	n.await("a preferred election", func() error {
		if _, err := n.load.admin.ElectLeaders(n.t.Context(), kadm.ElectPreferredReplica, nil); err != nil {
			return err
		}
		// The answer can come before the brokers have heard, and the next round takes its aim from their view.
		v, err := n.agreedView(n.load.movable())
		for _, name := range n.load.ledger {
			if p := v.partitions[name]; err == nil && p.Leader != p.Replicas[0] {
				err = fmt.Errorf("%v is led by broker %d of %v", name, p.Leader, p.Replicas)
			}
		}
		return err
	})
	n.unchecked = false
	n.note("checked")
}

func (n *nemesis) aim(dice *rand.Rand, v view) aim {
	a := aim{partition: n.load.ledger[dice.IntN(len(n.load.ledger))], outward: dice.IntN(2) == 0}
	a.leader = n.brokers[v.partitions[a.partition].Leader-1]
	a.victim, a.other = a.leader, n.others(a.leader)[dice.IntN(size-1)]
	if dice.IntN(3) == 0 {
		a.victim = n.brokers[v.controller-1]
	}
	return a
}

// strike waits until a fault is felt. One that is alone must be. It returns no mend if another fault holds its victim.
func (n *nemesis) strike(k kind, a aim, alone bool) (mend func(), felt bool) {
	for _, other := range n.others(a.victim) {
		if a.victim.held {
			a.victim = other
		}
	}
	f := k.prepare(n.cluster, a)
	if f.strike == nil || slices.ContainsFunc(f.holds, func(m *member) bool { return m.held || !m.Running() }) {
		return nil, false
	}
	if !alone && f.plain != nil {
		f.felt = f.plain
	}
	already := f.felt()
	n.note("%s: %s", k.name, f.victim)
	for _, m := range f.holds {
		m.held = true
	}
	undo := f.strike()
	evidence := func() error {
		if !f.felt() {
			return errNotFelt
		}
		return nil
	}
	switch {
	case already:
	case !alone:
		felt = n.poll(*session*overlapSessions, evidence) == nil
	case k.mayMiss:
		felt = n.poll(*session*missSessions, evidence) == nil
	default:
		n.await(k.name+" to be felt", evidence)
		felt = true
	}
	if felt {
		n.felt[k.name]++
		n.total++
	} else {
		n.masked++
		n.note("%s is masked", k.name)
	}
	return func() {
		n.note("end of %s", k.name)
		undo()
		for _, m := range f.holds {
			m.held = false
		}
	}, felt
}

func (n *nemesis) awaitWrites() {
	since := time.Now()
	n.await("writes to go on without the victim", func() error {
		for _, p := range n.load.ledger {
			if n.load.lastAcknowledged(p).Before(since) {
				return fmt.Errorf("%v acknowledges nothing", p)
			}
		}
		return nil
	})
}

func (n *nemesis) endLoad() {
	if n.load != nil {
		n.verify()
		n.done.add(n.load.tallied())
		n.stopLoad()
	}
}

// wantSubstance fails a run that could not have found anything.
func (n *nemesis) wantSubstance() {
	if n.underFaults == 0 || n.leaderChanges == 0 {
		n.t.Errorf("%d records were acknowledged under faults, and %d leaders changed", n.underFaults, n.leaderChanges)
	}
	for a, count := range n.done {
		if count == 0 {
			n.t.Errorf("there were no %s", activityNames[a])
		}
	}
}

func (n *nemesis) note(format string, args ...any) {
	now := time.Now()
	n.schedule = append(n.schedule, fmt.Sprintf("%s round %d: %s", now.Format("15:04:05.000"), n.rounds, fmt.Sprintf(format, args...)))
	if *trace {
		fmt.Println(n.t.Name(), n.schedule[len(n.schedule)-1])
	}
}

func (n *nemesis) report(t *testing.T) {
	if t.Failed() {
		t.Logf("The schedule of -seed %d:\n%s", *seed, strings.Join(n.schedule, "\n"))
	}
	t.Logf("%d faults were felt and %d masked, in %v: %v", n.total, n.masked, time.Since(n.began).Round(time.Second), n.felt)
	t.Logf("%d leaders changed, and %d records were acknowledged under faults; in all: %v", n.leaderChanges, n.underFaults, n.done)
}
