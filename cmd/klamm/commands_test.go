package main

import (
	"testing"

	"github.com/spf13/cobra"

	"github.com/klamm/klamm/cmd/cli"
)

func TestEveryCommandHasExamplesJSONAndLiveNames(t *testing.T) {
	var check func(*cobra.Command)
	check = func(cmd *cobra.Command) {
		if cmd.Example == "" {
			t.Errorf("%s has no examples", cmd.CommandPath())
		}
		if !cmd.HasSubCommands() && cmd.Flag("json") == nil {
			t.Errorf("%s has no --json", cmd.CommandPath())
		}
		for _, name := range []string{"topic", "group"} {
			if _, completes := cmd.GetFlagCompletionFunc(name); cmd.Flag(name) != nil && !completes {
				t.Errorf("%s doesn't complete --%s", cmd.CommandPath(), name)
			}
		}
		for _, sub := range cmd.Commands() {
			check(sub)
		}
	}
	for _, m := range modules() {
		var commands []*cobra.Command
		switch m := m.(type) {
		case cli.Commander:
			commands = m.Commands()
		case cli.BuildCommander:
			commands = m.CommandsFor(modules())
		}
		for _, cmd := range commands {
			check(cmd)
		}
	}
}
