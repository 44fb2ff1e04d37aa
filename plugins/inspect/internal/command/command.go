// Package command is "klamm cleanup".
package command

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/url"

	"github.com/spf13/cobra"

	"github.com/klamm/klamm/internal/clientflags"
	"github.com/klamm/klamm/internal/human"
	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/plugins/internal/adminclient"
)

// maxRows bounds a table, unless --all is given.
const maxRows = 24

type options struct {
	client    *clientflags.Flags
	topic     string
	json, all bool
}

// New returns the command with its subcommands.
func New() *cobra.Command {
	root := &cobra.Command{
		Use:   "cleanup",
		Short: "Explain why data is still there, preview or run a cleanup pass, or erase keys",
		Example: `  klamm cleanup explain --topic orders
  klamm cleanup preview --topic orders --config retention.ms=3600000`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	o := &options{client: clientflags.Add(root)}
	root.PersistentFlags().StringVar(&o.topic, "topic", "", "the topic's `name`")
	root.PersistentFlags().BoolVar(&o.json, "json", false, "print JSON; progress goes to standard error")
	root.PersistentFlags().BoolVar(&o.all, "all", false, fmt.Sprintf("print every row of a table, not only %d", maxRows))
	clientflags.Complete(root, o.client.Topics(), "topic")
	root.AddCommand(o.explainCommand(), o.previewCommand(), o.runCommand(), o.eraseCommand())
	return root
}

// A call is a request to one of the topic's cleanup routes.
type call func(method, path string, in, out any) error

func (o *options) connect(cmd *cobra.Command, do func(call) error) error {
	if o.topic == "" {
		return errors.New("--topic is missing")
	}
	if err := kernel.CheckTopicName(o.topic); err != nil {
		return err
	}
	return adminclient.Run(cmd.Context(), o.client, func(ctx context.Context, c *adminclient.Client) error {
		return do(func(method, path string, in, out any) error {
			return c.Do(ctx, method, "/api/v1/topics/"+url.PathEscape(o.topic)+"/cleanup"+path, in, out)
		})
	})
}

// print writes v as JSON, or else has text write it.
func (o *options) print(cmd *cobra.Command, v any, text func(io.Writer)) error {
	if !o.json {
		text(cmd.OutOrStdout())
		return nil
	}
	return human.JSON(cmd.OutOrStdout(), v)
}
