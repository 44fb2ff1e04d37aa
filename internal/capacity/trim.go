package capacity

import (
	"context"
	"runtime/debug"
	"runtime/metrics"
	"syscall"
	"time"

	"github.com/klamm/klamm/internal/wake"
)

const (
	trimInterval = 2 * time.Second
	// quietCPU is the most that a process at rest spends in that time.
	quietCPU = trimInterval / 50
	// minGarbage is the least that is worth a collection.
	minGarbage = 4 << 20
)

// Trim gives free memory back to the system whenever the process comes to rest after a burst of work, until ctx ends.
// Left alone, Go keeps about twice the live heap.
func Trim(ctx context.Context) {
	var t trimmer
	for wake.Sleep(ctx, trimInterval) {
		if t.due(measure()) {
			debug.FreeOSMemory()
		}
	}
}

// A usage is what the process has spent and allocated so far, and what was live at the last collection.
type usage struct {
	cpu             time.Duration
	allocated, live uint64
}

func measure() usage {
	var spent syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &spent) // Only a wrong argument fails it.
	heap := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}, {Name: "/gc/heap/live:bytes"}}
	metrics.Read(heap)
	return usage{time.Duration(spent.Utime.Nano() + spent.Stime.Nano()), heap[0].Value.Uint64(), heap[1].Value.Uint64()}
}

type trimmer struct {
	cpu       time.Duration // At the last look.
	allocated uint64        // At the last trim.
}

// due asks for a trim no more than twice as often as the collector would run anyway.
func (t *trimmer) due(now usage) bool {
	quiet := now.cpu-t.cpu < quietCPU
	if t.cpu = now.cpu; !quiet || now.allocated-t.allocated < max(minGarbage, now.live/2) {
		return false
	}
	t.allocated = now.allocated
	return true
}
