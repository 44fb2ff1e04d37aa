package faultfs_test

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"syscall"
	"testing"

	"github.com/klamm/klamm/internal/faultfs"
	"github.com/klamm/klamm/storage/vfs"
)

func check(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

func TestDiskAnswersAsTheOperatingSystemDoes(t *testing.T) {
	for dir, fsys := range map[string]vfs.FS{"": faultfs.NewDisk(1), t.TempDir(): vfs.OS{}} {
		check(t, fsys.Mkdir(dir+"/d"), vfs.WriteFile(fsys, dir+"/d/a", []byte("longer")), vfs.WriteFile(fsys, dir+"/d/a", []byte("new")))
		check(t, fsys.Rename(dir+"/d/a", dir+"/d/b"), fsys.SyncDir(dir+"/d"))
		data, err := vfs.ReadFile(fsys, dir+"/d/b")
		if err != nil || string(data) != "new" {
			t.Errorf("%T read %q, %v", fsys, data, err)
		}
		lock, err := fsys.Lock(dir + "/d/lock")
		check(t, err)
		_, lockErr := fsys.Lock(dir + "/d/lock")
		for err, want := range map[error]error{
			lockErr: vfs.ErrLocked, fsys.Mkdir(dir + "/d"): fs.ErrExist,
			fsys.Remove(dir + "/d/a"): fs.ErrNotExist, fsys.Remove(dir + "/d"): syscall.ENOTEMPTY,
		} {
			if !errors.Is(err, want) {
				t.Errorf("%T gave %v, want %v", fsys, err, want)
			}
		}
		check(t, lock.Close(), fsys.RemoveAll(dir+"/d"), fsys.RemoveAll(dir+"/d"))
	}
}

func TestPowerLossKeepsWhatWasSyncedAndAnyOfTheRest(t *testing.T) {
	synced, unsynced := bytes.Repeat([]byte("s"), 700), bytes.Repeat([]byte("u"), 3000)
	disk := faultfs.NewDisk(1)
	check(t, vfs.WriteFile(disk, "f", synced), vfs.SyncFile(disk, "f"), disk.SyncDir("/"))
	f, err := disk.OpenFile("f", os.O_RDWR)
	check(t, err)
	_, err = f.WriteAt(unsynced, int64(len(synced)))
	check(t, err, vfs.WriteFile(disk, "g", nil))

	seen := map[string]bool{}
	for range 200 {
		after := disk.AfterPowerLoss()
		data, err := vfs.ReadFile(after, "f")
		rest, kept := bytes.CutPrefix(data, synced)
		if err != nil || !kept {
			t.Fatalf("synced bytes were lost: %v", err)
		}
		_, err = after.Stat("g")
		for outcome, is := range map[string]bool{
			"nothing": len(rest) == 0, "all": bytes.Equal(rest, unsynced), "a part": len(rest) > 0 && len(rest) < len(unsynced),
			"a hole": bytes.Contains(rest, []byte("\x00u")), "a name lost": err != nil, "a name kept": err == nil,
		} {
			if is {
				seen[outcome] = true
			}
		}
	}
	if len(seen) != 6 {
		t.Errorf("the only outcomes were %v", seen)
	}
	if data, _ := vfs.ReadFile(disk.AfterKill().AfterWorstPowerLoss(), "f"); !bytes.Equal(data, synced) {
		t.Errorf("a kill made %d bytes durable", len(data))
	}
}
