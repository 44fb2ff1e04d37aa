package index

import (
	"sync"
	"sync/atomic"

	"github.com/dgraph-io/ristretto/v2"
)

// Cache holds pages of index files, up to a size.
type Cache struct {
	generations atomic.Uint64

	mu    sync.RWMutex // ristretto panics when Close races with Set.
	pages *ristretto.Cache[uint64, []byte]
}

// NewCache returns a cache of at most maxBytes, which must be closed.
func NewCache(maxBytes int64) (*Cache, error) {
	const countersPerPage, typicalPageBytes = 10, 2048
	pages, err := ristretto.NewCache(&ristretto.Config[uint64, []byte]{
		NumCounters: max(maxBytes/typicalPageBytes, 16) * countersPerPage,
		MaxCost:     maxBytes,
		BufferItems: 64,
	})
	return &Cache{pages: pages}, err
}

// Close stops the cache's goroutines. Later lookups miss.
func (c *Cache) Close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.pages.Close()
}

// pageKey names content that never changes, so nothing is ever updated or invalidated: a page is known by where it
// ends, and an index that loses entries gets a new generation. ristretto uses an integer key as its own hash, hence
// the mixing, which is one-to-one.
func pageKey(generation uint64, end int) uint64 {
	key := (generation<<28 | uint64(end)) * 0x9e3779b97f4a7c15
	return key ^ key>>32
}

func (c *Cache) get(key uint64) ([]byte, bool) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.pages.Get(key)
}

func (c *Cache) put(key uint64, page []byte) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	c.pages.Set(key, page, int64(len(page)))
}
