// Package gate keeps writes out of a partition unless they belong to an open transaction.
//
// It notes where the partition's log ends, then learns that the transaction is open, from the log itself or from the
// coordinator, and has the write appended only if no marker of its producer lies beyond that end. The transaction's
// marker is sent after it was seen open. So it either shuts the write out, or follows it and ends it.
package gate

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/kernel/config"
	"github.com/klamm/klamm/kernel/metadata"
	"github.com/klamm/klamm/plugins/internal/statetopic"
	"github.com/klamm/klamm/plugins/internal/transactional"
	"github.com/klamm/klamm/plugins/kafka/api"
	"github.com/klamm/klamm/plugins/transactions/internal/courier"
	"github.com/klamm/klamm/plugins/transactions/internal/txn"
	"github.com/klamm/klamm/storage"
)

// maxWait is how long a write waits for its coordinator before its client is told to try again.
const maxWait = 5 * time.Second

// Enabled is the key that switches the gate off.
var Enabled = config.Bool("transaction.partition.verification.enable", true,
	"Check with the coordinator that a write belongs to an open transaction. Without that, a late write can leave one hanging.",
	config.ClusterWide())

var errEnded = api.Errorf(kerr.InvalidTxnState, "the transaction ended before the write could be appended")

// A Gate implements [transactional.Gate].
type Gate struct {
	Host    *kernel.Host
	Courier *courier.Courier
	// Peek returns the state of an id that this broker coordinates, if that takes no waiting.
	Peek func(id string) txn.Txn

	firsts firstWrites
	warner statetopic.Warner
}

// A ticket is a write, and its partition as it was before anything else was asked.
type ticket struct {
	transactional.Write
	end   storage.Offset
	known storage.Producer
}

func ticketFor(w transactional.Write) ticket {
	end := w.Leader.Offsets().End
	return ticket{w, end, w.Leader.Producer(w.Producer.ID)}
}

func (t ticket) producer() txn.Producer {
	return txn.Producer{ID: t.Producer.ID, Epoch: t.Producer.Epoch}
}

func (g *Gate) guard(t ticket) transactional.Guard {
	return func(now storage.Producer) error {
		switch {
		case now.Epoch > t.Producer.Epoch:
			return nil // The log refuses it, with the error that says why.
		case now.MarkersBelow > t.end:
			return errEnded
		case now.Epoch < 0:
			return g.firsts.admit(t.Write)
		}
		return nil
	}
}

// Admit implements [transactional.Gate].
func (g *Gate) Admit(id string, w transactional.Write) transactional.Guard {
	if !Enabled.Get(g.Host.Config().Current().Broker()) {
		return func(storage.Producer) error { return nil }
	}
	t := ticketFor(w)
	if t.known.TxnStart != storage.NoOffset && t.known.Epoch == w.Producer.Epoch {
		return g.guard(t)
	}
	// The image may name a new coordinator before this broker's replica has resigned.
	if c := g.coordinator(id); c.Leader == g.Host.ID() && c.LeaderEpoch >= storage.LeaderEpoch(t.known.CoordinatorEpoch) {
		if state := g.Peek(id); state.Verify(t.producer()) == nil && WillMark(g.Host.Image(), state, w.Leader.ID()) == nil {
			return g.guard(t)
		}
	}
	return nil
}

// WillMark returns nil if a coordinator with that image will end the transaction in the partition.
// It sends no marker to a topic that it takes for deleted, even if that has been created again meanwhile.
func WillMark(image *metadata.Image, t txn.Txn, tp storage.TopicPartition) error {
	switch {
	case !t.Includes(tp):
		return kerr.TransactionAbortable
	case image.Partition(tp) == nil:
		return kerr.UnknownTopicOrPartition
	}
	return nil
}

// coordinator returns who leads the partition that holds an id.
func (g *Gate) coordinator(id string) metadata.Leadership {
	topic := g.Host.Image().Topic(txn.Topic)
	if topic == nil {
		return metadata.Leadership{Leader: metadata.NoBroker}
	}
	return topic.Partitions[statetopic.PartitionOf(id, int32(len(topic.Partitions)))].Leadership
}

// Verify implements [transactional.Gate].
func (g *Gate) Verify(ctx context.Context, id string, d transactional.Dialect, writes ...transactional.Write) []transactional.Verdict {
	ctx, cancel := context.WithTimeout(ctx, maxWait)
	defer cancel()
	tickets, asked := make([]ticket, len(writes)), map[txn.Producer][]storage.TopicPartition{}
	for i, w := range writes {
		tickets[i] = ticketFor(w)
		asked[tickets[i].producer()] = append(asked[tickets[i].producer()], w.Leader.ID())
	}
	coordinator := g.coordinator(id)

	verdicts, errands := make([]transactional.Verdict, len(writes)), map[txn.Producer]*courier.Errand{}
	for i, t := range tickets {
		var err error
		switch p := t.producer(); {
		case id == "" || len(id) > txn.MaxIDBytes:
			err = kerr.InvalidRequest
		case coordinator.Leader == metadata.NoBroker:
			err = kerr.CoordinatorNotAvailable
		case coordinator.LeaderEpoch < storage.LeaderEpoch(t.known.CoordinatorEpoch):
			// A later coordinator has been here. The one in the image may still take for open what that one has ended.
			err = kerr.NotCoordinator
		default:
			if errands[p] == nil {
				slices.SortFunc(asked[p], storage.TopicPartition.Compare)
				errands[p] = g.Courier.Verify(ctx, coordinator.Leader, id, p, slices.Compact(asked[p]))
			}
			err = errands[p].Outcome(t.Leader.ID())
		}
		if err == nil {
			verdicts[i].Guard = g.guard(t)
			continue
		}
		verdicts[i].Err = g.explain(err, d)
		if errors.Is(verdicts[i].Err, d.TryAgain) && t.known.Epoch < 0 {
			g.firsts.turnAway(t.Write)
		}
	}
	return verdicts
}

// explain turns a coordinator's answer into one for the writer.
func (g *Gate) explain(err error, d transactional.Dialect) error {
	switch {
	case errors.Is(err, kerr.ProducerFenced):
		return kerr.InvalidProducerEpoch
	case errors.Is(err, kerr.TransactionAbortable) && d.Abortable,
		errors.Is(err, kerr.InvalidProducerIDMapping), errors.Is(err, kerr.InvalidProducerEpoch), errors.Is(err, kerr.InvalidRequest):
		return err
	case errors.Is(err, kerr.TransactionAbortable), errors.Is(err, kerr.InvalidTxnState):
		return api.Errorf(kerr.InvalidTxnState, "Partition was not added to the transaction")
	case errors.Is(err, kerr.ClusterAuthorizationFailed):
		g.warner.Warn(g.Host.Logger(), "transactional writes are refused until this broker's principal has ClusterAction on the cluster")
	}
	return api.Errorf(d.TryAgain, "cannot learn whether the partition is in the transaction: %v", err)
}
