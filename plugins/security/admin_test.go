package security_test

import (
	"crypto/tls"
	"encoding/json"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/internal/brokertest"
	"github.com/klamm/klamm/internal/testcert"
	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/plugins/admin"
	"github.com/klamm/klamm/plugins/kafka"
	"github.com/klamm/klamm/plugins/security"
)

// askWho returns the principal that the admin API takes a caller for, or else the status, and the server's certificate.
// login is empty, or user:password.
func askWho(t *testing.T, b *brokertest.Broker, config *tls.Config, login string) (who, serial string) {
	t.Helper()
	r, err := http.NewRequestWithContext(t.Context(), http.MethodGet, admin.URL(b.Host())+"/api/v1/self", nil)
	if err != nil {
		t.Fatal(err)
	}
	if user, password, ok := strings.Cut(login, ":"); ok {
		r.SetBasicAuth(user, password)
	}
	resp, err := (&http.Transport{TLSClientConfig: config, DisableKeepAlives: true}).RoundTrip(r)
	if err != nil {
		return "no answer", ""
	}
	defer resp.Body.Close()
	if resp.TLS != nil {
		serial = resp.TLS.PeerCertificates[0].SerialNumber.String()
	}
	var self struct{ Principal string }
	if resp.StatusCode != http.StatusOK || json.NewDecoder(resp.Body).Decode(&self) != nil {
		return resp.Status[:3], serial
	}
	return self.Principal, serial
}

func wantWho(t *testing.T, b *brokertest.Broker, config *tls.Config, login, want string) {
	t.Helper()
	if got, _ := askWho(t, b, config, login); got != want {
		t.Errorf("with the login %q, the caller is %s, want %s", login, got, want)
	}
}

func TestTheAdminAPIHasTheBrokersUsersAsTheyAreNow(t *testing.T) {
	r := startRealm(t, 2)
	b, admin := r.brokers[1], r.login(r.brokers[0], "admin")
	wantWho(t, b, nil, "", "401")
	wantWho(t, b, nil, ":", "401")
	wantWho(t, b, nil, "ana:admin-secret", "401")
	wantWho(t, b, nil, "ana:ana-secret", "User:ana")
	r.want(admin, r.setPassword("ana", "pä:ss"), nil)
	wantWho(t, b, nil, "ana:ana-secret", "401")
	wantWho(t, b, nil, "ana:pä:ss", "User:ana")
	r.want(admin, deleteUser("ana"), nil)
	wantWho(t, b, nil, "ana:pä:ss", "401")

	if log := b.Log(); !strings.Contains(log, `result=refused action=Authenticate detail=Basic principal=User:ana host=127.0.0.1 listener=ADMIN`) ||
		strings.Contains(log, "-secret") {
		t.Error("the audit log lacks the failed login, or has a password")
	}
}

func TestTheAdminAPIIsNoWayAroundALogin(t *testing.T) {
	ca := testcert.New(t, "ca")
	server, ana, forged := ca.Issue(t, "broker"), ca.Issue(t, "ana"), testcert.New(t, "ana")
	const (
		mutual = "listener.security.protocol.map=PLAINTEXT:SSL ssl.client.auth=required "
		sasl   = "listener.security.protocol.map=PLAINTEXT:SASL_SSL sasl.enabled.mechanisms=SCRAM-SHA-256 "
		https  = "admin.ssl.enable=true "
	)
	type caller struct {
		certificate *testcert.Identity
		login, want string
	}
	for name, c := range map[string]struct {
		settings string
		callers  []caller
	}{
		"nothing is set up":                {"", []caller{{nil, "", kernel.Anonymous}, {nil, "bo:bo", kernel.Anonymous}}},
		"passwords for it alone":           {"admin.sasl.mechanisms=SCRAM-SHA-512", []caller{{nil, "", "401"}, {nil, "bo:bo", "User:bo"}}},
		"a mechanism that no listener has": {sasl, []caller{{nil, "bo:bo", "401"}}},
		"certificates but no TLS here":     {mutual, []caller{{nil, "", "401"}, {nil, "bo:bo", "401"}}},
		"certificates":                     {mutual + https, []caller{{&ana, "", "User:CN=ana"}, {&forged, "", "no answer"}, {nil, "", "no answer"}}},
		"certificates or passwords": {
			sasl + "listener.name.admin.ssl.client.auth=requested admin.sasl.mechanisms=SCRAM-SHA-512 ssl.principal.mapping.rules=RULE:^CN=(.*)$/$1/",
			[]caller{{&ana, "", "User:ana"}, {&ana, "bo:bo", "User:bo"}, {&ana, "bo:wrong", "401"}, {nil, "bo:bo", "User:bo"}, {nil, "", "401"}},
		},
		"a certificate that no listener takes": {sasl + https + "ssl.client.auth=required", []caller{{&ana, "", "401"}}},
		"an authority that no listener trusts": {
			mutual + https + "listener.name.plaintext.ssl.truststore.location=" + forged.TrustStore, []caller{{&ana, "", "401"}},
		},
	} {
		t.Run(name, func(t *testing.T) {
			settings := pairs(append(strings.Fields(c.settings), "scram.bootstrap.users=SCRAM-SHA-512=[name=bo,password=bo]",
				"inter.broker.listener.name=PLAINTEXT", "ssl.keystore.location="+server.KeyStore, "ssl.truststore.location="+ca.TrustStore)...)
			// It makes no difference which of the two modules opens first.
			for _, modules := range [][]kernel.Module{{kafka.Module, security.Module, admin.Module}, {kafka.Module, admin.Module, security.Module}} {
				b := brokertest.Start(t, brokertest.Options{Modules: modules, Settings: settings})
				for _, from := range c.callers {
					config := ca.Client()
					if from.certificate != nil {
						config = ca.Client(*from.certificate)
					}
					wantWho(t, b, config, from.login, from.want)
				}
			}
		})
	}
}

func TestTheAdminAPIsCertificateRotates(t *testing.T) {
	ca := testcert.New(t, "ca")
	first, second, third := ca.Issue(t, "broker"), ca.Issue(t, "broker"), ca.Issue(t, "broker")
	const key = "listener.name.admin.ssl.keystore.location"
	r := startRealm(t, 1, key+"="+first.KeyStore, "ssl.file.check.interval.ms=10")
	b := r.brokers[0]
	shows := func(id testcert.Identity) bool {
		_, serial := askWho(t, b, ca.Client(), "ana:ana-secret")
		return serial == serialOf(id)
	}
	if !shows(first) {
		t.Fatal("the admin API does not show its certificate")
	}
	r.want(r.login(b, "admin"), setConfig(kmsg.ConfigResourceTypeBroker, "1", key, second.KeyStore), nil)
	if !shows(second) {
		t.Error("dynamic config did not change the certificate")
	}
	r.must(os.WriteFile(second.KeyStore, slices.Concat(third.Key, third.Certificate), 0o600))
	for !shows(third) {
		r.must(r.ctx.Err())
	}
}
