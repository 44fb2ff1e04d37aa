// Bench runs Klamm and Apache Kafka in turn under one client, and prints what it measured as Markdown. Progress goes to
// standard error. It fails when a broker gives a wrong answer, and never because one is slow. docs/performance.md has the
// method.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"regexp"
	"slices"
	"syscall"
	"time"
)

// A plan is what the flags ask for.
type plan struct {
	selected  *regexp.Regexp
	only      string
	store     string
	chart     string
	rounds    int
	roundTime time.Duration
	maxWarmUp time.Duration
	quick     bool
	slow      bool
}

func main() {
	log.SetFlags(log.Ltime)
	p, err := parseFlags()
	if err == nil {
		ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
		err = p.run(ctx)
		stop()
	}
	if err != nil {
		log.Fatal(err)
	}
}

func parseFlags() (plan, error) {
	p := plan{selected: regexp.MustCompile("")}
	flag.Func("run", "run the scenarios whose names match this `regexp`:"+scenarioNames(), func(pattern string) (err error) {
		p.selected, err = regexp.Compile(pattern)
		return err
	})
	flag.StringVar(&p.only, "only", "", "measure one `broker`: klamm or kafka")
	flag.StringVar(&p.store, "store", "quorum", "the coordination `backend` of Klamm's three brokers: quorum or zookeeper")
	flag.StringVar(&p.chart, "chart", "", "draw the ratios into this SVG `file`")
	flag.IntVar(&p.rounds, "rounds", 5, "measured rounds of each load; starts and failures get three at most")
	flag.DurationVar(&p.roundTime, "time", 1500*time.Millisecond, "the length of a round")
	flag.DurationVar(&p.maxWarmUp, "warm", 90*time.Second, "the longest that a load may run to warm Kafka, for each broker")
	flag.BoolVar(&p.quick, "quick", false, "a smoke test: one short round of each small scenario, on Klamm unless -only says otherwise")
	flag.BoolVar(&p.slow, "slow", false, "fail over 10,000 partitions on Kafka too, which takes many minutes")
	flag.Parse()
	switch {
	case flag.NArg() > 0:
		return p, fmt.Errorf("unexpected argument %q: choose scenarios with -run", flag.Arg(0))
	case !slices.Contains([]string{"", "klamm", "kafka"}, p.only):
		return p, fmt.Errorf("-only is klamm or kafka, not %q", p.only)
	case p.store != "quorum" && p.store != "zookeeper":
		return p, fmt.Errorf("-store is quorum or zookeeper, not %q", p.store)
	case p.rounds < 1 || p.roundTime <= 0 || p.maxWarmUp <= 0:
		return p, errors.New("-rounds, -time and -warm must be above 0")
	}
	if p.quick {
		p.rounds, p.roundTime = 1, 200*time.Millisecond
		if p.only == "" {
			p.only = "klamm"
		}
	}
	return p, nil
}

// run prints what it could measure even if some scenario fails.
func (p plan) run(ctx context.Context) error {
	dir, err := os.MkdirTemp("", "klamm-bench-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	contenders, err := p.contenders(ctx, dir)
	if err != nil {
		return err
	}
	var tables []*table
	var failures []error
	for _, s := range suites() {
		results := &table{title: s.title}
		for _, c := range contenders {
			if scenarios := p.choose(s, c); len(scenarios) > 0 && ctx.Err() == nil {
				t := &trial{plan: p, contender: c, results: results}
				failures = append(failures, t.run(ctx, dir, s.size, scenarios))
			}
		}
		if len(results.rows) > 0 {
			tables = append(tables, results)
		}
	}
	err = errors.Join(append(failures, context.Cause(ctx))...)
	if len(tables) > 0 {
		fmt.Print(report(p, tables))
		if p.chart != "" {
			err = errors.Join(err, os.WriteFile(p.chart, chart(tables), 0o644))
		}
	} else if err == nil {
		return fmt.Errorf("nothing to run for %q: see -help", p.selected)
	}
	return err
}

func (p plan) choose(s suite, c contender) []scenario {
	return slices.DeleteFunc(slices.Clone(s.scenarios), func(s scenario) bool {
		return !p.selected.MatchString(s.name) || s.klammOnly && c.name != klamm || s.large && p.quick || s.slow && c.name == kafka && !p.slow
	})
}
