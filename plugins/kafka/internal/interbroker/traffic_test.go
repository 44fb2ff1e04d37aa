package interbroker_test

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	trafficTopic      = "orders"
	trafficPartitions = 6
	patience          = time.Minute
)

// traffic is a client's view of a cluster of three. Every partition gets the numbers from 0, in order.
type traffic struct {
	t        *testing.T
	seeds    []string
	producer *kgo.Client
	asker    *kgo.Client
	admin    *kadm.Client
	rounds   int
}

func newTraffic(t *testing.T, seeds []string) *traffic {
	f := &traffic{t: t, seeds: seeds}
	f.createTopic()
	return f
}

func (f *traffic) client(options ...kgo.Opt) *kgo.Client {
	client, err := kgo.NewClient(append(options, kgo.SeedBrokers(f.seeds...), kgo.MetadataMinAge(10*time.Millisecond),
		kgo.RetryBackoffFn(func(int) time.Duration { return 10 * time.Millisecond }))...)
	must(f.t, err)
	f.t.Cleanup(client.Close)
	return client
}

// await polls, since a cluster tells its clients nothing unasked.
func (f *traffic) await(what string, check func(context.Context) error) {
	f.t.Helper()
	ctx, cancel := context.WithTimeout(f.t.Context(), patience)
	defer cancel()
	for err := check(ctx); err != nil; err = check(ctx) {
		select {
		case <-time.After(10 * time.Millisecond):
		case <-ctx.Done():
			f.t.Fatalf("waiting for %s: %v", what, err)
		}
	}
}

func (f *traffic) createTopic() {
	f.t.Helper()
	f.asker = f.client() // An old client would remember the old topic's id.
	f.admin = kadm.NewClient(f.asker)
	f.await("the topic", func(ctx context.Context) error {
		_, err := f.admin.CreateTopic(ctx, trafficPartitions, 3, map[string]*string{"min.insync.replicas": new("2")}, trafficTopic)
		return err
	})
	f.awaitISR(3)
	f.rounds = 0
	f.producer = f.client(kgo.DefaultProduceTopic(trafficTopic), kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.ProducerLinger(0), kgo.UnknownTopicRetries(-1))
	f.produceWhile(func() {})
}

func (f *traffic) recreateTopic() {
	f.t.Helper()
	f.producer.Close()
	_, err := f.admin.DeleteTopic(f.t.Context(), trafficTopic)
	must(f.t, err)
	f.createTopic()
}

// awaitISR waits until size brokers are live, and all of them say that every ISR has that size.
func (f *traffic) awaitISR(size int) (controller int32) {
	f.t.Helper()
	f.await(fmt.Sprint("ISRs of ", size), func(ctx context.Context) error {
		brokers, err := f.admin.ListBrokers(ctx)
		if err != nil || len(brokers) != size {
			return errors.Join(err, fmt.Errorf("the brokers are %v", brokers.NodeIDs()))
		}
		for _, id := range brokers.NodeIDs() {
			req := &kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{Topic: new(trafficTopic)}}}
			resp, err := req.RequestWith(ctx, f.asker.Broker(int(id)))
			if err != nil {
				return err
			}
			for _, p := range resp.Topics[0].Partitions {
				if len(p.ISR) != size || p.Leader < 0 {
					return fmt.Errorf("broker %d says %+v", id, p)
				}
			}
			if controller = resp.ControllerID; controller < 0 || len(resp.Topics[0].Partitions) != trafficPartitions {
				return fmt.Errorf("broker %d says %+v", id, resp)
			}
		}
		return nil
	})
	return controller
}

func (f *traffic) electPreferredLeaders() {
	f.await("the preferred leaders", func(ctx context.Context) error {
		results, err := f.admin.ElectLeaders(ctx, kadm.ElectPreferredReplica, nil)
		for _, result := range results[trafficTopic] {
			if !errors.Is(result.Err, kerr.ElectionNotNeeded) {
				err = errors.Join(err, result.Err)
			}
		}
		return err
	})
}

// produceWhile writes with acks=all from before the event until a whole round has followed it.
func (f *traffic) produceWhile(event func()) {
	f.t.Helper()
	over := make(chan struct{})
	var group sync.WaitGroup
	var err error
	group.Go(func() {
		for last := false; !last && err == nil; f.rounds++ {
			select {
			case <-over:
				last = true
			default:
			}
			err = f.produceRound()
		}
	})
	func() {
		defer group.Wait()
		defer close(over)
		event()
	}()
	must(f.t, err)
}

func (f *traffic) produceRound() error {
	done := make(chan error, trafficPartitions)
	for p := range int32(trafficPartitions) {
		record := &kgo.Record{Partition: p, Value: []byte(strconv.Itoa(f.rounds))}
		f.producer.Produce(f.t.Context(), record, func(_ *kgo.Record, err error) { done <- err })
	}
	for range trafficPartitions {
		select {
		case err := <-done:
			if err != nil {
				return err
			}
		case <-time.After(patience):
			return fmt.Errorf("round %d was not acknowledged", f.rounds)
		}
	}
	return nil
}

func (f *traffic) wantEveryRecordOnce() {
	f.t.Helper()
	ctx, cancel := context.WithTimeout(f.t.Context(), patience)
	defer cancel()
	consumer := f.client(kgo.ConsumeTopics(trafficTopic))
	defer consumer.Close()
	var next [trafficPartitions]int
	for left := f.rounds * trafficPartitions; left > 0; {
		fetches := consumer.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			f.t.Fatalf("read %v of %d records: %v", next, f.rounds, err)
		}
		for r := range fetches.RecordsAll() {
			if want := next[r.Partition]; string(r.Value) != strconv.Itoa(want) || r.Offset != int64(want) {
				f.t.Fatalf("partition %d has %q at offset %d, want %d", r.Partition, r.Value, r.Offset, want)
			}
			next[r.Partition]++
			left--
		}
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
