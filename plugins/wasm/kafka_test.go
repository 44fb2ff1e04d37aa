//go:build interop

package wasm

import (
	"testing"

	"github.com/klamm/klamm/internal/realkafka"
)

func TestKafkaStartsBesideTheCacheAndClearsAwayWhatACrashLeft(t *testing.T) {
	release, err := realkafka.Install(t.Context(), realkafka.V4)
	if err != nil {
		t.Fatal(err)
	}
	broker, err := release.NewStandalone(t.Context(), t.TempDir(), "log.segment.delete.delay.ms=100", "log.initial.task.delay.ms=100")
	if err != nil {
		t.Fatal(err)
	}
	leftover := crashWhileCompiling(t, broker.DataDir)
	t.Cleanup(broker.Kill)
	if err := broker.Start(t.Context()); err != nil {
		t.Fatal(err)
	}
	awaitOnlyTheEntry(t, broker.DataDir, leftover)
}
