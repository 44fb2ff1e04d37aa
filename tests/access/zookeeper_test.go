//go:build interop

package access

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/klamm/klamm/coordination/zookeeper"
	"github.com/klamm/klamm/internal/accesswalk"
	"github.com/klamm/klamm/internal/rawkafka"
	"github.com/klamm/klamm/internal/realkafka"
	"github.com/klamm/klamm/internal/saslclient"
	"github.com/klamm/klamm/internal/scramcred"
	"github.com/klamm/klamm/tests/internal/fixture"
)

const (
	literal, prefixed = kmsg.ACLResourcePatternTypeLiteral, kmsg.ACLResourcePatternTypePrefixed
	topic             = kmsg.ACLResourceTypeTopic
)

func allow(kind kmsg.ACLResourceType, pattern kmsg.ACLResourcePatternType, name string, op kmsg.ACLOperation) *kmsg.CreateACLsRequest {
	return &kmsg.CreateACLsRequest{Version: 3, Creations: []kmsg.CreateACLsRequestCreation{{
		ResourceType: kind, ResourcePatternType: pattern, ResourceName: name,
		Principal: "User:" + accesswalk.Nobody, Host: "*", Operation: op, PermissionType: kmsg.ACLPermissionTypeAllow,
	}}}
}

func revoke(name string) kmsg.Request {
	return &kmsg.DeleteACLsRequest{Version: 3, Filters: []kmsg.DeleteACLsRequestFilter{{
		ResourceType: kmsg.ACLResourceTypeAny, ResourceName: &name, ResourcePatternType: kmsg.ACLResourcePatternTypeAny,
		Operation: kmsg.ACLOperationAny, PermissionType: kmsg.ACLPermissionTypeAny,
	}}}
}

// setUser makes the name the password too.
func setUser(t *testing.T, name string) kmsg.Request {
	salted, err := scramcred.SHA256.SaltWith([]byte("salt"), name, 5000)
	fixture.Check(t, err)
	return &kmsg.AlterUserSCRAMCredentialsRequest{Upsertions: []kmsg.AlterUserSCRAMCredentialsRequestUpsertion{
		{Name: name, Mechanism: 1, Iterations: 5000, Salt: salted.Salt, SaltedPassword: salted.Password},
	}}
}

func TestAgainstKafka3(t *testing.T) {
	t.Parallel()
	zk := fixture.ZooKeeper(t)
	launchKlamm := func(id int, chroot string, settings ...string) broker {
		node, err := fixture.Klamm(t).NewZooKeeperBroker(t.TempDir(), id, zk.Addr+chroot, settings...)
		fixture.Check(t, err)
		return launch(t, node, realkafka.ACLAuthorizer)
	}
	node, err := fixture.Kafka(t, realkafka.V3).NewZooKeeperBroker(t.TempDir(), 1, zk.Addr+"/kafka")
	fixture.Check(t, err)
	kafka, klamm := launch(t, node, realkafka.ACLAuthorizer), launchKlamm(1, "/alone")
	awaitReady(t, kafka, klamm)

	t.Run("refusals", func(t *testing.T) {
		w := accesswalk.World{Prefix: accesswalk.Absent, TopicID: [16]byte{1}}
		compareRefusals(t, [2]broker{kafka, klamm}, [2]accesswalk.World{w, w}, betweenBrokers)
	})
	t.Run("znodes", func(t *testing.T) {
		denial := allow(kmsg.ACLResourceTypeGroup, prefixed, "team: é&", kmsg.ACLOperationAll)
		denial.Creations[0].PermissionType, denial.Creations[0].Host, denial.Creations[0].Principal = kmsg.ACLPermissionTypeDeny, "10.0.0.1", "User:CN=a&b"
		for _, req := range []kmsg.Request{
			allow(topic, literal, "old", kmsg.ACLOperationDescribe), allow(topic, literal, "*", kmsg.ACLOperationIdempotentWrite), denial,
			allow(kmsg.ACLResourceTypeCluster, literal, "kafka-cluster", kmsg.ACLOperationDescribeConfigs),
			allow(kmsg.ACLResourceTypeTransactionalId, literal, "a:b", kmsg.ACLOperationWrite),
			allow(kmsg.ACLResourceTypeTransactionalId, prefixed, "gone", kmsg.ACLOperationWrite), revoke("gone"),
			allow(kmsg.ACLResourceTypeUser, literal, "User:x", kmsg.ACLOperationCreateTokens), setUser(t, "an a*"),
		} {
			kafka.do(t, req)
			klamm.do(t, req)
		}
		if want, got := securityNodes(t, zk.Addr+"/kafka"), securityNodes(t, zk.Addr+"/alone"); got != want {
			t.Errorf("Klamm wrote:\n%s\nKafka wrote:\n%s", got, want)
		}
	})
	t.Run("one cluster", func(t *testing.T) {
		kafka.do(t, allow(topic, prefixed, "before", kmsg.ACLOperationRead))
		member := launchKlamm(2, "/kafka", "scram.bootstrap.users=SCRAM-SHA-256=[name=first,password=first]")
		awaitReady(t, member)
		fixture.Check(t, member.nobodySees(t, "before-klamm", true))
		fixture.Eventually(t, func() error { return kafka.admits(t, "first") })
		for i, pair := range [][2]broker{{kafka, member}, {member, kafka}} {
			through, other := pair[0], pair[1]
			for _, pattern := range []kmsg.ACLResourcePatternType{literal, prefixed} {
				through.do(t, allow(topic, pattern, "shared", kmsg.ACLOperationRead))
				fixture.Eventually(t, func() error { return other.nobodySees(t, "shared", true) })
				through.do(t, revoke("shared"))
				fixture.Eventually(t, func() error { return other.nobodySees(t, "shared", false) })
			}
			user := fmt.Sprint("user", i)
			through.do(t, setUser(t, user))
			fixture.Eventually(t, func() error { return other.admits(t, user) })
		}
	})
}

func (b broker) nobodySees(t *testing.T, name string, want bool) error {
	conn, err := accesswalk.Login(fixture.Context(t), b.sasl, accesswalk.Nobody)
	fixture.Check(t, err)
	defer conn.Close()
	resp, err := conn.Do(fixture.Context(t), &kmsg.MetadataRequest{Version: 9, Topics: []kmsg.MetadataRequestTopic{{Topic: &name}}})
	fixture.Check(t, err)
	const unknownTopic, refused = 3, 29
	if codes := accesswalk.Codes(resp); !slices.Equal(codes, map[bool][]int16{true: {unknownTopic}, false: {refused}}[want]) {
		return fmt.Errorf("%s answers %v about %s", b.Name, codes, name)
	}
	return nil
}

func (b broker) admits(t *testing.T, user string) error {
	conn, err := rawkafka.Dial(fixture.Context(t), b.sasl)
	fixture.Check(t, err)
	_, err = saslclient.Login(fixture.Context(t), conn.Conn, scram.Auth{User: user, Pass: user}.AsSha256Mechanism())
	return errors.Join(err, conn.Close())
}

// securityNodes spells out the paths and bytes of the ACLs, their notifications and the users.
func securityNodes(t *testing.T, connect string) string {
	ctx := fixture.Context(t)
	backend, err := zookeeper.New(zookeeper.Config{Connect: connect})
	fixture.Check(t, err)
	defer backend.Close()
	session, err := backend.Connect(ctx)
	fixture.Check(t, err)
	defer session.Close()

	var text strings.Builder
	paths := []string{"/kafka-acl", "/kafka-acl-extended", "/kafka-acl-changes", "/kafka-acl-extended-changes", "/config/users", "/config/changes"}
	for ; len(paths) > 0; paths = paths[1:] {
		node, err := session.Get(ctx, paths[0])
		fixture.Check(t, err)
		fmt.Fprintf(&text, "%s %s\n", paths[0], node.Data)
		children, err := session.Children(ctx, paths[0])
		fixture.Check(t, err)
		for _, name := range children {
			paths = append(paths, path.Join(paths[0], name))
		}
	}
	return text.String()
}
