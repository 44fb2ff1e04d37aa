//go:build interop

package differential

import (
	"fmt"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// The timestamps of ListOffsets that are not times.
const latest, earliest, maxTimestamp, earliestLocal, latestTiered = -1, -2, -3, -4, -5

// fetch reads partition 0, 1 and so on at the given offsets, without waiting.
func (s *session) fetch(topic string, offsets ...int64) *kmsg.FetchRequest {
	request := kmsg.NewPtrFetchRequest()
	request.Topics = []kmsg.FetchRequestTopic{{Topic: topic, TopicID: s.id(topic)}}
	for i, offset := range offsets {
		partition := kmsg.NewFetchRequestTopicPartition()
		partition.Partition, partition.FetchOffset, partition.PartitionMaxBytes = int32(i), offset, 1<<20
		request.Topics[0].Partitions = append(request.Topics[0].Partitions, partition)
	}
	return request
}

// threeBatches returns a topic that holds offsets [0,1] [2,3] [4,5], whose middle batch has the latest time.
func (s *session) threeBatches() string {
	topic := s.topic("t", 1, forever)
	s.write(topic, newBatch("a", "b"), newBatch("c", "d").at(longAgo+2000).codec(1), newBatch("e", "f").at(longAgo+1000))
	return topic
}

func fetchStories() []story {
	return []story{
		{api: kmsg.Fetch, name: "offsets", tell: func(s *session) {
			topic := s.threeBatches()
			for _, offset := range []int64{0, 3, 6, 7, -1, -5} {
				s.ask(fmt.Sprint("at ", offset), s.fetch(topic, offset))
			}
			committed := s.fetch(topic, 4)
			committed.IsolationLevel = 1
			s.ask("read committed", committed)
			s.must(deleteRecords(topic, 0, 3))
			s.ask("below the start", s.fetch(topic, 2))
			s.ask("at a start inside a batch", s.fetch(topic, 3))
		}},
		{api: kmsg.Fetch, name: "bad addresses", tell: func(s *session) {
			topic := s.threeBatches()
			s.ask("unknown topic", s.fetch(s.name("missing"), 0))
			s.ask("unknown partition", s.fetch(topic, 6, 0))
			s.ask("nothing", kmsg.NewPtrFetchRequest())
			request := s.fetch(topic, 4)
			partition := &request.Topics[0].Partitions[0]
			for _, partition.CurrentLeaderEpoch = range []int32{5, 0} {
				s.ask(fmt.Sprint("leader epoch ", partition.CurrentLeaderEpoch), request)
			}
			partition.LastFetchedEpoch, partition.FetchOffset = 0, 9
			s.ask("diverged", request)
		}},
		{api: kmsg.Fetch, name: "size limits", tell: fetchWithinLimits},
		{api: kmsg.Fetch, name: "zstd", tell: func(s *session) {
			topic := s.topic("t", 1, forever, "compression.type=zstd")
			s.write(topic, newBatch("a").codec(4))
			s.ask("fetch", s.fetch(topic, 0))
		}},
		{api: kmsg.Fetch, name: "long poll", newestOnly: true, tell: func(s *session) {
			topic := s.topic("t", 1, forever)
			request := s.fetch(topic, 0)
			request.MinBytes, request.MaxWaitMillis = 1, 100
			s.ask("idle", request)
			request.MinBytes, request.MaxWaitMillis = 100, 60_000
			finish := s.aside("woken once it has its bytes", request)
			s.write(topic, newBatch("a"), newBatch("b"))
			finish()
			request.Topics[0].Partitions[0].FetchOffset = 9
			s.ask("an error does not wait", request)
		}},
		{api: kmsg.Fetch, name: "sessions", from: 7, tell: fetchInASession},
	}
}

func fetchWithinLimits(s *session) {
	topic, kilobyte := s.topic("t", 3, forever), newBatch(strings.Repeat("x", 930))
	for partition := range int32(3) {
		request := s.produce(topic, kilobyte.bytes())
		request.Topics[0].Partitions[0].Partition = partition
		s.must(request)
		s.must(request)
	}
	for _, limit := range []struct{ total, partition int32 }{{0, 5000}, {10, 5000}, {3000, 5000}, {9000, 0}, {9000, 10}, {9000, 1500}} {
		request := s.fetch(topic, 0, 0, 0)
		request.MaxBytes = limit.total
		for i := range request.Topics[0].Partitions {
			request.Topics[0].Partitions[i].PartitionMaxBytes = limit.partition
		}
		s.ask(fmt.Sprintf("%d in all, %d each", limit.total, limit.partition), request)
	}
}

func fetchInASession(s *session) {
	topic := s.topic("t", 2, forever)
	s.write(topic, newBatch("a"))
	var id int32
	ask := func(label string, epoch int32, request *kmsg.FetchRequest) {
		request.SessionID, request.SessionEpoch = id, epoch
		if response := s.ask(label, request).(*kmsg.FetchResponse); response.SessionID != 0 {
			id, response.SessionID = response.SessionID, 1
		}
	}
	ask("open", 0, s.fetch(topic, 0, 0))
	ask("moved on", 1, s.fetch(topic, 1))
	s.write(topic, newBatch("b"))
	ask("news", 2, kmsg.NewPtrFetchRequest())
	ask("wrong epoch", 9, kmsg.NewPtrFetchRequest())
	forget := kmsg.NewPtrFetchRequest()
	forget.ForgottenTopics = []kmsg.FetchRequestForgottenTopic{{Topic: topic, TopicID: s.id(topic), Partitions: []int32{0}}}
	ask("forget", 3, forget)
	ask("close", -1, s.fetch(topic, 1))
	ask("closed", 4, kmsg.NewPtrFetchRequest())
}

func listOffsets(topic string, partition int32, timestamp int64) *kmsg.ListOffsetsRequest {
	return &kmsg.ListOffsetsRequest{ReplicaID: -1, TimeoutMillis: 20_000, Topics: []kmsg.ListOffsetsRequestTopic{{
		Topic:      topic,
		Partitions: []kmsg.ListOffsetsRequestTopicPartition{{Partition: partition, CurrentLeaderEpoch: -1, Timestamp: timestamp}},
	}}}
}

func deleteRecords(topic string, partition int32, before int64) *kmsg.DeleteRecordsRequest {
	return &kmsg.DeleteRecordsRequest{TimeoutMillis: 20_000, Topics: []kmsg.DeleteRecordsRequestTopic{
		{Topic: topic, Partitions: []kmsg.DeleteRecordsRequestTopicPartition{{Partition: partition, Offset: before}}},
	}}
}

func offsetStories() []story {
	return []story{
		{api: kmsg.ListOffsets, name: "by time", tell: func(s *session) {
			topic, empty := s.threeBatches(), s.topic("empty", 1)
			for _, at := range []int64{latest, earliest, maxTimestamp, earliestLocal, latestTiered, -99, 0, longAgo + 5, longAgo + 1000, longAgo + 2010, longAgo + 2011} {
				s.ask(fmt.Sprint("at ", at), listOffsets(topic, 0, at))
				s.ask(fmt.Sprint("empty at ", at), listOffsets(empty, 0, at))
			}
			s.must(deleteRecords(topic, 0, 3))
			s.ask("the start after a deletion", listOffsets(topic, 0, earliest))
			s.ask("a deleted time", listOffsets(topic, 0, 0))
		}},
		{api: kmsg.ListOffsets, name: "bad addresses", tell: func(s *session) {
			topic := s.threeBatches()
			s.ask("unknown topic", listOffsets(s.name("missing"), 0, latest))
			s.ask("unknown partition", listOffsets(topic, 1, latest))
			request := listOffsets(topic, 0, latest)
			request.IsolationLevel = 1
			s.ask("read committed", request)
			request.Topics[0].Partitions[0].CurrentLeaderEpoch = 5
			s.ask("newer leader epoch", request)
			request = listOffsets(topic, 0, latest)
			request.Topics[0].Partitions = append(request.Topics[0].Partitions, request.Topics[0].Partitions...)
			s.ask("a partition twice", request)
		}},
		{api: kmsg.OffsetForLeaderEpoch, name: "epochs", tell: func(s *session) {
			topic := s.threeBatches()
			ask := func(label, topic string, current, epoch int32) {
				s.ask(label, &kmsg.OffsetForLeaderEpochRequest{ReplicaID: -1, Topics: []kmsg.OffsetForLeaderEpochRequestTopic{
					{Topic: topic, Partitions: []kmsg.OffsetForLeaderEpochRequestTopicPartition{{CurrentLeaderEpoch: current, LeaderEpoch: epoch}}},
				}})
			}
			ask("current", topic, 0, 0)
			ask("future", topic, -1, 3)
			ask("none", topic, -1, -1)
			ask("newer leader", topic, 4, 0)
			ask("empty", s.topic("empty", 1), 0, 0)
			ask("unknown topic", s.name("missing"), -1, 0)
		}},
		{api: kmsg.DeleteRecords, name: "offsets", tell: func(s *session) {
			topic := s.threeBatches()
			for _, before := range []int64{0, 3, 1, 7, -2, -1} {
				s.ask(fmt.Sprint("before ", before), deleteRecords(topic, 0, before))
			}
			s.ask("the next write", s.produce(topic, newBatch("g").bytes()))
			s.ask("unknown partition", deleteRecords(topic, 1, 0))
			s.ask("unknown topic", deleteRecords(s.name("missing"), 0, 0))
			s.ask("compacted", deleteRecords(s.topic("c", 1, "cleanup.policy=compact"), 0, 0))
			s.group("g")
			s.ask("internal topic", deleteRecords("__consumer_offsets", 0, 0))
		}},
	}
}
