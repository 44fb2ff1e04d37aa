package etcd

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/klamm/klamm/coordination"
)

// A draft works out one commit on the nodes that it touches. It does no I/O.
type draft struct {
	keys  layout
	owner coordination.SessionID
	now   time.Time
	ops   []coordination.Op

	// What is read: nodes, the children of those to be deleted, and the names in the way of sequences.
	reads, emptied, sequences []string
	revision                  int64
	nodes                     map[string]*entry
	children                  map[string][]string
	taken                     map[string]bool
}

// An entry is a node that the commit depends on.
type entry struct {
	*record // nil if there is no such node
	// stored is its key's revision when it was read, or 0 if there was no such key.
	stored  int64
	changed bool
}

func newDraft(keys layout, owner coordination.SessionID, now time.Time, ops []coordination.Op) *draft {
	d := &draft{keys: keys, owner: owner, now: now, ops: ops, nodes: map[string]*entry{}, children: map[string][]string{}, taken: map[string]bool{}}
	for _, op := range ops {
		switch op.Kind {
		case coordination.OpCreateSequential:
			d.reads, d.sequences = append(d.reads, path.Dir(op.Path)), append(d.sequences, op.Path)
		case coordination.OpCreate, coordination.OpCreateEphemeral:
			d.reads = append(d.reads, op.Path, path.Dir(op.Path))
		case coordination.OpDelete:
			d.reads, d.emptied = append(d.reads, op.Path), append(d.emptied, op.Path)
		case coordination.OpSet, coordination.OpCheck:
			d.reads = append(d.reads, op.Path)
		}
	}
	for _, paths := range []*[]string{&d.reads, &d.emptied, &d.sequences} {
		*paths = slices.Compact(slices.Sorted(slices.Values(*paths)))
	}
	return d
}

// gets returns the reads that the draft needs, two an operation at most.
func (d *draft) gets(maxOps int) (gets []clientv3.Op) {
	for _, p := range d.reads {
		gets = append(gets, clientv3.OpGet(d.keys.node(p)))
	}
	for _, p := range d.emptied { // More children than a commit can delete are as good as all.
		gets = append(gets, clientv3.OpGet(d.keys.children(p), clientv3.WithPrefix(), clientv3.WithKeysOnly(), clientv3.WithLimit(int64(maxOps))))
	}
	for _, p := range d.sequences {
		gets = append(gets, clientv3.OpGet(d.keys.node(p)+"0000000000", clientv3.WithRange(d.keys.node(p)+":"), clientv3.WithKeysOnly()))
	}
	return gets
}

func (d *draft) learn(reply *clientv3.TxnResponse) (err error) {
	d.revision = reply.Header.Revision
	for i, p := range slices.Concat(d.reads, d.emptied, d.sequences) {
		found := reply.Responses[i].GetResponseRange().Kvs
		if i < len(d.reads) {
			e := d.entry(p)
			if len(found) > 0 {
				e.stored = found[0].ModRevision
				if e.record, err = decode(found[0]); err != nil {
					return err
				}
			}
			continue
		}
		for _, kv := range found {
			if child, _ := d.keys.path(kv.Key); i < len(d.reads)+len(d.emptied) {
				d.children[p] = append(d.children[p], child)
			} else {
				d.taken[child] = true
			}
		}
	}
	return nil
}

// entry takes a node that was not read to be missing. The transaction checks that.
func (d *draft) entry(p string) *entry {
	if d.nodes[p] == nil {
		if d.nodes[p] = (&entry{}); p == "/" {
			d.nodes[p].record = &record{Node: coordination.Node{CreatedAt: d.now}}
		}
	}
	return d.nodes[p]
}

func (d *draft) apply() ([]coordination.Result, error) {
	results := make([]coordination.Result, len(d.ops))
	for i, op := range d.ops {
		var err error
		if results[i], err = d.step(op); err != nil {
			return nil, &coordination.OpError{Index: i, Path: op.Path, Err: err}
		}
	}
	return results, nil
}

func (d *draft) step(op coordination.Op) (coordination.Result, error) {
	if op.Kind != coordination.OpSet && op.Kind != coordination.OpDelete && op.Kind != coordination.OpCheck {
		return d.create(op)
	}
	result := coordination.Result{Path: op.Path}
	switch e := d.entry(op.Path); {
	case e.record == nil:
		return result, coordination.ErrNoNode
	case op.Version != coordination.AnyVersion && op.Version != e.Version:
		return result, coordination.ErrBadVersion
	case op.Kind == coordination.OpSet:
		e.Data, e.Modified, e.changed = op.Data, 0, true
		e.Version++
		result.Version = e.Version
	case op.Kind == coordination.OpDelete && slices.ContainsFunc(d.children[op.Path], d.exists):
		return result, coordination.ErrNotEmpty
	case op.Kind == coordination.OpDelete:
		e.record, e.changed = nil, true
	}
	return result, nil
}

// exists is for a path that existed when it was listed, or that the draft has created.
func (d *draft) exists(p string) bool { return d.nodes[p] == nil || d.nodes[p].record != nil }

func (d *draft) create(op coordination.Op) (coordination.Result, error) {
	p, dir := op.Path, path.Dir(op.Path)
	switch parent := d.entry(dir); {
	case parent.record == nil:
		return coordination.Result{}, coordination.ErrNoNode
	case parent.Owner != 0:
		return coordination.Result{}, fmt.Errorf("%w: an ephemeral node can't have children", coordination.ErrInvalid)
	case op.Kind == coordination.OpCreateSequential:
		// A name that was made by hand is skipped, or it would block the sequence for good.
		for taken := true; taken; parent.nextSequence++ {
			p = fmt.Sprintf("%s%010d", op.Path, parent.nextSequence)
			taken = (d.taken[p] || d.nodes[p] != nil) && d.exists(p)
		}
		parent.changed = true
	}
	e := d.entry(p)
	if e.record != nil {
		return coordination.Result{}, coordination.ErrNodeExists
	}
	if e.record, e.changed = (&record{Node: coordination.Node{Data: op.Data, CreatedAt: d.now}}), true; op.Kind == coordination.OpCreateEphemeral {
		e.Owner = d.owner
	}
	d.children[dir] = append(d.children[dir], p)
	return coordination.Result{Path: p}, nil
}

// transaction returns the writes, and the conditions under which they are still right.
func (d *draft) transaction() (conditions []clientv3.Cmp, writes []clientv3.Op) {
	for _, p := range slices.Sorted(maps.Keys(d.nodes)) {
		e, key := d.nodes[p], d.keys.node(p)
		conditions = append(conditions, clientv3.Compare(clientv3.ModRevision(key), "=", e.stored))
		switch {
		case e.changed && e.record == nil:
			writes = append(writes, clientv3.OpDelete(key))
		case e.changed:
			writes = append(writes, clientv3.OpPut(key, e.encode(), clientv3.WithLease(clientv3.LeaseID(e.Owner))))
		}
	}
	for _, p := range d.emptied {
		conditions = append(conditions, clientv3.Compare(clientv3.CreateRevision(d.keys.children(p)), "<", d.revision+1).WithPrefix())
	}
	return conditions, writes
}
