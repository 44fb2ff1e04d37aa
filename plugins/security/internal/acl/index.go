package acl

import (
	"maps"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/kernel"
)

// An index is all ACLs at one moment. It never changes, so decisions take no lock.
type index struct {
	lists  map[Pattern]*list
	byType [lastType + 1]struct {
		wildcard *list
		names    node
	}
}

// A node is part of a radix tree of names. The way down to a name passes all its prefixes.
type node struct {
	// label is what the node adds to its parent's name.
	label             string
	literal, prefixed *list
	// initials has the first byte of each child's label.
	initials []byte
	children []*node
}

func newIndex(lists map[Pattern]*list) *index {
	x := &index{lists: lists}
	for p, l := range lists {
		switch of := &x.byType[p.Type]; {
		case p.Kind == Prefixed:
			of.names.insert(p.Name).prefixed = l
		case p.Name == Wildcard:
			of.wildcard = l
		default:
			of.names.insert(p.Name).literal = l
		}
	}
	return x
}

// with returns an index in which the lists given replace their patterns' own. A nil list removes its pattern.
func (x *index) with(changed map[Pattern]*list) *index {
	lists := maps.Clone(x.lists)
	for p, l := range changed {
		if lists[p] = l; l == nil {
			delete(lists, p)
		}
	}
	return newIndex(lists)
}

// insert returns the node of a name below n.
func (n *node) insert(name string) *node {
	for name != "" {
		at := slices.Index(n.initials, name[0])
		if at < 0 {
			at, n.initials, n.children = len(n.children), append(n.initials, name[0]), append(n.children, &node{label: name})
		}
		child, shared := n.children[at], 0
		for shared < min(len(name), len(child.label)) && name[shared] == child.label[shared] {
			shared++
		}
		if shared < len(child.label) {
			n.children[at] = &node{label: name[:shared], initials: []byte{child.label[shared]}, children: []*node{child}}
			child.label = child.label[shared:]
		}
		n, name = n.children[at], name[shared:]
	}
	return n
}

// step returns the child whose label starts name, or nil, and the rest of name.
func (n *node) step(name string) (*node, string) {
	if name != "" {
		if at := slices.Index(n.initials, name[0]); at >= 0 {
			if rest, ok := strings.CutPrefix(name, n.children[at].label); ok {
				return n.children[at], rest
			}
		}
	}
	return nil, ""
}

// A question is an access, in the terms of the lists.
type question struct {
	principal, host string
	resource        kmsg.ACLResourceType
	operation       operations
	// allowUnlisted is the answer for a resource that no pattern covers.
	allowUnlisted bool
}

func (x *index) allows(a kernel.Access, allowUnlisted bool) bool {
	q := question{a.Principal, a.Host, typeOf(a.Resource), 1 << operationOf(a.Operation), allowUnlisted}
	switch {
	case q.resource == kmsg.ACLResourceTypeCluster:
		return x.allowsOn(&q, ClusterName, Literal)
	case a.AnyName:
		return x.allowsOnAny(&q)
	default:
		return x.allowsOn(&q, a.Name, Literal)
	}
}

// allowsOn decides for a name or, if kind is Prefixed, for a longer one that no further pattern covers.
func (x *index) allowsOn(q *question, name string, kind kmsg.ACLResourcePatternType) bool {
	var r ruling
	listed := false
	weigh := func(l *list) {
		if l != nil {
			r.add(l.rule(q.principal, q.host))
			listed = true
		}
	}
	of := &x.byType[q.resource]
	weigh(of.wildcard)
	for n, rest := of.names.step(name); n != nil; n, rest = n.step(rest) {
		if weigh(n.prefixed); rest == "" && kind == Literal {
			weigh(n.literal)
		}
	}
	if !listed {
		return q.allowUnlisted
	}
	return r.allowed&^r.denied&q.operation != 0
}

// allowsOnAny tries one name of each class that the patterns can tell apart: one that no pattern singles out, and
// one for each pattern that allows the caller something. Its cost grows with the patterns.
func (x *index) allowsOnAny(q *question) bool {
	if x.allowsOn(q, "", Prefixed) {
		return true
	}
	for p, l := range x.lists {
		if p.Type == q.resource && l.rule(q.principal, q.host).allowed&q.operation != 0 && x.allowsOn(q, p.Name, p.Kind) {
			return true
		}
	}
	return false
}

func typeOf(r kernel.ResourceType) kmsg.ACLResourceType {
	switch r {
	case kernel.TopicResource:
		return kmsg.ACLResourceTypeTopic
	case kernel.GroupResource:
		return kmsg.ACLResourceTypeGroup
	case kernel.ClusterResource:
		return kmsg.ACLResourceTypeCluster
	case kernel.TransactionalIDResource:
		return kmsg.ACLResourceTypeTransactionalId
	}
	return kmsg.ACLResourceTypeUnknown
}

// operationOf returns an operation's number. It is kmsg.ParseACLOperation without the allocation.
func operationOf(op kernel.Operation) kmsg.ACLOperation {
	switch op {
	case kernel.Read:
		return kmsg.ACLOperationRead
	case kernel.Write:
		return kmsg.ACLOperationWrite
	case kernel.Create:
		return kmsg.ACLOperationCreate
	case kernel.Delete:
		return kmsg.ACLOperationDelete
	case kernel.Alter:
		return kmsg.ACLOperationAlter
	case kernel.Describe:
		return kmsg.ACLOperationDescribe
	case kernel.ClusterAction:
		return kmsg.ACLOperationClusterAction
	case kernel.DescribeConfigs:
		return kmsg.ACLOperationDescribeConfigs
	case kernel.AlterConfigs:
		return kmsg.ACLOperationAlterConfigs
	case kernel.IdempotentWrite:
		return kmsg.ACLOperationIdempotentWrite
	}
	return kmsg.ACLOperationUnknown
}
