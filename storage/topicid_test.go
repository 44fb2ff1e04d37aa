package storage_test

import (
	"errors"
	"syscall"
	"testing"

	"github.com/klamm/klamm/internal/faultfs"
	"github.com/klamm/klamm/storage"
	"github.com/klamm/klamm/storage/vfs"
)

const (
	topicIDPath = logDir + "/partition.metadata"
	ordersText  = "version: 0\ntopic_id: AQIDAAAAAAAAAAAAAAAAAA"
)

// A later topic of the same name would take records without an id for its own.
func TestRecordsThatSurviveAPowerLossKeepTheirTopicID(t *testing.T) {
	f := newFixture(t, large).fill(3)
	torn := 0
	for range 200 {
		disk := f.disk.AfterPowerLoss()
		left, _ := vfs.ReadFile(disk, topicIDPath) // It may be gone, and then so are the records.
		after := f.on(disk)
		if after.Offsets().End == 0 {
			continue
		}
		if string(left) != ordersText {
			torn++
		}
		want(t, "the topic id", after.TopicID(), ordersID)
		want(t, "what Kafka would read", string(must(vfs.ReadFile(disk, topicIDPath))), ordersText)
	}
	want(t, "some records outlived their id's file", torn > 0, true)
}

func TestTopicIDOfALogThatWasEmptyAtAStopIsSyncedWithItsRecords(t *testing.T) {
	f := newFixture(t, large)
	check(t, f.store.Close())
	f = f.killed().fill(1)
	check(t, f.Sync())
	want(t, "what Kafka would read", string(must(vfs.ReadFile(f.disk.AfterWorstPowerLoss(), topicIDPath))), ordersText)
}

func TestTopicIDIsKnownWhileAFullDiskKeepsItsFileEmpty(t *testing.T) {
	disk := stopped(t)["clean"].AfterKill()
	check(t, vfs.WriteFile(disk, topicIDPath, nil))
	disk.Fail(faultfs.Write, topicIDPath, syscall.ENOSPC)
	f := openFixture(t, disk, small)
	want(t, "the topic id", f.TopicID(), ordersID)
	want(t, "the file", string(must(vfs.ReadFile(disk, topicIDPath))), "")
	f.wantBatches(0, evens(0, 50)...)
}

func TestOperatorMayChangeOrRemoveTheTopicID(t *testing.T) {
	other := storage.TopicID{9}
	for id, change := range map[storage.TopicID]func(*faultfs.Disk) error{
		other: func(disk *faultfs.Disk) error {
			return vfs.WriteFile(disk, topicIDPath, []byte("version: 0\ntopic_id: "+other.String()))
		},
		{}: func(disk *faultfs.Disk) error { return disk.Remove(topicIDPath) },
	} {
		disk := stopped(t)["clean"].AfterKill()
		check(t, change(disk))
		f := openFixture(t, disk, small)
		want(t, "the topic id", f.TopicID(), id)
		check(t, errors.Join(f.SetTopicID(other), f.store.Close()))
		wantAll(t, "the copies of the old id", names(t, disk, logDir, ordersID.String()))
	}
}

func TestTopicIDGivenToAnOldLogSurvivesAPowerLoss(t *testing.T) {
	f := newFixture(t, large).fill(1)
	check(t, errors.Join(f.store.Close(), f.disk.Remove(topicIDPath)))
	f = f.killed()
	check(t, f.SetTopicID(storage.TopicID{9}))
	want(t, "the topic id", f.on(f.disk.AfterWorstPowerLoss()).TopicID(), storage.TopicID{9})
}

func TestTopicIDThatCouldNotBeGivenLeavesNoSpare(t *testing.T) {
	f := newFixture(t, large)
	check(t, errors.Join(f.store.Close(), f.disk.Remove(topicIDPath)))
	f = f.killed()
	f.disk.Fail(faultfs.Write, topicIDPath, syscall.ENOSPC)
	wantError(t, f.SetTopicID(ordersID), storage.ErrDiskFull)
	want(t, "the topic id", f.killed().TopicID(), storage.TopicID{})
}
