package voter

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/klamm/klamm/internal/wake"
	"github.com/klamm/klamm/plugins/backends/quorum/internal/link"
)

const (
	// pollInterval is the longest pause between two looks at the other voters.
	pollInterval = 250 * time.Millisecond
	// changeTimeout bounds one change of the members.
	changeTimeout = 10 * time.Second
)

// A step is what a node without a seat does next. One of its fields is set.
type step struct {
	// found are the seats of a new quorum, which this node is to write the charter of.
	found []link.Seat
	// adopt is a charter that names this node's disk.
	adopt *link.Charter
	// ask is a voter that can admit it.
	ask string
	// wait says why there is nothing to do yet.
	wait error
}

// decide founds a quorum only if every voter answers that it is blank. A majority would not do: with one disk
// wiped and one voter down, two blank nodes could found a second quorum.
func decide(own link.Report, answers []link.Answer) step {
	var seats []link.Seat
	var obstacles []string
	isOwn := func(s link.Seat) bool { return s.Node == own.Node && s.Disk == own.Disk }
	for _, a := range answers {
		if a.Charter != nil && slices.ContainsFunc(a.Charter.Seats, isOwn) {
			return step{adopt: a.Charter}
		}
	}
	for _, a := range answers {
		seat := link.Seat{Node: a.Node, Address: a.Address, Disk: a.Disk}
		switch twin := slices.IndexFunc(seats, func(s link.Seat) bool { return s.Node == a.Node }); {
		case a.Err != nil:
			obstacles = append(obstacles, fmt.Sprintf("%s: %v", a.Address, a.Err))
		case a.Leader != 0:
			return step{ask: a.Address}
		case !a.Blank:
			obstacles = append(obstacles, fmt.Sprintf("node %d is in a quorum that has no leader", a.Node))
		case a.Logs != "":
			obstacles = append(obstacles, fmt.Sprintf("node %d has the logs of cluster %s but not its metadata, "+
				"which klamm cluster metadata migrate or import can bring", a.Node, a.Logs))
		case twin < 0:
			seats = append(seats, seat)
		case seats[twin].Disk != a.Disk:
			obstacles = append(obstacles, fmt.Sprintf("%s and %s both have node.id %d", seats[twin].Address, a.Address, a.Node))
		}
	}
	if len(obstacles) > 0 {
		return step{wait: errors.New(strings.Join(obstacles, "; "))}
	}
	if first := slices.MinFunc(seats, func(a, b link.Seat) int { return cmp.Compare(a.Node, b.Node) }); !isOwn(first) {
		return step{wait: fmt.Errorf("node %d is to found it", first.Node)}
	}
	return step{found: seats}
}

// takeSeat returns once etcd runs.
func (v *Voter) takeSeat(ctx context.Context) error {
	for backoff := (wake.Backoff{}); ; {
		if r := v.record.Load(); !r.blank() {
			return v.run(ctx, r.Charter, nil)
		}
		own, answers := v.report(), v.config.Link.Survey(ctx, v.config.Seeds)
		if i := slices.IndexFunc(answers, func(a link.Answer) bool { return a.Err == nil && a.Disk == own.Disk }); i >= 0 {
			v.config.Address = answers[i].Address
		}
		if err := v.checkCertificate(); err != nil {
			return err
		}
		switch next := decide(own, answers); {
		case ctx.Err() != nil:
			return ctx.Err()
		case next.found != nil || next.adopt != nil:
			if err := v.change(func(r *record) { r.Charter = cmp.Or(next.adopt, &link.Charter{Token: rand.Text(), Seats: next.found}) }); err != nil {
				return err
			}
			v.config.Logger.Info("founding a quorum", "voters", len(v.record.Load().Charter.Seats), "folder", v.config.Dir)
			continue
		case next.wait != nil:
			v.waiting.For("a quorum to join, or for all voters, to found one", next.wait)
		default:
			err := v.join(ctx, next.ask)
			if err == nil || ctx.Err() != nil {
				return err
			}
			v.waiting.For("a seat in the quorum", err)
		}
		wake.Sleep(ctx, min(backoff.Next(), pollInterval))
	}
}

func (v *Voter) join(ctx context.Context, through string) error {
	asking, cancel := context.WithTimeout(ctx, changeTimeout)
	defer cancel()
	members, err := v.config.Link.Admit(asking, through, link.Seat{Node: v.config.Node, Address: v.config.Address, Disk: v.record.Load().Disk})
	if err != nil {
		return err
	}
	if err := v.run(ctx, nil, members); err != nil {
		return err
	}
	v.config.Logger.Info("joining the quorum with a new disk", "folder", v.config.Dir)
	return nil
}

// awaitVote returns once etcd serves, and this member is no longer a learner.
func (v *Voter) awaitVote(ctx context.Context) error {
	s := v.server.Load()
	for ready := false; !ready; {
		select {
		case <-s.ReadyNotify():
			ready = true
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(2 * v.config.ElectionTimeout):
			if absent := absentAmong(ctx, v.config.Link, s.members()); len(absent) > 0 && ctx.Err() == nil {
				v.waiting.For("a majority of the voters", errors.New(strings.Join(absent, "; ")))
			}
		}
	}
	for backoff := (wake.Backoff{}); ctx.Err() == nil; wake.Sleep(ctx, min(backoff.Next(), pollInterval)) {
		if own, ok := s.member(uint64(s.MemberID())); ok && !own.Learner {
			v.checkSeeds(s)
			return nil
		}
		if _, err := s.PromoteMember(ctx, uint64(s.MemberID())); err != nil {
			v.waiting.For("this voter to catch up", err)
		}
	}
	return ctx.Err()
}

// checkSeeds warns of the one list with which a wiped disk would found a second quorum.
func (v *Voter) checkSeeds(s *server) {
	if len(s.members()) > 1 && slices.Equal(v.config.Seeds, []string{v.config.Address}) {
		v.config.Logger.Warn("the settings name no other voter, so this node would found a quorum of its own if it lost its disk: " +
			"list all voters in controller.quorum.voters")
	}
}
