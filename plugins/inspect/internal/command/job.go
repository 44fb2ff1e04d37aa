package command

import (
	"cmp"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/klamm/klamm/internal/cleaning/facts"
	"github.com/klamm/klamm/internal/human"
	"github.com/klamm/klamm/plugins/internal/cleanup/report"
)

func (o *options) previewCommand() *cobra.Command {
	req := report.JobRequest{Set: map[string]string{}}
	var settings []string
	cmd := &cobra.Command{
		Use:   "preview --topic NAME [--config KEY=VALUE]...",
		Short: "Count the records and bytes that a change of config would remove, and remove nothing",
		Long: "Counts what a pass would remove if the topic had the given config, which is checked as the real change would be.\n" +
			"Without a change, it counts what a pass would remove now. Nothing is stored or removed.",
		Example: `  klamm cleanup preview --topic orders --config retention.ms=3600000
  klamm cleanup preview --topic users --config cleanup.policy=compact,ttl --roll
  klamm cleanup preview --topic orders --delete-config retention.ms --json | jq .removed`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			for _, setting := range settings {
				key, value, ok := strings.Cut(setting, "=")
				key, value = strings.TrimSpace(key), strings.TrimSpace(value)
				if _, twice := req.Set[key]; !ok || twice {
					return fmt.Errorf("--config %.100q: give each key once, as KEY=VALUE", setting)
				}
				if strings.HasPrefix(value, "[") && strings.HasSuffix(value, "]") { // As kafka-configs writes a list.
					value = value[1 : len(value)-1]
				}
				req.Set[key] = value
			}
			return o.job(cmd, "/preview", req)
		},
	}
	cmd.Flags().StringArrayVar(&settings, "config", nil, "a `KEY=VALUE` to try; repeat it for more")
	cmd.Flags().StringSliceVar(&req.Delete, "delete-config", nil, "a `KEY` to try the topic without")
	cmd.Flags().BoolVar(&req.Roll, "roll", false, "count as if the active segments were closed first")
	return cmd
}

func (o *options) runCommand() *cobra.Command {
	var req report.JobRequest
	cmd := &cobra.Command{
		Use:   "run --topic NAME",
		Short: "Run retention and compaction on every replica of a topic now",
		Long: "Runs a pass without waiting for the check interval or the dirty ratio. Holds and all other limits still apply.\n" +
			"The pass goes on if the command is interrupted.",
		Example: `  klamm cleanup run --topic orders
  klamm cleanup run --topic users --roll`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return o.job(cmd, "/run", req) },
	}
	cmd.Flags().BoolVar(&req.Roll, "roll", false, "close the active segments first, so that compaction covers them")
	return cmd
}

// job starts a job, and follows it to its end.
func (o *options) job(cmd *cobra.Command, path string, req report.JobRequest) error {
	return o.connect(cmd, func(do call) error {
		var job report.Job
		if err := do(http.MethodPost, path, req, &job); err != nil {
			return err
		}
		warnings, shown := job.Warnings, ""
		for _, warning := range warnings {
			fmt.Fprintln(cmd.ErrOrStderr(), "warning:", human.Text(warning))
		}
		for {
			if line := jobProgress(job); line != shown {
				fmt.Fprintln(cmd.ErrOrStderr(), line)
				shown = line
			}
			if job.Done {
				break
			}
			id := job.ID
			job = report.Job{}
			if err := do(http.MethodGet, "/jobs/"+id, nil, &job); err != nil {
				return err
			}
		}
		job.Warnings = warnings
		if err := o.print(cmd, job, func(w io.Writer) { o.results(w, job) }); err != nil || job.Failed == 0 {
			return err
		}
		first := job.Replicas[slices.IndexFunc(job.Replicas, func(r report.Result) bool { return r.Error != "" })]
		return fmt.Errorf("it failed on %d of %s; %s: %s", job.Failed, human.Count(len(job.Replicas), "replica"), place(first.Place), first.Error)
	})
}

func jobProgress(job report.Job) string {
	line := fmt.Sprintf("%d of %s done", job.Finished, human.Count(len(job.Replicas), "replica"))
	if i := slices.IndexFunc(job.Replicas, func(r report.Result) bool { return r.Running != nil }); i >= 0 {
		line += "; " + place(job.Replicas[i].Place) + " is " + progress(job.Replicas[i].Running)
	}
	return line
}

func total(r report.Result) (sum facts.Amount) {
	for _, p := range r.Passes {
		sum.Add(p.Amount)
	}
	return sum
}

func (o *options) results(w io.Writer, job report.Job) {
	results := slices.DeleteFunc(slices.Clone(job.Replicas), func(r report.Result) bool { return r.Error == "" && total(r) == facts.Amount{} })
	if len(results) > maxRows && !o.all { // Failures first, then the largest.
		slices.SortStableFunc(results, func(a, b report.Result) int {
			return cmp.Or(min(len(b.Error), 1)-min(len(a.Error), 1), cmp.Compare(total(b).Bytes, total(a).Bytes))
		})
	}
	var rows []row
	more := false
	for _, r := range results {
		for _, p := range r.Passes {
			more = more || p.More
			rows = append(rows, row{r.Partition, r.Broker, span(p.From, p.Below), p.Records, p.Bytes, human.Size(r.BytesBefore), cmp.Or(p.Reason, p.Kind)})
		}
		if r.Error != "" {
			rows = append(rows, row{r.Partition, r.Broker, "-", "-", "-", "-", "failed: " + r.Error})
		}
	}
	if len(rows) > 0 {
		o.table(w, "PARTITION\tBROKER\tOFFSETS\tRECORDS\tBYTES\tOUT OF\tBY", rows, "")
		fmt.Fprintln(w)
	}
	verb := "Removed"
	if job.Preview {
		verb = "Would remove"
	}
	fmt.Fprintf(w, "%s %s from %s", verb, amount(job.Removed), job.Topic)
	if job.DiskBytes != job.Removed.Bytes {
		fmt.Fprintf(w, " (%s over all replicas)", human.Size(job.DiskBytes))
	}
	if fmt.Fprint(w, "."); job.Preview {
		fmt.Fprint(w, " Nothing was changed.")
	}
	if fmt.Fprintln(w); more {
		fmt.Fprintln(w, "That is one pass. It leaves work for the next, which removes more.")
	}
	if len(rows) == 0 {
		fmt.Fprintf(w, "`klamm cleanup explain --topic %s` says why the data stays under the present config, and what earlier passes removed.\n", job.Topic)
	}
}
