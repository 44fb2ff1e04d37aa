package sasl

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/subtle"
	"encoding/base64"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/klamm/klamm/internal/scramcred"
)

// The client's messages in RFC 5802, without channel binding, which Kafka doesn't offer.
var (
	clientFirst = regexp.MustCompile(`^(n,(?:a=(` + saslName + `))?,)(n=(` + saslName + `),r=([!-+\--~]+)(` + extensions + `))$`)
	clientFinal = regexp.MustCompile(`^(c=([^,]*),r=([^,]+)` + extensions + `),p=([^,]+)$`)
	unescape    = strings.NewReplacer("=2C", ",", "=3D", "=")
)

const (
	saslName   = `(?:[^\x00,=]|=2C|=3D)+`
	extensions = `(?:,[A-Za-z]+=[^,]*)*`
)

var (
	errMalformed   = errors.New("its SCRAM message is malformed")
	errUnknownUser = errors.New("there is no such user")
	errPassword    = errors.New("the password is wrong")
	errToken       = refusal("Authentication failed: Klamm has no delegation tokens")
)

type scram struct {
	policy    *Policy
	mechanism scramcred.Mechanism

	claimed    string
	credential scramcred.Credential
	// These are set by the first step. transcript is the messages so far, which both proofs sign.
	header, nonce, transcript string
}

func (s *scram) user() string { return s.claimed }

func (s *scram) step(token []byte) (answer []byte, done bool, err error) {
	if s.nonce == "" {
		answer, err = s.first(string(token))
		return answer, false, err
	}
	answer, err = s.final(string(token))
	return answer, err == nil, err
}

func (s *scram) first(message string) ([]byte, error) {
	m := clientFirst.FindStringSubmatch(message)
	if m == nil {
		return nil, errMalformed
	}
	header, actAs, bare, user, nonce, more := m[1], m[2], m[3], m[4], m[5], m[6]
	switch s.claimed = unescape.Replace(user); {
	case actAs != "" && actAs != user:
		return nil, errOtherIdentity
	case strings.Contains(strings.ToLower(more), ",tokenauth=true"):
		return nil, errToken
	}
	s.credential = s.decoy()
	if stored, known := s.policy.Credential(s.mechanism, s.claimed); known {
		s.credential = stored
	}
	s.header, s.nonce = header, nonce+rand.Text()
	answer := fmt.Sprintf("r=%s,s=%s,i=%d", s.nonce, base64.StdEncoding.EncodeToString(s.credential.Salt), s.credential.Iterations)
	s.transcript = bare + "," + answer
	return []byte(answer), nil
}

// decoy stands in for an unknown user, who thus fails where a wrong password does. Its salt stays the same from one
// try to the next, and looks like those that Kafka's tools and Klamm's make.
func (s *scram) decoy() scramcred.Credential {
	return scramcred.Credential{Salt: scramcred.SpellSalt(s.sign(s.policy.DecoyKey(), s.claimed)), Iterations: scramcred.MinIterations}
}

func (s *scram) final(message string) ([]byte, error) {
	m := clientFinal.FindStringSubmatch(message)
	if m == nil {
		return nil, errMalformed
	}
	withoutProof, binding, nonce := m[1], m[2], m[3]
	key, err := base64.StdEncoding.DecodeString(m[4])
	s.transcript += "," + withoutProof
	signature := s.sign(s.credential.StoredKey, s.transcript)
	// librdkafka before 2.6.1 puts its own nonce before the whole one, and Kafka allows that.
	if err != nil || len(key) != len(signature) || !strings.HasSuffix(nonce, s.nonce) || binding != base64.StdEncoding.EncodeToString([]byte(s.header)) {
		return nil, errMalformed
	}
	subtle.XORBytes(key, key, signature)
	stored := s.mechanism.Hash()
	stored.Write(key)
	switch matches := hmac.Equal(stored.Sum(nil), s.credential.StoredKey); {
	case s.credential.StoredKey == nil:
		return nil, errUnknownUser
	case !matches:
		return nil, errPassword
	}
	// The user may have been deleted, or given another password, since the first step.
	if now, known := s.policy.Credential(s.mechanism, s.claimed); !known || !hmac.Equal(now.StoredKey, s.credential.StoredKey) {
		return nil, errPassword
	}
	return []byte("v=" + base64.StdEncoding.EncodeToString(s.sign(s.credential.ServerKey, s.transcript))), nil
}

func (s *scram) sign(key []byte, text string) []byte {
	mac := hmac.New(s.mechanism.Hash, key)
	mac.Write([]byte(text))
	return mac.Sum(nil)
}
