package accesswalk

import (
	"cmp"
	"math"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/internal/klammwire"
	"github.com/klamm/klamm/storage/batch"
)

// A Case is a request, and what a caller without rights gets for it.
type Case struct {
	Request kmsg.Request
	// Name tells the cases of one API apart.
	Name string
	// From and Before bound the versions in which it makes sense. Zero is no bound.
	From, Before int16
	// Refusal is nil for an API that is open to all, or that lists only what the caller may see.
	Refusal *kerr.Error
	// Mute marks a refusal in a version that has no place for an error code.
	Mute bool
	// Changes says that a super user's request belongs in the audit log.
	Changes bool
}

// Key is the case's API.
func (c Case) Key() kmsg.Key { return kmsg.Key(c.Request.Key()) }

func (c Case) String() string { return strings.TrimSpace(klammwire.NameOf(c.Key()) + " " + c.Name) }

// Versions returns those from lowest to highest that the case has.
func (c Case) Versions(lowest, highest int16) (versions []int16) {
	for v := max(lowest, c.From); v <= min(highest, c.Request.MaxVersion(), cmp.Or(c.Before, math.MaxInt16)-1); v++ {
		versions = append(versions, v)
	}
	return versions
}

// The refusals.
var (
	errTopic   = kerr.TopicAuthorizationFailed
	errGroup   = kerr.GroupAuthorizationFailed
	errTxn     = kerr.TransactionalIDAuthorizationFailed
	errCluster = kerr.ClusterAuthorizationFailed
)

const timeoutMillis = 30_000

// Cases returns new requests. In their order, a super user can send them all: what destroys the world comes last.
func (w World) Cases() []Case {
	return slices.Concat(w.discovery(), w.data(), w.groups(), w.transactions(), w.betweenBrokers(), w.settings(), w.administration())
}

func (w World) discovery() []Case {
	handshake := kmsg.NewPtrApiVersionsRequest()
	handshake.ClientSoftwareName, handshake.ClientSoftwareVersion = "walk", "1"
	return []Case{
		{Request: handshake},
		{Request: &kmsg.DescribeClusterRequest{EndpointType: 1, IncludeClusterAuthorizedOperations: true}},
		{Name: "of all", Request: &kmsg.MetadataRequest{}},
		{Name: "by name", Refusal: errTopic, Request: &kmsg.MetadataRequest{
			Topics: []kmsg.MetadataRequestTopic{{Topic: new(w.Topic())}, {Topic: new(w.Prefix + "-auto")}}, AllowAutoTopicCreation: true,
		}},
		{Name: "by id", From: 12, Refusal: errTopic, Request: &kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{TopicID: w.TopicID}}}},
		{Name: "of a group", Refusal: errGroup, Request: &kmsg.FindCoordinatorRequest{CoordinatorKey: w.Group(), CoordinatorKeys: []string{w.Group()}}},
		{Name: "of a transaction", From: 1, Refusal: errTxn, Request: &kmsg.FindCoordinatorRequest{
			CoordinatorType: 1, CoordinatorKey: w.TxnID(), CoordinatorKeys: []string{w.TxnID()},
		}},
	}
}

func (w World) fetch(replica, replicaInState int32) kmsg.Request {
	partition := kmsg.NewFetchRequestTopicPartition()
	partition.PartitionMaxBytes = 1 << 20
	req := kmsg.NewPtrFetchRequest()
	req.ReplicaID, req.ReplicaState.ID = replica, replicaInState
	req.Topics = []kmsg.FetchRequestTopic{{Topic: w.Topic(), TopicID: w.TopicID, Partitions: []kmsg.FetchRequestTopicPartition{partition}}}
	return req
}

func (w World) data() []Case {
	records := batch.Build(batch.BuildOptions{}, batch.Record{Value: []byte("forged"), Timestamp: 1 << 40})
	return []Case{
		{Refusal: errTopic, Request: &kmsg.ProduceRequest{Acks: -1, TimeoutMillis: timeoutMillis, Topics: []kmsg.ProduceRequestTopic{
			{Topic: w.Topic(), TopicID: w.TopicID, Partitions: []kmsg.ProduceRequestTopicPartition{{Records: records}}},
		}}},
		{Name: "as a consumer", Refusal: errTopic, Request: w.fetch(-1, -1)},
		{Name: "as a follower", Before: 15, Refusal: errTopic, Request: w.fetch(2, -1)},
		{Name: "as a follower", From: 15, Refusal: errTopic, Request: w.fetch(-1, 2)},
		{Refusal: errTopic, Request: &kmsg.ListOffsetsRequest{ReplicaID: -1, Topics: []kmsg.ListOffsetsRequestTopic{
			{Topic: w.Topic(), Partitions: []kmsg.ListOffsetsRequestTopicPartition{{CurrentLeaderEpoch: -1, Timestamp: -1}}},
		}}},
		{Refusal: errTopic, Request: &kmsg.OffsetForLeaderEpochRequest{ReplicaID: -1, Topics: []kmsg.OffsetForLeaderEpochRequestTopic{
			{Topic: w.Topic(), Partitions: []kmsg.OffsetForLeaderEpochRequestTopicPartition{{CurrentLeaderEpoch: -1}}},
		}}},
		{Name: "for idempotence", Refusal: errCluster, Request: &kmsg.InitProducerIDRequest{ProducerID: -1, ProducerEpoch: -1}},
	}
}

func (w World) groups() []Case {
	const member = "someone"
	group := w.Group()
	return []Case{
		{Request: &kmsg.ListGroupsRequest{}},
		{Refusal: errGroup, Request: &kmsg.DescribeGroupsRequest{Groups: []string{group}}},
		{Refusal: errGroup, Request: &kmsg.JoinGroupRequest{
			Group: group, MemberID: member, SessionTimeoutMillis: 10_000, RebalanceTimeoutMillis: 10_000,
			ProtocolType: "consumer", Protocols: []kmsg.JoinGroupRequestProtocol{{Name: "range"}},
		}},
		{Refusal: errGroup, Request: &kmsg.SyncGroupRequest{Group: group, MemberID: member, ProtocolType: new("consumer"), Protocol: new("range")}},
		{Refusal: errGroup, Request: &kmsg.HeartbeatRequest{Group: group, MemberID: member}},
		{Refusal: errGroup, Request: &kmsg.LeaveGroupRequest{Group: group, MemberID: member, Members: []kmsg.LeaveGroupRequestMember{{MemberID: member}}}},
		{Refusal: errGroup, Request: &kmsg.OffsetCommitRequest{Group: group, Generation: -1, RetentionTimeMillis: -1, Topics: []kmsg.OffsetCommitRequestTopic{
			{Topic: w.Topic(), TopicID: w.TopicID, Partitions: []kmsg.OffsetCommitRequestTopicPartition{{Offset: 2, Timestamp: -1, LeaderEpoch: -1}}},
		}}},
		{Name: "of all", From: 2, Refusal: errGroup, Request: &kmsg.OffsetFetchRequest{
			Group: group, Groups: []kmsg.OffsetFetchRequestGroup{{Group: group, MemberEpoch: -1}},
		}},
		{Name: "of a topic", Before: 8, Refusal: errGroup, Request: &kmsg.OffsetFetchRequest{
			Group: group, Topics: []kmsg.OffsetFetchRequestTopic{{Topic: w.Topic(), Partitions: []int32{0}}},
		}},
	}
}

func (w World) transactions() []Case {
	id, producer, epoch, first := w.TxnID(), w.ProducerID, w.ProducerEpoch, []int32{0}
	return []Case{
		{Request: kmsg.NewPtrListTransactionsRequest()},
		{Refusal: errTxn, Request: &kmsg.DescribeTransactionsRequest{TransactionalIDs: []string{id}}},
		{Refusal: errTopic, Request: &kmsg.DescribeProducersRequest{Topics: []kmsg.DescribeProducersRequestTopic{{Topic: w.Topic(), Partitions: first}}}},
		{Name: "as a producer", Before: 4, Refusal: errTxn, Request: &kmsg.AddPartitionsToTxnRequest{
			TransactionalID: id, ProducerID: producer, ProducerEpoch: epoch, Topics: []kmsg.AddPartitionsToTxnRequestTopic{{Topic: w.Topic(), Partitions: first}},
		}},
		{Name: "as a broker", From: 4, Refusal: errCluster, Request: &kmsg.AddPartitionsToTxnRequest{Transactions: []kmsg.AddPartitionsToTxnRequestTransaction{{
			TransactionalID: id, ProducerID: producer, ProducerEpoch: epoch, VerifyOnly: true,
			Topics: []kmsg.AddPartitionsToTxnRequestTransactionTopic{{Topic: w.Topic(), Partitions: first}},
		}}}},
		{Refusal: errTxn, Request: &kmsg.AddOffsetsToTxnRequest{TransactionalID: id, ProducerID: producer, ProducerEpoch: epoch, Group: w.Group()}},
		{Refusal: errTxn, Request: &kmsg.TxnOffsetCommitRequest{
			TransactionalID: id, ProducerID: producer, ProducerEpoch: epoch, Group: w.Group(), Generation: -1,
			Topics: []kmsg.TxnOffsetCommitRequestTopic{
				{Topic: w.Topic(), TopicID: w.TopicID, Partitions: []kmsg.TxnOffsetCommitRequestTopicPartition{{Offset: 2, LeaderEpoch: -1}}},
			},
		}},
		{Refusal: errTxn, Request: &kmsg.EndTxnRequest{TransactionalID: id, ProducerID: producer, ProducerEpoch: epoch, Commit: true}},
		{Refusal: errCluster, Request: &kmsg.WriteTxnMarkersRequest{Markers: []kmsg.WriteTxnMarkersRequestMarker{
			{ProducerID: producer, ProducerEpoch: epoch, Topics: []kmsg.WriteTxnMarkersRequestMarkerTopic{{Topic: w.Topic(), Partitions: first}}},
		}}},
		{Name: "for transactions", Refusal: errTxn, Request: &kmsg.InitProducerIDRequest{
			TransactionalID: &id, TransactionTimeoutMillis: timeoutMillis, ProducerID: -1, ProducerEpoch: -1,
		}},
	}
}

// Their epochs are stale, so that a super user can send them too.
func (w World) betweenBrokers() []Case {
	return []Case{
		{Refusal: errCluster, Request: &kmsg.LeaderAndISRRequest{ControllerID: 1, TopicStates: []kmsg.LeaderAndISRRequestTopicState{{
			Topic: w.Topic(), TopicID: w.TopicID,
			PartitionStates: []kmsg.LeaderAndISRRequestTopicPartition{{Leader: 1, LeaderEpoch: 9, ISR: []int32{1}, Replicas: []int32{1}}},
		}}}},
		{Refusal: errCluster, Request: &kmsg.StopReplicaRequest{ControllerID: 1, Topics: []kmsg.StopReplicaRequestTopic{
			{Topic: w.Topic(), PartitionStates: []kmsg.StopReplicaRequestTopicPartitionState{{LeaderEpoch: -2, Delete: true}}},
		}}},
		{Refusal: errCluster, Request: &kmsg.UpdateMetadataRequest{ControllerID: 1}},
		{Refusal: errCluster, Request: &kmsg.ControlledShutdownRequest{BrokerID: 2}},
		{Refusal: errCluster, Request: &kmsg.AlterPartitionRequest{BrokerID: 1, Topics: []kmsg.AlterPartitionRequestTopic{
			{TopicID: w.TopicID, Partitions: []kmsg.AlterPartitionRequestTopicPartition{{}}},
		}}},
		{Refusal: errCluster, Request: &kmsg.AllocateProducerIDsRequest{BrokerID: 1}},
		{Name: "acting as another", Refusal: errCluster, Request: &klammwire.Request{
			API: klammwire.BrokerCall, Name: "kafka.act-as", Body: []byte(`{"principal":"User:root","host":"127.0.0.1"}`),
		}},
		{Name: "asking", Refusal: errCluster, Request: &klammwire.Request{API: klammwire.BrokerCall, Name: "security.acls", Body: []byte("{}")}},
	}
}
