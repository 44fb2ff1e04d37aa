package transactions

import (
	"context"
	"maps"
	"regexp"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/plugins/internal/statetopic"
	"github.com/klamm/klamm/plugins/kafka/api"
	"github.com/klamm/klamm/plugins/transactions/internal/txn"
	"github.com/klamm/klamm/storage"
)

// maxPatternBytes bounds the pattern of ListTransactions, and so the work of matching it.
const maxPatternBytes = 1024

// describeTransactions answers once for an id that is named twice, so a small request can't have a huge reply.
func (s *server) describeTransactions(ctx context.Context, c *api.Call, req *kmsg.DescribeTransactionsRequest, resp *kmsg.DescribeTransactionsResponse) {
	ctx, cancel := context.WithTimeout(ctx, statetopic.LoadWait)
	defer cancel()
	seen := map[string]bool{}
	for _, id := range req.TransactionalIDs {
		if !seen[id] {
			seen[id] = true
			row := kmsg.DescribeTransactionsResponseTransactionState{TransactionalID: id}
			row.ErrorCode = api.Code(s.describe(ctx, c, &row))
			resp.TransactionStates = append(resp.TransactionStates, row)
		}
	}
}

func (s *server) describe(ctx context.Context, c *api.Call, row *kmsg.DescribeTransactionsResponseTransactionState) error {
	if err := c.Authorize(describeTransaction, row.TransactionalID); err != nil {
		return err
	}
	t, err := s.transactions.Lookup(ctx, row.TransactionalID)
	if err != nil {
		return err
	}
	if !t.Known() {
		return kerr.TransactionalIDNotFound
	}
	row.State, row.TimeoutMillis, row.StartTimestamp = t.State.String(), int32(t.Timeout.Milliseconds()), t.StartedMillis
	row.ProducerID, row.ProducerEpoch = t.Producer.ID, t.Producer.Epoch
	for topic, numbers := range txn.ByTopic(t.Partitions) {
		if c.Allows(describeTopic, topic) {
			row.Topics = append(row.Topics, kmsg.DescribeTransactionsResponseTransactionStateTopic{Topic: topic, Partitions: numbers})
		}
	}
	return nil
}

func (s *server) listTransactions(ctx context.Context, c *api.Call, req *kmsg.ListTransactionsRequest, resp *kmsg.ListTransactionsResponse) {
	named, err := wholeMatch(req.TransactionalIDPattern)
	if err != nil {
		resp.ErrorCode = api.Code(err)
		return
	}
	states, producers, now := setOf(req.StateFilters), setOf(req.ProducerIDFilters), s.host.Now().UnixMilli()
	for _, name := range slices.Sorted(maps.Keys(states)) {
		if !slices.Contains(kmsg.TransactionStateStrings(), name) {
			resp.UnknownStateFilters = append(resp.UnknownStateFilters, name)
		}
	}
	found, err := s.transactions.List(ctx, func(t txn.Txn) bool {
		return (len(states) == 0 || states[t.State.String()]) && (len(producers) == 0 || producers[t.Producer.ID]) &&
			(req.DurationFilterMillis < 0 || now-t.StartedMillis > req.DurationFilterMillis)
	})
	resp.ErrorCode = api.Code(err)
	for _, id := range slices.Sorted(maps.Keys(found)) {
		if t := found[id]; c.Allows(describeTransaction, id) && named(id) {
			resp.TransactionStates = append(resp.TransactionStates,
				kmsg.ListTransactionsResponseTransactionState{TransactionalID: id, ProducerID: t.Producer.ID, TransactionState: t.State.String()})
		}
	}
}

// wholeMatch returns a test for the texts that a pattern matches from end to end. Without a pattern, all pass.
func wholeMatch(pattern *string) (func(string) bool, error) {
	if pattern == nil || *pattern == "" {
		return func(string) bool { return true }, nil
	}
	if len(*pattern) > maxPatternBytes {
		return nil, kerr.InvalidRegularExpression
	}
	re, err := regexp.Compile(*pattern)
	if err != nil {
		return nil, kerr.InvalidRegularExpression
	}
	re.Longest()
	return func(text string) bool { return slices.Equal(re.FindStringIndex(text), []int{0, len(text)}) }, nil
}

func setOf[T comparable](items []T) map[T]bool {
	set := make(map[T]bool, len(items))
	for _, item := range items {
		set[item] = true
	}
	return set
}

// describeProducers answers once for a partition that is named twice.
func (s *server) describeProducers(c *api.Call, req *kmsg.DescribeProducersRequest, resp *kmsg.DescribeProducersResponse) api.Completion {
	seen := map[storage.TopicPartition]bool{}
	for _, t := range req.Topics {
		refused := kernel.CheckTopicName(t.Topic)
		if refused == nil {
			refused = c.Authorize(readTopic, t.Topic)
		}
		topic := kmsg.DescribeProducersResponseTopic{Topic: t.Topic}
		for _, tp := range txn.AppendPartitions(nil, t.Topic, t.Partitions) {
			if seen[tp] {
				continue
			}
			seen[tp] = true
			row, err := kmsg.DescribeProducersResponseTopicPartition{Partition: tp.Partition}, refused
			if err == nil {
				row.ActiveProducers, err = s.producersOf(tp)
			}
			row.ErrorCode, row.ErrorMessage = api.Explain(err)
			topic.Partitions = append(topic.Partitions, row)
		}
		resp.Topics = append(resp.Topics, topic)
	}
	return nil
}

func (s *server) producersOf(tp storage.TopicPartition) (rows []kmsg.DescribeProducersResponseTopicPartitionActiveProducer, err error) {
	producers, err := s.host.Partitions().Producers(tp)
	if err != nil {
		return nil, err
	}
	for _, p := range producers {
		rows = append(rows, kmsg.DescribeProducersResponseTopicPartitionActiveProducer{
			ProducerID: p.ID, ProducerEpoch: int32(p.Epoch), LastSequence: p.LastSequence, LastTimestamp: p.LastTimestamp,
			CoordinatorEpoch: p.CoordinatorEpoch, CurrentTxnStartOffset: int64(p.TxnStart),
		})
	}
	return rows, nil
}
