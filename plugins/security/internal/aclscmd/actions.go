package aclscmd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/internal/clientflags"
	"github.com/klamm/klamm/internal/human"
	"github.com/klamm/klamm/plugins/security/internal/acl"
)

// A listing is ACLs by pattern.
type listing map[acl.Pattern][]acl.Entry

func (l listing) patterns() []acl.Pattern {
	return slices.SortedFunc(maps.Keys(l), acl.Pattern.Compare)
}

// only returns the part of the listing that names the principal.
func (l listing) only(principal string) listing {
	part := listing{}
	for p, entries := range l {
		for _, e := range entries {
			if e.Principal == principal {
				part[p] = append(part[p], e)
			}
		}
	}
	return part
}

func lines(entries []acl.Entry) string {
	var text strings.Builder
	for _, e := range slices.SortedFunc(slices.Values(entries), acl.Entry.Compare) {
		text.WriteString("\t" + printable(e) + "\n")
	}
	return text.String()
}

// printJSON prints a listing if the output is JSON.
func (s *session) printJSON(l listing) error {
	if !s.json {
		return nil
	}
	type row struct {
		ResourceType string `json:"resource_type"`
		Name         string `json:"name"`
		PatternType  string `json:"pattern_type"`
		Principal    string `json:"principal"`
		Host         string `json:"host"`
		Operation    string `json:"operation"`
		Permission   string `json:"permission"`
	}
	rows := []row{}
	for _, p := range l.patterns() {
		for _, e := range slices.Compact(slices.SortedFunc(slices.Values(l[p]), acl.Entry.Compare)) {
			rows = append(rows, row{p.Type.String(), p.Name, p.Kind.String(), e.Principal, e.Host, e.Operation.String(), e.Permission.String()})
		}
	}
	return human.JSON(s.out, rows)
}

// brokerError adds what to do about the two errors that every action can meet.
func brokerError(code int16, message *string, right string) error {
	err := clientflags.Error(code, message)
	switch {
	case errors.Is(err, kerr.SecurityDisabled):
		return fmt.Errorf("%w: set authorizer.class.name on the brokers", err)
	case errors.Is(err, kerr.ClusterAuthorizationFailed):
		return fmt.Errorf("%w: this needs %s on the cluster, or a super user", err, right)
	}
	return err
}

// fetch adds the ACLs that a filter of patterns selects to a listing.
func (s *session) fetch(ctx context.Context, filter acl.Pattern, into listing) error {
	req := kmsg.NewPtrDescribeACLsRequest()
	req.ResourceType, req.ResourcePatternType = filter.Type, filter.Kind
	req.Operation, req.PermissionType = kmsg.ACLOperationAny, kmsg.ACLPermissionTypeAny
	if filter.Type != kmsg.ACLResourceTypeAny {
		req.ResourceName = &filter.Name
	}
	resp, err := req.RequestWith(ctx, s.client)
	if err == nil {
		err = brokerError(resp.ErrorCode, resp.ErrorMessage, "Describe")
	}
	if err != nil {
		return fmt.Errorf("list ACLs: %w", err)
	}
	for _, r := range resp.Resources {
		var entries []acl.Entry
		for _, a := range r.ACLs {
			entries = append(entries, acl.Entry{Principal: a.Principal, Host: a.Host, Operation: a.Operation, Permission: a.PermissionType})
		}
		into[acl.Pattern{Type: r.ResourceType, Name: r.ResourceName, Kind: r.ResourcePatternType}] = entries
	}
	return nil
}

func (s *session) list(ctx context.Context, selections []selection, principals []string) error {
	if len(selections) == 0 {
		selections = []selection{{Pattern: acl.Pattern{Type: kmsg.ACLResourceTypeAny, Kind: kmsg.ACLResourcePatternTypeAny}}}
	}
	all := listing{}
	for _, sel := range selections {
		if err := s.fetch(ctx, sel.Pattern, all); err != nil {
			return err
		}
	}
	show := func(l listing) {
		for _, p := range l.patterns() {
			s.printf("Current ACLs for resource `%s`:\n%s\n", printable(p), lines(l[p]))
		}
	}
	if len(principals) == 0 {
		show(all)
		return s.printJSON(all)
	}
	theirs := listing{}
	for _, principal := range principals {
		part := all.only(strings.TrimSpace(principal))
		s.printf("ACLs for principal `%s`\n", strings.TrimSpace(principal))
		show(part)
		for p, entries := range part {
			theirs[p] = append(theirs[p], entries...)
		}
	}
	return s.printJSON(theirs)
}

func (s *session) add(ctx context.Context, selections []selection) error {
	added, req := listing{}, kmsg.NewPtrCreateACLsRequest()
	for _, sel := range selections {
		existing := listing{}
		if err := s.fetch(ctx, sel.Pattern, existing); err != nil {
			return err
		}
		for _, e := range sel.entries {
			if slices.Contains(existing[sel.Pattern], e) {
				s.printf("Acl %s already exists.\n", printable(acl.Binding{Pattern: sel.Pattern, Entry: e}))
				continue
			}
			added[sel.Pattern] = append(added[sel.Pattern], e)
			req.Creations = append(req.Creations, kmsg.CreateACLsRequestCreation{
				ResourceType: sel.Type, ResourceName: sel.Name, ResourcePatternType: sel.Kind,
				Principal: e.Principal, Host: e.Host, Operation: e.Operation, PermissionType: e.Permission,
			})
		}
		if entries := added[sel.Pattern]; len(entries) > 0 {
			s.printf("Adding ACLs for resource `%s`: \n %s\n", printable(sel.Pattern), lines(entries))
		}
	}
	if err := s.create(ctx, req); err != nil {
		return fmt.Errorf("add ACLs: %w", err)
	}
	s.warnOfHostNames(req.Creations)
	return s.printJSON(added)
}

func (s *session) create(ctx context.Context, req *kmsg.CreateACLsRequest) error {
	if len(req.Creations) == 0 {
		return nil
	}
	resp, err := req.RequestWith(ctx, s.client)
	if err != nil {
		return err
	}
	for _, result := range resp.Results {
		err = cmp.Or(err, brokerError(result.ErrorCode, result.ErrorMessage, "Alter"))
	}
	return err
}

func (s *session) warnOfHostNames(creations []kmsg.CreateACLsRequestCreation) {
	warned := map[string]bool{acl.Wildcard: true}
	for _, c := range creations {
		address, _, _ := strings.Cut(c.Host, "/")
		if _, err := netip.ParseAddr(address); err != nil && !warned[c.Host] {
			warned[c.Host] = true
			fmt.Fprintf(s.err, "Warning: brokers compare IP addresses, so an ACL for the host %q never applies.\n", c.Host)
		}
	}
}

func (s *session) remove(ctx context.Context, selections []selection) error {
	req := kmsg.NewPtrDeleteACLsRequest()
	for _, sel := range selections {
		f := acl.Filter{
			ResourceType: sel.Type, ResourceName: &sel.Name, ResourcePatternType: sel.Kind,
			Operation: kmsg.ACLOperationAny, PermissionType: kmsg.ACLPermissionTypeAny,
		}
		if len(sel.entries) == 0 {
			req.Filters = append(req.Filters, f)
		}
		for _, e := range sel.entries {
			f.Principal, f.Host, f.Operation, f.PermissionType = &e.Principal, &e.Host, e.Operation, e.Permission
			req.Filters = append(req.Filters, f)
		}
	}
	removed := listing{}
	if err := s.delete(ctx, req, removed); err != nil {
		return fmt.Errorf("remove ACLs: %w", err)
	}
	if len(removed) == 0 && len(selections) > 0 {
		fmt.Fprintln(s.err, "Warning: no ACL matched, so none was removed. The pattern type, host and operation must be as --list shows them.")
	}
	return s.printJSON(removed)
}

func (s *session) delete(ctx context.Context, req *kmsg.DeleteACLsRequest, removed listing) error {
	if len(req.Filters) == 0 {
		return nil
	}
	resp, err := req.RequestWith(ctx, s.client)
	if err != nil {
		return err
	}
	for _, result := range resp.Results {
		err = cmp.Or(err, brokerError(result.ErrorCode, result.ErrorMessage, "Alter"))
		for _, m := range result.MatchingACLs {
			b := acl.Deleted(m)
			removed[b.Pattern] = append(removed[b.Pattern], b.Entry)
			err = cmp.Or(err, clientflags.Error(m.ErrorCode, m.ErrorMessage))
		}
	}
	return err
}
