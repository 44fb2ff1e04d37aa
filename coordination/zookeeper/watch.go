package zookeeper

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/klamm/klamm/coordination"
)

const rearmBackoff = time.Second

// A subject is what a watch looks at: a node, or its list of children.
type subject struct {
	path     string
	children bool
}

type watcher struct {
	notify func()
	stop   func() bool
}

// A trigger is the server's one-shot watch on a subject, shared by all its watchers. It is kept
// until it fires even if they leave, since the client can't take a watch back.
type trigger struct {
	watchers map[*watcher]struct{}
	armed    bool
	shots    int  // How often it fired.
	rearming bool // Whether a goroutine is looking after it.
}

// watches makes lasting watches of one-shot ones. A trigger that fires is set again first and its
// watchers are told second, so a change in between is seen by the read that follows.
type watches struct {
	session *session

	mu       sync.Mutex
	triggers map[subject]*trigger
}

func newWatches(s *session) *watches {
	return &watches{session: s, triggers: make(map[subject]*trigger)}
}

func (s *session) WatchNode(ctx context.Context, path string, notify func()) error {
	return s.watches.add(ctx, subject{path: path}, notify)
}

func (s *session) WatchChildren(ctx context.Context, path string, notify func()) error {
	return s.watches.add(ctx, subject{path: path, children: true}, notify)
}

func (ws *watches) add(ctx context.Context, subject subject, notify func()) error {
	if err := coordination.ValidatePath(subject.path); err != nil {
		return err
	}
	if err := ws.session.awaitConnected(ctx); err != nil {
		return err
	}
	w := &watcher{notify: notify}
	ws.mu.Lock()
	t := ws.triggers[subject]
	if t == nil {
		t = &trigger{watchers: make(map[*watcher]struct{})}
		ws.triggers[subject] = t
	}
	t.watchers[w] = struct{}{}
	w.stop = context.AfterFunc(ctx, func() { ws.remove(subject, t, w) })
	armed, shots := t.armed, t.shots
	ws.mu.Unlock()
	if armed {
		return nil
	}

	if err := ws.arm(ctx, subject); err != nil {
		w.stop()
		ws.remove(subject, t, w)
		return fmt.Errorf("watch %q: %w", subject.path, err)
	}
	ws.mu.Lock()
	defer ws.mu.Unlock()
	t.armed = t.armed || t.shots == shots
	return nil
}

func (ws *watches) remove(subject subject, t *trigger, w *watcher) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	delete(t.watchers, w)
	ws.dropIfIdle(subject, t)
}

func (ws *watches) dropIfIdle(subject subject, t *trigger) {
	if len(t.watchers) == 0 && !t.armed && !t.rearming && ws.triggers[subject] == t {
		delete(ws.triggers, subject)
	}
}

// endAll releases the watchers of a session that has ended.
func (ws *watches) endAll() {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	for _, t := range ws.triggers {
		for w := range t.watchers {
			w.stop()
		}
		clear(t.watchers)
	}
	clear(ws.triggers)
}

// arm sets the server's watch. The channels that the client returns are buffered and can be
// ignored, because the same events reach fired.
func (ws *watches) arm(ctx context.Context, subject subject) error {
	client, path := ws.session.client, ws.session.serverPath(subject.path)
	return ws.session.retry(ctx, func() error {
		for {
			if subject.children {
				if _, _, _, err := client.ChildrenW(path); !errors.Is(err, zk.ErrNoNode) {
					return err
				}
			}
			// Only this kind of watch can be set on a missing node.
			if exists, _, _, err := client.ExistsW(path); err != nil || !exists || !subject.children {
				return err
			}
		}
	})
}

func (ws *watches) fired(event zk.EventType, path string) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	cameOrWent := event == zk.EventNodeCreated || event == zk.EventNodeDeleted
	if cameOrWent || event == zk.EventNodeDataChanged {
		ws.fire(subject{path: path})
	}
	if cameOrWent || event == zk.EventNodeChildrenChanged {
		ws.fire(subject{path: path, children: true})
	}
}

// reconnected fires every trigger. The client restores its watches by itself, but as of the newest
// reply that it has seen, which may be one from after a change that it was never told of.
func (ws *watches) reconnected() {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	for subject := range ws.triggers {
		ws.fire(subject)
	}
}

func (ws *watches) fire(subject subject) {
	t := ws.triggers[subject]
	if t == nil {
		return
	}
	t.armed = false
	t.shots++
	if !t.rearming && len(t.watchers) > 0 {
		t.rearming = ws.session.spawn(func() { ws.rearm(subject, t) })
	}
	ws.dropIfIdle(subject, t)
}

func (ws *watches) rearm(subject subject, t *trigger) {
	life := ws.session.life
	for again := true; again; {
		ws.mu.Lock()
		shots := t.shots
		ws.mu.Unlock()

		err := ws.arm(life, subject)
		if life.Err() != nil {
			return
		}

		ws.mu.Lock()
		watchers := slices.Collect(maps.Keys(t.watchers))
		t.armed = err == nil && t.shots == shots
		again = !t.armed && len(watchers) > 0
		t.rearming = again
		ws.dropIfIdle(subject, t)
		ws.mu.Unlock()

		for _, w := range watchers {
			w.notify()
		}
		if err != nil && again {
			// As when the node's ACL has changed. Its watchers poll until it can be watched again.
			select {
			case <-time.After(rearmBackoff):
			case <-life.Done():
			}
		}
	}
}
