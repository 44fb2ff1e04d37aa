package browse

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/plugins/console/internal/client"
	"github.com/klamm/klamm/plugins/kafka/api"
)

// The bounds of one page.
const (
	MaxLimit     = 500
	maxScanTime  = 5 * time.Second
	maxScanBytes = 256 << 20
	maxHeldBytes = 32 << 20
	// maxReplyBytes bounds one fetch, except for its first batch.
	maxReplyBytes = 8 << 20
	maxWarnings   = 5
)

// A Page holds each partition's records in order of offset, merged by their timestamps.
type Page struct {
	Messages []Message `json:"messages"`
	// Next is the cursor of the following page, if there is one.
	Next string `json:"next,omitempty"`
	// Cut says that the page ran out of time or bytes, so some partitions may be ahead of others.
	Cut            bool     `json:"cut"`
	ScannedRecords int64    `json:"scanned_records"`
	ScannedBytes   int64    `json:"scanned_bytes"`
	Warnings       []string `json:"warnings,omitempty"`
}

// A scan fills one page.
type scan struct {
	Query
	client    *client.Client
	topic     client.Topic
	backwards bool
	lanes     []*lane
	page      Page

	unpackedBytes int64
	heldBytes     int
}

// Read returns a page of records. A partition that can't be read is left out with a warning.
func Read(ctx context.Context, c *client.Client, topic client.Topic, q Query) (Page, error) {
	s := newScan(c, topic, q)
	if err := s.plan(ctx, nil); err != nil {
		return Page{}, err
	}
	if err := s.fill(ctx); err != nil {
		return Page{}, err
	}
	s.setNext()
	return s.page, nil
}

func newScan(c *client.Client, topic client.Topic, q Query) *scan {
	return &scan{Query: q, client: c, topic: topic, backwards: q.From == Newest, page: Page{Messages: []Message{}}}
}

// plan gives each partition its range, which starts no lower than its floor.
func (s *scan) plan(ctx context.Context, floors map[int32]int64) (err error) {
	partitions := s.topic.Partitions
	if s.Partition != AllPartitions {
		p, err := s.topic.Partition(s.Partition)
		if err != nil {
			return err
		}
		partitions = []client.Partition{p}
	}
	var cursor map[int32]int64
	if s.Cursor != "" {
		if cursor, err = decodeCursor(s.Cursor); err != nil {
			return err
		}
	}
	seek := client.Start
	if s.From == Time && cursor == nil {
		seek = client.Seek(max(s.At, 0))
	}
	starts, ends := s.client.Ranges(ctx, s.topic.Name, partitions, seek, s.Committed)
	for _, p := range partitions {
		low, high := starts[p.Index].Offset, ends[p.Index].Offset
		at, unfinished := cursor[p.Index]
		switch err := cmp.Or(starts[p.Index].Err, ends[p.Index].Err); {
		case err != nil:
			s.warn(p.Index, err)
			continue
		case low < 0, cursor != nil && !unfinished:
			continue
		case cursor != nil && s.backwards:
			high = min(high, at)
		case cursor != nil:
			low = max(low, at)
		case s.From == Offset:
			low = max(low, s.At)
		}
		s.lanes = append(s.lanes, newLane(p, max(low, floors[p.Index]), high, s.backwards))
	}
	return nil
}

func (s *scan) spent() bool {
	// A page's first batch is always read, so that paging gets past a huge one.
	return s.page.ScannedRecords > 0 && max(s.page.ScannedBytes, s.unpackedBytes) > maxScanBytes || s.heldBytes > maxHeldBytes
}

// fill merges the lanes. While its bounds allow, it takes no record before every lane has offered its next.
func (s *scan) fill(ctx context.Context) error {
	scanning, cancel := context.WithTimeout(ctx, maxScanTime)
	defer cancel()
	for len(s.page.Messages) < s.Limit {
		for !s.page.Cut && slices.ContainsFunc(s.lanes, (*lane).starved) {
			if s.page.Cut = s.spent() || scanning.Err() != nil; s.page.Cut {
				break
			}
			if err := s.feed(scanning); err != nil {
				return err
			}
		}
		var first *lane
		for _, l := range s.lanes {
			if len(l.ready) > 0 && (first == nil || s.precedes(l.ready[0], first.ready[0])) {
				first = l
			}
		}
		if first == nil {
			break
		}
		s.page.Messages, first.ready = append(s.page.Messages, first.ready[0]), first.ready[1:]
	}
	return ctx.Err()
}

func (s *scan) precedes(a, b Message) bool {
	if s.backwards {
		return a.Timestamp > b.Timestamp
	}
	return a.Timestamp < b.Timestamp
}

// feed fetches once from each leader of a starved lane.
func (s *scan) feed(ctx context.Context) error {
	led := map[int32][]*lane{}
	for _, l := range s.lanes {
		if l.starved() {
			led[l.Leader] = append(led[l.Leader], l)
		}
	}
	for leader, lanes := range led {
		replies, failed := fetch(ctx, s.client, s.topic, leader, s.Committed, lanes)
		if ctx.Err() != nil {
			return nil //nolint:nilerr // The time is up, which cuts the page short.
		}
		for _, l := range lanes {
			reply := replies[l.Index]
			if reply.ErrorCode == kerr.TopicAuthorizationFailed.Code {
				return api.Errorf(kerr.TopicAuthorizationFailed, "You lack the right to read topic %s.", s.topic.Name)
			}
			err := cmp.Or(failed, client.Check(reply.ErrorCode, nil))
			if err == nil && l == lanes[0] && len(reply.RecordBatches) == 0 {
				// A fetch's first partition gets a batch if it has one, so compaction has emptied the rest of this range.
				l.next = l.high
			}
			if err == nil {
				err = s.take(l, reply)
			}
			if err != nil {
				s.warn(l.Index, err)
				l.low = l.high
			}
		}
	}
	return nil
}

func fetch(ctx context.Context, c *client.Client, topic client.Topic, leader int32, committed bool, lanes []*lane) (
	map[int32]kmsg.FetchResponseTopicPartition, error,
) {
	row := kmsg.FetchRequestTopic{Topic: topic.Name, TopicID: topic.ID}
	for _, l := range lanes {
		p := kmsg.NewFetchRequestTopicPartition()
		p.Partition, p.FetchOffset, p.PartitionMaxBytes = l.Index, l.next, l.fetchBytes
		row.Partitions = append(row.Partitions, p)
	}
	req := kmsg.NewPtrFetchRequest()
	req.ReplicaID, req.MaxBytes, req.Topics = -1, maxReplyBytes, append(req.Topics, row)
	if committed {
		req.IsolationLevel = 1
	}
	for {
		resp, err := req.RequestWith(ctx, c.Broker(leader))
		if err != nil {
			return nil, fmt.Errorf("broker %d did not answer: %w", leader, err)
		}
		if len(resp.Topics) == 0 && resp.ThrottleMillis > 0 {
			continue // The caller is over its quota. The client waits that out before it asks again.
		}
		replies := map[int32]kmsg.FetchResponseTopicPartition{}
		for _, t := range resp.Topics {
			for _, p := range t.Partitions {
				replies[p.Partition] = p
			}
		}
		return replies, client.Check(resp.ErrorCode, nil)
	}
}

func (s *scan) warn(partition int32, err error) {
	switch n := len(s.page.Warnings); {
	case n < maxWarnings:
		s.page.Warnings = append(s.page.Warnings, fmt.Sprintf("Partition %d is left out: %v", partition, err))
	case n == maxWarnings:
		s.page.Warnings = append(s.page.Warnings, "More partitions are left out.")
	}
}

func (s *scan) setNext() {
	var positions []position
	for _, l := range s.lanes {
		if offset, ok := l.resume(s.backwards); ok {
			positions = append(positions, position{l.Index, offset})
		}
	}
	if len(positions) == 0 {
		return
	}
	if s.page.Next = encodeCursor(positions); len(s.page.Next) > maxCursor {
		s.page.Next = ""
		s.page.Warnings = append(s.page.Warnings, "More records follow, in too many partitions to page through at once. Choose a partition or a time.")
	}
}
