package group

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"pgregory.net/rapid"

	"github.com/klamm/klamm/internal/consumeroffsets/record"
)

// A simulation has clients that follow the protocol at any pace, crash, and meet failing writes and coordinators.
type simulation struct {
	t       *rapid.T
	group   *Group
	rules   Rules
	now     time.Time
	clients []*client
	writes  []Write
	stored  *record.Membership
	lastID  int
	// unanswered counts requests, and answered holds the assignment handed out to each member of each generation.
	unanswered int
	answered   map[string]string
}

type client struct {
	Identity
	protocols []Protocol
	joined    *Joined
	synced    bool
	waiting   bool
}

func TestAnyHistoryIsSafeAndEndsStable(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := &simulation{t: t, group: New(), now: start, answered: map[string]string{}}
		s.rules = Rules{MaxSize: 4, InitialDelay: rapid.SampledFrom([]time.Duration{0, 3 * time.Second}).Draw(t, "delay")}
		for i := range 4 {
			c := &client{protocols: []Protocol{{Name: fmt.Sprint("own", i%2)}, {Name: "shared"}}}
			if rapid.Bool().Draw(t, "static") {
				c.InstanceID = fmt.Sprint("instance", i)
			}
			s.clients = append(s.clients, c)
		}
		anyone := rapid.IntRange(0, len(s.clients)-1)
		step := func(t *rapid.T) { s.step(s.clients[anyone.Draw(t, "client")]) }
		t.Repeat(map[string]func(*rapid.T){
			"step": step, "step again": step, "step once more": step,
			"round": func(*rapid.T) { s.round() },
			"restart": func(t *rapid.T) {
				i := anyone.Draw(t, "client")
				s.clients[i] = &client{Identity: Identity{InstanceID: s.clients[i].InstanceID}, protocols: s.clients[i].protocols}
			},
			"leave": func(t *rapid.T) { s.group.Leave(s.now, []Identity{s.clients[anyone.Draw(t, "client")].Identity}) },
			"rejoin": func(t *rapid.T) {
				c := s.clients[anyone.Draw(t, "client")]
				c.joined, c.waiting = nil, false
			},
			"wait":  func(t *rapid.T) { s.wait(time.Duration(rapid.IntRange(1, 15).Draw(t, "seconds")) * time.Second) },
			"store": func(t *rapid.T) { s.store(rapid.SampledFrom([]error{nil, nil, kerr.NotCoordinator}).Draw(t, "err")) },
			"fail over": func(*rapid.T) {
				if s.group, s.writes, s.unanswered = New(), nil, 0; s.stored != nil {
					s.group = Restore(s.now, s.stored)
				}
				for _, c := range s.clients {
					c.waiting = false
				}
			},
			"": func(*rapid.T) { s.check() },
		})

		for range 100 {
			s.round()
			s.wait(time.Second)
		}
		for _, c := range s.clients {
			if !c.synced || s.group.Heartbeat(s.now, c.Identity, c.joined.Generation) != nil || len(s.group.members) != len(s.clients) {
				t.Fatalf("%+v has not settled in %+v", c, s.group.Describe())
			}
		}
		s.wait(time.Hour)
		if !s.group.Vacant() || !s.group.Deadline().IsZero() || s.group.Bytes() != 0 || s.unanswered != 0 {
			t.Fatalf("an abandoned group is %+v, with %d requests unanswered", s.group.Describe(), s.unanswered)
		}
	})
}

func (s *simulation) round() {
	for _, c := range s.clients {
		s.step(c)
		s.check()
		s.store(nil)
	}
}

func (s *simulation) step(c *client) {
	switch {
	case c.waiting:
	case c.joined == nil:
		s.join(c)
	case !c.synced:
		s.sync(c)
	default:
		c.react(s.group.Heartbeat(s.now, c.Identity, c.joined.Generation))
	}
}

func (c *client) react(err error) {
	if c.waiting = false; err != nil {
		c.joined, c.synced = nil, false
	}
	if errors.Is(err, kerr.UnknownMemberID) || errors.Is(err, kerr.FencedInstanceID) {
		c.MemberID = ""
	}
}

// ask notes a request, and returns what must be called on its one answer.
func (s *simulation) ask(c *client) func() {
	c.waiting = true
	s.unanswered++
	done := false
	return func() {
		if done {
			s.t.Fatal("a request was answered twice")
		}
		done = true
		s.unanswered--
	}
}

func (s *simulation) join(c *client) {
	s.lastID++
	answered := s.ask(c)
	s.group.Join(s.now, s.rules, Join{
		Identity: c.Identity, NewID: fmt.Sprint("m", s.lastID), ProtocolType: "consumer", Protocols: c.protocols,
		SessionTimeout: 10 * time.Second, RebalanceTimeout: 20 * time.Second, RepeatsWithID: s.lastID%3 > 0, CanSkipAssignment: true,
	}, func(j Joined) {
		answered()
		if j.Err == nil || errors.Is(j.Err, kerr.MemberIDRequired) {
			c.MemberID, c.joined, c.synced = j.MemberID, &j, false
		}
		if j.Err == nil && (j.Leader == j.MemberID) != (len(j.Members) > 0) {
			s.t.Fatalf("the leader, and nobody else, must get the members: %+v", j)
		}
		c.react(j.Err)
	})
}

func (s *simulation) sync(c *client) {
	request := Sync{Identity: c.Identity, Generation: c.joined.Generation, Assignments: map[string][]byte{}}
	for i, m := range c.joined.Members {
		request.Assignments[m.MemberID] = fmt.Append(nil, "partition ", i)
	}
	answered := s.ask(c)
	s.group.Sync(s.now, request, func(r Synced) {
		answered()
		c.synced = c.joined != nil
		c.react(r.Err)
		if r.Err != nil {
			return
		}
		if s.stored == nil || s.stored.Generation != request.Generation || len(r.Assignment) == 0 {
			s.t.Fatalf("generation %d handed out %q while %+v is stored", request.Generation, r.Assignment, s.stored)
		}
		// A static member's partitions pass to its next process, and otherwise to nobody.
		key, owner := fmt.Sprintf("%d %s", request.Generation, r.Assignment), request.InstanceID
		if owner == "" {
			owner = request.MemberID
		}
		if other, ok := s.answered[key]; ok && other != owner {
			s.t.Fatalf("generation %d gave %q to both %s and %s", request.Generation, r.Assignment, other, owner)
		}
		s.answered[key] = owner
	})
}

func (s *simulation) store(err error) {
	s.writes = append(s.writes, s.group.TakeEffects().Writes...)
	if len(s.writes) == 0 {
		return
	}
	w := s.writes[0]
	if s.writes = s.writes[1:]; err == nil {
		s.stored = w.Membership
	}
	w.Done(s.now, err)
}

func (s *simulation) wait(d time.Duration) {
	end := s.now.Add(d)
	for next := s.group.Deadline(); !next.IsZero() && !next.After(end); next = s.group.Deadline() {
		if next.After(s.now) {
			s.now = next
		}
		s.group.Tick(s.now)
		if next = s.group.Deadline(); !next.IsZero() && !next.After(s.now) {
			s.t.Fatalf("a tick left its work undone: %+v", s.group.Describe())
		}
	}
	s.now = end
}

func (s *simulation) check() {
	g, waiting := s.group, 0
	for _, m := range g.members {
		if m.onJoin != nil {
			waiting++
		}
		if m.onSync != nil {
			waiting++
		}
	}
	switch {
	case waiting != s.unanswered:
		s.t.Fatalf("%d requests are unanswered, but the group holds %d", s.unanswered, waiting)
	case (g.state == Empty) != (len(g.members) == 0) && len(g.invited) == 0:
		s.t.Fatalf("%s with %d members", g.state, len(g.members))
	case (g.state == Stable || g.state == CompletingRebalance) && (g.leader == nil || len(g.members) != g.support[g.protocol]):
		s.t.Fatalf("%s without a leader or a shared protocol", g.state)
	case len(g.byID) != len(g.members):
		s.t.Fatalf("%d ids for %d members", len(g.byID), len(g.members))
	}
}
