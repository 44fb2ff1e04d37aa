package storage

import (
	"errors"
	"path/filepath"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/klamm/klamm/storage/vfs"
)

const (
	// bulkLogs is the number of unsettled logs from which two syncs of the whole file system beat several for each log.
	bulkLogs = 64
	// slightBytes is how much a start can read again in less time than it takes to write a settlement's four files.
	slightBytes = 16 << 10
)

// Close syncs every log, settles them so that the next Open reads next to nothing, and unlocks the folders. A full
// disk costs only that head start. Appends must have ended. Closing again does nothing.
func (s *Store) Close() error {
	s.changing.acquire()
	closed := s.closed
	s.closed = true
	s.changing.release()
	if closed {
		return nil
	}
	s.chores.stop()
	return errors.Join(s.eachOnline((*folder).shutDown), s.release())
}

// release frees what the store holds, and writes nothing.
func (s *Store) release() error {
	s.chores.stop()
	for _, l := range s.unsortedLogs() {
		l.close()
	}
	s.mu.Lock()
	s.onOffline = nil
	s.mu.Unlock()
	s.notifying.Wait()
	s.pages.Close()
	var errs []error
	for _, f := range s.folders {
		if f.lock != nil {
			if !f.isOnline() { // A failed fsync loses pages as a power loss does.
				_ = s.remove(filepath.Join(f.path, bootFile)) // If it stays, such pages are reported as damage.
			}
			errs = append(errs, f.lock.Close())
		}
	}
	return errors.Join(errs...)
}

func (f *folder) shutDown() error {
	logs, slight := f.triage()
	if err := f.syncInBulk(slight); err != nil {
		return err
	}
	err := f.settleInBulk(logs)
	if err == nil || errors.Is(err, ErrDiskFull) {
		err = inParallel(logs, (*Log).shutDown) // It finds nothing to do where the bulk has done it.
	}
	// Kafka takes this word to mean that every index and snapshot is up to date.
	if err = errors.Join(err, f.checkpointAll()); err == nil && len(slight) == 0 {
		const word = `{"version":0,"brokerEpoch":-1}`
		err = f.failed(vfs.WriteFile(f.store.fs, filepath.Join(f.path, cleanShutdownFile), []byte(word)))
		f.newEntries.Store(true)
		err = errors.Join(err, f.syncEntries())
	}
	if errors.Is(err, ErrDiskFull) && f.isOnline() {
		f.store.logger.Warn("the disk is full, so the next start has to recover the logs", "folder", f.path)
		return nil
	}
	return err
}

// triage sets apart the logs that aren't worth settling, if they are so many that it would hold up the stop.
func (f *folder) triage() (others, slight []*Log) {
	for _, l := range f.logs() {
		if l.isSlight() {
			slight = append(slight, l)
		} else {
			others = append(others, l)
		}
	}
	if len(slight) < bulkLogs {
		return append(others, slight...), nil
	}
	return others, slight
}

// isSlight reports whether all that is unsettled is a few batches at the log's end.
func (l *Log) isSlight() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	first := slices.IndexFunc(l.segments, func(seg *segment) bool { return seg.dirty || seg.marked || seg.snapshot != nil })
	return !l.closed && first == len(l.segments)-1 && l.unsettledBytes <= slightBytes
}

// syncInBulk syncs logs whose appends have ended, all at once if the system can sync a whole disk.
func (f *folder) syncInBulk(logs []*Log) error {
	if len(logs) == 0 {
		return nil
	}
	if err := f.syncAll(); errors.Is(err, errors.ErrUnsupported) {
		return inParallel(logs, (*Log).Sync)
	} else if err != nil {
		return err
	}
	for _, l := range logs {
		l.noteSynced(l.Offsets().End)
	}
	return nil
}

func (l *Log) shutDown() error {
	err := l.withUpkeep(func() error { return errors.Join(l.Sync(), l.settle(true)) })
	if errors.Is(err, ErrClosed) { // Its deletion has failed.
		return nil
	}
	return err
}

// inParallel does something for every item, even after a failure, and returns the first error.
func inParallel[T any](items []T, do func(T) error) error {
	var group errgroup.Group
	group.SetLimit(maxFsyncs)
	for _, item := range items {
		group.Go(func() error { return do(item) })
	}
	return group.Wait()
}

// settleInBulk takes all logs through the steps of a settlement together, if there are many and the system can sync
// a whole disk.
func (f *folder) settleInBulk(logs []*Log) error {
	unsettled := 0
	for _, l := range logs {
		if len(l.bases(func(seg *segment) bool { return seg.dirty })) > 0 {
			unsettled++
		}
	}
	if unsettled < bulkLogs {
		return nil
	}
	var settlements []*settlement
	for _, l := range logs {
		l.upkeep.acquire()
		defer l.upkeep.release()
		if s, _ := l.beginSettlement(true); s != nil { // A log that fails here fails again on its own.
			settlements = append(settlements, s)
		}
	}
	err := f.syncAll()
	if err == nil {
		err = inParallel(settlements, func(s *settlement) error {
			s.log.noteSynced(s.below)
			return s.writeSnapshots()
		})
		err = errors.Join(f.failed(err), f.syncAll())
	}
	if err == nil {
		return f.failed(inParallel(settlements, (*settlement).finish))
	}
	for _, s := range settlements {
		s.abandon()
	}
	if errors.Is(err, errors.ErrUnsupported) {
		return nil
	}
	return err
}

func (f *folder) syncAll() error {
	err := f.store.fs.SyncAll(f.path)
	if err == nil || errors.Is(err, errors.ErrUnsupported) || isOutOfDescriptors(err) {
		return err
	}
	return f.takeOffline(err)
}

// noteSynced stands in for syncBelow when the whole disk was synced.
func (l *Log) noteSynced(below Offset) {
	l.syncing.acquire()
	defer l.syncing.release()
	l.mu.Lock()
	defer l.mu.Unlock()
	l.synced = max(l.synced, below)
	l.publish()
}
