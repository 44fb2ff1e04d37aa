package archive_test

import (
	"errors"
	"path"
	"testing"
	"testing/synctest"
	"time"

	co "github.com/klamm/klamm/coordination"
	"github.com/klamm/klamm/internal/brokertest"
	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/kernel/metadata"
	"github.com/klamm/klamm/kernel/partition"
	"github.com/klamm/klamm/plugins/cluster/internal/archive"
	"github.com/klamm/klamm/storage"
	"github.com/klamm/klamm/storage/batch"
)

// wipe deletes all below a node.
func wipe(t *testing.T, s co.Session, parent string) {
	names, err := s.Children(t.Context(), parent)
	check(t, err)
	for _, name := range names {
		child := path.Join(parent, name)
		wipe(t, s, child)
		_, err := s.Commit(t.Context(), co.Delete(child, co.AnyVersion))
		check(t, err)
	}
}

func TestAnOldBackupKeepsTheLogOfAPartitionThatHasMovedSince(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		type ids = []metadata.BrokerID
		orders := storage.TopicPartition{Topic: "orders"}
		c := brokertest.StartCluster(t, 2, brokertest.Options{FakeDisk: true})
		c.CreateTopic(kernel.NewTopic{Name: orders.Topic, Assignment: []ids{{1}}})
		s, err := c.Tree.Connect(t.Context())
		check(t, err)
		defer s.Close()
		backup, _ := read(t, s)

		results, err := c.Controller().Host().Admin().Reassign(t.Context(), map[storage.TopicPartition]ids{orders: {2}})
		check(t, errors.Join(err, results[orders]))
		time.Sleep(time.Minute)
		leader, err := c.Broker(2).Host().Partitions().Leader(orders, storage.NoEpoch)
		check(t, err)
		receipt, err := leader.Append(partition.Write{Batch: batch.Build(batch.BuildOptions{}, batch.Record{Timestamp: time.Now().UnixMilli()})})
		check(t, err)
		check(t, leader.Await(t.Context(), receipt))
		used := c.Any().Host().Image().Partition(orders).LeaderEpoch

		c.Broker(1).Stop()
		c.Broker(2).Stop()
		wipe(t, s, "/")
		check(t, backup.SkipAhead(time.Now()))
		check(t, archive.Import(t.Context(), backup, archive.Target{Session: s, Limits: co.PortableLimits(), Progress: func(int, int) {}}))
		c.Broker(1).Start()
		c.Broker(2).Start()
		time.Sleep(time.Minute)
		// The old replica has no log, so it leads only if it is told to.
		_, err = c.Controller().Host().Admin().ElectLeaders(t.Context(), true, []storage.TopicPartition{orders})
		check(t, err)
		time.Sleep(time.Minute)
		c.Broker(2).Restart()
		time.Sleep(time.Minute)

		if p := c.Any().Host().Image().Partition(orders); p.LeaderEpoch <= used || p.Leader != 1 {
			t.Errorf("the partition is %+v, and a log has the epoch %d", p, used)
		}
		for _, dir := range c.Broker(2).Host().Partitions().Dirs() {
			if dir.LogBytes[orders] > 0 {
				return
			}
		}
		t.Error("the only copy of the record is gone")
	})
}
