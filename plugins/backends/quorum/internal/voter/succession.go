package voter

import (
	"context"
	"errors"
	"slices"
	"syscall"
	"time"

	"go.etcd.io/raft/v3/raftpb"

	"github.com/klamm/klamm/internal/wake"
	"github.com/klamm/klamm/plugins/backends/quorum/internal/link"
)

const (
	// A dying process closes its listener a moment after its connections, so its port is tried for that long.
	deathProbes, probeGap = 5, 20 * time.Millisecond
	// successionGap lets one voter finish its campaign before the next begins.
	successionGap = 150 * time.Millisecond
)

// succeedDeadLeaders saves the wait for the election timeout when the leader's process is gone: it has hung up, and its port
// refuses connections. It only tells raft when to campaign, so a wrong guess costs an election and nothing else.
func (v *Voter) succeedDeadLeaders(s *server) {
	for {
		select {
		case <-s.hungUp:
		case <-v.life.Done():
			return
		}
		leader, known := s.member(s.Lead())
		self := uint64(s.MemberID())
		if !known || leader.ID == self || !v.refuses(leader.Address) {
			continue
		}
		heirs := slices.DeleteFunc(s.members(), func(m link.Member) bool { return m.Learner || m.ID == leader.ID })
		turn := slices.IndexFunc(heirs, func(m link.Member) bool { return m.ID == self })
		if turn < 0 || !wake.Sleep(v.life, time.Duration(turn)*successionGap) || s.Lead() != leader.ID && s.Lead() != 0 {
			continue
		}
		v.config.Logger.Info("the quorum's leader is gone, so this voter campaigns at once", "leader", leader.Node)
		// If this fails, the election timeout still runs.
		_ = s.Process(v.life, &raftpb.Message{Type: raftpb.MsgTimeoutNow.Enum(), From: &leader.ID, To: &self})
	}
}

func (v *Voter) refuses(address string) bool {
	ctx, cancel := context.WithTimeout(v.life, v.config.ElectionTimeout)
	defer cancel()
	for range deathProbes {
		conn, err := v.config.Link.Dial(ctx, address)
		if err == nil {
			_ = conn.Close()
		} else if errors.Is(err, syscall.ECONNREFUSED) {
			return true
		}
		wake.Sleep(ctx, probeGap)
	}
	return false
}
