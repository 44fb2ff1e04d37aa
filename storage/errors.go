package storage

import (
	"errors"
	"fmt"
)

// The causes that callers tell apart, with [errors.Is].
var (
	ErrOutOfRange = errors.New("offset is out of range")
	ErrDiskFull   = errors.New("disk is full")
	ErrOffline    = errors.New("log folder is offline")
	ErrDamaged    = errors.New("log is damaged") // The error is a *Damage.
	ErrClosed     = errors.New("log is closed")
	ErrExists     = errors.New("log exists")
	ErrTruncated  = errors.New("log was truncated meanwhile")

	ErrBatchOverSegment = errors.New("batch is larger than a segment")
	ErrBadBatch         = errors.New("batch is corrupt or out of order")

	ErrOutOfOrderSequence = errors.New("sequence number is out of order")
	ErrStaleProducerEpoch = errors.New("producer epoch is stale")
	ErrInvalidTxnState    = errors.New("producer has an open transaction")
	ErrCoordinatorFenced  = errors.New("transaction coordinator is fenced")
)

// Damage is a stretch of a segment file that holds no valid batch. As an error it matches [ErrDamaged].
type Damage struct { //nolint:errname // It is a report first, which Log.Damage lists.
	File            string
	Position, Bytes int64
	From, Below     Offset // The records that can't be read have offsets in [From, Below).
}

func (d *Damage) Error() string {
	return fmt.Sprintf("%s is damaged in the %d bytes at position %d: offsets %d to %d can't be read",
		d.File, d.Bytes, d.Position, d.From, d.Below-1)
}

// Unwrap returns [ErrDamaged].
func (d *Damage) Unwrap() error { return ErrDamaged }

var errKRaft = errors.New("the folder was formatted for KRaft, whose metadata Klamm can't read, and is left untouched: " +
	"set log.dirs to another folder")
