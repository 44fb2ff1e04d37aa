package kernel_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/kernel/partition"
	"github.com/klamm/klamm/kernel/refusal"
	"github.com/klamm/klamm/storage"
	"github.com/klamm/klamm/storage/batch"
)

func at(number int32, offset storage.Offset) partition.Position {
	return partition.Position{
		ID: storage.TopicPartition{Topic: orders.Topic, Partition: number}, Offset: offset, MaxBytes: 1 << 20,
		LeaderEpoch: storage.NoEpoch, LastFetchedEpoch: storage.NoEpoch,
	}
}

// wantFetch compares how long a fetch took and what it told, as partition:watermark with a + for records.
func (r rig) wantFetch(s partition.FetchSession, l partition.Limits, want string) {
	r.t.Helper()
	began := time.Now()
	results, err := s.Fetch(r.t.Context(), l)
	r.check(err)
	got := []string{time.Since(began).String()}
	for _, f := range results {
		got = append(got, fmt.Sprintf("%d:%d%s", f.ID.Partition, f.HighWatermark, strings.Repeat("+", min(f.Records.Len(), 1))))
		f.Records.Release()
	}
	if text := strings.Join(got, " "); text != want {
		r.t.Fatalf("fetched %q, want %q", text, want)
	}
}

func TestFetchSessionTellsOnlyNewsAndTakesTurns(t *testing.T) {
	withCluster(t, 1, nil, func(_ *testing.T, r rig) {
		r.CreateTopic(kernel.NewTopic{Name: orders.Topic, Partitions: 3, ReplicationFactor: 1})
		set := r.Any().Host().Partitions()
		produce := func(number int32) {
			l, err := set.Leader(at(number, 0).ID, storage.NoEpoch)
			r.check(err)
			r.check(try(l, "a", time.Second))
		}
		s := set.NewFetchSession(partition.Reader{})
		defer s.Close()
		for number := range int32(3) {
			s.Want(at(number, 0))
		}
		limits := partition.Limits{MinBytes: 1, MaxBytes: 1, MaxWait: 10 * time.Second}
		r.wantFetch(s, limits, "10s 0:0 1:0 2:0")
		r.wantFetch(s, limits, "10s")

		time.AfterFunc(time.Second, func() { produce(1) })
		r.wantFetch(s, limits, "1s 1:1+")
		produce(2)
		r.wantFetch(s, limits, "0s 1:1+ 2:1")
		r.wantFetch(s, limits, "0s 2:1+")
		s.Want(at(2, 1))
		r.wantFetch(s, partition.Limits{MinBytes: 1000, MaxBytes: 1000, MaxWait: time.Second}, "1s 1:1+")

		s.Forget(at(1, 0).ID)
		r.wantFetch(s, limits, "10s")
		s.Want(at(0, 5))
		r.wantFetch(s, limits, "0s 0:-1")
	})
}

func TestWaitingFetchHearsOfANewLeaderAtOnce(t *testing.T) {
	withCluster(t, 2, nil, func(_ *testing.T, r rig) {
		r.create(ids{1, 2}, nil)
		s := r.Broker(1).Host().Partitions().NewFetchSession(partition.Reader{})
		defer s.Close()
		s.Want(at(0, 0))
		time.AfterFunc(time.Second, func() { r.moveLeader(2) })
		r.wantFetch(s, partition.Limits{MinBytes: 1, MaxBytes: 1, MaxWait: time.Minute}, "1s 0:-1")
		r.awaitState(2, 1, 2)

		epoch := r.leaderOn(2).Epoch()
		_, err := r.Broker(2).Host().Partitions().Leader(orders, epoch-1)
		r.wantErr(err, refusal.FencedLeaderEpoch)
		_, err = r.Broker(2).Host().Partitions().Leader(orders, epoch+1)
		r.wantErr(err, refusal.UnknownLeaderEpoch)
	})
}

func TestOpenTransactionHoldsReadersOfCommittedRecords(t *testing.T) {
	withCluster(t, 1, nil, func(_ *testing.T, r rig) {
		r.create(ids{1}, nil)
		options := batch.BuildOptions{Producer: &batch.Producer{ID: 7}, Transactional: true}
		_, err := r.leaderOn(1).Append(partition.Write{Batch: batch.Build(options, batch.Record{Timestamp: time.Now().UnixMilli()})})
		r.check(err)
		for isolation, want := range map[partition.Isolation]string{partition.ReadUncommitted: "0s 0:1+", partition.ReadCommitted: "0s 0:1"} {
			s := r.Any().Host().Partitions().NewFetchSession(partition.Reader{Isolation: isolation})
			s.Want(at(0, 0))
			r.wantFetch(s, partition.Limits{MaxBytes: 1000}, want)
			s.Close()
		}
	})
}

func TestQuietProducerIsForgotten(t *testing.T) {
	withCluster(t, 1, settings{"producer.id.expiration.ms": "60000", "producer.id.expiration.check.interval.ms": "1000"}, func(t *testing.T, r rig) {
		r.create(ids{1}, nil)
		send := func() storage.Offset {
			b := batch.Build(batch.BuildOptions{Producer: &batch.Producer{ID: 7}}, batch.Record{Timestamp: time.Now().UnixMilli()})
			receipt, err := r.leaderOn(1).Append(partition.Write{Batch: b})
			r.check(err)
			return receipt.First
		}
		send()
		pass(58 * time.Second)
		remembered := send()
		pass(4 * time.Second)
		if forgotten := send(); remembered != 0 || forgotten != 1 {
			t.Fatal(remembered, forgotten)
		}
	})
}
