//go:build faults

package soak

import (
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"testing"

	"github.com/klamm/klamm/tests/internal/fixture"
)

// How far a broker at rest may be above its level after the warm-up. Brokers keep a few connections to each other, which
// they open as needed.
const (
	spareGoroutines  = 20
	spareDescriptors = 10
	spareHeapBytes   = 1 << 20
)

type usage struct{ heapBytes, residentBytes, goroutines, descriptors int }

func (u usage) String() string {
	return fmt.Sprintf("%d KiB of live heap, %d MiB resident, %d goroutines, %d descriptors",
		u.heapBytes>>10, u.residentBytes>>20, u.goroutines, u.descriptors)
}

// exceeds judges the live heap, and not the resident size, which depends on when the runtime gives pages back.
func (u usage) exceeds(baseline usage) bool {
	return u.heapBytes > baseline.heapBytes+spareHeapBytes || u.goroutines > baseline.goroutines+spareGoroutines ||
		u.descriptors > baseline.descriptors+spareDescriptors
}

// lowest passes over a v that is zero.
func (u usage) lowest(v usage) usage {
	if v == (usage{}) {
		return u
	}
	return usage{min(u.heapBytes, v.heapBytes), min(u.residentBytes, v.residentBytes), min(u.goroutines, v.goroutines), min(u.descriptors, v.descriptors)}
}

// settle measures until the figures have stopped falling.
func (b broker) settle(t *testing.T) usage {
	last := b.measure(t)
	fixture.Eventually(t, func() error {
		before := last
		if last = b.measure(t); last.goroutines < before.goroutines || last.descriptors < before.descriptors {
			return fmt.Errorf("%s is still letting go: %v", b.Name, last)
		}
		return nil
	})
	return last
}

func (b broker) measure(t *testing.T) usage {
	t.Helper()
	for range 2 { // The second collection empties the pools.
		b.get(t, "/debug/pprof/heap?gc=1")
	}
	m := b.scrape(t)
	u := usage{m["go_memstats_heap_alloc_bytes"], m["process_resident_memory_bytes"], m["go_goroutines"], m["process_open_fds"]}
	if min(u.heapBytes, u.goroutines, u.descriptors) == 0 {
		t.Fatalf("%s does not report all of its usage: %v", b.Name, u)
	}
	return u
}

func (b broker) scrape(t *testing.T) map[string]int {
	t.Helper()
	metrics := map[string]int{}
	for line := range strings.Lines(b.get(t, "/metrics")) {
		name, text, _ := strings.Cut(strings.TrimSpace(line), " ")
		if value, err := strconv.ParseFloat(text, 64); err == nil {
			metrics[name] = int(value)
		}
	}
	return metrics
}

func (b broker) get(t *testing.T, path string) string {
	t.Helper()
	request, err := http.NewRequestWithContext(fixture.Context(t), http.MethodGet, "http://"+b.admin+path, nil)
	fixture.Check(t, err)
	response, err := http.DefaultClient.Do(request)
	fixture.Check(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil || response.StatusCode != http.StatusOK {
		t.Fatalf("GET %s of %s: %s, %v: %s", path, b.Name, response.Status, err, body)
	}
	return string(body)
}
