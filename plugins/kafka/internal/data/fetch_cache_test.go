package data

import (
	"errors"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm/klamm/kernel/partition"
)

type closeCounter struct {
	partition.FetchSession
	closed int
}

func (c *closeCounter) Close() { c.closed++ }

func cachedSession(c *sessionCache, owner sessionOwner, now time.Time) (*fetchSession, *closeCounter) {
	source := &closeCounter{}
	s := newFetchSession(owner, source)
	c.add(s, now)
	c.giveBack(s)
	return s, source
}

func TestFullCacheMakesRoomOnlyForFollowersAndAfterExpiry(t *testing.T) {
	c, now := newSessionCache(1, 1<<20), time.Unix(0, 0)
	_, first := cachedSession(c, sessionOwner{}, now)
	if s, source := cachedSession(c, sessionOwner{}, now); s.id != 0 || source.closed != 1 || first.closed != 0 {
		t.Error("a consumer took a live session's place")
	}
	s, follower := cachedSession(c, sessionOwner{broker: true}, now)
	if s.id == 0 || first.closed != 1 {
		t.Error("a follower did not take a consumer's place")
	}
	if s, _ := cachedSession(c, sessionOwner{}, now.Add(staleAfter+1)); s.id == 0 || follower.closed != 1 {
		t.Error("a stale session kept its place")
	}
}

func TestSessionHasOneOwnerAndOneUser(t *testing.T) {
	c, now, ana := newSessionCache(1, 1<<20), time.Unix(0, 0), sessionOwner{principal: "User:ana"}
	s, source := cachedSession(c, ana, now)
	c.end(s.id, "User:bob")
	for _, step := range []struct {
		epoch int32
		owner sessionOwner
		want  error
	}{
		{1, sessionOwner{principal: "User:bob"}, kerr.FetchSessionIDNotFound},
		{1, sessionOwner{principal: "User:ana", byID: true}, kerr.FetchSessionTopicIDError},
		{2, ana, kerr.InvalidFetchSessionEpoch},
		{1, ana, nil},
		{2, ana, kerr.InvalidFetchSessionEpoch},
	} {
		if _, err := c.take(s.id, step.epoch, step.owner, now); !errors.Is(err, step.want) {
			t.Errorf("%+v: got %v", step, err)
		}
	}
	if c.end(s.id, ana.principal); source.closed != 0 {
		t.Error("a session was closed under its user")
	}
	if c.giveBack(s); source.closed != 1 {
		t.Errorf("the session was closed %d times", source.closed)
	}
}

func TestConsumersSessionsShareABoundOnMemory(t *testing.T) {
	c, now := newSessionCache(10, 1<<20), time.Unix(0, 0)
	grow := func(s *fetchSession, partitions int32) bool {
		for i := range partitions {
			s.want(fetchKey{name: "t", partition: i}, partition.Position{})
		}
		return c.resize(s)
	}
	first, _ := cachedSession(c, sessionOwner{}, now)
	second, _ := cachedSession(c, sessionOwner{}, now)
	follower, _ := cachedSession(c, sessionOwner{broker: true}, now)
	if !grow(first, 1500) || grow(second, 1500) {
		t.Fatal("exactly one of two large sessions fits")
	}
	if c.discard(first); !grow(second, 1500) {
		t.Error("a session that ended kept its memory")
	}
	if !grow(follower, 5000) || !c.resize(second) {
		t.Error("a follower was refused, or ended a session that didn't grow")
	}
}
