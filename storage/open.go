package storage

import (
	"cmp"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"path/filepath"
	"runtime"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/klamm/klamm/storage/internal/filepool"
	"github.com/klamm/klamm/storage/internal/index"
	"github.com/klamm/klamm/storage/vfs"
)

// maxFsyncs bounds the threads that wait for the disks at one time.
const maxFsyncs = 32

// Options configure a Store. Only Dirs is needed.
type Options struct {
	Dirs     []string
	FS       vfs.FS           // Nil is the operating system's.
	Now      func() time.Time // Nil is time.Now.
	Rand     io.Reader        // Nil is crypto/rand.
	Logger   *slog.Logger     // Nil logs nothing.
	Defaults LogConfig        // For the logs that Open finds, until they are configured.

	IndexCacheBytes int64 // 0 is 16 MiB.
	MaxOpenFiles    int   // Only files in use at the moment can exceed it; 0 is 4,096.
	RecoveryThreads int   // 0 is twice the number of CPUs.

	// OnDirOffline is called once for a folder that fails after Open has returned, on a goroutine of its own, for
	// which Close waits. Dirs shows the folders that failed earlier.
	OnDirOffline func(dir string, err error)
}

// Open makes and locks the folders, and recovers their logs. A folder that fails is left offline, unless all do.
// It is an error if a folder is locked or is another broker's, or if a log is in two folders.
func Open(options Options) (*Store, error) {
	s, err := newStore(options)
	if err != nil {
		return nil, err
	}
	if err := s.open(options); err != nil {
		return nil, errors.Join(err, s.release())
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.onOffline = options.OnDirOffline
	return s, nil
}

func newStore(o Options) (*Store, error) {
	if len(o.Dirs) == 0 {
		return nil, errors.New("there is no log folder: set log.dirs")
	}
	s := &Store{
		fs: o.FS, now: o.Now, random: cmp.Or(o.Rand, rand.Reader), logger: cmp.Or(o.Logger, slog.New(slog.DiscardHandler)),
		fsyncs: make(semaphore, maxFsyncs), changing: make(semaphore, 1), logs: map[TopicPartition]*Log{},
	}
	if s.fs == nil {
		s.fs = vfs.OS{}
	}
	if s.now == nil {
		s.now = time.Now
	}
	s.chores = chores{store: s, queued: map[*Log]bool{}, due: map[*Log]time.Time{}}
	s.files = filepool.New(s.fs, cmp.Or(max(o.MaxOpenFiles, 0), 4096))
	for _, dir := range o.Dirs {
		path := filepath.Clean(dir)
		if slices.ContainsFunc(s.folders, func(f *folder) bool { return f.path == path }) {
			return nil, fmt.Errorf("log.dirs names %s twice", path)
		}
		s.folders = append(s.folders, &folder{
			store: s, path: path, identity: Identity{BrokerID: -1}, leaving: map[TopicPartition]bool{},
			syncing: make(semaphore, 1), checkpointing: make(semaphore, 1),
		})
	}
	seed, err := s.unique()
	if err != nil {
		return nil, err
	}
	s.seed = binary.BigEndian.Uint64(seed[:])
	s.pages, err = index.NewCache(cmp.Or(max(o.IndexCacheBytes, 0), 16<<20))
	return s, err
}

func (s *Store) open(o Options) error {
	// The first look is before the lock, which makes a file. The second counts.
	for _, step := range []func(*folder) error{(*folder).readIdentity, (*folder).acquire, (*folder).readIdentity} {
		for _, f := range s.folders {
			if f.isOnline() {
				if err := step(f); err != nil {
					return err
				}
			}
		}
	}
	if err := s.identify(); err != nil {
		return err
	}
	if err := s.loadLogs(o); err != nil {
		return err
	}
	var failures []error
	for _, f := range s.folders {
		if f.unlisted = f.err() != nil; f.unlisted {
			failures = append(failures, f.err())
		}
	}
	if len(failures) == len(s.folders) {
		return errors.Join(failures...)
	}
	return nil
}

func (f *folder) acquire() error {
	err := makeDirs(f.store.fs, f.path)
	if err == nil {
		f.lock, err = f.store.fs.Lock(filepath.Join(f.path, lockFile))
	}
	if errors.Is(err, vfs.ErrLocked) {
		return fmt.Errorf("log folder %s is %w: stop that broker, or set log.dirs to another folder", f.path, vfs.ErrLocked)
	}
	return f.unlessOffline(f.failed(err))
}

// unlessOffline drops an error that only says that the folder has failed, since the others go on without it.
func (f *folder) unlessOffline(err error) error {
	if !f.isOnline() {
		return nil
	}
	return err
}

// foundLog is a log that is yet to be loaded.
type foundLog struct {
	*Log
	noted [checkpointKinds]Offset
	clean bool
}

func (s *Store) loadLogs(o Options) error {
	var found []foundLog
	err := s.eachOnline(func(f *folder) error {
		logs, err := f.find(o.Defaults)
		found = append(found, logs...)
		return f.unlessOffline(f.failed(err))
	})
	if err != nil {
		return err
	}
	homes := make(map[TopicPartition]string, len(found))
	for _, l := range found {
		if other, twice := homes[l.id]; twice {
			return fmt.Errorf("%s and %s are the same partition: move the wrong one out of log.dirs", other, l.path)
		}
		homes[l.id] = l.path
	}

	var loading errgroup.Group
	loading.SetLimit(cmp.Or(max(o.RecoveryThreads, 0), 2*runtime.GOMAXPROCS(0)))
	for _, l := range found {
		loading.Go(l.recover)
	}
	if err := loading.Wait(); err != nil {
		return err
	}
	// What recovery has cut must leave the checkpoints before new records take those offsets.
	return s.eachOnline(func(f *folder) error {
		err := errors.Join(f.checkpointIfAhead(), f.noteBoot())
		if errors.Is(err, ErrDiskFull) {
			return nil
		}
		return f.unlessOffline(err)
	})
}

// find lists the folder's logs, and withdraws the word that it was shut down cleanly.
func (f *folder) find(config LogConfig) ([]foundLog, error) {
	entries, err := f.store.fs.ReadDir(f.path)
	if err = errors.Join(err, f.readCheckpoints()); err != nil {
		return nil, err
	}
	boot, _ := vfs.ReadFile(f.store.fs, filepath.Join(f.path, bootFile)) // Without it, a power loss is assumed.
	f.sameBoot = len(boot) > 0 && string(boot) == f.store.fs.Boot()
	f.newEntries.Store(true) // A process that was killed may have left any name unsynced.
	var found []foundLog
	var deleted []string
	clean := false
	for _, entry := range entries {
		id, isLog := parseLogName(entry.Name())
		switch {
		case entry.Name() == cleanShutdownFile:
			clean = true
		case entry.Type().IsRegular():
		case isLog:
			l := foundLog{Log: f.store.newLog(f, id, config)}
			for kind, rows := range f.noted {
				l.noted[kind] = rows[id]
			}
			found = append(found, l)
		case isDeletedLog(entry.Name()):
			deleted = append(deleted, filepath.Join(f.path, entry.Name()))
		}
	}
	for i := range found {
		found[i].clean = clean
	}
	if err := f.store.remove(filepath.Join(f.path, cleanShutdownFile)); err != nil {
		return nil, err
	}
	for _, path := range deleted {
		f.purge(path)
	}
	return found, f.syncEntries()
}

// noteBoot lets the next start tell a killed process from a power loss. The note needs no sync, as it counts only
// while the machine stays up.
func (f *folder) noteBoot() error {
	if f.sameBoot {
		return nil
	}
	return f.failed(vfs.WriteFile(f.store.fs, filepath.Join(f.path, bootFile), []byte(f.store.fs.Boot())))
}

func (l foundLog) recover() error {
	f := l.folder
	if !f.isOnline() {
		return nil
	}
	if err := l.load(l.noted, l.clean); err != nil {
		l.close()
		return f.unlessOffline(f.failed(fmt.Errorf("recover %s: %w", l.path, err)))
	}
	l.store.add(l.Log)
	return nil
}
