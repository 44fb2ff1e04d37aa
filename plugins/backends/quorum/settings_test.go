package quorum

import (
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/klamm/klamm/internal/testcert"
	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/kernel/config"
	"github.com/klamm/klamm/plugins/kafka"
	"github.com/klamm/klamm/plugins/security"
)

// read takes the settings of voter 1 of 3, with changes that have semicolons between them.
func read(changes string) (*node, error) {
	values := map[string]string{
		"process.roles": "broker,controller", "node.id": "1", "controller.quorum.voters": "1@a:9093,2@b:9093,3@c:9093",
		"controller.listener.names": "CONTROLLER", "listeners": "PLAINTEXT://:9092,CONTROLLER://:9093", "log.dirs": "/logs",
	}
	for change := range strings.SplitSeq(changes, ";") {
		if key, value, _ := strings.Cut(change, "="); value != "" {
			values[key] = value
		} else {
			delete(values, key)
		}
	}
	broker, err := kernel.NewWith(kernel.Edges{Logger: slog.New(slog.DiscardHandler)}, config.FromMap(values), Module, kafka.Module, security.Module)
	if err != nil {
		return nil, err
	}
	return readSettings(broker.Host())
}

func TestKRaftsKeysAreReadAsPeopleWriteThem(t *testing.T) {
	const dynamic = "controller.quorum.voters=;controller.quorum.bootstrap.servers=a:9093,b:9093;"
	ca := testcert.New(t, "ca")
	secured := "listener.security.protocol.map=CONTROLLER:SSL;ssl.keystore.location=" + ca.Issue(t, "a").KeyStore + ";"
	for changes, want := range map[string]string{
		"":                       "voter a:9093 on :9093 in /logs/klamm-quorum",
		"process.roles=":         "voter a:9093",
		"node.id=;broker.id=2":   "voter b:9093",
		"metadata.log.dir=/meta": "in /meta/klamm-quorum",
		"listeners='PLAINTEXT://:1, controller://0.0.0.0:9093'":                       "on 0.0.0.0:9093",
		"controller.quorum.voters=1@[::1]:9093, 2@b:9093":                             "voter [::1]:9093",
		"process.roles=controller;listeners=CONTROLLER://:9093":                       "voter a:9093",
		"process.roles=broker;node.id=4;listeners=PLAINTEXT://:9092":                  "broker of [a:9093 b:9093 c:9093]",
		dynamic + "advertised.listeners=PLAINTEXT://x:9092,CONTROLLER://x:9093":       "voter x:9093",
		dynamic + "listeners=CONTROLLER://b:9093":                                     "voter b:9093",
		secured + "listener.name.controller.ssl.truststore.location=" + ca.TrustStore: "with TLS",

		"controller.quorum.voters=1@a:9093,b:9093":         "write each voter as id@host:port",
		"controller.quorum.voters=1@0.0.0.0:9093,2@b:9093": "write each voter as id@host:port",
		"controller.quorum.voters=1@a:9093,2@a:9093":       "twice",
		dynamic + "controller.quorum.bootstrap.servers=a":  "write each voter as host:port",
		"node.id=":                   "set node.id",
		"node.id=4":                  "node.id 4 is not in controller.quorum.voters",
		"process.roles=broker":       "process.roles lacks controller",
		"controller.listener.names=": "set controller.listener.names",
		"listeners=PLAINTEXT://:1":   "listeners has no fixed port for it",
		"process.roles=broker;controller.quorum.voters=":           "name no voter",
		"listeners=SSL://:9092,CONTROLLER://:9093":                 "has no security protocol",
		"listener.security.protocol.map=PLAINTEXT:PLAINTEXT":       "has no security protocol",
		"listener.security.protocol.map=CONTROLLER:SASL_PLAINTEXT": "can only be SSL",
		"listener.security.protocol.map=CONTROLLER:SASL_SSL":       "can only be SSL",
		secured: "set listener.name.controller.ssl.truststore.location",
		secured + "listener.name.controller.ssl.client.auth=none":                   "set it to required",
		secured + "ssl.keystore.location=;ssl.truststore.location=" + ca.TrustStore: "needs a certificate",
	} {
		n, err := read(changes)
		got := fmt.Sprint(err)
		switch {
		case err != nil:
		case n.Link.TLS != nil:
			got = "with TLS"
		case n.votes:
			got = fmt.Sprintf("voter %s on %s in %s", n.Address, n.Listen, n.Dir)
		default:
			got = fmt.Sprint("broker of ", n.Seeds)
		}
		if !strings.Contains(got, want) {
			t.Errorf("%s: got %q, want %q", changes, got, want)
		}
	}
}

func TestAnOpenPortBesideGuardsIsWarnedOf(t *testing.T) {
	acls := settings(config.FromMap(map[string]string{"authorizer.class.name": "any"}).Get)
	open := settings(config.FromMap(nil).Get)
	if !acls.guardsClientsOnly(":9093") || acls.guardsClientsOnly("127.0.0.1:9093") || open.guardsClientsOnly(":9093") {
		t.Error("want a warning only with guards, and beyond loopback")
	}
}

func FuzzSettings(f *testing.F) {
	f.Add("controller.quorum.voters=1@a:1,2@[::1]:2;listeners=CONTROLLER://:1;listener.security.protocol.map=CONTROLLER:PLAINTEXT")
	f.Fuzz(func(t *testing.T, changes string) {
		if strings.Contains(changes, "location") {
			t.Skip("it would read a file")
		}
		if n, err := read(changes); err == nil && len(n.Seeds) == 0 {
			t.Error("a node has no voter to ask")
		}
	})
}

func TestTheFolderIsFoundWhenTheSettingsChange(t *testing.T) {
	a, b := t.TempDir(), t.TempDir()
	must(0, os.Mkdir(filepath.Join(b, folderName), 0o700))(t)
	if got := must(locate("", []string{a, b}))(t); got != filepath.Join(b, folderName) {
		t.Errorf("got %s", got)
	}
	if _, err := locate(a, []string{b}); err == nil || !strings.Contains(err.Error(), "move it into metadata.log.dir") {
		t.Errorf("got %v", err)
	}
	must(0, os.Mkdir(filepath.Join(a, folderName), 0o700))(t)
	if _, err := locate("", []string{a, b}); err == nil || !strings.Contains(err.Error(), "more than one") {
		t.Errorf("got %v", err)
	}
}
