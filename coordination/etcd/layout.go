package etcd

import (
	"encoding/binary"
	"fmt"
	"strconv"
	"strings"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/klamm/klamm/coordination"
)

// A layout is the prefix of a tree's keys. docs/coordination.md describes the keys and values.
type layout string

func (l layout) all() string { return string(l) + "/v1/" }

func (l layout) session(id coordination.SessionID) string {
	return l.all() + "session/" + strconv.FormatInt(int64(id), 16)
}

// node puts the depth first, so that a node's children are one range, without their own children.
func (l layout) node(path string) string {
	if path == "/" {
		return l.all() + "0/"
	}
	return l.all() + strconv.Itoa(strings.Count(path, "/")) + path
}

// children returns what the keys of a node's children start with.
func (l layout) children(path string) string {
	path = strings.TrimSuffix(path, "/") + "/"
	return l.all() + strconv.Itoa(strings.Count(path, "/")) + path
}

// path returns the path of a node's key.
func (l layout) path(key []byte) (path string, isNode bool) {
	depth, rest, _ := strings.Cut(strings.TrimPrefix(string(key), l.all()), "/")
	return "/" + rest, depth != "session"
}

// A record is a node with its counter. While Created or Modified is 0, it stands for the revision that stores the record.
type record struct {
	coordination.Node
	nextSequence int64
}

const headerBytes = 4 + 4*8

func (r *record) encode() string {
	value := binary.BigEndian.AppendUint32(make([]byte, 0, headerBytes+len(r.Data)), uint32(r.Version))
	for _, n := range []int64{r.Created, r.Modified, r.CreatedAt.UnixMilli(), r.nextSequence} {
		value = binary.BigEndian.AppendUint64(value, uint64(n))
	}
	return string(append(value, r.Data...))
}

func decode(kv *mvccpb.KeyValue) (*record, error) {
	if len(kv.Value) < headerBytes {
		return nil, fmt.Errorf("the key %q holds what Klamm did not write: remove it, or choose another prefix", kv.Key)
	}
	field := func(i int) int64 { return int64(binary.BigEndian.Uint64(kv.Value[4+8*i:])) }
	r := &record{nextSequence: field(3), Node: coordination.Node{
		Version: int32(binary.BigEndian.Uint32(kv.Value)), Created: field(0), Modified: field(1),
		CreatedAt: time.UnixMilli(field(2)), Owner: coordination.SessionID(kv.Lease),
	}}
	if r.Created == 0 {
		r.Created = kv.ModRevision
	}
	if r.Modified == 0 {
		r.Modified = kv.ModRevision
	}
	if len(kv.Value) > headerBytes {
		r.Data = kv.Value[headerBytes:]
	}
	return r, nil
}
