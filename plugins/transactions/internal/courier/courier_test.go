package courier

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/kernel/metadata"
	"github.com/klamm/klamm/plugins/transactions/internal/txn"
	"github.com/klamm/klamm/storage"
	"github.com/klamm/klamm/storage/batch"
)

var orders = storage.TopicPartition{Topic: "orders"}

// A slowBroker answers when it is released. It refuses the markers of producer 0, and forgets those of producer 1.
type slowBroker struct {
	requests chan []int64
	release  chan struct{}
	gone     chan struct{}
}

func (b *slowBroker) Send(ctx context.Context, _ metadata.BrokerID, req kmsg.Request) (kmsg.Response, error) {
	var producers []int64
	resp := &kmsg.WriteTxnMarkersResponse{}
	for _, m := range req.(*kmsg.WriteTxnMarkersRequest).Markers {
		producers = append(producers, m.ProducerID)
		row := kmsg.WriteTxnMarkersResponseMarkerTopicPartition{}
		if m.ProducerID == 0 {
			row.ErrorCode = kerr.NotLeaderForPartition.Code
		}
		if m.ProducerID != 1 {
			resp.Markers = append(resp.Markers, kmsg.WriteTxnMarkersResponseMarker{ProducerID: m.ProducerID, Topics: []kmsg.WriteTxnMarkersResponseMarkerTopic{
				{Topic: orders.Topic, Partitions: []kmsg.WriteTxnMarkersResponseMarkerTopicPartition{row}},
			}})
		}
	}
	b.requests <- producers
	select {
	case <-b.release:
		return resp, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (b *slowBroker) awaitImage(ctx context.Context, done func(*metadata.Image) bool) error {
	select {
	case <-b.gone:
		if done(&metadata.Image{}) {
			return nil
		}
	case <-ctx.Done():
	}
	<-ctx.Done()
	return ctx.Err()
}

func withBroker(t *testing.T, test func(t *testing.T, b *slowBroker, mark func(context.Context, int64) *Errand)) {
	synctest.Test(t, func(t *testing.T) {
		b := &slowBroker{requests: make(chan []int64, 100), release: make(chan struct{}), gone: make(chan struct{})}
		c := New(b, b.awaitImage)
		defer c.Close()
		test(t, b, func(ctx context.Context, producerID int64) *Errand {
			defer synctest.Wait()
			return c.Mark(ctx, 1, txn.Producer{ID: producerID}, batch.Marker{}, []storage.TopicPartition{orders})
		})
	})
}

func TestErrandsThatWaitShareARequest(t *testing.T) {
	withBroker(t, func(t *testing.T, b *slowBroker, mark func(context.Context, int64) *Errand) {
		var errands []*Errand
		for _, producerID := range []int64{0, 1, 2, 3, 4, 5, 4, 6} {
			errands = append(errands, mark(t.Context(), producerID))
		}
		deposed, cancel := context.WithCancel(t.Context())
		mark(deposed, 7)
		cancel()
		for _, want := range [][]int64{{0}, {1}, {2}, {3}, {4, 5, 6}, {4}} {
			if len(b.requests) == 0 {
				b.release <- struct{}{}
			}
			if got := <-b.requests; !slices.Equal(got, want) {
				t.Fatalf("a request has the producers %v, want %v", got, want)
			}
		}
		close(b.release)
		for i, want := range append([]error{kerr.NotLeaderForPartition, errUnanswered}, make([]error, 6)...) {
			if err := errands[i].Outcome(orders); !errors.Is(err, want) {
				t.Errorf("errand %d ends with %v, want %v", i, err, want)
			}
		}
		if synctest.Wait(); len(b.requests) > 0 {
			t.Errorf("the errands of %v were sent too", <-b.requests)
		}
	})
}

func TestARequestEndsWithItsBrokersRegistration(t *testing.T) {
	withBroker(t, func(t *testing.T, b *slowBroker, mark func(context.Context, int64) *Errand) {
		errand := mark(t.Context(), 2)
		close(b.gone)
		if err := errand.Outcome(orders); !errors.Is(err, context.Canceled) {
			t.Errorf("the errand ends with %v", err)
		}
	})
}
