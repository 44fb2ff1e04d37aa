//go:build faults

package faults

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/klamm/klamm/internal/process"
	"github.com/klamm/klamm/tests/internal/fixture"
)

const (
	size                 = 3
	kafkaPort, adminPort = 9092, 9180

	diskSize = "size=1g"
)

// timeouts follow from -session.
func timeouts() []string {
	millis := session.Milliseconds()
	return []string{
		fmt.Sprint("zookeeper.session.timeout.ms=", millis), fmt.Sprint("broker.session.timeout.ms=", millis),
		fmt.Sprint("replica.lag.time.max.ms=", millis), fmt.Sprint("controller.quorum.election.timeout.ms=", millis*2/5),
	}
}

var brokerSettings = []string{
	"replica.fetch.wait.max.ms=250",
	"zookeeper.connection.timeout.ms=600000", "controlled.shutdown.timeout.ms=1000", "replica.high.watermark.checkpoint.interval.ms=1000",
	"auto.create.topics.enable=false", "auto.leader.rebalance.enable=false", "min.insync.replicas=2", "log.retention.ms=-1",
	"offsets.topic.num.partitions=3", "offsets.topic.segment.bytes=16384", "group.min.session.timeout.ms=1000",
	"transaction.state.log.num.partitions=3", "transaction.state.log.segment.bytes=16384",
	"transaction.abort.timed.out.transaction.cleanup.interval.ms=100",
	"log.cleaner.backoff.ms=1000", "log.cleaner.min.cleanable.ratio=0.1", "log.cleaner.delete.retention.ms=10000",
	"produce.check.timeout.ms=10000", "admin.allow.anonymous.remote=true", "pprof.enable=true", "audit.log.enable=false",
}

// A member is a process of the cluster or its store.
type member struct {
	*process.Server
	held    bool // A fault has stopped it or has its disk, so no other may.
	mayExit bool
	// excuse, if it is set and true, lets this run exit by itself. It is started again once it is not held.
	excuse func() bool
}

type broker struct {
	*member
	id            int32
	host          host
	disk, dataDir string // The disk is a tmpfs, and has a voter's folder too.
	votes         bool
}

type cluster struct {
	t       *testing.T
	dir     string
	brokers []*broker
	members []*member
	store   store
	load    *load
}

func startCluster(t *testing.T, startStore func(*cluster) store) *cluster {
	dir, err := os.MkdirTemp("", "klamm-faults-") //nolint:usetesting // A failure keeps it.
	fixture.Check(t, err)
	t.Cleanup(func() {
		if t.Failed() || *keep {
			t.Logf("The logs, the data and the history are kept in %s", dir)
		} else {
			fixture.Check(t, os.RemoveAll(dir))
		}
	})
	c := &cluster{t: t, dir: dir}
	var configs []*process.Broker
	for id := 1; id <= size; id++ {
		b, config := c.newBroker(id)
		c.brokers, configs = append(c.brokers, b), append(configs, config)
	}
	c.store = startStore(c)
	for i, b := range c.brokers {
		fixture.Check(t, configs[i].Configure(c.store.settings(b)...))
		c.launch(b.member)
	}
	t.Cleanup(c.keepHistory)
	t.Cleanup(c.keepStacks)
	c.await("the first start", func() error { _, err := c.agreedView(nil); return err })
	return c
}

func (c *cluster) newBroker(id int) (*broker, *process.Broker) {
	dir := filepath.Join(c.dir, fmt.Sprint("broker-", id))
	b := &broker{id: int32(id), host: newHost(c.t, c.dir), disk: filepath.Join(dir, "disk"), dataDir: filepath.Join(dir, "disk", "data")}
	config, err := klamm.NewBroker(dir, id, slices.Concat(brokerSettings, timeouts(), []string{
		"listeners=PLAINTEXT://" + b.host.addr(kafkaPort), "admin.listener=" + b.host.addr(adminPort), "log.dirs=" + b.dataDir,
	})...)
	fixture.Check(c.t, err)
	config.Addr, config.Command = b.host.addr(kafkaPort), b.host.inside(config.Command...)

	fixture.Check(c.t, os.Mkdir(b.disk, 0o755))
	run(c.t, "mount", "-t", "tmpfs", "-o", diskSize, "tmpfs", b.disk)
	c.t.Cleanup(func() {
		if c.t.Failed() {
			run(c.t, "cp", "-a", b.disk+"/.", dir)
		}
		run(c.t, "umount", b.disk)
	})
	b.member = c.own(&config.Server)
	return b, config
}

// alarming matches what no fault of this suite can excuse in a log. A panic that was recovered from counts too.
var alarming = regexp.MustCompile(`(?m)^.*(panic|fatal error|a log is damaged).*$`)

func (c *cluster) own(server *process.Server) *member {
	fixture.Own(c.t, server)
	c.t.Cleanup(func() {
		if line := alarming.FindString(server.Log()); line != "" {
			c.t.Errorf("%s logged: %s", server.Name, line)
		}
	})
	m := &member{Server: server, mayExit: true}
	c.members = append(c.members, m)
	return m
}

func (c *cluster) launch(m *member) {
	fixture.Check(c.t, m.Launch())
	m.mayExit, m.excuse = false, nil
}

func (m *member) kill() {
	m.mayExit = true
	m.Kill()
}

func (c *cluster) others(b *broker) []*broker {
	return slices.DeleteFunc(slices.Clone(c.brokers), func(other *broker) bool { return other == b })
}

func (c *cluster) addrs() (addrs []string) {
	for _, b := range c.brokers {
		addrs = append(addrs, b.Addr)
	}
	return addrs
}

// poll tries a condition until it holds or the time is up. It ends the test if a server exits by itself, or a client is told
// what it must never be.
func (c *cluster) poll(limit time.Duration, condition func() error) error {
	c.t.Helper()
	for deadline := time.Now().Add(limit); ; time.Sleep(*session / 20) {
		for _, m := range c.members {
			switch {
			case m.mayExit || m.Running():
			case m.excuse == nil || !m.excuse():
				c.t.Fatalf("%s has exited by itself: %v", m.Name, m.Wait(c.t.Context()))
			case !m.held:
				c.launch(m)
			}
		}
		if c.load != nil {
			fixture.Check(c.t, c.load.alarm())
		}
		if err := condition(); err == nil || time.Now().After(deadline) {
			return err
		}
	}
}

func (c *cluster) await(what string, condition func() error) {
	c.t.Helper()
	if err := c.poll(fixture.Patience, condition); err != nil {
		c.t.Fatalf("waited %v for %s: %v", fixture.Patience, what, err)
	}
}

// keepStacks saves what the brokers were doing when the test failed.
func (c *cluster) keepStacks() {
	for _, b := range c.brokers {
		if c.t.Failed() {
			ctx, cancel := context.WithTimeout(context.Background(), *session*5)
			stacks, err := b.call(ctx, http.MethodGet, "/debug/pprof/goroutine?debug=2", "")
			cancel()
			if err == nil {
				fixture.Check(c.t, os.WriteFile(filepath.Join(b.Dir, "goroutines.txt"), []byte(stacks), 0o644))
			}
		}
	}
}

// call uses the admin API.
func (b *broker) call(ctx context.Context, method, path, body string) (string, error) {
	request, err := http.NewRequestWithContext(ctx, method, "http://"+b.host.addr(adminPort)+path, strings.NewReader(body))
	if err != nil {
		return "", err
	}
	request.Close = true
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s %s on %s: %s: %s", method, path, b.Name, response.Status, answer)
	}
	return string(answer), err
}
