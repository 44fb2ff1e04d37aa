package acl

import (
	"net/netip"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// A list is the entries of one pattern, laid out for decisions. It never changes.
type list struct {
	entries     []Entry
	byPrincipal map[string][]rule
	forEveryone []rule
}

// operations is a set, with a bit for each operation's number.
type operations uint32

// A rule is an entry without its principal.
type rule struct {
	// host is an address as Go spells it, or empty for any. It counts unless network is valid.
	host    string
	network netip.Prefix
	ruling
}

// A ruling is what some entries say about one caller.
type ruling struct {
	allowed, denied operations
}

func (r *ruling) add(other ruling) {
	r.allowed |= other.allowed
	r.denied |= other.denied
}

func newList(entries []Entry) *list {
	l := &list{entries: entries, byPrincipal: map[string][]rule{}}
	for _, e := range entries {
		if e.Principal == everyone {
			l.forEveryone = append(l.forEveryone, newRule(e))
		} else {
			l.byPrincipal[e.Principal] = append(l.byPrincipal[e.Principal], newRule(e))
		}
	}
	return l
}

// denyAll is the entry that stands in for those of an unreadable node.
func denyAll() Entry { return Entry{everyone, Wildcard, kmsg.ACLOperationAll, Deny} }

func newRule(e Entry) (r rule) {
	named := operations(1) << e.Operation
	if e.Operation == kmsg.ACLOperationAll {
		named = ^operations(0)
	}
	if e.Permission == Allow {
		r.allowed = named | implied(e.Operation)
	} else {
		r.denied = named
	}
	// Java spells ::1 as 0:0:0:0:0:0:0:1, and a rule that was written for it must hold here too.
	if address, err := netip.ParseAddr(e.Host); err == nil {
		r.host = address.Unmap().WithZone("").String()
	} else if network, err := netip.ParsePrefix(e.Host); err == nil {
		r.network = network
	} else if e.Host != Wildcard {
		r.host = "no address"
	}
	return r
}

// implied returns what is allowed along with an operation. A denial implies nothing.
func implied(op kmsg.ACLOperation) operations {
	switch op {
	case kmsg.ACLOperationRead, kmsg.ACLOperationWrite, kmsg.ACLOperationDelete, kmsg.ACLOperationAlter:
		return 1 << kmsg.ACLOperationDescribe
	case kmsg.ACLOperationAlterConfigs:
		return 1 << kmsg.ACLOperationDescribeConfigs
	}
	return 0
}

func (l *list) rule(principal, host string) (r ruling) {
	for _, rules := range [...][]rule{l.byPrincipal[principal], l.forEveryone} {
		for i := range rules {
			if rules[i].appliesTo(host) {
				r.add(rules[i].ruling)
			}
		}
	}
	return r
}

func (r *rule) appliesTo(host string) bool {
	if r.host == "" && !r.network.IsValid() {
		return true
	}
	if host, _, _ = strings.Cut(host, "%"); r.host != "" { // A zone is no part of an address.
		return r.host == host
	}
	address, err := netip.ParseAddr(host)
	return err == nil && r.network.Contains(address)
}
