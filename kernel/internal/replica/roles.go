package replica

import (
	"errors"
	"fmt"
	"slices"

	"github.com/klamm/klamm/internal/znode"
	"github.com/klamm/klamm/kernel/metadata"
	"github.com/klamm/klamm/kernel/peer"
	"github.com/klamm/klamm/kernel/refusal"
	"github.com/klamm/klamm/storage"
)

// TakeRoles obeys a LeaderAndISR command. The logs that it reports no failure for are on disk.
func (s *Set) TakeRoles(c peer.LeaderAndISR) (peer.Failures, error) {
	s.commands.Lock()
	defer s.commands.Unlock()
	if s.closed {
		return nil, storage.ErrClosed
	}

	failures := peer.Failures{}
	for _, role := range c.Partitions {
		if err := s.ensureReplica(role); err != nil {
			failures[role.ID] = err
		}
	}
	// A log that is missing after a restart counts as lost, so none is used before its folder is durable.
	s.syncDirs()

	leaders := map[metadata.BrokerID]metadata.Broker{}
	for _, b := range c.Leaders {
		leaders[b.ID] = b
	}
	for _, role := range c.Partitions {
		if failures[role.ID] != nil {
			continue
		}
		var source *fetcher
		if leader, ok := leaders[role.Leader]; ok && leader.ID != s.Self().ID {
			source = s.fetcherFor(leader)
		}
		if err := s.replica(role.ID).take(role, source); err != nil {
			failures[role.ID] = err
		}
	}
	s.retireFetchers()

	// Each lost log needs an operator. The other failures share a disk, and are tried again every few seconds.
	told := false
	for tp, err := range failures {
		if lost := errors.Is(err, refusal.LogLost); lost || !told {
			s.Logger.Error("cannot take a role", "partition", tp, "error", err, "failures", len(failures))
			told = told || !lost
		}
	}
	return failures, nil
}

// syncDirs can only fail by taking a folder offline, which the logs in it then report.
func (s *Set) syncDirs() {
	if err := s.Store.SyncDirs(); err != nil {
		s.Logger.Error("cannot sync a log folder", "error", err)
	}
}

// ensureReplica makes sure that there is a replica with a log of the role's topic.
func (s *Set) ensureReplica(role peer.Role) error {
	if !slices.Contains(role.Replicas, s.Self().ID) {
		return refusal.UnknownTopic
	}
	log := s.Store.Log(role.ID)
	if log != nil && !log.TopicID().IsZero() && log.TopicID() != role.TopicID {
		s.Logger.Warn("setting aside the log of an earlier topic of the same name", "partition", role.ID, "folder", log.Dir())
		s.remove(s.replica(role.ID))
		if err := s.Store.SetAside(role.ID); err != nil {
			return err
		}
		log = nil
	}
	if s.replica(role.ID) != nil {
		return nil
	}

	var err error
	switch {
	case log == nil:
		log, err = s.createLog(role)
	case log.TopicID().IsZero():
		err = log.SetTopicID(role.TopicID)
	}
	if err != nil {
		return err
	}
	r := &replica{set: s, id: role.ID, log: log}
	r.state.Leader, r.state.LeaderEpoch = metadata.NoBroker, storage.NoEpoch
	s.mu.Lock()
	defer s.mu.Unlock()
	r.mu.Lock()
	defer r.mu.Unlock()
	r.configure() // Under the set's lock, so that Reconfigure either finds r or came before.
	s.replicas[role.ID] = r
	return nil
}

// createLog refuses to pass an empty log off as one that is in sync: its followers would cut theirs to match.
func (s *Set) createLog(role peer.Role) (*storage.Log, error) {
	self := s.Self().ID
	config := LogConfig(s.Config.Current().Topic(role.ID.Topic))
	if role.New {
		return s.Store.CreateNew(role.ID, role.TopicID, config)
	}
	if uncleanWinner := role.Recovering && role.Leader == self; uncleanWinner || !role.InSync(self) {
		return s.Store.Create(role.ID, role.TopicID, config)
	}
	for _, dir := range s.Store.Dirs() {
		if dir.Err != nil {
			return nil, fmt.Errorf("%s may be in %s: %w", role.ID, dir.Path, storage.ErrOffline)
		}
	}
	if len(role.ISR) > 1 {
		return nil, refusal.LogLost.Because("the log of %s is gone: this replica leaves the ISR and copies the leader's", role.ID)
	}
	return nil, refusal.LogLost.Because("the log of %s is gone, and no other replica is in sync: restore its folder and restart, "+
		"or accept the loss with klamm leader-election --election-type unclean --topic %s --partition %d", role.ID, role.ID.Topic, role.ID.Partition)
}

// Stop obeys a StopReplica command.
func (s *Set) Stop(stops []peer.Stop) (peer.Failures, error) {
	s.commands.Lock()
	defer s.commands.Unlock()
	if s.closed {
		return nil, storage.ErrClosed
	}
	defer s.retireFetchers()

	failures := peer.Failures{}
	for _, stop := range stops {
		if err := s.stop(stop); err != nil {
			failures[stop.ID] = err
		}
	}
	s.syncDirs()
	return failures, nil
}

func (s *Set) stop(stop peer.Stop) error {
	r := s.replica(stop.ID)
	if r != nil && stop.LeaderEpoch >= 0 && stop.LeaderEpoch < r.Epoch() {
		return refusal.FencedLeaderEpoch
	}
	s.remove(r)
	if !stop.Delete {
		return nil
	}
	return s.Store.Delete(stop.ID)
}

// remove stops r, if it isn't nil, and leaves its log alone.
func (s *Set) remove(r *replica) {
	if r == nil {
		return
	}
	s.mu.Lock()
	delete(s.replicas, r.id)
	s.mu.Unlock()
	r.stop()
}

// Sweep stops the replicas that a complete image has no use for. A log is deleted only if its partition has
// moved on to other brokers since it was written. The others may be all there is, so they stay.
func (s *Set) Sweep(image *metadata.Image) {
	var stops []peer.Stop
	for _, log := range s.Store.Logs() {
		p := image.Partition(log.ID())
		switch {
		case p != nil && slices.Contains(p.Replicas, s.Self().ID):
		case p != nil && p.Leader != metadata.NoBroker && znode.Succeeds(p.LeaderEpoch, log.LatestEpoch()) && image.Topic(log.ID().Topic).ID == log.TopicID():
			stops = append(stops, peer.Stop{ID: log.ID(), LeaderEpoch: p.LeaderEpoch, Delete: true})
		default:
			s.Logger.Warn("a log belongs to no partition of this broker: it is kept, and not served", "partition", log.ID(), "folder", log.Dir())
			stops = append(stops, peer.Stop{ID: log.ID(), LeaderEpoch: peer.TopicDeleted})
		}
	}
	failures, _ := s.Stop(stops) // If the set is closed, the next start sweeps.
	for tp, err := range failures {
		s.Logger.Warn("cannot delete the log of a partition that has moved away", "partition", tp, "error", err)
	}
}
