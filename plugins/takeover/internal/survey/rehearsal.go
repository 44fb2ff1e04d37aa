package survey

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"maps"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/klamm/klamm/coordination"
	memorytree "github.com/klamm/klamm/coordination/memory"
	"github.com/klamm/klamm/internal/confignode"
	"github.com/klamm/klamm/internal/znode"
	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/kernel/config"
	"github.com/klamm/klamm/plugins/backends/memory"
	"github.com/klamm/klamm/sdk"
)

var (
	errRehearsed = errors.New("the rehearsal is over")
	address      = regexp.MustCompile(`://[^,]*`)
)

// rehearse starts a broker on copies of its identity and its dynamic config, and stops it before it would serve.
// So whatever a module refuses at the start, such as a key store or a JAAS file, is found by that module's own code.
func (s *survey) rehearse(ctx context.Context) {
	stage, err := os.MkdirTemp("", "klamm-check-")
	if err != nil {
		s.warn("", "the start was not rehearsed, so listeners, key stores and logins are unchecked: "+err.Error(), "set TMPDIR to a folder that can be written")
		return
	}
	defer os.RemoveAll(stage)
	renames := []string{"the given settings", "the broker's settings"}
	var dirs []string
	for i, f := range s.folders {
		dir := filepath.Join(stage, strconv.Itoa(i)+".d")
		dirs, renames = append(dirs, dir), append(renames, dir, filepath.Clean(f.path))
		if err = errors.Join(err, os.Mkdir(dir, 0o700)); f.meta != nil {
			err = errors.Join(err, os.WriteFile(filepath.Join(dir, metaFile), f.meta, 0o600))
		}
	}
	var heard listener
	if err == nil {
		err = s.startOn(ctx, dirs, &heard)
	}
	asInUse := strings.NewReplacer(renames...)
	if !errors.Is(err, errRehearsed) && ctx.Err() == nil {
		s.block("", asInUse.Replace(err.Error()), "")
	}
	for _, remark := range heard.take() {
		s.remarks = append(s.remarks, asInUse.Replace(remark))
	}
}

func (s *survey) startOn(ctx context.Context, dirs []string, heard *listener) error {
	copied := memorytree.New()
	if err := s.tree.copyTo(ctx, copied); err != nil {
		return err
	}
	build := slices.DeleteFunc(slices.Clone(s.build), func(m kernel.Module) bool { return m.Manifest().Name == "memory" })
	build = append(build, memory.Shared(copied), curtain{})
	broker, err := kernel.NewWith(kernel.Edges{Logger: heard.logger()}, config.FromMap(s.harmlessSettings(dirs)), build...)
	if err != nil {
		return err
	}
	heard.take() // The survey has these already.
	return broker.Run(ctx)
}

// harmlessSettings keep the rehearsal off the broker's ports and files, and run no plugin.
func (s *survey) harmlessSettings(dirs []string) map[string]string {
	settings := maps.Clone(s.usable)
	for _, name := range []string{connectKey, "log.dir", "log.level", "audit.log.file", "plugin.dir", "log.cleanup.policy", "config.handlers", "produce.checks"} {
		delete(settings, name)
	}
	listeners := cmp.Or(settings["listeners"], settings["advertised.listeners"], "PLAINTEXT://localhost:9092")
	settings["advertised.listeners"] = cmp.Or(settings["advertised.listeners"], listeners)
	settings["listeners"] = address.ReplaceAllString(listeners, "://127.0.0.1:0")
	settings["log.dirs"], settings["coordination.backend"], settings["admin.listener"] = strings.Join(dirs, ","), "memory", "off"
	return settings
}

// copyTo leaves out the topics and the other brokers, so that the rehearsal has nobody to reach.
func (t *tree) copyTo(ctx context.Context, to coordination.Backend) error {
	s, err := to.Connect(ctx)
	if err != nil {
		return err
	}
	nodes := map[string]coordination.Node{znode.ClusterID: t.nodes[znode.ClusterID], t.acl: t.nodes[t.acl]}
	for _, stored := range t.configs {
		if stored.entity.Kind == sdk.BrokerEntity {
			nodes[confignode.Path(stored.entity)] = stored.node
		}
	}
	for p, node := range nodes {
		if node.Created != 0 && err == nil {
			if err = coordination.EnsurePath(ctx, s, path.Dir(p)); err == nil {
				_, err = s.Commit(ctx, coordination.Create(p, node.Data))
			}
		}
	}
	return errors.Join(err, s.Close())
}

// curtain is the last module of a rehearsal, and ends it once all others have started.
type curtain struct{}

func (curtain) Manifest() kernel.Manifest { return kernel.Manifest{Name: "curtain"} }

func (curtain) Open(h *kernel.Host) error {
	h.OnStart(func() error { return errRehearsed })
	return nil
}

// A listener is a log handler that keeps a broker's warnings, but for those about config nodes, which the survey judges itself.
type listener struct {
	mu    sync.Mutex
	lines []string
}

func (l *listener) logger() *slog.Logger { return slog.New(l) }

func (l *listener) take() (lines []string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	lines, l.lines = l.lines, nil
	return lines
}

func (*listener) Enabled(_ context.Context, level slog.Level) bool { return level >= slog.LevelWarn }
func (l *listener) WithAttrs([]slog.Attr) slog.Handler             { return l }
func (l *listener) WithGroup(string) slog.Handler                  { return l }

func (l *listener) Handle(_ context.Context, r slog.Record) error {
	line, keep := r.Message, r.Level >= slog.LevelWarn
	r.Attrs(func(a slog.Attr) bool {
		line, keep = line+" "+a.String(), keep && a.Key != "node"
		return true
	})
	l.mu.Lock()
	defer l.mu.Unlock()
	if keep {
		l.lines = append(l.lines, line)
	}
	return nil
}
