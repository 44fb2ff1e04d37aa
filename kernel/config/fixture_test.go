package config_test

import (
	"context"
	"errors"
	"maps"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/klamm/klamm/coordination"
	"github.com/klamm/klamm/coordination/memory"
	"github.com/klamm/klamm/internal/configdriver"
	"github.com/klamm/klamm/internal/sealed"
	"github.com/klamm/klamm/internal/testlog"
	"github.com/klamm/klamm/kernel/config"
	"github.com/klamm/klamm/sdk"
)

var (
	brokerID   = config.Int("broker.id", -1, "Id.", config.Synonym("node.id", 1))
	logDirs    = config.List("log.dirs", []string{"data"}, "Folders.", config.Synonym("log.dir", 1))
	partitions = config.Int("num.partitions", 1, "Partitions.", config.AtLeast(1))
	autoCreate = config.Bool("auto.create.topics.enable", true, "Create.")
	rack       = config.String("broker.rack", "", "Rack.")
	retention  = config.Millis("log.retention.ms", 168*time.Hour, "Age.", config.AtLeast(-1), config.Topic("retention.ms"),
		config.Synonym("log.retention.minutes", 60_000), config.Synonym("log.retention.hours", 3_600_000))
	policy      = config.List("log.cleanup.policy", []string{"delete"}, "Policies.", config.Topic("cleanup.policy"))
	dirtyRatio  = config.Double("log.cleaner.min.cleanable.ratio", 0.5, "Ratio.", config.Between(0, 1), config.Topic("min.cleanable.dirty.ratio"))
	compression = config.String("compression.type", "producer", "Codec.", config.OneOf("producer", "lz4"), config.Topic("compression.type"))
	connections = config.Int("max.connections", 1000, "In all.", config.ClusterWide())
	perAddress  = config.Int("max.connections.per.ip", 100, "Per address.", config.ClusterWide())
	keyPassword = config.Password("ssl.key.password", "", "Unlocks the key.", config.PerBroker())
	byteRate    = config.Double("producer_byte_rate", 0, "Quota.", config.On(sdk.ClientEntity, sdk.UserEntity, sdk.UserClientEntity))
	scram       = config.Password("SCRAM-SHA-512", "", "Credential.", config.On(sdk.UserEntity))

	keys = []config.Declared{
		brokerID, logDirs, partitions, autoCreate, rack, retention, policy, dirtyRatio, compression,
		connections, perAddress, keyPassword, byteRate, scram,
	}

	orders     = sdk.Entity{Kind: sdk.TopicEntity, Name: "orders"}
	broker1    = sdk.Entity{Kind: sdk.BrokerEntity, Name: "1"}
	allBrokers = sdk.Entity{Kind: sdk.BrokerEntity}
	ana        = sdk.Entity{Kind: sdk.UserEntity, Name: "ana"}
)

// A cluster is a tree that has the topic "orders", and a session for meddling with it.
type cluster struct {
	t       testing.TB
	tree    *memory.Tree
	session coordination.Session
}

func newCluster(t testing.TB) *cluster {
	c := &cluster{t: t, tree: memory.New()}
	c.session = must(c.tree.Connect(t.Context()))(t)
	check(t, coordination.EnsurePath(t.Context(), c.session, "/brokers/topics/orders", "/config/changes"))
	return c
}

// inBubble runs a test on a fake clock, where synctest.Wait lets every broker catch up.
func inBubble(t *testing.T, test func(*testing.T, *cluster)) {
	synctest.Test(t, func(t *testing.T) { test(t, newCluster(t)) })
}

// write edits a node as a person with a ZooKeeper shell would.
func (c *cluster) write(path, data string) {
	check(c.t, coordination.EnsurePath(c.t.Context(), c.session, path))
	must(c.session.Commit(c.t.Context(), coordination.Set(path, []byte(data), coordination.AnyVersion)))(c.t)
}

func (c *cluster) notify(data string) {
	must(c.session.Commit(c.t.Context(), coordination.CreateSequential("/config/changes/config_change_", []byte(data))))(c.t)
	synctest.Wait()
}

func (c *cluster) read(path string) string {
	return string(must(c.session.Get(c.t.Context(), path))(c.t).Data)
}

func (c *cluster) children(path string) []string {
	return must(c.session.Children(c.t.Context(), path))(c.t)
}

// dump returns every node under path, as text.
func (c *cluster) dump(path string) string {
	text := path + " " + c.read(path) + "\n"
	for _, name := range c.children(path) {
		text += c.dump(strings.TrimSuffix(path, "/") + "/" + name)
	}
	return text
}

type broker struct {
	*config.Live
	configdriver.Driver
	cluster  *cluster
	id       int32
	log      *testlog.Buffer
	session  coordination.Session
	followed chan error
}

func (c *cluster) start(id int32, settings map[string]string, plugins ...sdk.Plugin) *broker {
	b := &broker{cluster: c, id: id, log: &testlog.Buffer{}}
	b.Live = must(config.NewLive(config.FromMap(settings), config.Options{Keys: keys, Plugins: plugins, Logger: b.log.Logger()}))(c.t)
	b.Driver = b.ForKernel(sealed.Mark{})
	b.connect()
	return b
}

func (b *broker) connect() {
	t := b.cluster.t
	b.session = must(b.cluster.tree.Connect(t.Context()))(t)
	check(t, b.Attach(t.Context(), b.session, b.id))
	followed := make(chan error, 1)
	b.followed = followed
	go func() { followed <- b.Follow(t.Context()); close(followed) }()
	t.Cleanup(func() {
		if err := <-followed; !errors.Is(err, coordination.ErrSessionEnded) {
			check(t, err)
		}
	})
}

// try alters an entity by edits of the forms k=v, k+=v, k-=v and -k.
func (b *broker) try(e sdk.Entity, edits ...string) error {
	return b.Alter(b.cluster.t.Context(), change(e, edits...))
}

func (b *broker) alter(e sdk.Entity, edits ...string) {
	b.cluster.t.Helper()
	check(b.cluster.t, b.try(e, edits...))
}

func change(e sdk.Entity, edits ...string) config.Change {
	c := config.Change{Entity: e, Principal: "User:ops"}
	for _, text := range edits {
		key, value, _ := strings.Cut(text, "=")
		op := config.Set
		switch {
		case strings.HasPrefix(key, "-"):
			op = config.Delete
		case strings.HasSuffix(key, "+"):
			op = config.Append
		case strings.HasSuffix(key, "-"):
			op = config.Subtract
		}
		c.Edits = append(c.Edits, config.Edit{Op: op, Key: strings.Trim(key, "+-"), Value: value})
	}
	return c
}

func (b *broker) retention() time.Duration { return retention.Get(b.Current().Topic("orders")) }

// A mirror is a config handler that remembers what it was told.
type mirror struct {
	mu      sync.Mutex
	configs map[sdk.Entity]map[string]string
}

func (m *mirror) apply(_ context.Context, c sdk.EntityConfig) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.configs == nil {
		m.configs = map[sdk.Entity]map[string]string{}
	}
	m.configs[c.Entity] = c.Config
	return nil
}

func (m *mirror) seen() map[sdk.Entity]map[string]string {
	m.mu.Lock()
	defer m.mu.Unlock()
	return maps.Clone(m.configs)
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func must[T any](value T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		check(t, err)
		return value
	}
}

func want[T comparable](t testing.TB, got, expected T) {
	t.Helper()
	if got != expected {
		t.Errorf("got %v, want %v", got, expected)
	}
}

func wantText(t testing.TB, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is missing from:\n%s", part, text)
		}
	}
}

func wantRefusal(t testing.TB, err, reason error, parts ...string) {
	t.Helper()
	if !errors.Is(err, reason) {
		t.Fatalf("got %v, want %v", err, reason)
	}
	wantText(t, err.Error(), parts...)
}
