package tests

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm/klamm/internal/process"
	"github.com/klamm/klamm/internal/wasmtest"
	"github.com/klamm/klamm/tests/internal/fixture"
)

func TestExampleOfTheLoader(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	for name, version := range map[string]string{"gate.wasm": "1", "gate-2.wasm": "2"} {
		fixture.Check(t, os.WriteFile(filepath.Join(dir, name), wasmtest.Gate{Name: "gate", Version: version}.Assemble(), 0o644))
	}
	out := author(t, dir, fixture.Broker(t, "admin.listener=off").Addr, block(t, "../plugins/loader/README.md", "sh"))
	fixture.WantText(t, out, "Installed gate 1+", "Upgraded gate from 1+", "STORED VERSION", "Rolled gate back from 2+", "Removed gate")
}

func TestPluginThatWasInstalledByHTTPSurvivesAKill(t *testing.T) {
	t.Parallel()
	addr, err := process.FreeAddr()
	fixture.Check(t, err)
	settings := strings.Replace(block(t, "../plugins/admin/README.md", "properties"), "0.0.0.0:9180", addr, 1)
	broker := fixture.Broker(t, strings.Fields(settings)...)

	code := wasmtest.Gate{Name: "gate", Version: "1"}.Assemble()
	r, err := http.NewRequestWithContext(fixture.Context(t), http.MethodPost, "http://"+addr+"/api/v1/plugins", bytes.NewReader(code))
	fixture.Check(t, err)
	r.Host = "klamm.internal.example"
	resp, err := http.DefaultClient.Do(r)
	fixture.Check(t, err)
	defer resp.Body.Close()
	answer, _ := io.ReadAll(resp.Body)
	fixture.WantText(t, string(answer), `"brokers":[{"broker":1,"version":"1+`)
	fixture.CreateTopic(t, broker.Addr, "guarded", 1, 1, "produce.checks=gate")

	broker.Kill()
	copies, _ := filepath.Glob(filepath.Join(broker.DataDir, "klamm-plugin-*"))
	fixture.Check(t, os.Truncate(copies[0], 10)) // As if the power had gone too.
	fixture.Check(t, broker.Start(fixture.Context(t)))
	if err := fixture.Client(t, broker.Addr).ProduceSync(fixture.Context(t), &kgo.Record{Topic: "guarded"}).FirstErr(); !errors.Is(err, kerr.InvalidRecord) {
		t.Errorf("a write got %v", err)
	}
	fixture.WantText(t, author(t, t.TempDir(), broker.Addr, "klamm plugin logs gate"), "broker 1 INFO  asked 1")
}
