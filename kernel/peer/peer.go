// Package peer is what brokers say to each other, apart from any wire format.
// The messages follow Kafka 3.9's requests of the same names.
package peer

import (
	"context"

	"github.com/klamm/klamm/kernel/metadata"
	"github.com/klamm/klamm/kernel/partition"
	"github.com/klamm/klamm/storage"
)

// Peers reaches the other brokers.
type Peers interface {
	// Dial does no I/O: a Conn connects when it is used, and again after a failure.
	Dial(to metadata.Broker) Conn
}

// A Conn is a line to one broker, used by one goroutine at a time. Every call has a timeout of its own,
// and returns soon after its context ends. The other side's refusals come back as the reasons of package refusal, and its
// storage errors as storage.ErrOffline and storage.ErrOutOfRange.
type Conn interface {
	Control

	// NewFetchSession reads as a follower. The records of a fetch are valid until the next one.
	// After Fetch fails, the session still has its positions, and the next Fetch reports on all of them.
	NewFetchSession(r partition.Reader) partition.FetchSession
	// ListOffset asks a leader for its partition.Earliest or partition.Latest offset.
	ListOffset(ctx context.Context, r partition.Reader, tp storage.TopicPartition, epoch storage.LeaderEpoch, timestamp int64) (storage.Offset, error)

	Close()
}

// Control is the traffic between the controller and the brokers.
type Control interface {
	// From the controller:
	LeaderAndISR(ctx context.Context, c LeaderAndISR) (Failures, error)
	UpdateMetadata(ctx context.Context, c UpdateMetadata) error
	StopReplica(ctx context.Context, c StopReplica) (Failures, error)

	// To the controller:
	AlterPartition(ctx context.Context, from Sender, changes []ISRChange) ([]ISRResult, error)
	// ControlledShutdown moves the sender's leaderships away, and returns those that could not move.
	ControlledShutdown(ctx context.Context, from Sender) ([]storage.TopicPartition, error)
	AllocateProducerIDs(ctx context.Context, from Sender) (ProducerIDs, error)
}

// Failures holds the partitions for which a command failed. It succeeded for the others.
type Failures map[storage.TopicPartition]error

// A Fence heads every command, so that a broker can refuse one from the past.
type Fence struct {
	Controller      metadata.BrokerID
	ControllerEpoch metadata.ControllerEpoch
	// BrokerEpoch is the receiver's, as the controller knows it.
	BrokerEpoch metadata.BrokerEpoch
}

// LeaderAndISR gives a broker its roles.
type LeaderAndISR struct {
	Fence
	// Full says that Partitions lists every replica of this broker.
	Full       bool
	Partitions []Role
	// Leaders says where to reach the leaders that Partitions names.
	Leaders []metadata.Broker
}

// A Role is a partition's state, for one of its replicas.
type Role struct {
	metadata.PartitionState
	// New says that the partition has never had a leader, so no replica is expected to have a log.
	New bool
}

// UpdateMetadata changes a broker's picture of the cluster.
type UpdateMetadata struct {
	Fence Fence
	metadata.Delta
}

// StopReplica takes a broker's roles away.
type StopReplica struct {
	Fence
	Partitions []Stop
}

// TopicDeleted is the leader epoch of a Stop that holds whatever the replica's epoch is.
const TopicDeleted storage.LeaderEpoch = -2

// A Stop is refused if the replica knows a later leader epoch.
type Stop struct {
	ID          storage.TopicPartition
	LeaderEpoch storage.LeaderEpoch
	// Delete removes the log too.
	Delete bool
}

// Sender identifies a broker to the controller.
type Sender struct {
	ID    metadata.BrokerID
	Epoch metadata.BrokerEpoch
}

// An ISRChange is a leader's proposal, with the epochs of the state that it is based on.
type ISRChange struct {
	TopicID        storage.TopicID
	Partition      int32
	LeaderEpoch    storage.LeaderEpoch
	PartitionEpoch int32
	ISR            []metadata.BrokerID
	// MemberEpochs holds the broker epoch under which each member of ISR last fetched, or -1. It may be empty.
	MemberEpochs []metadata.BrokerEpoch
	Recovering   bool
}

// An ISRResult answers the ISRChange at the same index.
type ISRResult struct {
	Err error
	metadata.Leadership
}

// ProducerIDs is a block of ids that no other broker has been given.
type ProducerIDs struct {
	First int64
	Count int32
}
