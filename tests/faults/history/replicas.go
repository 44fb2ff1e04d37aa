package history

import (
	"bytes"
	"fmt"
	"maps"
	"slices"

	"github.com/klamm/klamm/storage/batch"
)

// CompareReplicas takes the segments of two replicas at rest, back to back, and says how they differ. Each replica compacts
// its own copy, so compacted ones need only agree on the offsets that both have, and on each key's last committed value.
func CompareReplicas(a, b []byte, compacted bool) error {
	first, err := parse(a)
	if err != nil {
		return fmt.Errorf("the first replica: %w", err)
	}
	second, err := parse(b)
	if err != nil {
		return fmt.Errorf("the second replica: %w", err)
	}
	for _, offset := range slices.Sorted(maps.Keys(first.records)) {
		if other, found := second.records[offset]; found && other != first.records[offset] {
			return fmt.Errorf("offset %d holds %+v and %+v", offset, first.records[offset], other)
		}
	}
	if !compacted {
		if !bytes.Equal(a, b) {
			return fmt.Errorf("%d records in %d bytes are not the same as %d in %d", len(first.records), len(a), len(second.records), len(b))
		}
		return nil
	}
	for _, keys := range []map[string]int64{first.newest, second.newest} {
		for key := range keys {
			if x, y := first.value(key), second.value(key); x != y {
				return fmt.Errorf("key %q has its value at offsets %d and %d", key, x, y)
			}
		}
	}
	return nil
}

type stored struct {
	key, value string
	tombstone  bool
	epoch      int32
}

type replica struct {
	records map[int64]stored
	newest  map[string]int64 // The offset of each key's last committed record.
}

// value returns the offset of a key's value, or None.
func (r replica) value(key string) int64 {
	if offset, found := r.newest[key]; found && !r.records[offset].tombstone {
		return offset
	}
	return None
}

func parse(log []byte) (replica, error) {
	r := replica{map[int64]stored{}, map[string]int64{}}
	open, end := map[int64][]int64{}, int64(0)
	for len(log) > 0 {
		v, rest, err := batch.Next(log)
		if err == nil {
			err = v.Verify()
		}
		if err != nil {
			return r, fmt.Errorf("at offset %d: %w", end, err)
		}
		if v.BaseOffset() < end {
			return r, fmt.Errorf("offset %d follows %d", v.BaseOffset(), end-1)
		}
		log, end = rest, v.LastOffset()+1
		for record, err := range v.Records() {
			if err != nil {
				return r, fmt.Errorf("at offset %d: %w", v.BaseOffset(), err)
			}
			r.records[record.Offset] = stored{string(record.Key), string(record.Value), record.Value == nil, v.LeaderEpoch()}
			switch producer := v.ProducerID(); {
			case v.Control():
				marker, err := v.Marker()
				if err != nil {
					return r, fmt.Errorf("at offset %d: %w", record.Offset, err)
				}
				if marker.Commit {
					r.commit(open[producer]...)
				}
				delete(open, producer)
			case v.Transactional():
				open[producer] = append(open[producer], record.Offset)
			default:
				r.commit(record.Offset)
			}
		}
	}
	for producer, offsets := range open {
		return r, fmt.Errorf("the transaction of producer %d hangs from offset %d", producer, offsets[0])
	}
	return r, nil
}

func (r replica) commit(offsets ...int64) {
	for _, offset := range offsets {
		key := r.records[offset].key
		r.newest[key] = max(r.newest[key], offset)
	}
}
