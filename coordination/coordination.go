// Package coordination is the contract between a broker and the store that holds its cluster's
// metadata. It is the small part of ZooKeeper that Kafka uses: a tree of versioned nodes, ephemeral
// and sequential nodes, watches, atomic commits, and a session that is told when it is in doubt.
//
// Every backend passes the suite in package coordinationtest.
package coordination

import (
	"context"
	"strconv"
	"time"
)

// A Backend opens sessions on one tree. It is safe for concurrent use.
type Backend interface {
	// Connect returns a new session, waiting for the store until ctx ends or the backend's own
	// timeout passes. ctx does not bound the life of the session.
	Connect(ctx context.Context) (Session, error)
	// Limits returns the bounds of one Commit. They never change.
	Limits() Limits
	// Close releases the backend. Close its sessions first.
	Close() error
}

// A SessionID names a session. It is never zero, and no two live sessions of a tree share one.
type SessionID int64

// A Node is one entry of the tree, as it was when it was read.
type Node struct {
	// Data belongs to the caller. It is nil if the node holds no bytes.
	Data []byte
	// Version is 0 at creation and rises by one with each Set. Children don't affect it.
	Version int32
	// Created and Modified are the revisions of the commits that made the node and last set it:
	// ZooKeeper's czxid and mzxid. A later commit has a higher revision, whichever nodes it
	// touches and whatever restarted in between. Revisions are positive, and may have gaps.
	Created, Modified int64
	// CreatedAt is wall-clock time, to the millisecond.
	CreatedAt time.Time
	// Owner is the session that an ephemeral node dies with, and zero for any other node.
	Owner SessionID
}

// A Session is one client's view of the tree. It is safe for concurrent use.
//
// Commits take effect in one order that all sessions agree on. A session sees its own commits and
// all that came before them, and never sees the tree go back; it may see other sessions' later
// commits with a delay. So make a write that depends on a read conditional on the version read.
//
// While the session is [InDoubt], calls wait for it to recover, to end, or for their context.
// Once it has [Ended] they fail with [ErrSessionEnded], and it never writes again.
//
// Paths obey [ValidatePath]. The root, "/", always exists; it can be read but not written.
type Session interface {
	// ID is the Owner of this session's ephemeral nodes.
	ID() SessionID
	// Get reads one node, or fails with [ErrNoNode].
	Get(ctx context.Context, path string) (Node, error)
	// Children returns the sorted names of a node's children, or fails with [ErrNoNode].
	Children(ctx context.Context, path string) ([]string, error)
	// Commit applies all of ops or none. Each operation sees the effect of those before it. It
	// returns one result for each, once they are as durable as the backend can make them, and keeps
	// no reference to their data. Concurrent commits are pipelined, in no promised order.
	//
	// The first operation that can't be applied is reported as an [*OpError]. A commit beyond the
	// backend's [Limits] fails with [ErrTooLarge]. After any error that is not [ErrUnknownOutcome],
	// nothing was applied.
	Commit(ctx context.Context, ops ...Op) ([]Result, error)
	// WatchNode calls notify after the node is created, set or deleted, until ctx or the session
	// ends. The node need not exist, nor its parent. Thousands of watches are cheap.
	//
	// A watch is level-triggered: notify means "read again". Calls may be merged or spurious, and
	// one may still come just after the watch ends. But if a read made after WatchNode returns
	// goes out of date, notify is called, and a read made from then on sees the change.
	//
	// notify runs on any goroutine, a committer's included. It must not block or use the session.
	WatchNode(ctx context.Context, path string, notify func()) error
	// WatchChildren is like WatchNode, for what Children returns.
	WatchChildren(ctx context.Context, path string, notify func()) error
	// State returns the current state, and a channel that is closed when it next changes. Ended is
	// final, so its channel never closes.
	State() (State, <-chan struct{})
	// Close ends the session. Its ephemeral nodes go at once if the store can be reached, and with
	// the session's timeout if not. Closing twice is harmless.
	Close() error
}

// State is what a session knows about its own standing.
type State int

const (
	// Connected means that the store was heard from lately.
	Connected State = iota
	// InDoubt means that the store can't be reached. The session may recover with its ephemeral
	// nodes and watches, or the store may have expired it already.
	InDoubt
	// Ended means that the session was closed, or expired, or was in doubt for so long that it
	// gave itself up. In the last case its ephemeral nodes may outlive it for a while.
	Ended
)

// String returns the state as it appears in logs.
func (s State) String() string {
	switch s {
	case Connected:
		return "connected"
	case InDoubt:
		return "in doubt"
	case Ended:
		return "ended"
	}
	return "state " + strconv.Itoa(int(s))
}
