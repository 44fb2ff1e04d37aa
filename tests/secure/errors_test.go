//go:build interop

package secure

import (
	"encoding/binary"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/internal/process"
	"github.com/klamm/klamm/internal/properties"
	"github.com/klamm/klamm/internal/rawkafka"
	"github.com/klamm/klamm/internal/realkafka"
	"github.com/klamm/klamm/tests/internal/fixture"
)

// A talk is one connection, and notes what the broker says on it.
type talk struct {
	t     *testing.T
	conn  *rawkafka.Conn
	notes []string
	over  bool
}

func (k *talk) note(format string, args ...any) {
	k.notes = append(k.notes, fmt.Sprintf(format, args...))
}

func (k *talk) do(req kmsg.Request) kmsg.Response {
	if k.over {
		return nil
	}
	resp, err := k.conn.Do(fixture.Context(k.t), req)
	if k.over = err != nil; k.over {
		k.note("closed")
		return nil
	}
	return resp
}

func (k *talk) handshake(version int16, name string) *talk {
	if resp, ok := k.do(&kmsg.SASLHandshakeRequest{Version: version, Mechanism: name}).(*kmsg.SASLHandshakeResponse); ok {
		k.note("handshake %d %s", resp.ErrorCode, slices.Sorted(slices.Values(resp.SupportedMechanisms)))
	}
	return k
}

// token notes a step only if it ends the login, since Klamm lets an unknown user of SCRAM go one step further on purpose.
func (k *talk) token(token string) (answer []byte, ok bool) {
	resp, ok := k.do(&kmsg.SASLAuthenticateRequest{Version: 2, SASLAuthBytes: []byte(token)}).(*kmsg.SASLAuthenticateResponse)
	switch {
	case !ok:
		return nil, false
	case resp.ErrorCode != 0:
		k.note("error %d: %s", resp.ErrorCode, *resp.ErrorMessage)
	case resp.SessionLifetimeMillis != 0:
		k.note("lasts %d ms", resp.SessionLifetimeMillis)
	}
	return resp.SASLAuthBytes, resp.ErrorCode == 0
}

func (k *talk) login(name, user, password string) *talk {
	session, token, err := mechanism(name, user, password).Authenticate(k.t.Context(), "")
	k.handshake(1, name)
	for done := false; !done && err == nil; {
		answer, ok := k.token(string(token))
		if !ok {
			break
		}
		done, token, err = session.Challenge(answer)
	}
	return k
}

func (k *talk) bare(token string) {
	_, _ = k.conn.Write(append(binary.BigEndian.AppendUint32(nil, uint32(len(token))), token...))
	answer, _ := io.ReadAll(io.LimitReader(k.conn, 4))
	k.note("bare %x", answer)
}

func TestSASLAnswersAsKafkaDoes(t *testing.T) {
	t.Parallel()
	const listener = "SASL_PLAINTEXT"
	settings := append(saslSettings(listener), "listener.name.sasl_plaintext.scram-sha-512.connections.max.reauth.ms=3600000",
		"listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SASL_PLAINTEXT:SASL_PLAINTEXT")
	start := func(b *process.Broker, err error) (open, guarded string) {
		fixture.Check(t, err)
		text, err := os.ReadFile(b.ConfigFile)
		fixture.Check(t, err)
		before, _ := properties.ParseMap(text)
		guarded, err = process.FreeAddr()
		fixture.Check(t, err)
		fixture.Check(t, b.Configure("listeners="+before["listeners"]+","+listener+"://"+guarded))
		fixture.Start(t, &b.Server)
		admin := kadm.NewClient(fixture.Client(t, b.Addr))
		for user, password := range map[string]string{"ana": "secret", "bo": "other"} {
			_, err = admin.AlterUserSCRAMs(fixture.Context(t), nil, []kadm.UpsertSCRAM{{User: user, Mechanism: kadm.ScramSha512, Iterations: 4096, Password: password}})
			fixture.Check(t, err)
			fixture.Eventually(t, func() error {
				if said := converse(t, guarded, func(k *talk) { k.login("SCRAM-SHA-512", user, password) }); !strings.HasSuffix(said, "served") {
					return fmt.Errorf("%s can't log in: %s", user, said)
				}
				return nil
			})
		}
		return b.Addr, guarded
	}
	klammOpen, klamm := start(fixture.Klamm(t).NewStandalone(t.TempDir(), settings...))
	kafkaOpen, kafka := start(fixture.Kafka(t, realkafka.V4).NewStandalone(fixture.Context(t), t.TempDir(), settings...))

	const scram = "SCRAM-SHA-512"
	token := func(name, token string) func(*talk) { return func(k *talk) { k.handshake(1, name).token(token) } }
	scripts := map[string]func(*talk){
		"no login":                     func(*talk) {},
		"a token before the handshake": func(k *talk) { k.token("\x00ana\x00secret") },
		"an unknown mechanism":         func(k *talk) { k.handshake(1, "GSSAPI") },
		"a mechanism in lower case":    func(k *talk) { k.handshake(0, "plain") },
		"PLAIN":                        func(k *talk) { k.login("PLAIN", "ana", "secret") },
		"PLAIN, a wrong password":      func(k *talk) { k.login("PLAIN", "ana", "wrong") },
		"PLAIN, an unknown user":       func(k *talk) { k.login("PLAIN", "cy", "secret") },
		"PLAIN, no user":               token("PLAIN", "\x00\x00secret"),
		"PLAIN, no password":           token("PLAIN", "\x00ana\x00"),
		"PLAIN, too few fields":        token("PLAIN", "ana"),
		"PLAIN, too many fields":       token("PLAIN", "\x00ana\x00secret\x00\x00"),
		"PLAIN, as oneself":            token("PLAIN", "ana\x00ana\x00secret"),
		"PLAIN, as another":            token("PLAIN", "bo\x00ana\x00secret"),
		"PLAIN, version 0":             func(k *talk) { k.handshake(0, "PLAIN").bare("\x00ana\x00secret") },
		"PLAIN, version 0 and wrong":   func(k *talk) { k.handshake(0, "PLAIN").bare("\x00ana\x00wrong") },
		"PLAIN, twice":                 func(k *talk) { k.login("PLAIN", "ana", "secret").login("PLAIN", "bo", "other") },
		"SCRAM, a wrong password":      func(k *talk) { k.login(scram, "ana", "wrong") },
		"SCRAM, an unknown user":       func(k *talk) { k.login(scram, "cy", "secret") },
		"SCRAM, the other hash":        func(k *talk) { k.login("SCRAM-SHA-256", "ana", "secret") },
		"SCRAM, malformed":             token(scram, "hello"),
		"SCRAM, channel binding":       token(scram, "p=tls-unique,,n=ana,r=abc"),
		"SCRAM, as another":            token(scram, "n,a=bo,n=ana,r=abc"),
		"SCRAM, again":                 func(k *talk) { k.login(scram, "ana", "secret").login(scram, "ana", "secret") },
		"SCRAM, again and wrong":       func(k *talk) { k.login(scram, "ana", "secret").login(scram, "ana", "wrong") },
		"SCRAM, again as another":      func(k *talk) { k.login(scram, "ana", "secret").login(scram, "bo", "other") },
		"SCRAM, again with PLAIN":      func(k *talk) { k.login(scram, "ana", "secret").login("PLAIN", "ana", "secret") },
	}
	compare := func(name, klamm, kafka string) {
		if ours, theirs := converse(t, klamm, scripts[name]), converse(t, kafka, scripts[name]); ours != theirs {
			t.Errorf("%s:\nKlamm: %s\nKafka: %s", name, ours, theirs)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(scripts)) {
		compare(name, klamm, kafka)
	}
	compare("PLAIN", klammOpen, kafkaOpen)
}

// converse returns what a broker says to a script, and whether it serves the connection afterwards.
func converse(t *testing.T, addr string, script func(*talk)) string {
	conn, err := rawkafka.Dial(fixture.Context(t), addr)
	fixture.Check(t, err)
	defer conn.Close()
	k := &talk{t: t, conn: conn}
	script(k)
	if k.do(&kmsg.MetadataRequest{Version: 4}) != nil {
		k.note("served")
	}
	return strings.Join(k.notes, "; ")
}
