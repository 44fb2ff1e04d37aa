package plugintest

import (
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/klamm/klamm/coordination"
	"github.com/klamm/klamm/coordination/memory"
	"github.com/klamm/klamm/internal/cleaning/facts"
	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/kernel/config"
	"github.com/klamm/klamm/sdk"
	"github.com/klamm/klamm/storage"
	"github.com/klamm/klamm/storage/vfs"
)

// epoch is where the clock starts: 2020-01-01 00:00 UTC. It is in the past, as files have the real time,
// and the engine takes no record for younger than its file.
const epoch = 1_577_836_800_000

// A bench is a kernel without listeners, in a temporary folder, whose clock, disk size and groups are made up.
// It cleans only when it is told to.
type bench struct {
	vfs.OS
	*kernel.Host
	plugins []sdk.Plugin
	millis  atomic.Int64
	// diskBytes is the disk's size, or 0 for plenty of room.
	diskBytes atomic.Int64

	mu      sync.Mutex
	commits map[string]map[storage.TopicPartition]storage.Offset // Nil is unknown.
}

// runBench calls use with a bench on which the last of the plugins is under test, and removes all traces of it.
func runBench(ctx context.Context, plugins []sdk.Plugin, use func(context.Context, *bench) error) error {
	dir, err := os.MkdirTemp("", "klamm-plugin-test")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	b := &bench{plugins: plugins, commits: map[string]map[storage.TopicPartition]storage.Offset{}}
	b.millis.Store(epoch)
	settings := map[string]string{
		"log.dirs": dir, "coordination.backend": "memory", "log.sync.sole.replica": "false",
		// Only the scenario closes segments, and it may date a record as it likes.
		"log.roll.ms": "9223372036854775807", "log.message.timestamp.after.max.ms": "9223372036854775807",
	}
	if p := plugins[len(plugins)-1]; p.Config != nil {
		settings["config.handlers"] = p.Name
	}
	broker, err := kernel.NewWith(kernel.Edges{Logger: slog.New(slog.DiscardHandler), Now: b.now, FS: b}, config.FromMap(settings), b)
	if err != nil {
		return err
	}
	b.Host = broker.Host()
	running, stop := context.WithCancel(ctx)
	defer stop()
	ended := make(chan error, 1)
	go func() { ended <- broker.Run(running) }()
	select {
	case err := <-ended:
		return errors.Join(err, ctx.Err())
	case <-broker.Ready():
	}
	err = use(running, b)
	stop()
	return errors.Join(err, <-ended)
}

func (b *bench) now() time.Time { return time.UnixMilli(b.millis.Load()) }

func (b *bench) engine() facts.Engine {
	engine, _ := kernel.Lookup[facts.Engine](b.Host)
	return engine
}

func (b *bench) Manifest() kernel.Manifest {
	return kernel.Manifest{Name: "plugin test", Plugins: b.plugins}
}

func (b *bench) Open(h *kernel.Host) error {
	h.AddBackend("memory", kernel.Backend{Private: true, Open: func(context.Context) (coordination.Backend, error) { return memory.New(), nil }})
	kernel.Provide(h, facts.Manual{})
	kernel.Provide(h, facts.Committed(b.committed))
	return nil
}

func (b *bench) committed(_ context.Context, group string) (map[storage.TopicPartition]storage.Offset, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	offsets, named := b.commits[group]
	if named && offsets == nil {
		return nil, errors.New("the coordinator is down")
	}
	return maps.Clone(offsets), nil
}

// Space describes a disk that holds only the logs' records.
func (b *bench) Space(dir string) (total, free int64, err error) {
	if total = b.diskBytes.Load(); total == 0 {
		total = 1 << 40
	}
	free = total
	err = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && filepath.Ext(path) == ".log" {
			if info, err := entry.Info(); err == nil {
				free -= info.Size()
			}
		}
		return nil // A file that has just gone takes no room.
	})
	return total, max(free, 0), err
}
