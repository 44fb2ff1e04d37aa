package api

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm/klamm/kernel/refusal"
	"github.com/klamm/klamm/storage"
	"github.com/klamm/klamm/storage/batch"
)

// codes pairs causes with Kafka's error codes. Either way, the first row that matches counts.
var codes = [...]struct {
	cause error
	code  *kerr.Error
}{
	{refusal.UnknownTopic, kerr.UnknownTopicOrPartition},
	{refusal.UnknownTopicID, kerr.UnknownTopicID},
	{refusal.InconsistentTopicID, kerr.InconsistentTopicID},
	{refusal.NotLeader, kerr.NotLeaderForPartition},
	{refusal.FencedLeaderEpoch, kerr.FencedLeaderEpoch},
	{refusal.UnknownLeaderEpoch, kerr.UnknownLeaderEpoch},
	{refusal.OffsetNotAvailable, kerr.OffsetNotAvailable},
	{refusal.NotEnoughReplicas, kerr.NotEnoughReplicas},
	{refusal.NotEnoughReplicasAfterAppend, kerr.NotEnoughReplicasAfterAppend},
	{refusal.LogLost, kerr.ReplicaNotAvailable},

	{refusal.NotController, kerr.NotController},
	{refusal.StaleControllerEpoch, kerr.StaleControllerEpoch},
	{refusal.StaleBrokerEpoch, kerr.StaleBrokerEpoch},
	{refusal.BrokerNotAvailable, kerr.BrokerNotAvailable},
	{refusal.InvalidUpdateVersion, kerr.InvalidUpdateVersion},
	{refusal.IneligibleReplica, kerr.IneligibleReplica},

	{refusal.InvalidRequest, kerr.InvalidRequest},
	{refusal.InvalidConfig, kerr.InvalidConfig},
	{refusal.InvalidTopic, kerr.InvalidTopicException},
	{refusal.InvalidPartitions, kerr.InvalidPartitions},
	{refusal.InvalidReplicationFactor, kerr.InvalidReplicationFactor},
	{refusal.InvalidAssignment, kerr.InvalidReplicaAssignment},
	{refusal.TopicExists, kerr.TopicAlreadyExists},
	{refusal.PolicyViolation, kerr.PolicyViolation},
	{refusal.DeletionDisabled, kerr.TopicDeletionDisabled},
	{refusal.ReassignmentInProgress, kerr.ReassignmentInProgress},
	{refusal.NoReassignmentInProgress, kerr.NoReassignmentInProgress},
	{refusal.ElectionNotNeeded, kerr.ElectionNotNeeded},
	{refusal.PreferredLeaderNotAvailable, kerr.PreferredLeaderNotAvailable},
	{refusal.EligibleLeadersNotAvailable, kerr.EligibleLeadersNotAvailable},

	{storage.ErrOutOfRange, kerr.OffsetOutOfRange},
	{storage.ErrOffline, kerr.KafkaStorageError},
	{storage.ErrDiskFull, kerr.KafkaStorageError},
	{storage.ErrClosed, kerr.NotLeaderForPartition},
	{storage.ErrTruncated, kerr.NotLeaderForPartition},
	{storage.ErrBatchOverSegment, kerr.RecordListTooLarge},
	{storage.ErrOutOfOrderSequence, kerr.OutOfOrderSequenceNumber},
	{storage.ErrStaleProducerEpoch, kerr.InvalidProducerEpoch},
	{storage.ErrInvalidTxnState, kerr.InvalidTxnState},
	{storage.ErrCoordinatorFenced, kerr.TransactionCoordinatorFenced},

	{batch.ErrCorrupt, kerr.CorruptMessage},
	{storage.ErrBadBatch, kerr.CorruptMessage},
	// Consumers retry a storage error in silence, but they report this one.
	{storage.ErrDamaged, kerr.CorruptMessage},
	{batch.ErrInvalid, kerr.InvalidRecord},
	{batch.ErrTooLarge, kerr.MessageTooLarge},
	{batch.ErrTimestamp, kerr.InvalidTimestamp},
	{batch.ErrUnsupportedCodec, kerr.UnsupportedCompressionType},

	{context.DeadlineExceeded, kerr.RequestTimedOut},
	{context.Canceled, kerr.RequestTimedOut},
	{refusal.CoordinationUnavailable, kerr.RequestTimedOut},
}

// Code returns the wire code of an error: of a [kerr.Error] that it wraps, or else of a refusal or an error
// of storage, storage/batch or context. Nil is 0, and anything else is UNKNOWN_SERVER_ERROR.
func Code(err error) int16 {
	if err == nil {
		return 0
	}
	if wire, ok := errors.AsType[*kerr.Error](err); ok {
		return wire.Code
	}
	for _, row := range codes {
		if errors.Is(err, row.cause) {
			return row.code.Code
		}
	}
	return kerr.UnknownServerError.Code
}

// maxMessageBytes keeps a message that quotes a request within the protocol's strings, which end at 32 KiB.
const maxMessageBytes = 4 << 10

// Message returns an error's text for a reply, or nil for nil.
func Message(err error) *string {
	if err == nil {
		return nil
	}
	text := err.Error()
	if wire, ok := err.(*kerr.Error); ok { //nolint:errorlint // A wrapped one has a better text.
		text = wire.Description
	}
	if len(text) > maxMessageBytes {
		text = strings.ToValidUTF8(text[:maxMessageBytes], "") + "..."
	}
	return &text
}

// Explain returns both the [Code] and the [Message] of an error.
func Explain(err error) (code int16, message *string) { return Code(err), Message(err) }

// Errorf returns an error with the code given, and whose whole text is the message.
func Errorf(code *kerr.Error, format string, args ...any) error {
	return &coded{message: fmt.Sprintf(format, args...), causes: []error{code}}
}

// Error is the reverse of [Code], for another broker's reply. The result is nil for 0. Otherwise it
// matches both the code's [kerr.Error] and the refusal or storage error that the code stands for.
func Error(code int16) error {
	wire := kerr.TypedErrorForCode(code)
	if wire == nil {
		return nil
	}
	for _, row := range codes {
		if row.code == wire {
			return &coded{message: fmt.Sprintf("%s (%s)", row.cause, wire.Message), causes: []error{wire, row.cause}}
		}
	}
	return wire
}

type coded struct {
	message string
	causes  []error
}

func (e *coded) Error() string   { return e.message }
func (e *coded) Unwrap() []error { return e.causes }
