package consumer

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/internal/human"
	"github.com/klamm/klamm/internal/wake"
	"github.com/klamm/klamm/plugins/tools/internal/console"
)

const (
	// topicWait is how long the creation of a topic may take before the user hears that it is missing.
	topicWait = 5 * time.Second
	// joinWait is how long --timeout-ms waits for the first fetch before it begins to count.
	joinWait  = 30 * time.Second
	leaveWait = 5 * time.Second
	// writeBytes is how much output gathers before a write, while more records are at hand.
	writeBytes = 64 << 10
)

// A reader is one run of the command.
type reader struct {
	*options
	byPartition bool
	first       kgo.Offset // Where --partition starts.
	matches     func(topic string) bool
	create      bool
	pollRecords int
	format      format
	// ledger is nil unless offsets are committed.
	ledger         *ledger
	stdout, stderr io.Writer
	client         *kgo.Client

	// begun is closed once records can be expected, or none can.
	begun     chan struct{}
	beginOnce sync.Once
	// down holds the ids of the brokers that the user knows to be unreachable.
	down sync.Map

	processed int64
	text      []byte
	// ends says where each record's output ends in text.
	ends []int
}

func (r *reader) begin() { r.beginOnce.Do(func() { close(r.begun) }) }

// OnBrokerWrite implements [kgo.HookBrokerWrite].
func (r *reader) OnBrokerWrite(_ kgo.BrokerMetadata, key int16, _ int, _, _ time.Duration, _ error) {
	if key == kmsg.Fetch.Int16() {
		r.begin()
	}
}

// OnBrokerConnect implements [kgo.HookBrokerConnect]. Without it, a dead broker would look like a quiet topic.
func (r *reader) OnBrokerConnect(broker kgo.BrokerMetadata, _ time.Duration, _ net.Conn, err error) {
	select {
	case <-r.begun:
	default:
		return // Package clientflags explains a failure to start.
	}
	if err == nil {
		r.down.Delete(broker.NodeID)
	} else if broker.NodeID >= 0 && !errors.Is(err, context.Canceled) {
		if _, told := r.down.LoadOrStore(broker.NodeID, true); !told {
			r.warn("%v", err)
		}
	}
}

func (r *reader) assigned(_ context.Context, _ *kgo.Client, topics map[string][]int32) {
	if len(topics) == 0 {
		r.begin()
	} else if r.ledger != nil {
		r.ledger.assigned(topics)
	}
}

// OnNewClient implements [kgo.HookNewClient]. A client with a pattern joins its group at once.
func (r *reader) OnNewClient(client *kgo.Client) { r.client = client }

func (r *reader) adjust(ctx context.Context, offsets map[string]map[int32]kgo.Offset) (map[string]map[int32]kgo.Offset, error) {
	r.ledger.enter(ctx, r.client, offsets)
	return offsets, nil
}

func (r *reader) warn(format string, args ...any) {
	fmt.Fprintf(r.stderr, "Warning: %s\n", human.Text(fmt.Sprintf(format, args...)))
}

func (r *reader) run(ctx context.Context) error {
	running, stop := context.WithCancel(ctx)
	var keeper sync.WaitGroup
	if r.ledger != nil {
		keeper.Go(func() { r.ledger.keep(running, r.client) })
	}
	err := r.subscribe(ctx)
	if err == nil {
		err = r.printAll(ctx)
	}
	if errors.Is(err, syscall.EPIPE) {
		fmt.Fprintln(r.stderr, "Unable to write to standard out, closing consumer.")
		err = nil
	} else if ctx.Err() != nil && errors.Is(err, ctx.Err()) {
		err = nil
	}
	stop()
	keeper.Wait()

	ending := context.WithoutCancel(ctx)
	if r.ledger != nil {
		err = errors.Join(err, r.ledger.close(ending, r.client))
	}
	r.client.AllowRebalance()
	ending, cancel := context.WithTimeout(ending, leaveWait)
	defer cancel()
	_ = r.client.LeaveGroupContext(ending) // Otherwise the session runs out.
	fmt.Fprintf(r.stderr, "Processed a total of %d messages\n", r.processed)
	if r.systemTest {
		fmt.Fprintln(r.stdout, "shutdown_complete")
	}
	return err
}

// subscribe tells the user if there is nothing to read yet, for which the client would wait in silence.
func (r *reader) subscribe(ctx context.Context) error {
	if r.topic == "" {
		resp, err := kmsg.NewPtrMetadataRequest().RequestWith(ctx, r.client)
		if err == nil && !slices.ContainsFunc(resp.Topics, func(t kmsg.MetadataResponseTopic) bool {
			return t.Topic != nil && !t.IsInternal && r.matches(*t.Topic)
		}) {
			r.warn("no topic matches yet")
			r.begin()
		}
		return err
	}
	t, err := console.AwaitTopic(ctx, r.client, r.topic, r.create, topicWait)
	switch count := len(t.Partitions); {
	case errors.Is(err, console.ErrNoTopic) || kerr.IsRetriable(err):
		r.warn("%v; waiting for it", err)
		r.begin()
	case err != nil:
		return err
	case r.byPartition && (r.partition < 0 || int(r.partition) >= count):
		return fmt.Errorf("the topic %q has no partition %d: its partitions are 0 to %d", r.topic, r.partition, count-1)
	}
	if r.byPartition {
		r.client.AddConsumePartitions(map[string]map[int32]kgo.Offset{r.topic: {r.partition: r.first}})
	} else {
		r.client.AddConsumeTopics(r.topic)
	}
	return nil
}

func (r *reader) printAll(ctx context.Context) error {
	for r.processed != r.maxMessages && ctx.Err() == nil {
		r.client.AllowRebalance() // Only here, where the ledger has all that was printed.
		most := int64(r.pollRecords)
		if r.maxMessages > 0 {
			most = min(most, r.maxMessages-r.processed)
		}
		fetches, quiet := r.poll(ctx, int(most))
		records := fetches.Records()
		if err := r.print(records); err != nil {
			return err
		}
		for _, failure := range fetches.Errors() {
			if err := r.judge(failure); err != nil {
				return err
			}
		}
		if quiet && len(records) == 0 {
			fmt.Fprintf(r.stderr, "No record has come for %d ms.\n", r.timeoutMillis)
			break
		}
	}
	return nil
}

// poll also reports whether --timeout-ms has passed. The time to join a group doesn't count, or a short one would never read anything.
func (r *reader) poll(ctx context.Context, most int) (fetches kgo.Fetches, quiet bool) {
	if r.timeoutMillis < 0 {
		return r.client.PollRecords(ctx, most), false
	}
	polling, cancel := context.WithCancel(ctx)
	var clock sync.WaitGroup
	clock.Go(func() {
		defer cancel()
		select {
		case <-r.begun:
		case <-polling.Done():
		case <-time.After(joinWait):
		}
		quiet = wake.Sleep(polling, time.Duration(min(r.timeoutMillis, console.Forever.Milliseconds()))*time.Millisecond)
	})
	fetches = r.client.PollRecords(polling, most)
	cancel()
	clock.Wait()
	return fetches, quiet
}

// judge returns an error if reading on is in vain, and warns of one that the client gets over.
func (r *reader) judge(failure kgo.FetchError) error {
	err := failure.Err
	if errors.Is(err, context.Canceled) {
		return nil
	}
	if failure.Topic != "" {
		err = fmt.Errorf("%s-%d: %w", failure.Topic, failure.Partition, err)
	}
	_, lostData := errors.AsType[*kgo.ErrDataLoss](err)
	_, ofNetwork := errors.AsType[net.Error](err)
	passing := kerr.IsRetriable(err) && !errors.Is(err, kerr.CorruptMessage) || errors.Is(err, io.EOF) ||
		errors.Is(err, kerr.UnknownMemberID) || errors.Is(err, kerr.IllegalGeneration) || errors.Is(err, kerr.RebalanceInProgress)
	if _, ofGroup := errors.AsType[*kgo.ErrGroupSession](err); ofGroup {
		_, refused := errors.AsType[*kerr.Error](err)
		passing = passing || !refused
	}
	if !lostData && !ofNetwork && !passing {
		return err
	}
	r.warn("%v", err)
	return nil
}

func (r *reader) print(records []*kgo.Record) error {
	for len(records) > 0 {
		r.text, r.ends = r.text[:0], r.ends[:0]
		var failure error
		for i := 0; i < len(records) && len(r.text) < writeBytes; i++ {
			if failure = r.append(records[i]); failure != nil {
				break
			}
			r.ends = append(r.ends, len(r.text))
		}
		done := len(r.ends)
		if len(r.text) > 0 {
			if n, err := r.stdout.Write(r.text); err != nil {
				done, _ = slices.BinarySearch(r.ends, n+1)
				failure = fmt.Errorf("write the output: %w", err)
			}
		}
		for _, record := range records[:done] {
			if !record.Attrs.IsControl() {
				r.processed++
			}
		}
		if r.ledger != nil {
			r.ledger.advance(records[:done])
		}
		if failure != nil {
			return failure
		}
		records = records[done:]
	}
	return nil
}

// append adds all of a record's output to the text, or none.
func (r *reader) append(record *kgo.Record) error {
	if record.Attrs.IsControl() {
		return nil
	}
	text, err := r.format(r.text, record)
	switch {
	case err == nil:
		r.text = text
	case r.skipErrors:
		r.warn("skipped offset %d of %s-%d: %v", record.Offset, record.Topic, record.Partition, err)
	default:
		return fmt.Errorf("offset %d of %s-%d: %w; --skip-message-on-error goes on after such a record", record.Offset, record.Topic, record.Partition, err)
	}
	return nil
}
