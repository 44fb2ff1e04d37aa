//go:build interop

package interop

import (
	"slices"
	"testing"

	"github.com/klamm/klamm/storage"
	"github.com/klamm/klamm/tests/internal/fixture"
)

// A crash leaves Kafka's active indexes at their preallocated size, and its checkpoints behind its logs.
func TestPackageStorageOpensTheFolderOfACrashedKafka4(t *testing.T) {
	t.Parallel()
	kafka := fixture.KafkaBroker(t, quickCleaner)
	fill(t, kafka.Addr)
	written := map[string][]string{}
	for _, topic := range []string{"plain", "compacted"} {
		for _, record := range fixture.ReadAll(t, kafka.Addr, topic) {
			written[topic] = append(written[topic], string(record.Key)+"="+string(record.Value))
		}
	}
	kafka.Kill()

	store, err := storage.Open(storage.Options{Dirs: []string{kafka.DataDir}})
	fixture.Check(t, err)
	defer store.Close()
	for topic, want := range written {
		log := store.Log(storage.TopicPartition{Topic: topic})
		var got []string
		for batch, err := range log.Batches(0, log.Offsets().End) {
			fixture.Check(t, err)
			for record, err := range batch.Records() {
				fixture.Check(t, err)
				got = append(got, string(record.Key)+"="+string(record.Value))
			}
		}
		if !slices.Equal(got, want) {
			t.Errorf("%s: read %d records that are not the %d that Kafka served", topic, len(got), len(want))
		}
	}
}
