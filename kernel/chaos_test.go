package kernel_test

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/klamm/klamm/internal/faultfs"
	"github.com/klamm/klamm/internal/wake"
	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/kernel/metadata"
	"github.com/klamm/klamm/storage"
)

var seeds = flag.Int("seeds", 5, "how many seeds the fault test runs")

// TestFaultsLoseNoAcknowledgedWrite has a writer at every broker that believes it leads, while faults come from a seed.
// A broker loses power or its disk only where the promise covers that: as the one such fault at a time.
func TestFaultsLoseNoAcknowledgedWrite(t *testing.T) {
	for seed := range uint64(*seeds) {
		t.Run(strconv.FormatUint(seed, 10), func(t *testing.T) {
			withCluster(t, 4, settings{"replica.lag.time.max.ms": "2000"}, func(t *testing.T, r rig) {
				r.create(ids{1, 2, 3}, settings{"segment.bytes": "4000"})
				c := &chaos{rig: r, rand: rand.New(rand.NewPCG(seed, 0)), hosts: map[metadata.BrokerID]*kernel.Host{}}
				ctx, stop := context.WithCancel(t.Context())
				var writers sync.WaitGroup
				defer writers.Wait()
				defer stop()
				for _, b := range r.Brokers {
					c.hosts[b.ID] = b.Host()
					writers.Go(func() { c.keepWriting(ctx, b.ID) })
				}
				for range 30 {
					c.strike()
					pass(time.Duration(c.rand.ExpFloat64() * float64(500*time.Millisecond)))
				}
				c.heal()
				stop()
				writers.Wait()
				c.verify()
			})
		})
	}
}

type chaos struct {
	rig
	rand *rand.Rand

	mu           sync.Mutex
	hosts        map[metadata.BrokerID]*kernel.Host
	acknowledged []string
}

func (c *chaos) keepWriting(ctx context.Context, id metadata.BrokerID) {
	for i := 0; wake.Sleep(ctx, 30*time.Millisecond); i++ {
		c.mu.Lock()
		host := c.hosts[id]
		c.mu.Unlock()
		value := fmt.Sprintf("%d/%d", id, i)
		if l, err := host.Partitions().Leader(orders, storage.NoEpoch); err == nil && try(l, value, 300*time.Millisecond) == nil {
			c.mu.Lock()
			c.acknowledged = append(c.acknowledged, value)
			c.mu.Unlock()
		}
	}
}

func (c *chaos) start(id metadata.BrokerID) {
	c.mend(id)
	c.Broker(id).Start()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.hosts[id] = c.Broker(id).Host()
}

func (c *chaos) mend(id metadata.BrokerID) {
	for _, other := range c.Brokers {
		c.Cut(id, other.ID, false)
		c.Cut(other.ID, id, false)
	}
}

func (c *chaos) strike() {
	order := c.rand.Perm(len(c.Brokers))
	b, other := c.Brokers[order[0]], c.Brokers[order[1]]
	if !b.Running() {
		c.start(b.ID)
		return
	}
	fault := c.rand.IntN(10)
	c.t.Logf("%v: fault %d on broker %d", time.Now().Format("04:05.000"), fault, b.ID)
	switch fault {
	case 0:
		b.Crash()
	case 1:
		b.Stop()
	case 2, 3:
		c.Cut(b.ID, other.ID, true)
	case 4:
		c.mend(b.ID)
	case 5:
		c.Tree.Expire(b.Session())
	case 6:
		c.Tree.LoseReply(b.Session())
	case 7:
		target := ids{b.ID, other.ID, c.Brokers[order[2]].ID}[:2+c.rand.IntN(2)]
		for _, at := range c.hosts { // All but the controller refuse.
			_, _ = at.Admin().Reassign(c.t.Context(), map[storage.TopicPartition]ids{orders: target})
			_, _ = at.Admin().ElectLeaders(c.t.Context(), false, nil)
		}
	default:
		c.heal()
		if b.CutPower(); fault == 9 {
			b.Disk = faultfs.NewDisk(0)
		}
		pass(time.Duration(c.rand.IntN(2)) * time.Second)
		c.heal()
	}
}

func (c *chaos) heal() {
	for _, b := range c.Brokers {
		if c.mend(b.ID); !b.Running() {
			c.start(b.ID)
		}
	}
	for range 2 { // An image may be whole only because it is old.
		pass(2 * time.Second)
		c.Await("a whole partition", func(im *metadata.Image) bool {
			p := im.Partition(orders)
			return p.Leader != metadata.NoBroker && len(p.ISR) == len(p.Replicas) && !p.Moving()
		})
	}
}

// verify has each replica lead in turn.
func (c *chaos) verify() {
	c.heal()
	for _, b := range c.Brokers {
		c.Tree.Expire(b.Session()) // It may still be due to lose a reply.
		c.heal()
	}
	p := c.Any().Host().Image().Partition(orders)
	log := c.committed(c.leaderOn(p.Leader))
	if len(c.acknowledged) < 10 {
		c.t.Fatalf("only %d writes were acknowledged", len(c.acknowledged))
	}
	for _, value := range c.acknowledged {
		if !slices.Contains(log, value) {
			c.t.Fatalf("%s was acknowledged, and is lost", value)
		}
	}
	for _, id := range p.Replicas {
		c.moveLeader(id)
		c.wantLog(id, log...)
	}
}
