package txn

import (
	"encoding/binary"
	"errors"
	"fmt"
	"iter"
	"math"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/storage"
)

// Topic is where the records live.
const Topic = "__transaction_state"

// MaxIDBytes is the length of the longest transactional id that a key can hold.
const MaxIDBytes = math.MaxInt16

// newestValue is the highest version that is read. Version 0 is written, as Kafka 3.9 does.
const newestValue = 1

// ErrForeign is the error for a record of a type that a later Kafka may have added.
var ErrForeign = errors.New("the record is of an unknown type")

// Key returns the key of an id's records.
func Key(id string) []byte { return (&kmsg.TxnMetadataKey{TransactionalID: id}).AppendTo(nil) }

// Value returns the value of the record that stores t.
func (t Txn) Value() []byte {
	v := kmsg.TxnMetadataValue{
		ProducerID: t.Producer.ID, ProducerEpoch: t.Producer.Epoch, TimeoutMillis: int32(t.Timeout.Milliseconds()),
		State: t.State, LastUpdateTimestamp: t.UpdatedMillis, StartTimestamp: t.StartedMillis,
	}
	if t.State != Empty {
		v.Topics = []kmsg.TxnMetadataValueTopic{} // Kafka takes null in no other state.
	}
	for topic, partitions := range ByTopic(t.Partitions) {
		v.Topics = append(v.Topics, kmsg.TxnMetadataValueTopic{Topic: topic, Partitions: partitions})
	}
	return v.AppendTo(make([]byte, 0, 128))
}

// Decode reads a record. One that deletes its id gives [Unknown]. The results share no memory with the arguments.
func Decode(key, value []byte) (id string, t Txn, err error) {
	t = Unknown()
	if len(key) >= 2 && version(key) != 0 {
		return "", t, ErrForeign
	}
	var k kmsg.TxnMetadataKey
	if err := k.ReadFrom(key); err != nil {
		return "", t, fmt.Errorf("decode a transaction's key: %w", err)
	}
	if value == nil {
		return k.TransactionalID, t, nil
	}
	var v kmsg.TxnMetadataValue
	switch err = v.ReadFrom(value); {
	case len(value) >= 2 && version(value) > newestValue:
		err = fmt.Errorf("its version is %d, and the known ones are 0 to %d", version(value), newestValue)
	case err == nil && (v.State < Empty || v.State > CompleteAbort || v.ProducerID < 0):
		err = fmt.Errorf("no transaction is stored with state %d and producer %d", v.State, v.ProducerID)
	}
	if err != nil {
		return "", t, fmt.Errorf("decode the transaction of %q: %w", k.TransactionalID, err)
	}
	t.Producer, t.State = Producer{v.ProducerID, v.ProducerEpoch}, v.State
	t.Timeout, t.StartedMillis, t.UpdatedMillis = time.Duration(v.TimeoutMillis)*time.Millisecond, v.StartTimestamp, v.LastUpdateTimestamp
	if t.State == Ongoing || t.Ending() {
		for _, topic := range v.Topics {
			t.Partitions = AppendPartitions(t.Partitions, topic.Topic, topic.Partitions)
		}
		slices.SortFunc(t.Partitions, storage.TopicPartition.Compare)
		t.Partitions = slices.Compact(t.Partitions)
	}
	return k.TransactionalID, t, nil
}

func version(b []byte) uint16 { return binary.BigEndian.Uint16(b) }

// ByTopic yields each run of one topic's partitions, as Kafka's formats list them.
func ByTopic(partitions []storage.TopicPartition) iter.Seq2[string, []int32] {
	return func(yield func(string, []int32) bool) {
		var numbers []int32
		for i, tp := range partitions {
			numbers = append(numbers, tp.Partition)
			if i+1 < len(partitions) && partitions[i+1].Topic == tp.Topic {
				continue
			}
			if !yield(tp.Topic, numbers) {
				return
			}
			numbers = nil
		}
	}
}

// AppendPartitions is the reverse of one step of [ByTopic].
func AppendPartitions(dst []storage.TopicPartition, topic string, numbers []int32) []storage.TopicPartition {
	for _, n := range numbers {
		dst = append(dst, storage.TopicPartition{Topic: topic, Partition: n})
	}
	return dst
}
