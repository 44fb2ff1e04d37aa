package accesswalk

import (
	"bytes"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func allow(user string, op kmsg.ACLOperation, kind kmsg.ACLResourceType, name string) kmsg.CreateACLsRequestCreation {
	return kmsg.CreateACLsRequestCreation{
		ResourceType: kind, ResourceName: name, ResourcePatternType: kmsg.ACLResourcePatternTypeLiteral,
		Principal: "User:" + user, Host: "*", Operation: op, PermissionType: kmsg.ACLPermissionTypeAllow,
	}
}

func (w World) createACL(op kmsg.ACLOperation) kmsg.Request {
	return &kmsg.CreateACLsRequest{Creations: []kmsg.CreateACLsRequestCreation{allow(w.User(), op, kmsg.ACLResourceTypeTopic, w.Topic())}}
}

func (w World) setUser(iterations int32) kmsg.Request {
	return &kmsg.AlterUserSCRAMCredentialsRequest{Upsertions: []kmsg.AlterUserSCRAMCredentialsRequestUpsertion{
		{Name: w.User(), Mechanism: 1, Iterations: iterations, Salt: []byte("salt"), SaltedPassword: bytes.Repeat([]byte{7}, 32)},
	}}
}

func (w World) setQuota(rate float64) kmsg.Request {
	return &kmsg.AlterClientQuotasRequest{Entries: []kmsg.AlterClientQuotasRequestEntry{{
		Entity: []kmsg.AlterClientQuotasRequestEntryEntity{{Type: "user", Name: new(w.User())}},
		Ops:    []kmsg.AlterClientQuotasRequestEntryOp{{Key: "producer_byte_rate", Value: rate}},
	}}}
}

func configCases(name string, kind kmsg.ConfigResourceType, entity, key string) []Case {
	refusal := errCluster
	if kind == kmsg.ConfigResourceTypeTopic {
		refusal = errTopic
	}
	return []Case{
		{Name: name, Refusal: refusal, Request: &kmsg.DescribeConfigsRequest{
			Resources: []kmsg.DescribeConfigsRequestResource{{ResourceType: kind, ResourceName: entity}},
		}},
		{Name: name, Refusal: refusal, Changes: true, Request: &kmsg.AlterConfigsRequest{Resources: []kmsg.AlterConfigsRequestResource{
			{ResourceType: kind, ResourceName: entity, Configs: []kmsg.AlterConfigsRequestResourceConfig{{Name: key, Value: new("500000")}}},
		}}},
		{Name: name, Refusal: refusal, Changes: true, Request: &kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{
			{ResourceType: kind, ResourceName: entity, Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: key, Value: new("600000")}}},
		}}},
	}
}

func (w World) settings() []Case {
	const anyType, anyPattern, anyOperation, anyPermission = 1, 1, 1, 1
	cases := append(
		configCases("of a topic", kmsg.ConfigResourceTypeTopic, w.Topic(), "max.message.bytes"),
		configCases("of a broker", kmsg.ConfigResourceTypeBroker, "1", "message.max.bytes")...)
	return append(cases, []Case{
		{Refusal: errCluster, Request: &kmsg.DescribeClientQuotasRequest{}},
		{Refusal: errCluster, Changes: true, Request: w.setQuota(1 << 20)},
		{Name: "of all", Refusal: errCluster, Request: &kmsg.DescribeUserSCRAMCredentialsRequest{
			Users: []kmsg.DescribeUserSCRAMCredentialsRequestUser{}, // Null means all too, but Kafka fails to refuse that.
		}},
		{Name: "of one", Refusal: errCluster, Request: &kmsg.DescribeUserSCRAMCredentialsRequest{
			Users: []kmsg.DescribeUserSCRAMCredentialsRequestUser{{Name: w.User()}},
		}},
		{Name: "to set", Refusal: errCluster, Changes: true, Request: w.setUser(8192)},
		{Name: "to delete", Refusal: errCluster, Changes: true, Request: &kmsg.AlterUserSCRAMCredentialsRequest{
			Deletions: []kmsg.AlterUserSCRAMCredentialsRequestDeletion{{Name: w.User(), Mechanism: 1}},
		}},
		{Refusal: errCluster, Request: &kmsg.DescribeACLsRequest{
			ResourceType: anyType, ResourcePatternType: anyPattern, Operation: anyOperation, PermissionType: anyPermission,
		}},
		{Refusal: errCluster, Changes: true, Request: w.createACL(kmsg.ACLOperationWrite)},
		{Refusal: errCluster, Changes: true, Request: &kmsg.DeleteACLsRequest{Filters: []kmsg.DeleteACLsRequestFilter{
			{ResourceType: anyType, ResourcePatternType: anyPattern, Operation: anyOperation, PermissionType: anyPermission},
		}}},
	}...)
}

func (w World) administration() []Case {
	topic, fresh := w.Topic(), w.Prefix+"-fresh"
	return []Case{
		{Refusal: errCluster, From: 3, Request: &kmsg.DescribeLogDirsRequest{}},
		{Name: "without a code", Before: 3, Request: &kmsg.DescribeLogDirsRequest{}, Mute: true},
		{Refusal: errCluster, Request: &kmsg.ListPartitionReassignmentsRequest{TimeoutMillis: timeoutMillis}},
		{Refusal: errCluster, Changes: true, Request: &kmsg.AlterPartitionAssignmentsRequest{
			TimeoutMillis: timeoutMillis, AllowReplicationFactorChange: true, Topics: []kmsg.AlterPartitionAssignmentsRequestTopic{
				{Topic: topic, Partitions: []kmsg.AlterPartitionAssignmentsRequestTopicPartition{{Replicas: []int32{1}}}},
			},
		}},
		{Refusal: errCluster, Request: &kmsg.ElectLeadersRequest{
			TimeoutMillis: timeoutMillis, Topics: []kmsg.ElectLeadersRequestTopic{{Topic: topic, Partitions: []int32{0}}},
		}},
		{Refusal: errTopic, Changes: true, Request: &kmsg.CreateTopicsRequest{TimeoutMillis: timeoutMillis, Topics: []kmsg.CreateTopicsRequestTopic{
			{Topic: topic, NumPartitions: 1, ReplicationFactor: 1}, {Topic: fresh, NumPartitions: 1, ReplicationFactor: 1},
		}}},
		{Refusal: errTopic, Changes: true, Request: &kmsg.CreatePartitionsRequest{
			TimeoutMillis: timeoutMillis, Topics: []kmsg.CreatePartitionsRequestTopic{{Topic: topic, Count: 2}},
		}},
		{Refusal: errTopic, Changes: true, Request: &kmsg.DeleteRecordsRequest{TimeoutMillis: timeoutMillis, Topics: []kmsg.DeleteRecordsRequestTopic{
			{Topic: topic, Partitions: []kmsg.DeleteRecordsRequestTopicPartition{{Offset: 1}}},
		}}},
		{Refusal: errGroup, Changes: true, Request: &kmsg.OffsetDeleteRequest{Group: w.Group(), Topics: []kmsg.OffsetDeleteRequestTopic{
			{Topic: topic, Partitions: []kmsg.OffsetDeleteRequestTopicPartition{{Partition: 1}}},
		}}},
		{Refusal: errGroup, Changes: true, Request: &kmsg.DeleteGroupsRequest{Groups: []string{w.Group()}}},
		{Name: "by id", From: 6, Refusal: errTopic, Changes: true, Request: &kmsg.DeleteTopicsRequest{
			TimeoutMillis: timeoutMillis, Topics: []kmsg.DeleteTopicsRequestTopic{{TopicID: w.TopicID}},
		}},
		{Name: "by name", Refusal: errTopic, Changes: true, Request: &kmsg.DeleteTopicsRequest{
			TimeoutMillis: timeoutMillis, TopicNames: []string{fresh, topic}, Topics: []kmsg.DeleteTopicsRequestTopic{{Topic: &fresh}, {Topic: &topic}},
		}},
	}
}
