package guard

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	mechanism "github.com/twmb/franz-go/pkg/sasl"

	"github.com/klamm/klamm/internal/jaas"
	"github.com/klamm/klamm/internal/saslclient"
	"github.com/klamm/klamm/internal/scramcred"
	"github.com/klamm/klamm/plugins/security/internal/sasl"
	"github.com/klamm/klamm/plugins/security/internal/users"
)

// logins is one version of what JAAS says of a listener. It never changes.
type logins struct {
	passwords sasl.Passwords
	// own is how this broker logs in to others. It is nil where it has no need to.
	own mechanism.Mechanism
}

func (l *Listener) openSASL() error {
	if !l.hasSASL() {
		return nil
	}
	h, v := l.set.host, l.view(l.set.settings())
	l.policy = sasl.Policy{
		Mechanisms: get(v, mechanisms), MaxBytes: int(get(v, maxLoginBytes)), FailureDelay: failureDelay.Get(v.Values),
		Lifetimes: map[string]time.Duration{},
		Passwords: func() sasl.Passwords { return l.logins.Load().passwords },
		Credential: func(m scramcred.Mechanism, user string) (scramcred.Credential, bool) {
			return users.Lookup(h.Config().Current(), m, user)
		},
		DecoyKey: func() []byte { return []byte(h.Image().ClusterID) },
		Audit:    l.set.table.Audit,
	}
	for _, name := range l.Mechanisms() {
		l.policy.Lifetimes[name] = get(v, maxSession)
		if own := ofMechanism(v, maxSession, name); own.IsSet(v.Values) {
			l.policy.Lifetimes[name] = own.Get(v.Values)
		}
	}
	switch between := brokerMechanism.Get(v.Values); {
	case len(l.Mechanisms()) == 0:
		return errors.New("set sasl.enabled.mechanisms to PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512; Klamm lacks Kafka's default, GSSAPI (Kerberos)")
	case l.InterBroker && between != "" && !slices.Contains(l.Mechanisms(), between):
		return fmt.Errorf("sasl.mechanism.inter.broker.protocol is %s, which is not in sasl.enabled.mechanisms", between)
	}
	return nil
}

func (l *Listener) refreshLogins(v view) error {
	next, err := l.nextLogins(v)
	if err != nil {
		return err
	}
	if last := l.logins.Swap(next); last != nil && !maps.Equal(last.passwords, next.passwords) {
		l.set.host.Logger().Info("loaded a listener's users of PLAIN", "listener", l.Name, "users", len(next.passwords))
	}
	return nil
}

func (l *Listener) nextLogins(v view) (*logins, error) {
	if !l.hasSASL() {
		return nil, nil
	}
	next := &logins{passwords: sasl.Passwords{}}
	if slices.Contains(l.Mechanisms(), saslclient.Plain) {
		entry, source, err := l.findEntry(v, saslclient.Plain)
		if err != nil {
			return nil, err
		}
		for option, password := range entry.Options {
			if user, ok := strings.CutPrefix(option, "user_"); ok {
				next.passwords.Add(user, password)
			}
		}
		if len(next.passwords) == 0 {
			return nil, fmt.Errorf(`PLAIN has no users: give %s a PlainLoginModule with options of the form user_ana="password"`, source)
		}
	}
	if l.InterBroker && !l.set.host.Standalone() {
		name := cmp.Or(brokerMechanism.Get(v.Values), l.Mechanisms()[0])
		entry, source, err := l.findEntry(v, name)
		if err != nil {
			return nil, err
		}
		if next.own, err = saslclient.New(name, entry); err != nil {
			return nil, fmt.Errorf("brokers log in to each other with %s: %w", source, err)
		}
	}
	return next, nil
}

// findEntry looks where Kafka does: at the mechanism's key, and then in the file. Last comes the key without a
// mechanism, which Kafka ignores. If there is none, it returns an entry without options.
func (l *Listener) findEntry(v view, name string) (_ jaas.Entry, source string, _ error) {
	module := "ScramLoginModule"
	if name == saslclient.Plain {
		module = "PlainLoginModule"
	}
	key := ofMechanism(v, jaasLine, name)
	line := key.Get(v.Values)
	if line == "" && l.set.jaasFile != "" {
		source = fmt.Sprintf("the JAAS file %q of KAFKA_OPTS", l.set.jaasFile)
		entries, err := l.fileEntries()
		if err != nil {
			return jaas.Entry{}, "", fmt.Errorf("%s: %w", source, err)
		}
		if at := slices.IndexFunc(entries, func(e jaas.Entry) bool { return e.Module == module }); at >= 0 {
			return entries[at], source, saslclient.CheckEntry(entries[at])
		}
		for _, other := range entries { // One of them may be meant to stand in for the module.
			if err := saslclient.CheckEntry(other); err != nil {
				return jaas.Entry{}, "", fmt.Errorf("%s: %w", source, err)
			}
		}
	}
	if line = cmp.Or(line, get(v, jaasLine)); line == "" {
		return jaas.Entry{Module: module}, key.Name(), nil
	}
	entry, err := jaas.ParseLine(line)
	return entry, key.Name(), err
}

// fileEntries returns the listener's section of the JAAS file.
func (l *Listener) fileEntries() ([]jaas.Entry, error) {
	text, err := os.ReadFile(l.set.jaasFile)
	if err != nil {
		return nil, err
	}
	sections, err := jaas.ParseFile(string(text))
	if own := sections[strings.ToLower(l.Name)+".KafkaServer"]; own != nil {
		return own, nil
	}
	return sections["KafkaServer"], err
}
