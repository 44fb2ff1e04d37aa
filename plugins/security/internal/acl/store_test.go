package acl

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/coordination"
	"github.com/klamm/klamm/coordination/memory"
	"github.com/klamm/klamm/internal/confignode"
	"github.com/klamm/klamm/kernel/refusal"
)

var orders = Pattern{topic, "orders", Literal}

func reader(n any) Entry { return Entry{fmt.Sprint("User:", n), "*", kmsg.ACLOperationRead, Allow} }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func loaded(t *testing.T) (*store, coordination.Session) {
	s, err := memory.New().Connect(t.Context())
	must(t, err)
	t.Cleanup(func() { _ = s.Close() })
	st := newStore(slog.New(slog.DiscardHandler), time.Now)
	must(t, st.load(t.Context(), s))
	return st, s
}

func add(ctx context.Context, s coordination.Session, p Pattern, entries ...Entry) error {
	return update(ctx, s, []Pattern{p}, adding(map[Pattern][]Entry{p: entries}))[p]
}

func removeAll(Pattern, []Entry, error) ([]Entry, error) { return nil, nil }

func wantEntries(t *testing.T, st *store, s coordination.Session, p Pattern, want ...Entry) {
	t.Helper()
	must(t, st.catchUp(t.Context(), s))
	var got []Entry
	if l := st.current.Load().lists[p]; l != nil {
		got = slices.SortedFunc(slices.Values(l.entries), Entry.Compare)
	}
	if !slices.Equal(got, want) {
		t.Errorf("%s has %v, want %v", p, got, want)
	}
}

func TestChangesThatRaceKeepEachOthersEntries(t *testing.T) {
	st, s := loaded(t)
	var want []Entry
	var racing sync.WaitGroup
	for i := range 10 {
		want = append(want, reader(i))
		racing.Go(func() {
			if err := add(t.Context(), s, orders, reader(i), reader(0)); err != nil {
				t.Error(err)
			}
		})
	}
	racing.Wait()
	wantEntries(t, st, s, orders, want...)
}

func TestASlowChangeDoesNotBringBackARevokedEntry(t *testing.T) {
	st, s := loaded(t)
	ctx := t.Context()
	must(t, add(ctx, s, orders, reader("revoked")))
	meanwhile := sync.OnceFunc(func() {
		must(t, update(ctx, s, []Pattern{orders}, removeAll)[orders])
		must(t, add(ctx, s, orders, reader("new")))
	})
	must(t, update(ctx, s, []Pattern{orders}, func(_ Pattern, old []Entry, _ error) ([]Entry, error) {
		meanwhile()
		return append(old, reader("slow")), nil
	})[orders])
	wantEntries(t, st, s, orders, reader("new"), reader("slow"))
}

func TestARevocationIsFoundThoughItsNotificationIsPurged(t *testing.T) {
	for _, left := range []int{0, 1} {
		st, s := loaded(t)
		ctx := t.Context()
		must(t, add(ctx, s, orders, reader("ana")))
		wantEntries(t, st, s, orders, reader("ana"))
		must(t, update(ctx, s, []Pattern{orders}, removeAll)[orders])
		must(t, add(ctx, s, Pattern{topic, "other", Literal}, reader("bo")))
		all, err := notifications(ctx, s, literalChanges)
		must(t, err)
		must(t, confignode.Remove(ctx, s, all[:len(all)-left]))
		wantEntries(t, st, s, orders)
	}
}

func TestOldNotificationsArePurgedButForTheNewest(t *testing.T) {
	st, s := loaded(t)
	for i := range 3 {
		must(t, add(t.Context(), s, orders, reader(i)))
	}
	for _, c := range []struct {
		later time.Duration
		want  int
	}{{0, 3}, {confignode.NotificationLife + time.Minute, 1}} {
		st.now = func() time.Time { return time.Now().Add(c.later) }
		st.purge(t.Context(), s)
		if all, err := notifications(t.Context(), s, literalChanges); err != nil || len(all) != c.want {
			t.Errorf("after %s there are %v and %v, want %d", c.later, all, err, c.want)
		}
	}
}

func TestLargeChangesAreSplitAndBounded(t *testing.T) {
	st, s := loaded(t)
	added := map[Pattern][]Entry{}
	var patterns []Pattern
	for i := range 150 {
		p := Pattern{topic, fmt.Sprint("team-", i), Prefixed}
		patterns = append(patterns, p)
		for n := range map[int]int{1: 5000, 2: 5000, 3: 5000, 4: 7000}[i] + 1 {
			added[p] = append(added[p], reader(1000+n))
		}
	}
	failures := update(t.Context(), s, patterns, adding(added))
	for i, p := range patterns {
		if tooLarge := i == 4; tooLarge != errors.Is(failures[p], refusal.InvalidRequest) {
			t.Errorf("%s: %v", p, failures[p])
		} else if !tooLarge {
			wantEntries(t, st, s, p, added[p]...)
		}
	}
}

func TestANodeThatIsNotUnderstoodDeniesAll(t *testing.T) {
	for _, data := range []string{
		`garbage`, `{}`, `null`, `{"version":2,"acls":[]}`,
		`{"version":1,"acls":[{"principal":"User:a","permissionType":"Deny","operation":"Teleport","host":"*"}]}`,
		`{"version":1,"acls":[{"principal":"User:a","permissionType":"Deny","operation":"Read"}]}`,
		`{"version":1,"acls":[{"principal":"a","permissionType":"Deny","operation":"Read","host":"*"}]}`,
	} {
		st, s := loaded(t)
		_, err := s.Commit(t.Context(), coordination.Create(orders.path(), []byte(data)), notify(orders))
		must(t, err)
		if add(t.Context(), s, orders, reader("ana")) == nil {
			t.Errorf("an entry was written over %s", data)
		}
		wantEntries(t, st, s, orders, denyAll())
	}
}

// locked is a session that may not read the node of orders.
type locked struct{ coordination.Session }

func (l locked) Get(ctx context.Context, path string) (coordination.Node, error) {
	if path == orders.path() {
		return coordination.Node{}, coordination.ErrDenied
	}
	return l.Session.Get(ctx, path)
}

func TestANodeThatMayNotBeReadDeniesAllAndHoldsUpNoOther(t *testing.T) {
	st, s := loaded(t)
	other := Pattern{topic, "other", Literal}
	must(t, add(t.Context(), s, orders, reader("ana")))
	must(t, add(t.Context(), s, other, reader("bo")))
	wantEntries(t, st, locked{s}, orders, denyAll())
	wantEntries(t, st, locked{s}, other, reader("bo"))
}
