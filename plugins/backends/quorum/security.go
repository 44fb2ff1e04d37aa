package quorum

import (
	"cmp"
	"crypto/x509"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"strings"

	"github.com/klamm/klamm/internal/tlsconfig"
	"github.com/klamm/klamm/plugins/backends/quorum/internal/link"
	"github.com/klamm/klamm/plugins/internal/principal"
)

// security returns the controller listener's TLS, or nil if it is PLAINTEXT.
func (s settings) security(logger *slog.Logger) (*link.TLS, error) {
	name := s.controllerListener()
	switch protocol := s.protocolOf(name); protocol {
	case "PLAINTEXT":
		return nil, nil
	case "SSL":
	case "":
		return nil, fmt.Errorf("listener %q has no security protocol: add %[1]s:SSL or %[1]s:PLAINTEXT to listener.security.protocol.map", name)
	default:
		return nil, fmt.Errorf("the controller listener %s is %s, but it can only be SSL, with certificates on both ends, or PLAINTEXT: "+
			"change it in listener.security.protocol.map", name, protocol)
	}

	prefix := "listener.name." + strings.ToLower(name) + "."
	ssl := settings(func(key string) string { return cmp.Or(s(prefix+"ssl."+key), s("ssl."+key)) })
	stores := tlsconfig.Settings{
		KeyStore: tlsconfig.Store{
			Location: ssl("keystore.location"), Type: ssl("keystore.type"), Password: ssl("keystore.password"),
			Inline: tlsconfig.InlinePair(ssl("keystore.key"), ssl("keystore.certificate.chain")),
		},
		TrustStore: tlsconfig.Store{
			Location: ssl("truststore.location"), Type: ssl("truststore.type"), Password: ssl("truststore.password"), Inline: ssl("truststore.certificates"),
		},
		KeyPassword: ssl("key.password"), Protocol: ssl("protocol"), Protocols: ssl.list("enabled.protocols"), CipherSuites: ssl.list("cipher.suites"),
	}
	if auth := s(prefix + "ssl.client.auth"); auth != "" && !strings.EqualFold(auth, "required") {
		return nil, fmt.Errorf("%sssl.client.auth is %s, but whoever gets through that listener can change anything: set it to required", prefix, auth)
	}
	if !stores.TrustStore.IsSet() {
		return nil, fmt.Errorf("set %sssl.truststore.location, or the controller listener would admit every certificate that a public authority has signed", prefix)
	}
	rules, err := principal.ParseRules(cmp.Or(ssl("principal.mapping.rules"), "DEFAULT"))
	if err != nil {
		return nil, fmt.Errorf("ssl.principal.mapping.rules: %w", err)
	}
	secure, err := link.NewTLS(stores, s.admission(rules), logger)
	if err != nil {
		return nil, fmt.Errorf("the controller listener %s: %w", name, err)
	}
	return secure, nil
}

// protocolOf follows Kafka, which takes a controller listener for PLAINTEXT only where nothing speaks of security.
func (s settings) protocolOf(listener string) string {
	const key = "listener.security.protocol.map"
	secured := func(name string) bool {
		name = strings.ToUpper(name)
		return name == "SSL" || strings.HasPrefix(name, "SSL:") || strings.HasPrefix(name, "SASL_")
	}
	switch mapped := s.entry(key, listener); {
	case mapped != "":
		return strings.ToUpper(mapped)
	case secured(listener):
		return listener
	case listener == "", listener == "PLAINTEXT", s(key) == "" && !slices.ContainsFunc(s.list("listeners"), secured):
		return "PLAINTEXT"
	}
	return ""
}

// guardsClientsOnly reports whether a port without TLS at address would be the way round the node's other guards.
func (s settings) guardsClientsOnly(address string) bool {
	host, _, _ := net.SplitHostPort(address)
	guarded := s("authorizer.class.name")+s("sasl.enabled.mechanisms") != "" || strings.EqualFold(s("ssl.client.auth"), "required")
	return guarded && host != "localhost" && !net.ParseIP(host).IsLoopback()
}

// admission keeps out clients that share the nodes' authority. No ACL binds on this port, so under ACLs it is for super users.
func (s settings) admission(rules principal.Rules) func(*x509.Certificate) error {
	return func(c *x509.Certificate) error {
		if s("authorizer.class.name") == "" {
			return nil
		}
		user, err := principal.DistinguishedName(c.RawSubject)
		if err == nil {
			user, err = rules.Apply(user)
		}
		if err == nil && !slices.ContainsFunc(strings.Split(s("super.users"), ";"), func(p string) bool { return strings.TrimSpace(p) == "User:"+user }) {
			return fmt.Errorf("%q is not in super.users", "User:"+user)
		}
		return err
	}
}
