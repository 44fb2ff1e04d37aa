//go:build interop

package cluster

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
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
