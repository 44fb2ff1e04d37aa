package voter

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/client/pkg/v3/types"
	"go.etcd.io/etcd/server/v3/etcdserver/api/membership"
	"go.etcd.io/etcd/server/v3/etcdserver/api/rafthttp"

	"github.com/klamm/klamm/plugins/backends/quorum/internal/link"
)

// maxMembers bounds a quorum. Each voter slows every write.
const maxMembers = 9

func (v *Voter) routes() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET "+link.ReportPath, func(w http.ResponseWriter, _ *http.Request) { _ = json.NewEncoder(w).Encode(v.report()) })
	mux.Handle("PUT "+link.VotersPath+"{node}", v.changer(v.admit))
	mux.Handle("DELETE "+link.VotersPath+"{node}", v.changer(v.remove))
	mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		if s := v.server.Load(); s != nil {
			if strings.HasPrefix(r.URL.Path, rafthttp.RaftStreamPrefix) {
				context.AfterFunc(r.Context(), s.hungUp.Ring)
			}
			s.peers.ServeHTTP(w, r)
		} else {
			http.Error(w, "this node has no seat yet", http.StatusServiceUnavailable)
		}
	})
	return mux
}

func (v *Voter) report() link.Report {
	r := v.record.Load()
	report := link.Report{Node: r.Node, Disk: r.Disk, Blank: r.blank(), Logs: v.config.Logs, Charter: r.Charter}
	if s := v.server.Load(); s != nil && v.life.Err() == nil {
		report.Quorum, report.Member, report.Leader = s.Cluster().ID().String(), uint64(s.MemberID()), s.Lead()
		report.Members, report.Applied, report.StoreBytes = s.members(), s.AppliedIndex(), s.Backend().Size()
	}
	return report
}

// changer runs a change of the members, on a list of them that is up to date.
func (v *Voter) changer(change func(context.Context, *server, link.Seat) error) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		var seat link.Seat
		node, err := strconv.ParseInt(r.PathValue("node"), 10, 32)
		if err == nil && r.Method == http.MethodPut {
			err = json.NewDecoder(http.MaxBytesReader(w, r.Body, link.MaxBodyBytes)).Decode(&seat)
		}
		if seat.Node = int32(node); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		ctx, cancel := context.WithTimeout(r.Context(), changeTimeout)
		defer cancel()
		v.changing.Lock()
		defer v.changing.Unlock()
		s := v.server.Load()
		if s == nil {
			err = errors.New("the node that was asked has no seat itself")
		} else if _, err = s.MemberList(ctx, &pb.MemberListRequest{Linearizable: true}); err == nil {
			err = change(ctx, s, seat)
		}
		if err != nil {
			http.Error(w, err.Error(), http.StatusConflict)
			return
		}
		_ = json.NewEncoder(w).Encode(s.members())
	}
}

// admit adds a learner. If the node had a seat, it must answer at that seat's address, which shows that the old disk is gone.
func (v *Voter) admit(ctx context.Context, s *server, seat link.Seat) error {
	if _, _, err := net.SplitHostPort(seat.Address); err != nil || seat.Disk == 0 {
		return fmt.Errorf("%q is not of the form host:port", seat.Address)
	}
	members := s.members()
	old := slices.IndexFunc(members, func(m link.Member) bool { return m.Node == seat.Node || m.Address == seat.Address })
	switch {
	case old < 0 && len(members) >= maxMembers:
		return fmt.Errorf("a quorum has at most %d voters: give this node process.roles=broker", maxMembers)
	case old < 0:
	case members[old].Node != seat.Node || members[old].Address != seat.Address:
		return fmt.Errorf("the quorum has node %d at %s: correct the settings, or if that voter is gone for good, run klamm quorum remove %[1]d",
			members[old].Node, members[old].Address)
	case members[old].ID == seat.Disk:
		return nil
	}
	if s.IsIDRemoved(seat.Disk) {
		return errors.New("this disk's seat has been removed; " + adviceToRejoin)
	}
	if a := v.config.Link.Survey(ctx, []string{seat.Address})[0]; a.Err != nil || a.Disk != seat.Disk || !a.Blank {
		return fmt.Errorf("voter %d does not find this node at %s: %w", v.config.Node, seat.Address, cmp.Or(a.Err, errors.New("another one answers there")))
	}
	if old >= 0 {
		if _, err := s.RemoveMember(ctx, members[old].ID); err != nil {
			return err
		}
		v.config.Logger.Warn("a voter has lost its disk, and gets a new seat", "node", seat.Node)
	}
	_, err := s.AddMember(ctx, membership.Member{
		ID:             types.ID(seat.Disk),
		RaftAttributes: membership.RaftAttributes{PeerURLs: v.urls(seat.Address).StringSlice(), IsLearner: true},
		Attributes:     membership.Attributes{Name: fmt.Sprint(seat.Node)},
	})
	return err
}

// remove refuses to leave a quorum without a majority.
func (v *Voter) remove(ctx context.Context, s *server, seat link.Seat) error {
	members := s.members()
	at := slices.IndexFunc(members, func(m link.Member) bool { return m.Node == seat.Node })
	if at < 0 {
		return fmt.Errorf("node %d is not a voter: klamm quorum status lists them", seat.Node)
	}
	gone := members[at]
	left := slices.DeleteFunc(members, func(m link.Member) bool { return m.Learner || m == gone })
	if absent := absentAmong(ctx, v.config.Link, left); 2*len(absent) >= len(left) {
		return fmt.Errorf("without node %d, only %d of %d voters would be running, which is no majority", seat.Node, len(left)-len(absent), len(left))
	}
	if _, err := s.RemoveMember(ctx, gone.ID); err != nil {
		return err
	}
	v.config.Logger.Info("removed a voter", "node", seat.Node)
	return nil
}

// members returns them in the order of their nodes.
func (s *server) members() (members []link.Member) {
	for _, m := range s.Cluster().Members() {
		node, _ := strconv.ParseInt(m.Name, 10, 32)
		member := link.Member{ID: uint64(m.ID), Node: int32(node), Learner: m.IsLearner}
		if u, err := url.Parse(m.PeerURLs[0]); err == nil {
			member.Address = u.Host
		}
		members = append(members, member)
	}
	slices.SortFunc(members, func(a, b link.Member) int { return cmp.Compare(a.Node, b.Node) })
	return members
}

func (s *server) member(id uint64) (link.Member, bool) {
	for _, m := range s.members() {
		if m.ID == id {
			return m, true
		}
	}
	return link.Member{}, false
}

// absentAmong says of each member that isn't running what is in its place.
func absentAmong(ctx context.Context, l link.Link, members []link.Member) (absent []string) {
	for i, a := range l.Survey(ctx, link.Addresses(members)) {
		if why := a.Absence(members[i]); why != "" {
			absent = append(absent, fmt.Sprintf("node %d at %s: %s", members[i].Node, a.Address, why))
		}
	}
	return absent
}
