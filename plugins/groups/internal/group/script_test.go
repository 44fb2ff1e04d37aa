package group

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm/klamm/internal/consumeroffsets/record"
	"github.com/klamm/klamm/internal/story"
)

// In TestScripts, a client named a gets the member ids a1, a2 and so on.
func TestScripts(t *testing.T) {
	story.Run(t, func(t *testing.T) func([]string) []string {
		s := &script{t: t, group: New(), now: start, rules: Rules{MaxSize: 100}, ids: map[string]int{}}
		return func(words []string) []string {
			s.out = nil
			s.run(words)
			return s.out
		}
	})
}

var start = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

type script struct {
	t      *testing.T
	out    []string
	group  *Group
	now    time.Time
	rules  Rules
	ids    map[string]int
	writes []Write
	stored *record.Membership
}

func (s *script) print(format string, args ...any) {
	s.out = append(s.out, fmt.Sprintf(format, args...))
}

func (s *script) run(words []string) {
	var name string
	args := map[string]string{}
	for _, word := range words[1:] {
		if key, value, ok := strings.Cut(word, "="); ok {
			args[key] = value
		} else {
			name = word
		}
	}
	id := Identity{InstanceID: args["instance"]}
	if strings.ContainsAny(name, "0123456789") {
		id.MemberID = name
	}
	generation, _ := strconv.Atoi(args["gen"])

	before := s.group.state
	switch words[0] {
	case "rules":
		s.rules.MaxSize, _ = strconv.Atoi(cmp.Or(args["max"], "100"))
		s.rules.InitialDelay = s.duration(cmp.Or(args["delay"], "0s"))
	case "join":
		s.join(name, id, args)
	case "sync":
		s.sync(name, Sync{Identity: id, Generation: int32(generation), Protocol: args["protocol"]}, args["assign"])
	case "heartbeat":
		s.print("%s", outcome(s.group.Heartbeat(s.now, id, int32(generation))))
	case "commit":
		s.print("%s", outcome(s.group.CheckCommit(s.now, id, int32(generation))))
	case "leave":
		s.print("%s", outcome(s.group.Leave(s.now, []Identity{id})[0]))
	case "wait":
		s.wait(s.duration(name))
	case "store":
		s.stored = s.writes[0].Membership
		s.writes[0].Done(s.now, nil)
		s.writes = s.writes[1:]
	case "fail-store":
		s.writes[0].Done(s.now, kerr.CoordinatorNotAvailable)
		s.writes = s.writes[1:]
	case "fail-over":
		s.group, s.writes = Restore(s.now, s.stored), nil
	default:
		s.t.Fatalf("unknown command %q", words[0])
	}
	s.printEffects()
	if s.group.state != before {
		s.print("now %s", s.group.state)
	}
}

func (s *script) duration(text string) time.Duration {
	d, err := time.ParseDuration(text)
	if err != nil {
		s.t.Fatal(err)
	}
	return d
}

// join offers protocols such as range/x,sticky/y. Sessions last 10 s and rebalances 60 s.
func (s *script) join(name string, id Identity, args map[string]string) {
	version, _ := strconv.Atoi(cmp.Or(args["v"], "3"))
	j := Join{
		Identity: id, ProtocolType: cmp.Or(args["type"], "consumer"), RepeatsWithID: version >= 4, CanSkipAssignment: version >= 9,
		SessionTimeout: 10 * time.Second, RebalanceTimeout: s.duration(cmp.Or(args["rebalance"], "60s")),
	}
	if id.MemberID == "" {
		s.ids[name]++
		j.NewID = name + strconv.Itoa(s.ids[name])
	}
	for offer := range strings.SplitSeq(cmp.Or(args["offer"], "range/t"), ",") {
		protocol, metadata, _ := strings.Cut(offer, "/")
		j.Protocols = append(j.Protocols, Protocol{Name: protocol, Metadata: []byte(metadata)})
	}
	s.group.Join(s.now, s.rules, j, func(j Joined) {
		text := fmt.Sprintf("%s id=%s", outcome(j.Err), j.MemberID)
		if j.Err == nil {
			text += fmt.Sprintf(" gen=%d protocol=%s leader=%s", j.Generation, j.Protocol, j.Leader)
		}
		for _, m := range j.Members {
			text += fmt.Sprintf(" %s/%s", m.MemberID, m.Metadata)
		}
		if j.SkipAssignment {
			text += " skip-assignment"
		}
		s.print("%s: join of %s: %s", s.now.Sub(start), name, text)
	})
}

// sync assigns as in a1/p0,b1/p1.
func (s *script) sync(name string, request Sync, assign string) {
	request.Assignments = map[string][]byte{}
	for pair := range strings.SplitSeq(assign, ",") {
		member, assignment, _ := strings.Cut(pair, "/")
		request.Assignments[member] = []byte(assignment)
	}
	s.group.Sync(s.now, request, func(r Synced) { s.print("sync of %s: %s %q", name, outcome(r.Err), r.Assignment) })
}

// wait ticks only when the group asks for it, as the driver does.
func (s *script) wait(d time.Duration) {
	end := s.now.Add(d)
	for next := s.group.Deadline(); !next.IsZero() && !next.After(end); next = s.group.Deadline() {
		s.now = next
		s.group.Tick(s.now)
		s.printEffects()
	}
	s.now = end
}

func (s *script) printEffects() {
	effects := s.group.TakeEffects()
	for _, reason := range effects.Rebalances {
		s.print("%s: rebalance: %s", s.now.Sub(start), reason)
	}
	for _, w := range effects.Writes {
		text := fmt.Sprintf("write gen=%d", w.Membership.Generation)
		for _, m := range w.Membership.Members {
			text += fmt.Sprintf(" %s/%s", m.ID, m.Assignment)
		}
		s.print("%s", text)
		s.writes = append(s.writes, w)
	}
}

func outcome(err error) string {
	if wire, ok := errors.AsType[*kerr.Error](err); ok {
		return wire.Message
	}
	return "ok"
}
