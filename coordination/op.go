package coordination

import (
	"fmt"
	"strconv"
)

// AnyVersion makes Set, Delete and Check accept a node at whatever version it has.
const AnyVersion = -1

// OpKind says what an [Op] does.
type OpKind int

// The kinds of operation. Each has a constructor that describes it.
const (
	OpCreate OpKind = iota + 1
	OpCreateEphemeral
	OpCreateSequential
	OpSet
	OpDelete
	OpCheck
)

// String returns the kind as it appears in errors.
func (k OpKind) String() string {
	switch k {
	case OpCreate:
		return "create"
	case OpCreateEphemeral:
		return "create ephemeral"
	case OpCreateSequential:
		return "create sequential"
	case OpSet:
		return "set"
	case OpDelete:
		return "delete"
	case OpCheck:
		return "check"
	}
	return "operation " + strconv.Itoa(int(k))
}

// An Op is one step of a commit.
type Op struct {
	Kind    OpKind
	Path    string
	Data    []byte // For the creates and Set.
	Version int32  // For Set, Delete and Check: the version that the node must have.
}

// A Result is what one operation did.
type Result struct {
	// Path is the operation's path, with its number if it made a sequential node.
	Path string
	// Version is the node's new version after a Set, and otherwise 0.
	Version int32
}

// Create makes a node. It fails with [ErrNodeExists], or with [ErrNoNode] if the parent is missing.
func Create(path string, data []byte) Op { return Op{Kind: OpCreate, Path: path, Data: data} }

// CreateEphemeral makes a node that is deleted when the session ends. It can't have children.
// Any session may set or delete it.
func CreateEphemeral(path string, data []byte) Op {
	return Op{Kind: OpCreateEphemeral, Path: path, Data: data}
}

// CreateSequential makes a lasting node whose name is path followed by ten digits. The number is
// higher than any given out under that parent since the parent was made. Numbers may have gaps.
func CreateSequential(path string, data []byte) Op {
	return Op{Kind: OpCreateSequential, Path: path, Data: data}
}

// Set replaces a node's data. It fails with [ErrNoNode] or [ErrBadVersion].
func Set(path string, data []byte, version int32) Op {
	return Op{Kind: OpSet, Path: path, Data: data, Version: version}
}

// Delete removes a node. It fails with [ErrNoNode], [ErrBadVersion] or [ErrNotEmpty].
func Delete(path string, version int32) Op { return Op{Kind: OpDelete, Path: path, Version: version} }

// Check changes nothing, but fails the commit with [ErrNoNode] or [ErrBadVersion].
func Check(path string, version int32) Op { return Op{Kind: OpCheck, Path: path, Version: version} }

// Limits bounds one commit.
type Limits struct {
	MaxOps   int
	MaxBytes int // Of the operations' summed Size.
}

// PortableLimits returns limits that every backend meets or exceeds.
func PortableLimits() Limits { return Limits{MaxOps: 63, MaxBytes: 1_000_000} }

// Size returns how much of MaxBytes op takes.
func (Limits) Size(op Op) int {
	const framingBytes = 32
	return framingBytes + len(op.Path) + len(op.Data)
}

// Fit returns how many of the leading ops fit into one commit together with all of guards. It
// returns 0 if the first op is too large.
func (l Limits) Fit(ops []Op, guards ...Op) int {
	room := l.MaxBytes
	for _, guard := range guards {
		room -= l.Size(guard)
	}
	for i, op := range ops {
		if room -= l.Size(op); room < 0 || len(guards)+i >= l.MaxOps {
			return i
		}
	}
	return len(ops)
}

// Validate returns the error that Commit owes a request that is malformed or beyond the limits.
// Backends call it before they touch their store.
func (l Limits) Validate(ops []Op) error {
	size := 0
	for i, op := range ops {
		if err := op.validate(); err != nil {
			return &OpError{Index: i, Path: op.Path, Err: err}
		}
		size += l.Size(op)
	}
	if len(ops) > l.MaxOps || size > l.MaxBytes {
		return fmt.Errorf("%w: %d operations of %d bytes, where the limit is %d of %d",
			ErrTooLarge, len(ops), size, l.MaxOps, l.MaxBytes)
	}
	return nil
}

func (op Op) validate() error {
	switch {
	case op.Kind < OpCreate || op.Kind > OpCheck:
		return fmt.Errorf("%w: unknown %s", ErrInvalid, op.Kind)
	case op.Path == "/":
		return fmt.Errorf("%w: the root can't be part of a commit", ErrInvalid)
	case op.Version < AnyVersion:
		return fmt.Errorf("%w: version %d", ErrInvalid, op.Version)
	}
	return ValidatePath(op.Path)
}
