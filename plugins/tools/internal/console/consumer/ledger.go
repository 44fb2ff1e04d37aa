package consumer

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/internal/clientflags"
	"github.com/klamm/klamm/internal/human"
	"github.com/klamm/klamm/internal/wake"
	"github.com/klamm/klamm/plugins/tools/internal/console"
)

// commitTimeout bounds one commit, and so the wait for a lost coordinator at the end.
const commitTimeout = 15 * time.Second

type partition struct {
	topic  string
	number int32
}

// A ledger commits how far each of the member's partitions has been printed. Unlike kgo's own commits, and like
// Java's, that includes where a quiet partition was entered: the next run must not skip what comes in between.
type ledger struct {
	start         start
	committedOnly bool
	every         time.Duration
	stderr        io.Writer

	// committing keeps a commit that was put together before a rebalance from being sent after it.
	committing sync.Mutex
	mu         sync.Mutex
	// positions has the partitions that the member owns. An offset is negative until it is known.
	positions map[partition]kgo.EpochOffset
}

func (l *ledger) assigned(topics map[string][]int32) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for topic, numbers := range topics {
		for _, number := range numbers {
			l.positions[partition{topic, number}] = kgo.EpochOffset{Offset: -1}
		}
	}
}

// enter turns the start of partitions without a commit into a number, and notes where each partition begins.
func (l *ledger) enter(ctx context.Context, client *kgo.Client, offsets map[string]map[int32]kgo.Offset) {
	var fresh []string
	for topic, partitions := range offsets {
		for _, offset := range partitions {
			if offset == l.start.offset && l.start.time != 0 {
				fresh = append(fresh, topic)
				break
			}
		}
	}
	listed := l.list(ctx, kadm.NewClient(client), fresh)
	l.mu.Lock()
	defer l.mu.Unlock()
	for topic, partitions := range offsets {
		for number, offset := range partitions {
			if found, ok := listed.Lookup(topic, number); offset == l.start.offset && ok && found.Err == nil && found.Offset >= 0 {
				offset = kgo.NewOffset().At(found.Offset)
				partitions[number] = offset
			}
			// A rebalance may have taken the partition away meanwhile.
			if _, owned := l.positions[partition{topic, number}]; owned && offset != l.start.offset {
				l.positions[partition{topic, number}] = offset.EpochOffset()
			}
		}
	}
}

// list leaves out what fails, such as a partition without a leader. The client then keeps trying by itself.
func (l *ledger) list(ctx context.Context, admin *kadm.Client, topics []string) (listed kadm.ListedOffsets) {
	ctx, cancel := context.WithTimeout(ctx, commitTimeout)
	defer cancel()
	switch {
	case len(topics) == 0:
	case l.start.time == earliest:
		listed, _ = admin.ListStartOffsets(ctx, topics...)
	case l.start.time != latest:
		listed, _ = admin.ListOffsetsAfterMilli(ctx, l.start.time, topics...)
	case l.committedOnly:
		listed, _ = admin.ListCommittedOffsets(ctx, topics...)
	default:
		listed, _ = admin.ListEndOffsets(ctx, topics...)
	}
	return listed
}

// advance moves past records, which come in runs of one partition.
func (l *ledger) advance(records []*kgo.Record) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for i, r := range records {
		if next := i + 1; next == len(records) || records[next].Partition != r.Partition || records[next].Topic != r.Topic {
			l.positions[partition{r.Topic, r.Partition}] = kgo.EpochOffset{Epoch: r.LeaderEpoch, Offset: r.Offset + 1}
		}
	}
}

func (l *ledger) commit(ctx context.Context, client *kgo.Client) (err error) {
	l.committing.Lock()
	defer l.committing.Unlock()
	offsets := map[string]map[int32]kgo.EpochOffset{}
	l.mu.Lock()
	for p, position := range l.positions {
		if position.Offset < 0 {
			continue
		}
		if offsets[p.topic] == nil {
			offsets[p.topic] = map[int32]kgo.EpochOffset{}
		}
		offsets[p.topic][p.number] = position
	}
	l.mu.Unlock()
	if len(offsets) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, commitTimeout)
	defer cancel()
	client.CommitOffsetsSync(ctx, offsets, func(_ *kgo.Client, _ *kmsg.OffsetCommitRequest, resp *kmsg.OffsetCommitResponse, failure error) {
		if err = failure; err != nil {
			return
		}
		for _, t := range resp.Topics {
			for _, p := range t.Partitions {
				err = cmp.Or(err, clientflags.Error(p.ErrorCode, nil))
			}
		}
	})
	if err != nil {
		return fmt.Errorf("the commit failed, so the group may get some records again: %w", err)
	}
	return nil
}

func (l *ledger) commitOrWarn(ctx context.Context, client *kgo.Client) {
	if err := l.commit(ctx, client); err != nil && ctx.Err() == nil {
		fmt.Fprintf(l.stderr, "Warning: %s\n", human.Text(err.Error()))
	}
}

// keep commits now and then, until ctx ends.
func (l *ledger) keep(ctx context.Context, client *kgo.Client) {
	finishing, cancel := console.Outlast(ctx, 2*time.Second) // An abandoned commit could arrive after the last one.
	defer cancel()
	for wake.Sleep(ctx, l.every) {
		l.commitOrWarn(finishing, client)
	}
}

// close makes the last commit.
func (l *ledger) close(ctx context.Context, client *kgo.Client) error {
	err := l.commit(ctx, client)
	l.mu.Lock()
	defer l.mu.Unlock()
	clear(l.positions)
	return err
}

func (l *ledger) revoked(ctx context.Context, client *kgo.Client, topics map[string][]int32) {
	if len(topics) > 0 {
		l.commitOrWarn(ctx, client)
		l.lost(ctx, client, topics)
	}
}

func (l *ledger) lost(_ context.Context, _ *kgo.Client, topics map[string][]int32) {
	l.committing.Lock()
	defer l.committing.Unlock()
	l.mu.Lock()
	defer l.mu.Unlock()
	for topic, numbers := range topics {
		for _, number := range numbers {
			delete(l.positions, partition{topic, number})
		}
	}
}
