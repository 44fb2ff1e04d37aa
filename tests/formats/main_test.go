// Package formats holds every later Klamm to what earlier ones have written: see testdata/README.md.
package formats

import (
	"archive/tar"
	"bytes"
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/internal/process"
	"github.com/klamm/klamm/internal/realklamm"
	"github.com/klamm/klamm/tests/internal/fixture"
)

func TestMain(m *testing.M) { fixture.Main(m) }

// The files of one version.
const (
	standaloneFile = "standalone.tar.zst"
	quorumFile     = "quorum.tar.zst"
	metadataFile   = "metadata.jsonl"
	pluginFile     = "scratch.wasm.zst"
)

// storeFile is the embedded store's, in the log folder.
const storeFile = "klamm-metadata.db"

// timeless keeps a fixture from ageing: nothing in it expires, whenever it is opened.
var timeless = []string{
	"log.retention.ms=-1",
	"offsets.retention.minutes=2147483647",
	"producer.id.expiration.check.interval.ms=86400000",
	"transaction.abort.timed.out.transaction.cleanup.interval.ms=86400000",
	"transaction.remove.expired.transaction.cleanup.interval.ms=86400000",
}

// eager has cleanup keep up with a test.
var eager = []string{"log.retention.check.interval.ms=50", "log.cleaner.backoff.ms=50", "log.cleaner.min.cleanable.ratio=0"}

// A broker has a plain listener for a super user, and one for those who log in.
type broker struct {
	*process.Broker
	t         *testing.T
	loginAddr string
}

// newBroker returns a standalone broker with no data that has not started.
func newBroker(t *testing.T) broker {
	t.Helper()
	b, err := fixture.Klamm(t).NewStandalone(t.TempDir(), slices.Concat(timeless, eager, []string{
		"authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer", "super.users=User:ANONYMOUS",
		"listener.security.protocol.map=PLAINTEXT:PLAINTEXT,SASL_PLAINTEXT:SASL_PLAINTEXT,CONTROLLER:PLAINTEXT",
		"sasl.enabled.mechanisms=SCRAM-SHA-512", "wasm.cache.max.bytes=0",
		"offsets.topic.num.partitions=1", "transaction.state.log.num.partitions=1",
	})...)
	fixture.Check(t, err)
	loginAddr, err := process.FreeAddr()
	fixture.Check(t, err)
	fixture.Check(t, b.Configure("listeners=PLAINTEXT://"+b.Addr+",SASL_PLAINTEXT://"+loginAddr))
	fixture.Own(t, &b.Server)
	return broker{b, t, loginAddr}
}

// voterAddr is fixed, because a voter's folder holds its address. It lies below the ports of process.FreeAddr.
const voterAddr = "127.0.0.1:19793"

// vote configures the broker as a quorum of one. Tests take turns at its address, by holding the UDP port of that number.
func (b broker) vote() {
	fixture.Eventually(b.t, func() error {
		turn, err := net.ListenPacket("udp", voterAddr)
		if err != nil {
			return err
		}
		b.t.Cleanup(func() {
			b.Kill()
			fixture.Check(b.t, turn.Close())
		})
		return nil
	})
	voters := realklamm.Quorum{1: voterAddr}
	fixture.Check(b.t, b.Configure(append(voters.Settings(1, b.Addr+",SASL_PLAINTEXT://"+b.loginAddr), "coordination.backend=quorum")...))
}

func (b broker) start() {
	b.t.Helper()
	fixture.Check(b.t, b.Start(fixture.Context(b.t)))
}

// run runs a command that must succeed.
func (b broker) run(line string) string {
	b.t.Helper()
	out, err := process.Output(fixture.Klamm(b.t).Command(fixture.Context(b.t), strings.Fields(line)...))
	fixture.Check(b.t, err)
	return out
}

// ask runs a command on the running broker, as its super user.
func (b broker) ask(line string) string {
	b.t.Helper()
	return b.run(line + " --bootstrap-server " + b.Addr)
}

// idempotentBatch is a record from a producer that has written sequence records before.
func idempotentBatch(sequence int32) []byte {
	return fixture.Seal(kmsg.RecordBatch{
		Magic: 2, NumRecords: 1, FirstTimestamp: 1, MaxTimestamp: 1, ProducerID: 7_000_000, FirstSequence: sequence,
		Records: fixture.AppendRecord(nil, kmsg.Record{Value: []byte("once")}),
	})
}

func compress(t *testing.T, path string, data []byte) {
	t.Helper()
	encoder, err := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedBetterCompression))
	fixture.Check(t, err)
	fixture.Check(t, os.WriteFile(path, encoder.EncodeAll(data, nil), 0o644))
}

func decompress(t *testing.T, path string) []byte {
	t.Helper()
	packed, err := os.ReadFile(path)
	fixture.Check(t, err)
	decoder, err := zstd.NewReader(nil)
	fixture.Check(t, err)
	defer decoder.Close()
	data, err := decoder.DecodeAll(packed, nil)
	fixture.Check(t, err)
	return data
}

// pack leaves out the files that only reserve space.
func pack(t *testing.T, path, dir string) {
	t.Helper()
	for _, spare := range []string{storeFile + ".spare", "klamm-quorum/member/wal/0.tmp"} {
		fixture.Check(t, os.RemoveAll(filepath.Join(dir, spare)))
	}
	var data bytes.Buffer
	archive := tar.NewWriter(&data)
	fixture.Check(t, errors.Join(archive.AddFS(os.DirFS(dir)), archive.Close()))
	compress(t, path, data.Bytes())
}

func unpack(t *testing.T, path, dir string) {
	t.Helper()
	fixture.Check(t, os.MkdirAll(dir, 0o755))
	root, err := os.OpenRoot(dir)
	fixture.Check(t, err)
	defer root.Close()
	for archive := tar.NewReader(bytes.NewReader(decompress(t, path))); ; {
		entry, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return
		}
		fixture.Check(t, err)
		name, mode := filepath.Clean(entry.Name), entry.FileInfo().Mode()
		if mode.IsDir() {
			fixture.Check(t, root.Mkdir(name, mode.Perm()))
			continue
		}
		data, err := io.ReadAll(archive)
		fixture.Check(t, errors.Join(err, root.WriteFile(name, data, mode.Perm())))
	}
}
