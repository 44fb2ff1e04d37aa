// Package producer is `klamm console-producer`, with the flags of Kafka's script.
package producer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm/klamm/internal/clientflags"
	"github.com/klamm/klamm/plugins/tools/internal/console"
	"github.com/klamm/klamm/plugins/tools/internal/tool"
)

type options struct {
	cluster                        *clientflags.Flags
	topic, readerFile, readerClass string
	readerPairs                    []string
	sync, json                     bool
}

// A shorthand is a flag that sets a client property. The help leaves out one without a text.
type shorthand struct{ flag, property, help string }

func shorthands() []shorthand {
	return []shorthand{
		{"compression-codec", "compression.type", "`codec`: none, gzip, snappy, lz4 or zstd"},
		{"request-required-acks", "acks", "`acks`: all (the default), 1 or 0"},
		{"timeout", "linger.ms", "`milliseconds` that a line may wait for others (default 5)"},
		{"batch-size", "batch.size", "the most `bytes` to send together (default: what the topic takes)"},
		{"max-partition-memory-bytes", "batch.size", ""},
		{"max-memory-bytes", "buffer.memory", "the most `bytes` that await an answer (default 32 MiB)"},
		{"message-send-max-retries", "retries", "the `number` of retries (default: any, for two minutes)"},
		{"retry-backoff-ms", "retry.backoff.ms", "`milliseconds` before the first retry"},
		{"request-timeout-ms", "request.timeout.ms", "`milliseconds` that a broker may take over a write"},
		{"max-block-ms", "max.block.ms", "`milliseconds` to wait for the topic to appear"},
		{"metadata-expiry-ms", "metadata.max.age.ms", "`milliseconds` between looks for new partitions"},
		{"socket-buffer-size", "send.buffer.bytes", ""},
		{"request-retries", "retries", ""},
		{"queue-size", "queue.buffering.max.messages", ""},
		{"queue-enqueuetimeout-ms", "queue.enqueue.timeout.ms", ""},
		{"key-serializer", "key.serializer", ""},
		{"value-serializer", "value.serializer", ""},
	}
}

func codecs() []string { return []string{"none", "gzip", "snappy", "lz4", "zstd"} }

// New returns `klamm console-producer`.
func New() *cobra.Command {
	var o options
	cmd := &cobra.Command{
		Use:   "console-producer",
		Short: "Write each line of standard input to a topic",
		Long: `Writes each line of standard input to a topic, and exits with 1 unless all were written.

With parse.headers and parse.key, a line is h1:v1,h2:v2<Tab>key<Tab>value. The reader's properties and defaults:
  parse.key=false      key.separator=<Tab>      ignore.error=false   null.marker (none)
  parse.headers=false  headers.delimiter=<Tab>  headers.separator=,  headers.key.separator=:`,
		Example: `  echo hello | klamm console-producer --topic orders
  klamm console-producer --topic orders --compression-codec zstd < orders.jsonl
  klamm console-producer --topic users --reader-property parse.key=true --reader-property key.separator=:`,
		Args: cobra.NoArgs, ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error { return o.run(cmd) },
	}
	o.cluster = clientflags.Add(cmd)
	o.cluster.Alias("producer.config", "command-config")
	o.cluster.Alias("producer-property", "command-property")
	f := cmd.PersistentFlags()
	f.StringVar(&o.topic, "topic", "", "the topic's `name`")
	f.StringArrayVar(&o.readerPairs, "reader-property", nil, "how to split a line, as `key=value`; may be repeated")
	f.StringVar(&o.readerFile, "reader-config", "", "`file` of reader properties")
	f.BoolVar(&o.sync, "sync", false, "send one line at a time, and stop at the first that fails")
	f.BoolVar(&o.json, "json", false, "print a JSON object for each line, with its partition and offset or its error")
	f.StringVar(&o.readerClass, "line-reader", "", "")
	f.Lookup("line-reader").Hidden = true
	o.cluster.Alias("property", "reader-property")
	for _, s := range shorthands() {
		f.String(s.flag, "", cmp.Or(s.help, s.flag))
		f.Lookup(s.flag).Hidden = s.help == ""
	}
	f.Lookup("compression-codec").NoOptDefVal = "gzip"
	tool.Retire(cmd, "new-producer", "old-producer")
	clientflags.Complete(cmd, o.cluster.Topics(), "topic")
	clientflags.Complete(cmd, clientflags.OneOf(codecs()...), "compression-codec")
	clientflags.Complete(cmd, clientflags.OneOf("all", "1", "0"), "request-required-acks")
	clientflags.Complete(cmd, clientflags.OneOf("parse.key=true", "parse.headers=true", "ignore.error=true"), "reader-property")
	return cmd
}

func (o *options) run(cmd *cobra.Command) error {
	if o.topic == "" {
		return errors.New("console-producer needs --topic; see `klamm console-producer --help`")
	}
	if o.readerClass != "" && !strings.HasSuffix(o.readerClass, "LineMessageReader") {
		return fmt.Errorf("--line-reader names %q, but Klamm runs no Java classes; leave it out to read lines", o.readerClass)
	}
	reader, readerErr := console.ReadProperties("reader", o.readerFile, o.readerPairs)
	values, err := o.cluster.Properties()
	if err := cmp.Or(readerErr, err); err != nil {
		return err
	}
	client := console.NewProperties("client", values)
	for _, s := range shorthands() {
		if flag := cmd.Flags().Lookup(s.flag); flag.Changed {
			client.Set(s.property, flag.Value.String())
		}
	}
	s := &sender{options: o, syntax: readSyntax(reader), limits: readLimits(client), stdout: cmd.OutOrStdout(), stderr: console.Shared(cmd.ErrOrStderr())}
	opts := slices.Concat(client.ClientOptions("console-producer", 5*time.Minute), producerOptions(client, s.limits))
	if err := errors.Join(reader.Finish(s.stderr), client.Finish(s.stderr)); err != nil {
		return err
	}
	o.cluster.WrapConnections(func(conn net.Conn) net.Conn { return &refusalReader{Conn: conn, tell: s.explain} })
	defer console.CatchBrokenPipe()()
	return o.cluster.Stream(cmd.Context(), func(ctx context.Context, client *kgo.Client) error {
		s.client = client
		return s.run(ctx, cmd.InOrStdin())
	}, opts...)
}

type limits struct {
	// recordBytes bounds a record, and so a line. batchBytes is 0 unless the user has set it.
	recordBytes, batchBytes int
	topicWait               time.Duration
}

func readLimits(p *console.Properties) limits {
	l := limits{
		recordBytes: max(512, min(1<<29, p.Int("max.request.size", 1<<20, 1, math.MaxInt32))),
		topicWait:   p.Millis("max.block.ms", time.Minute, 0, console.Forever),
	}
	if size := p.Int("batch.size", 0, 0, math.MaxInt32); p.Has("batch.size") {
		l.batchBytes = max(1, size)
	}
	return l
}

// maxBufferedRecords bounds the memory for short lines, as buffer.memory does for long ones.
const maxBufferedRecords = 50_000

func producerOptions(p *console.Properties, l limits) []kgo.Opt {
	for _, name := range []string{"key.serializer", "value.serializer"} {
		p.Accept(name, "org.apache.kafka.common.serialization.ByteArraySerializer", "org.apache.kafka.common.serialization.StringSerializer")
	}
	linger := p.Millis("linger.ms", 5*time.Millisecond, 0, time.Minute)
	opts := []kgo.Opt{
		kgo.ProducerLinger(linger), kgo.ProducerBatchCompression(readCodec(p)), kgo.RecordPartitioner(readPartitioner(p)),
		kgo.ProducerBatchMaxBytes(int32(l.recordBytes)), kgo.BrokerMaxWriteBytes(int32(max(100<<20, 2*l.recordBytes))),
		kgo.MaxBufferedRecords(maxBufferedRecords), kgo.MaxBufferedBytes(p.Int("buffer.memory", max(32<<20, l.recordBytes), 1, math.MaxInt)),
		kgo.ProduceRequestTimeout(p.Millis("request.timeout.ms", 30*time.Second, 100*time.Millisecond, console.Forever)),
		kgo.RecordDeliveryTimeout(p.Millis("delivery.timeout.ms", 2*time.Minute, time.Second+linger, console.Forever)),
		kgo.RecordRetries(p.Int("retries", math.MaxInt32, 0, math.MaxInt32)),
		kgo.UnknownTopicRetries(20), // A new topic's leader may hear of it last.
	}
	acks := map[string]kgo.Acks{"all": kgo.AllISRAcks(), "-1": kgo.AllISRAcks(), "1": kgo.LeaderAck(), "0": kgo.NoAck()}[p.OneOf("acks", "all", "-1", "1", "0")]
	if !p.Bool("enable.idempotence", acks == kgo.AllISRAcks()) {
		inFlight := p.Int("max.in.flight.requests.per.connection", 1, 1, math.MaxInt32)
		return append(opts, kgo.RequiredAcks(acks), kgo.DisableIdempotentWrite(), kgo.MaxProduceRequestsInflightPerBroker(inFlight))
	}
	if acks != kgo.AllISRAcks() {
		p.Refuse("acks", "all with enable.idempotence=true")
	}
	p.Accept("max.in.flight.requests.per.connection", "5")
	// Otherwise a write to a broker that has died would outlast every timeout.
	return append(opts, kgo.AllowIdempotentProduceCancellation())
}

func readCodec(p *console.Properties) kgo.CompressionCodec {
	name := p.OneOf("compression.type", codecs()...)
	codec := map[string]kgo.CompressionCodec{
		"none": kgo.NoCompression(), "gzip": kgo.GzipCompression(), "snappy": kgo.SnappyCompression(), "lz4": kgo.Lz4Compression(), "zstd": kgo.ZstdCompression(),
	}[name]
	if name == "gzip" { // The other codecs' levels mean something else in Go.
		return codec.WithLevel(p.Int("compression.gzip.level", -1, -1, 9))
	}
	return codec
}

func readPartitioner(p *console.Properties) kgo.Partitioner {
	byKey := !p.Bool("partitioner.ignore.keys", false)
	switch strings.TrimPrefix(p.Text("partitioner.class", ""), "org.apache.kafka.clients.producer.") {
	case "", "internals.DefaultPartitioner":
	case "UniformStickyPartitioner":
		byKey = false
	case "RoundRobinPartitioner":
		return kgo.RoundRobinPartitioner()
	default: // To go on would put keys where their readers don't look.
		p.Refuse("partitioner.class", "one of Kafka's own, since Klamm runs no Java classes")
	}
	return kgo.UniformBytesPartitioner(16<<10, p.Bool("partitioner.adaptive.partitioning.enable", true), byKey, nil)
}
