package keystore

import (
	"crypto"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"fmt"
	"regexp"
	"strings"
)

const pemBegin = "-----BEGIN "

// pemBlock needs no line breaks, which a value in a properties file or the environment has lost.
var pemBlock = regexp.MustCompile(`(?s)` + pemBegin + `([A-Z0-9 ]+)-----\s*(?:Proc-Type: *4,ENCRYPTED\s*DEK-Info: *(\S+))?(.*?)-----END `)

func (c *contents) readPEM(text string) error {
	text = strings.NewReplacer(`\n`, "\n", `\r`, "\r", `\`, " ").Replace(text)
	blocks := pemBlock.FindAllStringSubmatch(text, -1)
	if len(blocks) != strings.Count(text, pemBegin) {
		return errors.New("a PEM block has no END line; in a properties file, end each line but the last with a backslash")
	}
	for _, block := range blocks {
		kind, cipher := block[1], block[2]
		der, err := base64.StdEncoding.DecodeString(strings.Join(strings.Fields(block[3]), ""))
		switch {
		case err != nil:
			return fmt.Errorf("its %s is damaged: %w", kind, err)
		case kind == "CERTIFICATE":
			c.addCertificate(der)
		case kind == "ENCRYPTED PRIVATE KEY":
			c.keys = append(c.keys, encryptedKey(der))
		case strings.HasSuffix(kind, "PRIVATE KEY") && cipher != "":
			c.keys = append(c.keys, traditionalKey(&pem.Block{Headers: map[string]string{"DEK-Info": cipher}, Bytes: der}))
		case strings.HasSuffix(kind, "PRIVATE KEY"):
			c.keys = append(c.keys, openKey(der))
		}
	}
	return nil
}

func openKey(der []byte) lockedKey {
	return func(string) (crypto.Signer, error) { return parseKey(der) }
}

// traditionalKey reads what `openssl ec -aes256` and `openssl rsa -traditional` write.
func traditionalKey(block *pem.Block) lockedKey {
	return func(password string) (crypto.Signer, error) {
		der, err := x509.DecryptPEMBlock(block, []byte(password)) //nolint:staticcheck // It is weak, but the file is the operator's choice.
		if err != nil || !isDER(der) {
			return nil, ErrKeyPassword
		}
		return parseKey(der)
	}
}
