package security_test

import (
	"maps"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/coordination"
	"github.com/klamm/klamm/internal/brokertest"
	"github.com/klamm/klamm/storage/batch"
)

func produceOrder() kmsg.Request {
	records := batch.Build(batch.BuildOptions{}, batch.Record{Value: []byte("order"), Timestamp: time.Now().UnixMilli()})
	return &kmsg.ProduceRequest{Version: 9, Acks: -1, TimeoutMillis: 60_000, Topics: []kmsg.ProduceRequestTopic{
		{Topic: "orders", Partitions: []kmsg.ProduceRequestTopicPartition{{Records: records}}},
	}}
}

// fetchOrders opens a session, and waits for as long as a test may.
func fetchOrders(offset int64) *kmsg.FetchRequest {
	partition := kmsg.NewFetchRequestTopicPartition()
	partition.FetchOffset, partition.PartitionMaxBytes = offset, 1<<20
	req := kmsg.NewPtrFetchRequest()
	req.Version, req.SessionEpoch, req.MinBytes, req.MaxWaitMillis = 12, 0, 1, int32(brokertest.Patience.Milliseconds())
	req.Topics = []kmsg.FetchRequestTopic{{Topic: "orders", Partitions: []kmsg.FetchRequestTopicPartition{partition}}}
	return req
}

func describeTopic(name string) kmsg.Request {
	return &kmsg.MetadataRequest{Version: 12, Topics: []kmsg.MetadataRequestTopic{{Topic: &name}}}
}

func TestAChangeHoldsOnEveryBrokersOpenConnectionsOnceItIsAnswered(t *testing.T) {
	r := startRealm(t, 3)
	ana, admin := r.login(r.brokers[0], "ana"), r.login(r.brokers[2], "admin")
	for _, name := range []string{"orders", "ord+", "*", "orders", "ord+", "*"} {
		r.want(admin, grant("ana", kmsg.ACLOperationWrite, name), nil)
		r.want(ana, produceOrder(), nil)
		r.want(admin, revoke(strings.TrimSuffix(name, "+")), nil)
		r.want(ana, produceOrder(), kerr.TopicAuthorizationFailed)
	}
}

func TestARevocationStopsAWaitingFetchAndItsSession(t *testing.T) {
	r := startRealm(t, 1)
	b := r.brokers[0]
	ana, idle, admin := r.login(b, "ana"), r.login(b, "ana"), r.login(b, "admin")
	r.want(admin, grant("ana", kmsg.ACLOperationRead, "orders"), nil)
	r.want(admin, produceOrder(), nil)
	continued := func(opened kmsg.Response) *kmsg.FetchRequest {
		req := fetchOrders(1)
		if req.SessionID, req.SessionEpoch = opened.(*kmsg.FetchResponse).SessionID, 1; req.SessionID == 0 {
			t.Fatal("no session was opened")
		}
		return req
	}
	waiting, later := continued(r.want(ana, fetchOrders(0), nil)), continued(r.want(idle, fetchOrders(0), nil))
	r.must(ana.Send(r.ctx, waiting))

	r.want(admin, revoke("orders"), nil)
	r.want(admin, produceOrder(), nil)
	woken := &kmsg.FetchResponse{Version: 12}
	r.must(ana.Receive(r.ctx, woken))
	r.wantCode(woken, kerr.TopicAuthorizationFailed)
	later.Topics = nil // The session alone remembers what is fetched.
	for _, resp := range []kmsg.Response{woken, r.want(idle, later, kerr.TopicAuthorizationFailed)} {
		if p := resp.(*kmsg.FetchResponse).Topics[0].Partitions[0]; len(p.RecordBatches) > 0 || p.HighWatermark != -1 {
			t.Errorf("the refusal has %d bytes of records and the watermark %d", len(p.RecordBatches), p.HighWatermark)
		}
	}
}

func TestWritingToAnyTopicAllowsIdempotence(t *testing.T) {
	r := startRealm(t, 1)
	ana, admin := r.login(r.brokers[0], "ana"), r.login(r.brokers[0], "admin")
	initID := &kmsg.InitProducerIDRequest{Version: 4, ProducerID: -1, ProducerEpoch: -1}
	r.want(admin, grant("ana", kmsg.ACLOperationRead, "orders"), nil)
	r.want(ana, initID, kerr.ClusterAuthorizationFailed)
	r.want(admin, grant("ana", kmsg.ACLOperationWrite, "not-yet-made+"), nil)
	r.want(ana, initID, nil)
}

func TestAnUnreadableNodeClosesWhatItCoversUntilItIsRemoved(t *testing.T) {
	r := startRealm(t, 1, "allow.everyone.if.no.acl.found=true")
	b := r.brokers[0]
	r.want(r.login(b, "ana"), describeTopic("orders"), nil)
	_, err := r.session().Commit(r.ctx, coordination.Create("/kafka-acl-extended/prefixed/Topic/ord", []byte(`{"version":1,"acls":[{"princ`)))
	r.must(err)
	b.Restart()

	ana, admin := r.login(b, "ana"), r.login(b, "admin")
	r.want(ana, describeTopic("orders"), kerr.TopicAuthorizationFailed)
	r.want(ana, describeTopic("other"), kerr.UnknownTopicOrPartition)
	r.want(admin, describeTopic("orders"), nil)
	if !strings.Contains(b.Log(), "/kafka-acl-extended/prefixed/Topic/ord") {
		t.Error("the log does not name the node")
	}
	partly := revoke("ord")
	partly.Filters[0].Principal = new("User:bo")
	r.want(admin, partly, kerr.InvalidRequest)
	r.want(admin, grant("ana", kmsg.ACLOperationAll, "ord+"), kerr.InvalidRequest)
	r.want(ana, describeTopic("orders"), kerr.TopicAuthorizationFailed)
	r.want(admin, revoke("ord"), nil)
	r.want(ana, describeTopic("orders"), nil)
}

func TestACLsOutliveARestartAndAreNeverIgnored(t *testing.T) {
	r := startRealm(t, 1, "allow.everyone.if.no.acl.found=true")
	b := r.brokers[0]
	r.want(r.login(b, "admin"), grant("bo", kmsg.ACLOperationRead, "orders"), nil)
	b.Restart()
	r.want(r.login(b, "ana"), describeTopic("orders"), kerr.TopicAuthorizationFailed)

	b.Stop()
	maps.Copy(b.Settings, pairs("authorizer.class.name=", "super.users="))
	if err := b.TryStart(); err == nil || !strings.Contains(err.Error(), "set authorizer.class.name") {
		t.Errorf("a start without the authorizer: %v", err)
	}
}

func TestAnACLThatCannotHoldIsRefusedAlone(t *testing.T) {
	r := startRealm(t, 1)
	admin := r.login(r.brokers[0], "admin")
	for name, spoil := range map[string]func(*kmsg.CreateACLsRequestCreation){
		"slash":     func(c *kmsg.CreateACLsRequestCreation) { c.ResourceName = "a/b" },
		"dots":      func(c *kmsg.CreateACLsRequestCreation) { c.ResourceName = ".." },
		"no name":   func(c *kmsg.CreateACLsRequestCreation) { c.ResourceName = "" },
		"cluster":   func(c *kmsg.CreateACLsRequestCreation) { c.ResourceType = kmsg.ACLResourceTypeCluster },
		"type":      func(c *kmsg.CreateACLsRequestCreation) { c.ResourceType = 99 },
		"pattern":   func(c *kmsg.CreateACLsRequestCreation) { c.ResourcePatternType = kmsg.ACLResourcePatternTypeMatch },
		"operation": func(c *kmsg.CreateACLsRequestCreation) { c.Operation = -3 },
		"principal": func(c *kmsg.CreateACLsRequestCreation) { c.Principal = "ana" },
		"bytes":     func(c *kmsg.CreateACLsRequestCreation) { c.Principal = "User:\xff" },
		"network":   func(c *kmsg.CreateACLsRequestCreation) { c.Host = "10.0.0.0/33" },
	} {
		req := grant("ana", kmsg.ACLOperationRead, "orders")
		req.Creations = append(req.Creations, req.Creations[0])
		spoil(&req.Creations[0])
		if results := r.want(admin, req, kerr.InvalidRequest).(*kmsg.CreateACLsResponse).Results; results[1].ErrorCode != 0 {
			t.Errorf("%s: the sound ACL beside it was refused", name)
		}
	}
}

func TestAccessSettingsThatWouldMisleadStopTheStart(t *testing.T) {
	for want, settings := range map[string][]string{
		"cannot enforce another authorizer": {"authorizer.class.name=com.example.RangerAuthorizer"},
		"put semicolons":                    {"super.users=User:admin, User:broker"},
		"Type:name":                         {"super.users=admin"},
		"each user needs a name":            {"scram.bootstrap.users=SCRAM-SHA-256=[password=hunter2]"},
		"no listener has it":                {"admin.sasl.mechanisms=PLAIN"},
		"cannot write audit.log.file":       {"audit.log.file=" + t.TempDir()},
	} {
		err := brokertest.New(t, realmOptions(settings...)).TryStart()
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%v: got %v, want %q", settings, err, want)
		}
	}
}

// Files that boot Kafka often have these, left from a template.
func TestAccessSettingsWithoutAnAuthorizerAreWarnedOf(t *testing.T) {
	for want, settings := range map[string][]string{
		"super.users is set":                    {"authorizer.class.name="},
		"allow.everyone.if.no.acl.found is set": {"authorizer.class.name=", "super.users=", "allow.everyone.if.no.acl.found=false"},
	} {
		if log := brokertest.Start(t, realmOptions(settings...)).Log(); !strings.Contains(log, want) {
			t.Errorf("%v: the log lacks %q:\n%s", settings, want, log)
		}
	}
}

func TestVersion0MeansLiteralPatterns(t *testing.T) {
	r := startRealm(t, 1)
	ana, admin := r.login(r.brokers[0], "ana"), r.login(r.brokers[0], "admin")
	created, deleted := grant("ana", kmsg.ACLOperationRead, "orders"), revoke("orders")
	created.Version, deleted.Version = 0, 0
	r.want(admin, created, nil)
	r.want(admin, grant("bo", kmsg.ACLOperationRead, "orders+"), nil)
	r.want(ana, describeTopic("orders"), nil)
	listed := r.want(admin, &kmsg.DescribeACLsRequest{
		ResourceType: kmsg.ACLResourceTypeAny, Operation: kmsg.ACLOperationAny, PermissionType: kmsg.ACLPermissionTypeAny,
	}, nil).(*kmsg.DescribeACLsResponse).Resources
	if removed := r.want(admin, deleted, nil).(*kmsg.DeleteACLsResponse).Results[0].MatchingACLs; len(listed) != 1 || len(removed) != 1 {
		t.Errorf("it lists %v, and removes %v", listed, removed)
	}
	r.want(ana, describeTopic("orders"), kerr.TopicAuthorizationFailed)
}
