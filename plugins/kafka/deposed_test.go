package kafka_test

import (
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/internal/brokertest"
	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/plugins/kafka"
	"github.com/klamm/klamm/storage/batch"
)

func TestLeaderThatMayBeDeposedTurnsAwayAClientThatIsAhead(t *testing.T) {
	cluster := brokertest.StartCluster(t, 1, brokertest.Options{Modules: []kernel.Module{kafka.Module}})
	c := connect(t, cluster.Broker(1))
	c.topic("t", 1)
	produce := func(sequence int32) int16 {
		b := build(batch.BuildOptions{Producer: &batch.Producer{ID: 7, Sequence: sequence}}, time.Now(), "v")
		return c.produced(c.produceRequest("t", 0, b)).ErrorCode
	}
	fetch := func(offset int64) int16 { return c.fetched(c.fetchRequest("t", offset, 0)).ErrorCode }
	epochEnd := func(epoch int32) int16 {
		req := &kmsg.OffsetForLeaderEpochRequest{Version: 4, ReplicaID: -1, Topics: []kmsg.OffsetForLeaderEpochRequestTopic{{
			Topic: "t", Partitions: []kmsg.OffsetForLeaderEpochRequestTopicPartition{{CurrentLeaderEpoch: -1, LeaderEpoch: epoch}},
		}}}
		return ask[*kmsg.OffsetForLeaderEpochResponse](c, req).Topics[0].Partitions[0].ErrorCode
	}
	want(t, "the first write", produce(0), 0)
	_, err := c.kadm().DeleteRecords(patient(t), kadm.Offsets{"t": {0: {Topic: "t", At: 1}}})
	must(t, err)

	session := c.Session()
	cluster.Tree.Disconnect(session)
	want(t, "a write after a gap", produce(5), kerr.NotLeaderForPartition.Code)
	want(t, "a read beyond the end", fetch(5), kerr.NotLeaderForPartition.Code)
	want(t, "the end of a later epoch", epochEnd(5), kerr.NotLeaderForPartition.Code)
	want(t, "the next write", produce(1), 0)
	want(t, "a read", fetch(1), 0)
	want(t, "a read below the start", fetch(0), kerr.OffsetOutOfRange.Code)
	want(t, "the end of its epoch", epochEnd(0), 0)

	cluster.Tree.Reconnect(session)
	want(t, "a write after a gap, in touch", produce(5), kerr.OutOfOrderSequenceNumber.Code)
	want(t, "a read beyond the end, in touch", fetch(5), kerr.OffsetOutOfRange.Code)
	want(t, "the end of a later epoch, in touch", epochEnd(5), 0)
}
