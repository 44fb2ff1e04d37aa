// Package api is how a module serves Kafka APIs. There is one [Table] for a broker. It drives
// dispatch, the answer to ApiVersions, and the compatibility page.
//
// A module that needs "kafka" finds the table while it opens, and adds its handlers:
//
//	table, _ := kernel.Lookup[*api.Table](h)
//	api.Serve(table, api.Spec{Max: 4, Needs: []api.Need{api.Group(kernel.Read)}}, s.heartbeat)
package api

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/internal/klammwire"
	"github.com/klamm/klamm/kernel"
)

// DefaultMaxBytes is the size cap of an API that states none.
const DefaultMaxBytes = 1 << 20

// A Spec is what the table knows of an API, apart from its handler.
type Spec struct {
	// Min and Max are the versions that are served. Any other closes the connection.
	Min, Max int16
	// AdvertiseFromZero lists the versions below Min too, for clients that infer features from them.
	AdvertiseFromZero bool
	// MaxBytes caps a request, as socket.request.max.bytes does. A larger one closes the connection.
	// Decoding can take a hundred times a request's size, so keep it low. Zero means [DefaultMaxBytes].
	MaxBytes int

	// Needs is the access rule: every right that the handler asks [Call.Authorize] for.
	Needs []Need
	// Public says that the API needs no rights. An API is either public or has needs.
	Public bool

	// Early serves the API before the broker is ready. Other requests are held until then.
	Early bool
	// Overlap lets a connection's next requests be handled while this one's [Completion] waits, if their
	// APIs overlap too. Otherwise a request sees all effects of those before it, as it does in Kafka.
	Overlap bool
	// Fallback lets a later entry for the same key take this one's place.
	Fallback bool
}

// An Entry is one row of the table.
type Entry struct {
	Key kmsg.Key
	Spec
	Handler RawHandler
}

// Name is the API's name in kmsg, or in Klamm if Kafka doesn't have it.
func (e *Entry) Name() string { return klammwire.NameOf(e.Key) }

// NewRequest returns an empty request of the API.
func (e *Entry) NewRequest() kmsg.Request { return klammwire.RequestFor(e.Key) }

// A Table holds a broker's APIs. Change it only while modules open.
type Table struct {
	authorizer   kernel.Authorizer
	entries      map[kmsg.Key]*Entry
	coordinators map[KeyType]Coordinator
	quotas       Quotas
	auditor      Auditor
}

// NewTable returns an empty table whose calls ask the authorizer, which is usually a [kernel.Host].
func NewTable(authorizer kernel.Authorizer) *Table {
	return &Table{authorizer: authorizer, entries: map[kmsg.Key]*Entry{}, coordinators: map[KeyType]Coordinator{}}
}

// Add puts an entry in the table. Most modules call [Serve] instead.
// It panics if the entry is malformed or its key is taken: that is a mistake in the build, not in its input.
func (t *Table) Add(e Entry) {
	if fault := t.fault(e); fault != "" {
		panic(fmt.Sprintf("api: %s (key %d) %s", e.Name(), e.Key, fault))
	}
	e.MaxBytes = cmp.Or(e.MaxBytes, DefaultMaxBytes)
	t.entries[e.Key] = &e
}

func (t *Table) fault(e Entry) string {
	switch request, taken := e.NewRequest(), t.entries[e.Key]; {
	case request == nil || e.Min < 0 || e.Min > e.Max || e.Max > request.MaxVersion():
		return fmt.Sprintf("has no versions %d to %d", e.Min, e.Max)
	case e.Public == (len(e.Needs) > 0):
		return "must state its access rule: either Needs or Public"
	case taken != nil && !taken.Fallback:
		return "is served twice"
	}
	return ""
}

// Entry returns nil if the key isn't served.
func (t *Table) Entry(key kmsg.Key) *Entry { return t.entries[key] }

// Entries returns every entry, in order of key.
func (t *Table) Entries() []*Entry {
	return slices.SortedFunc(maps.Values(t.entries), func(a, b *Entry) int { return cmp.Compare(a.Key, b.Key) })
}

// NewCall describes a request for an entry of the table.
func (t *Table) NewCall(e *Entry, version int16, from Caller) *Call {
	return &Call{Caller: from, Version: version, entry: e, table: t}
}

// A KeyType is a kind of key in FindCoordinator.
type KeyType int8

// The kinds of key, by Kafka's numbers.
const (
	GroupKey       KeyType = 0
	TransactionKey KeyType = 1
)

// A Coordinator says that a key is coordinated by the leader of a partition of an internal topic.
// FindCoordinator checks the caller's rights, and creates the topic as [kernel.Host.OwnTopic] laid it out.
type Coordinator struct {
	Topic string
	// Partition maps a key to one of the topic's partitions.
	Partition func(key string, partitions int32) int32
}

// SetCoordinator makes FindCoordinator answer for a kind of key.
func (t *Table) SetCoordinator(kind KeyType, c Coordinator) { t.coordinators[kind] = c }

// Coordinator returns what SetCoordinator was given.
func (t *Table) Coordinator(kind KeyType) (Coordinator, bool) {
	c, ok := t.coordinators[kind]
	return c, ok
}
