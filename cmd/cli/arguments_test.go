package cli

import (
	"fmt"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"github.com/klamm/klamm/kernel"
)

// echo is a module whose command prints its flags.
type echo struct{}

func (echo) Manifest() kernel.Manifest { return kernel.Manifest{Name: "echo"} }

func (echo) Open(*kernel.Host) error { return nil }

func (echo) Commands() []*cobra.Command {
	cmd := &cobra.Command{Use: "topics"}
	topic, state := cmd.Flags().StringP("topic", "t", "", "a topic"), cmd.Flags().String("state", "", "states")
	configs, list := cmd.Flags().StringArray("config", nil, "settings"), cmd.Flags().BoolP("list", "l", false, "list")
	cmd.Flags().Lookup("state").NoOptDefVal = "any"
	cmd.Run = func(cmd *cobra.Command, args []string) {
		fmt.Fprint(cmd.OutOrStdout(), []any{*topic, *state, *configs, *list, args})
	}
	return []*cobra.Command{cmd}
}

func TestLinesAreReadAsKafkasScriptsReadThem(t *testing.T) {
	for line, want := range map[string]string{
		"klamm topics -topic a -list -config=x=1 --config y=2": "[a  [x=1 y=2] true []]",
		"klamm topics --topic -list -l -- -topic":              "[-list  [] true [-topic]]",
		"klamm topics --state --list -t a":                     "[a any [] true []]",
		"klamm topics --state stable --topic a --topic=a":      "[a stable [] false []]",
		"/opt/kafka/bin/kafka-topics.sh --list":                "[  [] true []]",
		"kafka-topics":                                         "[  [] false []]",
		"kafka-broker topics --list":                           "[  [] true []]",
		"kafka-topics.sh -version":                             "topics version ",
		"kafka-server-start.sh -help":                          "Run a broker",
		"kafka-mirror-maker.sh":                                "klamm: this build has no command for kafka-mirror-maker.sh",
		"klamm topics --topic a --topic b":                     "klamm: --topic is given twice",
		"klamm topics --topics a":                              "klamm: unknown flag: --topics; did you mean",
		"klamm topics --topic":                                 "klamm: flag needs an argument",
	} {
		var out strings.Builder
		code := run(t.Context(), strings.Fields(line), &out, &out, []kernel.Module{echo{}})
		if !strings.HasPrefix(out.String(), want) || (code == 1) != strings.HasPrefix(want, "klamm: ") {
			t.Errorf("%s: exit code %d and %q, want %q", line, code, &out, want)
		}
	}
}
