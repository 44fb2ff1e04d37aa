// Package keystore reads key and trust stores in PEM, PKCS12 and JKS. The content decides the
// format, much as Java takes a PKCS12 file for the type JKS.
package keystore

import (
	"bytes"
	"cmp"
	"crypto"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
)

// These errors tell the caller which setting to blame.
var (
	ErrStorePassword = errors.New("the store's password is wrong or missing, or the file is damaged")
	ErrKeyPassword   = errors.New("the key's password is wrong or missing")
)

// Keys returns each key of a store with its certificate chain. The keys' password defaults to the store's.
func Keys(data []byte, storePassword, keyPassword string) ([]tls.Certificate, error) {
	c, err := read(data, storePassword)
	if err != nil {
		return nil, err
	}
	if len(c.keys) == 0 {
		return nil, errors.New("it holds no private key, but a key store needs a certificate and its key")
	}
	var pairs []tls.Certificate
	for _, unlock := range c.keys {
		key, err := unlock(cmp.Or(keyPassword, storePassword))
		if errors.Is(err, ErrKeyPassword) && keyPassword != "" && storePassword != "" {
			// keytool accepts -keypass for PKCS12, and then locks the key with the store's password.
			key, err = unlock(storePassword)
		}
		if err != nil {
			return nil, err
		}
		pair, err := withChain(key, c.certificates)
		if err != nil {
			return nil, cmp.Or(c.unreadable, err)
		}
		pairs = append(pairs, pair)
	}
	return pairs, nil
}

// Trusted returns every certificate of a store. Like Java, it reads a JKS file without its password.
func Trusted(data []byte, password string) ([]*x509.Certificate, error) {
	c, err := read(data, password)
	if err != nil {
		return nil, err
	}
	if len(c.certificates) == 0 {
		return nil, cmp.Or(c.unreadable, errors.New("it holds no certificate"))
	}
	return c.certificates, nil
}

// contents is what a store of any format holds.
type contents struct {
	keys         []lockedKey
	certificates []*x509.Certificate
	// unreadable says why a certificate was left out. Java's own trust store has some that Go refuses.
	unreadable error
}

type lockedKey func(password string) (crypto.Signer, error)

func read(data []byte, password string) (*contents, error) {
	switch c := new(contents); {
	case len(data) == 0:
		return nil, errors.New("it is empty")
	case bytes.HasPrefix(data, []byte{0xfe, 0xed, 0xfe, 0xed}):
		return c, c.readJKS(data, password)
	case bytes.HasPrefix(data, []byte{0xce, 0xce, 0xce, 0xce}):
		return nil, errors.New("it is JCEKS: convert it with `keytool -importkeystore -deststoretype PKCS12`")
	case bytes.Contains(data, []byte(pemBegin)):
		return c, c.readPEM(string(data))
	case data[0] == 0x30: // An ASN.1 sequence.
		return c, c.readPKCS12(data, password)
	}
	return nil, errors.New("it is none of PEM, PKCS12 and JKS")
}

func (c *contents) addCertificate(der []byte) {
	certificate, err := x509.ParseCertificate(der)
	if err != nil {
		c.unreadable = fmt.Errorf("a certificate is unreadable: %w", err)
	} else if !slices.ContainsFunc(c.certificates, certificate.Equal) {
		c.certificates = append(c.certificates, certificate)
	}
}

// withChain finds the key's certificate and its issuers, since tools store them in any order.
func withChain(key crypto.Signer, certificates []*x509.Certificate) (tls.Certificate, error) {
	pair := tls.Certificate{PrivateKey: key}
	public, _ := key.Public().(interface{ Equal(crypto.PublicKey) bool })
	at := slices.IndexFunc(certificates, func(c *x509.Certificate) bool { return public.Equal(c.PublicKey) })
	switch {
	case len(certificates) == 0:
		return pair, errors.New("it holds a key but no certificate")
	case at < 0:
		return pair, errors.New("the private key does not match the certificate")
	}
	pair.Leaf = certificates[at]
	for rest := slices.Clone(certificates); at >= 0; {
		last := rest[at]
		pair.Certificate, rest = append(pair.Certificate, last.Raw), slices.Delete(rest, at, at+1)
		at = slices.IndexFunc(rest, func(c *x509.Certificate) bool {
			return bytes.Equal(c.RawSubject, last.RawIssuer) && last.CheckSignatureFrom(c) == nil
		})
	}
	return pair, nil
}

// parseKey reads PKCS #8, and the older forms of RSA and EC keys.
func parseKey(der []byte) (crypto.Signer, error) {
	if key, err := x509.ParsePKCS1PrivateKey(der); err == nil {
		return key, nil
	}
	if key, err := x509.ParseECPrivateKey(der); err == nil {
		return key, nil
	}
	key, _ := x509.ParsePKCS8PrivateKey(der)
	if signer, ok := key.(crypto.Signer); ok {
		return signer, nil
	}
	return nil, errors.New("the private key is damaged, or is not RSA, ECDSA or Ed25519; keytool makes DSA keys unless it is given -keyalg")
}
