// Package aclscmd is `klamm acls`: the flags and output of kafka-acls.sh.
package aclscmd

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm/klamm/internal/clientflags"
	"github.com/klamm/klamm/internal/human"
)

// New returns the command.
func New() *cobra.Command {
	var o options
	cmd := &cobra.Command{
		Use:   "acls",
		Short: "List, add and remove access rules",
		Example: `  klamm acls --add --allow-principal User:ana --producer --topic orders
  klamm acls --add --allow-principal User:bo --consumer --topic orders --group billing
  klamm acls --add --deny-principal 'User:*' --deny-host 10.1.0.0/16 --topic pay- --resource-pattern-type prefixed
  klamm acls --list --topic orders --resource-pattern-type match
  klamm acls --remove --allow-principal User:ana --operation Write --topic orders`,
		Args: cobra.NoArgs, ValidArgsFunction: cobra.NoFileCompletions,
	}
	cluster := clientflags.Add(cmd)
	o.declare(cmd)
	cmd.Flags().Func("authorizer-properties", "", func(pair string) error { // Runbooks from before Kafka 2.1 have it.
		connect, ok := strings.CutPrefix(pair, "zookeeper.connect=")
		if !ok {
			return errors.New("only zookeeper.connect is read, since the change goes through a broker")
		}
		return cmd.Flags().Set("zookeeper", connect)
	})
	cmd.Flags().Lookup("authorizer-properties").Hidden = true
	clientflags.Complete(cmd, cluster.Topics(), "topic")
	clientflags.Complete(cmd, cluster.Groups(), "group")
	clientflags.Complete(cmd, clientflags.OneOf("literal", "prefixed", "match", "any"), "resource-pattern-type")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		selections, err := o.selections(cmd)
		if err != nil {
			return err
		}
		s := &session{out: cmd.OutOrStdout(), err: cmd.ErrOrStderr(), json: o.json}
		action := s.add
		switch {
		case o.list:
			action = func(ctx context.Context, selections []selection) error { return s.list(ctx, selections, o.principals) }
		case o.remove:
			// The questions come first, so that the time for an answer is not the request's.
			if action = s.remove; !o.force {
				if selections, err = s.confirm(cmd.InOrStdin(), selections); err != nil {
					return err
				}
			}
		}
		return cluster.Run(cmd.Context(), func(ctx context.Context, client *kgo.Client) error {
			s.client = client
			return action(ctx, selections)
		})
	}
	return cmd
}

// A session is one run of the command.
type session struct {
	client   *kgo.Client
	out, err io.Writer
	json     bool
}

// printf prints Kafka's text, unless the output is JSON.
func (s *session) printf(format string, args ...any) {
	if !s.json {
		fmt.Fprintf(s.out, format, args...)
	}
}

// confirm returns the selections that the user says yes to.
func (s *session) confirm(in io.Reader, selections []selection) (confirmed []selection, _ error) {
	answers, prompt := bufio.NewScanner(in), s.out
	if s.json {
		prompt = s.err
	}
	for _, sel := range selections {
		if len(sel.entries) == 0 {
			fmt.Fprintf(prompt, "Are you sure you want to delete all ACLs for resource filter `%s`? (y/n)\n", printable(sel.Pattern))
		} else {
			fmt.Fprintf(prompt, "Are you sure you want to remove ACLs: \n %s from resource filter `%s`? (y/n)\n", lines(sel.entries), printable(sel.Pattern))
		}
		if !answers.Scan() {
			return nil, errors.New("got no answer, so nothing was removed; --force removes without asking")
		}
		if slices.Contains([]string{"y", "yes"}, strings.ToLower(strings.TrimSpace(answers.Text()))) {
			confirmed = append(confirmed, sel)
		}
	}
	return confirmed, nil
}

func printable(value fmt.Stringer) string { return human.Text(value.String()) }
