// Package configs is `klamm configs`: the flags and output of kafka-configs.sh, and Klamm's
// history, rollback and explanation.
package configs

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm/klamm/internal/clientflags"
	"github.com/klamm/klamm/internal/configtype"
	"github.com/klamm/klamm/internal/human"
	"github.com/klamm/klamm/internal/properties"
)

type options struct {
	selection
	alter, describe, all, history bool
	json                          bool
	explain                       string
	rollback, undo                int64
	add, remove                   []string
	addFile                       string
}

// New returns the command.
func New() *cobra.Command {
	var o options
	cmd := &cobra.Command{
		Use:   "configs",
		Short: "Show, change, explain and roll back the config of topics, brokers, clients and users",
		Example: `  klamm configs --topic orders --alter --add-config retention.ms=86400000
  klamm configs --entity-type brokers --entity-default --describe
  klamm configs --user ana --alter --add-config producer_byte_rate=1048576
  klamm configs --user ana --alter --add-config 'SCRAM-SHA-512=[password=secret]'
  klamm configs --topic orders --explain retention.ms
  klamm configs --history
  klamm configs --rollback 12`,
		Args: cobra.NoArgs, ValidArgsFunction: cobra.NoFileCompletions,
	}
	cluster := clientflags.Add(cmd)
	f := cmd.Flags()
	f.SortFlags = false
	f.BoolVar(&o.describe, "describe", false, "list the config that is set on the entity")
	f.BoolVar(&o.all, "all", false, "with --describe, list inherited values too")
	f.BoolVar(&o.alter, "alter", false, "change the entity's config")
	f.StringArrayVar(&o.add, "add-config", nil, "`pairs` to set: k1=v1,k2=[a,b]")
	f.StringVar(&o.addFile, "add-config-file", "", "properties `file` of keys to set")
	f.StringArrayVar(&o.remove, "delete-config", nil, "`keys` to remove: k1,k2")
	f.StringVar(&o.explain, "explain", "", "show each layer's value of a `key`, and which is in force")
	f.BoolVar(&o.history, "history", false, "list the latest changes, of one entity or of all")
	f.Int64Var(&o.rollback, "rollback", 0, "restore an entity's config as change `N` left it")
	f.Int64Var(&o.undo, "undo", 0, "restore an entity's config as change `N` found it")
	f.BoolVar(&o.json, "json", false, "print one JSON value")
	f.Bool("force", false, "") // Old runbooks have it, and nothing here asks a question.
	f.Lookup("force").Hidden = true
	o.declare(cmd)
	o.complete(cmd, cluster)

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		action, err := o.action(cmd)
		if err != nil {
			return err
		}
		return cluster.Run(cmd.Context(), func(ctx context.Context, client *kgo.Client) error {
			s := &session{client: client, out: cmd.OutOrStdout(), err: cmd.ErrOrStderr(), described: []report{}}
			if o.json {
				s.out = io.Discard
			}
			if err := action(s, ctx); err != nil || !o.json {
				return err
			}
			if o.describe {
				s.result = s.described
			}
			return human.JSON(cmd.OutOrStdout(), s.result)
		})
	}
	return cmd
}

// A session is one run of the command.
type session struct {
	client   *kgo.Client
	out, err io.Writer
	// These are what --json prints: the first for --describe.
	described []report
	result    any
}

func (s *session) printf(format string, args ...any) { fmt.Fprintf(s.out, format, args...) }

// action checks the flags before anything is sent.
func (o *options) action(cmd *cobra.Command) (func(*session, context.Context) error, error) {
	actions := 0
	for _, name := range []string{"describe", "alter", "explain", "history", "rollback", "undo"} {
		if cmd.Flags().Changed(name) {
			actions++
		}
	}
	if actions != 1 {
		return nil, errors.New("give exactly one of --describe, --alter, --explain, --history, --rollback and --undo")
	}
	t, err := o.target()
	if err != nil {
		return nil, err
	}
	e, err := o.edits()
	if err != nil {
		return nil, err
	}
	restores := cmd.Flags().Changed("rollback") || cmd.Flags().Changed("undo")
	switch {
	case len(e.remove) > 0 && !o.alter, len(e.set) > 0 && !o.alter && !restores:
		return nil, errors.New("--add-config, --add-config-file and --delete-config need --alter")
	case restores:
		return func(s *session, ctx context.Context) error {
			return s.restore(ctx, t, o.rollback+o.undo, cmd.Flags().Changed("undo"), e.set)
		}, nil
	case o.history:
		return func(s *session, ctx context.Context) error { return s.history(ctx, t) }, nil
	case len(t) == 0:
		return nil, errors.New("name an entity: --entity-type with --entity-name or --entity-default, or --topic, --broker, --user, --client or --ip")
	case o.describe:
		return func(s *session, ctx context.Context) error { return s.describe(ctx, t, o.all) }, nil
	case !t.single():
		return nil, errors.New("each --entity-type needs an --entity-name or --entity-default")
	case !o.alter:
		return func(s *session, ctx context.Context) error { return s.explain(ctx, t, o.explain) }, nil
	case len(e.set)+len(e.remove) == 0:
		return nil, errors.New("--alter needs --add-config, --add-config-file or --delete-config")
	}
	return func(s *session, ctx context.Context) error { return s.alter(ctx, t, e) }, nil
}

type edits struct {
	set    map[string]string
	remove []string
}

func (o *options) edits() (edits, error) {
	e := edits{set: map[string]string{}, remove: configtype.Split(strings.Join(o.remove, ","))}
	if o.addFile != "" {
		data, err := os.ReadFile(o.addFile)
		if err == nil {
			e.set, err = properties.ParseMap(data)
		}
		if err != nil {
			return e, fmt.Errorf("--add-config-file: %w", err)
		}
	}
	for _, list := range o.add {
		pairs, err := parsePairs(list)
		if err != nil {
			return e, err
		}
		maps.Copy(e.set, pairs)
	}
	return e, nil
}

// parsePairs reads k1=v1,k2=[a,b]. Its errors quote no value, which may be a secret.
func parsePairs(list string) (map[string]string, error) {
	pairs := map[string]string{}
	for rest := list; strings.TrimSpace(rest) != ""; {
		name, value, ok := strings.Cut(rest, "=")
		if name = strings.TrimSpace(name); !ok || name == "" || strings.Contains(name, ",") {
			return nil, errors.New("--add-config takes key=value pairs; put a value that has commas in brackets, as in cleanup.policy=[compact,delete]")
		}
		if inner, bracketed := strings.CutPrefix(strings.TrimSpace(value), "["); bracketed {
			value, rest, ok = strings.Cut(inner, "]")
			if rest = strings.TrimSpace(rest); !ok || rest != "" && rest[0] != ',' {
				return nil, fmt.Errorf("--add-config: the value of %q starts with [, so it must end with ]", name)
			}
			rest = strings.TrimPrefix(rest, ",")
		} else {
			value, rest, _ = strings.Cut(value, ",")
		}
		pairs[name] = strings.TrimSpace(value)
	}
	return pairs, nil
}
