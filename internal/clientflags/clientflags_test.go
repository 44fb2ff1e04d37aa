package clientflags_test

import (
	"context"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/internal/brokertest"
	"github.com/klamm/klamm/internal/clientflags"
	"github.com/klamm/klamm/internal/process"
	"github.com/klamm/klamm/internal/zktree"
	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/plugins/backends/zookeeper"
	"github.com/klamm/klamm/plugins/kafka"
)

// askController runs a command that needs an advertised address.
func askController(ctx context.Context, args ...string) error {
	cmd := &cobra.Command{}
	flags := clientflags.Add(cmd)
	if err := cmd.ParseFlags(args); err != nil {
		return err
	}
	return flags.Run(ctx, func(ctx context.Context, client *kgo.Client) error {
		_, err := kmsg.NewPtrListPartitionReassignmentsRequest().RequestWith(ctx, client)
		return err
	})
}

// answering returns the address of a server that reads four bytes, says its text and hangs up.
func answering(t *testing.T, text string) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			word := make([]byte, 4)
			if _, _ = io.ReadFull(conn, word); string(word) == "srvr" {
				_, _ = io.WriteString(conn, text)
			}
			_ = conn.Close()
		}
	}()
	return listener.Addr().String()
}

func TestAWrongAddressIsExplained(t *testing.T) {
	unused, err := process.FreeAddr()
	if err != nil {
		t.Fatal(err)
	}
	modules := []kernel.Module{kafka.Module}
	broker := brokertest.Start(t, brokertest.Options{Modules: modules}).Addr()
	misled := brokertest.Start(t, brokertest.Options{Modules: modules, Settings: map[string]string{"advertised.listeners": "PLAINTEXT://" + unused}}).Addr()
	secured := filepath.Join(t.TempDir(), "zookeeper.properties")
	settings := "zookeeper.clientCnxnSocket=org.apache.zookeeper.ClientCnxnSocketNetty\nzookeeper.ssl.client.enable=true\nzookeeper.ssl.truststore.location=missing.jks"
	if err := os.WriteFile(secured, []byte(settings), 0o600); err != nil {
		t.Fatal(err)
	}
	ctx := zktree.WithDialer(t.Context(), zookeeper.Module.(zktree.Dialer))
	for line, want := range map[string]string{
		"--bootstrap-server " + unused:                                   "is a broker running there?",
		"--bootstrap-server " + misled:                                   "advertises " + unused + ", which cannot be reached from here",
		"--bootstrap-server " + answering(t, "Zookeeper version: 3.8.4"): "is ZooKeeper, not a broker: write --zookeeper",
		"--bootstrap-server " + answering(t, "220 mail"):                 "does not answer as a broker",
		"--zookeeper " + unused + "/kafka":                               "nothing answers there",
		"--zookeeper " + broker:                                          "write --bootstrap-server " + broker,
		"--zookeeper " + unused + " --zk-tls-config-file " + secured:     "missing.jks",
		"--command-property secret":                                      "key=value",
	} {
		if err := askController(ctx, strings.Fields(line)...); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", line, err, want)
		}
	}
	if err := askController(t.Context(), "--zookeeper", unused); err == nil || !strings.Contains(err.Error(), "add zookeeper.Module") {
		t.Errorf("in a build without ZooKeeper: %v", err)
	}
	if err := askController(ctx, "--broker-list", unused+",PLAINTEXT://"+broker); err != nil {
		t.Errorf("with one live server of two: %v", err)
	}
}
