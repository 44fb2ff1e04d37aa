package kafka_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/internal/brokertest"
	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/kernel/metadata"
	"github.com/klamm/klamm/plugins/kafka"
	"github.com/klamm/klamm/storage"
)

func TestApiVersionsListsTheTable(t *testing.T) {
	c := start(t)
	resp := ask[*kmsg.ApiVersionsResponse](c, &kmsg.ApiVersionsRequest{Version: 3, ClientSoftwareName: "a-b", ClientSoftwareVersion: "1.0"})
	want(t, "APIs", len(resp.ApiKeys), len(c.table().Entries()))
	want(t, "Produce's first version", resp.ApiKeys[0].MinVersion, 0)
	want(t, "a bad name", ask[*kmsg.ApiVersionsResponse](c, &kmsg.ApiVersionsRequest{Version: 3, ClientSoftwareName: "a b", ClientSoftwareVersion: "1"}).ErrorCode, 42)
	for cluster, code := range map[string]int16{c.Host().Image().ClusterID: 0, "other": kerr.RebootstrapRequired.Code} {
		req := &kmsg.ApiVersionsRequest{Version: 5, ClientSoftwareName: "a", ClientSoftwareVersion: "1", ClusterID: &cluster, NodeID: 1}
		want(t, cluster, ask[*kmsg.ApiVersionsResponse](c, req).ErrorCode, code)
	}
}

func TestMetadataCreatesTopicsWithLeadersOnlyWhenAskedAndAllowed(t *testing.T) {
	c := start(t)
	want(t, "not asked", c.metadata(12, false, "t").ErrorCode, 3)
	want(t, "a bad name", c.metadata(12, true, "../x").ErrorCode, 17)
	got := c.metadata(0, false, "t")
	if got.ErrorCode == kerr.LeaderNotAvailable.Code { // The machine is very busy.
		c.Await("the topic", func(im *metadata.Image) bool { return im.Topic("t") != nil })
		got = c.metadata(0, false, "t")
	}
	want(t, "the leader", got.Partitions[0].Leader, 1)
	byID := ask[*kmsg.MetadataResponse](c, &kmsg.MetadataRequest{Version: 12, Topics: []kmsg.MetadataRequestTopic{
		{TopicID: c.idOf("t")}, {TopicID: c.idOf("none")}, {TopicID: c.idOf("t")},
	}}).Topics
	want(t, "by id", len(byID) == 2 && *byID[0].Topic == "t" && byID[1].ErrorCode == 100, true)
	for version, topics := range map[int16]int{0: 1, 1: 0} {
		want(t, "an empty list", len(ask[*kmsg.MetadataResponse](c, &kmsg.MetadataRequest{Version: version, Topics: []kmsg.MetadataRequestTopic{}}).Topics), topics)
	}

	mayNotCreate := func(a kernel.Access) bool { return a.Operation == kernel.Create }
	c.deny(mayNotCreate)
	want(t, "not allowed", c.metadata(12, true, "u").ErrorCode, 29)
	want(t, "created all the same", c.metadata(12, false, "u").ErrorCode, 3)
	off := start(t, "auto.create.topics.enable=false")
	off.deny(mayNotCreate)
	want(t, "turned off", off.metadata(12, true, "u").ErrorCode, 3)
}

func TestFindCoordinatorCreatesItsTopic(t *testing.T) {
	c := start(t)
	for _, version := range c.versions(kmsg.FindCoordinator) {
		resp := ask[*kmsg.FindCoordinatorResponse](c, &kmsg.FindCoordinatorRequest{Version: version, CoordinatorKey: "g", CoordinatorKeys: []string{"g"}})
		if version >= 4 {
			resp.Host, resp.Port = resp.Coordinators[0].Host, resp.Coordinators[0].Port
		}
		want(t, "coordinator", fmt.Sprintf("%s:%d", resp.Host, resp.Port), c.Addr())
	}
	resp := ask[*kmsg.FindCoordinatorResponse](c, &kmsg.FindCoordinatorRequest{Version: 3, CoordinatorType: 1})
	want(t, "transactions", fmt.Sprint(resp.NodeID, " ", *resp.ErrorMessage), "-1 this build has no module for transactions")
}

func TestBadCreateTopicsGetsKafkasAnswer(t *testing.T) {
	c := start(t)
	c.topic("a_b", 1)
	type topic = kmsg.CreateTopicsRequestTopic
	named := func(name string) topic { return topic{Topic: name, NumPartitions: 1, ReplicationFactor: 1} }
	assigned := func(count, partition, broker int32) topic {
		return topic{Topic: "t", NumPartitions: count, ReplicationFactor: -1,
			ReplicaAssignment: []kmsg.CreateTopicsRequestTopicReplicaAssignment{{Partition: partition, Replicas: []int32{broker}}}}
	}
	configured := func(value *string) topic {
		t := named("t")
		t.Configs = []kmsg.CreateTopicsRequestTopicConfig{{Name: "retention.ms", Value: value}}
		return t
	}
	for answer, topics := range map[string][]topic{
		"17 Topic name is invalid: '../x' contains":        {named("../x")},
		"17 Topic name is invalid: '.' is not allowed":     {named(".")},
		"17 Topic name is invalid: the empty string":       {named("")},
		"17 Topic name is invalid: the length":             {named(strings.Repeat("x", 250))},
		"17 Topic 'a.b' collides with existing topic: a_b": {named("a.b")},
		"36 Topic 'a_b' already exists":                    {named("a_b")},
		"37 Number of partitions was set to an invalid":    {{Topic: "t", ReplicationFactor: 1}},
		"38 ":                                       {{Topic: "t", NumPartitions: 1, ReplicationFactor: 2}},
		"39 Partitions should be":                   {assigned(-1, 1, 1)},
		"39 The manual partition assignment":        {assigned(-1, 0, 7)},
		"40 Invalid value abc":                      {configured(new("abc"))},
		"40 Null value":                             {configured(nil)},
		"42 Duplicate topic name":                   {named("t"), named("t")},
		"42 With a manual assignment":               {assigned(1, 0, 1)},
		"44 Excessively large number of partitions": {{Topic: "t", NumPartitions: 2_000_000_000, ReplicationFactor: 1}},
	} {
		rows := ask[*kmsg.CreateTopicsResponse](c, &kmsg.CreateTopicsRequest{Version: 5, Topics: topics}).Topics
		if len(rows) != 1 || rows[0].ErrorMessage == nil || !strings.HasPrefix(fmt.Sprint(rows[0].ErrorCode, " ", *rows[0].ErrorMessage), answer) {
			t.Errorf("got %+v, want %s", rows, answer)
		}
	}
	want(t, "topics", len(c.Host().Image().Topics()), 1)
}

func TestTopicChangesShowAsSoonAsTheyAreAnswered(t *testing.T) {
	c := start(t)
	admin, ctx := c.kadm(), patient(t)
	checked, err := admin.ValidateCreateTopics(ctx, 2, 1, nil, "t")
	must(t, errors.Join(err, checked.Error()))
	created, err := admin.CreateTopic(ctx, 2, -1, map[string]*string{"cleanup.policy": new("compact")}, "t")
	must(t, err)
	want(t, "config in the reply", *created.Configs["cleanup.policy"].Value, "compact")
	want(t, "partitions", len(c.metadata(12, false, "t").Partitions), 2)
	grown, err := admin.UpdatePartitions(ctx, 3, "t")
	must(t, errors.Join(err, grown.Error()))
	want(t, "partitions", len(c.metadata(12, false, "t").Partitions), 3)

	producer := c.kgo(kgo.DefaultProduceTopic("t"))
	must(t, producer.ProduceSync(ctx, kgo.KeyStringRecord("k", "v")).FirstErr())
	dirs, err := admin.DescribeBrokerLogDirs(ctx, 1, nil)
	must(t, err)
	want(t, "log folders", len(dirs.SortedPartitions()) == 3 && dirs.Size() > 0, true)

	for _, code := range []int16{0, 100} {
		req := &kmsg.DeleteTopicsRequest{Version: 6, TimeoutMillis: 60_000, Topics: []kmsg.DeleteTopicsRequestTopic{{TopicID: created.ID}}}
		want(t, "delete by id", ask[*kmsg.DeleteTopicsResponse](c, req).Topics[0].ErrorCode, code)
	}
	want(t, "a deleted topic", c.metadata(12, false, "t").ErrorCode, 3)
	again, err := admin.CreateTopic(ctx, 3, 1, nil, "t")
	must(t, err)
	want(t, "a new id", again.ID != created.ID, true)
	c.write("t", 0, "v")
	_, err = admin.DeleteTopic(ctx, "t")
	must(t, err)
}

func TestConsolesGetAnAnswerAboutTheClusterAndItsACLs(t *testing.T) {
	c := start(t, "broker.rack=east")
	cluster := ask[*kmsg.DescribeClusterResponse](c, &kmsg.DescribeClusterRequest{Version: 2, EndpointType: 1})
	want(t, "cluster", fmt.Sprint(cluster.ClusterID, cluster.ControllerID, *cluster.Brokers[0].Rack), c.Host().Image().ClusterID+"1east")
	want(t, "DescribeAcls", ask[*kmsg.DescribeACLsResponse](c, &kmsg.DescribeACLsRequest{Version: 3}).ErrorCode, 54)
	nobody := &kmsg.DescribeUserSCRAMCredentialsRequest{Users: []kmsg.DescribeUserSCRAMCredentialsRequestUser{{Name: "ann"}}}
	want(t, "DescribeUserScramCredentials", ask[*kmsg.DescribeUserSCRAMCredentialsResponse](c, nobody).Results[0].ErrorCode, 91)
}

func TestPartitionIsMovedAndClientsAreToldWhereTo(t *testing.T) {
	cluster := brokertest.StartCluster(t, 2, brokertest.Options{Modules: []kernel.Module{kafka.Module}})
	cluster.CreateTopic(kernel.NewTopic{
		Name: "t", Partitions: -1, ReplicationFactor: -1, Assignment: [][]metadata.BrokerID{{1}}, Config: map[string]string{"min.insync.replicas": "1"},
	})
	one, two := connect(t, cluster.Broker(1)), connect(t, cluster.Broker(2))
	admin, ctx, tp := one.kadm(), patient(t), storage.TopicPartition{Topic: "t"}
	one.write("t", 0, "v")

	refused := ask[*kmsg.AlterPartitionAssignmentsResponse](one, &kmsg.AlterPartitionAssignmentsRequest{Version: 1, Topics: []kmsg.AlterPartitionAssignmentsRequestTopic{{
		Topic: "t", Partitions: []kmsg.AlterPartitionAssignmentsRequestTopicPartition{{Replicas: []int32{2, 1}}},
	}}})
	want(t, "a change of the factor that wasn't allowed", refused.Topics[0].Partitions[0].ErrorCode, 38)
	want(t, "asking another than the controller", ask[*kmsg.ListPartitionReassignmentsResponse](two, &kmsg.ListPartitionReassignmentsRequest{}).ErrorCode, 41)
	misdirected := ask[*kmsg.ElectLeadersResponse](two, &kmsg.ElectLeadersRequest{Version: 2, TimeoutMillis: 60_000})
	want(t, "the row that sends an election of all partitions to the controller", misdirected.Topics[0].Partitions[0].ErrorCode, 41)
	moved, err := admin.AlterPartitionAssignments(ctx, kadm.AlterPartitionAssignmentsReq{"t": {0: {2, 1}}})
	must(t, errors.Join(err, moved.Error()))
	cluster.Await("the move", func(im *metadata.Image) bool { return len(im.Partition(tp).ISR) == 2 && !im.Partition(tp).Moving() })
	elected, err := admin.ElectLeaders(ctx, kadm.ElectPreferredReplica, kadm.TopicsSet{"t": {0: {}}})
	must(t, err)
	if err := elected["t"][0].Err; !errors.Is(err, kerr.ElectionNotNeeded) {
		must(t, err)
	}
	cluster.Await("the election", func(im *metadata.Image) bool { return im.Partition(tp).Leader == 2 })

	produce := one.produceRequest("t", 0, batchOf("v"))
	produce.Version = 10
	p := ask[*kmsg.ProduceResponse](one, produce)
	want(t, "Produce's redirect", fmt.Sprintf("%d %s:%d", p.Topics[0].Partitions[0].CurrentLeader.LeaderID, p.Brokers[0].Host, p.Brokers[0].Port), "2 "+two.Addr())
	fetch := one.fetchRequest("t", 0, 0)
	fetch.Version = 16
	want(t, "Fetch's redirect", one.fetched(fetch).CurrentLeader.LeaderID, 2)
	two.write("t", 0, "v")

	// A follower that claims more of the first epoch than there was.
	fetch = two.fetchRequest("t", 2, 0)
	fetch.ReplicaID, fetch.Topics[0].Partitions[0].LastFetchedEpoch = 1, 0
	want(t, "where the logs diverge", two.fetched(fetch).DivergingEpoch.EndOffset, 1)

	// With a replica down, the new min.insync.replicas cannot be met.
	set, err := admin.AlterTopicConfigs(ctx, []kadm.AlterConfig{{Name: "min.insync.replicas", Value: new("2")}}, "t")
	must(t, errors.Join(err, set[0].Err))
	cluster.Broker(2).Stop()
	cluster.Await("a sole replica", func(im *metadata.Image) bool { return slices.Equal(im.Partition(tp).ISR, []metadata.BrokerID{1}) })
	want(t, "too few replicas", one.produced(produce).ErrorCode, 19)
	move := func(replicas ...int32) int16 {
		return ask[*kmsg.AlterPartitionAssignmentsResponse](one, &kmsg.AlterPartitionAssignmentsRequest{Topics: []kmsg.AlterPartitionAssignmentsRequestTopic{{
			Topic: "t", Partitions: []kmsg.AlterPartitionAssignmentsRequestTopicPartition{{Replicas: replicas}},
		}}}).Topics[0].Partitions[0].ErrorCode
	}
	want(t, "nothing to cancel", move(), 85)
}

func TestSlowMoveIsListedAndCancelled(t *testing.T) {
	cluster := brokertest.StartCluster(t, 2, brokertest.Options{Modules: []kernel.Module{kafka.Module}})
	cluster.CreateTopic(kernel.NewTopic{Name: "t", Partitions: -1, ReplicationFactor: -1, Assignment: [][]metadata.BrokerID{{1}}, Config: map[string]string{
		"leader.replication.throttled.replicas": "*",
	}})
	c := connect(t, cluster.Broker(1))
	admin, ctx := c.kadm(), patient(t)
	setOnBrokers(t, admin, "leader.replication.throttled.rate", "1")
	for range 5 {
		c.write("t", 0, strings.Repeat("x", 900_000))
	}
	for _, step := range []struct {
		target []int32
		listed string
	}{{[]int32{2}, "[{t 0 [2 1] [2] [1]}]"}, {nil, "[]"}} {
		moved, err := admin.AlterPartitionAssignments(ctx, kadm.AlterPartitionAssignmentsReq{"t": {0: step.target}})
		must(t, errors.Join(err, moved.Error()))
		listed, err := admin.ListPartitionReassignments(ctx, kadm.TopicsSet{"t": {0: {}}})
		must(t, err)
		want(t, "moves", fmt.Sprint(listed.Sorted()), step.listed)
	}
}
