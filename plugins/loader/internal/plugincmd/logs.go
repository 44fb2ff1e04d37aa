package plugincmd

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/klamm/klamm/internal/httpcall"
	"github.com/klamm/klamm/internal/human"
	"github.com/klamm/klamm/internal/wake"
	"github.com/klamm/klamm/plugins/internal/adminclient"
	"github.com/klamm/klamm/plugins/internal/pluginreport"
)

const followPause = 300 * time.Millisecond

func logsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "logs NAME",
		Short: "Print what a plugin has logged on all brokers",
		Long: `Print what a plugin has logged on all brokers, in order of time.

Each broker keeps a plugin's latest 1,000 lines until it stops. With --json, each line is an object.`,
		Example: `  klamm plugin logs keep-week
  klamm plugin logs keep-week --follow`,
		Args: oneName,
	}
	r := newRemote(cmd)
	follow := cmd.Flags().BoolP("follow", "f", false, "go on printing new lines, until interrupted")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return adminclient.Run(cmd.Context(), r.flags, func(ctx context.Context, c *adminclient.Client) error {
			t := tail{remote: r, client: c, name: args[0]}
			if err := t.next(ctx); err != nil || !*follow {
				return err
			}
			return t.follow(ctx)
		})
	}
	return cmd
}

// A tail is a place in a plugin's log.
type tail struct {
	*remote
	client    *adminclient.Client
	name      string
	after     string
	unreached []pluginreport.Outcome
}

// follow outlasts a restart of the broker that it asks, but not a refusal.
func (t *tail) follow(ctx context.Context) error {
	for failing := false; wake.Sleep(ctx, followPause); {
		err := t.next(ctx)
		if refusal, ok := errors.AsType[*httpcall.Error](err); ok && refusal.Status < http.StatusInternalServerError {
			return err
		}
		if err != nil && !failing && ctx.Err() == nil {
			t.cmd.PrintErrf("Still trying: %s\n", human.Text(err.Error()))
		}
		failing = err != nil
	}
	return nil
}

func (t *tail) next(ctx context.Context) error {
	var log pluginreport.Log
	if err := t.client.Do(ctx, http.MethodGet, pathOf(t.name)+"/logs?after="+url.QueryEscape(t.after), nil, &log); err != nil {
		return err
	}
	if !slices.EqualFunc(log.Unreached, t.unreached, func(a, b pluginreport.Outcome) bool { return a.Broker == b.Broker }) {
		t.warn(log.Unreached)
	}
	t.after, t.unreached = log.Next, log.Unreached
	out := t.cmd.OutOrStdout()
	for _, line := range log.Lines {
		var err error
		if t.json {
			err = json.NewEncoder(out).Encode(line)
		} else {
			_, err = fmt.Fprintf(out, "%s broker %d %-5s %s\n", line.Time.Format("2006-01-02T15:04:05.000Z07:00"), line.Broker, line.Level, human.Text(line.Text))
		}
		if err != nil {
			return err
		}
	}
	return nil
}
