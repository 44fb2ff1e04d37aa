// Package dumplog is `klamm dump-log`, with the flags and output of Kafka's script. It opens files only to read them.
package dumplog

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/klamm/klamm/internal/clientflags"
	"github.com/klamm/klamm/internal/human"
	"github.com/klamm/klamm/plugins/tools/internal/render"
	"github.com/klamm/klamm/plugins/tools/internal/staterecord"
)

type options struct {
	files                                    []string
	keyClass, valueClass                     string
	maxBytes                                 int64
	deep, contents, bare                     bool
	offsets, transactions                    bool
	sanityOnly, verifyOnly, json, ofKRaftLog bool
}

// New returns `klamm dump-log`.
func New() *cobra.Command {
	var o options
	cmd := &cobra.Command{
		Use:   "dump-log [FILE...]",
		Short: "Print and check a partition's files, without a broker",
		Long: "Prints .log, .index, .timeindex, .txnindex and .snapshot files, and changes none.\n" +
			"It reads on past damage, says where that lies, and then exits with 1.",
		Example: `  klamm dump-log --files data/orders-0/00000000000000000000.log --print-data-log
  klamm dump-log --verify-index-only data/orders-0/*index
  klamm dump-log --offsets-decoder --json data/__consumer_offsets-7/*.log`,
		ValidArgsFunction: cobra.FixedCompletions([]string{"log", "index", "timeindex", "txnindex", "snapshot"}, cobra.ShellCompDirectiveFilterFileExt),
		RunE: func(cmd *cobra.Command, paths []string) error {
			return o.run(cmd.Context(), paths, cmd.OutOrStdout(), cmd.ErrOrStderr())
		},
	}
	f := cmd.Flags()
	f.SortFlags = false
	f.StringArrayVar(&o.files, "files", nil, "`paths` with commas between; arguments are paths too")
	f.BoolVar(&o.deep, "deep-iteration", false, "print a line for each record")
	f.BoolVar(&o.contents, "print-data-log", false, "print each record with its key and value")
	f.BoolVar(&o.bare, "skip-record-metadata", false, "leave out each record's offset, time and sizes")
	f.BoolVar(&o.offsets, "offsets-decoder", false, "decode the records of __consumer_offsets")
	f.BoolVar(&o.transactions, "transaction-log-decoder", false, "decode the records of __transaction_state")
	f.StringVar(&o.keyClass, "key-decoder-class", "", "decode keys as this `class` of Kafka's does, such as LongDecoder")
	f.StringVar(&o.valueClass, "value-decoder-class", "", "decode values as this `class` does")
	f.Int64Var(&o.maxBytes, "max-bytes", 0, "read only the batches within so many `bytes` of each .log file (default: all)")
	f.BoolVar(&o.sanityOnly, "index-sanity-check", false, "only check that an index's entries are whole and in order")
	f.BoolVar(&o.verifyOnly, "verify-index-only", false, "only check an index against its .log file")
	f.BoolVar(&o.json, "json", false, "print a JSON object on a line for each batch, record, entry and problem")
	f.Int("max-message-size", 0, "") // An index is checked against batches of any size.
	f.Lookup("max-message-size").Hidden = true
	for _, name := range []string{"cluster-metadata-decoder", "remote-log-metadata-decoder", "share-group-state-decoder"} {
		f.BoolVar(&o.ofKRaftLog, name, false, "")
		f.Lookup(name).Hidden = true
	}
	cmd.PreRun = func(*cobra.Command, []string) {
		if !f.Changed("max-bytes") {
			o.maxBytes = math.MaxInt64
		}
	}
	for _, name := range []string{"key-decoder-class", "value-decoder-class"} {
		f.Lookup(name).NoOptDefVal = "StringDecoder"
		clientflags.Complete(cmd, clientflags.OneOf("StringDecoder", "IntegerDecoder", "LongDecoder"), name)
	}
	clientflags.Complete(cmd, cmd.ValidArgsFunction, "files")
	cmd.MarkFlagsMutuallyExclusive("offsets-decoder", "transaction-log-decoder")
	return cmd
}

func (o options) run(ctx context.Context, args []string, stdout, stderr io.Writer) error {
	paths := slices.Concat(strings.FieldsFunc(strings.Join(o.files, ","), func(r rune) bool { return r == ',' }), args)
	switch {
	case len(paths) == 0:
		return errors.New("dump-log needs --files; see `klamm dump-log --help`")
	case o.ofKRaftLog:
		return errors.New("only Kafka writes logs of KRaft's metadata, of remote storage and of share groups: use its kafka-dump-log.sh")
	case o.maxBytes < 0:
		return errors.New("--max-bytes must not be negative")
	}
	d, err := o.dumper(stdout, stderr)
	if err != nil {
		return err
	}
	var failed []string
	for _, path := range paths {
		d.path, d.problems, d.heading = path, 0, ""
		d.printf("Dumping %s\n", path)
		err := d.file(ctx)
		if err != nil && d.stopped(ctx) == nil {
			d.problem("", "klamm: %s", human.Text(err.Error()))
		}
		if err := cmp.Or(d.out.Flush(), ctx.Err()); err != nil {
			return fmt.Errorf("the dump of %s is incomplete: %w", path, err)
		}
		if d.problems > 0 {
			failed = append(failed, path)
		}
	}
	if len(failed) > 0 {
		return fmt.Errorf("found problems in %s: %s", human.Count(len(failed), "file"), strings.Join(failed, ", "))
	}
	return nil
}

// A dumper prints one file after another.
type dumper struct {
	options
	keys, values render.Decoder
	state        staterecord.Decoder // It is nil for an ordinary topic.
	out          *bufio.Writer
	stderr       io.Writer

	path     string
	problems int
	// heading is the latest on standard error.
	heading string
}

func (o options) dumper(stdout, stderr io.Writer) (d *dumper, err error) {
	d = &dumper{options: o, out: bufio.NewWriterSize(stdout, 64<<10), stderr: stderr}
	if d.keys, err = render.DecoderOf(cmp.Or(o.keyClass, "String")); err != nil {
		return nil, fmt.Errorf("--key-decoder-class: %w", err)
	}
	if d.values, err = render.DecoderOf(cmp.Or(o.valueClass, "String")); err != nil {
		return nil, fmt.Errorf("--value-decoder-class: %w", err)
	}
	if o.offsets {
		d.state = staterecord.CommitsAndGroups
	} else if o.transactions {
		d.state = staterecord.Transactions
	}
	d.contents = o.contents || d.state != nil || o.keyClass != "" || o.valueClass != ""
	d.deep = o.deep || d.contents
	return d, nil
}

func (d *dumper) file(ctx context.Context) error {
	dump := map[string]func(context.Context, *file) error{
		".log": d.log, ".index": d.offsetIndex, ".timeindex": d.timeIndex, ".txnindex": d.txnIndex, ".snapshot": d.snapshot,
	}[filepath.Ext(d.path)]
	f, err := open(d.path)
	if err != nil {
		return err
	}
	defer f.close()
	if dump == nil {
		d.note("", "Ignoring unknown file %s", d.path)
		return nil
	}
	return cmp.Or(dump(ctx, f), f.err)
}

// stopped reports an interrupt, or that the output has failed.
func (d *dumper) stopped(ctx context.Context) error {
	_, err := d.out.Write(nil)
	return cmp.Or(err, ctx.Err())
}

// write leaves a failure to [dumper.stopped], since the writer keeps it.
func (d *dumper) write(line []byte) { _, _ = d.out.Write(line) }

// printf prints what Kafka's script does, unless --json was given.
func (d *dumper) printf(format string, args ...any) {
	if !d.json {
		fmt.Fprintf(d.out, format, args...)
	}
}

// emit prints an object if --json was given.
func (d *dumper) emit(kind string, fields ...any) {
	if d.json {
		d.write(render.Line(d.out.AvailableBuffer(), append(render.Object{"file", d.path, "type", kind}, fields...)))
	}
}

// note writes a line to standard error, after its heading if it has one that is new.
func (d *dumper) note(heading, format string, args ...any) {
	_ = d.out.Flush() // The writer keeps its error.
	if heading != "" && heading != d.heading {
		path, err := filepath.Abs(d.path)
		if err != nil {
			path = d.path
		}
		fmt.Fprintln(d.stderr, heading+path)
	}
	d.heading = heading
	fmt.Fprintf(d.stderr, format+"\n", args...)
}

// problem is a note that fails the command.
func (d *dumper) problem(heading, format string, args ...any) {
	d.problems++
	d.emit("problem", "message", strings.TrimPrefix(strings.TrimSpace(fmt.Sprintf(format, args...)), "klamm: "))
	d.note(heading, format, args...)
}
