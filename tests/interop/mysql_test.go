//go:build interop

package interop

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/go-sql-driver/mysql"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm/klamm/internal/process"
	"github.com/klamm/klamm/tests/internal/fixture"
)

// mariaDB starts a server with an empty database, and returns how to reach that.
func mariaDB(t *testing.T) (server *process.Server, db *sql.DB, dsn string) {
	dir := t.TempDir()
	addr, err := process.FreeAddr()
	fixture.Check(t, err)
	host, port, _ := net.SplitHostPort(addr)
	flags := []string{"--no-defaults", "--datadir=" + dir + "/data", "--innodb-log-file-size=8M", "--innodb-buffer-pool-size=16M"}
	if os.Geteuid() == 0 {
		flags = append(flags, "--user=root")
	}
	_, err = process.Output(process.Command(fixture.Context(t), "mariadb-install-db", flags...))
	fixture.Check(t, err)

	dsn = "root@tcp(" + addr + ")/test"
	fixture.Check(t, mysql.SetLogger(&mysql.NopLogger{}))
	db, err = sql.Open("mysql", dsn)
	fixture.Check(t, err)
	t.Cleanup(func() { _ = db.Close() })
	server = &process.Server{
		Name: "MariaDB", Addr: addr, Dir: dir, LogFile: filepath.Join(dir, "log"),
		Command: append(append([]string{"mariadbd"}, flags...), "--bind-address="+host, "--port="+port, "--socket=socket", "--skip-grant-tables"),
		Probe:   func(ctx context.Context, _ string) error { return db.PingContext(ctx) },
	}
	fixture.Start(t, server)
	return server, db, dsn
}

func TestOffsetsInMySQLLoseNothingAndRepeatNothing(t *testing.T) {
	t.Parallel()
	const perRound = 1500
	rounds, dir := 30, t.TempDir()
	if testing.Short() {
		rounds = 6
	}
	program := filepath.Join(dir, "consumer")
	_, err := process.Output(process.Command(fixture.Context(t), "go", "build", "-o", program, "../../examples/offsets/mysql"))
	fixture.Check(t, err)
	database, db, dsn := mariaDB(t)
	broker := fixture.Broker(t, "offsets.topic.num.partitions=1")
	fixture.CreateTopic(t, broker.Addr, "orders", 4, 1)
	producer := fixture.Client(t, broker.Addr, kgo.RecordPartitioner(kgo.RoundRobinPartitioner()))

	var consumers []*process.Server
	for _, name := range []string{"a", "b"} {
		c := &process.Server{Name: "consumer " + name, LogFile: filepath.Join(dir, name),
			Command: []string{program, "-bootstrap-server", broker.Addr, "-database", dsn, "-instance", name}}
		fixture.Own(t, c)
		consumers = append(consumers, c)
	}
	// awaitRows starts whichever consumer has ended, as a supervisor would.
	awaitRows := func(query string, want int) {
		fixture.Eventually(t, func() error {
			for _, c := range consumers {
				if !c.Running() {
					fixture.Check(t, c.Launch())
				}
			}
			var rows int
			if err := db.QueryRowContext(t.Context(), query).Scan(&rows); err != nil || rows < want {
				return errors.Join(err, fmt.Errorf("there are %d rows, want %d", rows, want))
			}
			return nil
		})
	}

	for round := range rounds {
		records := make([]*kgo.Record, perRound)
		for i := range records {
			records[i] = &kgo.Record{Topic: "orders", Value: []byte(strconv.Itoa(round*perRound + i))}
		}
		fixture.Produce(t, producer, records...)
		awaitRows("SELECT COUNT(*) FROM results", round*perRound+1) // They are at work on this round.
		if consumers[round%2].Kill(); round%5 == 4 {
			database.Kill()
			fixture.Check(t, database.Start(fixture.Context(t)))
		}
	}
	awaitRows("SELECT SUM(next) FROM offsets", rounds*perRound)
	var rows, distinct int
	fixture.Check(t, db.QueryRowContext(t.Context(), "SELECT COUNT(*), COUNT(DISTINCT value) FROM results").Scan(&rows, &distinct))
	if rows != rounds*perRound || distinct != rows {
		t.Errorf("%d records made %d rows, of which %d differ", rounds*perRound, rows, distinct)
	}
}
