package browse

import (
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm/klamm/plugins/console/internal/client"
	"github.com/klamm/klamm/plugins/kafka/api"
	"github.com/klamm/klamm/storage/batch"
)

// A Tail follows the end of a topic.
type Tail struct {
	query Query
	// ends are where the partitions ended at the last look.
	ends map[int32]int64
}

// NewTail returns a tail whose first look shows the topic's newest page.
func NewTail(q Query) *Tail {
	q.From, q.Cursor = Newest, ""
	return &Tail{query: q}
}

// Look returns the newest page of what came since the last look. If more came than a page holds,
// the older records are skipped, so a tail never falls behind.
func (t *Tail) Look(ctx context.Context, c *client.Client, topic client.Topic) (page Page, skipped bool, err error) {
	s := newScan(c, topic, t.query)
	if err := s.plan(ctx, t.ends); err != nil {
		return Page{}, false, err
	}
	first := t.ends == nil
	if first {
		t.ends = map[int32]int64{}
	}
	for _, l := range s.lanes {
		t.ends[l.Index] = l.high
	}
	err = s.fill(ctx)
	return s.page, !first && slices.ContainsFunc(s.lanes, func(l *lane) bool { _, left := l.resume(true); return left }), err
}

// Record returns one whole record.
func Record(ctx context.Context, c *client.Client, topic client.Topic, partition int32, offset int64) (batch.Record, error) {
	p, err := topic.Partition(partition)
	if err != nil {
		return batch.Record{}, err
	}
	replies, err := fetch(ctx, c, topic, p.Leader, false, []*lane{newLane(p, offset, offset+1, false)})
	if err != nil {
		return batch.Record{}, err
	}
	reply := replies[partition]
	if reply.ErrorCode != 0 && reply.ErrorCode != kerr.OffsetOutOfRange.Code {
		return batch.Record{}, client.Check(reply.ErrorCode, nil)
	}
	if b, _, err := batch.Next(reply.RecordBatches); err == nil && !b.Control() {
		for r, err := range b.Records() {
			if err != nil || r.Offset == offset {
				return batch.Record{Offset: offset, Timestamp: r.Timestamp, Key: slices.Clone(r.Key), Value: slices.Clone(r.Value)}, err
			}
		}
	}
	return batch.Record{}, api.Errorf(kerr.UnknownTopicOrPartition, "Partition %d has no record at offset %d. Cleanup may have removed it.", partition, offset)
}
