package keystore

import (
	"crypto/hmac"
	"crypto/x509/pkix"
	"encoding/asn1"
	"errors"
	"fmt"
)

// The structures of RFC 7292, as far as they are needed.
type (
	pfx struct {
		Version  int
		AuthSafe typed
		MAC      macData `asn1:"optional"`
	}
	macData struct {
		Digest struct {
			Algorithm pkix.AlgorithmIdentifier
			Sum       []byte
		}
		Salt       []byte
		Iterations int `asn1:"optional,default:1"`
	}
	// typed is a ContentInfo, a SafeBag or a CertBag. A bag's attributes follow, and are not read.
	typed struct {
		Type  asn1.ObjectIdentifier
		Value asn1.RawValue `asn1:"tag:0,explicit,optional"`
	}
	encryptedData struct {
		Version int
		Content struct {
			Type       asn1.ObjectIdentifier
			Algorithm  pkix.AlgorithmIdentifier
			Ciphertext []byte `asn1:"tag:0,optional"`
		}
	}
)

const (
	oidData           = "1.2.840.113549.1.7.1"
	oidEncryptedData  = "1.2.840.113549.1.7.6"
	oidKeyBag         = "1.2.840.113549.1.12.10.1.1"
	oidShroudedKeyBag = "1.2.840.113549.1.12.10.1.2"
	oidCertificateBag = "1.2.840.113549.1.12.10.1.3"
	oidPBMAC1         = "1.2.840.113549.1.5.14"
)

func (c *contents) readPKCS12(data []byte, password string) error {
	var (
		file  pfx
		body  []byte
		safes []typed
	)
	if unmarshal(data, &file) != nil || unmarshal(file.AuthSafe.Value.Bytes, &body) != nil || unmarshal(body, &safes) != nil {
		return errors.New("it is damaged, or is not PKCS12; a certificate in DER becomes PEM with `openssl x509 -inform der`")
	}
	if err := file.MAC.verify(body, password); err != nil {
		return err
	}
	for _, safe := range safes {
		bags, err := openSafe(safe, password)
		if err != nil {
			return err
		}
		for _, bag := range bags {
			if err := c.addBag(bag); err != nil {
				return err
			}
		}
	}
	return nil
}

// verify passes a file that has no MAC, and like Java does not check one without a password.
func (m macData) verify(body []byte, password string) error {
	if m.Digest.Sum == nil || password == "" {
		return nil
	}
	algorithm := m.Digest.Algorithm
	var key []byte
	digest, err := digestOf(algorithm)
	switch {
	case algorithm.Algorithm.String() == oidPBMAC1:
		var p pbes2
		if err = unmarshal(algorithm.Parameters.FullBytes, &p); err == nil {
			digest, err = digestOf(p.Scheme)
		}
		if err == nil {
			key, err = p.key(password, 0)
		}
	case err == nil:
		key, err = salted{m.Salt, m.Iterations}.derive(digest, password, forMAC, digest().Size())
	}
	if err != nil {
		return err
	}
	mac := hmac.New(digest, key)
	mac.Write(body)
	if !hmac.Equal(mac.Sum(nil), m.Digest.Sum) {
		return ErrStorePassword
	}
	return nil
}

func openSafe(safe typed, password string) (bags []typed, err error) {
	var content []byte
	switch safe.Type.String() {
	case oidData:
		err = unmarshal(safe.Value.Bytes, &content)
	case oidEncryptedData:
		var sealed encryptedData
		if err = unmarshal(safe.Value.Bytes, &sealed); err == nil {
			content, err = decrypt(sealed.Content.Algorithm, sealed.Content.Ciphertext, password, ErrStorePassword)
		}
	default:
		err = fmt.Errorf("its content of type %s is not protected by a password", safe.Type)
	}
	if err != nil {
		return nil, err
	}
	return bags, unmarshal(content, &bags)
}

func (c *contents) addBag(bag typed) error {
	switch bag.Type.String() {
	case oidKeyBag:
		c.keys = append(c.keys, openKey(bag.Value.Bytes))
	case oidShroudedKeyBag:
		c.keys = append(c.keys, encryptedKey(bag.Value.Bytes))
	case oidCertificateBag:
		var certificate typed
		var der []byte
		if err := unmarshal(bag.Value.Bytes, &certificate); err != nil {
			return err
		}
		if err := unmarshal(certificate.Value.Bytes, &der); err != nil {
			return err
		}
		c.addCertificate(der)
	}
	return nil
}

var errDamaged = errors.New("it is damaged")

func unmarshal(der []byte, into any) error {
	if _, err := asn1.Unmarshal(der, into); err != nil {
		return errDamaged // The parser's message is a dump of its state.
	}
	return nil
}

// isDER tells a plaintext from the noise that a wrong password yields.
func isDER(data []byte) bool {
	var value asn1.RawValue
	rest, err := asn1.Unmarshal(data, &value)
	return err == nil && len(rest) == 0 && value.Tag == asn1.TagSequence
}
