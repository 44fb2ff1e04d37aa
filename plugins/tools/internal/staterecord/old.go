package staterecord

import (
	"fmt"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/internal/consumeroffsets/record"
)

// An OldFormat appends the line that a formatter of Kafka 3 prints, or nothing for a record of another type.
type OldFormat func(dst, key, value []byte) ([]byte, error)

// option writes one of Scala's.
func option(present bool, value any) string {
	if !present {
		return "None"
	}
	return fmt.Sprintf("Some(%v)", value)
}

// OldCommits is GroupMetadataManager$OffsetsMessageFormatter.
func OldCommits(dst, key, value []byte) ([]byte, error) {
	r, err := record.Decode(key, value)
	if err != nil || r.Kind != record.SetOffset && r.Kind != record.DeleteOffset {
		return dst, err
	}
	dst = fmt.Appendf(dst, "[%s,%s,%d]::", r.Group, r.Partition.Topic, r.Partition.Partition)
	if r.Kind == record.DeleteOffset {
		return append(dst, "NULL\n"...), nil
	}
	c, epoch := r.Commit, "Optional.empty"
	if c.LeaderEpoch >= 0 {
		epoch = fmt.Sprintf("Optional[%d]", c.LeaderEpoch)
	}
	return fmt.Appendf(dst, "OffsetAndMetadata(offset=%d, leaderEpoch=%s, metadata=%s, commitTimestamp=%d, expireTimestamp=%s)\n",
		c.Offset, epoch, c.Metadata, c.CommitMillis, option(c.ExpireMillis != record.NoExpiry, c.ExpireMillis)), nil
}

// OldGroups is GroupMetadataManager$GroupMetadataMessageFormatter.
func OldGroups(dst, key, value []byte) ([]byte, error) {
	r, err := record.Decode(key, value)
	if r.Kind == record.DeleteGroup {
		return fmt.Appendf(dst, "%s::NULL\n", r.Group), nil
	}
	if r.Kind != record.SetGroup {
		return dst, err
	}
	g, state := r.Membership, "Empty"
	var members []string
	for _, m := range g.Members {
		state = "Stable"
		members = append(members, fmt.Sprintf("%s -> MemberMetadata(memberId=%[1]s, groupInstanceId=%s, clientId=%s, clientHost=%s, "+
			"sessionTimeoutMs=%d, rebalanceTimeoutMs=%d, supportedProtocols=List(%s))",
			m.ID, option(m.InstanceID != "", m.InstanceID), m.ClientID, m.ClientHost,
			m.SessionTimeout.Milliseconds(), m.RebalanceTimeout.Milliseconds(), g.Protocol))
	}
	return fmt.Appendf(dst, "%s::GroupMetadata(groupId=%[1]s, generation=%d, protocolType=%s, currentState=%s, members=HashMap(%s))\n",
		r.Group, g.Generation, option(g.ProtocolType != "", g.ProtocolType), state, strings.Join(members, ", ")), nil
}

// OldTransactions is TransactionLog$TransactionLogMessageFormatter.
func OldTransactions(dst, key, value []byte) ([]byte, error) {
	if typeOf(key) != transactionType {
		_, err := skip(key)
		return dst, err
	}
	var k kmsg.TxnMetadataKey
	var v kmsg.TxnMetadataValue
	if _, err := read(key, value, &k, &v, 1); err != nil {
		return dst, err
	}
	if value == nil {
		return fmt.Appendf(dst, "%s::NULL\n", k.TransactionalID), nil
	}
	var partitions []string
	for _, t := range v.Topics {
		for _, p := range t.Partitions {
			partitions = append(partitions, fmt.Sprintf("%s-%d", t.Topic, p))
		}
	}
	return fmt.Appendf(dst, "%s::TransactionMetadata(transactionalId=%[1]s, producerId=%d, producerEpoch=%d, txnTimeoutMs=%d, state=%s, "+
		"pendingState=None, topicPartitions=HashSet(%s), txnStartTimestamp=%d, txnLastUpdateTimestamp=%d)\n",
		k.TransactionalID, v.ProducerID, v.ProducerEpoch, v.TimeoutMillis, v.State,
		strings.Join(partitions, ", "), v.StartTimestamp, v.LastUpdateTimestamp), nil
}
