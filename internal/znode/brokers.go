package znode

import (
	"encoding/json"
	"fmt"
	"net"
	"strconv"
	"strings"
	"time"

	"github.com/klamm/klamm/coordination"
	"github.com/klamm/klamm/kernel/metadata"
)

type object = map[string]any

func encode(v any) []byte {
	data, err := json.Marshal(v)
	if err != nil {
		panic(fmt.Sprintf("znode: %T is not JSON: %v", v, err))
	}
	return data
}

func millis(t time.Time) string { return strconv.FormatInt(t.UnixMilli(), 10) }

// A Registration says that a broker is alive, and where.
type Registration struct {
	metadata.Broker
	Epoch metadata.BrokerEpoch
	// Directory is the id of a Klamm broker's first log folder. Kafka's brokers have none here.
	Directory string
	// StayedUp says that the broker has only lost a session since it took its roles, and so has all that it ever had.
	StayedUp bool
	// Welcomed says that its Welcome node exists. It is no part of the registration's own node.
	Welcomed bool
}

type klammNode struct {
	Directory string `json:"directory_id"`
	StayedUp  bool   `json:"stayed_up,omitempty"`
}

// IsKafka reports whether the broker is Apache Kafka's, and so knows none of Klamm's additions.
func (r Registration) IsKafka() bool { return r.Directory == "" }

// EncodeRegistration leaves out the epoch, which is the revision that creates the node.
func EncodeRegistration(r Registration, now time.Time) []byte {
	endpoints, protocols := []string{}, map[string]string{}
	node := object{
		"version": 5, "host": nil, "port": -1, "jmx_port": -1, "timestamp": millis(now), "features": object{},
		"klamm": klammNode{Directory: r.Directory, StayedUp: r.StayedUp},
	}
	for _, e := range r.Endpoints {
		endpoints = append(endpoints, e.Listener+"://"+e.Address())
		protocols[e.Listener] = e.Protocol
		if e.Protocol == "PLAINTEXT" && node["host"] == nil {
			node["host"], node["port"] = e.Host, e.Port
		}
	}
	node["endpoints"], node["listener_security_protocol_map"] = endpoints, protocols
	if r.Rack != "" {
		node["rack"] = r.Rack
	}
	return encode(node)
}

// DecodeRegistration reads the node of the broker with the given id.
func DecodeRegistration(id metadata.BrokerID, n coordination.Node) (Registration, error) {
	var node struct {
		Endpoints []string          `json:"endpoints"`
		Protocols map[string]string `json:"listener_security_protocol_map"`
		Rack      string            `json:"rack"`
		Klamm     klammNode         `json:"klamm"`
	}
	if err := json.Unmarshal(n.Data, &node); err != nil {
		return Registration{}, fmt.Errorf("read %s: %w", Broker(id), err)
	}
	r := Registration{
		Broker: metadata.Broker{ID: id, Rack: node.Rack}, Epoch: metadata.BrokerEpoch(n.Created),
		Directory: node.Klamm.Directory, StayedUp: node.Klamm.StayedUp,
	}
	for _, text := range node.Endpoints {
		listener, address, _ := strings.Cut(text, "://")
		host, portText, errAddress := net.SplitHostPort(address)
		port, errPort := strconv.ParseUint(portText, 10, 16)
		if errAddress != nil || errPort != nil {
			return Registration{}, fmt.Errorf("read %s: endpoint %q is not NAME://host:port", Broker(id), text)
		}
		r.Endpoints = append(r.Endpoints, metadata.Endpoint{Listener: listener, Protocol: node.Protocols[listener], Host: host, Port: int32(port)})
	}
	return r, nil
}

// EncodeController returns the winner's claim.
func EncodeController(id metadata.BrokerID, now time.Time) []byte {
	return encode(object{"version": 2, "brokerid": id, "timestamp": millis(now), "kraftControllerEpoch": -1})
}

// EncodeDiskEvent says that one of a broker's log folders has failed.
func EncodeDiskEvent(id metadata.BrokerID) []byte {
	return encode(object{"version": 1, "broker": id, "event": 1})
}

// DecodeDiskEvent returns the broker whose folder has failed.
func DecodeDiskEvent(data []byte) (metadata.BrokerID, error) {
	var node struct {
		Broker metadata.BrokerID `json:"broker"`
	}
	err := json.Unmarshal(data, &node)
	return node.Broker, err
}

// EncodeProducerBlock records that the ids from first to last went to a broker.
func EncodeProducerBlock(to metadata.BrokerID, first, last int64) []byte {
	return encode(object{"version": 1, "broker": to, "block_start": strconv.FormatInt(first, 10), "block_end": strconv.FormatInt(last, 10)})
}

// DecodeProducerBlock returns the first producer id that has not been given out.
func DecodeProducerBlock(data []byte) (int64, error) {
	if len(data) == 0 {
		return 0, nil
	}
	var node struct {
		Last *int64 `json:"block_end,string"`
	}
	if err := json.Unmarshal(data, &node); err != nil || node.Last == nil {
		return 0, fmt.Errorf("read %s: %q has no block_end", ProducerBlock, data)
	}
	return *node.Last + 1, nil
}
