package command

import (
	"fmt"
	"io"
	"strings"
	"text/tabwriter"

	"github.com/klamm/klamm/internal/cleaning/facts"
	"github.com/klamm/klamm/internal/human"
	"github.com/klamm/klamm/plugins/internal/cleanup/report"
)

type row []any

// table writes rows under a header whose columns have tabs between them. more says how to see what doesn't fit.
func (o *options) table(w io.Writer, header string, rows []row, more string) {
	shown := rows
	if !o.all {
		shown = rows[:min(len(rows), maxRows)]
	}
	columns := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	if header != "" {
		fmt.Fprintln(columns, header)
	}
	for _, r := range shown {
		cells := make([]string, len(r))
		for i, cell := range r {
			cells[i] = human.Text(fmt.Sprint(cell))
		}
		fmt.Fprintln(columns, strings.Join(cells, "\t"))
	}
	_ = columns.Flush() // Nobody is there to tell if the output is closed.
	if len(shown) < len(rows) {
		fmt.Fprintf(w, "... and %d more: --all lists them%s\n", len(rows)-len(shown), more)
	}
}

func role(at report.Place) string {
	switch {
	case at.Leader:
		return "leader"
	case at.InSync:
		return "follower"
	}
	return "out of sync"
}

func place(at report.Place) string {
	return fmt.Sprintf("partition %d on broker %d", at.Partition, at.Broker)
}

func span(from, below int64) string {
	if below <= from {
		return "-"
	}
	if below == from+1 {
		return fmt.Sprint(from)
	}
	return fmt.Sprintf("%d-%d", from, below-1)
}

// amount writes "12 records, 1.5 KiB".
func amount(a facts.Amount) string {
	text := human.Count(a.Records, "record") + ", " + human.Size(a.Bytes)
	if a.Changed > 0 {
		text += ", with " + human.Count(a.Changed, "value") + " changed"
	}
	return text
}

// outcome says what a pass did, without its time.
func outcome(p facts.Pass) string {
	switch {
	case p.Error != "":
		return fmt.Sprintf("%s of %s failed: %s", p.Kind, human.Offsets(p.From, p.Below), p.Error)
	case p.Kind == facts.Retention && p.Uncounted:
		return fmt.Sprintf("retention deleted %s, %s (%s)", human.Offsets(p.From, p.Below), human.Size(p.Bytes), p.Reason)
	case p.Kind == facts.Retention:
		return fmt.Sprintf("retention deleted %s: %s (%s)", human.Offsets(p.From, p.Below), amount(p.Amount), p.Reason)
	}
	return fmt.Sprintf("compaction of %s removed %s", human.Offsets(p.From, p.Below), amount(p.Amount))
}

func progress(p *facts.Progress) string {
	return fmt.Sprintf("compacting %s, with %s read and written so far", human.Size(p.Bytes), human.Size(p.Worked))
}
