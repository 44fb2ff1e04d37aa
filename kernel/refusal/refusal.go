// Package refusal names the reasons for which the kernel turns a request down.
// Test for one with errors.Is. A protocol module maps them to its wire codes.
//
//nolint:errname // The package's name says it: refusal.NotLeader.
package refusal

import "fmt"

// A Reason is a kind of refusal. It is an error by itself; Because adds the particulars.
type Reason string

// Reasons that concern one partition.
const (
	UnknownTopic                 Reason = "unknown topic or partition"
	UnknownTopicID               Reason = "unknown topic id"
	InconsistentTopicID          Reason = "the topic id differs from the log's"
	NotLeader                    Reason = "this broker does not lead the partition"
	FencedLeaderEpoch            Reason = "the leader epoch is older than this broker's"
	UnknownLeaderEpoch           Reason = "the leader epoch is newer than this broker's"
	OffsetNotAvailable           Reason = "the new leader's watermark has not caught up yet"
	NotEnoughReplicas            Reason = "fewer replicas are in sync than min.insync.replicas"
	NotEnoughReplicasAfterAppend Reason = "written, but fewer replicas are in sync than min.insync.replicas"
	LogLost                      Reason = "this replica is counted as in sync, but its log is gone"
)

// Reasons between the controller and the brokers.
const (
	NotController        Reason = "this broker is not the controller"
	StaleControllerEpoch Reason = "a newer controller has been elected"
	StaleBrokerEpoch     Reason = "the broker has registered again since"
	BrokerNotAvailable   Reason = "the broker is not registered"
	InvalidUpdateVersion Reason = "the partition's state has changed since"
	IneligibleReplica    Reason = "a proposed member of the ISR is not live"
)

// Reasons to refuse a change to the cluster.
const (
	InvalidRequest              Reason = "invalid request"
	InvalidConfig               Reason = "invalid configuration"
	InvalidTopic                Reason = "invalid topic"
	InvalidPartitions           Reason = "invalid number of partitions"
	InvalidReplicationFactor    Reason = "invalid replication factor"
	InvalidAssignment           Reason = "invalid replica assignment"
	TopicExists                 Reason = "the topic already exists"
	PolicyViolation             Reason = "a policy forbids it"
	DeletionDisabled            Reason = "topic deletion is disabled"
	ReassignmentInProgress      Reason = "a reassignment is in progress"
	NoReassignmentInProgress    Reason = "no reassignment is in progress"
	ElectionNotNeeded           Reason = "the partition already has the leader asked for"
	PreferredLeaderNotAvailable Reason = "the preferred leader is not live and in sync"
	EligibleLeadersNotAvailable Reason = "no replica is live"
	CoordinationUnavailable     Reason = "the coordination backend cannot be reached"
)

func (r Reason) Error() string { return string(r) }

// Because returns an error that is r, and whose whole text is the message given.
func (r Reason) Because(format string, args ...any) error {
	return &explained{reason: r, message: fmt.Sprintf(format, args...)}
}

type explained struct {
	reason  Reason
	message string
}

func (e *explained) Error() string { return e.message }
func (e *explained) Unwrap() error { return e.reason }
