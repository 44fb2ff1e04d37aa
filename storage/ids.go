package storage

import (
	"cmp"
	"encoding/base64"
	"fmt"
	"strconv"
	"strings"
)

// Offset is a record's place in its partition.
type Offset int64

// LeaderEpoch counts the leaderships of a partition.
type LeaderEpoch int32

// Kafka's spellings of "there is none".
const (
	NoOffset Offset      = -1
	NoEpoch  LeaderEpoch = -1
)

// TopicID tells apart topics that had the same name. The zero value means unknown.
type TopicID [16]byte

// ParseTopicID reads the form that String writes.
func ParseTopicID(s string) (TopicID, error) {
	raw, err := base64.RawURLEncoding.DecodeString(s)
	if err != nil || len(raw) != len(TopicID{}) {
		return TopicID{}, fmt.Errorf("topic id %q is not 16 bytes in 22 characters of URL-safe base64", s)
	}
	return TopicID(raw), nil
}

// String returns Kafka's form: URL-safe base64 without padding.
func (id TopicID) String() string { return base64.RawURLEncoding.EncodeToString(id[:]) }

// IsZero reports whether the id is unknown.
func (id TopicID) IsZero() bool { return id == TopicID{} }

// MarshalText implements [encoding.TextMarshaler].
func (id TopicID) MarshalText() ([]byte, error) { return []byte(id.String()), nil }

// UnmarshalText implements [encoding.TextUnmarshaler].
func (id *TopicID) UnmarshalText(text []byte) (err error) {
	*id, err = ParseTopicID(string(text))
	return err
}

// TopicPartition names a log.
type TopicPartition struct {
	Topic     string
	Partition int32
}

// String returns the name of the log's folder, such as "orders-0".
func (tp TopicPartition) String() string { return tp.Topic + "-" + strconv.Itoa(int(tp.Partition)) }

// Compare orders by topic, then by partition.
func (tp TopicPartition) Compare(other TopicPartition) int {
	return cmp.Or(strings.Compare(tp.Topic, other.Topic), cmp.Compare(tp.Partition, other.Partition))
}

// EpochEnd says that the records of Epoch, and of all earlier epochs, lie below End.
type EpochEnd struct {
	Epoch LeaderEpoch
	End   Offset
}

// AbortedTxn is a transaction that readers of committed records must skip. LastOffset is its marker's.
type AbortedTxn struct {
	ProducerID              int64
	FirstOffset, LastOffset Offset
}

// Offsets are a log's landmarks at one moment. Each is the first offset beyond what it describes, so
// Start <= LastStable <= HighWatermark <= End, and Synced <= End.
type Offsets struct {
	Start         Offset // Records below it are deleted.
	LastStable    Offset // Records below it are replicated and belong to no open transaction.
	HighWatermark Offset // Records below it are replicated.
	Synced        Offset // Records below it survive a power loss.
	End           Offset // The next record gets it.
}

// Stamped is a record's offset with its timestamp in milliseconds and the epoch that wrote it.
type Stamped struct {
	Offset    Offset
	Timestamp int64
	Epoch     LeaderEpoch
}
