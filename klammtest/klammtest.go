// Package klammtest runs a Kafka-compatible broker or cluster inside a Go test, in place of a container.
//
//	client, err := kgo.NewClient(kgo.SeedBrokers(klammtest.Start(t).Addrs()...))
//
// These are real brokers, with groups and transactions, on free loopback ports. Their logs lie in a temporary folder
// and are not synced.
package klammtest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	tree "github.com/klamm/klamm/coordination/memory"
	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/kernel/metadata"
	"github.com/klamm/klamm/plugins/backends/memory"
	"github.com/klamm/klamm/plugins/cleanup/compact"
	deletepolicy "github.com/klamm/klamm/plugins/cleanup/delete"
	"github.com/klamm/klamm/plugins/groups"
	"github.com/klamm/klamm/plugins/kafka"
	"github.com/klamm/klamm/plugins/quotas"
	"github.com/klamm/klamm/plugins/transactions"
)

// patience bounds each start.
const patience = time.Minute

// A Cluster is one or more brokers, with ids from 1. It is safe for concurrent use.
type Cluster struct {
	dir     string
	brokers []*Broker
}

// Start runs a cluster until the test ends, and fails the test if it can't. The brokers' warnings go to the test's output.
func Start(t testing.TB, options ...Option) *Cluster {
	t.Helper()
	c, err := New(t.Context(), append([]Option{Log(t.Output(), slog.LevelWarn)}, options...)...)
	if err != nil {
		t.Fatalf("start Klamm: %v", err)
	}
	t.Cleanup(func() {
		if err := c.Close(); err != nil {
			t.Errorf("stop Klamm: %v", err)
		}
	})
	return c
}

// New is [Start] for a TestMain, or a program. ctx bounds only the start. Close the result.
func New(ctx context.Context, options ...Option) (*Cluster, error) {
	p := plan{brokers: 1, settings: map[string]string{}, logger: slog.New(slog.DiscardHandler)}
	for _, option := range options {
		option(&p)
	}
	if p.brokers < 1 {
		return nil, fmt.Errorf("a cluster needs at least one broker, not %d", p.brokers)
	}
	dir, err := os.MkdirTemp("", "klammtest-")
	if err != nil {
		return nil, err
	}
	c, modules := &Cluster{dir: dir}, slices.Concat([]kernel.Module{
		memory.Shared(tree.New()), kafka.Module, groups.Module, transactions.Module, quotas.Module,
		kernel.Plugin(deletepolicy.Plugin), kernel.Plugin(compact.Plugin),
	}, p.modules)
	for id := 1; id <= p.brokers; id++ {
		c.brokers = append(c.brokers, &Broker{modules: modules, logger: p.logger.With("node", id), settings: p.settingsOf(id, dir)})
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	if err := c.open(ctx, p.topics); err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

func (c *Cluster) open(ctx context.Context, topics []kernel.NewTopic) error {
	if err := c.each(func(b *Broker) error { return b.Start(ctx) }); err != nil {
		return err
	}
	if err := c.await(ctx, func(im *metadata.Image) bool { return len(im.Brokers) == len(c.brokers) }); err != nil {
		return err
	}
	for _, topic := range topics {
		if _, err := c.brokers[0].host().Admin().CreateTopic(ctx, kernel.Caller{Principal: kernel.Anonymous}, topic); err != nil {
			return fmt.Errorf("create topic %q: %w", topic.Name, err)
		}
	}
	return c.await(ctx, func(im *metadata.Image) bool {
		return !slices.ContainsFunc(topics, func(topic kernel.NewTopic) bool {
			t := im.Topic(topic.Name)
			return t == nil || slices.ContainsFunc(t.Partitions, func(p metadata.Partition) bool { return p.Leader == metadata.NoBroker })
		})
	})
}

func (c *Cluster) await(ctx context.Context, done func(*metadata.Image) bool) error {
	return c.each(func(b *Broker) error { return b.host().AwaitImage(ctx, done) })
}

func (c *Cluster) each(f func(*Broker) error) error {
	errs := make([]error, len(c.brokers))
	var all sync.WaitGroup
	for i, b := range c.brokers {
		all.Go(func() { errs[i] = f(b) })
	}
	all.Wait()
	return errors.Join(errs...)
}

// Addrs returns each broker's host:port.
func (c *Cluster) Addrs() (addrs []string) {
	for _, b := range c.brokers {
		addrs = append(addrs, b.Addr())
	}
	return addrs
}

// Bootstrap returns the addresses as a value for bootstrap.servers.
func (c *Cluster) Bootstrap() string { return strings.Join(c.Addrs(), ",") }

// Broker returns the broker with an id from 1. It panics if there is none.
func (c *Cluster) Broker(id int) *Broker { return c.brokers[id-1] }

// Close stops the brokers and removes their data.
func (c *Cluster) Close() error { return errors.Join(c.each((*Broker).Stop), os.RemoveAll(c.dir)) }

// An Option changes what is started.
type Option func(*plan)

type plan struct {
	brokers  int
	settings map[string]string
	modules  []kernel.Module
	topics   []kernel.NewTopic
	logger   *slog.Logger
}

// Brokers sets their number, which is otherwise 1. A topic gets as many replicas, up to three.
func Brokers(n int) Option { return func(p *plan) { p.brokers = n } }

// Setting gives every broker a line of server.properties.
func Setting(key, value string) Option { return func(p *plan) { p.settings[key] = value } }

// Topic creates a topic before the start returns. Others are created when a client asks for that.
func Topic(name string, partitions int) Option {
	return func(p *plan) {
		p.topics = append(p.topics, kernel.NewTopic{Name: name, Partitions: int32(partitions), ReplicationFactor: -1})
	}
}

// Modules adds to the build, such as security.Module, or a plugin of your own by [kernel.Plugin].
func Modules(modules ...kernel.Module) Option {
	return func(p *plan) { p.modules = append(p.modules, modules...) }
}

// Log sends the brokers' log to w, from a level up.
func Log(w io.Writer, least slog.Level) Option {
	return func(p *plan) { p.logger = slog.New(slog.NewTextHandler(w, &slog.HandlerOptions{Level: least})) }
}

func (p *plan) settingsOf(id int, dir string) map[string]string {
	replicas := strconv.Itoa(min(p.brokers, 3))
	settings := map[string]string{
		"broker.id": strconv.Itoa(id), "log.dirs": filepath.Join(dir, strconv.Itoa(id)), "coordination.backend": "memory",
		"listeners": "PLAINTEXT://127.0.0.1:0", "log.sync.sole.replica": "false", "controlled.shutdown.enable": "false",
		"default.replication.factor": replicas, "offsets.topic.replication.factor": replicas, "transaction.state.log.replication.factor": replicas,
		"offsets.topic.num.partitions": "1", "transaction.state.log.num.partitions": "1",
	}
	maps.Copy(settings, p.settings)
	return settings
}
