//go:build interop

package interop

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/klamm/klamm/storage"
	"github.com/klamm/klamm/tests/internal/fixture"
)

// A crash leaves Kafka's active indexes at their preallocated size.
func TestPackageStorageOpensThePartitionsOfACrashedKafka4(t *testing.T) {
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

	// The store refuses a whole KRaft folder, whose metadata it can't read.
	dir := t.TempDir()
	for topic := range written {
		fixture.Check(t, os.Rename(filepath.Join(kafka.DataDir, topic+"-0"), filepath.Join(dir, topic+"-0")))
	}
	store, err := storage.Open(storage.Options{Dirs: []string{dir}})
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
