package acl

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/coordination"
)

// The layout is Kafka 3.9's. Each kind of pattern has a tree of lists and a queue of notifications.
const (
	literalRoot     = "/kafka-acl"
	prefixedRoot    = "/kafka-acl-extended/prefixed"
	literalChanges  = "/kafka-acl-changes"
	prefixedChanges = "/kafka-acl-extended-changes"
	changePrefix    = "acl_changes_"
)

// folders returns a pattern without a name for each node that lists lie under.
func folders() (all []Pattern) {
	for t := firstType; t <= lastType; t++ {
		all = append(all, Pattern{Type: t, Kind: Literal}, Pattern{Type: t, Kind: Prefixed})
	}
	return all
}

func (p Pattern) folder() string {
	if p.Kind == Prefixed {
		return prefixedRoot + "/" + PascalCase(p.Type)
	}
	return literalRoot + "/" + PascalCase(p.Type)
}

func (p Pattern) path() string { return p.folder() + "/" + p.Name }

// storable reports whether a node can be named after the pattern.
func (p Pattern) storable() bool {
	return firstType <= p.Type && p.Type <= lastType && (p.Kind == Literal || p.Kind == Prefixed) &&
		!strings.Contains(p.Name, "/") && coordination.ValidatePath(p.path()) == nil
}

// PascalCase turns the name TRANSACTIONAL_ID into TransactionalId.
func PascalCase(value fmt.Stringer) string {
	var text strings.Builder
	for word := range strings.SplitSeq(value.String(), "_") {
		text.WriteString(word[:1] + strings.ToLower(word[1:]))
	}
	return text.String()
}

type storedList struct {
	ACLs    []storedEntry `json:"acls"`
	Version int           `json:"version"`
}

type storedEntry struct {
	Principal  string `json:"principal"`
	Permission string `json:"permissionType"`
	Host       string `json:"host"`
	Operation  string `json:"operation"`
}

func encodeList(entries []Entry) []byte {
	stored := storedList{Version: 1}
	for _, e := range entries {
		stored.ACLs = append(stored.ACLs, storedEntry{e.Principal, PascalCase(e.Permission), e.Host, PascalCase(e.Operation)})
	}
	return marshal(stored)
}

func marshal(v any) []byte {
	var data bytes.Buffer
	encoder := json.NewEncoder(&data)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(v) // Strings and numbers always encode.
	return bytes.TrimSpace(data.Bytes())
}

// decodeList fails on any entry that it doesn't understand, since that one may be a denial.
// As in Kafka, a node without data has no entries.
func decodeList(data []byte) (entries []Entry, _ error) {
	if len(data) == 0 {
		return nil, nil
	}
	var stored storedList
	if json.Unmarshal(data, &stored) != nil || stored.Version != 1 || stored.ACLs == nil {
		return nil, errors.New(`it does not hold {"version":1,"acls":[...]}`)
	}
	for i, s := range stored.ACLs {
		e := Entry{Principal: s.Principal, Host: s.Host}
		e.Operation, _ = kmsg.ParseACLOperation(s.Operation)
		e.Permission, _ = kmsg.ParseACLPermissionType(s.Permission)
		if !e.definite() || !strings.Contains(e.Principal, ":") || e.Host == "" {
			return nil, fmt.Errorf("entry %d lacks a valid principal, host, operation or permissionType", i+1)
		}
		entries = append(entries, e)
	}
	return entries, nil
}

func (e Entry) definite() bool {
	return firstOperation <= e.Operation && e.Operation <= lastOperation && (e.Permission == Allow || e.Permission == Deny)
}

type prefixedNotification struct {
	Version int    `json:"version"`
	Type    string `json:"resourceType"`
	Name    string `json:"name"`
	Kind    string `json:"patternType"`
}

// notify returns the write that makes every broker read a pattern's node again.
func notify(p Pattern) coordination.Op {
	if p.Kind == Literal {
		return coordination.CreateSequential(literalChanges+"/"+changePrefix, []byte(p.Type.String()+":"+p.Name))
	}
	data := marshal(prefixedNotification{1, p.Type.String(), p.Name, p.Kind.String()})
	return coordination.CreateSequential(prefixedChanges+"/"+changePrefix, data)
}

func decodeNotification(queue string, data []byte) (p Pattern, ok bool) {
	n := prefixedNotification{Kind: Literal.String()}
	if queue == literalChanges {
		n.Type, n.Name, _ = strings.Cut(string(data), ":")
	} else if json.Unmarshal(data, &n) != nil {
		return p, false
	}
	p.Name = n.Name
	p.Type, _ = kmsg.ParseACLResourceType(n.Type)
	p.Kind, _ = kmsg.ParseACLResourcePatternType(n.Kind)
	return p, p.storable()
}
