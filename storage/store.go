package storage

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/fnv"
	"io"
	"io/fs"
	"log/slog"
	"maps"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/klamm/klamm/storage/internal/filepool"
	"github.com/klamm/klamm/storage/internal/index"
	"github.com/klamm/klamm/storage/vfs"
)

// Store is a broker's log folders and the logs in them.
type Store struct {
	fs      vfs.FS
	now     func() time.Time
	random  io.Reader
	seed    uint64
	logger  *slog.Logger
	folders []*folder
	files   *filepool.Pool
	pages   *index.Cache
	fsyncs  semaphore
	chores  chores

	changing semaphore // For whoever makes or removes a log. It is taken before any other lock.
	closed   bool      // Belongs to changing.

	mu        sync.RWMutex // Taken last, and never held across I/O.
	logs      map[TopicPartition]*Log
	identity  Identity
	onOffline func(dir string, err error)
	notifying sync.WaitGroup
}

// Dir describes a log folder.
type Dir struct {
	Path                  string
	Err                   error // Matches ErrOffline; nil while the folder works.
	TotalBytes, FreeBytes int64 // -1 if unknown.
}

// Dirs describes the log folders, in the order of the options. What [Log.AdvanceStart] is removing counts as free.
func (s *Store) Dirs() []Dir {
	dirs := make([]Dir, len(s.folders))
	for i, f := range s.folders {
		dirs[i] = Dir{Path: f.path, Err: f.err(), TotalBytes: -1, FreeBytes: -1}
		if dirs[i].Err == nil {
			freeing := f.freeing.Load() // Read first, so that a file may count as free twice, but is never missed.
			if total, free, err := s.fs.Space(f.path); err == nil {
				dirs[i].TotalBytes, dirs[i].FreeBytes = total, min(free+freeing, total)
			}
		}
	}
	return dirs
}

// Log returns a log, or nil. A log whose folder has failed since Open is still there, and its Err says so.
func (s *Store) Log(id TopicPartition) *Log {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.logs[id]
}

// Logs returns all logs, in order.
func (s *Store) Logs() []*Log {
	logs := s.unsortedLogs()
	slices.SortFunc(logs, func(a, b *Log) int { return a.id.Compare(b.id) })
	return logs
}

func (s *Store) unsortedLogs() []*Log {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return slices.AppendSeq(make([]*Log, 0, len(s.logs)), maps.Values(s.logs))
}

func (f *folder) logs() []*Log {
	return slices.DeleteFunc(f.store.unsortedLogs(), func(l *Log) bool { return l.folder != f })
}

func (s *Store) add(l *Log) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.logs[l.id] = l
	l.folder.logCount++
	l.folder.moved.Store(true)
}

// Create makes an empty log in the online folder that has the fewest. It costs no fsync: the log survives a power
// loss once [Store.SyncDirs] has returned, or a Sync of its records. It fails with [ErrExists] if the log is there, and
// with [ErrOffline] if it may be in a folder that has failed.
func (s *Store) Create(id TopicPartition, topicID TopicID, config LogConfig) (*Log, error) {
	if s.Log(id) == nil {
		if err := s.unlisted(); err != nil {
			return nil, fmt.Errorf("create %s: it may exist already: %w", id, err)
		}
	}
	return s.CreateNew(id, topicID, config)
}

// CreateNew is like Create, for a partition that the caller knows has never been on this broker. So it works even
// if a folder had failed before its logs were known.
func (s *Store) CreateNew(id TopicPartition, topicID TopicID, config LogConfig) (*Log, error) {
	if !id.isLegal() || len(id.String()) > maxNameBytes {
		return nil, fmt.Errorf("create %q: that is not a legal partition", id)
	}
	s.changing.acquire()
	defer s.changing.release()
	l, err := s.create(id, topicID, config)
	if err != nil {
		return nil, fmt.Errorf("create %s: %w", id, err)
	}
	s.add(l)
	return l, nil
}

func (s *Store) create(id TopicPartition, topicID TopicID, config LogConfig) (*Log, error) {
	f, err := s.homeFor(id)
	if err != nil {
		return nil, err
	}
	for _, other := range s.folders {
		if other != f && other.leaving[id] { // If it came back there, the store would not open.
			if err := other.syncEntries(); err != nil {
				return nil, err
			}
		}
	}
	// The checkpoints may still speak of a log that had this name.
	if err := f.checkpointIfAbove(id, 0, recoveryPoints, watermarks, logStarts, cleanerOffsets); err != nil {
		return nil, err
	}
	l := s.newLog(f, id, config)
	if err := s.fs.Mkdir(l.path); errors.Is(err, fs.ErrExist) {
		return nil, fmt.Errorf("%w: %s is in the way; on a file system that ignores case it may be another topic's", ErrExists, l.path)
	} else if err != nil {
		return nil, f.failed(err)
	}
	f.newEntries.Store(true)
	var seg *segment
	if err = l.SetTopicID(topicID); err == nil {
		seg, err = l.createSegment(0)
	}
	if err != nil {
		return nil, errors.Join(err, s.fs.RemoveAll(l.path))
	}
	l.segments = []*segment{seg}
	return l, nil
}

func (s *Store) homeFor(id TopicPartition) (home *folder, err error) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if s.closed {
		return nil, ErrClosed
	}
	if l := s.logs[id]; l != nil {
		return nil, errors.Join(ErrExists, l.Err())
	}
	for _, f := range s.folders {
		if f.isOnline() && (home == nil || f.logCount < home.logCount) {
			home = f
		}
	}
	if home == nil {
		return nil, s.folders[0].err()
	}
	return home, nil
}

// unlisted returns the error of a folder whose logs aren't known, if there is one.
func (s *Store) unlisted() error {
	for _, f := range s.folders {
		if f.unlisted {
			return f.err()
		}
	}
	return nil
}

// SyncDirs makes all creations and deletions of logs so far durable, with at most one fsync for each folder.
func (s *Store) SyncDirs() error {
	s.changing.acquire()
	defer s.changing.release()
	return s.eachOnline(func(f *folder) error {
		err := f.syncEntries()
		if err == nil {
			clear(f.leaving)
		}
		return err
	})
}

// Delete closes a log and removes it, if it is there. The name is free at once, and the files go in the background.
// It is durable once [Store.SyncDirs] has returned. It fails with [ErrOffline] if the log may be in a folder that has failed.
func (s *Store) Delete(id TopicPartition) error { return s.retire(id, deleteEnding) }

// SetAside is like Delete, but keeps the files in a folder whose name ends in "-stray".
func (s *Store) SetAside(id TopicPartition) error { return s.retire(id, strayEnding) }

func (s *Store) retire(id TopicPartition, ending string) error {
	s.changing.acquire()
	defer s.changing.release()
	l := s.Log(id)
	switch {
	case s.closed:
		return ErrClosed
	case l == nil:
		return s.unlisted()
	case l.Err() != nil:
		return l.Err()
	}
	unique, err := s.unique()
	if err != nil {
		return err
	}
	l.close()
	f, path := l.folder, filepath.Join(l.folder.path, retiredName(id, unique, ending))
	if err := s.fs.Rename(l.path, path); err != nil {
		return f.failed(err)
	}
	f.newEntries.Store(true)
	f.leaving[id] = true
	s.mu.Lock()
	delete(s.logs, id)
	f.logCount--
	f.moved.Store(true)
	s.mu.Unlock()
	if ending == deleteEnding {
		f.purge(path)
	}
	return nil
}

// purge removes a deleted log's folder in the background. The rename is synced first, or a power loss could bring
// back the log without its files.
func (f *folder) purge(path string) {
	f.store.chores.do(func() {
		err := f.syncEntries()
		if err == nil {
			err = f.store.fs.RemoveAll(path)
		}
		if err != nil && !errors.Is(err, ErrOffline) {
			f.store.logger.Warn("a deleted log stays on disk until the next start", "folder", path, "error", err)
		}
	})
}

// ExpireProducers forgets the producers that have written nothing since a time and have no transaction open.
func (s *Store) ExpireProducers(before time.Time) {
	for _, l := range s.unsortedLogs() {
		l.mu.Lock()
		l.producers.expire(before)
		l.mu.Unlock()
	}
}

func (s *Store) eachOnline(do func(*folder) error) error {
	var errs []error
	for _, f := range s.folders {
		if f.isOnline() {
			errs = append(errs, do(f))
		}
	}
	return errors.Join(errs...)
}

func (s *Store) notifyOffline(dir string, err error) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if notify := s.onOffline; notify != nil {
		s.notifying.Go(func() { notify(dir, err) })
	}
}

// unique returns random bytes. The caller holds changing, or is Open.
func (s *Store) unique() (id [16]byte, err error) {
	if _, err := io.ReadFull(s.random, id[:]); err != nil {
		return id, fmt.Errorf("read random bytes: %w", err)
	}
	return id, nil
}

// scatter returns a number that looks random, and is the same for a segment all through one run.
func (s *Store) scatter(id TopicPartition, base Offset) uint64 {
	var numbers [20]byte
	binary.BigEndian.PutUint64(numbers[:], s.seed)
	binary.BigEndian.PutUint64(numbers[8:], uint64(base))
	binary.BigEndian.PutUint32(numbers[16:], uint32(id.Partition))
	hash := fnv.New64a()
	_, _ = hash.Write(numbers[:]) // A hash never fails.
	_, _ = hash.Write([]byte(id.Topic))
	return hash.Sum64()
}
