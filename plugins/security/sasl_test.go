package security_test

import (
	"encoding/binary"
	"io"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl/plain"

	"github.com/klamm/klamm/internal/rawkafka"
	"github.com/klamm/klamm/kernel/config"
	"github.com/klamm/klamm/sdk"
)

var saslMechanisms = []string{"PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"}

func TestAnUnknownUserFailsJustAsAWrongPasswordDoes(t *testing.T) {
	t.Parallel()
	const delay = 50 * time.Millisecond
	s := startSite(t, "SASL_PLAINTEXT", "connection.failed.authentication.delay.ms=50")
	challenge := regexp.MustCompile(`,s=[^,]+,i=4096$`)
	fail := func(name, user string) (steps int, salt, message string) {
		conn, began := s.dial(nil), time.Now()
		answers, err := s.login(conn, mechanism(name, user, "wrong"))
		if err == nil || time.Since(began) < delay {
			t.Fatalf("%s as %s gave %v after %v", name, user, err, time.Since(began))
		}
		s.wantClosed(conn)
		return len(answers), challenge.FindString(string(answers[0].SASLAuthBytes)), err.Error()
	}
	for _, name := range saslMechanisms {
		steps, salt, message := fail(name, "ana")
		unknownSteps, decoy, unknownMessage := fail(name, "nobody")
		s.Restart()
		_, decoyAgain, _ := fail(name, "nobody")
		if steps != unknownSteps || message != unknownMessage || (salt == "") != (decoy == "") || decoy != decoyAgain || (salt == "") != (name == "PLAIN") {
			t.Errorf("%s: ana got %d steps, %q, %q; nobody got %d, %q then %q, %q", name, steps, salt, message, unknownSteps, decoy, decoyAgain, unknownMessage)
		}
		audited := regexp.MustCompile(`audit result=refused action=Authenticate detail=` + name + ` principal=User:nobody`)
		s.until("the audit line", func() bool { return audited.MatchString(s.Log()) })
	}
	_, err := s.login(s.dial(nil), plain.Auth{Zid: "ana", User: "bo", Pass: "other"}.AsMechanism())
	s.wantText(err, "authorization id that is different")
}

func TestOnlyApiVersionsAndSASLAreServedBeforeALogin(t *testing.T) {
	t.Parallel()
	s := startSite(t, "SASL_PLAINTEXT", "connection.authentication.timeout.ms=600000")
	versions, err := s.dial(nil).Do(s.ctx(), kmsg.NewPtrApiVersionsRequest())
	s.must(err)
	for _, api := range versions.(*kmsg.ApiVersionsResponse).ApiKeys {
		for _, handshaken := range []bool{false, true} {
			key := kmsg.Key(api.ApiKey)
			if handshaken && key == kmsg.SASLAuthenticate || !handshaken && (key == kmsg.ApiVersions || key == kmsg.SASLHandshake) {
				continue
			}
			conn := s.dial(nil)
			if handshaken {
				_, err := conn.Do(s.ctx(), &kmsg.SASLHandshakeRequest{Version: 1, Mechanism: "PLAIN"})
				s.must(err)
			}
			// The header is enough: the broker must not wait for the body.
			s.must(binary.Write(conn, binary.BigEndian, []int16{0, 100, api.ApiKey, api.MaxVersion, 0, 1}))
			s.wantClosed(conn)
		}
	}
	large := s.dial(nil)
	s.must(binary.Write(large, binary.BigEndian, []int16{0, 16<<10 + 1, kmsg.ApiVersions.Int16(), 0, 0, 1}))
	s.wantClosed(large)
	s.untilLogged("sasl.server.max.receive.size is 16384")
}

func TestALoginHasADeadlineThatRequestsDoNotExtend(t *testing.T) {
	t.Parallel()
	s := startSite(t, "SASL_SSL", "connection.authentication.timeout.ms=1000")
	var member *rawkafka.Conn
	s.until("a login in time", func() bool {
		member = s.dial(s.ca.Client())
		_, err := s.login(member, mechanism("PLAIN", "ana", "secret"))
		return err == nil
	})
	silent, chatty := s.dial(nil), s.dial(s.ca.Client())
	s.until("the hang-up", func() bool { _, err := chatty.Do(s.ctx(), kmsg.NewPtrApiVersionsRequest()); return err != nil })
	s.wantClosed(silent)
	s.wantText(s.who(member), "User:ana")
}

func TestTheFirstHandshakeIsFollowedByBareTokens(t *testing.T) {
	t.Parallel()
	s := startSite(t, "SASL_PLAINTEXT")
	for _, name := range saslMechanisms {
		for password, want := range map[string]string{"secret": "User:ana", "wrong": "error"} {
			conn := s.dial(nil)
			_, err := conn.Do(s.ctx(), &kmsg.SASLHandshakeRequest{Mechanism: name})
			s.must(err)
			session, token, err := mechanism(name, "ana", password).Authenticate(s.ctx(), "")
			for done := false; !done && err == nil; {
				var size uint32
				_, _ = conn.Write(append(binary.BigEndian.AppendUint32(nil, uint32(len(token))), token...))
				if err = binary.Read(conn, binary.BigEndian, &size); err == nil {
					answer, _ := io.ReadAll(io.LimitReader(conn, int64(size)))
					done, token, err = session.Challenge(answer)
				}
			}
			s.wantText(s.who(conn), want)
		}
	}
}

func TestALoginEndsUnlessTheSameUserRenewsIt(t *testing.T) {
	t.Parallel()
	s := startSite(t, "SASL_PLAINTEXT", "connections.max.reauth.ms=3600000", outside+"scram-sha-256.connections.max.reauth.ms=1")
	renew := func(first, name, user, password string) (string, error) {
		conn := s.dial(nil)
		answers, err := s.login(conn, mechanism(first, "ana", "secret"))
		s.must(err)
		s.wantText(answers[len(answers)-1].SessionLifetimeMillis, "3600000")
		_, err = s.login(conn, mechanism(name, user, password))
		return s.who(conn), err
	}
	for _, c := range []struct{ first, name, user, password, who, err string }{
		{"PLAIN", "PLAIN", "ana", "secret", "User:ana", "<nil>"},
		{"SCRAM-SHA-512", "SCRAM-SHA-512", "ana", "secret", "User:ana", "<nil>"},
		{"SCRAM-SHA-512", "SCRAM-SHA-512", "ana", "wrong", "error", "during re-authentication"},
		{"PLAIN", "PLAIN", "bo", "other", "error", "Cannot change principals"},
		{"PLAIN", "SCRAM-SHA-512", "ana", "secret", "error", ""},
	} {
		who, err := renew(c.first, c.name, c.user, c.password)
		s.wantText(who, c.who)
		s.wantText(err, c.err)
	}
	s.untilLogged("it changed its mechanism")
	brief := s.dial(nil)
	_, err := s.login(brief, mechanism("SCRAM-SHA-256", "ana", "secret"))
	s.must(err)
	s.until("the login to end", func() bool { return s.who(brief) != "User:ana" })
	s.untilLogged("older than connections.max.reauth.ms")
}

func TestALoginThatNeverEndsCannotBeRenewed(t *testing.T) {
	t.Parallel()
	s := startSite(t, "SASL_PLAINTEXT")
	conn := s.dial(nil)
	_, err := s.login(conn, mechanism("PLAIN", "ana", "secret"))
	s.must(err)
	_, err = s.login(conn, mechanism("PLAIN", "bo", "other"))
	s.wantText(err, kerr.IllegalSaslState.Message)
	s.wantText(s.who(conn), "User:ana")
}

func TestPlainUsersChangeWhileTheBrokerRuns(t *testing.T) {
	t.Parallel()
	s := startSite(t, "SASL_PLAINTEXT")
	s.wantText(alter(s.Broker, "plain.sasl.jaas.config="+plainModule+";"), "PLAIN has no users")
	s.must(alter(s.Broker, "plain.sasl.jaas.config="+plainModule+`user_bo="new";`))
	for password, want := range map[string]string{"new": "<nil>", "other": "Invalid username or password"} {
		_, err := s.login(s.dial(nil), mechanism("PLAIN", "bo", password))
		s.wantText(err, want)
	}
}

func TestUserQuotasFollowThePrincipal(t *testing.T) {
	t.Parallel()
	for protocol, limited := range map[string]string{"SASL_SSL": "ana", "SSL": "CN=ana"} {
		s := startSite(t, protocol, "ssl.client.auth=required")
		s.must(s.Host().Config().Alter(s.ctx(), config.Change{
			Entity: sdk.Entity{Kind: sdk.UserEntity, Name: limited}, Edits: []config.Edit{{Key: "producer_byte_rate", Value: "100"}},
		}))
		for user, password := range map[string]string{"ana": "secret", "bo": "other"} {
			conn := s.dial(s.ca.Client(s.ca.Issue(t, user)))
			_, _ = s.login(conn, mechanism("PLAIN", user, password)) // SSL answers that no login is due.
			resp, err := conn.Do(s.ctx(), &kmsg.ProduceRequest{Version: 9, Acks: 1, Topics: []kmsg.ProduceRequestTopic{
				{Topic: "orders", Partitions: []kmsg.ProduceRequestTopicPartition{{Records: make([]byte, 50_000)}}},
			}})
			s.must(err)
			if throttle := resp.(*kmsg.ProduceResponse).ThrottleMillis; (throttle > 0) != strings.HasSuffix(limited, user) {
				t.Errorf("over %s, %s is throttled for %d ms", protocol, user, throttle)
			}
		}
	}
}
