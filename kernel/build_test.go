package kernel_test

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/kernel/config"
	"github.com/klamm/klamm/plugins/backends/embedded"
	deletepolicy "github.com/klamm/klamm/plugins/cleanup/delete"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type module struct {
	name  string
	needs []string
	open  func(*kernel.Host) error
}

func (m module) Manifest() kernel.Manifest { return kernel.Manifest{Name: m.name, Needs: m.needs} }
func (m module) Open(h *kernel.Host) error { return m.open(h) }

// runBuild starts a standalone broker, and stops it once it is ready.
func runBuild(t *testing.T, s settings, modules ...kernel.Module) error {
	all := settings{"log.dirs": t.TempDir()}
	maps.Copy(all, s)
	modules = append(modules, embedded.Module, kernel.Plugin(deletepolicy.Plugin))
	b, err := kernel.NewWith(kernel.Edges{Logger: slog.New(slog.DiscardHandler)}, config.FromMap(all), modules...)
	if err != nil {
		return err
	}
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	go func() {
		select {
		case <-b.Ready():
			stop()
		case <-ctx.Done():
		}
	}()
	return b.Run(ctx)
}

func TestModulesOpenInOrderOfNeedsAndCloseInReverse(t *testing.T) {
	broken := errors.New("broken")
	for failing, want := range map[string]string{
		"":     "open base, open mid, open top, stop top, stop mid, stop base, close top, close mid, close base",
		"open": "open base, open mid, close mid, close base",
		"task": "open base, open mid, open top, stop top, stop base, close top, close mid, close base",
	} {
		var events []string
		layer := func(name string, needs ...string) kernel.Module {
			return module{name, needs, func(h *kernel.Host) error {
				events = append(events, "open "+name)
				h.OnClose(func() error { events = append(events, "close "+name); return nil })
				h.Go(func(ctx context.Context) error {
					if failing == "task" && name == "mid" {
						return broken
					}
					<-ctx.Done()
					events = append(events, "stop "+name)
					return nil
				})
				if failing == "open" && name == "mid" {
					return broken
				}
				return nil
			}}
		}
		err := runBuild(t, nil, layer("top", "mid"), layer("base"), layer("mid", "base"))
		if got := strings.Join(events, ", "); got != want || errors.Is(err, broken) != (failing != "") {
			t.Errorf("failing %q: %s; error %v", failing, got, err)
		}
	}
}

func TestBuildThatCannotWorkNamesTheFix(t *testing.T) {
	wantMention(t, runBuild(t, nil, module{name: "a", needs: []string{"b"}}), `"a" needs module "b": add it`)
	wantMention(t, runBuild(t, nil, module{name: "a"}, module{name: "a"}), `"a" twice`)
	wantMention(t, runBuild(t, nil, module{name: "a", needs: []string{"b"}}, module{name: "b", needs: []string{"a"}}), "a -> b -> a")
}

type denyAll struct{}

func (denyAll) Allows(kernel.Access) bool { return false }

func TestModulesShareServicesAndTheAuthorizer(t *testing.T) {
	type greeting string
	var seen []any
	err := runBuild(t, nil,
		module{"user", []string{"provider"}, func(h *kernel.Host) error {
			text, _ := kernel.Lookup[greeting](h)
			_, found := kernel.Lookup[string](h)
			seen = append(seen, text, found, h.Allows(kernel.Access{}))
			return nil
		}},
		module{"provider", nil, func(h *kernel.Host) error {
			seen = append(seen, h.Allows(kernel.Access{}))
			kernel.Provide(h, greeting("hello"))
			h.SetAuthorizer(denyAll{})
			return nil
		}})
	if want := []any{true, greeting("hello"), false, false}; err != nil || !slices.Equal(seen, want) {
		t.Fatal(seen, err)
	}
}

func TestSettingsOfAClusterNeverStartAStandaloneBroker(t *testing.T) {
	const both = "broker,controller"
	for _, c := range []struct {
		settings settings
		refusal  string
	}{
		{settings{"zookeeper.connect": "zk:2181"}, `the "zookeeper" coordination backend, but this build has only embedded`},
		{settings{"etcd.endpoints": "etcd:2379"}, `"etcd"`},
		{settings{"coordination.backend": "typo"}, `"typo"`},
		{settings{"zookeeper.connect": "zk:2181", "coordination.backend": "embedded"}, "remove one of them"},
		{settings{"process.roles": "broker"}, `"quorum"`},
		{settings{"process.roles": both, "node.id": "1", "controller.quorum.voters": "1@a:9093,12@b:9093"}, `"quorum"`},
		{settings{"process.roles": both, "listeners": "CONTROLLER://:9093", "controller.quorum.bootstrap.servers": "other:9093"}, `"quorum"`},
		{settings{"process.roles": both, "listeners": "CONTROLLER://:9095", "controller.quorum.bootstrap.servers": "localhost:9093"}, `"quorum"`},
		{settings{"process.roles": both, "node.id": "1", "controller.quorum.voters": "1@kafka:9093"}, ""},
		{settings{"process.roles": both, "listeners": "A://:9092,CONTROLLER://:9093", "controller.quorum.bootstrap.servers": "localhost:9093"}, ""},
	} {
		if err := runBuild(t, c.settings); c.refusal != "" {
			wantMention(t, err, c.refusal)
		} else if err != nil {
			t.Errorf("%v: %v", c.settings, err)
		}
	}
}
