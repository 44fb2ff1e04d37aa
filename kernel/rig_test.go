package kernel_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/klamm/klamm/internal/brokertest"
	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/kernel/config"
	"github.com/klamm/klamm/kernel/metadata"
	"github.com/klamm/klamm/kernel/partition"
	"github.com/klamm/klamm/sdk"
	"github.com/klamm/klamm/storage"
	"github.com/klamm/klamm/storage/batch"
)

type (
	ids      = []metadata.BrokerID
	settings = map[string]string
)

var orders = storage.TopicPartition{Topic: "orders"}

// A rig is a whole cluster on a fake clock, network and disks.
type rig struct {
	*brokertest.Cluster
	t *testing.T
}

func withCluster(t *testing.T, brokers int, s settings, test func(*testing.T, rig)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		test(t, rig{brokertest.StartCluster(t, brokers, brokertest.Options{FakeDisk: true, Settings: s}), t})
	})
}

// pass lets fake time go by, and whatever follows from that happen.
func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func (r rig) create(replicas ids, config settings) {
	r.t.Helper()
	r.CreateTopic(kernel.NewTopic{Name: orders.Topic, Assignment: []ids{replicas}, Config: config})
}

// awaitState waits until every running broker sees orders-0 with this leader and ISR.
func (r rig) awaitState(leader metadata.BrokerID, isr ...metadata.BrokerID) {
	r.t.Helper()
	r.Await("another state of orders-0", func(im *metadata.Image) bool {
		p := im.Partition(orders)
		return p != nil && p.Leader == leader && slices.Equal(slices.Sorted(slices.Values(p.ISR)), isr)
	})
	synctest.Wait()
}

func (r rig) leaderOn(id metadata.BrokerID) partition.Leader {
	r.t.Helper()
	l, err := r.Broker(id).Host().Partitions().Leader(orders, storage.NoEpoch)
	r.check(err)
	return l
}

func (r rig) check(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func (r rig) wantErr(err, want error) {
	r.t.Helper()
	if !errors.Is(err, want) {
		r.t.Fatalf("got error %v, want %v", err, want)
	}
}

func write(value string, acksAll bool) partition.Write {
	record := batch.Record{Key: []byte(value), Value: []byte(value), Timestamp: time.Now().UnixMilli()}
	return partition.Write{Batch: batch.Build(batch.BuildOptions{}, record), AcksAll: acksAll}
}

// try returns nil if the value is acknowledged under acks=all within the time given.
func try(l partition.Leader, value string, patience time.Duration) error {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	receipt, err := l.Append(write(value, true))
	if err != nil || !receipt.Pending() {
		return err
	}
	return l.Await(ctx, receipt)
}

func (r rig) produce(on metadata.BrokerID, values ...string) {
	r.t.Helper()
	for _, value := range values {
		r.check(try(r.leaderOn(on), value, time.Minute))
	}
}

// produceUnsafely writes with acks=1.
func (r rig) produceUnsafely(on metadata.BrokerID, values ...string) {
	r.t.Helper()
	for _, value := range values {
		l := r.leaderOn(on)
		receipt, err := l.Append(write(value, false))
		r.check(err)
		r.check(l.Await(r.t.Context(), receipt))
	}
}

// committed reads what a leader has below its watermark.
func (r rig) committed(l partition.Leader) (values []string) {
	r.t.Helper()
	o := l.Offsets()
	for b, err := range l.Batches(o.Start, o.HighWatermark) {
		r.check(err)
		for record, err := range b.Records() {
			r.check(err)
			values = append(values, string(record.Value))
		}
	}
	return values
}

func (r rig) wantLog(on metadata.BrokerID, want ...string) {
	r.t.Helper()
	pass(time.Second)
	if got := r.committed(r.leaderOn(on)); !slices.Equal(got, want) {
		r.t.Fatalf("broker %d has %q, want %q", on, got, want)
	}
}

// moveLeader makes a broker that is in sync the leader of orders-0.
func (r rig) moveLeader(to metadata.BrokerID) {
	r.t.Helper()
	replicas := slices.DeleteFunc(slices.Clone(r.Any().Host().Image().Partition(orders).Replicas), func(id metadata.BrokerID) bool { return id == to })
	r.reassign(append(ids{to}, replicas...))
	_, err := r.Controller().Host().Admin().ElectLeaders(r.t.Context(), false, nil)
	r.check(err)
	r.Await("the new leader", func(im *metadata.Image) bool { return im.Partition(orders).Leader == to })
}

func (r rig) reassign(target ids) {
	r.t.Helper()
	results, err := r.Controller().Host().Admin().Reassign(r.t.Context(), map[storage.TopicPartition]ids{orders: target})
	r.check(errors.Join(err, results[orders]))
}

// set changes a topic's config, or with no name the cluster's.
func (r rig) set(topic, key, value string) {
	r.t.Helper()
	entity := sdk.Entity{Kind: sdk.BrokerEntity}
	if topic != "" {
		entity = sdk.Entity{Kind: sdk.TopicEntity, Name: topic}
	}
	r.check(r.Any().Host().Config().Alter(r.t.Context(), config.Change{Entity: entity, Edits: []config.Edit{{Key: key, Value: value}}}))
	synctest.Wait()
}

// logBytes returns the size of orders-0 on a broker, or -1 if it has no such log.
func (r rig) logBytes(on metadata.BrokerID) int64 {
	for _, dir := range r.Broker(on).Host().Partitions().Dirs() {
		if size, ok := dir.LogBytes[orders]; ok {
			return size
		}
	}
	return -1
}
