// Command commits shows what each way to commit offsets repeats or loses in a crash.
//
// For each way, it starts a consumer that is killed after record 5 of 0 to 9, writes record 10, and starts the
// consumer again. It works in a topic and a group of its own, and deletes the topic.
package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"text/tabwriter"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"
)

const crashAt, last = 5, 10

var (
	broker = flag.String("bootstrap-server", "localhost:9092", "a broker's `host:port`")
	// The program starts itself with these.
	wayIndex = flag.Int("way", -1, "be the consumer with this number")
	name     = flag.String("name", "", "the consumer's topic and group")
	dieAfter = flag.Int64("die-after", 0, "the offset after whose work the consumer is killed")
)

func main() {
	flag.Parse()
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	run := compare
	if *wayIndex >= 0 {
		run = consume
	}
	err := run(ctx)
	if cancel(); err != nil {
		log.Fatal(err)
	}
}

func compare(ctx context.Context) error {
	client, err := kgo.NewClient(kgo.SeedBrokers(*broker), kgo.MetadataMinAge(autoInterval))
	if err != nil {
		return err
	}
	defer client.Close()
	var trials errgroup.Group
	rows := make([]string, len(ways()))
	for i := range rows {
		trials.Go(func() (err error) {
			rows[i], err = try(ctx, client, i)
			return err
		})
	}
	if err := trials.Wait(); err != nil {
		return err
	}
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 3, ' ', 0)
	fmt.Fprintf(table, "WAY\tDONE TWICE\tNEVER DONE\n%s\n", strings.Join(rows, "\n"))
	return table.Flush()
}

// try returns a way's row of the table.
func try(ctx context.Context, client *kgo.Client, way int) (string, error) {
	admin, topic := kadm.NewClient(client), "commits-"+rand.Text()
	if _, err := admin.CreateTopic(ctx, 1, -1, nil, topic); err != nil {
		return "", err
	}
	defer admin.DeleteTopic(ctx, topic) //nolint:errcheck // It is only tidiness.

	var done []string
	for _, life := range []struct{ written, dieAfter int }{{last, crashAt}, {1, last}} {
		records := make([]*kgo.Record, life.written)
		for i := range records {
			records[i] = &kgo.Record{Topic: topic}
		}
		if err := client.ProduceSync(ctx, records...).FirstErr(); err != nil {
			return "", err
		}
		consumer := exec.CommandContext(ctx, os.Args[0], "-bootstrap-server", *broker,
			"-way", fmt.Sprint(way), "-name", topic, "-die-after", fmt.Sprint(life.dieAfter))
		consumer.Stderr = os.Stderr
		out, err := consumer.Output()
		if done = append(done, strings.Fields(string(out))...); !strings.HasSuffix(string(out), fmt.Sprintln(life.dieAfter)) {
			return "", fmt.Errorf("the consumer ended early: %w", err)
		}
	}

	var twice, never []string
	for offset := range last {
		text := fmt.Sprint(offset)
		if i := slices.Index(done, text); i < 0 {
			never = append(never, text)
		} else if slices.Contains(done[i+1:], text) {
			twice = append(twice, text)
		}
	}
	return fmt.Sprintf("%s\t%s\t%s", ways()[way].name, cmp.Or(strings.Join(twice, " "), "-"), cmp.Or(strings.Join(never, " "), "-")), nil
}

// consume prints the offset of each record that it has worked on.
func consume(ctx context.Context) error {
	way := ways()[*wayIndex]
	// With an instance id, the second life takes the first's place without waiting for its session to end.
	client, err := kgo.NewClient(way.commits, kgo.SeedBrokers(*broker), kgo.ConsumeTopics(*name), kgo.ConsumerGroup(*name), kgo.InstanceID(*name))
	if err != nil {
		return err
	}
	defer client.Close()
	return way.consume(ctx, client, func(r *kgo.Record) {
		// The last work before the crash is slow: it lasts until the timer has committed all that it may.
		for r.Offset == crashAt && client.CommittedOffsets()[*name][0].Offset < way.timerReaches && ctx.Err() == nil {
			time.Sleep(autoInterval)
		}
		if fmt.Println(r.Offset); r.Offset == *dieAfter {
			_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
			select {}
		}
	})
}
