// Package traffic counts what clients write to and read from one broker, by topic.
// The module "kafka" counts, and provides its [Counters] to whoever shows them.
package traffic

import (
	"sync"
	"sync/atomic"

	"github.com/klamm/klamm/kernel/metadata"
)

// Counts only rise. Bytes are those of record batches as they travel, so compressed ones count as such.
// Replication is not counted.
type Counts struct{ BytesIn, BytesOut, RecordsIn int64 }

// Minus returns what was counted since an earlier reading.
func (c Counts) Minus(earlier Counts) Counts {
	return Counts{c.BytesIn - earlier.BytesIn, c.BytesOut - earlier.BytesOut, c.RecordsIn - earlier.RecordsIn}
}

type counter struct{ bytesIn, bytesOut, recordsIn atomic.Int64 }

func (c *counter) read() Counts {
	return Counts{c.bytesIn.Load(), c.bytesOut.Load(), c.recordsIn.Load()}
}

// Counters are safe for concurrent use. A topic without traffic costs them nothing.
type Counters struct {
	refusals
	image  func() *metadata.Image
	total  counter
	topics sync.Map // from name to *counter
	added  atomic.Int64
}

// pruneEvery is how many topics may be added before those that were deleted are forgotten.
const pruneEvery = 1024

// New returns counters that forget the topics which have left the image.
func New(image func() *metadata.Image) *Counters { return &Counters{image: image} }

// Produced counts a batch that was appended to one of the topic's partitions.
func (c *Counters) Produced(topic string, bytes, records int) {
	for _, n := range [...]*counter{&c.total, c.of(topic)} {
		n.bytesIn.Add(int64(bytes))
		n.recordsIn.Add(int64(records))
	}
}

// Fetched counts bytes that go to a consumer.
func (c *Counters) Fetched(topic string, bytes int) {
	if bytes > 0 {
		c.total.bytesOut.Add(int64(bytes))
		c.of(topic).bytesOut.Add(int64(bytes))
	}
}

func (c *Counters) of(topic string) *counter {
	n, ok := c.topics.Load(topic)
	if !ok {
		if c.added.Add(1)%pruneEvery == 0 {
			c.ByTopic()
		}
		n, _ = c.topics.LoadOrStore(topic, new(counter))
	}
	return n.(*counter)
}

// Total returns the broker's counts since its start, those of deleted topics included.
func (c *Counters) Total() Counts { return c.total.read() }

// ByTopic returns the counts of each existing topic that has had traffic.
// A topic that is deleted and created again may start from zero or go on.
func (c *Counters) ByTopic() map[string]Counts {
	image, counts := c.image(), map[string]Counts{}
	for name, n := range c.topics.Range {
		if topic := name.(string); image.Topic(topic) != nil {
			counts[topic] = n.(*counter).read()
		} else {
			c.topics.Delete(name)
		}
	}
	return counts
}
