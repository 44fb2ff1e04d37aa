package main

import (
	"context"
	"log/slog"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/klamm/klamm/internal/brokertest"
	"github.com/klamm/klamm/internal/testcert"
	"github.com/klamm/klamm/internal/testlog"
	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/kernel/config"
)

// boot runs the standard build on a config file until the test ends. It changes only the folder,
// and the host and port of what has port 9092.
func boot(t *testing.T, file string, overrides ...string) (addr string, log *testlog.Buffer) {
	text, err := os.ReadFile(file)
	if err != nil {
		t.Fatal(err)
	}
	addr, log = freeAddr(t), &testlog.Buffer{}
	moved := filepath.Join(t.TempDir(), filepath.Base(file))
	if err := os.WriteFile(moved, regexp.MustCompile(`[a-z]*:9092`).ReplaceAll(text, []byte(addr)), 0o600); err != nil {
		t.Fatal(err)
	}
	static, err := config.Load(config.Sources{File: moved, Overrides: append(overrides, "log.dirs="+t.TempDir(), "admin.listener=127.0.0.1:0")})
	if err != nil {
		t.Fatal(err)
	}
	logger := slog.New(slog.NewTextHandler(log, &slog.HandlerOptions{Level: slog.LevelWarn}))
	broker, err := kernel.NewWith(kernel.Edges{Logger: logger}, static, modules()...)
	if err != nil {
		t.Fatal(err)
	}
	stopped := make(chan error, 1)
	go func() { stopped <- broker.Run(t.Context()); close(stopped) }()
	t.Cleanup(func() {
		if err := <-stopped; err != nil {
			t.Error(err)
		}
	})
	select {
	case <-broker.Ready():
	case err := <-stopped:
		t.Fatalf("%s does not boot: %v", file, err)
	}
	return addr, log
}

func produceOne(t *testing.T, addr string, options ...kgo.Opt) {
	client, err := kgo.NewClient(append(options, kgo.SeedBrokers(addr), kgo.AllowAutoTopicCreation())...)
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	ctx, cancel := context.WithTimeout(t.Context(), brokertest.Patience)
	defer cancel()
	if err := client.ProduceSync(ctx, &kgo.Record{Topic: "greetings", Value: []byte("hello")}).FirstErr(); err != nil {
		t.Fatal(err)
	}
}

// shippedFiles returns the files in configs that need ZooKeeper, or those that do not. The one for three nodes boots in tests/quorum.
func shippedFiles(t *testing.T, zooKeeper bool) (files []string) {
	all, _ := filepath.Glob("../../configs/*.properties")
	for _, file := range all {
		text, err := os.ReadFile(file)
		if err != nil {
			t.Fatal(err)
		}
		if strings.Contains(string(text), "\nzookeeper.connect=") == zooKeeper && filepath.Base(file) != "quorum.properties" {
			files = append(files, file)
		}
	}
	if len(files) == 0 {
		t.Fatal("configs has no such file")
	}
	return files
}

func wantEveryKeyUsed(t *testing.T, log *testlog.Buffer) {
	if text := log.String(); strings.Contains(text, "unknown key") || strings.Contains(text, "ignores these") {
		t.Errorf("a shipped file has a key without effect:\n%s", text)
	}
}

func TestShippedFilesBoot(t *testing.T) {
	for _, file := range shippedFiles(t, false) {
		t.Run(filepath.Base(file), func(t *testing.T) {
			var overrides []string
			var options []kgo.Opt
			if filepath.Base(file) == "tls-and-sasl.properties" { // Its reader brings a certificate and a password.
				id := testcert.New(t, "localhost")
				overrides = []string{"ssl.keystore.location=" + id.KeyStore, "scram.bootstrap.users=SCRAM-SHA-512=[name=admin,password=secret]"}
				options = []kgo.Opt{kgo.DialTLSConfig(id.Client()), kgo.SASL(scram.Auth{User: "admin", Pass: "secret"}.AsSha512Mechanism())}
			}
			addr, log := boot(t, file, overrides...)
			wantEveryKeyUsed(t, log)
			produceOne(t, addr, options...)
		})
	}
}

func TestSettingsThatKafka4ShipsBoot(t *testing.T) {
	addr, log := boot(t, "testdata/kafka4.properties")
	if text := log.String(); strings.Contains(text, "unknown key") || strings.Count(text, "ignores these") != 1 {
		t.Errorf("want one warning about ignored keys and none about unknown ones, got:\n%s", text)
	}
	produceOne(t, addr)
}
