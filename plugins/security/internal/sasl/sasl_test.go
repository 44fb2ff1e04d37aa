package sasl

import (
	"fmt"
	"math/big"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/internal/scramcred"
	"github.com/klamm/klamm/plugins/kafka/api"
)

// Kafka's tools write a salt as a number of 130 bits in base 36.
func TestDecoysAndRealSaltsHaveKafkasForm(t *testing.T) {
	policy := &Policy{DecoyKey: func() []byte { return []byte("key") }}
	salted, _ := scramcred.SHA256.Salt("secret", scramcred.MinIterations)
	salts, longest := []string{string(salted.Salt)}, 0
	for i := range 100 {
		salts = append(salts, string((&scram{policy: policy, mechanism: scramcred.SHA256, claimed: fmt.Sprint(i)}).decoy().Salt))
	}
	for _, salt := range salts {
		number, ok := new(big.Int).SetString(salt, 36)
		if !ok || number.Text(36) != salt {
			t.Fatalf("%q is no number in base 36", salt)
		}
		longest = max(longest, number.BitLen())
	}
	all := strings.Join(salts, "")
	if longest != 130 || strings.Trim("0123456789abcdefghijklmnopqrstuvwxyz", all) != "" {
		t.Errorf("the salts have up to %d bits, or lack some digits: %q", longest, salts)
	}
}

// The fuzzer can't find the password, so no tokens of its making may log in.
func FuzzLogin(f *testing.F) {
	const password = "w2Zk-unguessable-9Qx"
	passwords := Passwords{}
	passwords.Add("ana", password)
	passwords.Add("nobody", "")
	salted, _ := scramcred.SHA256.Salt(password, scramcred.MinIterations)
	policy := &Policy{
		Mechanisms: []string{"PLAIN", "SCRAM-SHA-256"},
		Passwords:  func() Passwords { return passwords },
		Credential: func(m scramcred.Mechanism, user string) (scramcred.Credential, bool) {
			return m.Credential(salted), user == "ana"
		},
		DecoyKey: func() []byte { return nil },
		Audit:    func(api.Event) {},
	}
	f.Add("PLAIN", []byte("\x00ana\x00wrong"), []byte{})
	f.Add("PLAIN", []byte("\x00nobody\x00"), []byte{})
	f.Add("SCRAM-SHA-256", []byte("n,a=ana,n=ana,r=abc,x=y"), []byte("c=biws,r=abc,p=AAAA"))
	f.Fuzz(func(t *testing.T, mechanism string, first, final []byte) {
		login := policy.NewLogin(api.Caller{})
		for _, req := range []kmsg.Request{
			&kmsg.SASLHandshakeRequest{Version: 1, Mechanism: mechanism},
			&kmsg.SASLAuthenticateRequest{SASLAuthBytes: first},
			&kmsg.SASLAuthenticateRequest{SASLAuthBytes: final},
		} {
			if _, err := login.Answer(t.Context(), req); err != nil {
				break
			}
		}
		if login.Principal() != "" || login.Admit(kmsg.Metadata, 1) == nil {
			t.Fatalf("logged in as %q", login.Principal())
		}
	})
}
