// Package markers ends transactions in their partitions, on this broker and on others.
package markers

import (
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/kernel/metadata"
	"github.com/klamm/klamm/kernel/partition"
	"github.com/klamm/klamm/kernel/refusal"
	"github.com/klamm/klamm/plugins/internal/transactional"
	"github.com/klamm/klamm/plugins/kafka/api"
	"github.com/klamm/klamm/plugins/transactions/internal/courier"
	"github.com/klamm/klamm/plugins/transactions/internal/txn"
	"github.com/klamm/klamm/storage"
	"github.com/klamm/klamm/storage/batch"
)

// MaxWait is how long the markers of one request wait for followers or a sync.
const MaxWait = 5 * time.Second

// A Writer is safe for concurrent use.
type Writer struct {
	Host    *kernel.Host
	Courier *courier.Courier
	// Offsets takes the markers for OffsetsTopic, since they change what groups have committed.
	Offsets      transactional.Offsets
	OffsetsTopic string
}

// Append puts a marker in a partition that this broker leads, and does not block. The Wait gives the outcome.
func (w *Writer) Append(tp storage.TopicPartition, p txn.Producer, m batch.Marker) transactional.Wait {
	wait, err := w.append(tp, batch.BuildMarker(p.ID, p.Epoch, m, w.Host.Now().UnixMilli()))
	return func(ctx context.Context) error {
		if wait != nil {
			err = wait(ctx)
		}
		return asKafkaRetries(err)
	}
}

func (w *Writer) append(tp storage.TopicPartition, marker batch.View) (transactional.Wait, error) {
	leader, err := w.Host.Partitions().Leader(tp, storage.NoEpoch)
	if err != nil {
		return nil, err
	}
	if tp.Topic == w.OffsetsTopic {
		return w.Offsets.AppendMarker(tp.Partition, marker)
	}
	// An open transaction holds retention up, so its marker is a way to make room on a full disk.
	receipt, err := leader.Append(partition.Write{Batch: marker, Own: true, AcksAll: true, UseReserve: true})
	if err != nil || !receipt.Pending() {
		return nil, err
	}
	return func(ctx context.Context) error { return leader.Await(ctx, receipt) }, nil
}

// asKafkaRetries keeps to the codes that Kafka's coordinator expects for a marker. On any other it gives up.
func asKafkaRetries(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, kerr.NotCoordinator), errors.Is(err, kerr.CoordinatorLoadInProgress), errors.Is(err, refusal.LogLost):
		return api.Errorf(kerr.NotLeaderForPartition, "%v", err)
	case errors.Is(err, kerr.CoordinatorNotAvailable):
		return api.Errorf(kerr.NotEnoughReplicas, "%v", err)
	default:
		return api.Errorf(kerr.TypedErrorForCode(api.Code(err)), "%v", err)
	}
}

// Send makes one attempt to end a transaction in its partitions, wherever they are led.
// It returns an error for each, or nil where the marker is durable.
func (w *Writer) Send(ctx context.Context, p txn.Producer, m batch.Marker, partitions []storage.TopicPartition) []error {
	image, self := w.Host.Image(), w.Host.ID()
	leaders, byLeader := make([]metadata.BrokerID, len(partitions)), map[metadata.BrokerID][]storage.TopicPartition{}
	for i, tp := range partitions {
		leaders[i] = metadata.NoBroker
		if state := image.Partition(tp); state != nil {
			leaders[i] = state.Leader
		}
		byLeader[leaders[i]] = append(byLeader[leaders[i]], tp)
	}
	errands := map[metadata.BrokerID]*courier.Errand{}
	for leader, led := range byLeader {
		if leader != self && leader != metadata.NoBroker {
			errands[leader] = w.Courier.Mark(ctx, leader, p, m, led)
		}
	}
	waits := make([]transactional.Wait, len(partitions))
	for i, tp := range partitions {
		if leaders[i] == self {
			waits[i] = w.Append(tp, p, m)
		}
	}

	local, cancel := context.WithTimeout(ctx, MaxWait)
	defer cancel()
	outcomes := make([]error, len(partitions))
	for i, tp := range partitions {
		switch leaders[i] {
		case self:
			outcomes[i] = waits[i](local)
		case metadata.NoBroker:
			outcomes[i] = kerr.LeaderNotAvailable
		default:
			outcomes[i] = errands[leaders[i]].Outcome(tp)
		}
	}
	return outcomes
}
