package faultfs

import (
	"errors"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
)

// ErrPowerCut is what every call returns once the power is cut.
var ErrPowerCut = errors.New("the disk has no power")

const unlimited = 1 << 40

// Op is a kind of call.
type Op string

// The kinds of calls.
const (
	Look  Op = "look"  // Opening an existing file, Stat, ReadDir and Space.
	Read  Op = "read"  // Of a file's content.
	Write Op = "write" // Any change to a file or folder.
	Sync  Op = "sync"  // Of a file, a folder or the disk.
)

type fault struct {
	op       Op
	pathPart string
	err      error
	released chan struct{} // Nil unless the call is to block.
}

// Fail makes calls of a kind fail with err if their path contains pathPart, until heal is called.
func (d *Disk) Fail(op Op, pathPart string, err error) (heal func()) {
	return d.add(&fault{op: op, pathPart: pathPart, err: err})
}

// Block makes calls of a kind wait if their path contains pathPart, until release is called.
func (d *Disk) Block(op Op, pathPart string) (release func()) {
	return d.add(&fault{op: op, pathPart: pathPart, released: make(chan struct{})})
}

func (d *Disk) add(f *fault) (remove func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.faults = append(slices.Clip(d.faults), f)
	return sync.OnceFunc(func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		d.faults = slices.DeleteFunc(slices.Clone(d.faults), func(other *fault) bool { return other == f })
		if f.released != nil {
			close(f.released)
		}
	})
}

func (d *Disk) inject(op Op, name string) error {
	d.mu.Lock()
	faults := d.faults
	d.mu.Unlock()
	for _, f := range faults {
		if f.op != op || !strings.Contains(name, f.pathPart) {
			continue
		}
		if f.released == nil {
			return f.err
		}
		<-f.released
	}
	return nil
}

// SetCapacity bounds the sum of the files' sizes. A write beyond it is cut short with ENOSPC. 0 lifts the bound.
func (d *Disk) SetCapacity(bytes int64) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.capacity = bytes; bytes == 0 {
		d.capacity = unlimited
	}
}

// CutAfter lets so many more writes and syncs through. The next one, and every call after it, fails.
func (d *Disk) CutAfter(writes int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.cutAt = d.counts.Writes + writes + 1
}

// Cut turns the power off now.
func (d *Disk) Cut() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.counts.Writes++
	d.cutAt = d.counts.Writes
}

// IsCut reports whether the power is off.
func (d *Disk) IsCut() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.isCut()
}

func (d *Disk) isCut() bool { return d.cutAt > 0 && d.counts.Writes >= d.cutAt }

func (d *Disk) count(op Op) error {
	switch op {
	case Sync:
		d.counts.Syncs++
		d.counts.Writes++
	case Write:
		d.counts.Writes++
	case Read:
		d.counts.Reads++
	case Look:
	}
	if d.isCut() {
		return ErrPowerCut
	}
	return nil
}

// AfterPowerLoss returns a disk with what was synced and a random share of the rest, within the rules that [vfs.FS]
// states. Like the other After methods it leaves d as it is, so what still runs on d can be closed in peace, and it
// carries over the capacity but no fault.
func (d *Disk) AfterPowerLoss() *Disk {
	return d.successor(d.boot+1, func() *node { return d.root.survivor(d.random) })
}

// AfterWorstPowerLoss returns a disk with only what was synced.
func (d *Disk) AfterWorstPowerLoss() *Disk {
	return d.successor(d.boot+1, func() *node { return d.root.survivor(nil) })
}

// AfterKill returns the disk as the next process finds it: unlocked, with everything written, and no more synced.
func (d *Disk) AfterKill() *Disk {
	return d.successor(d.boot, func() *node { return d.root.clone(map[*node]*node{}) })
}

func (d *Disk) successor(boot int, root func() *node) *Disk {
	d.mu.Lock()
	defer d.mu.Unlock()
	return &Disk{random: rand.New(rand.NewPCG(d.random.Uint64(), 0)), root: root(), boot: boot, capacity: d.capacity}
}
