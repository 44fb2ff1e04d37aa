//go:build interop

package differential

import (
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// commit sets the offset of partition 0.
func (s *session) commit(m *member, topic string, offset int64) *kmsg.OffsetCommitRequest {
	return &kmsg.OffsetCommitRequest{
		Group: m.group, MemberID: m.id, InstanceID: m.instance, Generation: m.generation, RetentionTimeMillis: -1,
		Topics: []kmsg.OffsetCommitRequestTopic{{Topic: topic, TopicID: s.id(topic), Partitions: []kmsg.OffsetCommitRequestTopicPartition{
			{Offset: offset, Timestamp: -1, LeaderEpoch: 0, Metadata: new("note")},
		}}},
	}
}

// fetchOffsets asks for partitions of a topic, or for everything if topic is empty.
func (s *session) fetchOffsets(group, topic string, partitions ...int32) *kmsg.OffsetFetchRequest {
	request := &kmsg.OffsetFetchRequest{Group: group, Groups: []kmsg.OffsetFetchRequestGroup{{Group: group, MemberEpoch: -1}}}
	if topic != "" {
		request.Topics = []kmsg.OffsetFetchRequestTopic{{Topic: topic, Partitions: partitions}}
		request.Groups[0].Topics = []kmsg.OffsetFetchRequestGroupTopic{{Topic: topic, TopicID: s.id(topic), Partitions: partitions}}
	}
	return request
}

func commitStories() []story {
	return []story{
		{api: kmsg.OffsetCommit, name: "without a member", tell: commitWithoutAMember},
		{api: kmsg.OffsetCommit, name: "as a member", tell: func(s *session) {
			s.loadAllGroups()
			topic := s.topic("t", 1)
			m := s.stableMember("g", topic)
			s.ask("the member", s.commit(m, topic, 3))
			s.ask("an outsider", s.commit(&member{group: m.group, generation: -1}, topic, 4))
			s.ask("unknown member", s.commit(m.but(func(m *member) { m.id = "nobody" }), topic, 5))
			s.ask("wrong generation", s.commit(m.but(func(m *member) { m.generation++ }), topic, 6))
			s.ask("unknown group", s.commit(m.but(func(m *member) { m.group += "-missing" }), topic, 7))
			m.learn(s.must(m.join()))
			s.ask("between join and sync", s.commit(m, topic, 8))
			s.ask("stored", s.fetchOffsets(m.group, topic, 0))
		}},
		{api: kmsg.OffsetFetch, name: "offsets", tell: func(s *session) {
			s.loadAllGroups()
			topic, group := s.topic("t", 2), s.name("g")
			s.ask("a new group", s.fetchOffsets(group, topic, 0, 1))
			s.must(s.commit(&member{group: group, generation: -1}, topic, 5))
			s.ask("named", s.fetchOffsets(group, topic, 0, 1, 9))
			s.ask("all", s.fetchOffsets(group, ""))
			s.ask("unknown topic", s.fetchOffsets(group, s.name("missing"), 0))
			s.ask("empty group id", s.fetchOffsets("", topic, 1))
			request := s.fetchOffsets(group, topic, 0)
			request.RequireStable = true
			request.Groups = append(request.Groups, s.fetchOffsets(s.name("other"), topic, 0).Groups...)
			s.ask("stable, of two groups", request)
		}},
		{api: kmsg.OffsetFetch, name: "of a deleted topic", newestOnly: true, tell: func(s *session) {
			topic, group := s.topic("t", 1), s.group("g")
			s.must(s.commit(&member{group: group, generation: -1}, topic, 5))
			s.must(deleteTopics(topic))
			s.settle()
			s.topic("t", 1)
			s.ask("made anew", s.fetchOffsets(group, topic, 0))
		}},
		{api: kmsg.DeleteGroups, name: "groups", tell: func(s *session) {
			s.loadAllGroups()
			topic, idle := s.topic("t", 1), s.name("idle")
			s.must(s.commit(&member{group: idle, generation: -1}, topic, 5))
			s.ask("delete", &kmsg.DeleteGroupsRequest{Groups: []string{idle, s.stableMember("busy", topic).group, s.name("missing")}})
			s.ask("again", &kmsg.DeleteGroupsRequest{Groups: []string{idle, idle}})
			s.ask("its offsets", s.fetchOffsets(idle, topic, 0))
		}},
		{api: kmsg.OffsetDelete, name: "offsets", tell: func(s *session) {
			s.loadAllGroups()
			read, unread := s.topic("read", 1), s.topic("unread", 1)
			m := s.stableMember("g", read)
			s.must(s.commit(m, read, 1))
			s.must(s.commit(m, unread, 2))
			ask := func(label, group, topic string) {
				s.ask(label, &kmsg.OffsetDeleteRequest{Group: group, Topics: []kmsg.OffsetDeleteRequestTopic{
					{Topic: topic, Partitions: []kmsg.OffsetDeleteRequestTopicPartition{{Partition: 0}, {Partition: 9}}},
				}})
			}
			ask("subscribed", m.group, read)
			ask("not subscribed", m.group, unread)
			ask("unknown topic", m.group, s.name("missing"))
			ask("unknown group", s.name("missing"), read)
			ask("empty group id", "", read)
			s.ask("left", s.fetchOffsets(m.group, ""))
			s.must(m.leave())
			ask("of an empty group", m.group, read)
			s.ask("none left", s.fetchOffsets(m.group, ""))
		}},
	}
}

func commitWithoutAMember(s *session) {
	s.loadAllGroups()
	topic, m := s.topic("t", 1), &member{group: s.name("g"), generation: -1}
	try := func(label string, change func(*kmsg.OffsetCommitRequestTopicPartition)) {
		request := s.commit(m, topic, 5)
		change(&request.Topics[0].Partitions[0])
		s.ask(label, request)
		s.ask(label+", read back", s.fetchOffsets(m.group, ""))
	}
	try("plain", func(*kmsg.OffsetCommitRequestTopicPartition) {})
	try("null metadata", func(p *kmsg.OffsetCommitRequestTopicPartition) { p.Metadata = nil })
	try("5,000 bytes", func(p *kmsg.OffsetCommitRequestTopicPartition) { p.Metadata = new(strings.Repeat("m", 5000)) })
	try("4,096 bytes", func(p *kmsg.OffsetCommitRequestTopicPartition) { p.Metadata = new(strings.Repeat("m", 4096)) })
	try("negative offset", func(p *kmsg.OffsetCommitRequestTopicPartition) { p.Offset = -7 })
	try("unknown partition", func(p *kmsg.OffsetCommitRequestTopicPartition) { p.Partition = 9 })
	s.ask("unknown topic", s.commit(m, s.name("missing"), 5))
	s.ask("empty group id", s.commit(&member{generation: -1}, topic, 5))
}
