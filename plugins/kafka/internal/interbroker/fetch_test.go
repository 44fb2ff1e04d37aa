package interbroker

import (
	"errors"
	"maps"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"pgregory.net/rapid"

	"github.com/klamm/klamm/kernel/partition"
	"github.com/klamm/klamm/kernel/refusal"
	"github.com/klamm/klamm/storage"
)

var follower = partition.Reader{Isolation: partition.Follower, Replica: 1, BrokerEpoch: 77}

func at(topic string, number int32, offset storage.Offset) partition.Position {
	return partition.Position{ID: tp(topic, number), TopicID: storage.TopicID{topic[0]}, Offset: offset, MaxBytes: 1 << 20, LeaderEpoch: 5, LastFetchedEpoch: 4}
}

// A leader keeps one fetch session by Kafka's rules. Lock it to look at it or to change it.
type leader struct {
	sync.Mutex
	id, epoch   int32
	offsets     map[partitionKey]int64
	last        kmsg.FetchRequest
	news        []kmsg.FetchResponseTopic
	sessionless bool
	lostReplies int
}

func (l *leader) with(f func()) {
	l.Lock()
	defer l.Unlock()
	f()
}

func (l *leader) answer(_, version int16, body []byte) kmsg.Response {
	l.Lock()
	defer l.Unlock()
	l.last = kmsg.FetchRequest{Version: version}
	req := &l.last
	switch {
	case req.ReadFrom(body) != nil:
		return nil
	case req.SessionEpoch <= openingEpoch:
		l.id, l.epoch, l.offsets = l.id+1, 0, map[partitionKey]int64{}
	case req.SessionID != l.id:
		return &kmsg.FetchResponse{ErrorCode: kerr.FetchSessionIDNotFound.Code}
	case req.SessionEpoch != l.epoch:
		return &kmsg.FetchResponse{ErrorCode: kerr.InvalidFetchSessionEpoch.Code}
	}
	l.epoch++
	for _, topic := range req.Topics {
		for _, p := range topic.Partitions {
			l.offsets[partitionKey{topic.TopicID, p.Partition}] = p.FetchOffset
		}
	}
	for _, topic := range req.ForgottenTopics {
		for _, p := range topic.Partitions {
			delete(l.offsets, partitionKey{topic.TopicID, p})
		}
	}
	switch {
	case l.lostReplies > 0:
		l.lostReplies--
		return nil
	case l.sessionless:
		return &kmsg.FetchResponse{Topics: l.news}
	}
	return &kmsg.FetchResponse{SessionID: l.id, Topics: l.news}
}

// sent lists the partition numbers of the last request.
func (l *leader) sent() (numbers []int32) {
	l.Lock()
	defer l.Unlock()
	for _, topic := range l.last.Topics {
		for _, p := range topic.Partitions {
			numbers = append(numbers, p.Partition)
		}
	}
	return numbers
}

func news(number int32, records string, edit func(*kmsg.FetchResponseTopicPartition)) kmsg.FetchResponseTopic {
	p := kmsg.NewFetchResponseTopicPartition()
	p.Partition, p.RecordBatches, p.LogStartOffset, p.LastStableOffset, p.HighWatermark = number, []byte(records), 1, 2, 3
	if edit != nil {
		edit(&p)
	}
	return kmsg.FetchResponseTopic{TopicID: storage.TopicID{'a'}, Partitions: []kmsg.FetchResponseTopicPartition{p}}
}

func follow(t testing.TB, l *leader, positions ...partition.Position) partition.FetchSession {
	s := listen(t, answerer(l.answer).serve).NewFetchSession(follower)
	for _, p := range positions {
		s.Want(p)
	}
	return s
}

func fetch(t testing.TB, s partition.FetchSession) []partition.Fetched {
	t.Helper()
	fetched, err := s.Fetch(t.Context(), partition.Limits{MinBytes: 1, MaxBytes: 1 << 40, MaxWait: time.Millisecond})
	must(t, err)
	return fetched
}

func TestFetchSpeaksAsAKafkaFollower(t *testing.T) {
	l := &leader{news: []kmsg.FetchResponseTopic{
		news(0, "records", nil),
		news(1, "", func(p *kmsg.FetchResponseTopicPartition) { p.DivergingEpoch.Epoch, p.DivergingEpoch.EndOffset = 0, 0 }),
		news(2, "", func(p *kmsg.FetchResponseTopicPartition) { p.ErrorCode = kerr.OffsetOutOfRange.Code }),
		news(9, "not asked for", nil),
	}}
	s := follow(t, l, at("a", 0, 10), at("a", 1, 0), at("a", 2, 0))
	fetched := fetch(t, s)
	wantEqual(t, fetched[:2], []partition.Fetched{
		{ID: tp("a", 0), LogStart: 1, LastStable: 2, HighWatermark: 3, Records: storage.RegionOf([]byte("records"))},
		{ID: tp("a", 1), LogStart: 1, LastStable: 2, HighWatermark: 3, Records: storage.RegionOf([]byte{}), Diverging: &storage.EpochEnd{}},
	})
	if len(fetched) != 3 || !errors.Is(fetched[2].Err, storage.ErrOutOfRange) || fetched[2].HighWatermark != storage.NoOffset {
		t.Fatalf("got %+v", fetched[2:])
	}
	l.with(func() {
		req, p := l.last, l.last.Topics[0].Partitions[0]
		wantEqual(t, []int32{int32(req.Version), req.ReplicaState.ID, int32(req.ReplicaState.Epoch), req.MaxWaitMillis, req.MinBytes, req.MaxBytes},
			[]int32{17, 1, 77, 1, 1, 1<<31 - 1})
		wantEqual(t, []int32{int32(p.FetchOffset), p.CurrentLeaderEpoch, p.LastFetchedEpoch, p.PartitionMaxBytes}, []int32{10, 5, 4, 1 << 20})
	})
	s.Close()
	l.with(func() { wantEqual(t, []int32{l.last.SessionID, l.last.SessionEpoch}, []int32{1, closingEpoch}) })
}

func TestOnlyChangedPositionsAreSent(t *testing.T) {
	l := new(leader)
	s := follow(t, l, at("a", 2, 0), at("b", 0, 0), at("a", 1, 0))
	fetch(t, s)
	wantEqual(t, l.sent(), []int32{2, 0, 1})
	s.Want(at("a", 2, 0))
	s.Want(at("a", 1, 8))
	fetch(t, s)
	wantEqual(t, l.sent(), []int32{1})
	fetch(t, s)
	wantEqual(t, l.sent(), []int32(nil))
}

func TestPartitionsTakeTurnsWithoutASession(t *testing.T) {
	l := &leader{sessionless: true, news: []kmsg.FetchResponseTopic{news(0, "records", nil)}}
	s := follow(t, l, at("a", 0, 0), at("a", 1, 0))
	fetch(t, s)
	fetch(t, s)
	wantEqual(t, l.sent(), []int32{1, 0})
}

func TestLeaderAlwaysHoldsTheFollowersPositions(t *testing.T) {
	l := new(leader)
	c := listen(t, answerer(l.answer).serve)
	rapid.Check(t, func(t *rapid.T) {
		s, wanted := c.NewFetchSession(follower), map[storage.TopicPartition]partition.Position{}
		draw := func(t *rapid.T) partition.Position {
			p := at(rapid.SampledFrom([]string{"a", "b"}).Draw(t, "topic"), rapid.Int32Range(0, 2).Draw(t, "partition"), 0)
			p.Offset, p.TopicID[1] = storage.Offset(rapid.IntRange(0, 2).Draw(t, "offset")), rapid.ByteMax(1).Draw(t, "generation")
			return p
		}
		t.Repeat(map[string]func(*rapid.T){
			"want":   func(t *rapid.T) { p := draw(t); s.Want(p); wanted[p.ID] = p },
			"forget": func(t *rapid.T) { p := draw(t); s.Forget(p.ID); delete(wanted, p.ID) },
			"mishap": func(t *rapid.T) {
				l.with(rapid.SampledFrom([]func(){
					func() { l.id++ }, func() { l.lostReplies = 1 }, func() { l.lostReplies = 3 }, func() { l.sessionless = !l.sessionless },
				}).Draw(t, "mishap"))
			},
			"fetch": func(t *rapid.T) {
				l.Lock()
				mayFail := l.lostReplies > 0
				l.Unlock()
				if _, err := s.Fetch(t.Context(), partition.Limits{}); err != nil || len(wanted) == 0 {
					if err != nil && !mayFail {
						t.Fatal(err)
					}
					return
				}
				want := map[partitionKey]int64{}
				for _, p := range wanted {
					want[partitionKey{p.TopicID, p.ID.Partition}] = int64(p.Offset)
				}
				l.with(func() {
					if !maps.Equal(l.offsets, want) {
						t.Fatalf("the leader holds %v, want %v", l.offsets, want)
					}
				})
			},
		})
	})
}

func TestListOffsetAsksAsAReplicaAndSparesFetchedRecords(t *testing.T) {
	l := &leader{news: []kmsg.FetchResponseTopic{news(0, "records", nil)}}
	c := listen(t, answerer(func(key, version int16, body []byte) kmsg.Response {
		req := kmsg.ListOffsetsRequest{Version: version}
		if key != req.Key() || req.ReadFrom(body) != nil {
			return l.answer(key, version, body)
		}
		asked, answer := req.Topics[0].Partitions[0], kmsg.ListOffsetsResponseTopicPartition{Offset: 42}
		if req.ReplicaID != 1 || asked.CurrentLeaderEpoch != 5 || asked.Timestamp != partition.Earliest {
			answer.ErrorCode = kerr.FencedLeaderEpoch.Code
		}
		return &kmsg.ListOffsetsResponse{Topics: []kmsg.ListOffsetsResponseTopic{{
			Topic: string(slices.Repeat([]byte{'a'}, 200)), Partitions: []kmsg.ListOffsetsResponseTopicPartition{answer},
		}}}
	}).serve)
	s := c.NewFetchSession(follower)
	s.Want(at("a", 0, 0))
	records, err := fetch(t, s)[0].Records.Bytes()
	must(t, err)
	offset, err := c.ListOffset(t.Context(), follower, tp("a", 0), 5, partition.Earliest)
	wantEqual(t, []any{offset, err, string(records)}, []any{storage.Offset(42), nil, "records"})
	_, err = c.ListOffset(t.Context(), follower, tp("a", 0), 4, partition.Earliest)
	wantAll(t, []error{err}, refusal.FencedLeaderEpoch)
}
