package main

import (
	"context"
	"database/sql"
	"errors"

	"github.com/twmb/franz-go/pkg/kgo"
)

// A ledger is the database: the results, and how far they go.
type ledger struct {
	db    *sql.DB
	group string
}

func (l ledger) createTables(ctx context.Context) error {
	_, offsets := l.db.ExecContext(ctx, `CREATE TABLE IF NOT EXISTS offsets (
		grp VARBINARY(255), topic VARBINARY(249), part INT, next BIGINT NOT NULL, PRIMARY KEY (grp, topic, part)) ENGINE=InnoDB`)
	// No key of this table would stop a record from being stored twice.
	_, results := l.db.ExecContext(ctx, `CREATE TABLE IF NOT EXISTS results (id SERIAL, value LONGBLOB) ENGINE=InnoDB`)
	return errors.Join(offsets, results)
}

// resume starts each partition that the group hands over where the database says.
func (l ledger) resume(ctx context.Context, assigned map[string]map[int32]kgo.Offset) (map[string]map[int32]kgo.Offset, error) {
	for topic, partitions := range assigned {
		for partition := range partitions {
			var next int64
			_, err := l.db.ExecContext(ctx, `INSERT IGNORE INTO offsets VALUES (?, ?, ?, 0)`, l.group, topic, partition)
			if err == nil {
				err = l.db.QueryRowContext(ctx, `SELECT next FROM offsets WHERE grp = ? AND topic = ? AND part = ?`, l.group, topic, partition).Scan(&next)
			}
			if err != nil {
				return nil, err
			}
			partitions[partition] = kgo.NewOffset().At(next)
		}
	}
	return assigned, nil
}

// store writes the results and the offsets together, or neither.
func (l ledger) store(ctx context.Context, records []*kgo.Record) error {
	tx, err := l.db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer tx.Rollback() //nolint:errcheck // After a commit it does nothing.
	for _, r := range records {
		// A consumer that has lost the partition may not know yet. Of two that hold the same record, only one moves the offset.
		claim, err := tx.ExecContext(ctx, `UPDATE offsets SET next = ? WHERE grp = ? AND topic = ? AND part = ? AND next <= ?`,
			r.Offset+1, l.group, r.Topic, r.Partition, r.Offset)
		if err != nil {
			return err
		}
		moved, err := claim.RowsAffected()
		if err == nil && moved == 1 {
			_, err = tx.ExecContext(ctx, `INSERT INTO results (value) VALUES (?)`, r.Value)
		}
		if err != nil {
			return err
		}
	}
	return tx.Commit()
}
