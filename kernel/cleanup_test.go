package kernel_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/klamm/klamm/kernel/metadata"
	"github.com/klamm/klamm/kernel/partition"
	"github.com/klamm/klamm/storage/batch"
)

// put writes a key's value, or its tombstone if that is nil, and lets a minute pass.
func (r rig) put(on metadata.BrokerID, key string, value []byte) {
	r.t.Helper()
	record := batch.Record{Key: []byte(key), Value: value, Timestamp: time.Now().UnixMilli()}
	leader := r.leaderOn(on)
	receipt, err := leader.Append(partition.Write{Batch: batch.Build(batch.BuildOptions{}, record), AcksAll: true})
	r.check(err)
	r.check(leader.Await(r.t.Context(), receipt))
	pass(time.Minute)
}

// wantSize fails unless each broker's copy of orders-0 has at most the room of so many small records.
func (r rig) wantSize(records int64, on ...metadata.BrokerID) {
	r.t.Helper()
	const recordBytes = 90
	for _, id := range on {
		if size := r.logBytes(id); size <= 0 || size > records*recordBytes {
			r.t.Fatalf("broker %d has %d bytes, want about %d records", id, size, records)
		}
	}
}

func TestEveryReplicaCompactsThroughAFailover(t *testing.T) {
	withCluster(t, 3, settings{"auto.leader.rebalance.enable": "false"}, func(t *testing.T, r rig) {
		r.create(ids{1, 2, 3}, settings{"cleanup.policy": "compact", "segment.ms": "1000", "delete.retention.ms": "1000", "min.cleanable.dirty.ratio": "0"})
		churn := func(on metadata.BrokerID, era string) {
			for n := range 12 {
				r.put(on, fmt.Sprint(n%2), fmt.Append(nil, era, n))
			}
		}
		r.put(1, "quiet", []byte("kept"))
		r.put(1, "doomed", []byte("deleted"))
		churn(1, "a")
		r.wantSize(6, 1, 2, 3)

		r.Broker(1).CutPower()
		r.awaitState(2, 2, 3)
		r.put(2, "doomed", nil)
		churn(2, "b")
		r.wantSize(6, 2, 3)

		// Broker 1 copies a log that is mostly gaps, and only then may the tombstone go.
		r.Broker(1).Start()
		r.awaitState(2, 1, 2, 3)
		churn(2, "c")
		r.put(2, "last", []byte("z"))
		r.wantSize(5, 1, 2, 3)
		for _, id := range (ids{1, 3, 2}) {
			r.moveLeader(id)
			r.wantLog(id, "kept", "c10", "c11", "z")
		}
	})
}

func TestEveryReplicaDeletesOldRecordsThroughAFailover(t *testing.T) {
	const kept = 5 // minutes, and so records
	withCluster(t, 3, settings{"auto.leader.rebalance.enable": "false", "log.retention.check.interval.ms": "10000"}, func(t *testing.T, r rig) {
		r.create(ids{1, 2, 3}, settings{"segment.ms": "1000"})
		var written []string
		write := func(on metadata.BrokerID) {
			for range 3 * kept {
				written = append(written, fmt.Sprint(len(written)))
				r.put(on, "key", []byte(written[len(written)-1]))
			}
		}
		write(1)
		r.wantLog(1, written...)
		r.set(orders.Topic, "retention.ms", fmt.Sprint((kept*time.Minute + 40*time.Second).Milliseconds()))
		write(1)
		r.wantSize(kept, 1, 2, 3)

		r.Broker(1).CutPower()
		r.awaitState(2, 2, 3)
		write(2)
		r.wantSize(kept, 2, 3)

		// All that broker 1 has is older than the leader's oldest record.
		r.set(orders.Topic, "retention.ms", "-1")
		r.Broker(1).Start()
		r.awaitState(2, 1, 2, 3)
		want := slices.Clone(written[len(written)-kept:])
		for _, id := range (ids{1, 3, 2}) {
			r.moveLeader(id)
			r.wantLog(id, want...)
		}
	})
}
