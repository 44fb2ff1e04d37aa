//go:build faults

package faults

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/internal/rawkafka"
	"github.com/klamm/klamm/tests/faults/history"
)

// A view is one broker's picture of the cluster.
type view struct {
	controller int32
	live       []int32
	partitions map[history.Partition]kmsg.MetadataResponseTopicPartition
}

func (b *broker) ask(ctx context.Context, request kmsg.Request) (kmsg.Response, error) {
	ctx, cancel := context.WithTimeout(ctx, *session)
	defer cancel()
	conn, err := rawkafka.Dial(ctx, b.Addr)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	return conn.Do(ctx, request)
}

func (c *cluster) view(b *broker) (view, error) {
	response, err := b.ask(c.t.Context(), &kmsg.MetadataRequest{Version: 9})
	if err != nil {
		return view{}, fmt.Errorf("%s: %w", b.Name, err)
	}
	metadata := response.(*kmsg.MetadataResponse)
	v := view{controller: metadata.ControllerID, partitions: map[history.Partition]kmsg.MetadataResponseTopicPartition{}}
	for _, live := range metadata.Brokers {
		v.live = append(v.live, live.NodeID)
	}
	for _, topic := range metadata.Topics {
		for _, p := range topic.Partitions {
			v.partitions[partitionOf(*topic.Topic, p.Partition)] = p
		}
	}
	return v, nil
}

// anyView reports whether the view of some broker that is not held passes a test. One that has just started has none.
func (c *cluster) anyView(test func(view) bool) bool {
	return slices.ContainsFunc(c.brokers, func(b *broker) bool {
		if b.held {
			return false
		}
		v, err := c.view(b)
		return err == nil && len(v.live) > 0 && test(v)
	})
}

// evicted is true once some broker has heard that b is gone.
func (c *cluster) evicted(b *broker) func() bool {
	return func() bool { return c.anyView(func(v view) bool { return !slices.Contains(v.live, b.id) }) }
}

// agreedView fails unless all brokers are live, agree on the controller and the leaders, and have every replica in sync.
// It leaves out the partitions that are on the move.
func (c *cluster) agreedView(onTheMove []history.Partition) (agreed view, err error) {
	for i, b := range c.brokers {
		v, err := c.view(b)
		if err != nil {
			return v, err
		}
		for _, p := range onTheMove {
			delete(v.partitions, p)
		}
		if len(v.live) != size || v.controller < 0 {
			return v, fmt.Errorf("%s knows brokers %v and controller %d", b.Name, v.live, v.controller)
		}
		for name, p := range v.partitions {
			if p.Leader < 0 || len(p.ISR) != len(p.Replicas) {
				return v, fmt.Errorf("%s says that %v has leader %d and ISR %v of %v", b.Name, name, p.Leader, p.ISR, p.Replicas)
			}
		}
		same := func(x, y kmsg.MetadataResponseTopicPartition) bool {
			return x.Leader == y.Leader && slices.Equal(x.Replicas, y.Replicas)
		}
		if i > 0 && (v.controller != agreed.controller || !maps.EqualFunc(v.partitions, agreed.partitions, same)) {
			return v, fmt.Errorf("%s sees %+v, and the broker before it %+v", b.Name, v, agreed)
		}
		agreed = v
	}
	return agreed, nil
}

// awaitHealth waits for an agreed view, and for the store to have a leader and all its members.
func (c *cluster) awaitHealth() (agreed view) {
	c.t.Helper()
	c.await("the cluster to heal", func() (err error) {
		// Brokers that have all lost the store still agree, on a past in which all were registered.
		if slices.ContainsFunc(c.brokers, c.outOfTouch) {
			return errors.New("a broker is out of touch with the store")
		}
		if agreed, err = c.agreedView(c.load.movable()); err != nil {
			return err
		}
		if leader, err := c.storeLeader(); err != nil || leader == nil {
			return fmt.Errorf("the store is not whole: %w", err)
		}
		return nil
	})
	return agreed
}
