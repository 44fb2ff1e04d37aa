package groups

import (
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/kernel/partition"
	"github.com/klamm/klamm/plugins/groups/internal/coordinator"
	"github.com/klamm/klamm/plugins/internal/transactional"
	"github.com/klamm/klamm/plugins/kafka/api"
	"github.com/klamm/klamm/storage/batch"
)

var writeTransaction = api.TransactionalID(kernel.Write)

// ServeCommits implements [transactional.Offsets]. Versions from 5 belong to the second transaction protocol.
func (s *server) ServeCommits(t *api.Table, gate transactional.Gate) {
	spec := api.Spec{Max: 4, Needs: []api.Need{writeTransaction, readGroup, readTopic}, MaxBytes: largeRequestBytes}
	api.Serve(t, spec, later(func(ctx context.Context, c *api.Call, req *kmsg.TxnOffsetCommitRequest, resp *kmsg.TxnOffsetCommitResponse) {
		for _, t := range s.txnOffsetCommit(ctx, c, gate, req).Topics {
			topic := kmsg.TxnOffsetCommitResponseTopic{Topic: t.Topic}
			for _, p := range t.Partitions {
				topic.Partitions = append(topic.Partitions, kmsg.TxnOffsetCommitResponseTopicPartition(p))
			}
			resp.Topics = append(resp.Topics, topic)
		}
	}))
}

// AppendMarker implements [transactional.Offsets].
func (s *server) AppendMarker(partition int32, marker batch.View) (transactional.Wait, error) {
	return s.groups.AppendMarker(partition, marker)
}

// txnOffsetCommit answers in the shape of a plain commit, whose checks it shares.
func (s *server) txnOffsetCommit(ctx context.Context, c *api.Call, gate transactional.Gate, req *kmsg.TxnOffsetCommitRequest) *kmsg.OffsetCommitResponse {
	denied := c.Authorize(writeTransaction, req.TransactionalID)
	if denied == nil {
		denied = c.Authorize(readGroup, req.Group)
	}
	resp := kmsg.NewPtrOffsetCommitResponse()
	records := s.readCommits(c, asPlainCommit(req), resp, denied)
	if len(records) == 0 {
		return resp
	}
	if req.ProducerID < 0 {
		failCommits(resp, kerr.InvalidProducerIDMapping)
		return resp
	}
	producer := batch.Producer{ID: req.ProducerID, Epoch: req.ProducerEpoch, Sequence: -1}
	err := s.groups.CommitInTransaction(ctx, coordinator.TxnCommit{
		Identity: identity(req.MemberID, req.InstanceID), Generation: req.Generation, Producer: producer, Records: records,
		Verify: func(leader partition.Leader) transactional.Verdict {
			w := transactional.Write{Leader: leader, Producer: producer}
			if guard := gate.Admit(req.TransactionalID, w); guard != nil {
				return transactional.Verdict{Guard: guard}
			}
			dialect := transactional.Dialect{TryAgain: kerr.CoordinatorLoadInProgress, Abortable: req.Version >= 4}
			return gate.Verify(ctx, req.TransactionalID, dialect, w)[0]
		},
	})
	if errors.Is(err, kerr.CoordinatorLoadInProgress) && req.Version < 2 {
		err = kerr.CoordinatorNotAvailable // The clients of that time took the other for fatal.
	}
	failCommits(resp, err)
	return resp
}

func asPlainCommit(req *kmsg.TxnOffsetCommitRequest) *kmsg.OffsetCommitRequest {
	plain := kmsg.NewPtrOffsetCommitRequest()
	plain.Group = req.Group
	for _, t := range req.Topics {
		topic := kmsg.OffsetCommitRequestTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			topic.Partitions = append(topic.Partitions,
				kmsg.OffsetCommitRequestTopicPartition{Partition: p.Partition, Offset: p.Offset, LeaderEpoch: p.LeaderEpoch, Metadata: p.Metadata})
		}
		plain.Topics = append(plain.Topics, topic)
	}
	return plain
}
