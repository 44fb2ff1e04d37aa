//go:build interop

// Package takeover replaces real Kafka 3.9 with Klamm, on the same file, folders and ZooKeeper, and goes back.
package takeover

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/klamm/klamm/coordination"
	"github.com/klamm/klamm/coordination/zookeeper"
	"github.com/klamm/klamm/internal/process"
	"github.com/klamm/klamm/internal/realkafka"
	"github.com/klamm/klamm/internal/znode"
	"github.com/klamm/klamm/kernel/metadata"
	"github.com/klamm/klamm/tests/internal/fixture"
)

func TestMain(m *testing.M) { fixture.Main(m) }

type kind string

const (
	kafka kind = "Kafka"
	klamm kind = "Klamm"
)

func (k kind) other() kind { return map[kind]kind{kafka: klamm, klamm: kafka}[k] }

// A site is one ZooKeeper. Its session is outside the chroot.
type site struct {
	connect string
	session coordination.Session
}

const chroot = "/kafka"

func newSite(t *testing.T) site {
	t.Helper()
	addr := fixture.ZooKeeper(t).Addr
	backend, err := zookeeper.New(zookeeper.Config{Connect: addr, SessionTimeout: fixture.Patience})
	fixture.Check(t, err)
	session, err := backend.Connect(fixture.Context(t))
	fixture.Check(t, err)
	t.Cleanup(func() { _ = session.Close() })
	return site{addr + chroot, session}
}

// A seat is a server.properties and its log folder, which either kind of broker can run.
type seat struct {
	*process.Broker
	site
	id       int32
	kind     kind
	commands map[kind][]string
	// logged is the size of the log when the present run began.
	logged int
}

func (z site) newSeat(t *testing.T, id int32, settings ...string) *seat {
	t.Helper()
	broker, err := fixture.Kafka(t, realkafka.V3).NewZooKeeperBroker(t.TempDir(), int(id), z.connect, append([]string{
		"offsets.topic.num.partitions=3", "transaction.state.log.num.partitions=3", "group.initial.rebalance.delay.ms=0",
		"log.cleaner.dedupe.buffer.size=4194304", "log.index.size.max.bytes=262144", "auto.create.topics.enable=false",
	}, settings...)...)
	fixture.Check(t, err)
	broker.Name = fmt.Sprint("broker ", id)
	fixture.Own(t, &broker.Server)
	return &seat{Broker: broker, site: z, id: id, commands: map[kind][]string{
		kafka: broker.Command,
		klamm: {string(fixture.Klamm(t)), "serve", broker.ConfigFile, "--override", "admin.listener=127.0.0.1:0"},
	}}
}

func (s *seat) launch(t *testing.T, k kind) {
	t.Helper()
	if s.kind != "" {
		s.logged = len(s.Log())
	}
	s.kind, s.Command = k, s.commands[k]
	fixture.Check(t, s.Launch())
}

func (s *seat) await(t *testing.T) {
	t.Helper()
	fixture.Check(t, s.AwaitReady(fixture.Context(t)))
}

// check runs "klamm check" on the seat's file, and returns all that it printed.
func (s *seat) check(t *testing.T, args ...string) (string, error) {
	out, err := fixture.Klamm(t).Command(fixture.Context(t), append([]string{"check", s.ConfigFile}, args...)...).CombinedOutput()
	return string(out), err
}

// swap does what docs/migration.md says: check, stop, start the other kind. meanwhile runs while neither is up.
func (s *seat) swap(t *testing.T, killed bool, meanwhile func()) {
	t.Helper()
	if out, err := s.check(t, fmt.Sprint("--return=", s.kind == klamm)); err != nil {
		t.Fatalf("the check beside %s: %v:\n%s", s.kind, err, out)
	}
	s.wantNoComplaint(t)
	if killed {
		s.Kill()
	} else {
		fixture.Check(t, s.Stop(fixture.Context(t)))
	}
	meanwhile()
	if s.kind == klamm { // Kafka exits if its id is still registered. Klamm waits by itself.
		s.awaitUnregistered(t)
	}
	s.launch(t, s.kind.other())
	s.await(t)
}

func (s *seat) awaitUnregistered(t *testing.T) {
	t.Helper()
	fixture.Eventually(t, func() error {
		if _, err := s.session.Get(t.Context(), chroot+znode.Broker(metadata.BrokerID(s.id))); !errors.Is(err, coordination.ErrNoNode) {
			return errors.Join(errors.New("the broker is still registered"), err)
		}
		return nil
	})
}

// wantNoComplaint fails the test if the present run has found fault with a file or a node.
func (s *seat) wantNoComplaint(t *testing.T) {
	t.Helper()
	for line := range strings.Lines(s.Log()[s.logged:]) {
		for _, complaint := range []string{"corrupt", "damaged", "unreadable", "can't be read", "ConfigException", "NumberFormatException", "Failed to parse", "Failed to load"} {
			if strings.Contains(line, complaint) {
				t.Errorf("%s as broker %d: %s", s.kind, s.id, line)
			}
		}
	}
}
