// Package plugintest is the command klamm plugin test. It plays a scenario to a plugin on the real kernel.
package plugintest

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/klamm/klamm/internal/human"
	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/plugins/internal/runtimes"
	"github.com/klamm/klamm/plugins/internal/scaffold"
	"github.com/klamm/klamm/sdk"
)

const (
	// scenarioFile is looked for in a plugin's folder.
	scenarioFile     = "scenario.txt"
	maxScenarioBytes = 4 << 20
)

const long = `Runs a plugin through the broker's own engine, on made-up logs with a fake clock. No broker is needed.
A DIR, by default this folder, is built first. A NAME is that of a plugin compiled into this klamm.

The steps come from --scenario, or else DIR/scenario.txt, or else a built-in scenario for the plugin's kind:

  set SETTING=VALUE...        the plugin's settings
  topic NAME [KEY=VALUE]...   make a topic that has the plugin, or return to one; partitions=N counts as a key
  config KEY=VALUE...         change the topic's config; broker changes the cluster's, and delete deletes the topic
  write RECORD...             a batch of KEY=VALUE, KEY (a tombstone) or =VALUE (no key),
                              each followed by any +HEADER=VALUE, and @-2h to date it
  fill COUNT [SIZE] [@-2h]    many records
  roll                        start a new segment
  commit GROUP OFFSET         a group's offset; or none, or unknown
  disk SIZE                   the disk's size, such as 10MiB
  wait SPAN                   move the clock, by 500ms, 90m or 7d
  clean                       run retention and compaction
  expect log RECORD... | count N | start OFFSET | hold OFFSET | hold none | accepted | refused [TEXT]

It fails if the plugin does, or an expectation is not met.`

type options struct {
	build             []kernel.Module
	scenario, runtime string
	settings          []string
	print, json       bool
}

// Command returns the command of a build.
func Command(build []kernel.Module) *cobra.Command {
	o := &options{build: build}
	cmd := &cobra.Command{
		Use:   "test [FILE | DIR | NAME]",
		Short: "Run a plugin through the real engine, on a made-up log with a fake clock",
		Long:  long,
		Example: `  klamm plugin test keep-week
  klamm plugin test keep-week/keep-week.wasm --set max.age.ms=3600000
  klamm plugin test keep-week --print-scenario > steps.txt
  klamm plugin test keep-week --scenario steps.txt`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error { return o.run(cmd, cmp.Or(strings.Join(args, ""), ".")) },
	}
	cmd.Flags().StringVar(&o.scenario, "scenario", "", "a `FILE` of steps")
	cmd.Flags().StringArrayVar(&o.settings, "set", nil, "a `SETTING=VALUE` of the plugin's, before the first step; repeat it for more")
	cmd.Flags().StringVar(&o.runtime, "runtime", string(scaffold.WASM), "what to build a DIR for: wasm or process")
	cmd.Flags().BoolVar(&o.print, "print-scenario", false, "print the plugin's built-in scenario, to start your own from")
	cmd.Flags().BoolVar(&o.json, "json", false, "print the outcome and the lines of the run as JSON")
	cmd.MarkFlagsMutuallyExclusive("json", "print-scenario")
	return cmd
}

func (o *options) run(cmd *cobra.Command, target string) error {
	ctx, out := cmd.Context(), cmd.OutOrStdout()
	steps, err := o.readScenario(target) // A mistake in it shows before the wait for a build.
	if err != nil {
		return err
	}
	logger := slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), &slog.HandlerOptions{Level: slog.LevelWarn}))
	set := runtimes.NewSet(func(runtimes.Kind) runtimes.Options { return runtimes.Options{Logger: logger} }, o.build...)
	defer set.Close()
	var compiledIn []sdk.Plugin
	for _, m := range o.build {
		compiledIn = append(compiledIn, m.Manifest().Plugins...)
	}
	loaded, err := o.load(ctx, set, compiledIn, target, cmd.ErrOrStderr())
	if err != nil {
		return err
	}
	defer func() { _ = loaded.Close() }() // The outcome is known by then.

	plugin := loaded.Plugin
	if o.print {
		_, err := io.WriteString(out, defaultScenario(plugin))
		return err
	}
	if steps == nil {
		if steps, err = parse("the built-in scenario", defaultScenario(plugin)); err != nil {
			return err
		}
	}
	if len(o.settings) > 0 {
		steps = slices.Insert(steps, 0, step{where: "--set", text: "set " + strings.Join(o.settings, " "), verb: "set", args: o.settings})
	}
	if o.json {
		var story strings.Builder
		err := play(ctx, plugin, compiledIn, steps, &story)
		outcome := map[string]any{"plugin": plugin.Name, "version": plugin.Version, "ok": err == nil, "lines": strings.Split(strings.TrimSpace(story.String()), "\n")}
		if err != nil {
			outcome["error"] = err.Error()
		}
		return cmp.Or(json.NewEncoder(out).Encode(outcome), err)
	}
	fmt.Fprintf(out, "Testing %s with %s.\n\n", human.Text(strings.TrimSpace(plugin.Name+" "+plugin.Version)), cmp.Or(o.scenario, "the built-in scenario"))
	return play(ctx, plugin, compiledIn, steps, out)
}

// readScenario returns nil if the built-in one applies.
func (o *options) readScenario(target string) ([]step, error) {
	if own := filepath.Join(target, scenarioFile); o.scenario == "" {
		if _, err := os.Stat(own); err == nil {
			o.scenario = own
		}
	}
	if o.scenario == "" || o.print {
		return nil, nil
	}
	file, err := os.Open(o.scenario)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(file, maxScenarioBytes+1))
	if err != nil {
		return nil, err
	}
	if len(text) > maxScenarioBytes {
		return nil, fmt.Errorf("%s is larger than %s: the step fill makes long logs", o.scenario, human.Size(maxScenarioBytes))
	}
	return parse(o.scenario, string(text))
}

func (o *options) load(ctx context.Context, set *runtimes.Set, compiledIn []sdk.Plugin, path string, stderr io.Writer) (none runtimes.Loaded, _ error) {
	info, err := os.Stat(path)
	if errors.Is(err, os.ErrNotExist) {
		if i := slices.IndexFunc(compiledIn, func(p sdk.Plugin) bool { return p.Name == path }); i >= 0 {
			return runtimes.Loaded{Plugin: compiledIn[i], Close: func() error { return nil }}, nil
		}
		return none, fmt.Errorf("%s is no file, no folder and no plugin of this build: `klamm plugin new` makes one", path)
	}
	if err == nil && info.IsDir() {
		path, err = scaffold.Build(ctx, path, scaffold.Runtime(o.runtime), stderr)
	}
	if err != nil {
		return none, err
	}
	absolute, err := filepath.Abs(path) // A bare name would be looked for on PATH.
	if err != nil {
		return none, err
	}
	file, err := runtimes.ReadFile(absolute)
	if err != nil {
		return none, fmt.Errorf("%s: %w", path, err)
	}
	loaded, err := set.Load(ctx, file)
	if err != nil {
		return none, fmt.Errorf("%s: %w", path, err)
	}
	return loaded, nil
}
