// Package embedded is the coordination backend of a standalone broker: a tree in memory, made
// durable in one bbolt file. Versions, sequence numbers and revisions survive a restart; sessions
// and their ephemeral nodes don't.
package embedded

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/klamm/klamm/coordination"
	"github.com/klamm/klamm/coordination/internal/tree"
)

// ErrLocked means that another process has the file open.
var ErrLocked = errors.New("another process is using it")

// maxOps is high, since each commit costs a sync.
const maxOps = 1024

type backend struct {
	store *store
	tree  *tree.Tree

	mu     sync.Mutex
	closed bool
}

// Open returns the tree kept in file, which it creates if need be and locks until Close. The folder
// must exist. A commit is on disk before it returns, and before any session sees it.
func Open(file string) (coordination.Backend, error) {
	s, t, err := openStore(file)
	if err != nil {
		return nil, fmt.Errorf("open metadata file %q: %w", file, err)
	}
	t.Limits.MaxOps = maxOps
	return &backend{store: s, tree: t}, nil
}

func (b *backend) Connect(ctx context.Context) (coordination.Session, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.closed {
		return nil, fmt.Errorf("metadata file %q is closed", b.store.file)
	}
	return b.tree.Connect(ctx)
}

func (b *backend) Limits() coordination.Limits { return b.tree.Limits }

func (b *backend) Close() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.closed = true
	for _, id := range b.tree.Sessions() {
		b.tree.Alter(id, func(c *tree.Condition) { c.Expired = true })
	}
	return b.store.db.Close()
}
