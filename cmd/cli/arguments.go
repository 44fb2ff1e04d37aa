package cli

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/klamm/klamm/internal/suggest"
)

// arguments turns a command line as Kafka's scripts take it into one that cobra takes.
func arguments(root *cobra.Command, argv []string) ([]string, error) {
	args := append([]string{}, argv[1:]...) // Cobra takes nil to mean os.Args.
	script, hasSuffix := strings.CutSuffix(filepath.Base(argv[0]), ".sh")
	if name, ok := strings.CutPrefix(script, "kafka-"); ok {
		if name == "server-start" {
			name = "serve"
		}
		if slices.ContainsFunc(root.Commands(), func(cmd *cobra.Command) bool { return cmd.Name() == name }) {
			args = slices.Insert(args, 0, name)
		} else if hasSuffix {
			return nil, fmt.Errorf("this build has no command for %s.sh; `klamm --help` lists those that it has", script)
		}
	}
	cmd, _, err := root.Find(args)
	if err != nil {
		return args, nil //nolint:nilerr // Cobra reports it, or it is a request for completions.
	}
	return respell(cmd, args)
}

// respell gives long flags their second dash, and joins an optional value to its flag. It refuses
// two values for a flag that takes one, of which pflag would drop the first.
func respell(cmd *cobra.Command, args []string) ([]string, error) {
	cmd.InitDefaultHelpFlag()
	cmd.InitDefaultVersionFlag()
	given := map[string]string{} // By help text, which a flag shares with its older names.
	out := []string{}
	for len(args) > 0 && args[0] != "--" {
		word := args[0]
		args = args[1:]
		name, value, hasValue := strings.Cut(strings.TrimPrefix(strings.TrimPrefix(word, "-"), "-"), "=")
		flag := cmd.Flags().Lookup(name)
		if len(word) == 2 && flag == nil && len(name) == 1 {
			flag = cmd.Flags().ShorthandLookup(name)
		}
		if !strings.HasPrefix(word, "-") || flag == nil {
			out = append(out, word)
			continue
		}
		kind := flag.Value.Type()
		isSwitch := kind == "bool" || kind == "count"
		if !hasValue && !isSwitch && len(args) > 0 && (flag.NoOptDefVal == "" || !strings.HasPrefix(args[0], "-")) {
			value, hasValue, args = args[0], true, args[1:]
		}
		if !hasValue {
			out = append(out, "--"+flag.Name)
			continue
		}
		if takesOne := kind == "string" || strings.HasPrefix(kind, "int") && !strings.HasSuffix(kind, "Slice"); takesOne {
			if earlier, ok := given[flag.Usage]; ok && earlier != value {
				return nil, fmt.Errorf("--%s is given twice, but takes one value; see `%s --help`", flag.Name, cmd.CommandPath())
			}
			given[flag.Usage] = value
		}
		out = append(out, "--"+flag.Name+"="+value)
	}
	return append(out, args...), nil
}

func explainFlag(cmd *cobra.Command, err error) error {
	if unknown, ok := errors.AsType[*pflag.NotExistError](err); ok {
		var names []string
		cmd.Flags().VisitAll(func(f *pflag.Flag) { names = append(names, "--"+f.Name) })
		if hint := suggest.Hint("--"+unknown.GetSpecifiedName(), slices.Values(names)); hint != "" {
			return fmt.Errorf("%w%s", err, hint)
		}
	}
	return fmt.Errorf("%w; see `%s --help`", err, cmd.CommandPath())
}
