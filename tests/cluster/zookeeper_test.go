//go:build interop

package cluster

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/internal/realkafka"
	"github.com/klamm/klamm/tests/internal/fixture"
)

func TestZooKeepersShellShowsKafkasJSON(t *testing.T) {
	c := startCluster(t)
	fixture.CreateTopic(t, c.Bootstrap, "orders", 1, 3, "retention.ms=60000")
	view := c.awaitHealth(t)
	replicas, err := json.Marshal(partitions(view, "orders")[0].Replicas)
	fixture.Check(t, err)
	_, port, _ := strings.Cut(c.brokers[2].Addr, ":")

	znodes := [][2]string{
		{"/controller", `{"version":2,"brokerid":1,"timestamp":"now","kraftControllerEpoch":-1}`},
		{"/controller_epoch", `1`},
		{"/cluster/id", fmt.Sprintf(`{"version":"1","id":%q}`, *view.ClusterID)},
		{"/brokers/ids/2", fmt.Sprintf(`{"version":5,"host":"127.0.0.1","port":%s,"endpoints":["PLAINTEXT://%s"],"jmx_port":-1,
			"listener_security_protocol_map":{"PLAINTEXT":"PLAINTEXT"},"timestamp":"now","features":{}}`, port, c.brokers[2].Addr)},
		{"/brokers/topics/orders", fmt.Sprintf(`{"version":3,"topic_id":%q,"partitions":{"0":%s},"adding_replicas":{},"removing_replicas":{}}`,
			c.topicID(t, "orders"), replicas)},
		{"/brokers/topics/orders/partitions/0/state", fmt.Sprintf(`{"version":1,"leader":%d,"leader_epoch":0,"controller_epoch":1,"isr":%s}`,
			partitions(view, "orders")[0].Leader, replicas)},
		{"/config/topics/orders", `{"version":1,"config":{"retention.ms":"60000"}}`},
	}
	var commands []string
	for _, znode := range znodes {
		commands = append(commands, "get "+znode[0])
	}
	out := regexp.MustCompile(`"timestamp":"\d{13}"`).ReplaceAllString(c.shell(t, commands...), `"timestamp":"now"`)
	shown := regexp.MustCompile(`(?m)^[{\d].*$`).FindAllString(out, -1)
	if len(shown) != len(znodes) {
		t.Fatalf("the shell shows %d of %d znodes:\n%s", len(shown), len(znodes), out)
	}
	for i, znode := range znodes {
		var got, want any
		fixture.Check(t, errors.Join(json.Unmarshal([]byte(shown[i]), &got), json.Unmarshal([]byte(znode[1]), &want)))
		if object, ok := got.(map[string]any); ok {
			delete(object, "klamm") // Klamm's additions; Kafka skips keys that it doesn't know.
		}
		if !reflect.DeepEqual(got, want) {
			t.Errorf("%s holds %s, want %s", znode[0], shown[i], znode[1])
		}
	}
}

func (c *cluster) topicID(t *testing.T, topic string) string {
	topics, err := fixture.Admin(t, c.Bootstrap).ListTopics(fixture.Context(t), topic)
	fixture.Check(t, err)
	id := topics[topic].ID
	return base64.RawURLEncoding.EncodeToString(id[:])
}

func TestConfigWrittenStraightToZooKeeperIsPickedUp(t *testing.T) {
	c := startCluster(t)
	fixture.CreateTopic(t, c.Bootstrap, "orders", 3, 3)
	c.shell(t,
		`set /config/topics/orders {"version":1,"config":{"max.message.bytes":"500"}}`,
		`create -s /config/changes/config_change_ {"version":2,"entity_path":"topics/orders"}`)
	for partition := range int32(3) { // Each has another leader.
		fixture.Eventually(t, func() error {
			client := fixture.Client(t, c.Bootstrap, kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerBatchCompression(kgo.NoCompression()))
			defer client.Close()
			err := client.ProduceSync(fixture.Context(t), &kgo.Record{Topic: "orders", Partition: partition, Value: make([]byte, 600)}).FirstErr()
			if !errors.Is(err, kerr.MessageTooLarge) {
				return errors.Join(errors.New("a record over the new limit is not refused for its size"), err)
			}
			return nil
		})
	}

	// Kafka 3.9's tool writes a broker's config to ZooKeeper only while that broker is down.
	fixture.Check(t, c.brokers[3].Stop(fixture.Context(t)))
	_, err := fixture.Kafka(t, realkafka.V3).Run(fixture.Context(t), "kafka-configs",
		"--zookeeper", c.connect, "--alter", "--entity-type", "brokers", "--entity-name", "3", "--add-config", "log.retention.ms=7200000")
	fixture.Check(t, err)
	fixture.Check(t, c.brokers[3].Start(fixture.Context(t)))
	c.awaitConfig(t, 3, "log.retention.ms", "7200000")

	c.Run(t, "kafka-configs --alter --broker-defaults --add-config log.cleaner.threads=3")
	for id := range c.brokers {
		c.awaitConfig(t, id, "log.cleaner.threads", "3")
	}
}

func (c *cluster) awaitConfig(t *testing.T, id int32, key, want string) {
	t.Helper()
	fixture.Eventually(t, func() error {
		response, err := c.ask(t, id, &kmsg.DescribeConfigsRequest{Version: 4, Resources: []kmsg.DescribeConfigsRequestResource{
			{ResourceType: kmsg.ConfigResourceTypeBroker, ResourceName: fmt.Sprint(id), ConfigNames: []string{key}},
		}})
		if err != nil {
			return err
		}
		resource := response.(*kmsg.DescribeConfigsResponse).Resources[0]
		if len(resource.Configs) != 1 || resource.Configs[0].Value == nil || *resource.Configs[0].Value != want {
			return fmt.Errorf("broker %d does not have %s=%s: %+v", id, key, want, resource)
		}
		return nil
	})
}

func TestDuplicateBrokerIDIsRefused(t *testing.T) {
	c := startCluster(t)
	load := c.loadedTopic(t)
	twin, err := fixture.Klamm(t).NewZooKeeperBroker(t.TempDir(), 2, c.connect)
	fixture.Check(t, err)
	fixture.Own(t, &twin.Server)
	fixture.Check(t, twin.Launch())
	err = twin.Wait(fixture.Context(t))
	if exit, ok := errors.AsType[*exec.ExitError](err); !ok || exit.ExitCode() != 1 {
		t.Fatalf("the twin ended with %v, want exit status 1", err)
	}
	fixture.WantText(t, twin.Log(), "broker.id", c.brokers[2].Addr)
	for _, p := range partitions(c.awaitHealth(t), "orders") {
		if p.LeaderEpoch != 0 {
			t.Errorf("the twin disturbed partition %d: %+v", p.Partition, p)
		}
	}
	load.Verify(t)
}

func TestRestartRightAfterKill9TakesItsIDBack(t *testing.T) {
	c := startCluster(t)
	load := c.loadedTopic(t)
	for _, broker := range c.brokers {
		broker.Kill()
		fixture.Check(t, broker.Start(fixture.Context(t)))
		c.awaitHealth(t)
	}

	// With all three dead, nobody is left to clear their registrations.
	for _, broker := range c.brokers {
		broker.Kill()
	}
	for _, broker := range c.brokers {
		fixture.Check(t, broker.Launch())
	}
	load.Verify(t)
	c.awaitEqualReplicas(t, "orders")
}

func TestLeadersServeWhileZooKeeperIsDown(t *testing.T) {
	c := startCluster(t, shortSession)
	load := c.loadedTopic(t)
	fixture.Commit(t, c.Bootstrap, "readers", "orders", 1)
	c.awaitHealth(t)

	c.zooKeeper.Kill()
	fixture.Eventually(t, func() error {
		for _, broker := range c.brokers {
			if !strings.Contains(broker.Log(), "gave up the ZooKeeper session") {
				return fmt.Errorf("%s still hopes for its session", broker.Name)
			}
		}
		return nil
	})
	load.AwaitProgress(t)
	fixture.Commit(t, c.Bootstrap, "readers", "orders", 2)
	if len(fixture.ReadAll(t, c.Bootstrap, "orders")) == 0 {
		t.Error("a new consumer reads nothing")
	}

	fixture.Check(t, c.zooKeeper.Start(fixture.Context(t)))
	admin := fixture.Admin(t, c.Bootstrap)
	fixture.Eventually(t, func() error {
		_, err := admin.CreateTopic(fixture.Context(t), 3, 3, nil, "afterwards")
		if errors.Is(err, kerr.TopicAlreadyExists) { // An earlier try timed out, but worked.
			return nil
		}
		return err
	})
	fixture.StartLoad(t, c.Bootstrap, "afterwards", 3).Verify(t)
	load.Verify(t)
	c.awaitEqualReplicas(t, "orders")
}
