package voter

import (
	"context"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/klamm/klamm/internal/wake"
)

// LeaseMargin is how much longer than its session a lease lasts. The voters end a session once less is left.
//
// etcd's own expiry is never reached, because it trusts a leader that has just thawed. That one has seen no renewal for a while,
// and can get the revocation of every healthy broker's lease to its successor before it learns that it has one.
const LeaseMargin = 365 * 24 * time.Hour

func (v *Voter) expireSessions(s *server) {
	for wake.Sleep(v.life, pollInterval) {
		ctx, cancel := context.WithTimeout(v.life, changeTimeout)
		if err := s.expireSessions(ctx); err != nil {
			v.config.Logger.Debug("cannot end silent sessions yet", "error", err)
		}
		cancel()
	}
}

func (s *server) expireSessions(ctx context.Context) error {
	term := s.Term()
	leads := func() bool { return s.Leader() == s.MemberID() && s.Term() == term }
	if !leads() {
		return nil
	}
	all, err := s.LeaseLeases(ctx, &pb.LeaseLeasesRequest{})
	if err != nil {
		return err
	}
	margin := int64(LeaseMargin.Seconds())
	for _, lease := range all.Leases {
		life, err := s.LeaseTimeToLive(ctx, &pb.LeaseTimeToLiveRequest{ID: lease.ID})
		if err != nil || life.GrantedTTL <= margin || life.TTL >= margin {
			continue
		}
		// After a linearizable read, a leader that has been replaced knows it.
		if _, err := s.MemberList(ctx, &pb.MemberListRequest{Linearizable: true}); err != nil || !leads() {
			return err
		}
		if _, err := s.LeaseRevoke(ctx, &pb.LeaseRevokeRequest{ID: lease.ID}); err != nil {
			return err
		}
	}
	return nil
}
