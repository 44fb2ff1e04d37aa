package zookeeper

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/klamm/klamm/coordination"
)

// maxAttempts stops a request that itself breaks the connection, as one with a huge reply does.
const maxAttempts = 8

func (s *session) Get(ctx context.Context, path string) (coordination.Node, error) {
	if err := coordination.ValidatePath(path); err != nil {
		return coordination.Node{}, err
	}
	var data []byte
	var stat *zk.Stat
	err := s.retry(ctx, func() (err error) {
		data, stat, err = s.client.Get(s.serverPath(path))
		return err
	})
	if err != nil {
		return coordination.Node{}, fmt.Errorf("read %q: %w", path, err)
	}
	return coordination.Node{
		Data:      nullIfEmpty(data),
		Version:   stat.Version,
		Created:   stat.Czxid,
		Modified:  stat.Mzxid,
		CreatedAt: time.UnixMilli(stat.Ctime),
		Owner:     coordination.SessionID(stat.EphemeralOwner),
	}, nil
}

func (s *session) Children(ctx context.Context, path string) ([]string, error) {
	if err := coordination.ValidatePath(path); err != nil {
		return nil, err
	}
	var names []string
	err := s.retry(ctx, func() (err error) {
		names, _, err = s.client.Children(s.serverPath(path))
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("list %q: %w", path, err)
	}
	if s.serverPath(path) == "/" {
		// The server's own subtree is no part of the cluster's.
		names = slices.DeleteFunc(names, func(name string) bool { return name == "zookeeper" })
	}
	slices.Sort(names)
	return names, nil
}

func (s *session) Commit(ctx context.Context, ops ...coordination.Op) ([]coordination.Result, error) {
	if err := s.Limits().Validate(ops); err != nil {
		return nil, err
	}
	if len(ops) == 0 {
		return nil, s.awaitConnected(ctx)
	}
	requests := make([]any, len(ops))
	for i, op := range ops {
		requests[i] = s.request(op)
	}
	var replies []zk.MultiResponse
	sent, err := s.send(ctx, func() (err error) {
		replies, err = s.client.Multi(requests...)
		if slices.ContainsFunc(replies, failed) && refusal(err) != nil {
			err = nil // The replies say which operation was refused.
		}
		return err
	})
	switch {
	case err == nil:
		return s.results(ops, replies)
	case !sent:
		return nil, err
	case refusal(err) != nil:
		return nil, refusal(err)
	default:
		return nil, fmt.Errorf("%w: %w", coordination.ErrUnknownOutcome, err)
	}
}

func (s *session) request(op coordination.Op) any {
	// The data is copied because the request may outlive a call whose context ends.
	path, data := s.serverPath(op.Path), bytes.Clone(nullIfEmpty(op.Data))
	switch op.Kind {
	case coordination.OpSet:
		return &zk.SetDataRequest{Path: path, Data: data, Version: op.Version}
	case coordination.OpDelete:
		return &zk.DeleteRequest{Path: path, Version: op.Version}
	case coordination.OpCheck:
		return &zk.CheckVersionRequest{Path: path, Version: op.Version}
	case coordination.OpCreateEphemeral:
		return &zk.CreateRequest{Path: path, Data: data, Acl: s.acl(op.Path), Flags: zk.FlagEphemeral}
	case coordination.OpCreateSequential:
		return &zk.CreateRequest{Path: path, Data: data, Acl: s.acl(op.Path), Flags: zk.FlagSequence}
	default:
		return &zk.CreateRequest{Path: path, Data: data, Acl: s.acl(op.Path), Flags: zk.FlagPersistent}
	}
}

func (s *session) results(ops []coordination.Op, replies []zk.MultiResponse) ([]coordination.Result, error) {
	if len(replies) != len(ops) {
		return nil, fmt.Errorf("%w: %d replies to %d operations", coordination.ErrUnknownOutcome, len(replies), len(ops))
	}
	// Operations before the culprit show no error although they were undone.
	if i := slices.IndexFunc(replies, failed); i >= 0 {
		return nil, &coordination.OpError{Index: i, Path: ops[i].Path, Err: refusal(replies[i].Error)}
	}
	results := make([]coordination.Result, len(ops))
	for i, reply := range replies {
		results[i].Path = ops[i].Path
		if ops[i].Kind == coordination.OpCreateSequential {
			results[i].Path = s.treePath(reply.String)
		} else if reply.Stat != nil {
			results[i].Version = reply.Stat.Version
		}
	}
	return results, nil
}

func failed(reply zk.MultiResponse) bool { return reply.Error != nil }

// nullIfEmpty matters to Kafka, which takes null for "no value yet" but fails to parse no bytes.
func nullIfEmpty(data []byte) []byte {
	if len(data) == 0 {
		return nil
	}
	return data
}

// send runs one request, which gets a goroutine of its own because the client takes no context.
// request may still be running when send fails, so its results may be read only if err is nil.
func (s *session) send(ctx context.Context, request func() error) (sent bool, err error) {
	select {
	case s.slots <- struct{}{}:
	case <-ctx.Done():
		return false, ctx.Err()
	}
	if err := s.awaitConnected(ctx); err != nil {
		<-s.slots
		return false, err
	}
	reply := make(chan error, 1)
	if !s.spawn(func() { reply <- request(); <-s.slots }) {
		<-s.slots
		return false, coordination.ErrSessionEnded
	}
	select {
	case err = <-reply:
	case <-ctx.Done():
		return true, ctx.Err()
	}
	if errors.Is(err, zk.ErrSessionExpired) {
		s.setState(coordination.Ended)
	}
	if err != nil && refusal(err) == nil && s.life.Err() != nil {
		err = coordination.ErrSessionEnded
	}
	return true, err
}

// retry sends a request that is safe to repeat, again if its connection is lost.
func (s *session) retry(ctx context.Context, request func() error) error {
	for attempt := 1; ; attempt++ {
		sent, err := s.send(ctx, request)
		switch {
		case refusal(err) != nil:
			return refusal(err)
		case err == nil || !sent || ctx.Err() != nil:
			return err
		case attempt == maxAttempts:
			return fmt.Errorf("no reply of at most %d bytes in %d attempts: %w", maxReplyBytes, attempt, err)
		}
	}
}

// refusal translates the errors with which a server declines a request. For any other, which
// leaves open whether the request was carried out, it returns nil.
func refusal(err error) error {
	switch {
	case errors.Is(err, zk.ErrNoNode):
		return coordination.ErrNoNode
	case errors.Is(err, zk.ErrNodeExists):
		return coordination.ErrNodeExists
	case errors.Is(err, zk.ErrBadVersion):
		return coordination.ErrBadVersion
	case errors.Is(err, zk.ErrNotEmpty):
		return coordination.ErrNotEmpty
	case errors.Is(err, zk.ErrNoChildrenForEphemerals), errors.Is(err, zk.ErrBadArguments), errors.Is(err, zk.ErrInvalidPath):
		return fmt.Errorf("%w: %w", coordination.ErrInvalid, err)
	case errors.Is(err, zk.ErrNoAuth), errors.Is(err, zk.ErrAuthFailed), errors.Is(err, zk.ErrInvalidACL):
		return fmt.Errorf("%w: check the ZooKeeper login against the node's ACL (%w)", coordination.ErrDenied, err)
	}
	return nil
}
