//go:build interop

package shipping

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/klamm/klamm/internal/process"
	"github.com/klamm/klamm/tests/internal/fixture"
)

// outside copies an example out of the module.
func outside(t *testing.T, example string) string {
	dir := t.TempDir()
	fixture.Check(t, os.CopyFS(dir, os.DirFS(filepath.Join(checkout(t), "examples", "builds", example))))
	return dir
}

func TestTheMinimalBuildIsSmallAndTheSameAnywhere(t *testing.T) {
	// Each source costs a compilation of all Klamm's packages, and the company's build has paid for the checkout.
	klamm, source := string(fixture.Klamm(t)), checkout(t)
	if !testing.Short() {
		source = repository(t) + "#main"
	}
	var binaries []string
	for range 2 {
		dir := outside(t, "minimal")
		run(t, dir, klamm, "build", "build.properties", "--source", source)
		binaries = append(binaries, filepath.Join(dir, "klamm-minimal"))
	}
	binary := readFile(t, binaries[0])
	if t.Logf("it has %d bytes", len(binary)); len(binary) >= 15_000_000 || binary != readFile(t, binaries[1]) {
		t.Error("it is too large, or two builds differ")
	}
	linked := run(t, ".", "go", "version", "-m", binaries[0])
	for _, library := range []string{"wazero", "grpc", "go.etcd.io/etcd", "zookeeper"} {
		if strings.Contains(linked, library) {
			t.Errorf("it links %s:\n%s", library, linked)
		}
	}
	fixture.WantText(t, readFile(t, binaries[0]+"-src/go.mod"), "github.com/twmb/franz-go v")
	fixture.WantText(t, readFile(t, serve(t, binaries[0], "plugin.dir=plugins").LogFile), "klamm build --with loader")

	dir := filepath.Dir(binaries[0])
	out, err := process.Command(t.Context(), klamm, "build", dir+"/build.properties", "--source", checkout(t), "--with", "console").CombinedOutput()
	if err == nil || !strings.Contains(string(out), `needs module "admin"`) || binary != readFile(t, binaries[0]) {
		t.Errorf("a build that lacks a needed module gave %v, or replaced the old one:\n%s", err, out)
	}
}

func TestACompanysBuildHasItsPolicyAndItsModule(t *testing.T) {
	dir := outside(t, "company")
	run(t, dir, "go", "mod", "init", "example.com/acme")
	run(t, dir, string(fixture.Klamm(t)), "build", "build.properties", "--source", checkout(t))
	acme := filepath.Join(dir, "klamm-acme")
	if version := strings.Join(strings.Fields(run(t, dir, acme, "version")), " "); strings.Contains(version, "wasm") {
		t.Errorf("it has what was left out: %s", version)
	} else {
		fixture.WantText(t, version, "owners v0.0.0 example.com/acme", "legal-hold 1.0.0")
	}

	admin, err := process.FreeAddr()
	fixture.Check(t, err)
	b := serve(t, acme, "admin.listener="+admin)
	onOrders := func(words ...string) string {
		return run(t, dir, append(append([]string{acme}, words...), "--topic", "orders", "--bootstrap-server", b.Addr)...)
	}
	onOrders("configs", "--alter", "--add-config", "acme.owner=shop,cleanup.policy=[delete,legal-hold],plugin.legal-hold.case=17,retention.ms=0")
	onOrders("cleanup", "run")
	fixture.WantText(t, onOrders("cleanup", "explain"), "case 17")
	if len(fixture.ReadAll(t, b.Addr, "orders")) != 1 {
		t.Error("the held record is gone")
	}

	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, fmt.Sprintf("http://%s/acme/owners", admin), nil)
	fixture.Check(t, err)
	resp, err := http.DefaultClient.Do(request)
	fixture.Check(t, err)
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	fixture.Check(t, err)
	fixture.WantText(t, string(body), `"orders":"shop"`)
}
