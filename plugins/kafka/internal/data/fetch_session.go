package data

import (
	"container/list"
	"errors"
	"time"

	"github.com/klamm/klamm/kernel/partition"
	"github.com/klamm/klamm/kernel/refusal"
	"github.com/klamm/klamm/storage"
)

// maxRefused bounds the partitions that a session keeps although they are unknown or forbidden.
// The others are bounded by the size of the cluster.
const maxRefused = 4096

// A fetchKey is a partition as a client names it: the topic by name, or from version 13 by id.
type fetchKey struct {
	name      string
	id        storage.TopicID
	partition int32
}

type fetchEntry struct {
	key      fetchKey
	order    int
	position partition.Position // Its ID is set while it is served.
	refusal  error              // why it isn't served
}

// A sessionOwner is what all requests of a session must have in common.
type sessionOwner struct {
	principal string
	reader    partition.Reader
	broker    bool // a follower that has the right to replicate
	byID      bool
}

// A fetchSession is the partitions that a client reads. It has one user at a time.
// A fetch outside any session has one too, which is never cached.
type fetchSession struct {
	owner  sessionOwner
	source partition.FetchSession

	// Each entry is either served by the source, or refused and tried again with every request.
	entries   map[fetchKey]*fetchEntry
	served    map[storage.TopicPartition]*fetchEntry
	refused   []*fetchEntry
	added     int
	nameBytes int // of the entries

	// The cache's lock guards these.
	cached
}

// cached is a session's standing in the cache.
type cached struct {
	id, nextEpoch int32 // The id is 0 if it was never cached.
	inUse         bool
	place         *list.Element // nil unless it is cached now
	usedAt        time.Time
	counted       int // bytes
}

func newFetchSession(owner sessionOwner, source partition.FetchSession) *fetchSession {
	return &fetchSession{
		owner: owner, source: source, cached: cached{inUse: true},
		entries: map[fetchKey]*fetchEntry{}, served: map[storage.TopicPartition]*fetchEntry{},
	}
}

// footprint is about how much memory it holds, here and in its source.
func (s *fetchSession) footprint() int { return len(s.entries)*2*rowBytes + s.nameBytes }

// want adds a partition or moves its position. A new one waits for admit.
func (s *fetchSession) want(key fetchKey, p partition.Position) {
	e := s.entries[key]
	if e == nil {
		e = &fetchEntry{key: key, order: s.added}
		s.added++
		s.nameBytes += len(key.name)
		s.entries[key] = e
		s.refused = append(s.refused, e)
	}
	p.ID = e.position.ID
	e.position = p
	if s.serves(e) {
		s.source.Want(e.position)
	}
}

func (s *fetchSession) serves(e *fetchEntry) bool { return s.served[e.position.ID] == e }

func (s *fetchSession) forget(key fetchKey) {
	if e := s.entries[key]; e != nil {
		s.withdraw(e)
		delete(s.entries, key)
		s.nameBytes -= len(key.name)
	}
}

func (s *fetchSession) withdraw(e *fetchEntry) {
	if s.serves(e) {
		s.source.Forget(e.position.ID)
		delete(s.served, e.position.ID)
	}
}

// refuse stops serving an entry.
func (s *fetchSession) refuse(e *fetchEntry, err error) {
	s.withdraw(e)
	e.refusal = err
	s.refused = append(s.refused, e)
}

// admit serves what it can of the entries that are new or refused, and reports whether any has a new refusal to tell.
func (s *fetchSession) admit(resolve func(fetchKey) (storage.TopicPartition, error)) (news bool) {
	waiting := s.refused
	s.refused = nil
	for _, e := range waiting {
		if s.entries[e.key] != e {
			continue // It was forgotten.
		}
		tp, err := resolve(e.key)
		if err != nil {
			news = news || !errors.Is(err, e.refusal)
			s.refuse(e, err)
			continue
		}
		if earlier := s.served[tp]; earlier != nil {
			// The topic was deleted and created again, and the client still asks for both.
			news = true
			s.refuse(earlier, refusal.UnknownTopicID)
		}
		e.position.ID, e.refusal, s.served[tp] = tp, nil, e
		s.source.Want(e.position)
	}
	return news
}
