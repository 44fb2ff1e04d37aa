package aclscmd

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/plugins/security/internal/acl"
)

const (
	read            = kmsg.ACLOperationRead
	write           = kmsg.ACLOperationWrite
	create          = kmsg.ACLOperationCreate
	describe        = kmsg.ACLOperationDescribe
	describeConfigs = kmsg.ACLOperationDescribeConfigs
	alterConfigs    = kmsg.ACLOperationAlterConfigs
)

type options struct {
	add, remove, list, force, json bool

	names       [kmsg.ACLResourceTypeUser + 1][]string // by resource type
	cluster     bool
	patternType string

	allow, deny                    party
	operations, principals         []string
	producer, consumer, idempotent bool
}

// A party is who is allowed, or who is denied.
type party struct{ principals, hosts []string }

func (o *options) declare(cmd *cobra.Command) {
	f := cmd.Flags()
	f.SortFlags = false
	f.BoolVar(&o.list, "list", false, "list the ACLs of the resources named, or of all")
	f.BoolVar(&o.add, "add", false, "add ACLs")
	f.BoolVar(&o.remove, "remove", false, "remove the ACLs given, or all those of the resources named")
	f.StringArrayVar(&o.names[kmsg.ACLResourceTypeTopic], "topic", nil, "a topic's `name`, or * for all")
	f.StringArrayVar(&o.names[kmsg.ACLResourceTypeGroup], "group", nil, "a consumer group's `name`, or * for all")
	f.StringArrayVar(&o.names[kmsg.ACLResourceTypeTransactionalId], "transactional-id", nil, "a transactional `id`, or * for all")
	f.StringArrayVar(&o.names[kmsg.ACLResourceTypeDelegationToken], "delegation-token", nil, "a delegation token's `id`, for Kafka's brokers")
	f.StringArrayVar(&o.names[kmsg.ACLResourceTypeUser], "user-principal", nil, "a `user` whose tokens are the resource, for Kafka's brokers")
	f.BoolVar(&o.cluster, "cluster", false, "the cluster")
	f.StringVar(&o.patternType, "resource-pattern-type", "literal",
		"how names are meant: literal or prefixed; to list or remove also any, for both, or match, for all that cover the name")
	f.StringArrayVar(&o.allow.principals, "allow-principal", nil, "`Type:name` of who is allowed; User:* is everyone")
	f.StringArrayVar(&o.allow.hosts, "allow-host", nil, "the IP `address` or network that they are allowed from (default *)")
	f.StringArrayVar(&o.deny.principals, "deny-principal", nil, "`Type:name` of who is denied, whatever else allows them")
	f.StringArrayVar(&o.deny.hosts, "deny-host", nil, "the IP `address` or network that they are denied from (default *)")
	f.StringArrayVar(&o.operations, "operation", nil,
		"`name` of an operation: Read, Write, Create, Delete, Alter, Describe, DescribeConfigs, AlterConfigs, ClusterAction, IdempotentWrite or All (default All)")
	f.BoolVar(&o.producer, "producer", false, "Write, Describe and Create on the topics, and Write and Describe on the transactional ids")
	f.BoolVar(&o.idempotent, "idempotent", false, "with --producer, IdempotentWrite on the cluster")
	f.BoolVar(&o.consumer, "consumer", false, "Read and Describe on the topics, and Read on the groups")
	f.StringArrayVar(&o.principals, "principal", nil, "with --list, only the ACLs of `Type:name`")
	f.BoolVar(&o.force, "force", false, "remove without asking")
	f.BoolVar(&o.json, "json", false, "print the ACLs that were listed, added or removed as JSON")
}

// A selection is a pattern, or a filter of patterns, with the entries that the flags spell out for it.
type selection struct {
	acl.Pattern
	entries []acl.Entry
}

// selections checks the flags before anything is sent.
func (o *options) selections(cmd *cobra.Command) (all []selection, _ error) {
	patterns, err := o.patterns()
	if err = cmp.Or(o.checkCombination(cmd), err, o.checkPrincipals()); err != nil {
		return nil, err
	}
	if len(patterns) == 0 && !o.list {
		return nil, errors.New("name a resource: --topic, --group, --transactional-id, --cluster, --delegation-token or --user-principal")
	}
	for _, p := range patterns {
		operations, err := o.operationsOn(p.Type)
		if err != nil {
			return nil, err
		}
		entries := append(o.allow.entries(acl.Allow, operations), o.deny.entries(acl.Deny, operations)...)
		slices.SortFunc(entries, acl.Entry.Compare)
		all = append(all, selection{p, slices.Compact(entries)})
	}
	return all, nil
}

func (o *options) checkCombination(cmd *cobra.Command) error {
	given := func(flags ...string) bool { return slices.ContainsFunc(flags, cmd.Flags().Changed) }
	switch {
	case !o.list && o.add == o.remove || o.list && (o.add || o.remove):
		return errors.New("give exactly one of --list, --add and --remove")
	case o.list && given("allow-principal", "allow-host", "deny-principal", "deny-host", "producer", "consumer"):
		return errors.New("--list takes only resources and --principal")
	case !o.list && given("principal"):
		return errors.New("--principal is for --list: use --allow-principal or --deny-principal")
	case (o.producer || o.consumer) && given("operation", "deny-principal", "deny-host"):
		return errors.New("--producer and --consumer can't be used with --operation, --deny-principal or --deny-host")
	case o.producer && !given("topic"):
		return errors.New("--producer needs a --topic")
	case o.idempotent && !o.producer:
		return errors.New("--idempotent needs --producer")
	case o.consumer && (!given("topic") || !given("group")):
		return errors.New("--consumer needs a --topic and a --group")
	case o.consumer && !o.producer && given("cluster", "transactional-id"):
		return errors.New("--consumer can't be used with --cluster or --transactional-id")
	case given("allow-host") && !given("allow-principal"), given("deny-host") && !given("deny-principal"):
		return errors.New("--allow-host needs --allow-principal, and --deny-host needs --deny-principal")
	case !given("allow-principal", "deny-principal") && (o.add || o.remove && given("operation", "producer", "consumer")):
		// Without a principal, Kafka's tool would ignore the rest and remove all of the resource's ACLs.
		return errors.New("say whose ACLs these are, with --allow-principal or --deny-principal")
	}
	return nil
}

func (o *options) checkPrincipals() (err error) {
	for _, principal := range slices.Concat(o.allow.principals, o.deny.principals, o.principals) {
		err = cmp.Or(err, acl.CheckPrincipal(strings.TrimSpace(principal)))
	}
	return err
}

func (o *options) patterns() (patterns []acl.Pattern, _ error) {
	kind, err := kmsg.ParseACLResourcePatternType(o.patternType)
	if err != nil || o.add && kind != acl.Literal && kind != acl.Prefixed {
		return nil, fmt.Errorf("--resource-pattern-type is %q, but must be literal or prefixed, or to list or remove, any or match", o.patternType)
	}
	for t, names := range o.names {
		for _, name := range names {
			patterns = append(patterns, acl.Pattern{Type: kmsg.ACLResourceType(t), Name: strings.TrimSpace(name), Kind: kind})
		}
	}
	if o.cluster || o.idempotent {
		patterns = append(patterns, acl.Pattern{Type: kmsg.ACLResourceTypeCluster, Name: acl.ClusterName, Kind: acl.Literal})
	}
	// With a role, a resource that plays no part in it is left alone.
	patterns = slices.DeleteFunc(patterns, func(p acl.Pattern) bool { return (o.producer || o.consumer) && len(o.roleOn(p.Type)) == 0 })
	slices.SortFunc(patterns, acl.Pattern.Compare)
	return slices.Compact(patterns), nil
}

func (o *options) roleOn(t kmsg.ACLResourceType) (operations []kmsg.ACLOperation) {
	grant := func(role bool, on kmsg.ACLResourceType, more ...kmsg.ACLOperation) {
		if role && t == on {
			operations = append(operations, more...)
		}
	}
	grant(o.producer, kmsg.ACLResourceTypeTopic, write, describe, create)
	grant(o.producer, kmsg.ACLResourceTypeTransactionalId, write, describe)
	grant(o.idempotent, kmsg.ACLResourceTypeCluster, kmsg.ACLOperationIdempotentWrite)
	grant(o.consumer, kmsg.ACLResourceTypeTopic, read, describe)
	grant(o.consumer, kmsg.ACLResourceTypeGroup, read)
	return operations
}

func (o *options) operationsOn(t kmsg.ACLResourceType) (operations []kmsg.ACLOperation, _ error) {
	switch {
	case o.producer || o.consumer:
		return o.roleOn(t), nil
	case len(o.operations) == 0 || o.list:
		return []kmsg.ACLOperation{kmsg.ACLOperationAll}, nil
	}
	supported := append(supportedOn(t), kmsg.ACLOperationAll)
	for _, name := range o.operations {
		op, _ := kmsg.ParseACLOperation(strings.TrimSpace(name))
		if !slices.Contains(supported, op) {
			var names []string
			for _, op := range supported {
				names = append(names, acl.PascalCase(op))
			}
			return nil, fmt.Errorf("--operation %q: the resource type %s only supports %s", name, t, strings.Join(names, ", "))
		}
		operations = append(operations, op)
	}
	return operations, nil
}

func supportedOn(t kmsg.ACLResourceType) []kmsg.ACLOperation {
	return map[kmsg.ACLResourceType][]kmsg.ACLOperation{
		kmsg.ACLResourceTypeTopic: {read, write, create, kmsg.ACLOperationDelete, kmsg.ACLOperationAlter, describe, describeConfigs, alterConfigs},
		kmsg.ACLResourceTypeGroup: {read, kmsg.ACLOperationDelete, describe, describeConfigs, alterConfigs},
		kmsg.ACLResourceTypeCluster: {
			create, kmsg.ACLOperationAlter, describe, kmsg.ACLOperationClusterAction, describeConfigs, alterConfigs, kmsg.ACLOperationIdempotentWrite,
		},
		kmsg.ACLResourceTypeTransactionalId: {write, describe},
		kmsg.ACLResourceTypeDelegationToken: {describe},
		kmsg.ACLResourceTypeUser:            {kmsg.ACLOperationCreateTokens, kmsg.ACLOperationDescribeTokens},
	}[t]
}

func (p party) entries(permission kmsg.ACLPermissionType, operations []kmsg.ACLOperation) (entries []acl.Entry) {
	hosts := p.hosts
	if len(hosts) == 0 {
		hosts = []string{acl.Wildcard}
	}
	for _, principal := range p.principals {
		for _, host := range hosts {
			for _, op := range operations {
				entries = append(entries, acl.Entry{Principal: strings.TrimSpace(principal), Host: strings.TrimSpace(host), Operation: op, Permission: permission})
			}
		}
	}
	return entries
}
