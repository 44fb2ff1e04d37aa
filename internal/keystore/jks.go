package keystore

import (
	"bytes"
	"crypto"
	"fmt"
	"strings"

	jks "github.com/pavlo-v-chernykh/keystore-go/v4"
)

func (c *contents) readJKS(data []byte, password string) error {
	store := jks.New(jks.WithOrderedAliases(), jks.WithCaseExactAliases())
	// The library compares the digest last, once it has all entries, and has no error value for it.
	switch err := store.Load(bytes.NewReader(data), latin1(password)); {
	case err == nil:
	case !strings.Contains(err.Error(), "invalid digest"):
		return fmt.Errorf("it is damaged JKS: %w", err)
	case password != "":
		return ErrStorePassword
	}
	var trusted []jks.Certificate
	for _, alias := range store.Aliases() {
		if entry, err := store.GetTrustedCertificateEntry(alias); err == nil {
			trusted = append(trusted, entry.Certificate)
			continue
		}
		chain, _ := store.GetPrivateKeyEntryCertificateChain(alias) // There is no third kind of entry.
		for _, certificate := range chain {
			c.addCertificate(certificate.Content)
		}
		c.keys = append(c.keys, func(password string) (crypto.Signer, error) {
			entry, err := store.GetPrivateKeyEntry(alias, latin1(password))
			if err != nil {
				return nil, ErrKeyPassword
			}
			return parseKey(entry.PrivateKey)
		})
	}
	// These come last, so that a key is paired with its own chain and not with an older certificate.
	for _, certificate := range trusted {
		c.addCertificate(certificate.Content)
	}
	return nil
}

// latin1 spells a password for the library, which takes each byte for one of Java's characters.
func latin1(password string) (spelled []byte) {
	for _, r := range password {
		spelled = append(spelled, byte(r))
	}
	return spelled
}
