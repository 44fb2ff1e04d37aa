package acl

import (
	"cmp"
	"context"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/coordination"
	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/kernel/refusal"
	"github.com/klamm/klamm/plugins/kafka/api"
)

const (
	// changeTimeout bounds a request, which has no timeout of its own. Java's client gives up after 30 seconds.
	changeTimeout = 25 * time.Second
	// catchUpTimeout bounds the wait for a broker to read the latest ACLs. After it, a listing shows those that are
	// in force, and a change leaves the other brokers to their watches.
	catchUpTimeout = 2 * time.Second

	// readACLs is answered once the broker has put in force all that was stored before it was asked.
	readACLs = api.Question[struct{}, struct{}]("security.acls")
)

type service struct {
	host  *kernel.Host
	link  api.Link
	store *store
}

func serve(h *kernel.Host, table *api.Table, st *store) {
	link, _ := kernel.Lookup[api.Link](h)
	s := service{h, link, st}
	readACLs.Serve(link, func(ctx context.Context, none struct{}) (struct{}, error) {
		session, err := h.Session()
		if err != nil {
			return none, err
		}
		return none, st.sync(ctx, session)
	})
	alter := api.Spec{Max: 3, Needs: []api.Need{api.Cluster(kernel.Alter)}}
	api.Serve(table, api.Spec{Max: 3, Needs: []api.Need{api.Cluster(kernel.Describe)}}, s.describe)
	api.Serve(table, alter, s.create)
	api.Serve(table, alter, s.delete)
}

func (s service) describe(c *api.Call, req *kmsg.DescribeACLsRequest, resp *kmsg.DescribeACLsResponse) api.Completion {
	f := Filter{
		ResourceType: req.ResourceType, ResourceName: req.ResourceName, ResourcePatternType: req.ResourcePatternType,
		Principal: req.Principal, Host: req.Host, Operation: req.Operation, PermissionType: req.PermissionType,
	}
	if err := cmp.Or(c.Authorize(api.Cluster(kernel.Describe), ""), checkFilter(f)); err != nil {
		resp.ErrorCode, resp.ErrorMessage = api.Explain(err)
		return nil
	}
	return func(ctx context.Context) {
		ctx, cancel := context.WithTimeout(ctx, catchUpTimeout)
		defer cancel()
		if session, err := s.host.Session(); err == nil {
			_ = s.store.catchUp(ctx, session)
		}
		x := s.store.current.Load()
		for _, p := range x.selected(f) {
			row := kmsg.DescribeACLsResponseResource{ResourceType: p.Type, ResourceName: p.Name, ResourcePatternType: p.Kind}
			for _, e := range x.lists[p].entries {
				if selectsEntry(f, e) {
					row.ACLs = append(row.ACLs, kmsg.DescribeACLsResponseResourceACL{
						Principal: e.Principal, Host: e.Host, Operation: e.Operation, PermissionType: e.Permission,
					})
				}
			}
			if len(row.ACLs) > 0 {
				resp.Resources = append(resp.Resources, row)
			}
		}
	}
}

// selected returns the patterns that any of the filters selects, in order.
func (x *index) selected(filters ...Filter) (patterns []Pattern) {
	for p := range x.lists {
		if slices.ContainsFunc(filters, func(f Filter) bool { return selectsPattern(f, p) }) {
			patterns = append(patterns, p)
		}
	}
	slices.SortFunc(patterns, Pattern.Compare)
	return patterns
}

// checkFilter refuses what only a newer client can mean. Version 0 has no kinds of pattern, and kmsg reads it as literal.
func checkFilter(f Filter) error {
	if f.ResourceType < kmsg.ACLResourceTypeAny || f.ResourceType > lastType ||
		f.ResourcePatternType < kmsg.ACLResourcePatternTypeAny || f.ResourcePatternType > Prefixed ||
		f.Operation < kmsg.ACLOperationAny || f.PermissionType < kmsg.ACLPermissionTypeAny || f.PermissionType > Allow {
		return refusal.InvalidRequest.Because("The filter has an unknown resource type, pattern type, operation or permission type")
	}
	return nil
}

func (s service) create(c *api.Call, req *kmsg.CreateACLsRequest, resp *kmsg.CreateACLsResponse) api.Completion {
	denied := c.Authorize(api.Cluster(kernel.Alter), "")
	errs, added := make([]error, len(req.Creations)), map[Pattern][]Entry{}
	for i, creation := range req.Creations {
		b := Created(creation)
		if errs[i] = cmp.Or(denied, b.check()); errs[i] == nil {
			added[b.Pattern] = append(added[b.Pattern], b.Entry)
		}
	}
	return func(ctx context.Context) {
		var failures map[Pattern]error
		err := s.change(ctx, len(added) > 0, func(ctx context.Context, session coordination.Session) {
			failures = update(ctx, session, slices.SortedFunc(maps.Keys(added), Pattern.Compare), adding(added))
		})
		for i, creation := range req.Creations {
			var row kmsg.CreateACLsResponseResult
			row.ErrorCode, row.ErrorMessage = api.Explain(cmp.Or(errs[i], failures[Created(creation).Pattern], err))
			resp.Results = append(resp.Results, row)
		}
	}
}

// Created returns the ACL that a request asks for.
func Created(c kmsg.CreateACLsRequestCreation) Binding {
	return Binding{Pattern{c.ResourceType, c.ResourceName, c.ResourcePatternType}, Entry{c.Principal, c.Host, c.Operation, c.PermissionType}}
}

func (b Binding) check() error {
	invalid := refusal.InvalidRequest.Because
	_, notNetwork := netip.ParsePrefix(b.Host)
	switch {
	case b.Type < firstType || b.Type > lastType || b.Kind != Literal && b.Kind != Prefixed:
		return invalid("An ACL needs a definite resource type, and the pattern type LITERAL or PREFIXED")
	case !b.definite():
		return invalid("An ACL needs a definite operation that Kafka 3.9 has, and the permission type ALLOW or DENY")
	case b.Type == kmsg.ACLResourceTypeCluster && b.Name != ClusterName:
		return invalid("The only valid name for the CLUSTER resource is %s", ClusterName)
	case b.Name == "":
		return invalid("Resource name should not be empty")
	case !b.storable():
		return invalid(`An ACL can't be stored under the name %.200q, since ZooKeeper's nodes have no "/", control character or emoji `+
			"in their names: use a prefix that ends before it", b.Name)
	case b.Host == "" || strings.Contains(b.Host, "/") && notNetwork != nil:
		return invalid("The host %.200q is not an IP address, a network such as 10.0.0.0/8, or *", b.Host)
	case !utf8.ValidString(b.Principal) || !utf8.ValidString(b.Host):
		return invalid("The principal and the host must be UTF-8")
	}
	if err := CheckPrincipal(b.Principal); err != nil {
		return invalid("%s", err)
	}
	return nil
}

func adding(added map[Pattern][]Entry) edit {
	return func(p Pattern, entries []Entry, unreadable error) ([]Entry, error) {
		if unreadable != nil {
			return nil, errUnreadable(p, unreadable)
		}
		present := map[Entry]bool{}
		return slices.DeleteFunc(append(entries, added[p]...), func(e Entry) bool {
			repeated := present[e]
			present[e] = true
			return repeated
		}), nil
	}
}

func errUnreadable(p Pattern, why error) error {
	return refusal.InvalidRequest.Because("The node %s is unreadable (%s): remove all ACLs of this resource, then add them again", p.path(), why)
}

// change lets write change the tree, if there is any need. When it returns nil, the change is in force here
// and on every Klamm broker that answers in time.
func (s service) change(ctx context.Context, needed bool, write func(context.Context, coordination.Session)) error {
	if !needed {
		return nil
	}
	session, err := s.host.Session()
	if err != nil {
		return err
	}
	// A client that hangs up must not leave a change stored and missing from the audit log.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), changeTimeout)
	defer cancel()
	if err := s.store.sync(ctx, session); err != nil {
		return unavailable(err)
	}
	write(ctx, session)
	err = s.store.catchUp(ctx, session)
	if len(s.link.Brokers()) > 1 {
		ctx, cancel := context.WithTimeout(ctx, catchUpTimeout)
		defer cancel()
		readACLs.AskAll(ctx, s.link, struct{}{})
	}
	return unavailable(err)
}
