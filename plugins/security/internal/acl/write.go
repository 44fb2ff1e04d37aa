package acl

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/klamm/klamm/coordination"
	"github.com/klamm/klamm/kernel/refusal"
)

const (
	// maxListBytes bounds the node of one pattern. That is some 5,000 entries.
	maxListBytes = 512 << 10
	// patternsPerCommit leaves room for a write and a notification each, and for the guard.
	patternsPerCommit = 31
)

// An edit returns the entries that a pattern is to have. Its node holds old, unless that is unreadable.
// It is called again when a commit loses a race.
type edit func(p Pattern, old []Entry, unreadable error) ([]Entry, error)

// update stores an edit of each pattern, whole or not at all, and returns the failures. Changes that race keep each
// other's entries.
func update(ctx context.Context, s coordination.Session, patterns []Pattern, change edit) map[Pattern]error {
	failures := map[Pattern]error{}
	for len(patterns) > 0 {
		done, err := tryUpdate(ctx, s, patterns[:min(len(patterns), patternsPerCommit)], change, failures)
		if errors.Is(err, coordination.ErrNoNode) {
			err = cmp.Or(ensureFolders(ctx, s), err)
		}
		switch {
		case err == nil:
			patterns = patterns[done:]
		case ctx.Err() != nil || !lostRace(err):
			for _, p := range patterns {
				failures[p] = unavailable(err)
			}
			return failures
		}
	}
	return failures
}

func lostRace(err error) bool {
	return errors.Is(err, coordination.ErrBadVersion) || errors.Is(err, coordination.ErrNodeExists) || errors.Is(err, coordination.ErrNoNode)
}

func unavailable(err error) error {
	if errors.Is(err, coordination.ErrSessionEnded) || errors.Is(err, coordination.ErrUnknownOutcome) || errors.Is(err, context.DeadlineExceeded) {
		return refusal.CoordinationUnavailable.Because("the coordination backend did not answer, so list the ACLs before you try again: %s", err)
	}
	return err
}

// tryUpdate commits the edits of as many leading patterns as fit, and returns how many that were.
func tryUpdate(ctx context.Context, s coordination.Session, patterns []Pattern, change edit, failures map[Pattern]error) (done int, _ error) {
	// A node that is deleted and made again repeats its versions, and a write over it could bring back a revoked
	// entry. So whoever deletes one sets the root, and every other writer checks that nobody has.
	root, err := s.Get(ctx, literalRoot)
	if err != nil {
		return 0, err
	}
	nodes, err := readNodes(ctx, s, patterns)
	if err != nil {
		return 0, err
	}
	ops := []coordination.Op{coordination.Check(literalRoot, root.Version)}
	for _, p := range patterns {
		write, err := plan(p, nodes[p.path()], change)
		if failures[p] = err; write.Kind != 0 {
			more := append(slices.Clip(ops), write, notify(p))
			if coordination.PortableLimits().Fit(more) < len(more) {
				break
			}
			if ops = more; write.Kind == coordination.OpDelete {
				ops[0] = coordination.Set(literalRoot, nil, root.Version)
			}
		}
		done++
	}
	if len(ops) > 1 {
		_, err = s.Commit(ctx, ops...)
	}
	return done, err
}

// plan returns the write that an edit asks for, or the zero Op if there is nothing to change.
func plan(p Pattern, node coordination.Node, change edit) (none coordination.Op, _ error) {
	old, unreadable := decodeList(node.Data)
	entries, err := change(p, slices.Clone(old), unreadable)
	if err != nil || unreadable == nil && slices.Equal(old, entries) {
		return none, err
	}
	switch data := encodeList(entries); {
	case len(entries) == 0:
		return coordination.Delete(p.path(), node.Version), nil
	case len(data) > maxListBytes && len(entries) > len(old):
		return none, refusal.InvalidRequest.Because(
			"the ACLs of one resource may take %d KiB, and these would take %d: spread them over prefixes, or use User:*", maxListBytes>>10, len(data)>>10)
	case len(data) > coordination.PortableLimits().MaxBytes-32<<10:
		return none, refusal.InvalidRequest.Because("the ACLs of this resource are too many to store again: remove more of them at once")
	case node.Created == 0:
		return coordination.Create(p.path(), data), nil
	default:
		return coordination.Set(p.path(), data, node.Version), nil
	}
}
