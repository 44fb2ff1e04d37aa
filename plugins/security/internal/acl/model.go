// Package acl is Kafka's access control lists: their model, their nodes in the tree, the decisions that follow from
// them, and the APIs that manage them.
package acl

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// The names with a meaning of their own.
const (
	// Wildcard is any host, and as a literal name any resource.
	Wildcard = "*"
	// ClusterName is the name of the one resource of type cluster.
	ClusterName = "kafka-cluster"

	everyone = "User:*"
)

// The kinds of pattern and the permissions, in short.
const (
	Literal  = kmsg.ACLResourcePatternTypeLiteral
	Prefixed = kmsg.ACLResourcePatternTypePrefixed
	Allow    = kmsg.ACLPermissionTypeAllow
	Deny     = kmsg.ACLPermissionTypeDeny
)

// The ranges of the resource types and operations that Kafka 3.9 can store.
const (
	firstType, lastType           = kmsg.ACLResourceTypeTopic, kmsg.ACLResourceTypeUser
	firstOperation, lastOperation = kmsg.ACLOperationAll, kmsg.ACLOperationDescribeTokens
)

// A Pattern names the resources that a list of entries applies to.
type Pattern struct {
	Type kmsg.ACLResourceType
	Name string
	Kind kmsg.ACLResourcePatternType
}

// String spells the pattern as Kafka's tools do.
func (p Pattern) String() string {
	return fmt.Sprintf("ResourcePattern(resourceType=%s, name=%s, patternType=%s)", p.Type, p.Name, p.Kind)
}

// Compare orders patterns by type, then by name.
func (p Pattern) Compare(q Pattern) int {
	return cmp.Or(cmp.Compare(p.Type, q.Type), cmp.Compare(p.Name, q.Name), cmp.Compare(p.Kind, q.Kind))
}

func (p Pattern) covers(name string) bool {
	if p.Kind == Prefixed {
		return strings.HasPrefix(name, p.Name)
	}
	return p.Name == name || p.Name == Wildcard
}

// An Entry allows or denies one operation to a principal from a host.
type Entry struct {
	Principal, Host string
	Operation       kmsg.ACLOperation
	Permission      kmsg.ACLPermissionType
}

// String spells the entry as Kafka's tools do.
func (e Entry) String() string {
	return fmt.Sprintf("(principal=%s, host=%s, operation=%s, permissionType=%s)", e.Principal, e.Host, e.Operation, e.Permission)
}

// Compare orders entries by principal, then by host.
func (e Entry) Compare(f Entry) int {
	return cmp.Or(cmp.Compare(e.Principal, f.Principal), cmp.Compare(e.Host, f.Host),
		cmp.Compare(e.Operation, f.Operation), cmp.Compare(e.Permission, f.Permission))
}

// A Binding is one ACL.
type Binding struct {
	Pattern
	Entry
}

// String spells the binding as Kafka's tools do.
func (b Binding) String() string { return fmt.Sprintf("(pattern=%s, entry=%s)", b.Pattern, b.Entry) }

// CheckPrincipal refuses text that lacks the form Type:name.
func CheckPrincipal(principal string) error {
	if kind, name, _ := strings.Cut(principal, ":"); kind == "" || name == "" {
		return fmt.Errorf("the principal %.200q is not of the form Type:name, as in User:ana", principal)
	}
	return nil
}

// A Filter selects ACLs. A nil name, or the value ANY, selects all.
type Filter = kmsg.DeleteACLsRequestFilter

func selectsPattern(f Filter, p Pattern) bool {
	switch {
	case f.ResourceType != kmsg.ACLResourceTypeAny && f.ResourceType != p.Type:
		return false
	case f.ResourcePatternType == kmsg.ACLResourcePatternTypeMatch:
		return f.ResourceName == nil || p.covers(*f.ResourceName)
	}
	return (f.ResourcePatternType == kmsg.ACLResourcePatternTypeAny || f.ResourcePatternType == p.Kind) && selects(f.ResourceName, p.Name)
}

func selectsEntry(f Filter, e Entry) bool {
	return selects(f.Principal, e.Principal) && selects(f.Host, e.Host) &&
		(f.Operation == kmsg.ACLOperationAny || f.Operation == e.Operation) &&
		(f.PermissionType == kmsg.ACLPermissionTypeAny || f.PermissionType == e.Permission)
}

func selectsEveryEntry(f Filter) bool {
	return f.Principal == nil && f.Host == nil && f.Operation == kmsg.ACLOperationAny && f.PermissionType == kmsg.ACLPermissionTypeAny
}

func selects(wanted *string, name string) bool { return wanted == nil || *wanted == name }
