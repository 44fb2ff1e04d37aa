//go:build interop

package differential

import (
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/tests/internal/fixture"
)

// produce writes to partition 0 with acks=all.
func (s *session) produce(topic string, records []byte) *kmsg.ProduceRequest {
	return &kmsg.ProduceRequest{Acks: -1, TimeoutMillis: 20_000, Topics: []kmsg.ProduceRequestTopic{
		{Topic: topic, TopicID: s.id(topic), Partitions: []kmsg.ProduceRequestTopicPartition{{Records: records}}},
	}}
}

func (s *session) write(topic string, batches ...batch) {
	for _, b := range batches {
		s.must(s.produce(topic, b.bytes()))
	}
}

func produceStories() []story {
	const first = 3 // Both brokers advertise v0 to v2 for librdkafka's sake, and refuse them.
	return []story{
		{api: kmsg.Produce, name: "a good batch", tell: func(s *session) {
			s.ask("produce", s.produce(s.topic("t", 1, forever), newBatch("a").bytes()))
		}},
		{api: kmsg.Produce, name: "codecs and acks", from: first, tell: produceCodecsAndAcks},
		{api: kmsg.Produce, name: "bad batches", from: first, tell: produceBadBatches},
		{api: kmsg.Produce, name: "bad addresses", from: first, tell: func(s *session) {
			topic, records := s.topic("t", 1, forever), newBatch("a").bytes()
			s.ask("unknown topic", s.produce(s.name("missing"), records))
			request := s.produce(topic, records)
			request.Topics[0].Partitions = []kmsg.ProduceRequestTopicPartition{{Partition: 9, Records: records}, {Records: records}, {Partition: -1, Records: records}}
			s.ask("unknown partitions beside a known one", request)
			s.group("g")
			s.adopt("__consumer_offsets", 1)
			s.ask("internal topic", s.produce("__consumer_offsets", newBatch("k=v").bytes()))
		}},
		{api: kmsg.Produce, name: "null records", newestOnly: true, tell: func(s *session) {
			topic := s.topic("t", 1)
			if s.lags {
				s.patience = time.Second // Kafka never answers.
			}
			s.ask("produce", s.produce(topic, nil))
		}},
		{api: kmsg.Produce, name: "topic rules", from: first, tell: func(s *session) {
			s.ask("no key", s.produce(s.topic("c", 1, "cleanup.policy=compact"), newBatch("k=v", "keyless").bytes()))
			s.ask("idempotent to a compacted topic", s.produce(s.name("c"), newBatch("k=v").from(7, 0, 0).bytes()))
			topic := s.topic("t", 1, forever, "max.message.bytes=1000")
			s.ask("over the topic's limit", s.produce(topic, newBatch(strings.Repeat("x", 1000)).bytes()))
			s.ask("under it when packed", s.produce(topic, newBatch(strings.Repeat("x", 5000)).codec(1).bytes()))
			now := s.began.UnixMilli()
			s.ask("a year ahead", s.produce(topic, newBatch("a").at(now+365*24*time.Hour.Milliseconds()).bytes()))
			s.ask("59 minutes ahead", s.produce(topic, newBatch("a").at(now+59*time.Minute.Milliseconds()).bytes()))
			s.ask("in microseconds", s.produce(topic, newBatch("a").at(longAgo*1000).bytes()))
			s.ask("no timestamp", s.produce(topic, newBatch("a").at(-1).bytes()))
		}},
		{api: kmsg.Produce, name: "topic settings", newestOnly: true, tell: func(s *session) {
			s.ask("2 MiB", s.produce(s.topic("plain", 1), newBatch(strings.Repeat("x", 2<<20)).bytes()))
			s.ask("too old", s.produce(s.topic("fresh", 1, "message.timestamp.before.max.ms=60000"), newBatch("a").bytes()))
			s.ask("min ISR above the replicas", s.produce(s.topic("two", 1, forever, "min.insync.replicas=2"), newBatch("a").bytes()))
			small := s.topic("small", 1, "segment.bytes=1048576", "max.message.bytes=3000000")
			s.ask("larger than a segment", s.produce(small, newBatch(strings.Repeat("x", 2<<20)).bytes()))
			for _, config := range []string{"message.timestamp.type=LogAppendTime", "compression.type=lz4", "compression.type=uncompressed"} {
				_, value, _ := strings.Cut(config, "=")
				topic := s.topic(value, 1, forever, config)
				s.ask(value+" plain", s.produce(topic, newBatch("a=1", "b=2").bytes()))
				s.ask(value+" gzip", s.produce(topic, newBatch("c=3", "d=4").codec(1).bytes()))
				s.ask(value+" stored", s.fetch(topic, 0))
			}
		}},
		{api: kmsg.Produce, name: "idempotence", from: first, tell: produceIdempotently},
		{api: kmsg.InitProducerID, name: "idempotent", tell: func(s *session) {
			request := kmsg.NewPtrInitProducerIDRequest()
			s.await(request, 0)
			first := s.ask("first", request).(*kmsg.InitProducerIDResponse)
			s.ask("second", request)
			request.ProducerID, request.ProducerEpoch = first.ProducerID, first.ProducerEpoch
			s.ask("again with an id", request)
			request.ProducerEpoch = -1
			s.ask("an id without an epoch", request)
			s.ask("empty transactional id", &kmsg.InitProducerIDRequest{TransactionalID: new(""), TransactionTimeoutMillis: 1000, ProducerID: -1, ProducerEpoch: -1})
		}},
	}
}

func produceCodecsAndAcks(s *session) {
	topic := s.topic("t", 1, forever)
	for id, codec := range fixture.AllCodecs() {
		s.ask(codec, s.produce(topic, newBatch("a=1", "b=", "c").codec(id).bytes()))
	}
	s.ask("headers and a tombstone", s.produce(topic, newBatch("k=v").with(func(b *batch) {
		b.records[0].Value, b.records[0].Headers = nil, []kmsg.Header{{Key: "h", Value: []byte("1")}, {Key: "h"}}
	}).bytes()))
	request := s.produce(topic, newBatch("a").bytes())
	request.Acks = 0
	s.send(request).Skip()
	for _, request.Acks = range []int16{1, 2, -2} {
		s.ask(fmt.Sprint("acks ", request.Acks), request)
	}
	s.write(topic, newBatch("last"))
	s.ask("stored", s.fetch(topic, 0))

	request = s.produce(s.name("missing"), newBatch("a").bytes())
	request.Acks = 0
	s.send(request).Skip()
	s.ask("after a refusal with acks 0", metadata())
}

func produceBadBatches(s *session) {
	topic := s.topic("t", 1, forever)
	try := func(label string, records []byte) { s.ask(label, s.produce(topic, records)) }
	good := func() batch { return newBatch("a=1", "b=2", "c=3") }
	changed := func(label string, change func(*batch)) { try(label, good().with(change).bytes()) }

	flipped := good().bytes()
	flipped[len(flipped)-2] ^= 1
	try("bad CRC", flipped)
	try("length 10 too long", good().withLength(func(n int32) int32 { return n + 10 }))
	try("length 3 too short", good().withLength(func(n int32) int32 { return n - 3 }))
	try("length -1", good().withLength(func(int32) int32 { return -1 }))
	try("length 2^31-1", good().withLength(func(int32) int32 { return math.MaxInt32 }))
	for _, count := range []int32{4, 2, -1, 2e9} {
		changed(fmt.Sprint("count ", count), func(b *batch) { b.NumRecords = count })
	}
	try("empty batch", newBatch().bytes())
	try("no bytes", []byte{})
	try("five bytes", make([]byte, 5))
	try("two batches", append(good().bytes(), good().bytes()...))
	changed("magic 1", func(b *batch) { b.Magic = 1 })
	changed("magic 3", func(b *batch) { b.Magic = 3 })
	changed("base offset 5", func(b *batch) { b.FirstOffset = 5 })
	changed("last offset delta 9", func(b *batch) { b.LastOffsetDelta = 9 })
	changed("control batch", func(b *batch) { b.Attributes |= 0x20 })
	changed("codec 5", func(b *batch) { b.Attributes |= 5 })
	changed("gzip that is none", func(b *batch) { b.Attributes, b.Records = 1, []byte("this is not gzip") })
	changed("a producer without a sequence", func(b *batch) { b.ProducerID, b.ProducerEpoch = 7, 0 })
	s.ask("nothing was stored", listOffsets(topic, 0, latest))

	try("five stray bytes", append(good().bytes(), 1, 2, 3, 4, 5))
	changed("wrong max timestamp", func(b *batch) { b.MaxTimestamp = longAgo })
	changed("a leader epoch", func(b *batch) { b.PartitionLeaderEpoch = 77 })
	s.ask("stored", s.fetch(topic, 0))
}

func produceIdempotently(s *session) {
	topic := s.topic("t", 1, forever)
	try := func(label string, producer int64, epoch int16, sequence int32) {
		s.ask(label, s.produce(topic, newBatch("a", "b").from(producer, epoch, sequence).bytes()))
	}
	s.ask("an empty partition, from sequence 2", s.produce(s.topic("empty", 1), newBatch("a").from(7, 0, 2).bytes()))
	for sequence := int32(0); sequence < 14; sequence += 2 {
		try(fmt.Sprint("sequence ", sequence), 7, 0, sequence)
	}
	try("the last again", 7, 0, 12)
	try("the fifth last again", 7, 0, 4)
	try("the sixth last again", 7, 0, 2)
	try("an overlap", 7, 0, 13)
	try("a gap", 7, 0, 20)
	try("a new epoch, from sequence 14", 7, 1, 14)
	try("a new epoch", 7, 1, 0)
	try("the old epoch", 7, 0, 14)
	try("an unknown producer, from sequence 8", 8, 0, 8)
	try("up to the last sequence", 9, 0, math.MaxInt32-1)
	try("wrapped", 9, 0, 0)
	s.must(deleteRecords(topic, 0, -1))
	try("again after its deletion", 7, 1, 0)
	s.ask("end", listOffsets(topic, 0, latest))
}
