package interbroker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/kernel/partition"
	"github.com/klamm/klamm/plugins/kafka/api"
	"github.com/klamm/klamm/storage"
)

const (
	// maxFetchReplyBytes can't follow from a fetch's limits, which its first batch may exceed.
	maxFetchReplyBytes = 1 << 30

	// A request at openingEpoch lists every position and replaces the leader's session, if it has
	// one. A request at closingEpoch only ends it.
	openingEpoch = 0
	closingEpoch = -1
	closeTimeout = 100 * time.Millisecond
)

type position struct {
	partition.Position
	turn    uint64 // Orders an opening request. It rises whenever the partition yields records.
	changed bool   // Whether it is in the session's list of changes.
}

func (p *position) key() partitionKey { return partitionKey{p.TopicID, p.ID.Partition} }

// A fetchSession is the follower's half of an incremental fetch session (KIP-227): after the opening
// request, it sends only the positions that moved and the leader only the partitions with news.
type fetchSession struct {
	conn   *conn
	reader partition.Reader

	id, epoch int32
	byName    map[storage.TopicPartition]*position
	byKey     map[partitionKey]*position
	changes   []*position
	forgotten map[storage.TopicPartition]storage.TopicID // Since the last request.
	turns     uint64

	request  kmsg.FetchRequest
	response kmsg.FetchResponse
	buffer   replyBuffer
	fetched  []partition.Fetched
}

// NewFetchSession's positions must have topic ids.
func (c *conn) NewFetchSession(r partition.Reader) partition.FetchSession {
	return &fetchSession{
		conn:      c,
		reader:    r,
		byName:    make(map[storage.TopicPartition]*position),
		byKey:     make(map[partitionKey]*position),
		forgotten: make(map[storage.TopicPartition]storage.TopicID),
	}
}

func (s *fetchSession) Want(want partition.Position) {
	p := s.byName[want.ID]
	if p != nil && p.Position == want {
		return
	}
	if p == nil || p.TopicID != want.TopicID {
		s.Forget(want.ID)
		if _, ok := s.forgotten[want.ID]; ok {
			s.epoch = openingEpoch // One request can't both drop a partition and add it anew.
		}
		s.turns++
		p = &position{Position: want, turn: s.turns}
		s.byName[want.ID], s.byKey[p.key()] = p, p
	}
	p.Position = want
	if !p.changed {
		p.changed = true
		s.changes = append(s.changes, p)
	}
}

func (s *fetchSession) Forget(tp storage.TopicPartition) {
	if p := s.byName[tp]; p != nil {
		delete(s.byName, tp)
		delete(s.byKey, p.key())
		p.changed = false
		s.forgotten[tp] = p.TopicID
	}
}

func (s *fetchSession) Fetch(ctx context.Context, limits partition.Limits) ([]partition.Fetched, error) {
	if len(s.byName) == 0 {
		// A leader would answer at once, and the caller would spin.
		select {
		case <-time.After(limits.MaxWait):
			return nil, nil
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	err := s.exchange(ctx, limits)
	if errors.Is(err, kerr.FetchSessionIDNotFound) || errors.Is(err, kerr.InvalidFetchSessionEpoch) || errors.Is(err, kerr.FetchSessionTopicIDError) {
		err = s.exchange(ctx, limits)
	}
	if err != nil {
		return nil, err
	}
	s.fetched = s.fetched[:0]
	for _, topic := range s.response.Topics {
		for i := range topic.Partitions {
			news := &topic.Partitions[i]
			if p := s.byKey[partitionKey{topic.TopicID, news.Partition}]; p != nil {
				s.fetched = append(s.fetched, decodeFetched(p.ID, news))
				if len(news.RecordBatches) > 0 {
					s.turns++
					p.turn = s.turns
				}
			}
		}
	}
	return s.fetched, nil
}

func (s *fetchSession) exchange(ctx context.Context, limits partition.Limits) error {
	s.prepare(limits)
	s.addChanges()
	// Unless a good reply comes, there is no knowing what the leader's half holds.
	epoch := s.epoch
	s.epoch = openingEpoch
	if err := s.send(ctx, limits.MaxWait+s.conn.replicaTimeout); err != nil {
		return err
	}
	if code := s.response.ErrorCode; code != 0 {
		if code == kerr.FetchSessionIDNotFound.Code {
			s.id = 0
		}
		return fmt.Errorf("fetch from broker %d: %w", s.conn.to.ID, api.Error(code))
	}
	// A leader with no room for a session answers with id 0, and then every request opens anew.
	if s.id = s.response.SessionID; s.id != 0 {
		s.epoch = epoch%math.MaxInt32 + 1
	}
	return nil
}

func (s *fetchSession) prepare(limits partition.Limits) {
	topics := s.request.Topics[:0]
	s.request = kmsg.NewFetchRequest()
	s.request.Version, s.request.Topics = fetchVersion, topics
	s.request.ReplicaState.ID, s.request.ReplicaState.Epoch = int32(s.reader.Replica), int64(s.reader.BrokerEpoch)
	s.request.SessionID, s.request.SessionEpoch = s.id, s.epoch
	s.request.MaxWaitMillis = clampInt32(limits.MaxWait.Milliseconds())
	s.request.MinBytes, s.request.MaxBytes = clampInt32(limits.MinBytes), clampInt32(limits.MaxBytes)
}

// addChanges puts into the request what the leader doesn't know yet.
func (s *fetchSession) addChanges() {
	opening := s.epoch == openingEpoch
	if opening {
		s.changes = slices.AppendSeq(s.changes[:0], maps.Values(s.byName))
		slices.SortFunc(s.changes, func(a, b *position) int { return cmp.Compare(a.turn, b.turn) })
		clear(s.forgotten)
	}
	for _, p := range s.changes {
		if opening || p.changed {
			s.addPosition(p)
		}
		p.changed = false
	}
	s.changes = s.changes[:0]

	for _, tps := range byTopic(slices.Collect(maps.Keys(s.forgotten)), func(tp storage.TopicPartition) storage.TopicID { return s.forgotten[tp] }) {
		topic := kmsg.FetchRequestForgottenTopic{TopicID: s.forgotten[tps[0]]}
		for _, tp := range tps {
			topic.Partitions = append(topic.Partitions, tp.Partition)
		}
		s.request.ForgottenTopics = append(s.request.ForgottenTopics, topic)
	}
	clear(s.forgotten)
}

// addPosition names a topic again rather than change the order, which decides who gets the bytes.
func (s *fetchSession) addPosition(p *position) {
	topics := s.request.Topics
	if n := len(topics); n == 0 || topics[n-1].TopicID != p.TopicID {
		topics = slices.Grow(topics, 1)[:n+1]
		topics[n].TopicID, topics[n].Partitions = p.TopicID, topics[n].Partitions[:0]
	}
	row := kmsg.NewFetchRequestTopicPartition()
	row.Partition, row.PartitionMaxBytes = p.ID.Partition, clampInt32(p.MaxBytes)
	row.FetchOffset, row.LogStartOffset = int64(p.Offset), int64(p.LogStart)
	row.CurrentLeaderEpoch, row.LastFetchedEpoch = int32(p.LeaderEpoch), int32(p.LastFetchedEpoch)
	last := &topics[len(topics)-1]
	last.Partitions = append(last.Partitions, row)
	s.request.Topics = topics
}

func (s *fetchSession) send(ctx context.Context, timeout time.Duration) error {
	// Rows left from a longer reply would keep a buffer alive that has since been replaced.
	clear(s.fetched)
	clear(s.response.Topics)
	return s.conn.do(ctx, exchange{request: &s.request, response: &s.response, timeout: timeout, maxBytes: maxFetchReplyBytes, buffer: &s.buffer})
}

// Close frees the leader's half if that is quick. If not, the leader evicts it in time.
func (s *fetchSession) Close() {
	if s.id != 0 && s.conn.socket != nil {
		s.epoch = closingEpoch
		s.prepare(partition.Limits{})
		_ = s.send(context.Background(), closeTimeout)
	}
	s.id, s.epoch = 0, openingEpoch
}

func decodeFetched(tp storage.TopicPartition, news *kmsg.FetchResponseTopicPartition) partition.Fetched {
	if news.ErrorCode != 0 {
		return partition.Fetched{
			ID: tp, Err: api.Error(news.ErrorCode),
			LogStart: storage.NoOffset, LastStable: storage.NoOffset, HighWatermark: storage.NoOffset,
		}
	}
	fetched := partition.Fetched{
		ID:            tp,
		LogStart:      storage.Offset(news.LogStartOffset),
		LastStable:    storage.Offset(news.LastStableOffset),
		HighWatermark: storage.Offset(news.HighWatermark),
		Records:       storage.RegionOf(news.RecordBatches),
	}
	if d := news.DivergingEpoch; d.EndOffset >= 0 {
		fetched.Diverging = &storage.EpochEnd{Epoch: storage.LeaderEpoch(d.Epoch), End: storage.Offset(d.EndOffset)}
	}
	return fetched
}

func clampInt32[N int | int64](n N) int32 { return int32(min(max(n, 0), math.MaxInt32)) }

func (c *conn) ListOffset(
	ctx context.Context, r partition.Reader, tp storage.TopicPartition, epoch storage.LeaderEpoch, timestamp int64,
) (storage.Offset, error) {
	req := &kmsg.ListOffsetsRequest{Version: listOffsetsVersion, ReplicaID: int32(r.Replica), Topics: []kmsg.ListOffsetsRequestTopic{{
		Topic:      tp.Topic,
		Partitions: []kmsg.ListOffsetsRequestTopicPartition{{Partition: tp.Partition, CurrentLeaderEpoch: int32(epoch), Timestamp: timestamp}},
	}}}
	resp := kmsg.NewPtrListOffsetsResponse()
	x := exchange{request: req, response: resp, timeout: c.replicaTimeout, maxBytes: maxControlBytes, buffer: new(replyBuffer)}
	if err := c.do(ctx, x); err != nil {
		return storage.NoOffset, err
	}
	err := errUnanswered
	if len(resp.Topics) == 1 && len(resp.Topics[0].Partitions) == 1 {
		answer := resp.Topics[0].Partitions[0]
		if err = api.Error(answer.ErrorCode); err == nil {
			return storage.Offset(answer.Offset), nil
		}
	}
	return storage.NoOffset, fmt.Errorf("list an offset of %s on broker %d: %w", tp, c.to.ID, err)
}
