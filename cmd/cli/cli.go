// Package cli is Klamm's command line. A build of Klamm is a main package that hands it a list
// of modules:
//
//	func main() { cli.Main(backends.Embedded, kafka.Module, groups.Module) }
package cli

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/klamm/klamm/internal/zktree"
	"github.com/klamm/klamm/kernel"
)

// A Commander is a module that brings subcommands.
type Commander interface {
	// Commands returns new commands at each call.
	Commands() []*cobra.Command
}

// A BuildCommander is a module whose subcommands depend on the rest of the build.
type BuildCommander interface {
	// CommandsFor returns new commands at each call.
	CommandsFor(build []kernel.Module) []*cobra.Command
}

// Main runs the command that the process's arguments name, and exits. The first SIGINT or SIGTERM
// asks it to stop; a second one ends the process at once. Under the name of one of Kafka's scripts,
// such as kafka-topics.sh, the program is that command.
func Main(modules ...kernel.Module) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop)
	os.Exit(run(ctx, os.Args, os.Stdout, os.Stderr, modules))
}

// run returns the exit code, and reports a failure in one line. argv starts with the program's name.
func run(ctx context.Context, argv []string, stdout, stderr io.Writer, modules []kernel.Module) int {
	root := &cobra.Command{
		Use:           "klamm",
		Short:         "A Kafka-compatible broker, and the tools to run it",
		Version:       stamp(modulePath).Version,
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	root.SetOut(stdout)
	root.SetErr(stderr)
	root.SetFlagErrorFunc(explainFlag)
	root.AddCommand(serveCommand(modules), versionCommand(modules))
	var zooKeeper zktree.Dialer
	for _, m := range modules {
		if commander, ok := m.(Commander); ok {
			root.AddCommand(commander.Commands()...)
		}
		if commander, ok := m.(BuildCommander); ok {
			root.AddCommand(commander.CommandsFor(modules)...)
		}
		if dialer, ok := m.(zktree.Dialer); ok {
			zooKeeper = dialer
		}
	}
	for _, cmd := range root.Commands() {
		cmd.Version = stamp(modulePath).Version
	}
	args, err := arguments(root, argv)
	if err == nil {
		root.SetArgs(args)
		err = root.ExecuteContext(zktree.WithDialer(ctx, zooKeeper))
	}
	if err != nil {
		fmt.Fprintf(stderr, "klamm: %s\n", oneLine(err.Error()))
		return 1
	}
	return 0
}

// oneLine joins the lines of a message, and drops the control characters of text quoted in it.
func oneLine(message string) string {
	return strings.Join(strings.FieldsFunc(message, func(r rune) bool { return r < ' ' || r == 0x7f }), " ")
}
