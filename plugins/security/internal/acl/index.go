package acl

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/kernel"
)

// An index is all ACLs at one moment. It never changes, so decisions take no lock.
type index struct {
	lists  map[Pattern]*list
	byType [lastType + 1]patterns
}

// patterns finds the lists that cover a name, among those of one resource type.
type patterns struct {
	literal  map[string]*list
	wildcard *list
	prefixes []prefix // sorted
}

type prefix struct {
	text string
	list *list
	// shorter is the position of the longest other prefix that this one starts with, or -1.
	shorter int
}

func newIndex(lists map[Pattern]*list) *index {
	x := &index{lists: lists}
	for p, l := range lists {
		switch of := &x.byType[p.Type]; {
		case p.Kind == Prefixed:
			of.prefixes = append(of.prefixes, prefix{text: p.Name, list: l})
		case p.Name == Wildcard:
			of.wildcard = l
		case of.literal == nil:
			of.literal = map[string]*list{p.Name: l}
		default:
			of.literal[p.Name] = l
		}
	}
	for t := range x.byType {
		of := &x.byType[t]
		slices.SortFunc(of.prefixes, func(a, b prefix) int { return cmp.Compare(a.text, b.text) })
		for i := range of.prefixes {
			of.prefixes[i].shorter = of.longestPrefix(of.prefixes[i].text, i-1)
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

// longestPrefix takes the position of the last prefix that sorts no later than name. Whatever name starts with,
// that one starts with too.
func (of *patterns) longestPrefix(name string, at int) int {
	for at >= 0 && !strings.HasPrefix(name, of.prefixes[at].text) {
		at = of.prefixes[at].shorter
	}
	return at
}

// A question is an access, in the terms of the lists.
type question struct {
	principal, host string
	operation       operations
	// allowUnlisted is the answer for a resource that no pattern covers.
	allowUnlisted bool
}

func (x *index) allows(a kernel.Access, allowUnlisted bool) bool {
	q := question{principal: a.Principal, host: a.Host, operation: 1 << operationOf(a.Operation), allowUnlisted: allowUnlisted}
	switch of := &x.byType[typeOf(a.Resource)]; {
	case a.Resource == kernel.ClusterResource:
		return of.allows(q, ClusterName, of.literal[ClusterName])
	case a.AnyName:
		return of.allowsAny(q)
	default:
		return of.allows(q, a.Name, of.literal[a.Name])
	}
}

// allows weighs the wildcard, the prefixes of name, and the literal list given, which may be nil.
func (of *patterns) allows(q question, name string, literal *list) bool {
	var r ruling
	listed := false
	weigh := func(l *list) {
		if l != nil {
			r.add(l.rule(q.principal, q.host))
			listed = true
		}
	}
	weigh(literal)
	weigh(of.wildcard)
	after, exact := slices.BinarySearchFunc(of.prefixes, name, func(p prefix, name string) int { return strings.Compare(p.text, name) })
	if exact {
		after++
	}
	for at := of.longestPrefix(name, after-1); at >= 0; at = of.prefixes[at].shorter {
		weigh(of.prefixes[at].list)
	}
	if !listed {
		return q.allowUnlisted
	}
	return r.allowed&^r.denied&q.operation != 0
}

// allowsAny tries one name of each class that the patterns can tell apart: one that no pattern singles out, one
// under each prefix, and each literal. Its cost grows with the patterns.
func (of *patterns) allowsAny(q question) bool {
	if of.allows(q, "", nil) {
		return true
	}
	promising := func(l *list) bool { return l.rule(q.principal, q.host).allowed&q.operation != 0 }
	for _, p := range of.prefixes {
		if promising(p.list) && of.allows(q, p.text, nil) {
			return true
		}
	}
	for name, l := range of.literal {
		if promising(l) && of.allows(q, name, l) {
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
