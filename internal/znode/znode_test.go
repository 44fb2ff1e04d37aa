package znode

import (
	"encoding/json"
	"reflect"
	"testing"
	"time"

	"github.com/klamm/klamm/coordination"
	"github.com/klamm/klamm/kernel/metadata"
	"github.com/klamm/klamm/storage"
)

type ids = []metadata.BrokerID

var registration = Registration{Directory: "d", Broker: metadata.Broker{ID: 1, Rack: "east", Endpoints: []metadata.Endpoint{
	{Listener: "OUT", Protocol: "SSL", Host: "::1", Port: 9093}, {Listener: "IN", Protocol: "PLAINTEXT", Host: "h", Port: 9092},
}}}

func samples() map[string][]byte {
	now := time.UnixMilli(5)
	return map[string][]byte{
		`{"version":5,"host":"h","port":9092,"endpoints":["OUT://[::1]:9093","IN://h:9092"],"rack":"east","klamm":{"directory_id":"d"},
		  "listener_security_protocol_map":{"OUT":"SSL","IN":"PLAINTEXT"},"jmx_port":-1,"timestamp":"5","features":{}}`: EncodeRegistration(registration, now),
		`{"version":3,"topic_id":"AQAAAAAAAAAAAAAAAAAAAA","partitions":{"0":[2,1]},"adding_replicas":{"0":[2]},"removing_replicas":{}}`: EncodeTopic(
			storage.TopicID{1}, []metadata.Assignment{{Replicas: ids{2, 1}, Adding: ids{2}}}),
		`{"version":1,"leader":1,"leader_epoch":2,"controller_epoch":3,"isr":[1],"leader_recovery_state":1}`: EncodeState(
			Leadership{Leadership: metadata.Leadership{Leader: 1, LeaderEpoch: 2, ControllerEpoch: 3, ISR: ids{1}, Recovering: true}}),
		`{"version":2,"brokerid":1,"timestamp":"5","kraftControllerEpoch":-1}`: EncodeController(1, now),
		`{"version":1,"broker":1,"block_start":"0","block_end":"999"}`:         EncodeProducerBlock(1, 0, 999),
		`{"version":1,"broker":1,"event":1}`:                                   EncodeDiskEvent(1),
		`{"version":"1","id":"c"}`:                                             EncodeClusterID("c"),
	}
}

func TestNodesAreKafkasJSON(t *testing.T) {
	for kafkas, ours := range samples() {
		var want, got any
		if json.Unmarshal([]byte(kafkas), &want) != nil || json.Unmarshal(ours, &got) != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("got  %s\nwant %s", ours, kafkas)
		}
	}
	got, err := DecodeRegistration(1, coordination.Node{Data: EncodeRegistration(registration, time.Time{})})
	if err != nil || !reflect.DeepEqual(got, registration) {
		t.Errorf("read back %+v, %v", got, err)
	}
}

func FuzzDecoders(f *testing.F) {
	for _, data := range samples() {
		f.Add(data)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		node := coordination.Node{Data: data}
		_, _ = DecodeRegistration(1, node)
		_, _ = DecodeClusterID(data)
		_, _ = DecodeDiskEvent(data)
		_, _ = DecodeProducerBlock(data)
		if state, err := DecodeState(node); err == nil {
			if again, err := DecodeState(coordination.Node{Data: EncodeState(state)}); err != nil || !reflect.DeepEqual(again, state) {
				t.Fatalf("%+v came back as %+v, %v", state, again, err)
			}
		}
		if id, partitions, err := DecodeTopic(data); err == nil {
			if againID, again, err := DecodeTopic(EncodeTopic(id, partitions)); err != nil || againID != id || len(again) != len(partitions) {
				t.Fatalf("%+v came back as %+v, %v", partitions, again, err)
			}
		}
	})
}
