package embedded

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime/debug"
	"time"

	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"

	"github.com/klamm/klamm/coordination"
	"github.com/klamm/klamm/coordination/internal/tree"
)

const (
	// nodesBucket maps paths to records. Its sequence is the tree's revision, and its name carries
	// the version of the format.
	nodesBucket = "nodes.v1"
	// growthBytes replaces bbolt's 16 MiB, which is more than most trees ever hold.
	growthBytes = 1 << 20
)

// A store is a tree's journal. The tree's lock serialises its writes.
type store struct {
	file  string
	db    *bbolt.DB
	spare spare
	// broken is set once the file may hold a commit that the tree took back.
	broken error
}

func openStore(file string) (*store, *tree.Tree, error) {
	if _, err := os.Lstat(file); errors.Is(err, fs.ErrNotExist) {
		if err := createFile(file); err != nil {
			return nil, nil, err
		}
	}
	s := &store{file: file, spare: spare{file: file + ".spare"}}
	t, err := s.load()
	if err != nil {
		return nil, nil, err
	}
	return s, t, nil
}

// createFile makes the file appear whole or not at all, since bbolt can't open one whose first
// write was cut short. Of two processes that race here, one's file wins and both go on to lock it.
func createFile(file string) error {
	dir := filepath.Dir(file)
	draft, err := os.CreateTemp(dir, filepath.Base(file)+".*.tmp")
	if err != nil {
		return err
	}
	defer func() { _ = os.Remove(draft.Name()) }() // A leftover is harmless.
	if err := draft.Close(); err != nil {
		return err
	}
	db, err := bbolt.Open(draft.Name(), 0o600, nil)
	if err != nil {
		return err
	}
	if err := db.Close(); err != nil {
		return err
	}
	if err := os.Link(draft.Name(), file); err != nil && !errors.Is(err, fs.ErrExist) {
		// Some file systems have no hard links.
		if err := os.Rename(draft.Name(), file); err != nil {
			return err
		}
	}
	folder, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(folder.Sync(), folder.Close())
}

// load opens the file and reads all of it.
func (s *store) load() (t *tree.Tree, err error) {
	// bbolt answers damaged pages with a panic, and a file that was cut short with a memory fault.
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	var opened *os.File
	defer func() {
		if cause := recover(); cause != nil {
			err = damaged(fmt.Errorf("%v", cause))
		}
		switch {
		case err == nil:
		case s.db != nil:
			_ = s.db.Close() // Nothing was written.
		case opened != nil:
			_ = opened.Close()
		}
	}()
	s.db, err = bbolt.Open(s.file, 0o600, &bbolt.Options{
		Timeout: time.Nanosecond, // Try the lock once; zero would wait for ever.
		OpenFile: func(name string, flag int, mode fs.FileMode) (*os.File, error) {
			var err error
			opened, err = openWritten(name, flag, mode)
			return opened, err
		},
	})
	switch {
	case errors.Is(err, bolterrors.ErrTimeout):
		return nil, ErrLocked
	case errors.Is(err, bolterrors.ErrInvalid), errors.Is(err, bolterrors.ErrChecksum):
		return nil, damaged(err)
	case err != nil:
		return nil, err
	}
	s.db.AllocSize = growthBytes
	err = s.db.View(func(tx *bbolt.Tx) error {
		t, err = s.restore(tx)
		return err
	})
	return t, err
}

// openWritten refuses an empty file, which bbolt would quietly turn into an empty tree.
func openWritten(name string, flag int, mode fs.FileMode) (*os.File, error) {
	if info, err := os.Stat(name); err == nil && info.Size() == 0 {
		return nil, damaged(errors.New("it is empty"))
	}
	return os.OpenFile(name, flag, mode)
}

func (s *store) restore(tx *bbolt.Tx) (*tree.Tree, error) {
	bucket := tx.Bucket([]byte(nodesBucket))
	if bucket == nil {
		if name, _ := tx.Cursor().First(); name != nil {
			return nil, fmt.Errorf("it has the format %.50q, but this version of Klamm reads only %q", name, nodesBucket)
		}
		return tree.Restore(0, nil, s.write)
	}
	var kept []tree.Write
	err := bucket.ForEach(func(path, value []byte) error {
		record, err := decodeRecord(path, value)
		if err == nil {
			kept = append(kept, tree.Write{Path: string(path), Record: record})
		}
		return err
	})
	if err != nil {
		return nil, damaged(err)
	}
	t, err := tree.Restore(int64(bucket.Sequence()), kept, s.write)
	if err != nil {
		return nil, damaged(err)
	}
	return t, nil
}

func damaged(cause error) error {
	return fmt.Errorf("it is damaged (%w); restore it from a backup", cause)
}

// write is the tree's journal.
func (s *store) write(revision int64, writes []tree.Write) error {
	if s.broken != nil {
		return s.broken
	}
	update := func(tx *bbolt.Tx) error { return put(tx, revision, writes) }
	err := s.db.Update(update)
	if err != nil && s.isBefore(revision) && s.spare.spend() {
		err = s.db.Update(update)
	}
	if err == nil {
		s.spare.restore()
		return nil
	}
	err = fmt.Errorf("write metadata file %q: %w", s.file, err)
	if s.isBefore(revision) {
		return err // As on a full disk: nothing changed, and a later commit may succeed.
	}
	// The last sync failed, so only a restart can tell what the disk holds.
	s.broken = fmt.Errorf("check the disk and restart the broker, after an earlier failure to %w", err)
	return fmt.Errorf("%w: %w", coordination.ErrUnknownOutcome, err)
}

func put(tx *bbolt.Tx, revision int64, writes []tree.Write) error {
	bucket, err := tx.CreateBucketIfNotExists([]byte(nodesBucket))
	if err != nil {
		return err
	}
	for _, w := range writes {
		if path := []byte(w.Path); w.Record == nil {
			err = bucket.Delete(path)
		} else {
			err = bucket.Put(path, encodeRecord(path, w.Record))
		}
		if err != nil {
			return err
		}
	}
	return bucket.SetSequence(uint64(revision))
}

// isBefore reports whether the file is known not to have reached revision.
func (s *store) isBefore(revision int64) (before bool) {
	err := s.db.View(func(tx *bbolt.Tx) error {
		bucket := tx.Bucket([]byte(nodesBucket))
		before = bucket == nil || int64(bucket.Sequence()) < revision
		return nil
	})
	return err == nil && before
}
