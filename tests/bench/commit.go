package main

import (
	"context"
	"fmt"
	"math"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const groupCount = 100

// commitOffsets has each group commit rising offsets for one partition, one at a time, on a connection of its own.
func commitOffsets(ctx context.Context, t *trial) (round, error) {
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	tp, err := t.createTopic(ctx, 1)
	if err != nil {
		return round{}, err
	}
	groups, clients := make([]*group, groupCount), make([]client, groupCount)
	for i := range groups {
		g := &group{name: fmt.Sprint("group-", i), topic: tp}
		// At first the offsets topic is being created and loaded.
		if err := eventually(ctx, func() error { return g.connect(ctx) }); err != nil {
			return round{}, err
		}
		groups[i], clients[i] = g, g.loop
	}
	r, err := t.drive(clients, math.MaxInt64)
	if err != nil {
		return r, err
	}
	for _, g := range groups {
		if err := g.verify(); err != nil {
			return r, err
		}
	}
	return r, tp.remove(ctx)
}

// A group has no members: it commits as a consumer does that assigns partitions to itself.
type group struct {
	*conn
	name   string
	topic  *topic
	offset int64 // The last that it committed.
}

// connect finds the coordinator and makes a first commit.
func (g *group) connect(ctx context.Context) error {
	found, err := ask[*kmsg.FindCoordinatorResponse](ctx, g.topic.anyAddr(), &kmsg.FindCoordinatorRequest{Version: 3, CoordinatorKey: g.name})
	if err != nil {
		return err
	}
	if err := kerr.ErrorForCode(found.ErrorCode); err != nil {
		return err
	}
	if g.conn, err = dial(ctx, g.topic.broker(found.NodeID).Addr); err != nil {
		return err
	}
	return g.commit()
}

func (g *group) loop(more func() bool) error {
	for more() {
		if err := g.commit(); err != nil {
			return err
		}
	}
	return nil
}

func (g *group) commit() error {
	g.offset++
	request := &kmsg.OffsetCommitRequest{Version: 8, Group: g.name, Generation: -1, Topics: []kmsg.OffsetCommitRequestTopic{{
		Topic: g.topic.name, Partitions: []kmsg.OffsetCommitRequestTopicPartition{{Offset: g.offset, LeaderEpoch: -1}},
	}}}
	response := &kmsg.OffsetCommitResponse{Version: request.Version}
	if err := g.exchange(encode(request), response); err != nil {
		return err
	}
	if len(response.Topics) != 1 || len(response.Topics[0].Partitions) != 1 {
		return wrongAnswer(response)
	}
	return kerr.ErrorForCode(response.Topics[0].Partitions[0].ErrorCode)
}

func (g *group) verify() error {
	request := &kmsg.OffsetFetchRequest{Version: 7, Group: g.name, Topics: []kmsg.OffsetFetchRequestTopic{{Topic: g.topic.name, Partitions: []int32{0}}}}
	response := &kmsg.OffsetFetchResponse{Version: request.Version}
	if err := g.exchange(encode(request), response); err != nil {
		return err
	}
	if response.ErrorCode != 0 || len(response.Topics) != 1 || len(response.Topics[0].Partitions) != 1 || response.Topics[0].Partitions[0].Offset != g.offset {
		return fmt.Errorf("%s committed %d: %w", g.name, g.offset, wrongAnswer(response))
	}
	return nil
}
