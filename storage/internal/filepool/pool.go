// Package filepool opens files on demand and closes those that haven't been used lately, so that the number of
// descriptors doesn't grow with the number of segments.
package filepool

import (
	"container/list"
	"sync"

	"github.com/klamm/klamm/storage/vfs"
)

// Pool bounds the number of open files. Only pinned files can exceed the bound.
type Pool struct {
	fs    vfs.FS
	limit int

	mu   sync.Mutex // Taken after a File's lock, or before trying it.
	open list.List  // Of *File; the clock's hand is at the front.
}

// New returns a pool that keeps at most limit files open.
func New(fsys vfs.FS, limit int) *Pool { return &Pool{fs: fsys, limit: limit} }

// File returns a handle without touching the disk.
func (p *Pool) File(path string) *File { return &File{pool: p, path: path} }

// admit counts a file that was just opened, and makes room for it by the clock algorithm. The caller holds f.mu.
func (p *Pool) admit(f *File) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for steps := 2 * p.open.Len(); steps > 0 && p.open.Len() >= p.limit; steps-- {
		hand := p.open.Front()
		if hand.Value.(*File).evict() {
			p.open.Remove(hand)
		} else {
			p.open.MoveToBack(hand)
		}
	}
	f.slot = p.open.PushBack(f)
}

// forget stops counting a file. The caller holds f.mu.
func (p *Pool) forget(f *File) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.open.Remove(f.slot)
}
