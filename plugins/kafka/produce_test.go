package kafka_test

import (
	"encoding/binary"
	"errors"
	"io"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/plugins/kafka/api"
	"github.com/klamm/klamm/plugins/kafka/internal/wire"
	"github.com/klamm/klamm/storage"
	"github.com/klamm/klamm/storage/batch"
)

func TestClientReadsWhatItWroteInEveryCodec(t *testing.T) {
	c := start(t)
	var wrote []string
	for _, codec := range []kgo.CompressionCodec{
		kgo.NoCompression(), kgo.GzipCompression(), kgo.SnappyCompression(), kgo.Lz4Compression(), kgo.ZstdCompression(),
	} {
		var records []*kgo.Record
		for range 300 {
			wrote = append(wrote, strings.Repeat(strconv.Itoa(len(wrote)), 500))
			records = append(records, &kgo.Record{Topic: "new", Value: []byte(wrote[len(wrote)-1])})
		}
		must(t, c.kgo(kgo.AllowAutoTopicCreation(), kgo.ProducerBatchCompression(codec)).ProduceSync(patient(t), records...).FirstErr())
	}
	var read []string
	for consumer := c.kgo(kgo.ConsumeTopics("new")); len(read) < len(wrote); {
		fetches := consumer.PollFetches(patient(t))
		must(t, fetches.Err())
		fetches.EachRecord(func(r *kgo.Record) { read = append(read, string(r.Value)) })
	}
	want(t, "the same records", slices.Equal(read, wrote), true)
}

func TestProduceInEveryVersionAndWithEveryAcks(t *testing.T) {
	c := start(t)
	c.topic("t", 1)
	var next int64
	for _, version := range c.versions(kmsg.Produce) {
		for _, acks := range []int16{0, -1, 1} {
			req := c.produceRequest("t", 0, batchOf("v"))
			if req.Version, req.Acks, req.TimeoutMillis = version, acks, 0; acks == 0 {
				must(t, c.conn.Send(t.Context(), req))
				c.conn.Skip()
			} else {
				want(t, "offset", c.produced(req).BaseOffset, next)
			}
			next++
		}
	}
	req := c.produceRequest("t", 7, batchOf("v"))
	req.Acks = 0
	_, err := c.conn.Do(t.Context(), req)
	want(t, "a failed write without acks closes the connection", errors.Is(err, io.EOF), true)
}

func TestWritesWithoutAcksSurviveAHangUp(t *testing.T) {
	c := start(t)
	c.topic("t", 1)
	hasty := connect(t, c.Broker)
	req := c.produceRequest("t", 0, batchOf(strings.Repeat("x", 1000)))
	req.Acks = 0
	for range 500 {
		must(t, hasty.conn.Send(t.Context(), req))
	}
	must(t, hasty.conn.Close())
	for seen := int64(0); seen < 500; {
		fetch := c.fetchRequest("t", seen, 0)
		fetch.MaxWaitMillis = 60_000
		seen = c.fetched(fetch).HighWatermark
	}
	want(t, "records", c.listOffset(7, "t", -1).Offset, 500)
}

func TestBadProduceGetsKafkasAnswerAndStoresNothing(t *testing.T) {
	c := start(t)
	c.topic("t", 1)
	c.topic("compacted", 1, "cleanup.policy=compact")
	good := func() *kmsg.ProduceRequest { return c.produceRequest("t", 0, batchOf("v")) }
	with := func(change func(*kmsg.ProduceRequest)) *kmsg.ProduceRequest { r := good(); change(r); return r }
	of := func(records []byte) *kmsg.ProduceRequest { return c.produceRequest("t", 0, records) }
	changed := func(change func(b []byte)) *kmsg.ProduceRequest { b := batchOf("v"); change(b); return of(b) }
	length := func(delta int) *kmsg.ProduceRequest {
		return changed(func(b []byte) { binary.BigEndian.PutUint32(b[8:], uint32(len(b)-12+delta)) })
	}
	zstd := of(build(batch.BuildOptions{Codec: batch.Zstd}, time.Now(), "v"))
	zstd.Version = 6
	transactional := of(build(batch.BuildOptions{Producer: &batch.Producer{ID: 1}, Transactional: true}, time.Now(), "v"))
	transactional.TransactionID = new("txn")

	for name, row := range map[string]struct {
		req  *kmsg.ProduceRequest
		code int16
	}{
		"bad CRC":          {changed(func(b []byte) { b[len(b)-1]++ }), 2},
		"length too long":  {length(10), 87},
		"length too short": {length(-3), 2},
		"magic 1":          {changed(func(b []byte) { b[16] = 1 }), 87},
		"no bytes":         {of([]byte{}), 87},
		"null":             {of(nil), 87},
		"two batches":      {of(append(batchOf("a"), batchOf("b")...)), 87},
		"too large":        {of(batchOf(strings.Repeat("x", 2<<20))), 10},
		"a year ahead":     {of(build(batch.BuildOptions{}, time.Now().AddDate(1, 0, 0), "v")), 32},
		"sequence gap":     {of(build(batch.BuildOptions{Producer: &batch.Producer{ID: 1, Sequence: 5}}, time.Now(), "v")), 45},
		"no key":           {c.produceRequest("compacted", 0, batchOf("v")), 87},
		"internal topic":   {c.produceRequest("__consumer_offsets", 0, batchOf("v")), 17},
		"no such topic":    {c.produceRequest("none", 0, batchOf("v")), 3},
		"partition -1":     {c.produceRequest("t", -1, batchOf("v")), 3},
		"no such id":       {with(func(r *kmsg.ProduceRequest) { r.Version, r.Topics[0].TopicID = 13, [16]byte{9} }), 100},
		"acks=2":           {with(func(r *kmsg.ProduceRequest) { r.Acks = 2 }), 21},
		"zstd in v6":       {zstd, 76},
		"transactional":    {transactional, 48},
	} {
		got := c.produced(row.req)
		want(t, name, [3]int64{int64(got.ErrorCode), got.BaseOffset, got.LogAppendTime}, [3]int64{int64(row.code), -1, -1})
		if name == "no key" {
			want(t, "record errors", len(got.ErrorRecords), 1)
		}
	}
	want(t, "the next offset", c.produced(good()).BaseOffset, 0)
}

func TestRepeatedBatchGetsItsFirstOffset(t *testing.T) {
	c := start(t)
	c.topic("t", 1)
	id := ask[*kmsg.InitProducerIDResponse](c, kmsg.NewPtrInitProducerIDRequest()).ProducerID
	want(t, "a second producer's id is its own", ask[*kmsg.InitProducerIDResponse](c, kmsg.NewPtrInitProducerIDRequest()).ProducerID != id, true)
	for _, sequence := range []int32{0, 1, 2, 3, 4, 0, 4, 5} {
		records := build(batch.BuildOptions{Producer: &batch.Producer{ID: id, Sequence: sequence}}, time.Now(), "v")
		want(t, "offset", c.produced(c.produceRequest("t", 0, records)).BaseOffset, int64(sequence))
	}
}

func TestLiveSettingsActOnARunningProducer(t *testing.T) {
	c := start(t)
	c.topic("t", 1)
	admin := c.kadm()
	producer := c.kgo(kgo.DefaultProduceTopic("t"), kgo.ProducerBatchCompression(kgo.NoCompression()),
		kgo.DisableIdempotentWrite(), kgo.RequiredAcks(kgo.LeaderAck()))
	set := func(key, value string) {
		t.Helper()
		results, err := admin.AlterTopicConfigs(patient(t), []kadm.AlterConfig{{Name: key, Value: &value}}, "t")
		must(t, errors.Join(err, results[0].Err))
	}
	send := func(size int) (*kgo.Record, error) {
		return producer.ProduceSync(patient(t), kgo.SliceRecord(make([]byte, size))).First()
	}
	stored := func(size int) batch.View {
		t.Helper()
		r, err := send(size)
		must(t, err)
		return c.fetched(c.fetchRequest("t", r.Offset, 0)).RecordBatches
	}
	leader, err := c.Host().Partitions().Leader(storage.TopicPartition{Topic: "t"}, storage.NoEpoch)
	must(t, err)

	first := stored(2000)
	want(t, "a plain, unsynced batch", first.Codec() == batch.None && !first.LogAppendTime() && leader.Offsets().Synced == 0, true)
	set("flush.messages", "1")
	stored(1)
	want(t, "synced before the reply", leader.Offsets().Synced, 2)

	set("max.message.bytes", "1000")
	_, err = send(2000)
	want(t, "too large", errors.Is(err, kerr.MessageTooLarge), true)
	set("max.message.bytes", "1000000")

	set("segment.bytes", "1048576")
	stored(600_000)
	stored(600_000)
	segments, _ := filepath.Glob(filepath.Join(c.Host().LogDirs()[0], "t-0", "*.log"))
	want(t, "segments", len(segments), 2)

	set("compression.type", "lz4")
	want(t, "codec", stored(2000).Codec(), batch.LZ4)
	set("message.timestamp.type", "LogAppendTime")
	want(t, "stamped by the broker", stored(1).LogAppendTime(), true)
}

// BenchmarkProduceHandler handles a request as a connection does, without the socket.
func BenchmarkProduceHandler(b *testing.B) {
	c := start(b)
	c.topic("t", 1)
	req := c.produceRequest("t", 0, batchOf(strings.Repeat("x", 100)))
	req.Acks = 1
	entry, sent := c.table().Entry(kmsg.Produce), req.AppendTo(nil)
	call := c.table().NewCall(entry, req.Version, api.Caller{})
	var out wire.Output
	var body []byte
	b.ReportAllocs()
	for b.Loop() {
		body = append(body[:0], sent...) // A batch is stamped in place.
		resp, _, err := entry.Handler(call, body)
		if err = errors.Join(err, resp.(wire.Tuned).Encode(&out, 1), out.Flush(io.Discard)); err != nil {
			b.Fatal(err)
		}
		resp.(wire.Tuned).Release()
	}
	want(b, "records stored", c.listOffset(7, "t", -1).Offset, int64(b.N))
}
