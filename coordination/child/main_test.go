package child_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"go.uber.org/goleak"

	"github.com/klamm/klamm/coordination"
	"github.com/klamm/klamm/coordination/child"
	"github.com/klamm/klamm/coordination/memory"
	"github.com/klamm/klamm/sdk/abi"
)

// TestMain makes the test binary its own backend.
func TestMain(m *testing.M) {
	if os.Getenv(abi.CookieKey) != "" {
		child.Main(open)
	}
	goleak.VerifyTestMain(m)
}

func open(_ context.Context, c child.Config) (coordination.Backend, error) {
	if refusal := c.Settings["refuse"]; refusal != "" {
		return nil, errors.New(refusal)
	}
	b := &puppet{Tree: memory.New(), limits: coordination.PortableLimits(), deny: c.Settings["deny"] != ""}
	if text, err := os.ReadFile(c.Settings["ops.file"]); err == nil {
		b.limits.MaxOps, _ = strconv.Atoi(string(text))
	}
	c.Logger.Info("opened", "inherited", os.Getenv("PATH") != "")
	c.Logger.Warn("beware")
	return b, nil
}

// A puppet is the memory tree, with paths that make it misbehave.
type puppet struct {
	*memory.Tree
	limits coordination.Limits
	deny   bool
}

func (b *puppet) Limits() coordination.Limits { return b.limits }

// Close spares each case the second for which the race detector holds up os.Exit.
func (b *puppet) Close() error {
	syscall.Exit(0)
	return nil
}

func (b *puppet) Connect(ctx context.Context) (coordination.Session, error) {
	if b.deny {
		return nil, fmt.Errorf("log in: %w", coordination.ErrDenied)
	}
	s, err := b.Tree.Connect(ctx)
	return &puppetSession{Session: s, tree: b.Tree, gate: make(chan struct{})}, err
}

type puppetSession struct {
	coordination.Session
	tree *memory.Tree
	gate chan struct{}
}

// Get takes /FAULT/SESSION as an order.
func (s *puppetSession) Get(ctx context.Context, path string) (coordination.Node, error) {
	order, number, _ := strings.Cut(path[1:], "/")
	id, _ := strconv.Atoi(number)
	switch order {
	case "expire":
		s.tree.Expire(coordination.SessionID(id))
	case "disconnect":
		s.tree.Disconnect(coordination.SessionID(id))
	case "reconnect":
		s.tree.Reconnect(coordination.SessionID(id))
	case "lose-reply":
		s.tree.LoseReply(coordination.SessionID(id))
	case "hang":
		select {}
	case "wait-at-gate":
		<-s.gate
	case "open-gate":
		s.gate <- struct{}{}
	case "huge":
		return coordination.Node{Data: make([]byte, 25<<20)}, nil
	default:
		return s.Session.Get(ctx, path)
	}
	return coordination.Node{}, nil
}

func (s *puppetSession) Commit(ctx context.Context, ops ...coordination.Op) ([]coordination.Result, error) {
	results, err := s.Session.Commit(ctx, ops...)
	switch {
	case len(results) == 0:
	case results[0].Path == "/crash":
		panic("after the commit")
	case results[0].Path == "/lie":
		results[0].Path = "/elsewhere"
	}
	return results, err
}
