package security_test

import (
	"context"
	"maps"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/coordination"
	"github.com/klamm/klamm/internal/accesswalk"
	"github.com/klamm/klamm/internal/brokertest"
	"github.com/klamm/klamm/internal/rawkafka"
	"github.com/klamm/klamm/internal/saslclient"
	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/kernel/metadata"
	"github.com/klamm/klamm/plugins/admin"
	"github.com/klamm/klamm/plugins/cleanup/erase"
	"github.com/klamm/klamm/plugins/kafka"
	"github.com/klamm/klamm/plugins/quotas"
	"github.com/klamm/klamm/plugins/security"
)

// A realm is brokers with ACLs, whose one listener takes SCRAM-SHA-512, also from each other. The users admin and broker
// are super users, and ana has no rights. Each password is the user's name and "-secret".
type realm struct {
	t       *testing.T
	ctx     context.Context
	brokers []*brokertest.Broker
}

func realmOptions(settings ...string) brokertest.Options {
	all := map[string]string{
		"listener.security.protocol.map": "PLAINTEXT:SASL_PLAINTEXT", "inter.broker.listener.name": "PLAINTEXT",
		"sasl.enabled.mechanisms": "SCRAM-SHA-512", "connection.failed.authentication.delay.ms": "0",
		"listener.name.plaintext.scram-sha-512.sasl.jaas.config": `org.apache.kafka.common.security.scram.ScramLoginModule required username="broker" password="broker-secret";`,
		"scram.bootstrap.users": "SCRAM-SHA-512=[name=admin,password=admin-secret],SCRAM-SHA-512=[name=broker,password=broker-secret]," +
			"SCRAM-SHA-512=[name=ana,password=ana-secret]",
		"authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer", "super.users": "User:admin; User:broker",
	}
	maps.Copy(all, pairs(settings...))
	return brokertest.Options{Modules: []kernel.Module{kafka.Module, quotas.Module, security.Module, admin.Module, kernel.Plugin(erase.Plugin)}, Settings: all}
}

func pairs(settings ...string) map[string]string {
	all := map[string]string{}
	for _, setting := range settings {
		key, value, _ := strings.Cut(setting, "=")
		all[key] = value
	}
	return all
}

// startRealm starts a standalone broker, or a cluster. Broker 1 leads the topic orders.
func startRealm(t *testing.T, size int, settings ...string) *realm {
	ctx, cancel := context.WithTimeout(t.Context(), brokertest.Patience)
	t.Cleanup(cancel)
	r := &realm{t: t, ctx: ctx}
	orders := kernel.NewTopic{Name: "orders", Partitions: -1, ReplicationFactor: -1, Assignment: [][]metadata.BrokerID{[]metadata.BrokerID{1, 2}[:min(size, 2)]}}
	if size == 1 {
		r.brokers = []*brokertest.Broker{brokertest.Start(t, realmOptions(settings...))}
		r.brokers[0].CreateTopic(orders)
	} else {
		c := brokertest.StartCluster(t, size, realmOptions(settings...))
		r.brokers = c.Brokers
		c.CreateTopic(orders)
	}
	return r
}

func (r *realm) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func (r *realm) tryLogin(b *brokertest.Broker, user, password string) (*rawkafka.Conn, error) {
	conn, err := rawkafka.Dial(r.ctx, b.Addr())
	r.must(err)
	r.t.Cleanup(func() { _ = conn.Close() })
	_, err = saslclient.Login(r.ctx, conn.Conn, mechanism("SCRAM-SHA-512", user, password))
	return conn, err
}

func (r *realm) login(b *brokertest.Broker, user string) *rawkafka.Conn {
	r.t.Helper()
	conn, err := r.tryLogin(b, user, user+"-secret")
	r.must(err)
	return conn
}

func (r *realm) admin() *kadm.Client {
	client, err := kgo.NewClient(kgo.SeedBrokers(r.brokers[0].Addr()), kgo.SASL(mechanism("SCRAM-SHA-512", "admin", "admin-secret")))
	r.must(err)
	r.t.Cleanup(client.Close)
	return kadm.NewClient(client)
}

// want sends a request, and fails the test unless its only error is the one given.
func (r *realm) want(conn *rawkafka.Conn, req kmsg.Request, want error) kmsg.Response {
	r.t.Helper()
	resp, err := conn.Do(r.ctx, req)
	r.must(err)
	r.wantCode(resp, want)
	return resp
}

func (r *realm) wantCode(resp kmsg.Response, want error) {
	r.t.Helper()
	codes := append(accesswalk.Codes(resp), 0)
	if got := kerr.ErrorForCode(codes[0]); got != want || len(codes) > 2 { //nolint:errorlint // Neither is wrapped.
		r.t.Errorf("%s: got %v, want %v", kmsg.NameForKey(resp.Key()), got, want)
	}
}

func (r *realm) session() coordination.Session {
	s, err := r.brokers[0].Host().Session()
	r.must(err)
	return s
}

// grant spells an ACL on a topic, or with the name kafka-cluster on the cluster. A name that ends with "+" is a prefix.
func grant(user string, op kmsg.ACLOperation, name string) *kmsg.CreateACLsRequest {
	c := kmsg.CreateACLsRequestCreation{
		ResourceType: kmsg.ACLResourceTypeTopic, ResourcePatternType: kmsg.ACLResourcePatternTypeLiteral,
		Principal: "User:" + user, Host: "*", Operation: op, PermissionType: kmsg.ACLPermissionTypeAllow,
	}
	var prefix bool
	if c.ResourceName, prefix = strings.CutSuffix(name, "+"); prefix {
		c.ResourcePatternType = kmsg.ACLResourcePatternTypePrefixed
	} else if name == "kafka-cluster" {
		c.ResourceType = kmsg.ACLResourceTypeCluster
	}
	return &kmsg.CreateACLsRequest{Version: 3, Creations: []kmsg.CreateACLsRequestCreation{c}}
}

// revoke removes all ACLs with the name.
func revoke(name string) *kmsg.DeleteACLsRequest {
	return &kmsg.DeleteACLsRequest{Version: 3, Filters: []kmsg.DeleteACLsRequestFilter{{
		ResourceType: kmsg.ACLResourceTypeAny, ResourceName: &name, ResourcePatternType: kmsg.ACLResourcePatternTypeAny,
		Operation: kmsg.ACLOperationAny, PermissionType: kmsg.ACLPermissionTypeAny,
	}}}
}

func setConfig(kind kmsg.ConfigResourceType, name, key, value string) *kmsg.IncrementalAlterConfigsRequest {
	return &kmsg.IncrementalAlterConfigsRequest{Version: 1, Resources: []kmsg.IncrementalAlterConfigsRequestResource{
		{ResourceType: kind, ResourceName: name, Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: key, Value: &value}}},
	}}
}
