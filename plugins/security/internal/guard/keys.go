package guard

import (
	"cmp"
	"errors"
	"strings"
	"time"

	"github.com/klamm/klamm/internal/configtype"
	"github.com/klamm/klamm/internal/jaas"
	"github.com/klamm/klamm/internal/saslclient"
	"github.com/klamm/klamm/kernel/config"
	"github.com/klamm/klamm/plugins/internal/principal"
)

var (
	perListener  = config.PerListener()
	perMechanism = config.PerListener("plain", "scram-sha-256", "scram-sha-512")
	live         = config.PerBroker()

	keyStore     = config.String("ssl.keystore.location", "", "The file with the listener's certificate chain and key.", perListener, live)
	keyStoreType = config.String("ssl.keystore.type", "JKS",
		"PEM, PKCS12 or JKS. The key store's content decides among them.", perListener, live)
	keyStorePassword = config.Password("ssl.keystore.password", "", "The password of the key store.", perListener, live)
	keyPassword      = config.Password("ssl.key.password", "", "The password of the key, if it is not the store's.", perListener, live)
	inlineKey        = config.Password("ssl.keystore.key", "", "The key as PEM text, in place of a key store.", perListener, live)
	inlineChain      = config.Password("ssl.keystore.certificate.chain", "", "The certificates of ssl.keystore.key, as PEM text.", perListener, live)

	trustStore = config.String("ssl.truststore.location", "",
		"The file with the authorities that vouch for clients and other brokers. By default, those of the system.", perListener, live)
	trustStoreType = config.String("ssl.truststore.type", "JKS",
		"PEM, PKCS12 or JKS. The trust store's content decides among them.", perListener, live)
	trustStorePassword = config.Password("ssl.truststore.password", "", "The password of the trust store.", perListener, live)
	inlineTrust        = config.Password("ssl.truststore.certificates", "", "The authorities as PEM text, in place of a trust store.", perListener, live)

	clientAuth = config.String("ssl.client.auth", "none",
		"Whether clients show a certificate: none, requested or required. On SASL_SSL it counts only with the listener's prefix.",
		perListener, anyCase("none", "requested", "required"))
	mappingRules = config.String("ssl.principal.mapping.rules", "DEFAULT",
		"How a certificate's subject becomes a user's name: a list of RULE:pattern/replacement/[LU] and DEFAULT.",
		perListener, config.Check(func(text string) error { _, err := principal.ParseRules(text); return err }))
	hostCheck = config.String("ssl.endpoint.identification.algorithm", "https",
		"With https, another broker's certificate must name its advertised host. If empty, any trusted certificate will do.",
		perListener, anyCase("https", ""))
	tlsProtocols = config.List("ssl.enabled.protocols", []string{"TLSv1.2", "TLSv1.3"},
		"The TLS versions. Those before 1.2 are never used.", perListener)
	tlsProtocol = config.String("ssl.protocol", "TLSv1.3",
		"The newest TLS version that this broker offers to another.", perListener, config.OneOf("TLS", "TLSv1.2", "TLSv1.3"))
	cipherSuites = config.List("ssl.cipher.suites", nil, "The cipher suites allowed. By default, all that Go counts as secure.", perListener)

	allowOtherSubject = config.Bool("ssl.allow.dn.changes", false, "Let a running listener take a certificate with another subject.", perListener)
	allowFewerNames   = config.Bool("ssl.allow.san.changes", false,
		"Let a running listener take a certificate that lacks some of the old one's alternative names.", perListener)
	checkInterval = config.Millis("ssl.file.check.interval.ms", 2*time.Second,
		"How often key stores, trust stores and the JAAS file are looked at for a change. With 0, only when the broker's config changes.",
		config.AtLeast(0))
	expiryNotice = config.Millis("ssl.expiry.warning.ms", 30*24*time.Hour,
		"How long before a certificate expires the daily warnings begin.", config.AtLeast(0))

	mechanisms = config.List("sasl.enabled.mechanisms", nil,
		"The mechanisms of a SASL listener: PLAIN, SCRAM-SHA-256, SCRAM-SHA-512.", perListener, config.Check(checkMechanisms))
	brokerMechanism = config.String("sasl.mechanism.inter.broker.protocol", "",
		"The mechanism with which brokers log in to each other. By default, the first of their listener.", config.Check(checkMechanisms))
	jaasLine = config.Password("sasl.jaas.config", "",
		"A JAAS entry, written as listener.name.<name>.<mechanism>.sasl.jaas.config. Its username and password are this broker's login, "+
			"and each user_<name> is a user of PLAIN.", perMechanism, live, config.Check(checkJAAS))
	maxSession = config.Millis("connections.max.reauth.ms", 0,
		"How long a SASL login lasts. A client that has not logged in again by then is closed at its next request. With 0, for ever.",
		perMechanism, config.AtLeast(0))
	failureDelay = config.Millis("connection.failed.authentication.delay.ms", 100*time.Millisecond,
		"How long the answer to a failed SASL login is held back.", config.AtLeast(0))
	maxLoginBytes = config.Int("sasl.server.max.receive.size", 16<<10,
		"The largest request that a SASL listener reads from a client that has not logged in.", perListener, config.AtLeast(1))
)

// Keys returns the settings of TLS and SASL.
func Keys() []config.Declared {
	return []config.Declared{
		keyStore, keyStoreType, keyStorePassword, keyPassword, inlineKey, inlineChain,
		trustStore, trustStoreType, trustStorePassword, inlineTrust,
		clientAuth, mappingRules, hostCheck, tlsProtocols, tlsProtocol, cipherSuites,
		allowOtherSubject, allowFewerNames, checkInterval, expiryNotice,
		mechanisms, brokerMechanism, jaasLine, maxSession, failureDelay, maxLoginBytes,
	}
}

func anyCase(choices ...string) config.Option {
	return config.Check(func(text string) error {
		for _, choice := range choices {
			if strings.EqualFold(text, choice) {
				return nil
			}
		}
		return errors.New(`it must be "` + strings.Join(choices, `" or "`) + `"`)
	})
}

func checkMechanisms(text string) (err error) {
	for _, name := range configtype.Split(text) {
		err = cmp.Or(err, saslclient.CheckMechanism(name))
	}
	return err
}

func checkJAAS(line string) error {
	if line == "" {
		return nil
	}
	entry, err := jaas.ParseLine(line)
	if err != nil {
		return err
	}
	return saslclient.CheckEntry(entry)
}

// A view is the broker's settings as one listener sees them.
type view struct {
	*config.Values
	prefix string
}

func prefixOf(listener string) string { return "listener.name." + strings.ToLower(listener) + "." }

// get prefers the name with the listener's prefix, in whichever layer it is.
func get[T any](v view, key config.Key[T]) T {
	if own := key.Under(v.prefix); own.IsSet(v.Values) {
		return own.Get(v.Values)
	}
	return key.Get(v.Values)
}

// ofMechanism returns the key's name for one mechanism of the listener.
func ofMechanism[T any](v view, key config.Key[T], mechanism string) config.Key[T] {
	return key.Under(v.prefix + strings.ToLower(mechanism) + ".")
}
