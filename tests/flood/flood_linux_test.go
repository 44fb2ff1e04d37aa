package flood

import (
	"crypto/tls"
	"flag"
	"fmt"
	"os"
	"regexp"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/plain"

	"github.com/klamm/klamm/internal/process"
	"github.com/klamm/klamm/internal/testcert"
	"github.com/klamm/klamm/tests/internal/fixture"
)

const mebibyte = 1 << 20

var (
	connections = flag.Int("connections", 1000, "how many connections idle or trickle")
	hold        = flag.Duration("hold", 0, "how long each flood lasts, at least, once it is in place")
	capMiB      = flag.Int("cap", 512, "the memory cap, in MiB")
)

func TestMain(m *testing.M) { fixture.Main(m) }

// A target is a broker with one listener.
type target struct {
	*process.Broker
	tls *tls.Config // nil for PLAINTEXT; otherwise the protocol is SASL_SSL
}

// softLimitMiB is what the broker would take from a cgroup of the cap's size.
func softLimitMiB() int { return *capMiB / 3 * 2 }

func newTarget(t *testing.T, secure bool) *target {
	broker, err := fixture.Klamm(t).NewStandalone(t.TempDir())
	fixture.Check(t, err)
	broker.Env = []string{fmt.Sprintf("GOMEMLIMIT=%dMiB", softLimitMiB())}
	b := &target{Broker: broker}
	if secure {
		ca := testcert.New(t, "ca")
		b.tls = ca.Client()
		b.tls.ServerName = "127.0.0.1"
		fixture.Check(t, broker.Configure("listeners=SASL_SSL://"+broker.Addr, "sasl.enabled.mechanisms=PLAIN",
			"ssl.keystore.type=PKCS12", "ssl.keystore.password=secret", "ssl.keystore.location="+ca.Issue(t, "broker").PKCS12(t, "secret"),
			`listener.name.sasl_ssl.plain.sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required user_ana="secret";`))
		broker.Probe = b.probe
	}
	return b
}

func login() plain.Auth { return plain.Auth{User: "ana", Pass: "secret"} }

func (b *target) client(t *testing.T, options ...kgo.Opt) *kgo.Client {
	if b.tls != nil {
		options = append(options, kgo.DialTLSConfig(b.tls), kgo.SASL(login().AsMechanism()))
	}
	return fixture.Client(t, b.Addr, append(options, kgo.AllowAutoTopicCreation(), kgo.ProducerBatchCompression(kgo.NoCompression()))...)
}

// peakMiB is the most resident memory that the broker has had.
func (b *target) peakMiB(t *testing.T) int {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", b.PID()))
	fixture.Check(t, err)
	match := regexp.MustCompile(`VmHWM:\s*(\d+) kB`).FindSubmatch(status)
	if match == nil {
		t.Fatalf("the broker has died:\n%s", b.LogTail())
	}
	kib, _ := strconv.Atoi(string(match[1]))
	return kib >> 10
}

// A bystander is a normal client. It writes a record and reads it back, over and over. Every tenth is large.
type bystander struct {
	trips   atomic.Int64
	slowest atomic.Int64 // nanoseconds
}

func (b *target) startBystander(t *testing.T, topic string) *bystander {
	client, y := b.client(t, kgo.ConsumeTopics(topic), kgo.FetchMaxWait(500*time.Millisecond)), &bystander{}
	done := make(chan struct{})
	t.Cleanup(func() { client.Close(); <-done })
	go func() {
		defer close(done)
		for ctx := t.Context(); ctx.Err() == nil; time.Sleep(10 * time.Millisecond) {
			n, began := y.trips.Load(), time.Now()
			record := &kgo.Record{Topic: topic, Key: strconv.AppendInt(nil, n, 10), Value: make([]byte, 100)}
			if n%10 == 5 {
				record.Value = make([]byte, 500<<10)
			}
			err := client.ProduceSync(ctx, record).FirstErr()
			var read []*kgo.Record
			for err == nil && len(read) == 0 {
				read, err = client.PollFetches(ctx).Records(), ctx.Err()
			}
			if ctx.Err() != nil {
				return
			}
			if err != nil || len(read) != 1 || read[0].Offset != n || string(read[0].Key) != string(record.Key) {
				t.Errorf("record %d came back as %d records: %v", n, len(read), err)
				return
			}
			y.slowest.Store(max(y.slowest.Load(), int64(time.Since(began))))
			y.trips.Add(1)
		}
	}()
	return y
}

func (y *bystander) awaitTrips(t *testing.T, n int64) {
	t.Helper()
	goal := y.trips.Load() + n
	fixture.Eventually(t, func() error {
		if short := goal - y.trips.Load(); short > 0 && !t.Failed() {
			return fmt.Errorf("the client is %d round trips short", short)
		}
		return nil
	})
}

func TestNormalClientIsServedWithinTheCap(t *testing.T) {
	for _, protocol := range []string{"PLAINTEXT", "SASL_SSL"} {
		t.Run(protocol, func(t *testing.T) {
			if *hold == 0 {
				t.Parallel()
			}
			b := newTarget(t, protocol == "SASL_SSL")
			fixture.Start(t, &b.Server)
			old := b.startBystander(t, "old")
			old.awaitTrips(t, 10)
			for i, kind := range floods(t, b) {
				t.Run(kind.name, func(t *testing.T) {
					before, began := old.trips.Load(), time.Now()
					old.slowest.Store(0)
					kind.start(newFlood(t, b))
					inPlace := time.After(*hold)
					newcomer := b.startBystander(t, fmt.Sprint("new-", i))
					newcomer.awaitTrips(t, 7)
					old.awaitTrips(t, 10)
					<-inPlace
					peak := b.peakMiB(t)
					t.Logf("peak so far %d MiB; %d round trips in %v, the slowest %v, a newcomer's %v", peak, old.trips.Load()-before,
						time.Since(began).Round(time.Second), rounded(&old.slowest), rounded(&newcomer.slowest))
					if peak > *capMiB {
						t.Errorf("the broker has had %d MiB, and its cap is %d", peak, *capMiB)
					}
				})
			}
		})
	}
}

func rounded(nanos *atomic.Int64) time.Duration {
	return time.Duration(nanos.Load()).Round(time.Millisecond)
}

func TestIdleConnectionsLeaveDescriptorsForLogsAndNewClients(t *testing.T) {
	b := newTarget(t, false)
	b.Command = append([]string{"sh", "-c", `ulimit -n 512 && exec "$@"`, "sh"}, b.Command...)
	fixture.Start(t, &b.Server)
	newFlood(t, b).crowd(600, (*flood).dial, nil, nil)
	fixture.CreateTopic(t, b.Addr, "wide", 200, 1)
	fixture.StartLoad(t, b.Addr, "wide", 200).Verify(t)
	fixture.WantText(t, b.Log(), "log.max.open.files=128", "raise ulimit -n or max.connections")
	if regexp.MustCompile("too many open files").MatchString(b.Log()) {
		t.Errorf("descriptors ran out:\n%s", b.LogTail())
	}
}
