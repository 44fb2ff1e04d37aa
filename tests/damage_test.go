package tests

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm/klamm/internal/process"
	"github.com/klamm/klamm/tests/internal/fixture"
)

// The topic "ledger" has three segments of ten records, a batch each.
const ledgerRecords, ledgerValueBytes = 30, 100_000

// The zeros must not be taken for sectors that a crash left unwritten.
func ledgerValue(offset int64) []byte {
	return append(fmt.Appendf(nil, "<record %d>", offset), make([]byte, ledgerValueBytes)...)
}

func brokerWithLedger(t *testing.T) *process.Broker {
	broker := fixture.Broker(t)
	fixture.CreateTopic(t, broker.Addr, "ledger", 1, 1, "segment.bytes=1048576")
	for offset := range int64(ledgerRecords) {
		fixture.Check(t, kerr.ErrorForCode(fixture.ProduceBatch(t, broker.Addr, "ledger", fixture.OneRecord(ledgerValue(offset))).ErrorCode))
	}
	return broker
}

// Kafka cuts the log at the damage, gives its offsets out again, or lets a reader skip the rest of the segment.
func TestOneBadByteCostsOneBatchAndIsReported(t *testing.T) {
	t.Parallel()
	const inValue, inLength = 5000, 10
	for name, fault := range map[string]struct {
		offset   int64
		position int // Within the batch.
		crash    bool
	}{
		"a value in an old segment":          {3, inValue, false},
		"a length in an old segment":         {3, inLength, false},
		"rolled segment after a crash":       {13, inValue, true},
		"active segment after a crash":       {23, inValue, true},
		"active segment after a clean start": {23, inValue, false},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			broker := brokerWithLedger(t)
			if !fault.crash {
				fixture.Check(t, broker.Stop(fixture.Context(t)))
			}
			broker.Kill()
			segment := filepath.Join(broker.DataDir, "ledger-0", fmt.Sprintf("%020d.log", fault.offset/10*10))
			damaged, err := os.ReadFile(segment)
			fixture.Check(t, err)
			start := 0
			for range fault.offset % 10 {
				start += 12 + int(binary.BigEndian.Uint32(damaged[start+8:]))
			}
			damaged[start+fault.position] ^= 0x40
			fixture.Check(t, os.WriteFile(segment, damaged, 0o644))

			fixture.Check(t, broker.Start(fixture.Context(t)))
			if unreadable := readLedger(t, broker.Addr); !slices.Equal(unreadable, []int64{fault.offset}) {
				t.Errorf("offsets %v are unreadable, want only %d", unreadable, fault.offset)
			}
			if next := fixture.ProduceBatch(t, broker.Addr, "ledger", fixture.OneRecord(nil)); next.BaseOffset != ledgerRecords {
				t.Errorf("the next write got %+v, want offset %d", next, ledgerRecords)
			}
			if kept, err := os.ReadFile(segment); err != nil || !bytes.HasPrefix(kept, damaged) {
				t.Errorf("the damaged segment's bytes are not kept (%v)", err)
			}
			fixture.Eventually(t, func() error {
				if !strings.Contains(broker.Log(), filepath.Base(segment)) {
					return fmt.Errorf("the log does not name %s", segment)
				}
				return nil
			})
		})
	}
}

// readLedger fetches at each offset, and returns those at which a client gets an error or sees a wrong CRC.
func readLedger(t *testing.T, addr string) (unreadable []int64) {
	t.Helper()
	for offset := range int64(ledgerRecords) {
		answer := fixture.FetchAt(t, addr, "ledger", offset)
		if answer.ErrorCode != 0 {
			unreadable = append(unreadable, offset)
			continue
		}
		batch := answer.RecordBatches
		if len(batch) < fixture.BatchHeaderBytes || int64(binary.BigEndian.Uint64(batch)) != offset {
			t.Fatalf("a fetch at %d gets neither that offset nor an error", offset)
		}
		batch = batch[:min(len(batch), 12+int(binary.BigEndian.Uint32(batch[8:])))]
		if binary.BigEndian.Uint32(batch[17:]) != fixture.BatchCRC(batch) {
			unreadable = append(unreadable, offset)
		} else if !bytes.Contains(batch, ledgerValue(offset)) {
			t.Fatalf("offset %d holds another value", offset)
		}
	}
	return unreadable
}

func TestMissingIndexesAreRebuilt(t *testing.T) {
	t.Parallel()
	broker := brokerWithLedger(t)
	fixture.Check(t, broker.Stop(fixture.Context(t)))
	index := filepath.Join(broker.DataDir, "ledger-0", "00000000000000000010.index")
	before, err := os.ReadFile(index)
	fixture.Check(t, err)
	fixture.Check(t, os.Remove(index))

	fixture.Check(t, broker.Start(fixture.Context(t)))
	if unreadable := readLedger(t, broker.Addr); len(unreadable) > 0 {
		t.Errorf("offsets %v are unreadable", unreadable)
	}
	if after, err := os.ReadFile(index); err != nil || len(after) == 0 || !bytes.Equal(after, before) {
		t.Errorf("the index is %x (%v), and was %x", after, err, before)
	}
}
