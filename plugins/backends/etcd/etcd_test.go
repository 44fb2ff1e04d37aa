//go:build interop

package etcd_test

import (
	"maps"
	"os"
	"strings"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"

	"github.com/klamm/klamm/internal/brokertest"
	"github.com/klamm/klamm/internal/properties"
	"github.com/klamm/klamm/internal/realetcd"
	"github.com/klamm/klamm/internal/testcert"
	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/plugins/backends/etcd"
	"github.com/klamm/klamm/plugins/kafka"
)

func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

func TestTheExampleWorksOnAnEtcdThatDemandsTLSAndALogin(t *testing.T) {
	ca, ctx := testcert.New(t, "ca"), t.Context()
	server, client := ca.Issue(t, "localhost"), ca.Issue(t, "nobody")
	cluster := must(realetcd.NewCluster(t.TempDir(), 1,
		"--cert-file="+server.KeyStore, "--key-file="+server.KeyStore, "--trusted-ca-file="+ca.TrustStore, "--client-cert-auth"))(t)
	t.Cleanup(cluster.Kill)
	must(0, cluster.Start(ctx))(t)
	root := must(clientv3.New(clientv3.Config{Endpoints: cluster.Endpoints(), TLS: ca.Client(client), Logger: zap.NewNop()}))(t)
	defer root.Close()
	for _, name := range []string{"root", "klamm"} {
		must(root.UserAdd(ctx, name, "change-me"))(t)
		must(root.RoleAdd(ctx, name))(t)
		must(root.UserGrantRole(ctx, name, name))(t)
	}
	must(root.RoleGrantPermission(ctx, "klamm", "/klamm/", clientv3.GetPrefixRangeEnd("/klamm/"), clientv3.PermissionType(clientv3.PermReadWrite)))(t)
	must(root.AuthEnable(ctx))(t)

	_, text, _ := strings.Cut(string(must(os.ReadFile("README.md"))(t)), "```properties")
	text, _, _ = strings.Cut(text, "```")
	example := must(properties.ParseMap([]byte(strings.NewReplacer(
		"127.0.0.1:2379", cluster[0].Addr, "/etc/klamm/etcd-ca.pem", ca.TrustStore, "/etc/klamm/etcd-client.pem", client.KeyStore).Replace(text))))(t)
	example["etcd.session.timeout.ms"] = "60000"
	broker := func(key, value string) *brokertest.Broker {
		settings := maps.Clone(example)
		settings[key] = value
		return brokertest.New(t, brokertest.Options{Modules: []kernel.Module{kafka.Module, etcd.Module}, Settings: settings})
	}

	b := broker("etcd.prefix", "/klamm")
	b.Start()
	b.CreateTopic(kernel.NewTopic{Name: "orders", Partitions: 200, ReplicationFactor: 1})
	if b.Restart(); b.Host().Image().Topic("orders") == nil {
		t.Error("the topic is gone after a restart")
	}

	example["etcd.connection.timeout.ms"] = "5000"
	for _, c := range [][3]string{
		{"etcd.password", "guess", "access denied"},
		{"etcd.prefix", "/other", "access denied"},
		{"etcd.ssl.truststore.location", testcert.New(t, "stranger").TrustStore, "unknown authority"},
		{"etcd.endpoints", "http://" + cluster[0].Addr, "write https:// with TLS"},
	} {
		if err := broker(c[0], c[1]).TryStart(); err == nil || !strings.Contains(err.Error(), c[2]) {
			t.Errorf("with %s=%s the start gave %v, want %q", c[0], c[1], err, c[2])
		}
	}
}
