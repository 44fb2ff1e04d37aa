package gate

import (
	"fmt"
	"sync"

	"github.com/klamm/klamm/plugins/internal/transactional"
	"github.com/klamm/klamm/storage"
	"github.com/klamm/klamm/storage/batch"
)

// maxFirstWrites bounds what firstWrites remembers. Beyond it, a producer whose batches swap places has to abort.
const maxFirstWrites = 10_000

// firstWrites keeps a producer's second batch from overtaking its first, which was told to try again. A partition
// can't tell: it takes any sequence number from a producer that it doesn't know, which it may have forgotten.
type firstWrites struct {
	mu         sync.Mutex
	turnedAway map[writer]batch.Producer
}

type writer struct {
	partition  storage.TopicPartition
	producerID int64
}

func (f *firstWrites) turnAway(w transactional.Write) {
	if w.Producer.Sequence < 0 {
		return
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.turnedAway == nil || len(f.turnedAway) >= maxFirstWrites {
		f.turnedAway = map[writer]batch.Producer{}
	}
	if key := (writer{w.Leader.ID(), w.Producer.ID}); !f.overtakes(key, w.Producer) {
		f.turnedAway[key] = w.Producer
	}
}

func (f *firstWrites) admit(w transactional.Write) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	key := writer{w.Leader.ID(), w.Producer.ID}
	if f.overtakes(key, w.Producer) {
		return fmt.Errorf("%w: producer %d sent %d, and has yet to send %d again",
			storage.ErrOutOfOrderSequence, key.producerID, w.Producer.Sequence, f.turnedAway[key].Sequence)
	}
	delete(f.turnedAway, key)
	return nil
}

func (f *firstWrites) overtakes(key writer, p batch.Producer) bool {
	first, ok := f.turnedAway[key]
	return ok && first.Epoch == p.Epoch && first.Sequence < p.Sequence
}
