//go:build interop

package differential

import (
	"context"
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func apiVersions() *kmsg.ApiVersionsRequest {
	request := kmsg.NewPtrApiVersionsRequest()
	request.ClientSoftwareName, request.ClientSoftwareVersion = "differential", "1.0"
	return request
}

// frame is a request with the correlation id 1 and no client id.
func frame(key, version int16, body ...byte) []byte {
	data := binary.BigEndian.AppendUint32(nil, uint32(10+len(body)))
	data = binary.BigEndian.AppendUint16(binary.BigEndian.AppendUint16(data, uint16(key)), uint16(version))
	return append(append(data, 0, 0, 0, 1, 0xff, 0xff), body...)
}

// askBytes writes to a new connection. If an answer comes, it is decoded into response.
func (s *session) askBytes(label string, data []byte, response kmsg.Response) {
	s.hangUp()
	defer s.hangUp()
	_, err := s.connection().Write(data)
	s.check(err)
	ctx, cancel := context.WithTimeout(s.ctx, s.patience)
	defer cancel()
	if err := s.conn.Receive(ctx, response); err != nil {
		s.noteFailure(label, err)
	} else {
		s.note(label, response)
	}
}

func connectionStories() []story {
	return []story{
		{api: kmsg.ApiVersions, name: "handshake", tell: func(s *session) {
			response := s.ask("versions", apiVersions()).(*kmsg.ApiVersionsResponse)
			response.FinalizedFeaturesEpoch = min(response.FinalizedFeaturesEpoch, 0) // It counts Kafka's metadata records.
			// A client picks the newest version that it shares, so only the oldest is compared.
			for i := range response.ApiKeys {
				response.ApiKeys[i].MaxVersion = 0
			}
		}},
		{api: kmsg.ApiVersions, name: "bad software name", from: 3, tell: func(s *session) {
			request := apiVersions()
			request.ClientSoftwareName = "has spaces"
			s.ask("versions", request)
		}},
		{api: kmsg.ApiVersions, name: "bad frames", newestOnly: true, tell: func(s *session) {
			for _, size := range []int32{-1, 0, 100<<20 + 1} {
				s.askBytes(fmt.Sprint("size ", size), binary.BigEndian.AppendUint32(nil, uint32(size)), new(kmsg.ApiVersionsResponse))
			}
			s.askBytes("key 999", frame(999, 0), new(kmsg.ApiVersionsResponse))
			s.askBytes("Metadata v99", frame(3, 99, 0, 0, 0, 0), new(kmsg.MetadataResponse))
			s.askBytes("Metadata v-1", frame(3, -1, 0, 0, 0, 0), new(kmsg.MetadataResponse))
			s.askBytes("cut body", frame(3, 1, 0, 0), new(kmsg.MetadataResponse))
			s.askBytes("huge count", frame(3, 1, 0x7f, 0xff, 0xff, 0xff), new(kmsg.MetadataResponse))
			s.askBytes("no client id", frame(3, 1, 0, 0, 0, 0), &kmsg.MetadataResponse{Version: 1})
			s.askBytes("ApiVersions v99", frame(18, 99, 0, 0, 0, 0), new(kmsg.ApiVersionsResponse))
			s.askBytes("HTTP", []byte("GET / HTTP/1.1\r\n\r\n"), new(kmsg.ApiVersionsResponse))
		}},
		{api: kmsg.ApiVersions, name: "pipelining", newestOnly: true, tell: func(s *session) {
			topic := s.topic("t", 1, forever)
			idle := s.fetch(topic, 0)
			idle.MaxWaitMillis, idle.MinBytes = 200, 1
			pending := []func() kmsg.Response{s.askLater("a fetch that waits", idle)}
			for i := range 5 {
				pending = append(pending,
					s.askLater(fmt.Sprint("produce ", i), s.produce(topic, newBatch("a", "b").bytes())),
					s.askLater(fmt.Sprint("end ", i), listOffsets(topic, 0, latest)))
			}
			for _, finish := range pending {
				finish()
			}
		}},
	}
}

func metadata(topics ...string) *kmsg.MetadataRequest {
	request := &kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{}}
	for _, topic := range topics {
		request.Topics = append(request.Topics, kmsg.MetadataRequestTopic{Topic: &topic})
	}
	return request
}

func metadataStories() []story {
	return []story{
		{api: kmsg.Metadata, name: "known topics", tell: func(s *session) {
			a, b := s.topic("a", 2), s.topic("b", 1)
			s.ask("named", metadata(a, b))
			s.ask("named twice", metadata(a, a))
			all := s.ask("all", &kmsg.MetadataRequest{}).(*kmsg.MetadataResponse)
			all.Topics = slices.DeleteFunc(all.Topics, func(t kmsg.MetadataResponseTopic) bool { return *t.Topic != a && *t.Topic != b })
			if s.version > 0 { // In v0 an empty list means all.
				s.ask("none", metadata())
			}
			request := metadata(a)
			request.IncludeClusterAuthorizedOperations, request.IncludeTopicAuthorizedOperations = true, true
			s.ask("with operations", request)
		}},
		{api: kmsg.Metadata, name: "unknown topics", from: 4, tell: func(s *session) {
			s.ask("missing", metadata(s.name("missing")))
			s.ask("invalid", metadata("../x", ""))
		}},
		{api: kmsg.Metadata, name: "auto-creation", tell: func(s *session) {
			request := metadata(s.name("new"), "bad name")
			request.AllowAutoTopicCreation = true
			s.ask("first", request)
			s.adopt(s.name("new"), 1)
			s.ask("later", request)
		}},
		{api: kmsg.Metadata, name: "by id", from: 10, tell: func(s *session) {
			topic := s.topic("t", 1)
			s.ask("known", &kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{TopicID: s.id(topic)}}})
			s.ask("unknown", &kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{TopicID: s.id("missing")}}})
		}},
		{api: kmsg.Metadata, name: "internal topic", newestOnly: true, tell: func(s *session) {
			s.group("g")
			s.ask("offsets", metadata("__consumer_offsets"))
		}},
		{api: kmsg.DescribeCluster, name: "brokers", tell: func(s *session) {
			request := kmsg.NewPtrDescribeClusterRequest()
			s.ask("plain", request)
			request.IncludeClusterAuthorizedOperations = true
			s.ask("with operations", request)
			for _, request.EndpointType = range []int8{2, 9} {
				s.ask(fmt.Sprint("endpoint type ", request.EndpointType), request)
			}
		}},
		{api: kmsg.DescribeLogDirs, name: "sizes", tell: func(s *session) {
			topic := s.topic("t", 2, forever)
			s.write(topic, newBatch("a", "b"))
			s.ask("named", &kmsg.DescribeLogDirsRequest{Topics: []kmsg.DescribeLogDirsRequestTopic{
				{Topic: topic, Partitions: []int32{0, 1, 7}}, {Topic: s.name("missing"), Partitions: []int32{0}},
			}})
			s.ask("none", &kmsg.DescribeLogDirsRequest{Topics: []kmsg.DescribeLogDirsRequestTopic{}})
			for all, i := s.ask("all", &kmsg.DescribeLogDirsRequest{}).(*kmsg.DescribeLogDirsResponse), 0; i < len(all.Dirs); i++ {
				all.Dirs[i].Topics = slices.DeleteFunc(all.Dirs[i].Topics, func(t kmsg.DescribeLogDirsResponseDirTopic) bool { return t.Topic != topic })
			}
		}},
		{api: kmsg.CreateACLs, name: "no authorizer", tell: func(s *session) {
			s.ask("one", &kmsg.CreateACLsRequest{Creations: []kmsg.CreateACLsRequestCreation{{
				ResourceType: kmsg.ACLResourceTypeTopic, ResourceName: "t", ResourcePatternType: kmsg.ACLResourcePatternTypeLiteral,
				Principal: "User:ann", Host: "*", Operation: kmsg.ACLOperationRead, PermissionType: kmsg.ACLPermissionTypeAllow,
			}}})
		}},
		{api: kmsg.DeleteACLs, name: "no authorizer", tell: func(s *session) {
			s.ask("any", &kmsg.DeleteACLsRequest{Filters: []kmsg.DeleteACLsRequestFilter{{
				ResourceType: kmsg.ACLResourceTypeAny, ResourcePatternType: kmsg.ACLResourcePatternTypeAny,
				Operation: kmsg.ACLOperationAny, PermissionType: kmsg.ACLPermissionTypeAny,
			}}})
		}},
		{api: kmsg.DescribeACLs, name: "no authorizer", tell: func(s *session) {
			s.ask("any", &kmsg.DescribeACLsRequest{
				ResourceType: kmsg.ACLResourceTypeAny, ResourcePatternType: kmsg.ACLResourcePatternTypeAny,
				Operation: kmsg.ACLOperationAny, PermissionType: kmsg.ACLPermissionTypeAny,
			})
		}},
	}
}
