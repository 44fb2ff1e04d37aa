package sasl

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/internal/scramcred"
	"github.com/klamm/klamm/plugins/kafka/api"
)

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
