package tree

import (
	"bytes"
	"fmt"
	"maps"
	"path"
	"slices"
	"time"

	"github.com/klamm/klamm/coordination"
)

// A Record is all that the tree knows about a node apart from its children. Data is never changed
// in place.
type Record struct {
	Data              []byte
	Version           int32
	Created, Modified int64
	CreatedAtMs       int64
	NextSequence      int64
	Owner             coordination.SessionID
}

type node struct {
	Record
	children map[string]struct{}
}

// nodes is the tree itself, by path.
type nodes map[string]*node

func (ns nodes) find(p string, version int32) (*node, error) {
	n, ok := ns[p]
	if !ok {
		return nil, coordination.ErrNoNode
	}
	if version != coordination.AnyVersion && version != n.Version {
		return nil, coordination.ErrBadVersion
	}
	return n, nil
}

func (ns nodes) insert(p string, n *node) {
	parent := ns[path.Dir(p)]
	if parent.children == nil {
		parent.children = make(map[string]struct{})
	}
	parent.children[path.Base(p)] = struct{}{}
	ns[p] = n
}

func (ns nodes) remove(p string) {
	delete(ns[path.Dir(p)].children, path.Base(p))
	delete(ns, p)
}

func (n *node) export() coordination.Node {
	return coordination.Node{
		Data:      bytes.Clone(n.Data),
		Version:   n.Version,
		Created:   n.Created,
		Modified:  n.Modified,
		CreatedAt: time.UnixMilli(n.CreatedAtMs),
		Owner:     n.Owner,
	}
}

// A change applies operations to the nodes in place, and remembers how to take them back.
type change struct {
	nodes    nodes
	revision int64
	nowMs    int64
	session  coordination.SessionID

	undo    []func()
	stale   []subject           // What watchers must read again.
	durable map[string]struct{} // Paths at which a lasting node came, changed or went.
}

func (c *change) apply(op coordination.Op) (coordination.Result, error) {
	switch op.Kind {
	case coordination.OpSet:
		return c.set(op)
	case coordination.OpDelete:
		return coordination.Result{Path: op.Path}, c.delete(op)
	case coordination.OpCheck:
		_, err := c.nodes.find(op.Path, op.Version)
		return coordination.Result{Path: op.Path}, err
	default:
		return c.create(op)
	}
}

func (c *change) create(op coordination.Op) (coordination.Result, error) {
	p, dir := op.Path, path.Dir(op.Path)
	parent, err := c.nodes.find(dir, coordination.AnyVersion)
	if err != nil {
		return coordination.Result{}, err
	}
	if parent.Owner != 0 {
		return coordination.Result{}, fmt.Errorf("%w: an ephemeral node can't have children", coordination.ErrInvalid)
	}
	if op.Kind == coordination.OpCreateSequential {
		c.edit(dir, parent)
		// A name that was made by hand is skipped, or it would block the sequence for good.
		for taken := true; taken; parent.NextSequence++ {
			p = fmt.Sprintf("%s%010d", op.Path, parent.NextSequence)
			_, taken = c.nodes[p]
		}
	}
	if _, ok := c.nodes[p]; ok {
		return coordination.Result{}, coordination.ErrNodeExists
	}
	n := &node{Record: Record{Data: own(op.Data), Created: c.revision, Modified: c.revision, CreatedAtMs: c.nowMs}}
	if op.Kind == coordination.OpCreateEphemeral {
		n.Owner = c.session
	}
	c.nodes.insert(p, n)
	c.undo = append(c.undo, func() { c.nodes.remove(p) })
	c.cameOrWent(p, n)
	return coordination.Result{Path: p}, nil
}

func (c *change) set(op coordination.Op) (coordination.Result, error) {
	n, err := c.nodes.find(op.Path, op.Version)
	if err != nil {
		return coordination.Result{}, err
	}
	c.edit(op.Path, n)
	n.Data, n.Modified = own(op.Data), c.revision
	n.Version++
	c.stale = append(c.stale, subject{path: op.Path})
	return coordination.Result{Path: op.Path, Version: n.Version}, nil
}

func (c *change) delete(op coordination.Op) error {
	n, err := c.nodes.find(op.Path, op.Version)
	if err != nil {
		return err
	}
	if len(n.children) > 0 {
		return coordination.ErrNotEmpty
	}
	c.nodes.remove(op.Path)
	c.undo = append(c.undo, func() { c.nodes.insert(op.Path, n) })
	c.cameOrWent(op.Path, n)
	return nil
}

// edit must be called before a node's record is changed.
func (c *change) edit(p string, n *node) {
	before := n.Record
	c.undo = append(c.undo, func() { n.Record = before })
	c.touch(p, n)
}

func (c *change) cameOrWent(p string, n *node) {
	c.stale = append(c.stale, subject{path: p}, subject{path: p, children: true}, subject{path: path.Dir(p), children: true})
	c.touch(p, n)
}

func (c *change) touch(p string, n *node) {
	if n.Owner != 0 {
		return
	}
	if c.durable == nil {
		c.durable = make(map[string]struct{})
	}
	c.durable[p] = struct{}{}
}

func (c *change) rollBack() {
	for _, undo := range slices.Backward(c.undo) {
		undo()
	}
}

// writes returns what a journal must do to catch up with the change, in path order.
func (c *change) writes() []Write {
	writes := make([]Write, 0, len(c.durable))
	for _, p := range slices.Sorted(maps.Keys(c.durable)) {
		write := Write{Path: p}
		if n, ok := c.nodes[p]; ok && n.Owner == 0 {
			write.Record = &n.Record
		}
		writes = append(writes, write)
	}
	return writes
}

func own(data []byte) []byte {
	if len(data) == 0 {
		return nil
	}
	return bytes.Clone(data)
}
