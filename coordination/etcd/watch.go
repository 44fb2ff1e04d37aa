package etcd

import (
	"cmp"
	"context"
	"errors"
	"path"
	"sync"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/klamm/klamm/coordination"
)

var errWatchEnded = errors.New("etcd has ended the watch")

// watchTree returns once etcd will report every later change. A session has this one watch, whatever its users ask for.
func (s *session) watchTree(l *link) (clientv3.WatchChan, error) {
	events := l.Watch(clientv3.WithRequireLeader(l.ctx), s.keys.all(), clientv3.WithPrefix(), clientv3.WithCreatedNotify())
	if first := <-events; !first.Created || first.Err() != nil {
		return nil, cmp.Or(first.Err(), errWatchEnded)
	}
	return events, nil
}

func (s *session) hear(news clientv3.WatchResponse, open bool) error {
	if !open || news.Err() != nil {
		return cmp.Or(news.Err(), errWatchEnded)
	}
	for _, e := range news.Events {
		p, isNode := s.keys.path(e.Kv.Key)
		if !isNode {
			if string(e.Kv.Key) == s.keys.session(s.id) && e.Type == clientv3.EventTypeDelete {
				return errExpired
			}
			continue
		}
		s.watches.notify(subject{path: p})
		if !e.IsModify() {
			s.watches.notify(subject{p, true})
			s.watches.notify(subject{path.Dir(p), true})
		}
	}
	return nil
}

func (s *session) WatchNode(ctx context.Context, path string, notify func()) error {
	return s.watch(ctx, subject{path: path}, notify)
}

func (s *session) WatchChildren(ctx context.Context, path string, notify func()) error {
	return s.watch(ctx, subject{path, true}, notify)
}

func (s *session) watch(ctx context.Context, of subject, notify func()) error {
	if err := coordination.ValidatePath(of.path); err != nil {
		return err
	}
	if _, err := s.await(ctx); err != nil {
		return err
	}
	context.AfterFunc(ctx, s.watches.add(of, &notify))
	return nil
}

// A subject is a node, or the list of its children.
type subject struct {
	path     string
	children bool
}

type watches struct {
	mu  sync.Mutex
	all map[subject]map[*func()]struct{}
}

func (w *watches) add(of subject, notify *func()) (remove func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.all == nil {
		w.all = map[subject]map[*func()]struct{}{}
	}
	if w.all[of] == nil {
		w.all[of] = map[*func()]struct{}{}
	}
	w.all[of][notify] = struct{}{}
	return func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		if delete(w.all[of], notify); len(w.all[of]) == 0 {
			delete(w.all, of)
		}
	}
}

func (w *watches) notify(of subject) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for notify := range w.all[of] {
		(*notify)()
	}
}

func (w *watches) notifyAll() {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, watchers := range w.all {
		for notify := range watchers {
			(*notify)()
		}
	}
}
