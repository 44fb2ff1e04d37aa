package coordination

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"
)

const (
	maxPathBytes       = 8 << 10
	maxConcurrentReads = 64
)

// ValidatePath fails with [ErrInvalid] unless p is absolute, at most 8 KiB long, has no empty, "."
// or ".." element, and has only characters that ZooKeeper allows: no control characters, and none
// from U+D800 to U+F8FF or above U+FFEF.
func ValidatePath(p string) error {
	switch {
	case len(p) > maxPathBytes:
		return fmt.Errorf("%w: path of %d bytes, where the limit is %d", ErrInvalid, len(p), maxPathBytes)
	case !path.IsAbs(p) || path.Clean(p) != p:
		return fmt.Errorf(`%w: path %q must start with "/" and have no empty, "." or ".." element`, ErrInvalid, p)
	case strings.ContainsFunc(p, forbiddenInPath):
		return fmt.Errorf("%w: path %q has a character that ZooKeeper forbids", ErrInvalid, p)
	}
	return nil
}

func forbiddenInPath(r rune) bool {
	return r < 0x20 || 0x7f <= r && r <= 0x9f || 0xd800 <= r && r <= 0xf8ff || r > 0xffef
}

// GetAll reads many nodes at once, and leaves out those that are missing. The reads are separate,
// so the result is no snapshot.
func GetAll(ctx context.Context, s Session, paths []string) (map[string]Node, error) {
	var mu sync.Mutex
	nodes := make(map[string]Node, len(paths))
	group, ctx := errgroup.WithContext(ctx)
	readers := min(maxConcurrentReads, len(paths))
	for first := range readers {
		group.Go(func() error {
			for i := first; i < len(paths); i += readers {
				node, err := s.Get(ctx, paths[i])
				if errors.Is(err, ErrNoNode) {
					continue
				} else if err != nil {
					return err
				}
				mu.Lock()
				nodes[paths[i]] = node
				mu.Unlock()
			}
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	return nodes, nil
}

// EnsurePath creates those of paths and their ancestors that are missing, with no data, in as few
// commits as it can. It commits nothing if all exist, and other sessions may race it.
func EnsurePath(ctx context.Context, s Session, paths ...string) error {
	wanted := make(map[string]struct{})
	for _, p := range paths {
		if err := ValidatePath(p); err != nil {
			return err
		}
		for ; p != "/"; p = path.Dir(p) {
			wanted[p] = struct{}{}
		}
	}
	parentsFirst := slices.Sorted(maps.Keys(wanted))
	// Each race that is lost leaves fewer nodes to make, unless somebody keeps deleting them.
	for retries := len(parentsFirst) + 8; ; retries-- {
		err := createMissing(ctx, s, parentsFirst)
		raced := errors.Is(err, ErrNodeExists) || errors.Is(err, ErrNoNode) || errors.Is(err, ErrUnknownOutcome)
		if !raced || retries == 0 {
			return err
		}
	}
}

func createMissing(ctx context.Context, s Session, parentsFirst []string) error {
	existing, err := GetAll(ctx, s, parentsFirst)
	if err != nil {
		return err
	}
	var ops []Op
	for _, p := range parentsFirst {
		if _, ok := existing[p]; !ok {
			ops = append(ops, Create(p, nil))
		}
	}
	for len(ops) > 0 {
		n := PortableLimits().Fit(ops)
		if _, err := s.Commit(ctx, ops[:n]...); err != nil {
			return err
		}
		ops = ops[n:]
	}
	return nil
}
