package voter

import (
	"crypto/rand"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"go.etcd.io/etcd/client/pkg/v3/fileutil"
	"go.etcd.io/etcd/server/v3/storage/datadir"
	"go.etcd.io/etcd/server/v3/storage/wal"

	"github.com/klamm/klamm/plugins/backends/quorum/internal/link"
)

const (
	recordFile    = "voter.json"
	recordVersion = 1
)

// A record is what a voter knows beside etcd's own files.
type record struct {
	Version int   `json:"version"`
	Node    int32 `json:"node"`
	// Disk is random, and new whenever etcd's files are.
	Disk    uint64        `json:"disk,string"`
	Charter *link.Charter `json:"charter,omitempty"`
	// Started is written before etcd may vote or store anything.
	Started bool `json:"started"`
}

func (r record) blank() bool { return !r.Started && r.Charter == nil }

// A disk is a voter's folder, locked.
type disk struct {
	dir  string
	lock *fileutil.LockedFile
}

func openDisk(dir string, node int32) (d *disk, r record, err error) {
	d = &disk{dir: dir}
	if err = errors.Join(os.MkdirAll(filepath.Dir(dir), 0o750), os.MkdirAll(dir, 0o700)); err == nil {
		d.lock, err = fileutil.TryLockFile(filepath.Join(dir, "lock"), os.O_WRONLY|os.O_CREATE, 0o600)
	}
	if errors.Is(err, fileutil.ErrLocked) {
		err = errors.New("another process is using it")
	}
	if err == nil {
		if r, err = d.read(node); err != nil {
			_ = d.close()
		}
	}
	if err != nil {
		return nil, r, fmt.Errorf("open the voter's folder %s: %w", dir, err)
	}
	return d, r, nil
}

func (d *disk) read(node int32) (r record, _ error) {
	text, err := os.ReadFile(filepath.Join(d.dir, recordFile))
	missing, hasLog := errors.Is(err, os.ErrNotExist), wal.Exist(datadir.ToWALDir(d.dir))
	switch {
	case missing && !hasLog:
		return d.renew(node)
	case err != nil && !missing:
		return r, err
	case json.Unmarshal(text, &r) != nil || r.Version == 0:
		return r, fmt.Errorf("%s is missing or damaged; %s", recordFile, adviceToRejoin)
	case r.Version != recordVersion:
		return r, fmt.Errorf("%s has version %d, and needs a newer Klamm", recordFile, r.Version)
	case r.blank() && r.Node != node:
		return d.renew(node)
	case r.Node != node:
		return r, fmt.Errorf("it belongs to node %d, but node.id is %d: correct the setting, or metadata.log.dir", r.Node, node)
	case r.Started && !hasLog:
		return r, fmt.Errorf("etcd's log is missing; %s", adviceToRejoin)
	}
	return r, nil
}

const adviceToRejoin = "if most of the other voters are well, move the folder away, and this node joins them anew"

func (d *disk) renew(node int32) (record, error) {
	var random [8]byte
	_, _ = rand.Read(random[:]) // It never fails.
	r := record{Version: recordVersion, Node: node, Disk: binary.BigEndian.Uint64(random[:])}
	return r, d.write(r)
}

// write replaces the record durably.
func (d *disk) write(r record) error {
	path := filepath.Join(d.dir, recordFile)
	f, err := os.OpenFile(path+".tmp", os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	if err := errors.Join(json.NewEncoder(f).Encode(r), f.Sync(), f.Close()); err != nil {
		return err
	}
	if err := os.Rename(f.Name(), path); err != nil {
		return err
	}
	return errors.Join(syncDir(d.dir), syncDir(filepath.Dir(d.dir)))
}

func syncDir(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

// clear removes what an etcd that never started has left.
func (d *disk) clear() error { return os.RemoveAll(datadir.ToMemberDir(d.dir)) }

func (d *disk) close() error { return d.lock.Close() }
