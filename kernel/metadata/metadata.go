// Package metadata is the immutable picture of the cluster: its brokers, topics and partitions.
//
// Slices inside these values are shared between images. Never write to one.
package metadata

import (
	"net"
	"slices"
	"strconv"

	"github.com/klamm/klamm/storage"
)

// BrokerID is a broker's broker.id.
type BrokerID int32

// NoBroker stands where there is no leader or no controller.
const NoBroker BrokerID = -1

// BrokerEpoch tells one registration of a broker from the next. It only rises.
type BrokerEpoch int64

// ControllerEpoch counts controller elections.
type ControllerEpoch int32

// An Endpoint is one advertised listener.
type Endpoint struct {
	Listener string // such as INTERNAL
	Protocol string // PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL
	Host     string
	Port     int32
}

// Address returns host:port, ready to dial.
func (e Endpoint) Address() string {
	return net.JoinHostPort(e.Host, strconv.Itoa(int(e.Port)))
}

// A Broker is a live member of the cluster.
type Broker struct {
	ID        BrokerID
	Rack      string
	Endpoints []Endpoint
}

// Endpoint returns the broker's endpoint for a listener name.
func (b Broker) Endpoint(listener string) (Endpoint, bool) {
	for _, e := range b.Endpoints {
		if e.Listener == listener {
			return e, true
		}
	}
	return Endpoint{}, false
}

// An Assignment says where a partition lives. The first replica is the preferred leader.
// During a reassignment Replicas holds both the old and the new ones.
type Assignment struct {
	Replicas, Adding, Removing []BrokerID
}

// Moving reports whether a reassignment is in progress.
func (a Assignment) Moving() bool { return len(a.Adding)+len(a.Removing) > 0 }

// Leadership says who leads a partition, and who holds everything that was acknowledged.
type Leadership struct {
	Leader BrokerID
	ISR    []BrokerID
	// LeaderEpoch rises with every change that the controller makes on its own.
	LeaderEpoch storage.LeaderEpoch
	// PartitionEpoch rises with every change, also those that the leader asks for.
	PartitionEpoch  int32
	ControllerEpoch ControllerEpoch
	// Recovering holds from an unclean election until its winner has taken over.
	Recovering bool
}

// InSync reports whether the broker is in the ISR.
func (l Leadership) InSync(id BrokerID) bool { return slices.Contains(l.ISR, id) }

// A Partition is one partition's place in the cluster.
type Partition struct {
	Assignment
	Leadership
	// Offline lists the replicas whose broker or disk is down.
	Offline []BrokerID
}

// A Topic lists its partitions by number.
type Topic struct {
	Name       string
	ID         storage.TopicID
	Partitions []Partition
}

// IsInternal reports whether brokers keep their own state in the topic. Clients can't produce to such a topic.
func IsInternal(topic string) bool {
	return topic == "__consumer_offsets" || topic == "__transaction_state"
}
