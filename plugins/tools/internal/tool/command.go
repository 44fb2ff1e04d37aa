// Package tool is what the administrative commands share: Kafka's way of choosing an action by a flag,
// output as text or JSON, progress, and the requests that several of them send.
package tool

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/klamm/klamm/internal/clientflags"
	"github.com/klamm/klamm/internal/configtype"
)

// An Action is one thing that a command does.
type Action struct {
	// Flag chooses it, and is empty if the command does nothing else. With a Help it is declared as a switch.
	Flag, Help string
	// Needs are the flags that it requires, where "a|b" is exactly one of the two. Takes are those that it allows,
	// where "a|b" is at most one. Any other is refused, so that a --dry-run is never ignored.
	Needs, Takes []string
	Run          func(context.Context, *Session) error
}

// Declare gives cmd the flags that find a cluster, --json, and its actions.
func Declare(cmd *cobra.Command, actions ...Action) *clientflags.Flags {
	flags := clientflags.Add(cmd)
	asJSON := cmd.PersistentFlags().Bool("json", false, "print one JSON value")
	cmd.Flags().SortFlags = false
	for _, a := range actions {
		if a.Help != "" {
			cmd.Flags().Bool(a.Flag, false, a.Help)
		}
	}
	cmd.Args, cmd.ValidArgsFunction = cobra.NoArgs, cobra.NoFileCompletions
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		action, err := choose(cmd, actions)
		if err != nil {
			return fmt.Errorf("%w; see `%s --help`", err, cmd.CommandPath())
		}
		return newSession(cmd, flags, *asJSON).run(cmd.Context(), action.Run)
	}
	return flags
}

// Retire declares switches of old versions of a script, which runbooks still have and which no longer mean anything.
func Retire(cmd *cobra.Command, names ...string) {
	for _, name := range names {
		cmd.PersistentFlags().Bool(name, false, "")
		cmd.PersistentFlags().Lookup(name).Hidden = true
	}
}

func choose(cmd *cobra.Command, actions []Action) (Action, error) {
	given := func(names []string) []string {
		return slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !isGiven(cmd.Flags().Lookup(name)) })
	}
	action, subject := actions[0], cmd.Name()
	if action.Flag != "" {
		var names []string
		for _, a := range actions {
			names = append(names, a.Flag)
		}
		chosen := given(names)
		if len(chosen) != 1 {
			return action, fmt.Errorf("give exactly one of %s", spell(names, "and"))
		}
		action, subject = actions[slices.Index(names, chosen[0])], "--"+chosen[0]
	}
	allowed := []string{action.Flag}
	for i, rule := range slices.Concat(action.Needs, action.Takes) {
		names := strings.Split(rule, "|")
		switch found := given(names); {
		case len(found) > 1:
			return action, fmt.Errorf("%s don't go together", spell(found, "and"))
		case len(found) == 0 && i < len(action.Needs):
			return action, fmt.Errorf("%s needs %s", subject, spell(names, "or"))
		}
		allowed = append(allowed, names...)
	}
	var err error
	cmd.LocalNonPersistentFlags().VisitAll(func(f *pflag.Flag) {
		if isGiven(f) && !slices.Contains(allowed, f.Name) {
			err = fmt.Errorf("--%s doesn't go with %s", f.Name, subject)
		}
	})
	return action, err
}

func isGiven(f *pflag.Flag) bool {
	return f.Changed && (f.Value.Type() != "bool" || f.Value.String() == "true")
}

// spell writes "--a, --b or --c".
func spell(flags []string, conjunction string) string {
	last := len(flags) - 1
	if last == 0 {
		return "--" + flags[0]
	}
	return "--" + strings.Join(flags[:last], ", --") + " " + conjunction + " --" + flags[last]
}

// Numbers reads a list such as 0,1,2, which a flag has given.
func Numbers(flag, list string) (numbers []int32, err error) {
	for _, word := range configtype.Split(list) {
		n, err := strconv.ParseInt(word, 10, 32)
		if err != nil || n < 0 {
			return nil, fmt.Errorf("--%s has %q where a number from 0 belongs", flag, word)
		}
		if slices.Contains(numbers, int32(n)) {
			return nil, fmt.Errorf("--%s has %d twice", flag, n)
		}
		numbers = append(numbers, int32(n))
	}
	return numbers, nil
}

// Join writes values with a separator between.
func Join[T any](values []T, separator string) string {
	var text strings.Builder
	for i, v := range values {
		if i > 0 {
			text.WriteString(separator)
		}
		fmt.Fprint(&text, v)
	}
	return text.String()
}
