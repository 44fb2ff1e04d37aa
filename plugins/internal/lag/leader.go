package lag

import (
	"context"
	"sync"
	"time"

	"github.com/klamm/klamm/kernel/partition"
	"github.com/klamm/klamm/plugins/kafka/api"
	"github.com/klamm/klamm/storage"
)

// askLeader is answered with a standing for each place, in their order.
const askLeader = api.Question[[]place, []standing]("lag.standings")

type place struct {
	Topic     string         `json:"t"`
	Partition int32          `json:"p"`
	Offset    storage.Offset `json:"o"`
}

// A standing has an End of -1 if the broker does not lead the partition.
type standing struct {
	End          storage.Offset `json:"e"`
	OldestMillis int64          `json:"m,omitempty"`
}

const (
	// readTime bounds how long one answer reads logs. What it read is remembered, so the next gets further.
	readTime = time.Second
	// maxMarkers bounds the batches without a record that are passed over.
	maxMarkers = 64
	// maxStamps bounds each of the two generations of remembered timestamps.
	maxStamps = 20_000
)

func (m *Meter) answer(_ context.Context, places []place) ([]standing, error) {
	standings, deadline := make([]standing, len(places)), time.Now().Add(readTime)
	for i, p := range places {
		leader, err := m.host.Partitions().Leader(storage.TopicPartition{Topic: p.Topic, Partition: p.Partition}, storage.NoEpoch)
		topic := m.host.Image().Topic(p.Topic)
		if err != nil || topic == nil {
			standings[i].End = storage.NoOffset
			continue
		}
		log := leader.Offsets()
		standings[i].End = log.HighWatermark
		key := stampKey{topic.ID, p.Partition, leader.Epoch(), max(p.Offset, log.Start)}
		if p.Offset < 0 || key.offset >= log.HighWatermark {
			continue
		}
		millis, known := m.stamps.get(key)
		if !known && time.Now().Before(deadline) {
			millis = firstTimestamp(leader, key.offset, log.HighWatermark)
		}
		if standings[i].OldestMillis = millis; millis > 0 {
			m.stamps.put(key, millis)
		}
	}
	return standings, nil
}

// firstTimestamp returns that of the first record at or after an offset, or 0.
func firstTimestamp(leader partition.Leader, from, below storage.Offset) int64 {
	passed := 0
	for b, err := range leader.Batches(from, below) {
		if passed++; err != nil || passed > maxMarkers {
			break
		}
		if b.Control() {
			continue
		}
		for r, err := range b.Records() {
			if err != nil || r.Offset >= int64(from) {
				return max(r.Timestamp, 0)
			}
		}
	}
	return 0
}

type stampKey struct {
	topic     storage.TopicID
	partition int32
	epoch     storage.LeaderEpoch
	offset    storage.Offset
}

// stamps spares the disk when a group stands still. What is not put again within a generation is forgotten.
type stamps struct {
	mu         sync.Mutex
	young, old map[stampKey]int64
}

func (s *stamps) get(key stampKey) (int64, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	millis := max(s.young[key], s.old[key])
	return millis, millis > 0
}

func (s *stamps) put(key stampKey, millis int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.young == nil || len(s.young) >= maxStamps {
		s.young, s.old = map[stampKey]int64{}, s.young
	}
	s.young[key] = millis
}
