package index_test

import (
	"encoding/binary"
	"errors"
	"testing"

	"github.com/klamm/klamm/internal/faultfs"
	"github.com/klamm/klamm/storage/internal/filepool"
	"github.com/klamm/klamm/storage/internal/index"
)

func TestSearchSeesBufferedStoredAndReplacedEntries(t *testing.T) {
	cache, err := index.NewCache(1 << 20)
	if err != nil {
		t.Fatal(err)
	}
	defer cache.Close()
	disk := faultfs.NewDisk(1)
	file := filepool.New(disk, 1).File("index")
	add := func(x *index.Index, from, below uint32) {
		for value := from; value < below; value++ {
			x.Add(binary.BigEndian.AppendUint32(nil, value))
			if err := x.Spill(); err != nil {
				t.Fatal(err)
			}
		}
	}
	wantBelow := func(x *index.Index, target uint32, want int) {
		t.Helper()
		_, count, err := x.Search(func(entry []byte) bool { return binary.BigEndian.Uint32(entry) < target })
		if err != nil || count != want {
			t.Fatalf("%d entries are below %d, want %d; %v", count, target, want, err)
		}
	}

	first := index.New(file, cache, 4)
	add(&first, 0, 700)
	snapshot := first
	add(&first, 700, 1000)
	if writes := disk.Counts().Writes; writes > 5 {
		t.Errorf("1,000 entries took %d writes", writes)
	}
	for target := range 1001 {
		wantBelow(&first, uint32(target), target)
		wantBelow(&snapshot, uint32(target), min(target, 700))
	}

	second := index.New(file, cache, 4)
	second.Adopt(first.Bytes())
	err = errors.Join(first.Flush(), second.KeepWhile(func(entry []byte) bool { return binary.BigEndian.Uint32(entry) < 300 }))
	if err != nil {
		t.Fatal(err)
	}
	add(&second, 5000, 5600)
	wantBelow(&second, 5000, 300)
	wantBelow(&second, 5100, 400)
}
