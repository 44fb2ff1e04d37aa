package loader_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/klamm/klamm/coordination"
	"github.com/klamm/klamm/internal/brokertest"
	"github.com/klamm/klamm/internal/testlog"
	"github.com/klamm/klamm/internal/wasmtest"
	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/plugins/admin"
	"github.com/klamm/klamm/plugins/kafka"
	"github.com/klamm/klamm/plugins/loader"
	"github.com/klamm/klamm/sdk"
	"github.com/klamm/klamm/sdk/abi"
)

func guarded(partitions int32, config ...string) kernel.NewTopic {
	topic := kernel.NewTopic{Name: "guarded", Partitions: partitions, ReplicationFactor: 1, Config: map[string]string{"produce.checks": "gate"}}
	for _, pair := range config {
		key, value, _ := strings.Cut(pair, "=")
		topic.Config[key] = value
	}
	return topic
}

func TestPluginFromInstallToRemoval(t *testing.T) {
	b := brokertest.Start(t, options())
	want(t, run(t, b, "install", gate(t, "1")), "Installed gate 1+", " on broker 1.")
	want(t, run(t, b, "install", gate(t, "1")), "is installed already")
	want(t, refused(t, b, "rollback", "gate"), "no version of gate from before 1+")
	b.CreateTopic(guarded(1))
	client := connect(t, b.Addr())
	knock(t, client, 0)

	want(t, run(t, b, "install", gate(t, "2")), "Upgraded gate from 1+", " to 2+")
	knock(t, client, 0)
	want(t, run(t, b, "list"), "\ngate 1 wasm installed 2+", " healthy 2 0 ", " ms topic guarded\n", "\ndelete 1 compiled-in build ")
	want(t, run(t, b, "list", "gate"), "It lets nothing in.", "Contracts: produce", "BY\n2+", "User:ANONYMOUS\n1+")
	want(t, run(t, b, "rollback", "gate"), "Rolled gate back from 2+", " to 1+")
	knock(t, client, 0)
	want(t, strings.Join(strings.FieldsFunc(run(t, b, "logs", "gate"), func(r rune) bool { return r == '\n' }), "|"), "INFO asked 1|", "INFO asked 2|")

	b.Restart()
	knock(t, client, 0)
	if log := run(t, b, "logs", "gate", "--json"); strings.Count(log, "\n") != 1 || !strings.Contains(log, `"text":"asked 1"`) {
		t.Errorf("after a restart, its log is %s", log)
	}

	want(t, refused(t, b, "remove", "gate"), "gate is in use by topic guarded")
	configure(t, b, "guarded", "produce.checks", "")
	want(t, run(t, b, "remove", "gate", "--json"), `"version": ""`, `"previous": "1+`)
	for _, verb := range []string{"remove", "rollback", "logs", "list"} {
		want(t, refused(t, b, verb, "gate"), `"gate"`, "see `klamm plugin list`")
	}
	b.Restart()
	if modules, files := storedModules(t, b), copies(b); len(modules)+len(files) > 0 || running(b, "gate") != "" {
		t.Errorf("it has left %v and %v", modules, files)
	}
}

func TestVersionDiffersWheneverTheFileDoes(t *testing.T) {
	b := brokertest.Start(t, options())
	for i := range 12 {
		code := append(wasmtest.Gate{Name: "gate", Version: "1"}.Assemble(), wasmtest.Section(0, []byte{1, 'x', byte(i)})...)
		if out := run(t, b, "install", write(t, filepath.Join(t.TempDir(), "gate.wasm"), code)); strings.Contains(out, "already") {
			t.Errorf("file %d: %s", i, out)
		}
	}
	if versions, modules, files := len(report(t, b, "gate").Stored), len(storedModules(t, b)), len(copies(b)); versions != 4 || modules != 4 || files != 5 {
		t.Errorf("it keeps %d versions, %d modules and %d copies", versions, modules, files)
	}
}

func TestBadInstallNamesTheFixAndLeavesNothing(t *testing.T) {
	b, dir := brokertest.Start(t, options()), t.TempDir()
	program := write(t, filepath.Join(dir, "program"), []byte("#!/bin/sh\n"))
	check(t, os.Chmod(program, 0o755))
	future := wasmtest.Guest{Manifest: wasmtest.Manifest(abi.Version+1, "future", wasmtest.Check)}.Module().Assemble()
	for path, part := range map[string]string{
		filepath.Join(dir, "absent.wasm"): "no such file",
		dir:                               "klamm plugin build",
		program:                           "can only be put into a broker's plugin.dir",
		write(t, filepath.Join(dir, "script.wasm"), []byte("#!/bin/sh\n")): "it is not WASM",
		write(t, filepath.Join(dir, "empty.wasm"), nil):                    "klamm plugin build",
		write(t, filepath.Join(dir, "large.wasm"), make([]byte, 16<<20+1)): "may have 16 MiB",
		write(t, filepath.Join(dir, "largest.wasm"), make([]byte, 16<<20)): "it is not WASM",
		write(t, filepath.Join(dir, "future.wasm"), future):                "ABI",
		file(t, wasmtest.Gate{Name: "../escape"}):                          "../escape",
		file(t, wasmtest.Gate{Name: "delete"}):                             "compiled into this build",
	} {
		want(t, refused(t, b, "install", path), path, part)
	}
	want(t, refused(t, b, "remove", "delete"), "part of the build")
	want(t, refused(t, b, "remove", ".."), "name one plugin")
	want(t, refused(t, b, "remove", "a/../b?"), `no plugin "a/../b?"`)
	if modules := storedModules(t, b); len(modules) > 0 {
		t.Errorf("the tree has %v", modules)
	}

	bare := brokertest.Start(t, brokertest.Options{Modules: []kernel.Module{kafka.Module, admin.Module, loader.Module}})
	want(t, refused(t, bare, "install", gate(t, "1")), "this build has no wasm runtime")
	bare = brokertest.Start(t, brokertest.Options{Modules: []kernel.Module{kafka.Module, admin.Module}})
	want(t, refused(t, bare, "list"), "that its build has the module")
}

func TestVersionThatNoLongerFitsItsTopicIsRefused(t *testing.T) {
	b := brokertest.Start(t, options())
	with := func(version string, kind sdk.Type) string {
		return file(t, wasmtest.Gate{Name: "gate", Version: version, Settings: []sdk.Setting{{Name: "level", Type: kind}}})
	}
	run(t, b, "install", gate(t, "1"))
	run(t, b, "install", with("2", sdk.String))
	b.CreateTopic(guarded(1, "plugin.gate.level=high"))

	want(t, refused(t, b, "install", with("3", sdk.Int)), "topic guarded", "plugin.gate.level")
	want(t, refused(t, b, "install", file(t, wasmtest.Gate{Name: "gate", AsPolicy: true})), "topic guarded uses gate as a produce check")
	want(t, refused(t, b, "rollback", "gate"), "topic guarded", "plugin.gate.level")
	if version, modules := running(b, "gate"), storedModules(t, b); version != "2" || len(modules) != 2 {
		t.Errorf("it runs %s, and stores %v", version, modules)
	}
	configure(t, b, "guarded", "plugin.gate.level", "7")
	run(t, b, "install", with("3", sdk.Int))
}

func TestFolderLoadsWhatItCanAndOutranksAnInstall(t *testing.T) {
	b, dir := brokertest.Start(t, options()), t.TempDir()
	run(t, b, "install", gate(t, "installed"))
	b.Stop()
	b.Settings["plugin.dir"] = filepath.Join(dir, "absent")
	if err := b.TryStart(); err == nil || !strings.Contains(err.Error(), "plugin.dir") {
		t.Errorf("without the folder, the start gave %v", err)
	}

	for name, content := range map[string][]byte{
		"a.wasm":         wasmtest.Gate{Name: "gate", Version: "a"}.Assemble(),
		"b.wasm":         wasmtest.Gate{Name: "gate", Version: "b"}.Assemble(),
		"delete.wasm":    wasmtest.Gate{Name: "delete"}.Assemble(),
		"broken.wasm":    []byte("\x00asm"),
		"._a.wasm":       []byte("what macOS leaves"),
		"README.md":      []byte("text"),
		"lost-its-x-bit": []byte("\x7fELF"),
	} {
		write(t, filepath.Join(dir, name), content)
	}
	b.Settings["plugin.dir"], b.Settings["produce.checks"] = dir, "gate"
	b.Start()
	list := run(t, b, "list")
	want(t, list, "\ngate 1 wasm plugin.dir a+", "./b.wasm on broker 1: another file", "./delete.wasm on broker 1: the plugin delete is compiled",
		"./broken.wasm 1 wasm plugin.dir - unhealthy", "gate on broker 1: the installed version installed+")
	if strings.Contains(list, "README") || strings.Contains(list, "._a") {
		t.Errorf("it lists what is no plugin:\n%s", list)
	}
	want(t, b.Log(), "chmod +x")

	want(t, refused(t, b, "install", gate(t, "newer")), "a file in plugin.dir is the plugin gate")
	run(t, b, "remove", "gate")
	want(t, refused(t, b, "remove", "gate"), "a file in plugin.dir")
	if version := running(b, "gate"); version != "a" {
		t.Errorf("it runs %q", version)
	}
}

func TestDamageCostsOnlyThePlugin(t *testing.T) {
	b := brokertest.Start(t, options())
	run(t, b, "install", gate(t, "1"))
	b.CreateTopic(guarded(1))
	overwrite := func(path string) {
		_, err := session(t, b).Commit(t.Context(), coordination.Set(path, []byte("garbage"), coordination.AnyVersion))
		check(t, err)
	}
	restartWith := func(what, version string) {
		t.Helper()
		if b.Restart(); running(b, "gate") != version {
			t.Errorf("with %s, it runs %q", what, running(b, "gate"))
		}
	}
	write(t, copies(b)[0], wasmtest.Gate{Name: "gate", Version: "planted"}.Assemble())
	restartWith("a wrong copy", "1")
	overwrite(storedModules(t, b)[0] + "/0")
	restartWith("a damaged chunk", "1")
	check(t, os.Remove(copies(b)[0]))
	restartWith("neither", "")
	want(t, run(t, b, "list"), "gate 1 wasm installed - unhealthy", "topic guarded", "is damaged", "install the file again")
	run(t, b, "install", gate(t, "1"))
	knock(t, connect(t, b.Addr()), 0)

	overwrite("/klamm/plugins/catalog")
	eventually(t, "the report of damage", func() bool { return strings.Contains(run(t, b, "list"), "from a newer Klamm") })
	want(t, refused(t, b, "install", gate(t, "2")), "/klamm/plugins/catalog is damaged")
	if running(b, "gate") != "1" {
		t.Error("a damaged catalog has stopped the plugin")
	}
	restartWith("a damaged catalog", "")
	if len(storedModules(t, b)) == 0 {
		t.Error("a catalog that can't be read has had its modules collected")
	}
}

// denying is an authorizer that refuses what its function matches.
type denying struct {
	matches atomic.Pointer[func(kernel.Access) bool]
}

func (*denying) Manifest() kernel.Manifest   { return kernel.Manifest{Name: "denying"} }
func (d *denying) Open(h *kernel.Host) error { h.SetAuthorizer(d); return nil }

func (d *denying) Allows(a kernel.Access) bool {
	matches := d.matches.Load()
	return matches == nil || !(*matches)(a)
}

func TestChangesNeedAlterAndNoTopicsNameLeaks(t *testing.T) {
	rights := &denying{}
	b := brokertest.Start(t, options(rights))
	run(t, b, "install", gate(t, "1"))
	b.CreateTopic(guarded(1))

	rights.matches.Store(new(func(a kernel.Access) bool { return a.Operation == kernel.Alter }))
	for _, args := range [][]string{{"install", gate(t, "2")}, {"rollback", "gate"}, {"remove", "gate"}} {
		want(t, refused(t, b, args...), "lacks the right Alter on Cluster")
	}
	want(t, run(t, b, "list"), "topic guarded")

	rights.matches.Store(new(func(a kernel.Access) bool { return a.Resource == kernel.TopicResource }))
	if text := run(t, b, "list") + refused(t, b, "remove", "gate"); strings.Contains(text, "guarded") || !strings.Contains(text, "1 not named here") {
		t.Errorf("one who may not know of the topic is told:\n%s", text)
	}
}

func TestFollowPrintsEachLineOnceThroughARestart(t *testing.T) {
	b := brokertest.Start(t, options())
	run(t, b, "install", gate(t, "1"))
	b.CreateTopic(guarded(1))
	client, out, ended := connect(t, b.Addr()), &testlog.Buffer{}, make(chan error)
	ctx, interrupt := context.WithCancel(t.Context())
	go func() { ended <- execute(ctx, out, b, "logs", "gate", "--follow") }()
	for n := 1; n <= 3; n++ {
		if n == 3 {
			b.Restart()
		}
		run(t, b, "install", gate(t, fmt.Sprint(n)))
		knock(t, client, 0)
		eventually(t, "a line", func() bool { return strings.Contains(out.String(), fmt.Sprint("asked ", n)) })
	}
	interrupt()
	if err := <-ended; err != nil || strings.Count(out.String(), "asked") != 3 {
		t.Errorf("got %v after:\n%s", err, out)
	}
}
