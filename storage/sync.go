package storage

import (
	"path/filepath"

	"github.com/klamm/klamm/storage/internal/filepool"
	"github.com/klamm/klamm/storage/vfs"
)

// Sync makes all that was appended before the call durable, and raises Offsets().Synced. Appends go on meanwhile.
// A call that waited for another, which covered its records, does no I/O. A failure takes the folder offline.
func (l *Log) Sync() error { return l.syncBelow(l.Offsets().End) }

func (l *Log) syncBelow(target Offset) error {
	l.syncing.acquire()
	defer l.syncing.release()
	if err := l.lock(); err != nil {
		return err
	}
	if l.synced >= min(target, l.active().end) {
		l.mu.Unlock()
		return nil
	}
	files, reached := make([]*filepool.File, 0, 2), l.synced
	for _, seg := range l.segments[l.holding(l.synced):] {
		if seg.base < target {
			files, reached = append(files, seg.file), seg.end
		}
	}
	entries, topicID := l.newEntries, l.newTopicID
	l.newEntries, l.newTopicID = false, false
	l.mu.Unlock()

	err := l.syncFiles(files, entries, topicID)

	l.mu.Lock()
	defer l.mu.Unlock()
	if err != nil { // The folder is offline, unless a file merely couldn't be opened.
		l.newEntries, l.newTopicID = l.newEntries || entries, l.newTopicID || topicID
		return err
	}
	l.synced = reached
	l.publish()
	return nil
}

func (l *Log) syncFiles(files []*filepool.File, entries, topicID bool) error {
	for _, file := range files {
		if err := l.folder.sync(file.Sync); err != nil {
			return err
		}
	}
	if topicID {
		if err := l.syncFile(filepath.Join(l.path, topicIDFile)); err != nil {
			return err
		}
	}
	if !entries {
		return nil
	}
	if err := l.syncEntries(); err != nil {
		return err
	}
	return l.folder.syncEntries()
}

func (l *Log) syncFile(path string) error {
	return l.folder.sync(func() error { return vfs.SyncFile(l.store.fs, path) })
}

// syncEntries makes the names in the log's folder durable.
func (l *Log) syncEntries() error {
	return l.folder.sync(func() error { return l.store.fs.SyncDir(l.path) })
}
