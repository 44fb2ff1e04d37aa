package transactions

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/kernel/metadata"
	"github.com/klamm/klamm/plugins/internal/statetopic"
	"github.com/klamm/klamm/plugins/kafka/api"
	"github.com/klamm/klamm/plugins/transactions/internal/gate"
	"github.com/klamm/klamm/plugins/transactions/internal/txn"
	"github.com/klamm/klamm/storage"
)

// firstFromBrokers is the version from which AddPartitionsToTxn is sent by brokers, for many transactions at once.
const firstFromBrokers = 4

// An outcome gives the answer for each partition of one transaction.
type outcome func(storage.TopicPartition) error

func all(err error) outcome { return func(storage.TopicPartition) error { return err } }

func (s *server) addPartitions(ctx context.Context, c *api.Call, req *kmsg.AddPartitionsToTxnRequest, resp *kmsg.AddPartitionsToTxnResponse) {
	if req.Version >= firstFromBrokers {
		s.answerBroker(ctx, c, req, resp)
		return
	}
	var partitions []storage.TopicPartition
	for _, t := range req.Topics {
		partitions = txn.AppendPartitions(partitions, t.Topic, t.Partitions)
	}
	denied := c.Authorize(writeTransaction, req.TransactionalID)
	result := all(denied)
	if denied == nil {
		result = s.add(ctx, req.TransactionalID, txn.Producer{ID: req.ProducerID, Epoch: req.ProducerEpoch}, partitions, func(topic string) error {
			if metadata.IsInternal(topic) {
				return kerr.TopicAuthorizationFailed
			}
			return c.Authorize(writeTopic, topic)
		})
	}
	for topic, numbers := range txn.ByTopic(partitions) {
		row := kmsg.AddPartitionsToTxnResponseTopic{Topic: topic}
		for _, n := range numbers {
			err := result(storage.TopicPartition{Topic: topic, Partition: n})
			row.Partitions = append(row.Partitions, kmsg.AddPartitionsToTxnResponseTopicPartition{Partition: n, ErrorCode: code(err, c.Version >= 2)})
		}
		resp.Topics = append(resp.Topics, row)
	}
}

// add puts all of the partitions into the transaction, or none.
func (s *server) add(ctx context.Context, id string, p txn.Producer, partitions []storage.TopicPartition, authorize func(topic string) error) outcome {
	image, refused := s.host.Image(), map[storage.TopicPartition]error{}
	for topic, numbers := range txn.ByTopic(partitions) {
		denied := authorize(topic)
		for _, n := range numbers {
			if tp := (storage.TopicPartition{Topic: topic, Partition: n}); denied != nil {
				refused[tp] = denied
			} else if image.Partition(tp) == nil {
				refused[tp] = kerr.UnknownTopicOrPartition
			}
		}
	}
	if len(refused) == 0 {
		return all(s.transactions.Add(ctx, id, p, partitions))
	}
	return func(tp storage.TopicPartition) error {
		if err := refused[tp]; err != nil {
			return err
		}
		return kerr.OperationNotAttempted
	}
}

// answerBroker mostly verifies, for a partition's leader, that writes belong to open transactions.
func (s *server) answerBroker(ctx context.Context, c *api.Call, req *kmsg.AddPartitionsToTxnRequest, resp *kmsg.AddPartitionsToTxnResponse) {
	if err := c.Authorize(asBroker, ""); err != nil {
		resp.ErrorCode = api.Code(err)
		return
	}
	// Transactions whose shard is slow share one wait. The others are answered even after it.
	verifying, cancel := context.WithTimeout(ctx, statetopic.LoadWait)
	defer cancel()
	for _, t := range req.Transactions {
		var partitions []storage.TopicPartition
		for _, topic := range t.Topics {
			partitions = txn.AppendPartitions(partitions, topic.Topic, topic.Partitions)
		}
		var result outcome
		if p := (txn.Producer{ID: t.ProducerID, Epoch: t.ProducerEpoch}); t.VerifyOnly {
			result = s.verify(verifying, t.TransactionalID, p)
		} else {
			result = s.add(ctx, t.TransactionalID, p, partitions, func(string) error { return nil })
		}

		answer := kmsg.AddPartitionsToTxnResponseTransaction{TransactionalID: t.TransactionalID}
		for topic, numbers := range txn.ByTopic(partitions) {
			row := kmsg.AddPartitionsToTxnResponseTransactionTopic{Topic: topic}
			for _, n := range numbers {
				err := result(storage.TopicPartition{Topic: topic, Partition: n})
				row.Partitions = append(row.Partitions, kmsg.AddPartitionsToTxnResponseTransactionTopicPartition{Partition: n, ErrorCode: api.Code(err)})
			}
			answer.Topics = append(answer.Topics, row)
		}
		resp.Transactions = append(resp.Transactions, answer)
	}
}

func (s *server) verify(ctx context.Context, id string, p txn.Producer) outcome {
	state, err := s.transactions.Lookup(ctx, id)
	if err == nil {
		err = state.Verify(p)
	}
	if err != nil {
		return all(err)
	}
	return func(tp storage.TopicPartition) error { return gate.WillMark(s.host.Image(), state, tp) }
}
