//go:build interop

package differential

import (
	"fmt"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func newTopic(name string, partitions int32, configs ...string) kmsg.CreateTopicsRequestTopic {
	topic := kmsg.CreateTopicsRequestTopic{Topic: name, NumPartitions: partitions, ReplicationFactor: 1}
	for _, config := range configs {
		key, value := splitConfig(config)
		topic.Configs = append(topic.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: key, Value: value})
	}
	return topic
}

func placedTopic(name string, replicas map[int32][]int32) kmsg.CreateTopicsRequestTopic {
	topic := kmsg.CreateTopicsRequestTopic{Topic: name, NumPartitions: -1, ReplicationFactor: -1}
	for partition := range int32(10) {
		if list, ok := replicas[partition]; ok {
			topic.ReplicaAssignment = append(topic.ReplicaAssignment, kmsg.CreateTopicsRequestTopicReplicaAssignment{Partition: partition, Replicas: list})
		}
	}
	return topic
}

func createTopics(topics ...kmsg.CreateTopicsRequestTopic) *kmsg.CreateTopicsRequest {
	return &kmsg.CreateTopicsRequest{TimeoutMillis: 20_000, Topics: topics}
}

func deleteTopics(names ...string) *kmsg.DeleteTopicsRequest {
	request := &kmsg.DeleteTopicsRequest{TimeoutMillis: 20_000, TopicNames: names}
	for _, name := range names {
		request.Topics = append(request.Topics, kmsg.DeleteTopicsRequestTopic{Topic: &name})
	}
	return request
}

func topicStories() []story {
	return []story{
		{api: kmsg.CreateTopics, name: "good topics", tell: func(s *session) {
			s.ask("plain", createTopics(newTopic(s.name("t"), 2, "retention.ms=1000")))
			s.ask("again", createTopics(newTopic(s.name("t"), 2)))
			s.ask("defaults", createTopics(placedTopic(s.name("defaults"), nil)))
			s.ask("placed", createTopics(placedTopic(s.name("placed"), map[int32][]int32{0: {1}, 1: {1}})))
			s.ask("249 characters", createTopics(newTopic(s.prefix+strings.Repeat("x", 249-len(s.prefix)), 1)))
			dry := createTopics(newTopic(s.name("dry"), 1))
			dry.ValidateOnly = true
			s.ask("validate only", dry)
			s.settle()
			s.ask("created", metadata(s.name("t"), s.name("defaults"), s.name("placed"), s.name("dry")))
		}},
		{api: kmsg.CreateTopics, name: "bad topics", tell: createBadTopics},
		{api: kmsg.DeleteTopics, name: "by name", tell: func(s *session) {
			topic := s.topic("t", 1, "retention.ms=-1")
			s.write(topic, newBatch("a"))
			s.ask("twice in one request", deleteTopics(topic, topic))
			s.ask("known and unknown", deleteTopics(topic, s.name("missing")))
			s.settle()
			s.ask("gone", metadata(topic))
			s.ask("a fetch from it", s.fetch(topic, 0))
			s.ask("again", deleteTopics(topic))
			s.topic("t", 1)
			s.ask("empty when made anew", listOffsets(topic, 0, latest))
			s.ask("without its old config", describeConfigs(kmsg.ConfigResourceTypeTopic, topic, "retention.ms"))
		}},
		{api: kmsg.DeleteTopics, name: "by id", from: 6, tell: func(s *session) {
			topic := s.topic("t", 1)
			ask := func(label string, name *string, id [16]byte) {
				s.ask(label, &kmsg.DeleteTopicsRequest{TimeoutMillis: 20_000, Topics: []kmsg.DeleteTopicsRequestTopic{{Topic: name, TopicID: id}}})
			}
			ask("name and id", &topic, s.id(topic))
			ask("neither", nil, [16]byte{})
			ask("unknown", nil, s.id("missing"))
			ask("known", nil, s.id(topic))
		}},
		{api: kmsg.CreatePartitions, name: "growth", tell: growTopic},
		{api: kmsg.ElectLeaders, name: "nothing to elect", tell: func(s *session) {
			request := &kmsg.ElectLeadersRequest{TimeoutMillis: 20_000, Topics: []kmsg.ElectLeadersRequestTopic{
				{Topic: s.topic("t", 1), Partitions: []int32{0, 5}}, {Topic: s.name("missing"), Partitions: []int32{0}},
			}}
			for _, request.ElectionType = range []int8{0, 1} {
				s.ask(fmt.Sprint("type ", request.ElectionType), request)
			}
		}},
		{api: kmsg.AlterPartitionAssignments, name: "bad moves", tell: func(s *session) {
			topic := s.topic("t", 1)
			ask := func(label, topic string, partition int32, replicas []int32) {
				request := kmsg.NewPtrAlterPartitionAssignmentsRequest()
				request.Topics = []kmsg.AlterPartitionAssignmentsRequestTopic{
					{Topic: topic, Partitions: []kmsg.AlterPartitionAssignmentsRequestTopicPartition{{Partition: partition, Replicas: replicas}}},
				}
				s.ask(label, request)
			}
			ask("in place", topic, 0, []int32{1})
			ask("cancel", topic, 0, nil)
			ask("no replica", topic, 0, []int32{})
			ask("a replica twice", topic, 0, []int32{1, 1})
			ask("unknown broker", topic, 0, []int32{1, 9})
			ask("negative broker", topic, 0, []int32{-1})
			ask("unknown partition", topic, 4, []int32{1})
			ask("unknown topic", s.name("missing"), 0, []int32{1})
		}},
		{api: kmsg.ListPartitionReassignments, name: "none", tell: func(s *session) {
			request := kmsg.NewPtrListPartitionReassignmentsRequest()
			s.ask("all", request)
			request.Topics = []kmsg.ListPartitionReassignmentsRequestTopic{
				{Topic: s.topic("t", 1), Partitions: []int32{0}}, {Topic: s.name("missing"), Partitions: []int32{0}},
			}
			s.ask("named", request)
		}},
	}
}

func createBadTopics(s *session) {
	name := s.name("t")
	try := func(label string, topics ...kmsg.CreateTopicsRequestTopic) { s.ask(label, createTopics(topics...)) }
	for _, bad := range []string{"../x", ".", "..", "", "zürich", strings.Repeat("x", 250)} {
		try(fmt.Sprintf("name %.8q", bad), newTopic(bad, 1))
	}
	s.topic("a_b", 1)
	try("a.b after a_b", newTopic(s.name("a.b"), 1))
	try("twice in one request", newTopic(name, 1), newTopic(name, 1))
	for _, count := range []int32{0, -2, 2e9} {
		try(fmt.Sprint(count, " partitions"), newTopic(name, count))
	}
	for _, count := range []int16{0, -2, 2} {
		try(fmt.Sprint(count, " replicas"), kmsg.CreateTopicsRequestTopic{Topic: name, NumPartitions: 1, ReplicationFactor: count})
	}
	for _, config := range []string{"retention.ms=abc", "no.such=1", "retention.ms", "cleanup.policy=shred", "min.insync.replicas=0"} {
		try("config "+config, newTopic(name, 1, config))
	}
	try("unknown broker", placedTopic(name, map[int32][]int32{0: {9}}))
	try("a replica twice", placedTopic(name, map[int32][]int32{0: {1, 1}}))
	try("no replica", placedTopic(name, map[int32][]int32{0: {}}))
	try("a gap in the partitions", placedTopic(name, map[int32][]int32{0: {1}, 2: {1}}))
	both := placedTopic(name, map[int32][]int32{0: {1}})
	both.NumPartitions = 1
	try("a count and a placement", both)
	s.ask("nothing was created", metadata(name))
}

func growTopic(s *session) {
	topic := s.topic("t", 2)
	grow := func(topic string, count int32, replicas ...[]int32) *kmsg.CreatePartitionsRequest {
		entry := kmsg.CreatePartitionsRequestTopic{Topic: topic, Count: count}
		for _, list := range replicas {
			entry.Assignment = append(entry.Assignment, kmsg.CreatePartitionsRequestTopicAssignment{Replicas: list})
		}
		return &kmsg.CreatePartitionsRequest{TimeoutMillis: 20_000, Topics: []kmsg.CreatePartitionsRequestTopic{entry}}
	}
	s.ask("same", grow(topic, 2))
	s.ask("fewer", grow(topic, 1))
	s.ask("unknown topic", grow(s.name("missing"), 3))
	s.ask("unknown broker", grow(topic, 3, []int32{9}))
	s.ask("too few placements", grow(topic, 4, []int32{1}))
	twice := grow(topic, 3)
	twice.Topics = append(twice.Topics, twice.Topics...)
	s.ask("twice in one request", twice)
	dry := grow(topic, 9)
	dry.ValidateOnly = true
	s.ask("validate only", dry)
	s.ask("more", grow(topic, 3))
	s.ask("placed", grow(topic, 4, []int32{1}))
	s.adopt(topic, 4)
	s.await(listOffsets(topic, 4, latest), kerr.UnknownTopicOrPartition.Code)
	s.ask("grown", metadata(topic))
}
