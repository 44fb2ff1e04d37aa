package client

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/klamm/klamm/storage"
)

// A Target is where a reset takes a group.
type Target string

// The targets. The last three go with a number.
const (
	ToEarliest Target = "earliest"
	ToLatest   Target = "latest"
	ToTime     Target = "time"
	ToOffset   Target = "offset"
	ShiftBy    Target = "shift"
)

// A Reset asks for new offsets. Without a Topic it covers every topic in which the group has commits.
type Reset struct {
	Topic string
	// Partition is nil for all of them.
	Partition *int32
	To        Target
	// Number is a time in Unix milliseconds, an offset, or a distance.
	Number int64
}

// A Move is what a reset does to one partition. From is nil where the group has no commit.
type Move struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	From      *int64 `json:"from"`
	To        int64  `json:"to"`
	Start     int64  `json:"start"`
	End       int64  `json:"end"`
}

// PlanReset returns the moves of a reset, and changes nothing. As in Kafka's tool, no move leaves the log.
func (c *Client) PlanReset(ctx context.Context, g Group, r Reset) ([]Move, error) {
	if !slices.Contains([]Target{ToEarliest, ToLatest, ToTime, ToOffset, ShiftBy}, r.To) {
		return nil, Invalid("to must be earliest, latest, time, offset or shift.")
	}
	committed, topics := map[storage.TopicPartition]int64{}, []string{}
	for _, commit := range g.Commits {
		committed[commit.Partition] = int64(commit.Offset)
		topics = append(topics, commit.Partition.Topic)
	}
	if r.Topic != "" {
		topics = []string{r.Topic}
	}
	moves := []Move{}
	for _, name := range slices.Compact(topics) {
		more, err := c.planTopic(ctx, name, r, committed)
		if err != nil {
			return nil, err
		}
		moves = append(moves, more...)
	}
	return moves, nil
}

func (c *Client) planTopic(ctx context.Context, name string, r Reset, committed map[storage.TopicPartition]int64) (moves []Move, err error) {
	topic, err := c.Topic(ctx, name)
	if err != nil {
		return nil, err
	}
	partitions := topic.Partitions
	if r.Partition != nil {
		p, err := topic.Partition(*r.Partition)
		if err != nil {
			return nil, err
		}
		partitions = []Partition{p}
	}
	starts, ends := c.Ranges(ctx, name, partitions, Start, false)
	var timed map[int32]Found
	if r.To == ToTime {
		timed = c.offsets(ctx, name, partitions, Seek(max(r.Number, 0)), false)
	}
	for _, p := range partitions {
		if err := cmp.Or(starts[p.Index].Err, ends[p.Index].Err, timed[p.Index].Err); err != nil {
			return nil, fmt.Errorf("partition %d of %s can't be reset now: %w", p.Index, name, err)
		}
		m := Move{Topic: name, Partition: p.Index, Start: starts[p.Index].Offset, End: ends[p.Index].Offset}
		if offset, ok := committed[storage.TopicPartition{Topic: name, Partition: p.Index}]; ok {
			m.From = &offset
		}
		switch {
		case r.To == ToLatest, r.To == ToTime && timed[p.Index].Offset < 0:
			m.To = m.End
		case r.To == ToTime:
			m.To = timed[p.Index].Offset
		case r.To == ToOffset:
			m.To = r.Number
		case r.To == ShiftBy && m.From == nil:
			continue
		case r.To == ShiftBy:
			m.To = *m.From + min(r.Number, m.End-*m.From)
		}
		m.To = min(max(m.To, m.Start), m.End)
		moves = append(moves, m)
	}
	return moves, nil
}
