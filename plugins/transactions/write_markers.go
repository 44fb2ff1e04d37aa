package transactions

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/plugins/internal/transactional"
	"github.com/klamm/klamm/plugins/kafka/api"
	"github.com/klamm/klamm/plugins/transactions/internal/markers"
	"github.com/klamm/klamm/plugins/transactions/internal/txn"
	"github.com/klamm/klamm/storage"
	"github.com/klamm/klamm/storage/batch"
)

// writeMarkers serves coordinators, and operators who abort a transaction that hangs.
// It appends all markers before it waits for any, so that they share syncs and fetches.
func (s *server) writeMarkers(c *api.Call, req *kmsg.WriteTxnMarkersRequest, resp *kmsg.WriteTxnMarkersResponse) api.Completion {
	var denied error
	if !c.Allows(alterCluster, "") {
		denied = c.Authorize(asBroker, "")
	}
	waits := map[*int16]transactional.Wait{}
	for _, m := range req.Markers {
		producer, marker := txn.Producer{ID: m.ProducerID, Epoch: m.ProducerEpoch}, batch.Marker{Commit: m.Committed, CoordinatorEpoch: m.CoordinatorEpoch}
		answer := kmsg.WriteTxnMarkersResponseMarker{ProducerID: m.ProducerID}
		for _, t := range m.Topics {
			rows := make([]kmsg.WriteTxnMarkersResponseMarkerTopicPartition, len(t.Partitions))
			answer.Topics = append(answer.Topics, kmsg.WriteTxnMarkersResponseMarkerTopic{Topic: t.Topic, Partitions: rows})
			for i, n := range t.Partitions {
				switch rows[i].Partition = n; {
				case denied != nil:
					rows[i].ErrorCode = api.Code(denied)
				case producer.ID < 0 || producer.Epoch < 0:
					rows[i].ErrorCode = kerr.InvalidRequest.Code
				default:
					waits[&rows[i].ErrorCode] = s.markers.Append(storage.TopicPartition{Topic: t.Topic, Partition: n}, producer, marker)
				}
			}
		}
		resp.Markers = append(resp.Markers, answer)
	}
	return func(ctx context.Context) {
		ctx, cancel := context.WithTimeout(ctx, markers.MaxWait)
		defer cancel()
		for code, wait := range waits {
			*code = api.Code(wait(ctx))
		}
	}
}
