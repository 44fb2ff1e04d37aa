package coordination

import (
	"errors"
	"fmt"
)

// Backends wrap these errors, so test for them with [errors.Is].
var (
	ErrNoNode     = errors.New("no such node")
	ErrNodeExists = errors.New("node exists")
	ErrBadVersion = errors.New("node has another version")
	ErrNotEmpty   = errors.New("node has children")
	ErrTooLarge   = errors.New("commit is too large")
	// ErrInvalid is a request that can never succeed, such as one with a malformed path or for a
	// child of an ephemeral node.
	ErrInvalid = errors.New("invalid request")
	// ErrUnknownOutcome means that a commit was sent and no reply came: it may have applied, and it
	// may yet. Retry only what is conditional, and expect the retry to collide with the first try.
	// It wraps the cause too, which may be the context's error or ErrSessionEnded.
	ErrUnknownOutcome = errors.New("outcome of the commit is unknown")
	ErrSessionEnded   = errors.New("coordination session has ended")
	// ErrDenied means that the store refused the session's credentials, or its access to a node.
	ErrDenied = errors.New("access denied")
)

// An OpError names the operation that failed a commit. Index tells a failed guard from a failed
// write, which report the same errors.
type OpError struct {
	Index int
	Path  string
	Err   error
}

func (e *OpError) Error() string {
	return fmt.Sprintf("operation %d on %q: %v", e.Index, e.Path, e.Err)
}

// Unwrap returns Err.
func (e *OpError) Unwrap() error { return e.Err }
