package guard

import (
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/klamm/klamm/internal/tlsconfig"
	"github.com/klamm/klamm/plugins/internal/principal"
	"github.com/klamm/klamm/plugins/kafka/api"
)

// reminderInterval is how often a certificate that is about to expire is warned of.
const reminderInterval = 24 * time.Hour

// stores is one version of a listener's key store and trust store. It never changes.
type stores struct {
	*tlsconfig.Config
	server *tls.Config
	// source sums up the settings and the files that it was made from.
	source [sha256.Size]byte
}

var clientAuthTypes = map[string]tls.ClientAuthType{
	"none": tls.NoClientCert, "requested": tls.VerifyClientCertIfGiven, "required": tls.RequireAndVerifyClientCert,
}

func tlsSettings(v view) tlsconfig.Settings {
	return tlsconfig.Settings{
		KeyStore: tlsconfig.Store{
			Location: get(v, keyStore), Type: get(v, keyStoreType), Password: get(v, keyStorePassword),
			Inline: tlsconfig.InlinePair(get(v, inlineKey), get(v, inlineChain)),
		},
		TrustStore: tlsconfig.Store{
			Location: get(v, trustStore), Type: get(v, trustStoreType), Password: get(v, trustStorePassword), Inline: get(v, inlineTrust),
		},
		KeyPassword: get(v, keyPassword), AnyHost: get(v, hostCheck) == "",
		Protocol: get(v, tlsProtocol), Protocols: get(v, tlsProtocols), CipherSuites: get(v, cipherSuites),
	}
}

func (l *Listener) refreshStores(v view) error {
	next, err := l.nextStores(v)
	if err != nil {
		return err
	}
	if last := l.stores.Swap(next); last != next {
		leaf := next.Keys[0].Leaf
		l.set.host.Logger().Info("loaded a listener's certificates", "listener", l.Name,
			"subject", subjectOf(leaf), "serial", leaf.SerialNumber.Text(16), "expires", leaf.NotAfter, "trusted", len(next.Trusted))
		l.warnOfExpiry()
	}
	return nil
}

// nextStores returns what the listener would have under those settings, which is what it has if nothing changed.
func (l *Listener) nextStores(v view) (*stores, error) {
	if !l.hasTLS() {
		return nil, nil
	}
	settings, last := tlsSettings(v), l.stores.Load()
	// These are read before Load reads them, so that a change in between is seen the next time. Load reports the errors.
	keys, _ := settings.KeyStore.Read()
	trusted, _ := settings.TrustStore.Read()
	next := &stores{source: sha256.Sum256(fmt.Appendf(nil, "%#v %x %x", settings, sha256.Sum256(keys), sha256.Sum256(trusted)))}
	if last != nil && last.source == next.source {
		return last, nil
	}
	var err error
	if next.Config, err = settings.Load(); err != nil {
		return nil, err
	}
	if next.server, err = next.Server(clientAuthTypes[l.clientAuth]); err != nil {
		return nil, err
	}
	if last == nil {
		return next, l.checkFirst(next, settings.KeyStore.Location != "")
	}
	return next, l.checkRotation(v, last, next)
}

// checkFirst stops the start only where Kafka does, on the listener between brokers. It spares PEM text,
// which may be in the dynamic config, where only a running broker can mend it.
func (l *Listener) checkFirst(first *stores, inFile bool) error {
	if !l.InterBroker {
		return nil
	}
	err := checkValid(first, l.set.host.Now())
	if err == nil && !l.set.host.Standalone() {
		err = l.checkPeers(first, first)
	}
	if err != nil && !inFile {
		l.set.host.Logger().Error("brokers cannot connect to this one", "listener", l.Name, "error", err)
		return nil
	}
	return err
}

func (l *Listener) checkRotation(v view, last, next *stores) error {
	now := l.set.host.Now()
	if !slices.EqualFunc(last.shown(), next.shown(), (*x509.Certificate).Equal) {
		if err := checkValid(next, now); err != nil {
			return err
		}
		for _, old := range last.Keys {
			if err := checkSuccessor(v, old.Leaf, next); err != nil {
				return err
			}
		}
	}
	expired := func(c *x509.Certificate) bool { return now.After(c.NotAfter) }
	switch {
	case slices.EqualFunc(last.Trusted, next.Trusted, (*x509.Certificate).Equal):
	case next.Trusted == nil:
		return errors.New("without its trust store it would trust every public authority")
	case len(slices.DeleteFunc(slices.Clone(next.Trusted), expired)) == 0:
		return errors.New("every certificate of the trust store has expired")
	}
	// Other brokers are likely to have the old stores, and later the new ones. If the old ones don't work, nothing is lost.
	if l.InterBroker && l.checkPeers(last, last) == nil {
		if err := errors.Join(l.checkPeers(last, next), l.checkPeers(next, last)); err != nil {
			return fmt.Errorf("%w; to change the authority, first add it to every broker's trust store, and remove the old one last", err)
		}
	}
	return nil
}

func checkValid(s *stores, now time.Time) error {
	for _, key := range s.Keys {
		if usages := key.Leaf.ExtKeyUsage; len(usages) > 0 && !slices.Contains(usages, x509.ExtKeyUsageServerAuth) && !slices.Contains(usages, x509.ExtKeyUsageAny) {
			return fmt.Errorf("the certificate %q is not for servers: its extended key usage lacks serverAuth", subjectOf(key.Leaf))
		}
	}
	for _, c := range s.shown() {
		switch {
		case now.After(c.NotAfter):
			return fmt.Errorf("the certificate %q expired at %s", subjectOf(c), c.NotAfter.Format(time.RFC3339))
		case now.Before(c.NotBefore):
			return fmt.Errorf("the certificate %q is not valid before %s", subjectOf(c), c.NotBefore.Format(time.RFC3339))
		}
	}
	return nil
}

// checkSuccessor makes sure that clients who accepted the old certificate for its names find them in a new one.
func checkSuccessor(v view, old *x509.Certificate, next *stores) (err error) {
	for _, key := range next.Keys {
		lost := slices.DeleteFunc(namesOf(old), func(name string) bool { return slices.Contains(namesOf(key.Leaf), name) })
		switch {
		case !strings.EqualFold(subjectOf(old), subjectOf(key.Leaf)) && !get(v, allowOtherSubject):
			err = fmt.Errorf("the new certificate is for %q, but the old one for %q; ssl.allow.dn.changes=true allows that", subjectOf(key.Leaf), subjectOf(old))
		case len(lost) > 0 && !get(v, allowFewerNames):
			err = fmt.Errorf("the new certificate lacks the old one's alternative names %q; ssl.allow.san.changes=true allows that", lost)
		default:
			return nil
		}
	}
	return err
}

// checkPeers returns why a broker with the stores of client could not connect to this one with those of server.
func (l *Listener) checkPeers(client, server *stores) error {
	err := client.VerifyServer(tlsconfig.Chain(server.Keys[0]), l.Host)
	if err == nil && l.clientAuth == "required" {
		err = server.VerifyClient(tlsconfig.Chain(client.Keys[0]))
	}
	if err != nil {
		return fmt.Errorf("brokers would not accept each other's certificates (%w)", advised(err))
	}
	return nil
}

// shown returns the certificates that a client is sent.
func (s *stores) shown() (all []*x509.Certificate) {
	for _, key := range s.Keys {
		all = append(all, tlsconfig.Chain(key)...)
	}
	return all
}

func subjectOf(c *x509.Certificate) string {
	name, _ := principal.DistinguishedName(c.RawSubject) // It has been parsed before.
	return name
}

func namesOf(c *x509.Certificate) []string {
	names := slices.Concat(c.DNSNames, c.EmailAddresses)
	for _, address := range c.IPAddresses {
		names = append(names, address.String())
	}
	for _, uri := range c.URIs {
		names = append(names, uri.String())
	}
	return names
}

func (s *Set) certificates() (all []api.Certificate) {
	for _, l := range s.all {
		all = slices.Concat(all, l.describe("keystore"), l.describe("truststore"))
	}
	return all
}

func (l *Listener) describe(store string) (all []api.Certificate) {
	current := l.stores.Load()
	if current == nil {
		return nil
	}
	certificates := current.Trusted
	if store == "keystore" {
		certificates = current.shown()
	}
	for _, c := range certificates {
		all = append(all, api.Certificate{Listener: l.Name, Store: store, Subject: subjectOf(c), Serial: c.SerialNumber.Text(16), NotAfter: c.NotAfter})
	}
	return all
}

// warnOfExpiry names the certificate of each store that is the first to expire.
func (l *Listener) warnOfExpiry() {
	for _, store := range []string{"keystore", "truststore"} {
		all := l.describe(store)
		if len(all) == 0 {
			continue
		}
		c := slices.MinFunc(all, func(a, b api.Certificate) int { return a.NotAfter.Compare(b.NotAfter) })
		log := l.set.host.Logger().With(slog.String("listener", l.Name), slog.String("store", store), slog.String("subject", c.Subject))
		switch left := c.NotAfter.Sub(l.set.host.Now()); {
		case left < 0:
			log.Error("a certificate has expired; replace it", "expired", c.NotAfter)
		case left < expiryNotice.Get(l.set.settings()):
			log.Warn("a certificate expires soon; replace it", "expires", c.NotAfter)
		}
	}
}
