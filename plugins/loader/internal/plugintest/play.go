package plugintest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/klamm/klamm/internal/human"
	"github.com/klamm/klamm/internal/suggest"
	"github.com/klamm/klamm/sdk"
	"github.com/klamm/klamm/storage"
)

// A player carries out a scenario's steps on a bench, and says what happens.
type player struct {
	*bench
	plugin sdk.Plugin
	spy    spy
	out    io.Writer

	// topics are in order of creation, and steps apply to current. Only a topic's partition 0 is written to.
	topics  []*storage.Log
	current *storage.Log
	written int64
	// refusal is why the latest write or change was refused, or empty. cuts are the plugin's latest, by topic.
	refusal  string
	cuts     map[string]sdk.Cut
	lastLine int64
}

type verb struct {
	usage       string
	least, most int
	onTopic     bool
	do          func(*player, context.Context, []string) error
}

const many = 1 << 20

func verbs() map[string]verb {
	return map[string]verb{
		"set":    {"SETTING=VALUE...", 1, many, false, (*player).set},
		"broker": {"KEY=VALUE...", 1, many, false, (*player).alterBroker},
		"topic":  {"NAME [partitions=N] [KEY=VALUE]...", 1, many, false, (*player).topic},
		"config": {"KEY=VALUE...", 1, many, true, (*player).alterTopic},
		"delete": {"", 0, 0, true, (*player).deleteTopic},
		"write":  {"RECORD...", 1, many, true, (*player).write},
		"fill":   {"COUNT [SIZE] [@SPAN]", 1, 3, true, (*player).fill},
		"roll":   {"", 0, 0, true, func(p *player, _ context.Context, _ []string) error { return p.current.Roll() }},
		"commit": {"GROUP OFFSET|none|unknown", 2, 2, true, (*player).commit},
		"disk":   {"SIZE", 1, 1, false, (*player).disk},
		"wait":   {"SPAN", 1, 1, false, (*player).wait},
		"clean":  {"", 0, 0, true, (*player).clean},
		"expect": {"log RECORD...|count N|start OFFSET|hold OFFSET|hold none|accepted|refused [TEXT]", 1, many, false, (*player).expect},
	}
}

func (s step) check() error {
	v, ok := verbs()[s.verb]
	if !ok {
		return fmt.Errorf("there is no step %.40q%s; `klamm plugin test --help` lists them", s.verb, suggest.Hint(s.verb, maps.Keys(verbs())))
	}
	if len(s.args) < v.least || len(s.args) > v.most {
		return fmt.Errorf("write this step as: %s", strings.TrimSpace(s.verb+" "+v.usage))
	}
	return nil
}

// play runs the steps until one fails. others are the plugins that a scenario may name besides.
func play(ctx context.Context, plugin sdk.Plugin, others []sdk.Plugin, steps []step, out io.Writer) error {
	p := &player{plugin: plugin, out: out, cuts: map[string]sdk.Cut{}}
	others = slices.DeleteFunc(slices.Clone(others), func(other sdk.Plugin) bool { return other.Name == plugin.Name })
	return runBench(ctx, append(others, p.spy.wrap(plugin)), func(ctx context.Context, b *bench) error {
		p.bench = b
		if err := p.awaitApply(ctx, sdk.Entity{Kind: sdk.BrokerEntity, Name: fmt.Sprint(b.ID())}, 0); err != nil {
			return err
		}
		if err := p.fault(); err != nil {
			return err
		}
		expectations := 0
		for _, s := range steps {
			fmt.Fprintf(out, "> %.200s\n", human.Text(s.text))
			if err := p.step(ctx, s); err != nil {
				return fmt.Errorf("%s: %w", s.where, err)
			}
			if s.verb == "expect" {
				expectations++
			}
		}
		fmt.Fprintf(out, "\nok: %s ran %s without a failure, and met %s.\n", plugin.Name, human.Count(len(steps), "step"), human.Count(expectations, "expectation"))
		return nil
	})
}

var errNoTopic = errors.New("there is no topic: make one first, as in `topic orders`")

func (p *player) step(ctx context.Context, s step) error {
	v := verbs()[s.verb]
	if v.onTopic && p.current == nil {
		if p.refusal == "" {
			return errNoTopic
		}
		p.say("skipped, since its topic was refused")
		return nil
	}
	err := v.do(p, ctx, s.args)
	if fault := p.fault(); fault != nil {
		return fault
	}
	return err
}

// fault prints what the plugin has logged, and returns its failure.
func (p *player) fault() error {
	for _, line := range p.PluginLog(p.plugin.Name, p.lastLine) {
		p.say("log: %s %s", line.Level, line.Text)
		p.lastLine = line.Number
	}
	for _, status := range p.Plugins() {
		switch {
		case status.Plugin.Name != p.plugin.Name:
		case status.Err != nil:
			return fmt.Errorf("%s failed: %w", p.plugin.Name, status.Err)
		case status.Failures > 0:
			return fmt.Errorf("%s failed in %d of %d calls, and then recovered", p.plugin.Name, status.Failures, status.Calls)
		}
	}
	return nil
}

func (p *player) say(format string, args ...any) {
	fmt.Fprintf(p.out, "    %s\n", human.Text(fmt.Sprintf(format, args...)))
}
