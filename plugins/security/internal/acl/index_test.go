package acl

import (
	"fmt"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
	"pgregory.net/rapid"

	"github.com/klamm/klamm/kernel"
)

const topic = kmsg.ACLResourceTypeTopic

func indexOf(bindings ...Binding) *index {
	entries, lists := map[Pattern][]Entry{}, map[Pattern]*list{}
	for _, b := range bindings {
		entries[b.Pattern] = append(entries[b.Pattern], b.Entry)
	}
	for p := range entries {
		lists[p] = newList(entries[p])
	}
	return newIndex(lists)
}

// byTheBook decides as Kafka's manual puts it, one ACL at a time.
func byTheBook(bindings []Binding, a kernel.Access, allowUnlisted bool) bool {
	impliedBy := map[kernel.Operation][]kernel.Operation{
		kernel.Describe:        {kernel.Read, kernel.Write, kernel.Delete, kernel.Alter},
		kernel.DescribeConfigs: {kernel.AlterConfigs},
	}
	listed, allowed := false, false
	for _, b := range bindings {
		if b.Type != topic || !b.covers(a.Name) {
			continue
		}
		listed = true
		if b.Principal != a.Principal && b.Principal != "User:*" || b.Host != a.Host && b.Host != "*" {
			continue
		}
		op := kernel.Operation(PascalCase(b.Operation))
		named := op == a.Operation || op == "All"
		if b.Permission == Deny && named {
			return false
		}
		allowed = allowed || b.Permission == Allow && (named || slices.Contains(impliedBy[a.Operation], op))
	}
	return allowed || !listed && allowUnlisted
}

func TestDecisionsFollowKafkasRules(t *testing.T) {
	names := []string{"a", "aa", "ab", "aab", "aba", "abb", "b", "ba", "*", "*a"}
	bindings := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) Binding {
		return Binding{
			Pattern{
				rapid.SampledFrom([]kmsg.ACLResourceType{topic, topic, topic, kmsg.ACLResourceTypeGroup}).Draw(t, "type"),
				rapid.SampledFrom(names).Draw(t, "name"), rapid.SampledFrom([]kmsg.ACLResourcePatternType{Literal, Prefixed}).Draw(t, "kind"),
			},
			Entry{
				rapid.SampledFrom([]string{"User:ana", "User:ana", "User:bo", "User:*", "Group:ana"}).Draw(t, "principal"),
				rapid.SampledFrom([]string{"*", "*", "10.0.0.1", "10.0.0.2"}).Draw(t, "host"),
				kmsg.ACLOperation(rapid.IntRange(int(firstOperation), int(lastOperation)).Draw(t, "operation")),
				rapid.SampledFrom([]kmsg.ACLPermissionType{Allow, Allow, Deny}).Draw(t, "permission"),
			},
		}
	}), 0, 40)
	rapid.Check(t, func(t *rapid.T) {
		all, open := bindings.Draw(t, "acls"), rapid.Bool().Draw(t, "allowUnlisted")
		x := indexOf(all...)
		for _, op := range []kernel.Operation{
			kernel.Read, kernel.Write, kernel.Create, kernel.Delete, kernel.Alter, kernel.Describe,
			kernel.ClusterAction, kernel.DescribeConfigs, kernel.AlterConfigs, kernel.IdempotentWrite,
		} {
			a, some := kernel.Access{Principal: "User:ana", Host: "10.0.0.1", Operation: op, Resource: kernel.TopicResource}, false
			for _, name := range append(names, "") {
				for _, a.Name = range []string{name, name + "z"} {
					want := byTheBook(all, a, open)
					if some = some || want; x.allows(a, open) != want {
						t.Fatalf("%s on %q: want %t", op, a.Name, want)
					}
				}
			}
			if a.Name, a.AnyName = "", true; x.allows(a, open) != some {
				t.Fatalf("%s on any topic: want %t", op, some)
			}
		}
	})
}

func TestHostsMatchHoweverTheyAreSpelt(t *testing.T) {
	for _, c := range []struct {
		rule, caller string
		want         bool
	}{
		{"0:0:0:0:0:0:0:1", "::1", true},
		{"FE80::1", "fe80::1%eth0", true},
		{"::ffff:10.0.0.1", "10.0.0.1", true},
		{"10.0.0.1", "10.0.0.10", false},
		{"10.1.2.3/16", "10.1.200.7", true},
		{"10.1.0.0/16", "10.2.0.1", false},
		{"2001:db8::/32", "2001:db8::9", true},
		{"0.0.0.0/0", "::1", false},
		{"localhost", "127.0.0.1", false},
		{"10.0.0.1", "", false},
	} {
		x := indexOf(Binding{Pattern{topic, "t", Literal}, Entry{"User:ana", c.rule, kmsg.ACLOperationRead, Allow}})
		a := kernel.Access{Principal: "User:ana", Host: c.caller, Operation: kernel.Read, Resource: kernel.TopicResource, Name: "t"}
		if x.allows(a, false) != c.want {
			t.Errorf("a rule for %s and a caller from %q: want %t", c.rule, c.caller, c.want)
		}
	}
}

// crowded has 10,000 ACLs, and an access that three patterns bear on.
func crowded() (*authorizer, kernel.Access) {
	all := []Binding{
		{Pattern{topic, "*", Literal}, Entry{"User:*", "10.9.0.0/16", kmsg.ACLOperationAll, Deny}},
		{Pattern{topic, "team-", Prefixed}, Entry{"User:*", "*", kmsg.ACLOperationDescribe, Allow}},
	}
	for i := range 5000 {
		user := fmt.Sprint("User:app-", i)
		all = append(all,
			Binding{Pattern{topic, fmt.Sprintf("team-%d.", i), Prefixed}, Entry{user, "*", kmsg.ACLOperationWrite, Allow}},
			Binding{Pattern{topic, fmt.Sprintf("team-%d.orders", i), Literal}, Entry{user, "*", kmsg.ACLOperationRead, Allow}})
	}
	a := &authorizer{store: &store{}, superUsers: map[string]bool{"User:admin": true}}
	a.store.current.Store(indexOf(all...))
	return a, kernel.Access{Principal: "User:app-1234", Host: "10.0.0.1", Operation: kernel.Write, Resource: kernel.TopicResource, Name: "team-1234.orders"}
}

func TestADecisionAllocatesNothing(t *testing.T) {
	a, access := crowded()
	allocations := testing.AllocsPerRun(100, func() {
		if !a.Allows(access) {
			t.Fatal("it is refused")
		}
	})
	if allocations > 0 {
		t.Errorf("it takes %v allocations", allocations)
	}
}

func TestOnlySuperUsersAreAllowedBeforeTheLoad(t *testing.T) {
	a := &authorizer{store: &store{}, superUsers: map[string]bool{"User:admin": true}, allowUnlisted: true}
	for principal, want := range map[string]bool{"User:admin": true, "User:ana": false} {
		if a.Allows(kernel.Access{Principal: principal, Operation: kernel.Describe, Resource: kernel.ClusterResource}) != want {
			t.Errorf("%s: want %t", principal, want)
		}
	}
}

func BenchmarkDecision(b *testing.B) {
	a, access := crowded()
	for b.Loop() {
		a.Allows(access)
	}
}

func FuzzNodes(f *testing.F) {
	f.Add([]byte(`{"version":1,"acls":[{"principal":"User:a","permissionType":"Allow","operation":"Read","host":"*"}]}`))
	f.Add([]byte(`{"version":1,"resourceType":"TRANSACTIONAL_ID","name":"a:b","patternType":"PREFIXED"}`))
	f.Add([]byte(`TOPIC:a:b`))
	f.Fuzz(func(t *testing.T, data []byte) {
		if entries, err := decodeList(data); err == nil && len(entries) > 0 {
			newList(entries).rule("User:a", "::1")
			if again, err := decodeList(encodeList(entries)); err != nil || !slices.Equal(again, entries) {
				t.Errorf("%v came back as %v, %v", entries, again, err)
			}
		}
		for _, queue := range queues() {
			if p, ok := decodeNotification(queue, data); ok {
				op := notify(p)
				if again, _ := decodeNotification(op.Path[:len(op.Path)-len(changePrefix)-1], op.Data); again != p {
					t.Errorf("%v came back as %v", p, again)
				}
			}
		}
	})
}
