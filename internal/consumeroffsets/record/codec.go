package record

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/storage"
)

// A key starts with the record's type, and a value with its version.
const (
	legacyOffsetKey = 0
	offsetKey       = 1
	groupKey        = 2

	commitWithExpiry  = 1 // the only version that has room for an expiry
	commitWithEpoch   = 3
	commitWithTopicID = 4

	groupWithRebalanceTimeout = 1
	groupWithTime             = 2
	groupWithInstanceIDs      = 3

	newestValue = 4
)

// AppendKey appends the record's key to dst.
func (r *Record) AppendKey(dst []byte) []byte {
	if r.Kind == SetGroup || r.Kind == DeleteGroup {
		key := kmsg.GroupMetadataKey{Version: groupKey, Group: r.Group}
		return key.AppendTo(dst)
	}
	key := kmsg.OffsetCommitKey{Version: offsetKey, Group: r.Group, Topic: r.Partition.Topic, Partition: r.Partition.Partition}
	return key.AppendTo(dst)
}

// AppendValue appends the record's value to dst. For a record that deletes, it returns nil.
func (r *Record) AppendValue(dst []byte) []byte {
	switch r.Kind {
	case SetOffset:
		return r.Commit.appendTo(dst)
	case SetGroup:
		return r.Membership.appendTo(dst)
	default:
		return nil
	}
}

func (c *Commit) appendTo(dst []byte) []byte {
	value := kmsg.OffsetCommitValue{
		Version:         commitWithTopicID,
		Offset:          int64(c.Offset),
		LeaderEpoch:     int32(c.LeaderEpoch),
		Metadata:        c.Metadata,
		CommitTimestamp: c.CommitMillis,
		ExpireTimestamp: c.ExpireMillis,
		TopicID:         c.TopicID,
	}
	if c.ExpireMillis != NoExpiry {
		value.Version = commitWithExpiry
	}
	return value.AppendTo(dst)
}

func (m *Membership) appendTo(dst []byte) []byte {
	value := kmsg.GroupMetadataValue{
		Version:               groupWithInstanceIDs,
		ProtocolType:          m.ProtocolType,
		Generation:            m.Generation,
		Protocol:              Nullable(m.Protocol),
		Leader:                Nullable(m.Leader),
		CurrentStateTimestamp: -1,
	}
	if !m.Since.IsZero() {
		value.CurrentStateTimestamp = m.Since.UnixMilli()
	}
	for _, member := range m.Members {
		value.Members = append(value.Members, kmsg.GroupMetadataValueMember{
			MemberID:               member.ID,
			InstanceID:             Nullable(member.InstanceID),
			ClientID:               member.ClientID,
			ClientHost:             member.ClientHost,
			RebalanceTimeoutMillis: int32(member.RebalanceTimeout.Milliseconds()),
			SessionTimeoutMillis:   int32(member.SessionTimeout.Milliseconds()),
			Subscription:           member.Subscription,
			Assignment:             member.Assignment,
		})
	}
	return value.AppendTo(dst)
}

// Decode reads a record. A nil value deletes. The result shares no memory with the arguments.
func Decode(key, value []byte) (Record, error) {
	if len(key) < 2 {
		return Record{}, errors.New("the key is too short to name a record type")
	}
	switch version(key) {
	case legacyOffsetKey, offsetKey:
		return decodeOffset(key, value)
	case groupKey:
		return decodeGroup(key, value)
	default:
		return Record{Kind: Foreign}, nil
	}
}

func decodeOffset(key, value []byte) (Record, error) {
	var k kmsg.OffsetCommitKey
	if err := k.ReadFrom(key); err != nil {
		return Record{}, fmt.Errorf("decode a commit's key: %w", err)
	}
	r := Record{Kind: DeleteOffset, Group: k.Group, Partition: storage.TopicPartition{Topic: k.Topic, Partition: k.Partition}}
	if value == nil {
		return r, nil
	}
	var v kmsg.OffsetCommitValue
	if err := readValue(v.ReadFrom, value); err != nil {
		return Record{}, fmt.Errorf("decode group %q's commit for %q: %w", r.Group, r.Partition, err)
	}
	r.Kind, r.Commit = SetOffset, Commit{
		Offset:       storage.Offset(v.Offset),
		Metadata:     v.Metadata,
		TopicID:      v.TopicID,
		CommitMillis: v.CommitTimestamp,
		ExpireMillis: NoExpiry,
		LeaderEpoch:  storage.NoEpoch,
	}
	if v.Version == commitWithExpiry {
		r.Commit.ExpireMillis = v.ExpireTimestamp
	}
	if v.Version >= commitWithEpoch {
		r.Commit.LeaderEpoch = storage.LeaderEpoch(v.LeaderEpoch)
	}
	return r, nil
}

func decodeGroup(key, value []byte) (Record, error) {
	var k kmsg.GroupMetadataKey
	if err := k.ReadFrom(key); err != nil {
		return Record{}, fmt.Errorf("decode a group's key: %w", err)
	}
	if value == nil {
		return Record{Kind: DeleteGroup, Group: k.Group}, nil
	}
	var v kmsg.GroupMetadataValue
	if err := readValue(v.ReadFrom, value); err != nil {
		return Record{}, fmt.Errorf("decode group %q: %w", k.Group, err)
	}
	m := &Membership{ProtocolType: v.ProtocolType, Generation: v.Generation, Protocol: OrEmpty(v.Protocol), Leader: OrEmpty(v.Leader)}
	if v.Version >= groupWithTime && v.CurrentStateTimestamp > 0 {
		m.Since = time.UnixMilli(v.CurrentStateTimestamp)
	}
	for _, member := range v.Members {
		if v.Version < groupWithRebalanceTimeout {
			member.RebalanceTimeoutMillis = member.SessionTimeoutMillis
		}
		m.Members = append(m.Members, Member{
			ID:               member.MemberID,
			InstanceID:       OrEmpty(member.InstanceID),
			ClientID:         member.ClientID,
			ClientHost:       member.ClientHost,
			RebalanceTimeout: time.Duration(member.RebalanceTimeoutMillis) * time.Millisecond,
			SessionTimeout:   time.Duration(member.SessionTimeoutMillis) * time.Millisecond,
			Subscription:     bytes.Clone(member.Subscription),
			Assignment:       bytes.Clone(member.Assignment),
		})
	}
	return Record{Kind: SetGroup, Group: k.Group, Membership: m}, nil
}

// readValue checks the version, which kmsg does not.
func readValue(read func([]byte) error, value []byte) error {
	if len(value) >= 2 && (version(value) < 0 || version(value) > newestValue) {
		return fmt.Errorf("its version is %d, and the known ones are 0 to %d", version(value), newestValue)
	}
	return read(value)
}

func version(b []byte) int16 { return int16(binary.BigEndian.Uint16(b)) }

// Nullable spells the empty string as Kafka's null.
func Nullable(s string) *string {
	if s == "" {
		return nil
	}
	return &s
}

// OrEmpty spells Kafka's null as the empty string.
func OrEmpty(s *string) string {
	if s == nil {
		return ""
	}
	return *s
}
