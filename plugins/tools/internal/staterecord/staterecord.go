// Package staterecord shows the records of __consumer_offsets and __transaction_state as Kafka's tools do.
//
// Kafka 4 prints a record as it is stored, with its version and only that version's fields. The coordinators'
// decoders hide just that, so this package calls the codec beneath them.
package staterecord

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/plugins/tools/internal/render"
	"github.com/klamm/klamm/storage"
)

// The types of record in __consumer_offsets, and the one in __transaction_state.
const (
	legacyCommitType = 0
	commitType       = 1
	groupType        = 2
	transactionType  = 0
)

// An Entry is a decoded record.
type Entry struct {
	Type, Version int16
	// Key is nil if the record is not of a type that was asked for. Value is nil if it deletes.
	Key, Value render.Object
}

// A Decoder reads some types of record. The result may share memory with the arguments.
type Decoder func(key, value []byte) (Entry, error)

// Labelled returns the key with its type, and the value with its version or nil.
func (e Entry) Labelled() (key, value any) {
	if e.Value != nil {
		value = render.Object{"version", e.Version, "data", e.Value}
	}
	return render.Object{"type", e.Type, "data", e.Key}, value
}

type message interface{ ReadFrom([]byte) error }

// typeOf returns a key's type, or -1.
func typeOf(key []byte) int16 {
	if len(key) < 2 {
		return -1
	}
	return int16(binary.BigEndian.Uint16(key))
}

func skip(key []byte) (Entry, error) {
	if len(key) < 2 {
		return Entry{}, errors.New("its key is too short to name a record type")
	}
	return Entry{Type: typeOf(key)}, nil
}

func read(key, value []byte, k, v message, newest int16) (e Entry, err error) {
	e = Entry{Type: typeOf(key), Version: typeOf(value)}
	if err := k.ReadFrom(key); err != nil {
		return e, errors.New("its key is malformed")
	}
	switch {
	case value == nil:
	case e.Version < 0 || e.Version > newest:
		err = fmt.Errorf("its value has version %d, and the known ones are 0 to %d", e.Version, newest)
	case v.ReadFrom(value) != nil:
		err = errors.New("its value is malformed")
	}
	return e, err
}

// when returns the fields if they are present.
func when(present bool, fields ...any) render.Object {
	if !present {
		return nil
	}
	return fields
}

// Commits decodes groups' offsets.
func Commits(key, value []byte) (Entry, error) {
	if t := typeOf(key); t != legacyCommitType && t != commitType {
		return skip(key)
	}
	var k kmsg.OffsetCommitKey
	var v kmsg.OffsetCommitValue
	e, err := read(key, value, &k, &v, 4)
	if err != nil {
		return e, err
	}
	e.Key = render.Object{"group", k.Group, "topic", k.Topic, "partition", k.Partition}
	id := storage.TopicID(v.TopicID)
	e.Value = when(value != nil, slices.Concat(
		render.Object{"offset", v.Offset},
		when(v.Version >= 3, "leaderEpoch", v.LeaderEpoch),
		render.Object{"metadata", v.Metadata, "commitTimestamp", v.CommitTimestamp},
		when(v.Version == 1, "expireTimestamp", v.ExpireTimestamp),
		when(!id.IsZero(), "topicId", id.String()),
	)...)
	return e, nil
}

// Groups decodes groups' members, and leaves their subscriptions and assignments as bytes.
func Groups(key, value []byte) (Entry, error) { return groups(key, value, false) }

// CommitsAndGroups decodes both, and consumers' subscriptions and assignments too.
func CommitsAndGroups(key, value []byte) (Entry, error) {
	if typeOf(key) == groupType {
		return groups(key, value, true)
	}
	return Commits(key, value)
}

func groups(key, value []byte, deep bool) (Entry, error) {
	if typeOf(key) != groupType {
		return skip(key)
	}
	var k kmsg.GroupMetadataKey
	var v kmsg.GroupMetadataValue
	e, err := read(key, value, &k, &v, 4)
	if err != nil {
		return e, err
	}
	members := render.List(v.Members, func(m kmsg.GroupMetadataValueMember) any {
		var wants, has any = m.Subscription, m.Assignment
		if deep && v.ProtocolType == "consumer" {
			wants, has = subscription(m.Subscription), assignment(m.Assignment)
		}
		return slices.Concat(
			render.Object{"memberId", m.MemberID},
			when(v.Version >= 3, "groupInstanceId", m.InstanceID),
			render.Object{"clientId", m.ClientID, "clientHost", m.ClientHost},
			when(v.Version >= 1, "rebalanceTimeout", m.RebalanceTimeoutMillis),
			render.Object{"sessionTimeout", m.SessionTimeoutMillis, "subscription", wants, "assignment", has},
		)
	})
	e.Key = render.Object{"group", k.Group}
	e.Value = when(value != nil, slices.Concat(
		render.Object{"protocolType", v.ProtocolType, "generation", v.Generation, "protocol", v.Protocol, "leader", v.Leader},
		when(v.Version >= 2, "currentStateTimestamp", v.CurrentStateTimestamp),
		render.Object{"members", members},
	)...)
	return e, nil
}

func subscription(data []byte) any {
	var s kmsg.ConsumerMemberMetadata
	if s.ReadFrom(data) != nil {
		return data
	}
	owned := render.List(s.OwnedPartitions, func(t kmsg.ConsumerMemberMetadataOwnedPartition) any {
		return render.Object{"topic", t.Topic, "partitions", t.Partitions}
	})
	return slices.Concat(
		render.Object{"topics", s.Topics, "userData", s.UserData},
		when(s.Version >= 1, "ownedPartitions", owned),
		when(s.Version >= 2, "generationId", s.Generation),
		when(s.Version >= 3, "rackId", s.Rack),
	)
}

func assignment(data []byte) any {
	var a kmsg.ConsumerMemberAssignment
	if a.ReadFrom(data) != nil {
		return data
	}
	topics := render.List(a.Topics, func(t kmsg.ConsumerMemberAssignmentTopic) any {
		return render.Object{"topic", t.Topic, "partitions", t.Partitions}
	})
	return render.Object{"assignedPartitions", topics, "userData", a.UserData}
}

// Transactions decodes the states of transactional ids.
func Transactions(key, value []byte) (Entry, error) {
	if typeOf(key) != transactionType {
		return skip(key)
	}
	var k kmsg.TxnMetadataKey
	var v kmsg.TxnMetadataValue
	e, err := read(key, value, &k, &v, 1)
	if err != nil {
		return e, err
	}
	var topics any
	if v.Topics != nil {
		topics = render.List(v.Topics, func(t kmsg.TxnMetadataValueTopic) any {
			return render.Object{"topic", t.Topic, "partitionIds", t.Partitions}
		})
	}
	e.Key = render.Object{"transactionalId", k.TransactionalID}
	e.Value = when(value != nil, slices.Concat(
		render.Object{"producerId", v.ProducerID},
		when(v.PreviousProducerID != -1, "previousProducerId", v.PreviousProducerID),
		when(v.NextProducerID != -1, "nextProducerId", v.NextProducerID),
		render.Object{"producerEpoch", v.ProducerEpoch},
		when(v.NextProducerEpoch != -1, "nextProducerEpoch", v.NextProducerEpoch),
		render.Object{
			"transactionTimeoutMs", v.TimeoutMillis, "transactionStatus", v.State.String(), "transactionPartitions", topics,
			"transactionLastUpdateTimestampMs", v.LastUpdateTimestamp, "transactionStartTimestampMs", v.StartTimestamp,
		},
		when(v.ClientTransactionVersion != 0, "clientTransactionVersion", v.ClientTransactionVersion),
	)...)
	return e, nil
}
