// Command mysql is a consumer that keeps its offsets in MySQL or MariaDB, in the same transaction as its results.
// However it is killed, each record has its effect on the database exactly once.
//
// On any error it exits. Starting it again is all the recovery that it needs.
package main

import (
	"context"
	"database/sql"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"syscall"

	_ "github.com/go-sql-driver/mysql"
	"github.com/twmb/franz-go/pkg/kgo"
)

func main() {
	var (
		broker   = flag.String("bootstrap-server", "localhost:9092", "a broker's `host:port`")
		dsn      = flag.String("database", "root@tcp(localhost:3306)/shop", "the database, as user:password@tcp(host:port)/name")
		topic    = flag.String("topic", "orders", "the topic to read")
		group    = flag.String("group", "ledger", "the group, which shares out the partitions and stores nothing")
		instance = flag.String("instance", "1", "a name of this consumer's own, by which it takes its place again after a crash")
	)
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, *dsn, *group, kgo.SeedBrokers(*broker), kgo.ConsumeTopics(*topic), kgo.InstanceID(*instance))
	if stop(); !errors.Is(err, context.Canceled) {
		log.Fatal(err)
	}
}

func run(ctx context.Context, dsn, group string, options ...kgo.Opt) error {
	db, err := sql.Open("mysql", dsn)
	if err != nil {
		return err
	}
	defer db.Close()
	l := ledger{db, group}
	if err := l.createTables(ctx); err != nil {
		return fmt.Errorf("create the tables: %w", err)
	}
	client, err := kgo.NewClient(append(options,
		kgo.ConsumerGroup(group), kgo.DisableAutoCommit(), kgo.AdjustFetchOffsetsFn(l.resume),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()),
	)...)
	if err != nil {
		return err
	}
	defer client.Close()
	for {
		fetches := client.PollRecords(ctx, 100)
		if err := fetches.Err(); err != nil {
			return err
		}
		if err := l.store(ctx, fetches.Records()); err != nil {
			return fmt.Errorf("store the results: %w", err)
		}
	}
}
