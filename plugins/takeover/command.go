package takeover

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/klamm/klamm/internal/human"
	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/kernel/config"
	"github.com/klamm/klamm/plugins/takeover/internal/survey"
)

func checkCommand(build []kernel.Module) *cobra.Command {
	var (
		overrides    []string
		back, asJSON bool
	)
	cmd := &cobra.Command{
		Use:   "check FILE",
		Short: "Report whether Klamm can take over from a Kafka broker, or Kafka come back",
		Long: `Report whether Klamm can take the place of the Kafka 3.9 broker whose server.properties is FILE.

It reads the settings, the log folders and ZooKeeper, and changes none of them, so the broker may be running.
Run it on each broker's machine, as the broker's user and with its environment. It exits with 1 if it finds
a blocker, which klamm serve would refuse too.`,
		Example: `  klamm check /etc/kafka/server.properties
  klamm check --return /etc/kafka/server.properties`,
		Args: cobra.ExactArgs(1),
	}
	cmd.Flags().BoolVar(&back, "return", false, "list what would stop Kafka from coming back")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print the report as JSON")
	cmd.Flags().StringArrayVar(&overrides, "override", nil, "a setting as `key=value`; may be repeated")

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		static, err := config.Load(config.Sources{File: args[0], Environ: os.Environ(), Overrides: overrides})
		if err != nil {
			return err
		}
		look, yes, no := survey.Takeover, "Klamm can take over", "Klamm can't take over"
		if back {
			look, yes, no = survey.Return, "Kafka 3.9 can come back", "Kafka 3.9 can't come back"
		}
		report := look(cmd.Context(), static, build)
		if err := cmd.Context().Err(); err != nil {
			return err
		}
		tally := human.Count(report.Count(survey.Blocker), "blocker") + ", " + human.Count(report.Count(survey.Warning), "warning")
		text := describe(report)
		if report.OK {
			text += yes + ": " + tally + ".\n"
		}
		if asJSON {
			err = json.NewEncoder(cmd.OutOrStdout()).Encode(report)
		} else {
			_, err = io.WriteString(cmd.OutOrStdout(), text)
		}
		if err == nil && !report.OK {
			return errors.New(no + ": " + tally)
		}
		return err
	}
	return cmd
}

func describe(r *survey.Report) string {
	var out strings.Builder
	for _, line := range r.Seen {
		fmt.Fprintln(&out, human.Text(line))
	}
	for _, f := range r.Findings {
		fmt.Fprintf(&out, "\n%s  %s\n", strings.ToUpper(string(f.Level)), human.Text(f.Problem))
		if len(f.Where) > 0 {
			fmt.Fprintf(&out, "  where: %s\n", human.Text(f.Places()))
		}
		if f.Fix != "" {
			fmt.Fprintf(&out, "  fix:   %s\n", human.Text(f.Fix))
		}
	}
	return out.String() + "\n"
}
