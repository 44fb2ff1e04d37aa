package etcd

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/klamm/klamm/coordination"
	"github.com/klamm/klamm/internal/wake"
)

// send runs one transaction on the present link. sent is false if it certainly had no effect.
func (s *session) send(ctx context.Context, conditions []clientv3.Cmp, then, otherwise []clientv3.Op) (_ *clientv3.TxnResponse, sent bool, _ error) {
	l, err := s.await(ctx)
	if err != nil {
		return nil, false, err
	}
	call, cancel := l.bound(ctx)
	defer cancel()
	reply, err := l.Txn(call).If(conditions...).Then(then...).Else(otherwise...).Commit()
	if err = l.explain(err); err == nil || isRefused(err) {
		return reply, err == nil, err
	}
	if s.life.Err() != nil {
		err = coordination.ErrSessionEnded
	}
	return nil, true, cmp.Or(ctx.Err(), err)
}

// read answers gets at one revision, which has every commit that was done before. It tries for as long as the session lasts.
func (s *session) read(ctx context.Context, gets ...clientv3.Op) (*clientv3.TxnResponse, error) {
	for backoff := (wake.Backoff{}); ; {
		reply, sent, err := s.send(ctx, nil, gets, nil)
		if err == nil || !sent {
			return reply, err
		}
		wake.Sleep(ctx, backoff.Next())
	}
}

func (s *session) Get(ctx context.Context, path string) (coordination.Node, error) {
	if err := coordination.ValidatePath(path); err != nil {
		return coordination.Node{}, err
	}
	reply, err := s.read(ctx, clientv3.OpGet(s.keys.node(path)))
	if err != nil {
		return coordination.Node{}, err
	}
	found := reply.Responses[0].GetResponseRange().Kvs
	switch {
	case path == "/":
		return coordination.Node{}, nil
	case len(found) == 0:
		return coordination.Node{}, fmt.Errorf("get %q: %w", path, coordination.ErrNoNode)
	}
	r, err := decode(found[0])
	if err != nil {
		return coordination.Node{}, err
	}
	return r.Node, nil
}

func (s *session) Children(ctx context.Context, path string) (names []string, _ error) {
	if err := coordination.ValidatePath(path); err != nil {
		return nil, err
	}
	prefix := s.keys.children(path)
	reply, err := s.read(ctx, clientv3.OpGet(s.keys.node(path), clientv3.WithCountOnly()), clientv3.OpGet(prefix, clientv3.WithPrefix(), clientv3.WithKeysOnly()))
	if err != nil {
		return nil, err
	}
	if reply.Responses[0].GetResponseRange().Count == 0 && path != "/" {
		return nil, fmt.Errorf("list %q: %w", path, coordination.ErrNoNode)
	}
	for _, kv := range reply.Responses[1].GetResponseRange().Kvs {
		names = append(names, strings.TrimPrefix(string(kv.Key), prefix))
	}
	return names, nil
}

func (s *session) Commit(ctx context.Context, ops ...coordination.Op) ([]coordination.Result, error) {
	if err := s.Limits().Validate(ops); err != nil {
		return nil, err
	}
	results, raced, err := s.tryCommit(ctx, ops)
	if !raced {
		return results, err
	}
	if err := s.contended.Acquire(ctx); err != nil {
		return nil, err
	}
	defer s.contended.Release()
	for raced {
		results, raced, err = s.tryCommit(ctx, ops)
	}
	return results, err
}

// tryCommit reports whether another commit came between its read and its write, which then did nothing.
func (s *session) tryCommit(ctx context.Context, ops []coordination.Op) (_ []coordination.Result, raced bool, _ error) {
	d := newDraft(s.keys, s.id, time.Now(), ops)
	reply, err := s.read(ctx, d.gets(s.Limits().MaxOps)...)
	if err == nil {
		err = d.learn(reply)
	}
	if err != nil {
		return nil, false, err
	}
	results, err := d.apply()
	if err != nil {
		return nil, false, err
	}

	own := s.keys.session(s.id)
	conditions, writes := d.transaction()
	conditions = append(conditions, clientv3.Compare(clientv3.CreateRevision(own), ">", 0))
	reply, sent, err := s.send(ctx, conditions, writes, []clientv3.Op{clientv3.OpGet(own, clientv3.WithCountOnly())})
	switch {
	case err != nil && sent:
		return nil, false, fmt.Errorf("%w: %w", coordination.ErrUnknownOutcome, err)
	case err != nil:
		return nil, false, err
	case reply.Succeeded:
		return results, false, nil
	case reply.Responses[0].GetResponseRange().Count == 0:
		s.finish()
		return nil, false, coordination.ErrSessionEnded
	}
	return nil, true, nil
}
