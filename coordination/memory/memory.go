// Package memory is a coordination backend that keeps nothing. Brokers in one process can share a
// tree, and tests can inflict on its sessions what a network inflicts on ZooKeeper's.
package memory

import (
	"context"

	"github.com/klamm/klamm/coordination"
	"github.com/klamm/klamm/coordination/internal/tree"
)

// A Tree is a [coordination.Backend]. Its sessions never time out by themselves. It has no
// goroutine or timer, so it works in a [testing/synctest] bubble.
//
// The methods that take a session do nothing if that session has ended.
type Tree struct{ tree *tree.Tree }

// New returns an empty tree.
func New() *Tree { return &Tree{tree: tree.New()} }

// Connect opens a session.
func (t *Tree) Connect(ctx context.Context) (coordination.Session, error) { return t.tree.Connect(ctx) }

// Limits returns the portable limits, so that what works here works on every backend.
func (t *Tree) Limits() coordination.Limits { return coordination.PortableLimits() }

// Close does nothing, since other brokers may still use the tree.
func (t *Tree) Close() error { return nil }

// Sessions returns the open sessions, oldest first.
func (t *Tree) Sessions() []coordination.SessionID { return t.tree.Sessions() }

// Expire ends a session and deletes its ephemeral nodes.
func (t *Tree) Expire(id coordination.SessionID) {
	t.tree.Alter(id, func(c *tree.Condition) { c.Expired = true })
}

// Disconnect puts a session in doubt: its calls and notifications wait until Reconnect.
func (t *Tree) Disconnect(id coordination.SessionID) {
	t.tree.Alter(id, func(c *tree.Condition) { c.Unreachable = true })
}

// Reconnect undoes Disconnect.
func (t *Tree) Reconnect(id coordination.SessionID) {
	t.tree.Alter(id, func(c *tree.Condition) { c.Unreachable = false })
}

// Freeze keeps all news from a session until Thaw: no watch fires and its State stands still, even
// if it is expired. Its calls work while it lives, and wait for Thaw once it has expired.
func (t *Tree) Freeze(id coordination.SessionID) {
	t.tree.Alter(id, func(c *tree.Condition) { c.Frozen = true })
}

// Thaw undoes Freeze, and tells the session what it missed.
func (t *Tree) Thaw(id coordination.SessionID) {
	t.tree.Alter(id, func(c *tree.Condition) { c.Frozen = false })
}

// LoseReply makes a session's next commit run as usual, but report
// [coordination.ErrUnknownOutcome].
func (t *Tree) LoseReply(id coordination.SessionID) {
	t.tree.Alter(id, func(c *tree.Condition) { c.LoseReply = true })
}
