package command

import (
	"cmp"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/klamm/klamm/internal/human"
	"github.com/klamm/klamm/plugins/inspect/internal/why"
	"github.com/klamm/klamm/plugins/internal/cleanup/report"
)

// The summary names this many removals to come, and passes that were.
const (
	maxNext   = 3
	maxPasses = 5
)

func (o *options) explainCommand() *cobra.Command {
	var partition int32
	cmd := &cobra.Command{
		Use:   "explain --topic NAME",
		Short: "Say why a topic's data is still there, what goes next, and what the last passes removed",
		Example: `  klamm cleanup explain --topic orders
  klamm cleanup explain --topic orders --partition 3
  klamm cleanup explain --topic orders --json | jq -r '.summary[].text'`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			var query string
			if cmd.Flags().Changed("partition") {
				query = fmt.Sprint("?partition=", partition)
			}
			return o.connect(cmd, func(do call) error {
				var e report.Explanation
				if err := do(http.MethodGet, query, nil, &e); err != nil {
					return err
				}
				return o.print(cmd, e, func(w io.Writer) { o.explain(w, e) })
			})
		},
	}
	cmd.Flags().Int32Var(&partition, "partition", 0, "explain only the partition with this `number`, segment by segment")
	return cmd
}

func (o *options) explain(w io.Writer, e report.Explanation) {
	var replicas []report.Replica
	for _, p := range e.Partitions {
		replicas = append(replicas, p.Replicas...)
	}
	fmt.Fprintf(w, "Topic %s has cleanup.policy=%s. %s in %s of %s.\n", e.Topic, human.Text(strings.Join(e.Policies, ",")),
		human.Size(e.Bytes), human.Count(len(replicas), "replica"), human.Count(len(e.Partitions), "partition"))

	fmt.Fprintln(w, "\nWhy the data is still there")
	for _, f := range e.Summary {
		if len(replicas) == 1 {
			fmt.Fprintf(w, "  %s: %s\n", f.Code, human.Text(f.Text))
			continue
		}
		fmt.Fprintf(w, "  %s, in %s\n    partition %d on broker %d: %s\n",
			f.Code, human.Numbered("partition", f.Partitions), f.Partition, f.Broker, human.Text(f.Text))
	}
	if e.Erasure != nil {
		fmt.Fprintln(w)
		o.erasure(w, *e.Erasure)
	}
	o.timeline(w, e.Now, replicas)
	if len(replicas) > 1 {
		o.replicas(w, e.Now, replicas)
	}
	if len(e.Partitions) == 1 {
		for _, r := range replicas {
			o.segments(w, e.Now, r)
		}
	}
}

// timeline writes the soonest removals and the latest passes.
func (o *options) timeline(w io.Writer, now int64, replicas []report.Replica) {
	type event struct {
		at   int64
		text string
	}
	var coming, past []event
	foreseen := map[int32]bool{} // One replica speaks for each partition's future.
	for _, r := range replicas {
		var where string
		if len(replicas) > 1 {
			where = place(r.Place) + ": "
		}
		if r.Running != nil {
			coming = append(coming, event{now, where + progress(r.Running)})
		} else if r.Next != nil && !foreseen[r.Partition] {
			coming, foreseen[r.Partition] = append(coming, event{r.Next.At, where + r.Next.Text}), true
		}
		for _, p := range r.Passes {
			past = append(past, event{p.At, where + outcome(p)})
		}
	}
	write := func(title, otherwise string, events []event, most int) {
		fmt.Fprintf(w, "\n%s\n", title)
		var rows []row
		for _, e := range events[:min(len(events), most)] {
			rows = append(rows, row{"  " + human.Relative(e.at, now), human.Time(e.at), e.text})
		}
		if o.table(w, "", rows, ""); len(rows) == 0 {
			fmt.Fprintf(w, "  %s\n", otherwise)
		}
	}
	slices.SortStableFunc(coming, func(a, b event) int { return cmp.Compare(a.at, b.at) })
	slices.SortStableFunc(past, func(a, b event) int { return cmp.Compare(b.at, a.at) })
	write("What goes next", "nothing at a time that can be foreseen", coming, maxNext)
	write("Last passes", "none since the brokers started", past, maxPasses)
}

func (o *options) replicas(w io.Writer, now int64, replicas []report.Replica) {
	if len(replicas) > maxRows && !o.all { // Those that need attention must not fall off the end.
		replicas = slices.SortedStableFunc(slices.Values(replicas), func(a, b report.Replica) int {
			return cmp.Or(why.Gravity(a.Reasons[0].Code)-why.Gravity(b.Reasons[0].Code), cmp.Compare(b.Bytes, a.Bytes))
		})
	}
	var rows []row
	for _, r := range replicas {
		var codes []string
		for _, reason := range r.Reasons {
			codes = append(codes, string(reason.Code))
		}
		next := "-"
		if r.Next != nil {
			next = human.Relative(r.Next.At, now)
		}
		rows = append(rows, row{r.Partition, r.Broker, role(r.Place), span(r.Start, r.End), human.Size(r.Bytes), r.SegmentCount, next, strings.Join(slices.Compact(codes), ", ")})
	}
	fmt.Fprintln(w)
	o.table(w, "PARTITION\tBROKER\tROLE\tOFFSETS\tSIZE\tSEGMENTS\tNEXT\tWHY", rows, ", and --partition shows one's segments")
}

// segments writes a replica's segments. In a long list, neighbours with the same reason share a row.
func (o *options) segments(w io.Writer, now int64, r report.Replica) {
	if r.Bytes == 0 {
		return
	}
	fmt.Fprintf(w, "\nSegments of %s\n", place(r.Place))
	merge := len(r.Segments) > maxRows && !o.all
	var rows []row
	for rest := r.Segments; len(rest) > 0; {
		s, n := rest[0], 1
		for ; merge && n < len(rest) && rest[n].Code == s.Code && rest[n].Base == s.End; n++ {
			s.End, s.Bytes, s.MaxTimestamp, s.Expires = rest[n].End, s.Bytes+rest[n].Bytes, max(s.MaxTimestamp, rest[n].MaxTimestamp), rest[n].Expires
		}
		newest, expires := "-", "-"
		if s.Bytes > 0 {
			newest = human.Relative(s.MaxTimestamp, now)
		}
		if s.Expires != 0 {
			expires = human.Relative(s.Expires, now)
		}
		rows, rest = append(rows, row{span(s.Base, s.End), n, human.Size(s.Bytes), newest, expires, s.Code}), rest[n:]
	}
	o.table(w, "OFFSETS\tSEGMENTS\tSIZE\tNEWEST RECORD\tEXPIRES\tWHY", rows, "")
	if left := r.SegmentCount - len(r.Segments); left > 0 {
		fmt.Fprintf(w, "This leaves out %s in the middle of the log.\n", human.Count(left, "segment"))
	}
}
