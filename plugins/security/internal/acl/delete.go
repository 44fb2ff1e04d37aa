package acl

import (
	"cmp"
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/coordination"
	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/plugins/kafka/api"
)

func (s service) delete(c *api.Call, req *kmsg.DeleteACLsRequest, resp *kmsg.DeleteACLsResponse) api.Completion {
	denied := c.Authorize(api.Cluster(kernel.Alter), "")
	r := removal{removed: map[Pattern][]match{}}
	errs := make([]error, len(req.Filters))
	for i, f := range req.Filters {
		if errs[i] = cmp.Or(denied, checkFilter(f)); errs[i] == nil {
			r.filters, r.positions = append(r.filters, f), append(r.positions, i)
		}
	}
	return func(ctx context.Context) {
		resp.Results = make([]kmsg.DeleteACLsResponseResult, len(req.Filters))
		err := s.change(ctx, len(r.filters) > 0, func(ctx context.Context, session coordination.Session) {
			patterns := s.store.current.Load().selected(r.filters...)
			failures := update(ctx, session, patterns, r.edit)
			for _, p := range patterns {
				r.report(p, failures[p], errs, resp)
			}
		})
		for i := range resp.Results {
			resp.Results[i].ErrorCode, resp.Results[i].ErrorMessage = api.Explain(cmp.Or(errs[i], err))
		}
	}
}

// A removal is the valid filters of a request, and what they have removed.
type removal struct {
	filters   []Filter
	positions []int // of the filters in the request
	removed   map[Pattern][]match
}

// A match is an entry, and the position of the first filter that selects it.
type match struct {
	Entry
	position int
}

func (r removal) edit(p Pattern, entries []Entry, unreadable error) ([]Entry, error) {
	delete(r.removed, p)
	for i, f := range r.filters {
		if !selectsPattern(f, p) {
			continue
		}
		// Only a filter that takes all of a node, whatever it held, may take one that is unreadable.
		if unreadable != nil && selectsEveryEntry(f) {
			r.removed[p] = []match{{denyAll(), r.positions[i]}}
			return nil, nil
		}
		entries = slices.DeleteFunc(entries, func(e Entry) bool {
			selected := selectsEntry(f, e)
			if selected {
				r.removed[p] = append(r.removed[p], match{e, r.positions[i]})
			}
			return selected
		})
	}
	if unreadable != nil {
		return nil, errUnreadable(p, unreadable)
	}
	return entries, nil
}

func (r removal) report(p Pattern, failure error, errs []error, resp *kmsg.DeleteACLsResponse) {
	if failure != nil {
		for i, f := range r.filters {
			if selectsPattern(f, p) {
				errs[r.positions[i]] = failure
			}
		}
		return
	}
	for _, m := range r.removed[p] {
		result := &resp.Results[m.position]
		result.MatchingACLs = append(result.MatchingACLs, kmsg.DeleteACLsResponseResultMatchingACL{
			ResourceType: p.Type, ResourceName: p.Name, ResourcePatternType: p.Kind,
			Principal: m.Principal, Host: m.Host, Operation: m.Operation, PermissionType: m.Permission,
		})
	}
}

// Deleted returns the ACL that a response reports.
func Deleted(m kmsg.DeleteACLsResponseResultMatchingACL) Binding {
	return Binding{Pattern{m.ResourceType, m.ResourceName, m.ResourcePatternType}, Entry{m.Principal, m.Host, m.Operation, m.PermissionType}}
}
