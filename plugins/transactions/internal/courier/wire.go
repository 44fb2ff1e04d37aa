package courier

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/kernel/metadata"
	"github.com/klamm/klamm/plugins/transactions/internal/txn"
	"github.com/klamm/klamm/storage"
)

// The versions that Klamm, Kafka 3.9 and Kafka 4 all serve.
const (
	markersVersion      = 1
	verificationVersion = 4
)

// report takes the answer for one partition of one errand.
type report func(errandKey, storage.TopicPartition, error)

func (c *Courier) sendMarkers(ctx context.Context, to metadata.BrokerID, errands []*Errand, outcome report) error {
	req := &kmsg.WriteTxnMarkersRequest{Version: markersVersion}
	for _, e := range errands {
		row := kmsg.WriteTxnMarkersRequestMarker{
			ProducerID: e.producer.ID, ProducerEpoch: e.producer.Epoch, Committed: e.marker.Commit, CoordinatorEpoch: e.marker.CoordinatorEpoch,
		}
		for topic, numbers := range txn.ByTopic(e.partitions) {
			row.Topics = append(row.Topics, kmsg.WriteTxnMarkersRequestMarkerTopic{Topic: topic, Partitions: numbers})
		}
		req.Markers = append(req.Markers, row)
	}
	resp, err := c.link.Send(ctx, to, req)
	if err != nil {
		return err
	}
	for _, row := range resp.(*kmsg.WriteTxnMarkersResponse).Markers {
		for _, t := range row.Topics {
			for _, p := range t.Partitions {
				outcome(errandKey{producerID: row.ProducerID}, storage.TopicPartition{Topic: t.Topic, Partition: p.Partition}, kerr.ErrorForCode(p.ErrorCode))
			}
		}
	}
	return nil
}

func (c *Courier) sendVerifications(ctx context.Context, to metadata.BrokerID, errands []*Errand, outcome report) error {
	req := &kmsg.AddPartitionsToTxnRequest{Version: verificationVersion}
	for _, e := range errands {
		row := kmsg.AddPartitionsToTxnRequestTransaction{
			TransactionalID: e.transactionalID, ProducerID: e.producer.ID, ProducerEpoch: e.producer.Epoch, VerifyOnly: true,
		}
		for topic, numbers := range txn.ByTopic(e.partitions) {
			row.Topics = append(row.Topics, kmsg.AddPartitionsToTxnRequestTransactionTopic{Topic: topic, Partitions: numbers})
		}
		req.Transactions = append(req.Transactions, row)
	}
	answer, err := c.link.Send(ctx, to, req)
	if err != nil {
		return err
	}
	resp := answer.(*kmsg.AddPartitionsToTxnResponse)
	for _, row := range resp.Transactions {
		for _, t := range row.Topics {
			for _, p := range t.Partitions {
				outcome(errandKey{transactionalID: row.TransactionalID}, storage.TopicPartition{Topic: t.Topic, Partition: p.Partition}, kerr.ErrorForCode(p.ErrorCode))
			}
		}
	}
	return kerr.ErrorForCode(resp.ErrorCode)
}
