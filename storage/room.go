package storage

import (
	"fmt"
	"sync/atomic"
	"time"
)

const (
	// The reserve is the smaller of these.
	reserveBytes = 32 << 20
	reserveShare = 20 // One part in so many of the disk.

	// The free space is looked up again after so many bytes were appended, or so much time has passed.
	roomBytes    = 16 << 20
	roomInterval = 100 * time.Millisecond
)

// room is what a folder last learnt about its disk's free space.
type room struct {
	allowance atomic.Int64 // Bytes that may be appended before the next look.
	lookedAt  atomic.Int64 // Unix nanoseconds.
	short     atomic.Pointer[error]
}

// Room returns an error that matches [ErrDiskFull] while the log's disk has less free space than a reserve of 32 MiB,
// or 5% if that is less. Refusing clients' writes on its word leaves room for checkpoints, metadata and cleanup.
// It is cheap enough to call before every append.
func (l *Log) Room() error {
	f, now := l.folder, l.store.now().UnixNano()
	since, short := time.Duration(now-f.room.lookedAt.Load()), f.room.short.Load()
	if since < 0 || since >= roomInterval || short == nil && f.room.allowance.Load() <= 0 {
		f.room.lookedAt.Store(now)
		short = f.measureRoom()
		f.noteRoom(short)
	}
	if short != nil {
		return *short
	}
	return nil
}

// noteRoom logs when the folder begins and ceases to refuse writes.
func (f *folder) noteRoom(short *error) {
	switch was := f.room.short.Swap(short); {
	case was == nil && short != nil:
		f.store.logger.Warn("a log folder refuses writes until it has room: free some space, delete records or lower retention",
			"folder", f.path, "error", *short)
	case was != nil && short == nil:
		f.store.logger.Info("a log folder has room again", "folder", f.path)
	}
}

func (f *folder) measureRoom() *error {
	total, free, err := f.store.fs.Space(f.path)
	if err != nil { // The write will tell.
		f.room.allowance.Store(roomBytes)
		return nil
	}
	reserve := min(reserveBytes, total/reserveShare)
	f.room.allowance.Store(min(free-reserve, roomBytes))
	if free >= reserve {
		return nil
	}
	err = fmt.Errorf("%w: %s has %d bytes free, and %d are kept in reserve", ErrDiskFull, f.path, free, reserve)
	return &err
}
