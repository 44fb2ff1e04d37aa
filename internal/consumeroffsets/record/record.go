// Package record reads and writes the records of __consumer_offsets, in Kafka's formats.
package record

import (
	"math"
	"time"

	"github.com/klamm/klamm/storage"
)

// Topic is where the records live.
const Topic = "__consumer_offsets"

// MaxString is the length in bytes of the longest string that a record can hold.
const MaxString = math.MaxInt16

// Kind says what a record does.
type Kind int8

// The kinds of record.
const (
	// Foreign records belong to Kafka's other kinds of group. Nothing of them is decoded.
	Foreign Kind = iota
	SetOffset
	DeleteOffset
	SetGroup
	DeleteGroup
)

// A Record is one change to one group.
type Record struct {
	Kind  Kind
	Group string
	// Partition goes with SetOffset and DeleteOffset.
	Partition storage.TopicPartition
	// Commit goes with SetOffset.
	Commit Commit
	// Membership goes with SetGroup.
	Membership *Membership
}

// A Commit is a group's position in one partition.
type Commit struct {
	Offset   storage.Offset
	Metadata string
	// TopicID tells the topic from a later one of its name. It is zero in what Kafka 3 wrote.
	TopicID storage.TopicID
	// ExpireMillis is a Unix time that an old client chose for the commit's end, or NoExpiry.
	CommitMillis, ExpireMillis int64
	LeaderEpoch                storage.LeaderEpoch
}

// NoExpiry leaves a commit's end to the broker's retention.
const NoExpiry = -1

// A Membership is a group as it stood at the end of a rebalance. It never changes.
type Membership struct {
	ProtocolType string
	Generation   int32
	// Protocol and Leader are empty if there are no members.
	Protocol, Leader string
	// Since is when the group entered its state. Old records leave it zero.
	Since   time.Time
	Members []Member
}

// A Member is one client in a Membership.
type Member struct {
	ID string
	// InstanceID is empty unless the member is static.
	InstanceID                       string
	ClientID, ClientHost             string
	RebalanceTimeout, SessionTimeout time.Duration
	Subscription, Assignment         []byte
}
