package tests

import (
	"bytes"
	"encoding/binary"
	"io"
	"net"
	"strconv"
	"strings"
	"testing"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/internal/process"
	"github.com/klamm/klamm/tests/internal/fixture"
)

const mebibyte = 1 << 20

// wantUnharmed checks that a broker serves a new client, within a bound on its resident memory.
func wantUnharmed(t *testing.T, broker *process.Broker, maxMiB int) {
	t.Helper()
	fixture.CreateTopic(t, broker.Addr, "bystander", 1, 1)
	fixture.Check(t, kerr.ErrorForCode(fixture.ProduceBatch(t, broker.Addr, "bystander", fixture.OneRecord([]byte("hello"))).ErrorCode))
	if mib := residentMiB(t, broker); mib > maxMiB {
		t.Errorf("the broker holds %d MiB, want at most %d", mib, maxMiB)
	}
}

func residentMiB(t *testing.T, broker *process.Broker) int {
	out, err := process.Output(process.Command(t.Context(), "ps", "-o", "rss=", "-p", strconv.Itoa(broker.PID())))
	fixture.Check(t, err)
	kib, err := strconv.Atoi(strings.TrimSpace(out))
	fixture.Check(t, err)
	return kib >> 10
}

func connect(t *testing.T, addr string) net.Conn {
	conn, err := net.Dial("tcp", addr)
	fixture.Check(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

// Kafka runs out of memory here, and serves nobody.
func TestAnnouncedFramesTakeNoMemoryAndHoldNobodyUp(t *testing.T) {
	t.Parallel()
	broker := fixture.Broker(t)
	for range 20 {
		startOfProduce := append(binary.BigEndian.AppendUint32(nil, 100*mebibyte), 0, 0, 0, 9, 0, 0, 0, 1, 0, 0, 0)
		_, err := connect(t, broker.Addr).Write(startOfProduce)
		fixture.Check(t, err)
	}
	wantUnharmed(t, broker, 100)
}

func TestIdleConnectionsCostLittle(t *testing.T) {
	t.Parallel()
	broker := fixture.Broker(t)
	for range 5000 {
		connect(t, broker.Addr)
	}
	wantUnharmed(t, broker, 150)
}

// Kafka stores these, and runs out of memory when it next unpacks them.
func TestBatchesThatUnpackToAGreatSizeAreRefused(t *testing.T) {
	t.Parallel()
	broker := fixture.Broker(t)
	topics := map[string]string{"plain": "cleanup.policy=delete", "compacted": "cleanup.policy=compact", "repacked": "compression.type=lz4"}
	for topic, config := range topics {
		fixture.CreateTopic(t, broker.Addr, topic, 1, 1, config)
	}
	const gzipID, zstdID = 1, 4
	newZstd := func(w io.Writer) (io.WriteCloser, error) {
		return zstd.NewWriter(w, zstd.WithEncoderLevel(zstd.SpeedFastest))
	}
	newGzip := func(w io.Writer) (io.WriteCloser, error) { return gzip.NewWriterLevel(w, gzip.DefaultCompression) }
	batches := map[string][]byte{
		"one record in zstd":   fixture.BatchOf(1, zstdID, packZeros(t, newZstd, 1, 500)),
		"many records in zstd": fixture.BatchOf(500, zstdID, packZeros(t, newZstd, 500, 1)),
		"one record in gzip":   fixture.BatchOf(1, gzipID, packZeros(t, newGzip, 1, 200)),
	}
	for name, batch := range batches {
		if len(batch) >= mebibyte {
			t.Fatalf("%s is too large even when packed", name)
		}
		for topic := range topics {
			if answer := fixture.ProduceBatch(t, broker.Addr, topic, batch); answer.ErrorCode != kerr.MessageTooLarge.Code {
				t.Errorf("%s to topic %s: got %v, want MESSAGE_TOO_LARGE", name, topic, kerr.ErrorForCode(answer.ErrorCode))
			}
		}
	}
	wantUnharmed(t, broker, 400)
}

// packZeros packs valid records whose values are zeros, without holding one in memory.
func packZeros(t *testing.T, newPacker func(io.Writer) (io.WriteCloser, error), count, mebibytesEach int) []byte {
	var packed bytes.Buffer
	packer, err := newPacker(&packed)
	fixture.Check(t, err)
	write := func(data []byte) {
		_, err := packer.Write(data)
		fixture.Check(t, err)
	}
	zeros, size := make([]byte, mebibyte), int64(mebibytesEach*mebibyte)
	for i := range count {
		record := kmsg.Record{OffsetDelta: int32(i), Key: []byte("k")}
		encoded := record.AppendTo(nil)
		head := binary.AppendVarint(encoded[1:len(encoded)-2], size) // Without the length, the null value and the headers.
		write(append(binary.AppendVarint(nil, int64(len(head))+size+1), head...))
		for range mebibytesEach {
			write(zeros)
		}
		write([]byte{0})
	}
	fixture.Check(t, packer.Close())
	return packed.Bytes()
}
