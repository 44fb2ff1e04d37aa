package data

import (
	"bytes"
	"errors"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
	"pgregory.net/rapid"

	"github.com/klamm/klamm/kernel/metadata"
	"github.com/klamm/klamm/plugins/kafka/internal/wire"
	"github.com/klamm/klamm/storage"
)

func TestFetchReplyIsByteForByteThatOfKmsg(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		want := kmsg.FetchResponse{
			Version: rapid.Int16Range(4, 18).Draw(t, "version"), ThrottleMillis: rapid.Int32().Draw(t, "throttle"),
			ErrorCode: rapid.Int16().Draw(t, "code"), SessionID: rapid.Int32().Draw(t, "session"),
		}
		reply := fetchReply{FetchResponse: want, committed: rapid.Bool().Draw(t, "committed")}
		for i := range byte(rapid.IntRange(0, 3).Draw(t, "topics")) {
			topic := kmsg.FetchResponseTopic{Topic: string('a' + rune(i)), TopicID: [16]byte{i}}
			for range rapid.IntRange(1, 3).Draw(t, "partitions") {
				row, p := drawRow(t, reply.committed, &want)
				row.key.name, row.key.id = topic.Topic, topic.TopicID
				reply.rows, topic.Partitions = append(reply.rows, row), append(topic.Partitions, p)
			}
			want.Topics = append(want.Topics, topic)
		}

		var ours, theirs wire.Output
		var got, wanted bytes.Buffer
		theirs.Add(5, &want)
		if err := errors.Join(reply.Encode(&ours, 5), ours.Flush(&got), theirs.Flush(&wanted)); err != nil {
			t.Fatal(err)
		}
		if !bytes.Equal(got.Bytes(), wanted.Bytes()) {
			t.Fatalf("got\n%.300x\nwant\n%.300x", got.Bytes(), wanted.Bytes())
		}
	})
}

// drawRow returns the same row in both forms.
func drawRow(t *rapid.T, committed bool, whole *kmsg.FetchResponse) (fetchRow, kmsg.FetchResponseTopicPartition) {
	number := func() int64 { return rapid.Int64Range(0, 1<<40).Draw(t, "number") }
	p := kmsg.NewFetchResponseTopicPartition()
	p.Partition, p.ErrorCode, p.HighWatermark, p.LastStableOffset, p.LogStartOffset = int32(number()), int16(number()), number(), number(), number()
	p.RecordBatches = bytes.Repeat([]byte{byte(number())}, rapid.SampledFrom([]int{0, 1, 126, 127, 20_000, 70_000}).Draw(t, "size"))
	row := fetchRow{key: fetchKey{partition: p.Partition}, code: p.ErrorCode}
	row.HighWatermark, row.LastStable = storage.Offset(p.HighWatermark), storage.Offset(p.LastStableOffset)
	row.LogStart, row.Records = storage.Offset(p.LogStartOffset), storage.RegionOf(p.RecordBatches)
	if committed {
		p.AbortedTransactions = []kmsg.FetchResponseTopicPartitionAbortedTransaction{}
		for range number() % 3 {
			txn := kmsg.FetchResponseTopicPartitionAbortedTransaction{ProducerID: number(), FirstOffset: number()}
			p.AbortedTransactions = append(p.AbortedTransactions, txn)
			row.Aborted = append(row.Aborted, storage.AbortedTxn{ProducerID: txn.ProducerID, FirstOffset: storage.Offset(txn.FirstOffset)})
		}
	}
	if rapid.Bool().Draw(t, "diverges") {
		p.DivergingEpoch.Epoch, p.DivergingEpoch.EndOffset = 3, number()
		row.Diverging = &storage.EpochEnd{Epoch: 3, End: storage.Offset(p.DivergingEpoch.EndOffset)}
	}
	if id := rapid.Int32Range(0, 2).Draw(t, "leader"); id > 0 {
		p.CurrentLeader.LeaderID, p.CurrentLeader.LeaderEpoch = id, 8
		row.redirect = &redirect{
			leader:   metadata.Broker{ID: metadata.BrokerID(id), Rack: []string{1: "", 2: "east"}[id]},
			endpoint: metadata.Endpoint{Host: "h", Port: 9}, epoch: 8,
		}
		if !slices.ContainsFunc(whole.Brokers, func(b kmsg.FetchResponseBroker) bool { return b.NodeID == id }) {
			whole.Brokers = append(whole.Brokers, kmsg.FetchResponseBroker{NodeID: id, Host: "h", Port: 9, Rack: row.redirect.rack()})
		}
	}
	return row, p
}

func FuzzProduceRequestIsReadAsKmsgReadsIt(f *testing.F) {
	for version := range int16(14) {
		req := kmsg.ProduceRequest{Version: version, TransactionID: new("txn"), Acks: -1, TimeoutMillis: 9, Topics: []kmsg.ProduceRequestTopic{
			{Topic: "a", TopicID: [16]byte{1}, Partitions: []kmsg.ProduceRequestTopicPartition{{Partition: 2, Records: []byte("x")}, {}}},
			{Topic: "b"},
		}}
		req.Topics[0].UnknownTags.Set(7, []byte("tag"))
		f.Add(version, req.AppendTo(nil))
	}
	f.Fuzz(func(t *testing.T, version int16, body []byte) {
		version = min(max(version, 3), 13)
		var got produceRequest
		want := kmsg.ProduceRequest{Version: version}
		if err := got.decode(body, version); want.ReadFrom(body) != nil || errors.Is(err, errTooManyRows) {
			return
		} else if err != nil || got.acks != want.Acks || got.timeoutMillis != want.TimeoutMillis || len(got.topics) != len(want.Topics) {
			t.Fatalf("got %+v, %v; want %+v", got, err, want)
		}
		for i, topic := range got.topics {
			same := slices.EqualFunc(got.batches[topic.first:topic.end], want.Topics[i].Partitions,
				func(a partitionBatch, b kmsg.ProduceRequestTopicPartition) bool {
					return a.partition == b.Partition && bytes.Equal(a.records, b.Records)
				})
			if !same || string(topic.name) != want.Topics[i].Topic || topic.id != want.Topics[i].TopicID {
				t.Fatalf("got %+v, want %+v", got, want)
			}
		}
	})
}

func TestProduceRequestWithTooManyRowsIsRefused(t *testing.T) {
	req := kmsg.ProduceRequest{Version: 9, Topics: []kmsg.ProduceRequestTopic{{Partitions: make([]kmsg.ProduceRequestTopicPartition, maxProduceRows+1)}}}
	if err := new(produceRequest).decode(req.AppendTo(nil), 9); !errors.Is(err, errTooManyRows) {
		t.Errorf("got %v", err)
	}
}
