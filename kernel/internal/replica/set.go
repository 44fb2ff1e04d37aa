// Package replica plays a broker's part in each of its partitions, as the leader or as a follower.
//
// Locks are taken in this order: Set.commands, Set.mu, replica.mu, and then any one of a session's,
// a fetcher's or the proposer's.
package replica

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/klamm/klamm/internal/limit"
	"github.com/klamm/klamm/internal/producecheck"
	"github.com/klamm/klamm/internal/sealed"
	"github.com/klamm/klamm/internal/wake"
	"github.com/klamm/klamm/kernel/config"
	"github.com/klamm/klamm/kernel/metadata"
	"github.com/klamm/klamm/kernel/partition"
	"github.com/klamm/klamm/kernel/peer"
	"github.com/klamm/klamm/kernel/refusal"
	"github.com/klamm/klamm/storage"
)

// Options are a Set's edges.
type Options struct {
	Store  *storage.Store
	Config *config.Live
	// Self is this broker's id and current epoch.
	Self  func() peer.Sender
	Image func() *metadata.Image
	Peers peer.Peers
	// AlterPartition asks whoever is the controller.
	AlterPartition func(context.Context, []peer.ISRChange) ([]peer.ISRResult, error)
	Now            func() time.Time
	Logger         *slog.Logger
}

// Set implements partition.Set, and obeys the controller's commands.
type Set struct {
	sealed.Mark
	Options
	elected  map[string][]func(partition.Leader) // by topic; fixed once the set runs
	proposer proposer
	checks   producecheck.Runner
	// The rates at which replicas that are catching up are served and fetch.
	leaderRate, followerRate limit.Rate

	commands sync.Mutex // held throughout a command
	closed   bool
	fetchers map[metadata.BrokerID]*fetcher

	mu       sync.RWMutex
	replicas map[storage.TopicPartition]*replica

	tasks sync.WaitGroup
}

// New returns a set with no replicas. The controller's commands give it some.
func New(o Options) *Set {
	s := &Set{
		Options: o, elected: map[string][]func(partition.Leader){},
		fetchers: map[metadata.BrokerID]*fetcher{}, replicas: map[storage.TopicPartition]*replica{},
	}
	s.proposer = proposer{set: s, bell: wake.NewBell()}
	return s
}

// Run keeps the ISRs true until ctx ends. Then it stops every replica, and the store may be closed.
func (s *Set) Run(ctx context.Context) {
	s.tasks.Go(func() { s.proposer.run(ctx) })
	maxLag := maxLag.Get(s.Config.Current().Broker())
	for wake.Sleep(ctx, maxLag/2) {
		for _, r := range s.all() {
			r.whileLeading(func(l *leadership) { l.dropLaggards(maxLag) })
		}
	}

	s.commands.Lock()
	s.closed = true
	for _, r := range s.all() {
		s.remove(r)
	}
	s.retireFetchers()
	s.commands.Unlock()
	s.tasks.Wait()
}

func (s *Set) replica(tp storage.TopicPartition) *replica {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.replicas[tp]
}

func (s *Set) all() []*replica {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return slices.Collect(maps.Values(s.replicas))
}

// Leader implements partition.Set.
func (s *Set) Leader(tp storage.TopicPartition, epoch storage.LeaderEpoch) (partition.Leader, error) {
	r, err := s.hosted(tp)
	if err != nil {
		return nil, err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if err := r.checkLeads(epoch); err != nil {
		return nil, err
	}
	return r.lead, nil
}

// Producers implements partition.Set.
func (s *Set) Producers(tp storage.TopicPartition) ([]storage.Producer, error) {
	r, err := s.hosted(tp)
	if err != nil {
		return nil, err
	}
	return r.log.Producers(), r.log.Err()
}

func (s *Set) hosted(tp storage.TopicPartition) (*replica, error) {
	if r := s.replica(tp); r != nil {
		return r, nil
	}
	if s.Image().Partition(tp) == nil {
		return nil, refusal.UnknownTopic
	}
	return nil, refusal.NotLeader
}

// WatchLeaders implements partition.Set.
func (s *Set) WatchLeaders(topic string, elected func(partition.Leader)) {
	s.elected[topic] = append(s.elected[topic], elected)
}

// Dirs implements partition.Set.
func (s *Set) Dirs() []partition.Dir {
	var dirs []partition.Dir
	logs := s.Store.Logs()
	for _, d := range s.Store.Dirs() {
		dir := partition.Dir{Path: d.Path, Err: d.Err, TotalBytes: d.TotalBytes, FreeBytes: d.FreeBytes, LogBytes: map[storage.TopicPartition]int64{}}
		for _, log := range logs {
			if d.Err == nil && log.Dir() == d.Path {
				dir.LogBytes[log.ID()] = log.Size()
			}
		}
		dirs = append(dirs, dir)
	}
	return dirs
}

// Log returns a replica's log, or nil if there is none that is usable.
func (s *Set) Log(tp storage.TopicPartition) (log *storage.Log, leads bool) {
	r := s.replica(tp)
	if r == nil || r.log.Err() != nil {
		return nil, false
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.log, r.lead != nil
}

// StartMoved tells a partition's readers that retention has moved its log start.
func (s *Set) StartMoved(tp storage.TopicPartition) {
	if r := s.replica(tp); r != nil {
		r.whileLeading((*leadership).stirAll)
	}
}

// BrokerLeft has those who wait for every live follower look again.
func (s *Set) BrokerLeft() {
	for _, r := range s.all() {
		r.whileLeading(func(*leadership) { r.progress.Broadcast() })
	}
}

// DiskFailed ends the roles of the replicas whose folder has gone offline, and fails what waits on them.
func (s *Set) DiskFailed() {
	s.commands.Lock()
	defer s.commands.Unlock()
	for _, r := range s.all() {
		if errors.Is(r.log.Err(), storage.ErrOffline) {
			r.mu.Lock()
			r.resign()
			r.mu.Unlock()
		}
	}
	s.retireFetchers()
}

// Reconfigure puts the current config in force for a topic, or for all if topic is empty.
func (s *Set) Reconfigure(topic string) {
	broker := s.Config.Current().Broker()
	s.leaderRate.Set(float64(leaderThrottle.Get(broker)))
	s.followerRate.Set(float64(followerThrottle.Get(broker)))

	s.mu.RLock()
	var affected []*replica
	for tp, r := range s.replicas {
		if topic == "" || tp.Topic == topic {
			affected = append(affected, r)
		}
	}
	s.mu.RUnlock()
	for _, r := range affected {
		r.mu.Lock()
		r.configure()
		r.mu.Unlock()
	}
}
