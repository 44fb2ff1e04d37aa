package plugincmd

import (
	"cmp"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/klamm/klamm/internal/human"
	"github.com/klamm/klamm/plugins/internal/pluginreport"
)

// usersInRow is how many users a row of the table names.
const usersInRow = 3

func listCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "list [NAME]",
		Short: "Show each broker's plugins, their health and timings, and what uses them",
		Long: `Show each broker's plugins, their health and timings, and what uses them.

Calls, failures and time count from a broker's start. With a NAME, the plugin's settings, users
and stored versions follow.`,
		Example: `  klamm plugin list
  klamm plugin list keep-week
  klamm plugin list --json`,
		Args: cobra.MaximumNArgs(1),
	}
	r := newRemote(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		var list pluginreport.List
		if err := r.do(http.MethodGet, pluginreport.Path, nil, &list); err != nil {
			return err
		}
		r.warn(list.Unreached)
		if len(args) == 1 {
			list.Plugins = slices.DeleteFunc(list.Plugins, func(p pluginreport.Plugin) bool { return p.Name != args[0] })
			if len(list.Plugins) == 0 {
				return fmt.Errorf("no broker has a plugin %q: see `klamm plugin list`", args[0])
			}
		}
		if r.json {
			return human.JSON(cmd.OutOrStdout(), list)
		}
		printTable(cmd.OutOrStdout(), list.Plugins)
		if len(args) == 1 {
			printDetails(cmd.OutOrStdout(), list.Plugins[0])
		}
		return nil
	}
	return cmd
}

func printTable(out io.Writer, plugins []pluginreport.Plugin) {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "NAME\tBROKER\tRUNTIME\tSOURCE\tVERSION\tHEALTH\tCALLS\tFAILED\tPER CALL\tUSED BY")
	var reasons strings.Builder
	for _, p := range plugins {
		for _, on := range p.Brokers {
			health := "healthy"
			if !on.Healthy {
				health = "unhealthy"
				fmt.Fprintf(&reasons, "%s on broker %d: %s\n", human.Text(p.Name), on.Broker, human.Text(on.Reason))
			}
			fmt.Fprintf(table, "%s\t%d\t%s\t%s\t%s\t%s\t%d\t%d\t%s\t%s\n", human.Text(p.Name), on.Broker, cmp.Or(on.Runtime, "-"), on.Source,
				human.Text(cmp.Or(on.Version, "-")), health, on.Calls, on.Failures, perCall(on), usedBy(p.UsedBy, usersInRow))
		}
	}
	table.Flush()
	if reasons.Len() > 0 {
		fmt.Fprint(out, "\n", reasons.String())
	}
}

func perCall(on pluginreport.Instance) string {
	if on.Calls == 0 {
		return "-"
	}
	return fmt.Sprintf("%.3f ms", on.BusyMs/float64(on.Calls))
}

func usedBy(users []pluginreport.User, most int) string {
	var names []string
	for _, u := range users[:min(len(users), most)] {
		names = append(names, u.String())
	}
	if len(users) > most {
		names = append(names, fmt.Sprintf("and %d more", len(users)-most))
	}
	return cmp.Or(strings.Join(names, ", "), "-")
}

func printDetails(out io.Writer, p pluginreport.Plugin) {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	defer table.Flush()
	if p.Help != "" {
		fmt.Fprintf(table, "\n%s\n", human.Text(p.Help))
	}
	fmt.Fprintf(table, "\nContracts: %s\nUsed by: %s\n", strings.Join(p.Contracts, ", "), usedBy(p.UsedBy, len(p.UsedBy)))
	if len(p.Settings) > 0 {
		fmt.Fprintln(table, "\nSETTING\tTYPE\tDEFAULT\tMEANING")
	}
	for _, s := range p.Settings {
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\n", s.Key, s.Type, human.Text(cmp.Or(s.Default, "-")), human.Text(s.Help))
	}
	if len(p.Stored) > 0 {
		fmt.Fprintln(table, "\nSTORED VERSION\tBYTES\tINSTALLED\tBY")
	}
	for _, v := range p.Stored {
		fmt.Fprintf(table, "%s\t%d\t%s\t%s\n", human.Text(v.Version), v.Bytes, v.InstalledAt.Format(time.RFC3339), human.Text(v.InstalledBy))
	}
}
