package tlsconfig

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"strings"
)

// Advice says what to change after a client's handshake failed, or "" if the error is not TLS's.
func Advice(err error) string {
	says := func(alert string) bool { return strings.Contains(err.Error(), "remote error: tls: "+alert) }
	switch {
	case is[x509.UnknownAuthorityError](err):
		return "set ssl.truststore.location to a store with the authority that signed the broker's certificate"
	case is[x509.HostnameError](err):
		return "connect by a name that the certificate has, or turn the check off with an empty ssl.endpoint.identification.algorithm"
	case is[*tls.CertificateVerificationError](err):
		return "the broker needs a new certificate"
	case is[tls.RecordHeaderError](err):
		return "that listener does not speak TLS: check security.protocol and the port"
	case says("certificate required"), says("bad certificate"), says("unknown certificate"), says("expired certificate"):
		return "the broker wants a valid certificate from an authority that it trusts: check ssl.keystore.location"
	case says("protocol version"):
		return "the two ends share no TLS version: check ssl.enabled.protocols"
	case says("handshake failure"):
		return "the broker wants a certificate, or shares no cipher suite: check ssl.keystore.location and ssl.cipher.suites"
	}
	return ""
}

func is[E error](err error) bool {
	_, ok := errors.AsType[E](err)
	return ok
}
