package producer

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strconv"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/internal/human"
	"github.com/klamm/klamm/internal/wake"
	"github.com/klamm/klamm/plugins/tools/internal/console"
	"github.com/klamm/klamm/plugins/tools/internal/render"
	"github.com/klamm/klamm/storage/batch"
)

const (
	// grace is how long the lines that are on their way may take after an interrupt.
	grace         = 10 * time.Second
	progressEvery = 2 * time.Second
	// maxReported is how many failed lines standard error names, and how many reasons of brokers it gives.
	maxReported = 20
	// The most that a record and a header take in a batch, beside their contents.
	recordOverhead, headerOverhead = 32, 10
)

// A sender is one run of the command.
type sender struct {
	*options
	syntax         syntax
	limits         limits
	client         *kgo.Client
	stdout, stderr io.Writer
	// stop ends the reading.
	stop context.CancelCauseFunc
	// sent counts records, and unflushed is the size of those since all were last answered.
	sent, unflushed int

	mu                    sync.Mutex
	results               *bufio.Writer
	read, written, failed int
	explained             int
}

func modeOf(stream any) fs.FileMode {
	if file, ok := stream.(*os.File); ok {
		if info, err := file.Stat(); err == nil {
			return info.Mode()
		}
	}
	return fs.ModeIrregular
}

func (s *sender) run(ctx context.Context, stdin io.Reader) error {
	s.results = bufio.NewWriterSize(s.stdout, 64<<10)
	sending, cancel := console.Outlast(ctx, grace)
	var reporter sync.WaitGroup
	defer reporter.Wait()
	defer cancel()
	reporter.Go(func() { s.report(sending, modeOf(stdin).IsRegular()) })
	reading, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	s.stop = stop

	typed := modeOf(stdin)&modeOf(s.stdout)&fs.ModeCharDevice != 0
	err := s.sendAll(reading, sending, stdin, typed && !s.json)
	if err != nil && reading.Err() != nil {
		err = context.Cause(reading)
	}
	unanswered := s.client.Flush(sending)

	s.mu.Lock()
	defer s.mu.Unlock()
	if ctx.Err() != nil && err != nil {
		if err = errors.New("interrupted before the end of the input"); typed { // There Ctrl-C is the usual end.
			err = nil
		}
	}
	if failure := s.results.Flush(); failure != nil {
		err = fmt.Errorf("write the output: %w", failure)
	}
	if err == nil && unanswered == nil && s.failed == 0 {
		return nil
	}
	tally := fmt.Sprintf("%d of %d lines written", s.written, s.read)
	if err != nil {
		return fmt.Errorf("%w (%s)", err, tally)
	}
	return errors.New("only " + tally)
}

func (s *sender) sendAll(reading, sending context.Context, stdin io.Reader, prompt bool) error {
	show := func(text string) {
		if prompt {
			fmt.Fprint(s.stdout, text)
		}
	}
	show(">")
	defer show("\n")
	number := 0
	for line, err := range lines(reading, stdin, s.limits.recordBytes) {
		tooLong := errors.Is(err, errLongLine)
		if !tooLong && err != nil {
			return fmt.Errorf("read the input: %w", err)
		}
		if number++; number == 1 { // As in Kafka, no input creates no topic.
			s.doubt(line)
			if err := s.prepare(reading); err != nil {
				return err
			}
		}
		if reading.Err() != nil {
			return reading.Err()
		}
		s.mu.Lock()
		s.read = number
		s.mu.Unlock()
		r := &kgo.Record{Topic: s.topic}
		if tooLong {
			s.settle(number, r, kerr.MessageTooLarge)
		} else if err := s.syntax.parse(line, r); err != nil {
			return fmt.Errorf("line %d: %w", number, err)
		} else {
			s.send(sending, number, r)
		}
		show(">")
	}
	return nil
}

// doubt warns of a file that an editor on Windows has saved. Its bytes are sent all the same, since they may be meant.
func (s *sender) doubt(firstLine []byte) {
	for mark, encoding := range map[string]string{"\xef\xbb\xbf": "UTF-8", "\xff\xfe": "UTF-16", "\xfe\xff": "UTF-16"} {
		if bytes.HasPrefix(firstLine, []byte(mark)) {
			fmt.Fprintf(s.stderr, "Warning: the input starts with the byte order mark of %s, and is sent as it is; save text as UTF-8 without a mark\n", encoding)
		}
	}
}

// prepare waits for the topic.
func (s *sender) prepare(ctx context.Context) error {
	t, err := console.AwaitTopic(ctx, s.client, s.topic, true, s.limits.topicWait)
	if errors.Is(err, console.ErrNoTopic) {
		return fmt.Errorf("%w, and the cluster did not create it; create it with klamm topics --create", err)
	}
	if err == nil && len(t.Partitions) > 0 && t.Partitions[0].Leader >= 0 {
		// If no advertised address is of use, this ends ctx with the reason. A write would try until its timeout.
		_, _ = s.client.Broker(int(t.Partitions[0].Leader)).Request(ctx, kmsg.NewPtrApiVersionsRequest())
	}
	return err
}

// learnBatchLimit keeps batches within what the topic takes. Java's client splits one that is refused, and kgo doesn't.
func (s *sender) learnBatchLimit(ctx context.Context) {
	limit, err := strconv.Atoi(console.TopicConfig(ctx, s.client, s.topic, "max.message.bytes"))
	if err != nil {
		limit = 1 << 20 // Kafka's default.
	}
	if limit < s.limits.recordBytes {
		s.limits.batchBytes = max(1, min(limit, cmp.Or(s.limits.batchBytes, limit)))
	}
}

func (s *sender) send(ctx context.Context, number int, r *kgo.Record) {
	if s.sent++; s.sent == 2 && !s.sync {
		s.learnBatchLimit(ctx)
	}
	size := recordOverhead + len(r.Key) + len(r.Value)
	for _, h := range r.Headers {
		size += headerOverhead + len(h.Key) + len(h.Value)
	}
	// kgo has one bound for a record and for a batch. A flush ends a batch sooner.
	if s.unflushed += size; s.limits.batchBytes > 0 && batch.HeaderSize+s.unflushed > s.limits.batchBytes {
		_, s.unflushed = s.client.Flush(ctx), size // The records tell their own failures.
	}
	s.client.Produce(ctx, r, func(r *kgo.Record, err error) { s.settle(number, r, err) })
	if s.sync {
		_ = s.client.Flush(ctx)
	}
}

// settle records what became of a line.
func (s *sender) settle(number int, r *kgo.Record, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err == nil {
		s.written++
	} else {
		err = s.fail(number, err)
	}
	if !s.json {
		return
	}
	result := render.Object{"line", number, "topic", r.Topic, "partition", r.Partition, "offset", r.Offset, "timestamp", r.Timestamp.UnixMilli()}
	if err != nil {
		result = render.Object{"line", number, "topic", r.Topic, "error", err.Error()}
	}
	if _, err = s.results.Write(render.Line(s.results.AvailableBuffer(), result)); err == nil && s.written+s.failed == s.read {
		err = s.results.Flush()
	}
	if err != nil {
		s.stop(err)
	}
}

// fail reports a line, and returns its error with advice. The reading goes on only if the fault is the line's own.
func (s *sender) fail(number int, err error) error {
	own := true
	switch {
	case errors.Is(err, kerr.MessageTooLarge), errors.Is(err, kerr.RecordListTooLarge):
		err = fmt.Errorf("%w; the limits are the client property max.request.size (%d) and the topic's max.message.bytes", err, s.limits.recordBytes)
	case errors.Is(err, kerr.InvalidRecord), errors.Is(err, kerr.CorruptMessage):
		if !s.syntax.withKey {
			err = fmt.Errorf("%w; if the topic is compacted, it needs keys: --reader-property parse.key=true", err)
		}
		err = fmt.Errorf("%w; one bad line fails its whole batch: --sync sends each line alone", err)
	case errors.Is(err, kgo.ErrRecordTimeout), errors.Is(err, context.Canceled), errors.Is(err, kgo.ErrClientClosed):
		own, err = false, fmt.Errorf("no broker has acknowledged it, though one may have it: %w", err)
	default:
		own = false
	}
	if s.failed++; s.failed <= maxReported {
		fmt.Fprintf(s.stderr, "klamm: line %d: %s\n", number, human.Text(err.Error()))
	}
	if !own || s.sync {
		s.stop(errors.New("stopped after a failed write"))
	}
	return err
}

// explain prints why a broker has refused a batch, ahead of the lines that fail with it.
func (s *sender) explain(partition int32, reason string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.explained++; s.explained <= maxReported {
		fmt.Fprintf(s.stderr, "klamm: the broker refused a batch for partition %d: %s\n", partition, human.Text(reason))
	}
}

// report tells of a wait for the brokers, and of the progress through a file.
func (s *sender) report(ctx context.Context, ofFile bool) {
	readBefore := 0
	for start := time.Now(); wake.Sleep(ctx, progressEvery); {
		s.mu.Lock()
		read, written, settled := s.read, s.written, s.written+s.failed
		s.mu.Unlock()
		if elapsed := time.Since(start).Round(time.Second); settled < readBefore {
			fmt.Fprintf(s.stderr, "[%v] waiting for the brokers to acknowledge %s\n", elapsed, human.Count(read-settled, "line"))
		} else if ofFile {
			fmt.Fprintf(s.stderr, "[%v] %s written\n", elapsed, human.Count(written, "line"))
		}
		readBefore = read
	}
}
