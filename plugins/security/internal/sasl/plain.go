package sasl

import (
	"crypto/sha256"
	"crypto/subtle"
	"fmt"
	"strings"
)

// Passwords are the users of PLAIN. Only hashes are kept, so that a comparison's time tells nothing, not even a length.
type Passwords map[string][sha256.Size]byte

// Add lets a user log in.
func (p Passwords) Add(user, password string) { p[user] = sha256.Sum256([]byte(password)) }

// Match takes as long for an unknown user as for a known one.
func (p Passwords) Match(user, password string) bool {
	want, known := p[user]
	got := sha256.Sum256([]byte(password))
	return subtle.ConstantTimeCompare(want[:], got[:]) == 1 && known && password != ""
}

// plain is the mechanism of RFC 4616.
type plain struct {
	passwords func() Passwords
	claimed   string
}

func (p *plain) user() string { return p.claimed }

func (p *plain) step(token []byte) (answer []byte, done bool, _ error) {
	fields := strings.SplitN(string(token), "\x00", 4)
	if len(fields) != 3 {
		return nil, false, refusal(fmt.Sprintf("Invalid SASL/PLAIN response: expected 3 tokens, got %d", len(fields)))
	}
	actAs, password := fields[0], fields[2]
	switch p.claimed = fields[1]; {
	case p.claimed == "":
		return nil, false, refusal("Authentication failed: username not specified")
	case password == "":
		return nil, false, refusal("Authentication failed: password not specified")
	case !p.passwords().Match(p.claimed, password):
		return nil, false, refusal("Authentication failed: Invalid username or password")
	case actAs != "" && actAs != p.claimed:
		return nil, false, errOtherIdentity
	}
	return nil, true, nil
}
