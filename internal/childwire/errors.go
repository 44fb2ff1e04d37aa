package childwire

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode"

	"github.com/klamm/klamm/coordination"
)

const maxErrorRunes = 1000

var kinds = map[string]error{
	"no_node":         coordination.ErrNoNode,
	"node_exists":     coordination.ErrNodeExists,
	"bad_version":     coordination.ErrBadVersion,
	"not_empty":       coordination.ErrNotEmpty,
	"too_large":       coordination.ErrTooLarge,
	"invalid":         coordination.ErrInvalid,
	"unknown_outcome": coordination.ErrUnknownOutcome,
	"session_ended":   coordination.ErrSessionEnded,
	"denied":          coordination.ErrDenied,
	"timed_out":       context.DeadlineExceeded,
}

// An Error is an error on its way to the broker.
type Error struct {
	Text  string   `json:"text"`
	Kinds []string `json:"kinds,omitempty"`
	// Op is the index of the operation that failed a commit.
	Op *int `json:"op,omitempty"`
}

// Pack returns nil for nil.
func Pack(err error) *Error {
	if err == nil {
		return nil
	}
	e := &Error{Text: err.Error()}
	if op, ok := errors.AsType[*coordination.OpError](err); ok && op.Err != nil {
		e.Text, e.Op = op.Err.Error(), &op.Index
	}
	for _, name := range slices.Sorted(maps.Keys(kinds)) {
		if errors.Is(err, kinds[name]) {
			e.Kinds = append(e.Kinds, name)
		}
	}
	return e
}

// Unpack undoes Pack, given the operations of the commit that failed, if it was one. What it can't make sense of is
// [ErrMalformed]: to take an unknown kind for a plain failure might hide a commit that was applied.
func (e *Error) Unpack(ops []Op) error {
	reported := &reportedError{text: strings.Map(printable, fmt.Sprintf("%.*s", maxErrorRunes, e.Text))}
	for _, name := range e.Kinds {
		if kinds[name] == nil || len(reported.kinds) == len(kinds) {
			return fmt.Errorf("%w: an error of the kind %.40q", ErrMalformed, name)
		}
		reported.kinds = append(reported.kinds, kinds[name])
	}
	switch {
	case e.Op == nil:
		return reported
	case *e.Op < 0 || *e.Op >= len(ops):
		return fmt.Errorf("%w: an error for operation %d of %d", ErrMalformed, *e.Op, len(ops))
	}
	return &coordination.OpError{Index: *e.Op, Path: ops[*e.Op].Path, Err: reported}
}

func printable(r rune) rune {
	if unicode.IsPrint(r) {
		return r
	}
	return ' '
}

type reportedError struct {
	text  string
	kinds []error
}

func (e *reportedError) Error() string   { return e.text }
func (e *reportedError) Unwrap() []error { return e.kinds }
