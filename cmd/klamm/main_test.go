package main

import (
	"context"
	"flag"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/klamm/klamm/internal/brokertest"
	"github.com/klamm/klamm/internal/process"
	"github.com/klamm/klamm/internal/rawkafka"
	"github.com/klamm/klamm/internal/wake"
	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/plugins/kafka"
	"github.com/klamm/klamm/plugins/quotas"
)

var update = flag.Bool("update", false, "rewrite generated pages and recorded output")

func TestMain(m *testing.M) { testscript.Main(m, map[string]func(){"klamm": main}) }

// TestScripts runs each file of testdata beside a broker of its own, which has the topic "orders".
// $BROKER is its address, $CLIENT a --command-config that names it, and $FREE an unused address.
func TestScripts(t *testing.T) {
	scripts, err := filepath.Glob("testdata/*.txtar")
	if err != nil || len(scripts) == 0 {
		t.Fatalf("no scripts: %v", err)
	}
	for _, script := range scripts {
		broker := startBroker(t)
		testscript.Run(t, testscript.Params{
			Files: []string{script}, UpdateScripts: *update, RequireExplicitExec: true,
			Cmds: map[string]func(*testscript.TestScript, bool, []string){"await": await, "awaitport": awaitPort},
			Setup: func(env *testscript.Env) error {
				client := filepath.Join(env.WorkDir, "client.properties")
				env.Setenv("BROKER", broker.Addr())
				env.Setenv("CLIENT", client)
				env.Setenv("KLAMM_ADMIN_LISTENER", "127.0.0.1:0")
				env.Setenv("FREE", freeAddr(t))
				env.Setenv("GORACE", "atexit_sleep_ms=0")
				return os.WriteFile(client, []byte("client.id=script\nbootstrap.servers="+broker.Addr()), 0o600)
			},
		})
	}
}

func startBroker(t *testing.T) *brokertest.Broker {
	broker := brokertest.Start(t, brokertest.Options{Modules: []kernel.Module{kafka.Module, quotas.Module}})
	broker.CreateTopic(kernel.NewTopic{Name: "orders", Partitions: 1, ReplicationFactor: 1})
	return broker
}

// await returns when a broker answers at the address.
func await(ts *testscript.TestScript, _ bool, args []string) {
	ctx, cancel := context.WithTimeout(context.Background(), brokertest.Patience)
	defer cancel()
	for err := rawkafka.Probe(ctx, args[0]); err != nil; err = rawkafka.Probe(ctx, args[0]) {
		if !wake.Sleep(ctx, 10*time.Millisecond) {
			ts.Fatalf("no broker at %s: %v", args[0], err)
		}
	}
}

// awaitPort returns when something listens at the address. A broker holds requests until it is ready.
func awaitPort(ts *testscript.TestScript, _ bool, args []string) {
	ctx, cancel := context.WithTimeout(context.Background(), brokertest.Patience)
	defer cancel()
	conn, err := rawkafka.Dial(ctx, args[0])
	for err != nil && wake.Sleep(ctx, 10*time.Millisecond) {
		conn, err = rawkafka.Dial(ctx, args[0])
	}
	ts.Check(err)
	ts.Check(conn.Close())
}

func freeAddr(t *testing.T) string {
	addr, err := process.FreeAddr()
	if err != nil {
		t.Error(err)
	}
	return addr
}
