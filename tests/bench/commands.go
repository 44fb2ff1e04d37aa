package main

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/klamm/klamm/internal/process"
)

// timeCommands times each command line from exec to exit. Every round has a new topic, so each command
// but the first meets one that was only just created.
func timeCommands(ctx context.Context, t *trial) error {
	steps := []struct{ work, line string }{
		{"Command: create a topic", "topics --create --topic %s"},
		{"Command: describe it", "topics --describe --topic %s"},
		{"Command: get its offsets", "get-offsets --topic %s"},
		{"Command: reset a group's offsets", "consumer-groups --reset-offsets --group %s --topic %[1]s --to-latest --execute"},
		{"Command: describe the group", "consumer-groups --describe --group %s"},
		{"Command: delete the topic", "topics --delete --topic %s"},
	}
	rounds := 1 + 4*t.rounds // The first makes __consumer_offsets, and is not counted.
	if t.onJVM {
		rounds = t.fewRounds()
	}
	for round := range rounds {
		for _, step := range steps {
			words := strings.Fields(fmt.Sprintf(step.line, fmt.Sprint("commands-", round)))
			began := time.Now()
			if _, err := process.Output(t.tool(ctx, words[0], append(words[1:], "--bootstrap-server", t.brokers[0].Addr)...)); err != nil {
				return err
			}
			if round > 0 || rounds == 1 {
				t.results.add(measure{work: step.work, unit: "ms until exit", bar: under(50)}, t.name, time.Since(began).Seconds()*1000)
			}
		}
	}
	return nil
}
