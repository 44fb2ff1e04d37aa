package kernel

// An Operation is one of the verbs of Kafka's ACLs.
type Operation string

// The operations, spelled as Kafka stores them.
const (
	Read            Operation = "Read"
	Write           Operation = "Write"
	Create          Operation = "Create"
	Delete          Operation = "Delete"
	Alter           Operation = "Alter"
	Describe        Operation = "Describe"
	ClusterAction   Operation = "ClusterAction"
	DescribeConfigs Operation = "DescribeConfigs"
	AlterConfigs    Operation = "AlterConfigs"
	IdempotentWrite Operation = "IdempotentWrite"
)

// A ResourceType is one of the nouns of Kafka's ACLs.
type ResourceType string

// The resource types, spelled as Kafka stores them.
const (
	ClusterResource         ResourceType = "Cluster"
	TopicResource           ResourceType = "Topic"
	GroupResource           ResourceType = "Group"
	TransactionalIDResource ResourceType = "TransactionalId"
)

// Anonymous is the principal of a caller who has not authenticated.
const Anonymous = "User:ANONYMOUS"

// An Access is one question to the authorizer.
type Access struct {
	Principal string
	// Host is the caller's address, without the port.
	Host      string
	Operation Operation
	Resource  ResourceType
	// Name is the resource's name. It is empty for the cluster.
	Name string
	// AnyName asks whether there is some name, in use or not, for which the access is allowed. Name is then empty.
	AnyName bool
}

// An Authorizer decides who may do what. It is asked on the path of every request.
type Authorizer interface {
	Allows(a Access) bool
}

// SetAuthorizer fills the hook that otherwise allows everything. Call it while the module opens.
func (h *Host) SetAuthorizer(a Authorizer) { h.broker.authorizer = a }

// Allows asks the build's authorizer.
func (h *Host) Allows(a Access) bool {
	return h.broker.authorizer == nil || h.broker.authorizer.Allows(a)
}
