package storage

import (
	"errors"
	"path/filepath"

	"golang.org/x/sync/errgroup"

	"github.com/klamm/klamm/storage/vfs"
)

// bulkLogs is the number of unsettled logs from which two syncs of the whole file system beat several for each log.
const bulkLogs = 64

// Close syncs and settles every log, so that the next Open reads next to nothing, and unlocks the folders. A full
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
	logs := f.logs()
	err := f.settleInBulk(logs)
	if err == nil || errors.Is(err, ErrDiskFull) {
		err = inParallel(logs, (*Log).shutDown) // It finds nothing to do where the bulk has done it.
	}
	if err = errors.Join(err, f.checkpointAll()); err == nil {
		const word = `{"version":0,"brokerEpoch":-1}`
		err = f.failed(vfs.WriteFile(f.store.fs, filepath.Join(f.path, cleanShutdownFile), []byte(word)))
		f.newEntries.Store(true)
		err = errors.Join(err, f.syncEntries())
	}
	if errors.Is(err, ErrDiskFull) && f.isOnline() {
		f.store.logger.Warn("The disk is full, so the next start has to recover the logs", "folder", f.path)
		return nil
	}
	return err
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
			s.noteSynced()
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

// noteSynced stands in for syncLog when the whole disk was synced.
func (s *settlement) noteSynced() {
	l := s.log
	l.syncing.acquire()
	defer l.syncing.release()
	l.mu.Lock()
	defer l.mu.Unlock()
	l.synced = max(l.synced, s.below)
	l.publish()
}
