package kafka_test

import (
	"bytes"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/storage/batch"
)

func TestFetchInEveryVersion(t *testing.T) {
	c := start(t)
	c.topic("t", 1)
	large := strings.Repeat("x", 100_000)
	c.write("t", 0, large, "1")
	c.write("t", 0, "2", "3")
	for _, version := range c.versions(kmsg.Fetch) {
		fetch := func(topic string, partition int32, offset int64) kmsg.FetchResponseTopicPartition {
			req := c.fetchRequest(topic, offset, partition)
			req.Version = version
			return c.fetched(req)
		}
		want(t, "a large batch", bytes.Contains(fetch("t", 0, 0).RecordBatches, []byte(large)), true)
		want(t, "the batch that holds offset 3", batch.View(fetch("t", 0, 3).RecordBatches).BaseOffset(), 2)
		idle := fetch("t", 0, 4)
		want(t, "the watermark", idle.HighWatermark, 4)
		want(t, "empty records, no aborted list", idle.RecordBatches != nil && len(idle.RecordBatches) == 0 && idle.AbortedTransactions == nil, true)
		for _, offset := range []int64{-1, -5, 5} {
			got := fetch("t", 0, offset)
			want(t, "out of range", [2]int64{int64(got.ErrorCode), got.HighWatermark}, [2]int64{1, -1})
		}
		want(t, "no such partition", fetch("t", 1, 0).ErrorCode, 3)
		want(t, "no such topic", fetch("none", 0, 0).ErrorCode, map[bool]int16{false: 3, true: 100}[version >= 13])
	}
}

func TestFetchKeepsToItsLimits(t *testing.T) {
	c := start(t, "fetch.max.bytes=500000")
	c.topic("t", 16)
	var all []int32
	for p := range int32(16) {
		c.write("t", p, strings.Repeat("x", 100_000))
		all = append(all, p)
	}
	for asked, most := range map[int32]int{1: 100_100, 256_000: 256_000, 1 << 30: 500_000} {
		req := c.fetchRequest("t", 0, all...)
		req.MaxBytes = asked
		got, rows := 0, ask[*kmsg.FetchResponse](c, req).Topics[0].Partitions
		for _, p := range rows {
			got += len(p.RecordBatches)
		}
		if got < 100_000 || got > most || len(rows) != len(all) {
			t.Errorf("asked for %d bytes, got %d in %d rows", asked, got, len(rows))
		}
	}
}

func TestLongPollEndsWithAWriteOrAShutdown(t *testing.T) {
	c := start(t)
	c.topic("t", 1)
	poller := connect(t, c.Broker)
	req := c.fetchRequest("t", 0, 0)
	req.MaxWaitMillis = 300_000
	must(t, poller.conn.Send(t.Context(), req))
	c.write("t", 0, "news")
	resp := kmsg.FetchResponse{Version: req.Version}
	must(t, poller.conn.Receive(t.Context(), &resp))
	want(t, "the news", bytes.Contains(resp.Topics[0].Partitions[0].RecordBatches, []byte("news")), true)

	// The authorizer shows when the broker has the request.
	handled := make(chan struct{}, 10)
	c.deny(func(kernel.Access) bool { handled <- struct{}{}; return false })
	req.Topics[0].Partitions[0].FetchOffset = 1
	must(t, poller.conn.Send(t.Context(), req))
	<-handled
	c.Stop()
	must(t, poller.conn.Receive(t.Context(), &resp))
}

func TestSessionTellsOnlyNews(t *testing.T) {
	for _, version := range []int16{7, 18} {
		c := start(t)
		c.topic("t", 3)
		var id, epoch int32
		step := func(req *kmsg.FetchRequest) (rows map[int32]kmsg.FetchResponseTopicPartition) {
			t.Helper()
			req.Version, req.SessionID, req.SessionEpoch = version, id, epoch
			resp := ask[*kmsg.FetchResponse](c, req)
			want(t, "the session goes on", resp.ErrorCode == 0 && resp.SessionID != 0 && len(resp.Topics) <= 1, true)
			id, epoch, rows = resp.SessionID, epoch+1, map[int32]kmsg.FetchResponseTopicPartition{}
			for _, topic := range resp.Topics {
				for _, p := range topic.Partitions {
					rows[p.Partition] = p
				}
			}
			return rows
		}
		unchanged := func() *kmsg.FetchRequest { return c.fetchRequest("t", 0) }

		want(t, "rows at first", len(step(c.fetchRequest("t", 0, 0, 1, 2, 3))), 4)
		want(t, "a partition that is to come", step(unchanged())[3].ErrorCode, 3)
		grow := &kmsg.CreatePartitionsRequest{TimeoutMillis: 60_000, Topics: []kmsg.CreatePartitionsRequestTopic{{Topic: "t", Count: 4}}}
		ask[*kmsg.CreatePartitionsResponse](c, grow)
		c.write("t", 3, "v")
		want(t, "the partition that came", step(unchanged())[3].HighWatermark, 1)
		want(t, "rows once caught up", len(step(c.fetchRequest("t", 1, 3))), 0)

		c.write("t", 1, "v")
		c.write("t", 2, "v")
		forget := unchanged()
		forget.ForgottenTopics = []kmsg.FetchRequestForgottenTopic{{Topic: "t", TopicID: c.idOf("t"), Partitions: []int32{2}}}
		rows := step(forget)
		want(t, "only the partition with news", len(rows) == 1 && len(rows[1].RecordBatches) > 0, true)

		c.deny(func(kernel.Access) bool { return true })
		revoked := step(unchanged())[1]
		want(t, "after a revocation", revoked.ErrorCode == 29 && len(revoked.RecordBatches) == 0, true)
		c.deny(func(kernel.Access) bool { return false })
		want(t, "records after a grant", len(step(unchanged())[1].RecordBatches) > 0, true)

		for _, wrong := range []struct{ id, epoch, code int32 }{{id, epoch + 1, 71}, {id + 1, epoch, 70}, {id, -1, 0}, {id, epoch, 70}} {
			req := unchanged()
			req.Version, req.SessionID, req.SessionEpoch = version, wrong.id, wrong.epoch
			want(t, "the session's error", int32(ask[*kmsg.FetchResponse](c, req).ErrorCode), wrong.code)
		}
	}
}

func TestFetchWithoutRoomForASessionIsStillServed(t *testing.T) {
	c := start(t, "max.incremental.fetch.session.cache.slots=0")
	c.topic("t", 1)
	req := c.fetchRequest("t", 0, 0)
	req.SessionEpoch = 0
	resp := ask[*kmsg.FetchResponse](c, req)
	want(t, "rows without a session", resp.SessionID == 0 && len(resp.Topics) == 1, true)
}

func TestOffsetsAreFoundAndDeleted(t *testing.T) {
	c := start(t)
	c.topic("t", 1)
	now := time.Now()
	for _, at := range []time.Time{now.Add(-time.Minute), now, now.Add(-time.Second)} {
		c.produced(c.produceRequest("t", 0, build(batch.BuildOptions{}, at, "v")))
	}
	for _, version := range c.versions(kmsg.ListOffsets) {
		want(t, "latest", c.listOffset(version, "t", -1).Offset, 3)
		want(t, "by time", c.listOffset(version, "t", now.UnixMilli()-5000).Offset, 1)
		after := c.listOffset(version, "t", now.UnixMilli()+1)
		want(t, "after the last record", [3]int64{int64(after.ErrorCode), after.Offset, after.Timestamp}, [3]int64{0, -1, -1})
	}
	for timestamp, offset := range map[int64]int64{-2: 0, -3: 1, -4: 0, -5: -1, -6: -1} {
		got := c.listOffset(11, "t", timestamp)
		want(t, "a special timestamp", [2]int64{int64(got.ErrorCode), got.Offset}, [2]int64{0, offset})
	}
	want(t, "a timestamp that the version lacks", c.listOffset(6, "t", -3).ErrorCode, 35)

	for current, wanted := range map[int32][2]int64{-1: {0, 3}, 5: {75, -1}} {
		got := ask[*kmsg.OffsetForLeaderEpochResponse](c, &kmsg.OffsetForLeaderEpochRequest{Version: 4, Topics: []kmsg.OffsetForLeaderEpochRequestTopic{{
			Topic: "t", Partitions: []kmsg.OffsetForLeaderEpochRequestTopicPartition{{CurrentLeaderEpoch: current}},
		}}}).Topics[0].Partitions[0]
		want(t, "the epoch's end", [2]int64{int64(got.ErrorCode), got.EndOffset}, wanted)
	}

	for _, step := range [][3]int64{{4, 1, -1}, {-2, 1, -1}, {2, 0, 2}, {-1, 0, 3}} {
		got := ask[*kmsg.DeleteRecordsResponse](c, &kmsg.DeleteRecordsRequest{Version: 2, TimeoutMillis: 60_000, Topics: []kmsg.DeleteRecordsRequestTopic{{
			Topic: "t", Partitions: []kmsg.DeleteRecordsRequestTopicPartition{{Offset: step[0]}},
		}}}).Topics[0].Partitions[0]
		want(t, "delete before, code and log start", [3]int64{step[0], int64(got.ErrorCode), got.LowWatermark}, step)
	}
	want(t, "earliest", c.listOffset(7, "t", -2).Offset, 3)
}
