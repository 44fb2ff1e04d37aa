package configs

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/klamm/klamm/internal/clientflags"
	"github.com/klamm/klamm/sdk"
)

// The entity types, as --entity-type spells them.
const (
	topics        = "topics"
	brokers       = "brokers"
	brokerLoggers = "broker-loggers"
	users         = "users"
	clients       = "clients"
	ips           = "ips"
	// Only Apache Kafka has config for these two.
	groups        = "groups"
	clientMetrics = "client-metrics"
)

// A part is an entity type with the name given for it: nil for all, empty for the default.
type part struct {
	kind string
	name *string
}

func (p part) singular() string { return strings.TrimSuffix(p.kind, "s") }

// ofBroker reports whether only the broker that the part names can serve it.
func (p part) ofBroker() bool { return p.kind == brokers || p.kind == brokerLoggers }

func kinds() []string {
	return []string{topics, brokers, brokerLoggers, users, clients, ips, groups, clientMetrics}
}

// A target is the entities that the flags select: one part, or users with clients.
type target []part

// A selection is the flags that name entities. Their order pairs types with names.
type selection struct {
	types     []string
	names     []*string
	shorthand []part
}

func (s *selection) declare(cmd *cobra.Command) {
	f := cmd.Flags()
	named := func(add func(name *string)) func(string) error {
		return func(name string) error {
			if name == "" {
				return errors.New("the name is empty; for the default entity, use --entity-default")
			}
			add(&name)
			return nil
		}
	}
	f.Func("entity-type", "the `type`: "+strings.Join(kinds(), ", "), func(kind string) error {
		s.types = append(s.types, kind)
		return nil
	})
	f.Func("entity-name", "the entity's `name`", named(func(name *string) { s.names = append(s.names, name) }))
	f.BoolFunc("entity-default", "the default of the type, in place of a name", func(string) error {
		s.names = append(s.names, new(""))
		return nil
	})
	for _, kind := range kinds() {
		flag := part{kind: kind}.singular()
		if kind == clientMetrics {
			flag = kind
		}
		f.Func(flag, "short for --entity-type "+kind+" --entity-name `name`",
			named(func(name *string) { s.shorthand = append(s.shorthand, part{kind, name}) }))
		if kind == brokers || (target{{kind: kind}}).isQuota() {
			f.BoolFunc(flag+"-defaults", "short for --entity-type "+kind+" --entity-default", func(string) error {
				s.shorthand = append(s.shorthand, part{kind, new("")})
				return nil
			})
		}
	}
}

func (s *selection) complete(cmd *cobra.Command, cluster *clientflags.Flags) {
	live := map[string]cobra.CompletionFunc{topics: cluster.Topics(), groups: cluster.Groups(), brokers: cluster.Brokers(), brokerLoggers: cluster.Brokers()}
	for kind, names := range live {
		clientflags.Complete(cmd, names, part{kind: kind}.singular())
	}
	clientflags.Complete(cmd, clientflags.OneOf(kinds()...), "entity-type")
	clientflags.Complete(cmd, func(cmd *cobra.Command, args []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
		if len(s.types) == 0 || live[s.types[len(s.types)-1]] == nil {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		return live[s.types[len(s.types)-1]](cmd, args, typed)
	}, "entity-name")
}

func (s *selection) target() (target, error) {
	if len(s.names) > len(s.types) {
		return nil, errors.New("each --entity-name or --entity-default needs an --entity-type")
	}
	t := target(slices.Clone(s.shorthand))
	for i, kind := range s.types {
		p := part{kind: kind}
		if i < len(s.names) {
			p.name = s.names[i]
		}
		t = append(t, p)
	}
	if len(t) > 1 && (len(t) != 2 || t.find(users) == nil || t.find(clients) == nil) {
		return nil, errors.New("only one user and one client can be named together")
	}
	for _, p := range t {
		if err := p.check(); err != nil {
			return nil, err
		}
	}
	return t, nil
}

func (p part) check() error {
	isDefault := p.name != nil && *p.name == ""
	switch p.kind {
	case users, clients, ips:
	case topics:
		if isDefault {
			return errors.New("topics have no default entity; their defaults are broker keys, so use --broker-defaults")
		}
	case groups, clientMetrics:
		if isDefault {
			return fmt.Errorf("%s have no default entity; give a name", p.kind)
		}
	case brokers, brokerLoggers:
		if p.name == nil || isDefault && p.kind == brokers {
			return nil
		}
		if id, err := strconv.ParseInt(*p.name, 10, 32); err != nil || id < 0 {
			return fmt.Errorf("the name of a broker is its id, a number, and not %q", *p.name)
		}
	default:
		return fmt.Errorf("--entity-type %q is none of %s", p.kind, strings.Join(kinds(), ", "))
	}
	return nil
}

func (t target) find(kind string) *part {
	if at := slices.IndexFunc(t, func(p part) bool { return p.kind == kind }); at >= 0 {
		return &t[at]
	}
	return nil
}

// single reports whether the target is exactly one entity.
func (t target) single() bool {
	return !slices.ContainsFunc(t, func(p part) bool { return p.name == nil })
}

func (t target) isQuota() bool { return t[0].kind == users || t[0].kind == clients || t[0].kind == ips }

// selects reports whether e is among the target's entities. No target selects everything.
func (t target) selects(e sdk.Entity) bool {
	is := func(p *part, name string) bool { return p.name == nil || *p.name == name }
	switch len(t) {
	case 0:
		return true
	case 1:
		return string(e.Kind) == strings.TrimSuffix(t[0].singular(), "-logger") && is(&t[0], e.Name)
	}
	return e.Kind == sdk.UserClientEntity && is(t.find(users), e.Name) && is(t.find(clients), e.Client)
}
