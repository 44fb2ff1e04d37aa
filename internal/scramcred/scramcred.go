// Package scramcred derives and spells SCRAM credentials as Kafka does. Like Kafka it takes a password's UTF-8
// bytes as they are, without SASLprep.
package scramcred

import (
	"crypto/hmac"
	"crypto/pbkdf2"
	"crypto/rand"
	"crypto/sha256"
	"crypto/sha512"
	"encoding/base64"
	"errors"
	"fmt"
	"hash"
	"math/big"
	"strconv"
	"strings"
)

// A Mechanism is a kind of SCRAM, by its name in SASL. That is also its key in a user's config.
type Mechanism string

// The mechanisms.
const (
	SHA256 Mechanism = "SCRAM-SHA-256"
	SHA512 Mechanism = "SCRAM-SHA-512"
)

// Kafka's bounds on a credential's iterations. The lower one is the default.
const (
	MinIterations = 4096
	MaxIterations = 16384
)

const (
	saltBits  = 130
	saltBytes = (saltBits + 7) / 8
)

// Mechanisms returns them in the order of their numbers.
func Mechanisms() []Mechanism { return []Mechanism{SHA256, SHA512} }

// Numbered returns the mechanism that has a number in Kafka's protocol.
func Numbered(n int8) (Mechanism, bool) {
	if n != 1 && n != 2 {
		return "", false
	}
	return Mechanisms()[n-1], true
}

// Number is the inverse of [Numbered].
func (m Mechanism) Number() int8 {
	if m == SHA256 {
		return 1
	}
	return 2
}

// Hash returns a new hash of the mechanism's kind.
func (m Mechanism) Hash() hash.Hash {
	if m == SHA256 {
		return sha256.New()
	}
	return sha512.New()
}

// A Salted is a password as a client hands it to a broker. Whoever has it can log in.
type Salted struct {
	Salt, Password []byte
	Iterations     int
}

// Salt hashes a password with a new salt.
func (m Mechanism) Salt(password string, iterations int) (Salted, error) {
	random := make([]byte, saltBytes)
	rand.Read(random)
	return m.SaltWith(SpellSalt(random), password, iterations)
}

// SpellSalt makes a salt of at least 17 random bytes, in the form of Kafka's: a number of 130 bits, in base 36.
// Anyone can ask for a user's salt, so one of another form would show that the user exists.
func SpellSalt(random []byte) []byte {
	number := new(big.Int).SetBytes(random[:saltBytes])
	return number.Rsh(number, 8*saltBytes-saltBits).Append(nil, 36)
}

// SaltWith hashes a password with the salt given.
func (m Mechanism) SaltWith(salt []byte, password string, iterations int) (Salted, error) {
	if iterations < MinIterations || iterations > MaxIterations {
		return Salted{}, fmt.Errorf("%s takes %d to %d iterations, not %d", m, MinIterations, MaxIterations, iterations)
	}
	salted, err := pbkdf2.Key(m.Hash, password, salt, iterations, m.Hash().Size())
	return Salted{Salt: salt, Password: salted, Iterations: iterations}, err
}

// A Credential is what a broker keeps of a password.
type Credential struct {
	Salt, StoredKey, ServerKey []byte
	Iterations                 int
}

// Credential returns what is stored for a salted password.
func (m Mechanism) Credential(s Salted) Credential {
	sign := func(text string) []byte {
		mac := hmac.New(m.Hash, s.Password)
		mac.Write([]byte(text))
		return mac.Sum(nil)
	}
	stored := m.Hash()
	stored.Write(sign("Client Key"))
	return Credential{Salt: s.Salt, StoredKey: stored.Sum(nil), ServerKey: sign("Server Key"), Iterations: s.Iterations}
}

// Matches reports whether c was made from the password. It takes a millisecond or more.
func (m Mechanism) Matches(c Credential, password string) bool {
	salted, err := m.SaltWith(c.Salt, password, c.Iterations)
	return err == nil && hmac.Equal(m.Credential(salted).StoredKey, c.StoredKey)
}

// Encode returns the credential as a user's config holds it.
func (c Credential) Encode() string {
	text := base64.StdEncoding.EncodeToString
	return fmt.Sprintf("salt=%s,stored_key=%s,server_key=%s,iterations=%d", text(c.Salt), text(c.StoredKey), text(c.ServerKey), c.Iterations)
}

// Decode is the inverse of [Credential.Encode]. Its error quotes nothing.
func Decode(text string) (c Credential, err error) {
	binary := map[string]*[]byte{"salt": &c.Salt, "stored_key": &c.StoredKey, "server_key": &c.ServerKey}
	for field := range strings.SplitSeq(text, ",") {
		name, value, _ := strings.Cut(strings.TrimSpace(field), "=")
		if name == "iterations" {
			c.Iterations, err = strconv.Atoi(value)
		} else if target := binary[name]; target != nil {
			*target, err = base64.StdEncoding.DecodeString(value)
		}
		if err != nil {
			break
		}
	}
	if err != nil || len(c.Salt) == 0 || len(c.StoredKey) == 0 || len(c.ServerKey) == 0 || c.Iterations <= 0 {
		return Credential{}, errors.New("the credential lacks a valid salt, stored_key, server_key or iterations")
	}
	return c, nil
}
