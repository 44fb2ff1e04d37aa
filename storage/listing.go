package storage

import (
	"errors"
	"path/filepath"
	"slices"
	"strings"
)

// list finishes or undoes what was interrupted, and learns the log's files.
func (l *Log) list() error {
	entries, err := l.store.fs.ReadDir(l.path)
	if err != nil {
		return err
	}
	var files []segmentFile
	var staged, cutting bool
	var spareID TopicID
	for _, entry := range entries {
		cutting = cutting || entry.Name() == cuttingFile
		if text, ok := strings.CutPrefix(entry.Name(), spareIDPrefix); ok {
			if id, err := ParseTopicID(text); err == nil {
				spareID = id
			}
		}
		file, ok := parseSegmentFile(entry.Name())
		if !ok {
			continue
		}
		files = append(files, file)
		staged = staged || file.stage == cleanedStage || file.stage == swapStage || file.stage == deletedStage
		if file.suffix == logSuffix && file.stage == "" {
			info, err := entry.Info()
			if err != nil {
				return err
			}
			seg := l.store.newSegment(stem(l.path, file.base), file.base)
			seg.size, seg.modified, seg.described = info.Size(), info.ModTime(), false
			l.segments = append(l.segments, seg)
		}
	}
	if staged {
		l.segments = nil
		if err := l.finishSwaps(files); err != nil {
			return err
		}
		return l.list()
	}
	if cutting {
		if err := l.finishCut(); err != nil {
			return err
		}
	}
	for i := 1; i < len(l.segments); i++ {
		l.segments[i-1].end = l.segments[i].base
	}
	return errors.Join(l.listCompanions(files), l.loadTopicID(spareID))
}

// listCompanions notes the files other than the .log files, and removes those whose segment is gone.
func (l *Log) listCompanions(files []segmentFile) error {
	for _, file := range files {
		var seg *segment
		if len(l.segments) > 0 {
			seg = l.segments[l.holding(file.base)]
		}
		switch {
		case file.stage != "":
		case file.suffix == snapshotSuffix:
			l.snapshots = append(l.snapshots, file.base)
		case !slices.Contains([]string{indexSuffix, timeIndexSuffix, txnIndexSuffix, unsyncedSuffix}, file.suffix):
		case seg == nil || seg.base != file.base:
			if err := l.removeFile(file); err != nil {
				return err
			}
		case file.suffix == txnIndexSuffix:
			seg.hasAborts = true
		case file.suffix == unsyncedSuffix:
			seg.marked = true
		}
	}
	return nil
}

// finishCut syncs what a killed process had removed.
func (l *Log) finishCut() error {
	if len(l.segments) > 0 {
		if err := l.folder.sync(l.active().file.Sync); err != nil {
			return err
		}
	}
	if err := l.syncEntries(); err != nil {
		return err
	}
	return l.store.remove(filepath.Join(l.path, cuttingFile))
}
