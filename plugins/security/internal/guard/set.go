// Package guard protects listeners with TLS and SASL, and keeps their certificates and passwords up to date.
package guard

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/klamm/klamm/coordination"
	"github.com/klamm/klamm/internal/configkey"
	"github.com/klamm/klamm/internal/jaas"
	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/kernel/config"
	"github.com/klamm/klamm/plugins/kafka/api"
	"github.com/klamm/klamm/plugins/security/internal/sasl"
	"github.com/klamm/klamm/sdk"
)

// A Set is the guards of one broker.
type Set struct {
	host     *kernel.Host
	table    *api.Table
	jaasFile string
	// kafka are the listeners of that protocol. all has those of AddTLS too.
	kafka, all []*Listener

	stored map[string]string // see readStored

	mu      sync.Mutex // held while listeners are refreshed
	started bool
}

// Open guards the broker's listeners. Their stores are read once the dynamic config is in force, since that may name
// others. javaOptions is the value of KAFKA_OPTS.
func Open(h *kernel.Host, table *api.Table, javaOptions string) (*Set, error) {
	s := &Set{host: h, table: table, jaasFile: jaas.FileOf(javaOptions)}
	described, _ := kernel.Lookup[api.Listeners](h)
	for _, d := range described {
		l := s.add(*d)
		if err := l.openSASL(); err != nil {
			return nil, l.blame(err)
		}
		if l.guarded() {
			d.Guard = l
		}
	}
	s.kafka = slices.Clone(s.all)

	sasl.Register(table)
	kernel.Provide(h, api.Certificates(s.certificates))
	h.FollowTree(s.readStored, func(context.Context, coordination.Session) error { return nil })
	h.OnStart(s.start)
	h.Config().Vet(s.vet)
	h.Config().Handle(sdk.Plugin{Name: "listeners", Config: &sdk.ConfigHandler{Apply: func(_ context.Context, c sdk.EntityConfig) error {
		if c.Entity.Kind == sdk.BrokerEntity {
			s.refresh()
		}
		return nil
	}}})
	h.Go(s.watch)
	return s, nil
}

// Listeners returns those that speak Kafka's protocol, with PLAINTEXT too.
func (s *Set) Listeners() []*Listener { return s.kafka }

// AddTLS returns TLS for a server of the caller's, set up as a listener of that name would be. Call it while the module opens.
func (s *Set) AddTLS(name string) *Listener {
	return s.add(api.Listener{Name: name, Protocol: "SSL"})
}

// PlainPassword reports whether any listener would let the user in by PLAIN.
func (s *Set) PlainPassword(user, password string) (ok bool) {
	for _, l := range s.kafka {
		if current := l.logins.Load(); current != nil && current.passwords.Match(user, password) {
			ok = true
		}
	}
	return ok
}

func (s *Set) settings() *config.Values { return s.host.Config().Current().Broker() }

func (s *Set) start() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.started = true
	entries := s.settings().Describe()
	if err := s.checkStored(entries); err != nil {
		return err
	}
	for _, l := range s.all {
		if err := l.start(); err != nil {
			return l.blame(err)
		}
	}
	s.warnOfStrays(entries)
	return nil
}

// warnOfStrays spares the keys of the controller listener, which a quorum's backend reads for itself.
func (s *Set) warnOfStrays(entries []config.Entry) {
	var controller string
	for _, e := range entries {
		if e.Name == "controller.listener.names" && e.Value != nil {
			controller, _, _ = strings.Cut(*e.Value, ",")
		}
	}
	ofController := prefixOf(strings.TrimSpace(controller)) + "ssl."
	for _, e := range entries {
		if strings.HasPrefix(e.Name, configkey.ListenerPrefix) && s.owner(e.Name) == nil && !strings.HasPrefix(e.Name, ofController) {
			s.host.Logger().Warn("a setting has no effect, since no open listener has that name", "key", e.Name)
		}
	}
}

// owner returns the listener whose prefix a key has, or nil.
func (s *Set) owner(key string) *Listener {
	if at := slices.IndexFunc(s.all, func(l *Listener) bool { return strings.HasPrefix(key, l.prefix) }); at >= 0 {
		return s.all[at]
	}
	return nil
}

// vet refuses a change that a listener could not take. Naming a key without changing it asks for the files to be read
// again. A change that leaves a listener alone passes, whatever state its files are in.
func (s *Set) vet(c config.Change, will *config.Values) error {
	if c.Entity.Kind != sdk.BrokerEntity || c.Entity.Name == "" {
		return nil
	}
	named := map[*Listener]bool{}
	for _, e := range c.Edits {
		l := s.owner(e.Key)
		named[l] = true
		if e.Op != config.Delete && strings.HasPrefix(e.Key, configkey.ListenerPrefix) && (l == nil || !l.reads(e.Key)) {
			return fmt.Errorf("%s would have no effect: no listener of that name uses it", configkey.Shown(e.Key))
		}
	}
	for _, l := range s.all {
		if named[l] || l.inputs(l.view(will)) != l.inputs(l.view(s.settings())) {
			_, errTLS := l.nextStores(l.view(will))
			_, errSASL := l.nextLogins(l.view(will))
			if err := cmp.Or(errTLS, errSASL); err != nil {
				return l.blame(err)
			}
		}
	}
	return nil
}

// watch looks at the files' content and not at their times, so it sees any way of replacing one, also a swapped link.
func (s *Set) watch(ctx context.Context) error {
	if !slices.ContainsFunc(s.all, (*Listener).guarded) {
		return nil
	}
	reminders := time.NewTicker(reminderInterval)
	defer reminders.Stop()
	var checks <-chan time.Time
	if interval := checkInterval.Get(s.settings()); interval > 0 {
		ticker := time.NewTicker(interval)
		defer ticker.Stop()
		checks = ticker.C
	}
	for {
		select {
		case <-checks:
			s.refresh()
		case <-reminders.C:
			for _, l := range s.all {
				l.warnOfExpiry()
			}
		case <-ctx.Done():
			return nil
		}
	}
}

func (s *Set) refresh() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.started {
		return
	}
	for _, l := range s.all {
		v := l.view(s.settings())
		err := errors.Join(l.refreshStores(v), l.refreshLogins(v))
		// What is refused is tried again, since a certificate may only be early, but is reported once.
		if complaint := fmt.Sprint(err); err != nil && complaint != l.complaint {
			s.host.Logger().Error("a listener refuses its new files, and keeps what it has; a restart would use them", "listener", l.Name, "error", err)
		}
		l.complaint = fmt.Sprint(err)
	}
}
