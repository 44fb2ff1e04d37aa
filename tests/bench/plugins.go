package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/internal/process"
	"github.com/klamm/klamm/internal/realklamm"
	"github.com/klamm/klamm/internal/wasmtest"
	"github.com/klamm/klamm/tests/internal/guests"
)

// The scenarios here compare Klamm with itself, so each round runs all sides back to back and records their ratio.

// restartWith restarts the broker with just these plugins, and returns what it took to be ready.
func (t *trial) restartWith(ctx context.Context, wasm, processes []string) (round, error) {
	module, executable := filepath.Join(t.dir, "guest.wasm"), filepath.Join(t.dir, "guest")
	if _, err := os.Stat(module); err != nil {
		code, err := wasmtest.Build(ctx, guests.Program)
		if err = errors.Join(err, os.WriteFile(module, code, 0o644), wasmtest.BuildNative(ctx, guests.Program, executable)); err != nil {
			return round{}, err
		}
	}
	dir, err := os.MkdirTemp(t.dir, "plugins")
	if err != nil {
		return round{}, err
	}
	broker := t.brokers[0]
	if err := errors.Join(guests.Link(module, dir, wasm...), guests.Link(executable, dir, processes...),
		broker.Configure("plugin.dir="+dir), broker.Stop(ctx)); err != nil {
		return round{}, err
	}
	syscall.Sync()
	began := time.Now()
	if err := broker.Start(ctx); err != nil {
		return round{}, err
	}
	took := time.Since(began)
	cpu, err := t.cpu()
	if err != nil {
		return round{}, err
	}
	for _, name := range append(wasm, processes...) { // A broker starts without a plugin that fails to load.
		if _, err := t.command(ctx, "plugin", "list", name); err != nil {
			return round{}, err
		}
	}
	return round{elapsed: took, cpu: cpu}, nil
}

// command runs one of Klamm's commands against the broker.
func (t *trial) command(ctx context.Context, args ...string) ([]byte, error) {
	broker := t.brokers[0]
	out, err := process.Output(realklamm.Klamm(broker.Command[0]).Command(ctx, append(args, "--json", "--bootstrap-server", broker.Addr)...))
	return []byte(out), err
}

// startWithWASM times what one plugin adds to a start. Its module has all the shipped plugins, so it is larger than most.
func startWithWASM(ctx context.Context, t *trial) error {
	plugin := []string{"require-header"}
	first, err := t.restartWith(ctx, plugin, nil)
	if err != nil {
		return err
	}
	t.recordTime("Start with a new WASM plugin", "until ready", bar{}, first.elapsed)
	for range t.rounds {
		without, err := t.restartWith(ctx, nil, nil)
		if err != nil {
			return err
		}
		with, err := t.restartWith(ctx, plugin, nil)
		if err != nil {
			return err
		}
		t.recordTime("Start with a cached WASM plugin", "more than without", under(100), with.elapsed-without.elapsed)
		t.recordTime("Start with a cached WASM plugin", "more of CPU", bar{}, with.cpu-without.cpu)
	}
	return nil
}

// checkProduced measures a WASM check that tests one header of each record.
func checkProduced(ctx context.Context, t *trial) error {
	if _, err := t.restartWith(ctx, []string{"require-header"}, nil); err != nil {
		return err
	}
	headers := []kmsg.Header{{Key: guests.Header, Value: []byte("acme")}}
	for _, sync := range []struct{ way, value string }{{"no sync", t.syncOff}, {"defaults", t.syncOn}} {
		if err := t.setForAllBrokers(ctx, t.syncKey, sync.value); err != nil {
			return err
		}
		for _, records := range []int{1000, 16} {
			plain := producers{records: records, valueBytes: 1000, headers: headers, connections: 4, partitions: 4, inFlight: 5}
			work := fmt.Sprintf("Produce through a WASM check, %d records of 1 kB a batch: %s", records, sync.way)
			if err := t.compareChecked(ctx, work, plain); err != nil {
				return err
			}
		}
	}
	return nil
}

func (t *trial) compareChecked(ctx context.Context, work string, plain producers) error {
	checked := plain
	checked.configs = []string{"produce.checks=require-header"}
	var without round
	pair := func(ctx context.Context, t *trial) (_ round, err error) {
		if without, err = plain.produce(ctx, t); err != nil {
			return round{}, err
		}
		return checked.produce(ctx, t)
	}
	return t.repeat(ctx, pair, func(with round) {
		t.recordRound(work, goals{}, with)
		t.record(measure{work: work, unit: "CPU s/GiB without it"}, without.cpu.Seconds()/(float64(without.bytes)/(1<<30)))
		share := float64(with.bytes) / with.elapsed.Seconds() / (float64(without.bytes) / without.elapsed.Seconds())
		t.record(measure{work: work, unit: "% of plain throughput", moreIsBetter: true, bar: bar{atLeast: 70}}, 100*share)
	})
}

// compactInEachRuntime times one pass of the policy compact over 1 GiB: 5 million records of 500,000 keys.
func compactInEachRuntime(ctx context.Context, t *trial) error {
	if _, err := t.restartWith(ctx, []string{"compact-as-wasm"}, []string{"compact-as-process"}); err != nil {
		return err
	}
	// The cleaner is to leave each log to the command.
	if err := t.setForAllBrokers(ctx, "log.cleaner.backoff.ms", "3600000"); err != nil {
		return err
	}
	records, work := t.compactionJob()
	for range t.fewRounds() {
		var compiledIn time.Duration
		for _, runtime := range []struct{ way, policy string }{{"compiled in", "compact"}, {"as WASM", "compact-as-wasm"}, {"as a process", "compact-as-process"}} {
			took, cpu, err := t.timeCompaction(ctx, runtime.policy, records)
			if err != nil {
				return err
			}
			t.recordTime(work+", "+runtime.way, "for a pass", bar{}, took)
			t.recordTime(work+", "+runtime.way, "of the broker's CPU", bar{}, cpu)
			if compiledIn == 0 {
				compiledIn = took
			} else {
				t.record(measure{work: work + ", " + runtime.way, unit: "times the compiled-in time", bar: under(1.5)}, took.Seconds()/compiledIn.Seconds())
			}
		}
	}
	return nil
}

func (t *trial) timeCompaction(ctx context.Context, policy string, records int) (took, cpu time.Duration, _ error) {
	tp, err := t.createTopic(ctx, 1, "cleanup.policy="+policy)
	if err != nil {
		return 0, 0, err
	}
	outdated, err := tp.fillWithVersions(ctx, records)
	if err != nil {
		return 0, 0, err
	}
	syscall.Sync()
	var out []byte
	r, err := t.timed(func() (err error) {
		out, err = t.command(ctx, "cleanup", "run", "--roll", "--topic", tp.name)
		return err
	})
	if err != nil {
		return 0, 0, err
	}
	var job struct{ Removed struct{ Records int } }
	if err := json.Unmarshal(out, &job); err != nil || job.Removed.Records != outdated {
		return 0, 0, errors.Join(err, fmt.Errorf("%s removed other than the %d outdated records: %s", policy, outdated, out))
	}
	return r.elapsed, r.cpu, tp.remove(ctx)
}
