package cli

import (
	"log/slog"
	"maps"
	"math"
	"os"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"

	"github.com/klamm/klamm/internal/capacity"
	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/kernel/config"
)

// A share lowers a key's default to a part of the memory.
type share struct {
	key string
	// The value is the memory over divisor, but at least floor. Unless that is below ceiling, the key's default, it is not set.
	divisor, floor, ceiling int64
	// module declares the key. It is empty for the kernel.
	module string
}

func shares() []share {
	const mib = 1 << 20
	return []share{
		{"connections.max.memory.bytes", 3, 16 * mib, 4096 * mib, "kafka"},
		{"queued.max.request.bytes", 12, 8 * mib, 256 * mib, "kafka"},
		// A plugin, or a controller's command, may have 16 MiB.
		{"socket.request.max.bytes", 12, 18 * mib, 100 * mib, "kafka"},
		{"max.incremental.fetch.session.cache.bytes", 32, mib, 256 * mib, "kafka"},
		{"max.broker.partitions", 32 << 10, 1000, 100_000, "kafka"},
		{"group.coordinator.max.bytes", 12, 8 * mib, 512 * mib, "groups"},
		{"transaction.coordinator.max.bytes", 24, 4 * mib, 256 * mib, "transactions"},
		{"log.cleaner.dedupe.buffer.size", 12, 8 * mib, 128 * mib, ""},
		{"message.max.unpacked.bytes", 8, 16 * mib, 64 * mib, ""},
	}
}

// room is what the process may use.
type room struct {
	// memory is for Go's runtime. The rest of the cap is for code, sockets, the page cache and what is unpacked.
	memory int64
	files  int
}

func measureRoom() room {
	r := room{memory: debug.SetMemoryLimit(-1), files: capacity.Files()} // That only reads GOMEMLIMIT.
	if most := capacity.Memory(os.DirFS("/")); most < math.MaxInt64 && r.memory > most {
		r.memory = most / 3 * 2
	}
	return r
}

// defaults returns those that have to be lower for the broker to fit into the room.
func (r room) defaults(modules []kernel.Module) map[string]string {
	lowered := map[string]string{}
	lower := func(key string, value, ceiling int64) {
		if value < ceiling {
			lowered[key] = strconv.FormatInt(value, 10)
		}
	}
	for _, s := range shares() {
		if s.module == "" || slices.ContainsFunc(modules, func(m kernel.Module) bool { return m.Manifest().Name == s.module }) {
			lower(s.key, max(r.memory/s.divisor, s.floor), s.ceiling)
		}
	}
	lower("log.max.open.files", int64(capacity.LogFiles(r.files)), int64(capacity.LogFiles(math.MaxInt32)))
	return lowered
}

// enforce makes the collector work harder as the memory fills, unless GOMEMLIMIT has the say, and logs the defaults that count.
func (r room) enforce(logger *slog.Logger, defaults map[string]string, static *config.Static) {
	if os.Getenv("GOMEMLIMIT") == "" {
		debug.SetMemoryLimit(r.memory)
	}
	var inForce []string
	for _, key := range slices.Sorted(maps.Keys(defaults)) {
		if static.Get(key) == defaults[key] {
			inForce = append(inForce, key+"="+defaults[key])
		}
	}
	if len(inForce) > 0 {
		logger.Info("lowered some defaults to fit the memory and the limit on open files",
			"memory.mib", r.memory>>20, "files", r.files, "settings", strings.Join(inForce, " "))
	}
}
