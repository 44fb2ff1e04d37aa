// Package consumer is `klamm console-consumer`, with the flags and output of Kafka's script.
package consumer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm/klamm/internal/clientflags"
	"github.com/klamm/klamm/plugins/tools/internal/console"
	"github.com/klamm/klamm/plugins/tools/internal/render"
	"github.com/klamm/klamm/plugins/tools/internal/tool"
)

type options struct {
	cluster                         *clientflags.Flags
	topic, include, exclude         string
	group, offset, isolation        string
	partition                       int32
	maxMessages, timeoutMillis      int64
	fromBeginning, skipErrors, json bool
	systemTest                      bool

	formatter, formatterFile string
	keyClass, valueClass     string
	formatterPairs           []string
}

// New returns `klamm console-consumer`.
func New() *cobra.Command {
	var o options
	cmd := &cobra.Command{
		Use:   "console-consumer",
		Short: "Print the records of a topic as they come",
		Long: `Prints the records of a topic as they come, until Ctrl-C, --max-messages or --timeout-ms.
With --group it commits what it has printed, and goes on from there the next time.

The formatter's properties and defaults, with the columns in their order:
  print.timestamp, print.partition, print.offset, print.epoch, print.headers, print.key =false; print.value=true
  key.separator=<Tab>  line.separator=<Newline>  headers.separator=,  null.literal=null
  key.deserializer, value.deserializer, headers.deserializer (none)`,
		Example: `  klamm console-consumer --topic orders --from-beginning
  klamm console-consumer --topic orders --group audit --formatter-property print.key=true --timeout-ms 1000
  klamm console-consumer --topic orders --partition 0 --offset 42 --max-messages 1 --json
  klamm console-consumer --topic __consumer_offsets --formatter OffsetsMessageFormatter --from-beginning`,
		Args: cobra.NoArgs, ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error { return o.run(cmd) },
	}
	o.cluster = clientflags.Add(cmd)
	f := cmd.PersistentFlags()
	f.StringVar(&o.topic, "topic", "", "the topic's `name`")
	f.StringVar(&o.include, "include", "", "read the topics whose whole names match a regular `expression`")
	f.StringVar(&o.exclude, "blacklist", "", "leave out the topics that match an `expression`")
	f.StringVar(&o.group, "group", "", "join the group of this `id`, and commit to it")
	f.BoolVar(&o.fromBeginning, "from-beginning", false, "start at the oldest record where the group has no offset")
	f.Int32Var(&o.partition, "partition", 0, "read only the partition of this `number`, in no group")
	f.StringVar(&o.offset, "offset", "", "`where` to start in --partition: a number, earliest or latest (the default)")
	f.Int64Var(&o.maxMessages, "max-messages", -1, "stop after this `number` of records")
	f.Int64Var(&o.timeoutMillis, "timeout-ms", -1, "stop when no record has come for so many `milliseconds`")
	f.StringVar(&o.isolation, "isolation-level", "", "`level`: read_uncommitted (the default) or read_committed")
	f.StringVar(&o.formatter, "formatter", "", "`class` of one of Kafka's formatters, with or without its package")
	f.StringArrayVar(&o.formatterPairs, "formatter-property", nil, "what to print, as `key=value`; may be repeated")
	f.StringVar(&o.formatterFile, "formatter-config", "", "`file` of formatter properties")
	f.StringVar(&o.keyClass, "key-deserializer", "", "print keys as this `class` of Kafka's does, such as LongDeserializer")
	f.StringVar(&o.valueClass, "value-deserializer", "", "print values as this `class` does")
	f.BoolVar(&o.skipErrors, "skip-message-on-error", false, "go on after a record that can't be decoded")
	f.BoolVar(&o.json, "json", false, "print a JSON object on a line for each record")
	f.BoolVar(&o.systemTest, "enable-systest-events", false, "")
	f.Lookup("enable-systest-events").Hidden, f.Lookup("blacklist").Hidden = true, true
	for old, name := range map[string]string{
		"consumer.config": "command-config", "consumer-property": "command-property", "property": "formatter-property", "whitelist": "include",
	} {
		o.cluster.Alias(old, name)
	}
	tool.Retire(cmd, "new-consumer")
	var deserializers []string
	for _, name := range render.Types() {
		deserializers = append(deserializers, name+"Deserializer")
	}
	clientflags.Complete(cmd, o.cluster.Topics(), "topic", "include")
	clientflags.Complete(cmd, o.cluster.Groups(), "group")
	clientflags.Complete(cmd, clientflags.OneOf("earliest", "latest"), "offset")
	clientflags.Complete(cmd, clientflags.OneOf("read_uncommitted", "read_committed"), "isolation-level")
	clientflags.Complete(cmd, clientflags.OneOf(formatters()...), "formatter")
	clientflags.Complete(cmd, clientflags.OneOf(deserializers...), "key-deserializer", "value-deserializer")
	clientflags.Complete(cmd, clientflags.OneOf("print.key=true", "print.timestamp=true", "print.partition=true", "print.offset=true",
		"print.epoch=true", "print.headers=true", "print.value=false"), "formatter-property")
	return cmd
}

func (o *options) check(byPartition bool) error {
	switch {
	case (o.topic == "") == (o.include == "" && o.exclude == ""):
		return errors.New("give exactly one of --topic and --include")
	case byPartition && o.topic == "":
		return errors.New("--partition needs --topic")
	case o.offset != "" && !byPartition:
		return errors.New("--offset needs --partition")
	case o.offset != "" && o.fromBeginning:
		return errors.New("--from-beginning and --offset don't go together")
	case o.maxMessages < -1:
		return errors.New("--max-messages must not be negative")
	}
	return nil
}

func parseOffset(text string, fromBeginning bool) (kgo.Offset, error) {
	switch word := strings.ToLower(text); {
	case word == "earliest" || fromBeginning:
		return kgo.NewOffset().AtStart(), nil
	case word == "latest" || word == "":
		return kgo.NewOffset().AtEnd(), nil
	}
	n, err := strconv.ParseUint(text, 10, 63)
	if err != nil {
		return kgo.Offset{}, fmt.Errorf("--offset %q is neither a number from 0, earliest nor latest", text)
	}
	return kgo.NewOffset().At(int64(n)), nil
}

func (o *options) run(cmd *cobra.Command) error {
	r := &reader{options: o, byPartition: cmd.Flags().Changed("partition"), stdout: cmd.OutOrStdout(), stderr: console.Shared(cmd.ErrOrStderr()), begun: make(chan struct{})}
	var err error
	r.first, err = parseOffset(o.offset, o.fromBeginning)
	if err = cmp.Or(o.check(r.byPartition), err); err != nil {
		return fmt.Errorf("%w; see `%s --help`", err, cmd.CommandPath())
	}
	layout, layoutErr := console.ReadProperties("formatter", o.formatterFile, o.formatterPairs)
	values, err := o.cluster.Properties()
	if err := cmp.Or(layoutErr, err); err != nil {
		return err
	}
	client := console.NewProperties("client", values)
	metadataAge := 5 * time.Minute
	if o.topic == "" {
		metadataAge = 5 * time.Second // New topics may match.
	}
	// The client's own context is its last resort: Close waits for a coordinator for as long as that lasts.
	alive, abandon := context.WithCancel(context.WithoutCancel(cmd.Context()))
	defer abandon()
	opts := slices.Concat(client.ClientOptions("console-consumer", metadataAge), r.configure(client), []kgo.Opt{kgo.WithContext(alive)})
	r.format = o.readFormat(layout)
	if err := errors.Join(layout.Finish(r.stderr), client.Finish(r.stderr)); err != nil {
		return err
	}
	defer console.CatchBrokenPipe()()
	return o.cluster.Stream(cmd.Context(), func(ctx context.Context, _ *kgo.Client) error {
		defer abandon()
		return r.run(ctx)
	}, opts...)
}
