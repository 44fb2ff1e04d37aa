package storage

import (
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/klamm/klamm/storage/vfs"
)

const topicIDPrefix = "version: 0\ntopic_id: "

// TopicID returns the id of the log's topic. It is zero for a log from an old Kafka, and may be for a log that
// a power loss has left empty.
func (l *Log) TopicID() TopicID {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.topicID
}

// SetTopicID gives an id to a log that has none. No record that is appended later survives a power loss without it.
func (l *Log) SetTopicID(id TopicID) error {
	if err := l.lock(); err != nil {
		return err
	}
	defer l.mu.Unlock()
	switch {
	case id == l.topicID:
		return nil
	case !l.topicID.IsZero():
		return fmt.Errorf("%s has the topic id %s, and can't be given %s", l.path, l.topicID, id)
	}
	if err := vfs.WriteFile(l.store.fs, l.spareIDPath(id), nil); err != nil {
		return l.folder.failed(err)
	}
	if err := l.writeTopicID(id); err != nil {
		return l.folder.failed(errors.Join(err, l.store.remove(l.spareIDPath(id))))
	}
	// Names reach the disk in order, so the spare needs no sync if it is older than every segment.
	if len(l.segments) > 0 {
		if err := l.syncEntries(); err != nil {
			return err
		}
	}
	l.topicID = id
	return nil
}

// spareIDPath names an empty file that repeats the id, since a power loss can tear partition.metadata and leave records.
func (l *Log) spareIDPath(id TopicID) string { return filepath.Join(l.path, spareIDPrefix+id.String()) }

func (l *Log) writeTopicID(id TopicID) error {
	l.newTopicID, l.newEntries = true, true
	return vfs.WriteFile(l.store.fs, filepath.Join(l.path, topicIDFile), []byte(topicIDPrefix+id.String()))
}

// loadTopicID reads partition.metadata, and mends it from the spare id, which is zero if there is none.
// If an operator has changed or removed the file, it is the spare that goes.
func (l *Log) loadTopicID(spare TopicID) error {
	path := filepath.Join(l.path, topicIDFile)
	data, err := vfs.ReadFile(l.store.fs, path)
	if err == nil {
		l.topicID, err = decodeTopicID(data)
		if err != nil {
			return l.mendTopicID(path, spare, len(data) == 0)
		}
	} else if !isMissing(err) {
		return err
	}
	if spare.IsZero() || spare == l.topicID {
		return nil
	}
	return l.store.remove(l.spareIDPath(spare))
}

func (l *Log) mendTopicID(path string, spare TopicID, empty bool) error {
	if spare.IsZero() {
		if !empty {
			l.store.logger.Warn("a log's topic id is unreadable and is ignored", "file", path)
		}
		return nil
	}
	l.store.logger.Warn("a log's topic id is unreadable and is rebuilt", "file", path)
	l.topicID = spare
	if err := l.writeTopicID(spare); !isFull(err) { // The next start tries again.
		return err
	}
	return nil
}

func decodeTopicID(data []byte) (TopicID, error) {
	text := strings.TrimSpace(strings.ReplaceAll(string(data), "\r", ""))
	return ParseTopicID(strings.TrimPrefix(text, topicIDPrefix))
}
