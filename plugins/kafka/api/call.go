package api

import (
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/kernel"
)

// A Caller is who sent a request.
type Caller struct {
	// Principal is such as "User:ana", or [kernel.Anonymous].
	Principal string
	ClientID  string
	// Host is the client's IP address, without the port.
	Host string
	// Listener names the listener that the client came in by.
	Listener string
	// Via is the address of the broker that acts for the caller through [Link.DialAs]. It is empty for a client's own connection.
	Via string

	itself bool
}

// A Call is the circumstances of a request. It never changes, so it may be kept.
type Call struct {
	Caller
	Version int16

	entry *Entry
	table *Table
}

// A Need is a right to some resource of one type.
type Need struct {
	Operation kernel.Operation
	Resource  kernel.ResourceType
}

// Cluster is a right to the cluster, whose name is empty.
func Cluster(op kernel.Operation) Need { return Need{op, kernel.ClusterResource} }

// Topic is a right to a topic.
func Topic(op kernel.Operation) Need { return Need{op, kernel.TopicResource} }

// Group is a right to a consumer group.
func Group(op kernel.Operation) Need { return Need{op, kernel.GroupResource} }

// TransactionalID is a right to a transactional id.
func TransactionalID(op kernel.Operation) Need { return Need{op, kernel.TransactionalIDResource} }

// String is such as "Read on Topic".
func (n Need) String() string { return fmt.Sprintf("%s on %s", n.Operation, n.Resource) }

// Authorize returns nil if the caller has the right to the named resource. Otherwise it puts the refusal in the
// audit log, and returns the error that Kafka gives for that type of resource. Ask before looking the resource up,
// so that a refusal doesn't tell whether it exists.
//
// It panics if the need is not among the API's [Spec.Needs], which keeps the table true.
func (c *Call) Authorize(n Need, name string) error {
	if c.Allows(n, name) {
		return nil
	}
	err := n.refusal()
	c.table.Audit(Event{
		Caller: c.Caller, Action: c.entry.Name(), Resource: n.Resource, Name: name, Detail: "needs " + string(n.Operation), Err: err,
	})
	return err
}

func (n Need) refusal() error {
	switch n.Resource {
	case kernel.TopicResource:
		return kerr.TopicAuthorizationFailed
	case kernel.GroupResource:
		return kerr.GroupAuthorizationFailed
	case kernel.TransactionalIDResource:
		return kerr.TransactionalIDAuthorizationFailed
	default:
		return kerr.ClusterAuthorizationFailed
	}
}

// Allows asks what [Call.Authorize] asks, and leaves no trace. It is for filtering a list, and for the first of two
// rights that would each do.
func (c *Call) Allows(n Need, name string) bool {
	c.mustState(n)
	return c.allows(n, name)
}

// AllowsAny reports whether [Call.Allows] would for some name, whether or not such a resource exists.
func (c *Call) AllowsAny(n Need) bool {
	c.mustState(n)
	return c.itself || c.table.authorizer.Allows(kernel.Access{
		Principal: c.Principal, Host: c.Host, Operation: n.Operation, Resource: n.Resource, AnyName: true,
	})
}

func (c *Call) mustState(n Need) {
	if !slices.Contains(c.entry.Needs, n) {
		panic(fmt.Sprintf("api: %s asks for %s, which its access rule doesn't state", c.entry.Name(), n))
	}
}

func (c *Call) allows(n Need, name string) bool {
	return c.itself || c.table.authorizer.Allows(kernel.Access{
		Principal: c.Principal, Host: c.Host, Operation: n.Operation, Resource: n.Resource, Name: name,
	})
}

// AuthorizedOperations returns all that the caller may do to a resource, as the bit field of Kafka's replies.
func (c *Call) AuthorizedOperations(resource kernel.ResourceType, name string) (bits int32) {
	for _, op := range operationsOn(resource) {
		if c.allows(Need{op, resource}, name) {
			number, _ := kmsg.ParseACLOperation(string(op))
			bits |= 1 << number
		}
	}
	return bits
}

func operationsOn(resource kernel.ResourceType) []kernel.Operation {
	switch resource {
	case kernel.TopicResource:
		return []kernel.Operation{
			kernel.Read, kernel.Write, kernel.Create, kernel.Delete, kernel.Alter,
			kernel.Describe, kernel.DescribeConfigs, kernel.AlterConfigs,
		}
	case kernel.GroupResource:
		return []kernel.Operation{kernel.Read, kernel.Delete, kernel.Describe, kernel.DescribeConfigs, kernel.AlterConfigs}
	case kernel.TransactionalIDResource:
		return []kernel.Operation{kernel.Write, kernel.Describe}
	default:
		return []kernel.Operation{
			kernel.Create, kernel.Alter, kernel.Describe, kernel.ClusterAction,
			kernel.DescribeConfigs, kernel.AlterConfigs, kernel.IdempotentWrite,
		}
	}
}
