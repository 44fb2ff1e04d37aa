package archive

import (
	"fmt"
	"path"
	"time"

	"github.com/klamm/klamm/coordination"
	"github.com/klamm/klamm/internal/znode"
	"github.com/klamm/klamm/kernel/metadata"
)

const (
	// producerIDsPerSecond is more than a cluster gives out, so ids that start by the clock are new even if
	// a file is imported twice.
	producerIDsPerSecond = 1 << 20
	// leastSkippedProducerIDs is for a clock that is wrong.
	leastSkippedProducerIDs = 1 << 30
)

// SkipAhead is for an archive that may be older than the logs. It passes the numbers that the cluster may have used since.
//
// A producer that got an id for the second time would have its first writes dropped as repeats. With a leader epoch
// that went back, replicas would miss that they differ, clients would ignore the leader, and logs would refuse
// the markers of a transaction coordinator.
func (a *Archive) SkipAhead(now time.Time) error {
	for i, n := range a.Nodes {
		if n.Path == znode.ProducerBlock {
			next, err := znode.DecodeProducerBlock(n.Data)
			if err != nil {
				return err
			}
			a.Nodes[i].Data = znode.EncodeProducerBlock(metadata.NoBroker, next, max(next+leastSkippedProducerIDs, now.Unix()*producerIDsPerSecond))
		} else if isState, _ := path.Match(znode.Partitions("*")+"/*/state", n.Path); isState {
			state, err := znode.DecodeState(coordination.Node{Data: n.Data})
			if err != nil {
				continue // A damaged partition must not keep the others from being restored.
			}
			epoch := znode.LaterEra(state.LeaderEpoch)
			if epoch < state.LeaderEpoch {
				return fmt.Errorf("the leader epoch in %s can't rise any further", n.Path)
			}
			state.LeaderEpoch = epoch
			a.Nodes[i].Data = znode.EncodeState(state)
		}
	}
	return nil
}
