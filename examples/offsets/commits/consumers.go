package main

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// A way is one way to commit. Its consume calls work for each record, and runs until the process ends.
type way struct {
	name    string
	commits kgo.Opt
	consume func(ctx context.Context, client *kgo.Client, work func(*kgo.Record)) error
	// timerReaches is the offset that auto-commit comes to while the work stands at record 5.
	timerReaches int64
}

// autoInterval is auto.commit.interval.ms, cut short so that the example is quick.
const autoInterval = 100 * time.Millisecond

func ways() []way {
	auto, manual := kgo.AutoCommitInterval(autoInterval), kgo.DisableAutoCommit()
	return []way{
		{"auto-commit", auto, workInLoop, 4},
		{"auto-commit, work handed off", auto, handOff, 10},
		{"commit after the work", manual, commitAfter, 0},
		{"commit before the work", manual, commitBefore, 0},
		{"no commit", manual, workInLoop, 0},
	}
}

// poll returns the next few records. To poll again tells a client that auto-commits that those before are done.
func poll(ctx context.Context, client *kgo.Client) ([]*kgo.Record, error) {
	fetches := client.PollRecords(ctx, 4)
	return fetches.Records(), fetches.Err()
}

func workInLoop(ctx context.Context, client *kgo.Client, work func(*kgo.Record)) error {
	for {
		records, err := poll(ctx, client)
		if err != nil {
			return err
		}
		for _, r := range records {
			work(r)
		}
	}
}

// handOff polls again before the work is done, and so commits records that are still in the queue.
func handOff(ctx context.Context, client *kgo.Client, work func(*kgo.Record)) error {
	queue := make(chan *kgo.Record, 100)
	defer close(queue)
	go func() {
		for r := range queue {
			work(r)
		}
	}()
	return workInLoop(ctx, client, func(r *kgo.Record) { queue <- r })
}

func commitAfter(ctx context.Context, client *kgo.Client, work func(*kgo.Record)) error {
	for {
		records, err := poll(ctx, client)
		if err != nil {
			return err
		}
		for _, r := range records {
			work(r)
		}
		if err := client.CommitRecords(ctx, records...); err != nil {
			return err
		}
	}
}

func commitBefore(ctx context.Context, client *kgo.Client, work func(*kgo.Record)) error {
	for {
		records, err := poll(ctx, client)
		if err != nil {
			return err
		}
		if err := client.CommitRecords(ctx, records...); err != nil {
			return err
		}
		for _, r := range records {
			work(r)
		}
	}
}
