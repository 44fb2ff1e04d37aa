package console_test

import (
	"context"
	"io"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm/klamm/klammtest"
	"github.com/klamm/klamm/plugins/tools/internal/console/consumer"
	"github.com/klamm/klamm/plugins/tools/internal/console/producer"
)

const patience = time.Minute

// A rig runs the two commands on a cluster with a topic "t" of one partition.
type rig struct {
	*testing.T
	cluster *klammtest.Cluster
}

func start(t *testing.T, options ...klammtest.Option) rig {
	t.Parallel()
	return rig{t, klammtest.Start(t, append(options, klammtest.Topic("t", 1))...)}
}

func (r rig) check(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r rig) client(opts ...kgo.Opt) *kgo.Client {
	client, err := kgo.NewClient(append(opts, kgo.SeedBrokers(r.cluster.Addrs()...), kgo.MetadataMinAge(10*time.Millisecond))...)
	r.check(err)
	r.Cleanup(client.Close)
	return client
}

func (r rig) create(topic string, partitions int32, configs ...string) {
	settings := map[string]*string{}
	for _, config := range configs {
		key, value, _ := strings.Cut(config, "=")
		settings[key] = &value
	}
	_, err := kadm.NewClient(r.client()).CreateTopic(r.Context(), partitions, -1, settings, topic)
	r.check(err)
}

// committed returns a group's offset in t-0, or -1.
func (r rig) committed(group string) int64 {
	offsets, err := kadm.NewClient(r.client()).FetchOffsets(r.Context(), group)
	if offset, ok := offsets.Lookup("t", 0); ok && err == nil {
		return offset.At
	}
	return -1
}

func (r rig) await(what string, condition func() bool) {
	r.Helper()
	for deadline := time.Now().Add(patience); !condition(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			r.Fatalf("never saw %s", what)
		}
	}
}

// A screen is output that can be read while it is written.
type screen struct {
	mu   sync.Mutex
	text strings.Builder
}

func (s *screen) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.text.Write(p)
}

func (s *screen) String() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.text.String()
}

type run struct {
	out, stderr screen
	interrupt   func()
	wait        func() error
}

// launch starts a line such as "console-consumer --topic t". A nil stdout is the run's own.
func (r rig) launch(line string, stdin io.Reader, stdout io.Writer) *run {
	ctx, cancel := context.WithTimeout(r.Context(), patience)
	done := make(chan error, 1)
	running := &run{interrupt: cancel, wait: sync.OnceValue(func() error { return <-done })}
	if stdout == nil {
		stdout = &running.out
	}
	root := &cobra.Command{SilenceErrors: true, SilenceUsage: true}
	root.AddCommand(producer.New(), consumer.New())
	root.SetArgs(strings.Fields(strings.Replace(line+" ", " --", " --bootstrap-server "+r.cluster.Bootstrap()+" --", 1)))
	root.SetIn(stdin)
	root.SetOut(stdout)
	root.SetErr(&running.stderr)
	go func() { done <- root.ExecuteContext(ctx) }()
	r.Cleanup(func() { _ = running.wait() })
	return running
}

func (r rig) ok(line, input string) *run {
	r.Helper()
	running := r.launch(line, strings.NewReader(input), nil)
	if err := running.wait(); err != nil {
		r.Fatalf("%s: %v\n%s", line, err, &running.stderr)
	}
	return running
}

func (r rig) produce(flags, input string) *run {
	r.Helper()
	return r.ok("console-producer "+flags, input)
}

func (r rig) prints(flags, want string) *run {
	r.Helper()
	running := r.ok("console-consumer "+flags, "")
	if got := running.out.String(); got != want {
		r.Errorf("%s printed %.300q, want %.300q\n%s", flags, got, want, &running.stderr)
	}
	return running
}

func (r rig) fails(line, input string, fragments ...string) {
	r.Helper()
	running := r.launch(line, strings.NewReader(input), nil)
	if err := running.wait(); err == nil {
		r.Errorf("%s succeeded", line)
	} else {
		r.has(running.stderr.String()+err.Error(), fragments...)
	}
}

func (r rig) has(text string, fragments ...string) {
	r.Helper()
	for _, fragment := range fragments {
		if !strings.Contains(text, fragment) {
			r.Errorf("no %q in %.2000s", fragment, text)
		}
	}
}

func TestMistakesAreNamed(t *testing.T) {
	r := start(t)
	for line, want := range map[string]string{
		"producer --sync": "needs --topic",
		"producer --topic t --compression-codec=zip":                                                "one of none, gzip",
		"producer --topic t --request-required-acks 1 --producer-property enable.idempotence=true":  "all with enable.idempotence=true",
		"producer --topic t --producer-property partitioner.class=com.example.Mine":                 "runs no Java",
		"producer --topic t --property parse.key=yes":                                               "one of false, true",
		"producer --topic t --property null.marker=,":                                               "different from each separator",
		"producer --topic t --reader-config nowhere":                                                "--reader-config nowhere",
		"producer --topic a/b":                                                                      "INVALID_TOPIC",
		"consumer --topic t --whitelist t":                                                          "exactly one of",
		"consumer --include *":                                                                      "write .* for any text",
		"consumer --topic t --offset 3":                                                             "needs --partition",
		"consumer --topic t --partition 0 --offset -3":                                              "number from 0",
		"consumer --topic t --partition 1":                                                          "partitions are 0 to 0",
		"consumer --topic t --partition 0 --group g":                                                "leave one out",
		"consumer --topic t --group g --consumer-property group.id=h":                               "leave one out",
		"consumer --topic t --from-beginning --consumer-property auto.offset.reset=latest":          "earliest with --from-beginning",
		"consumer --topic t --group g --consumer-property auto.offset.reset=none":                   "t-0",
		"consumer --topic t --group g --consumer-property session.timeout.ms=100":                   "INVALID_SESSION_TIMEOUT",
		"consumer --topic t --formatter com.example.Mine":                                           "runs no Java",
		"consumer --topic t --value-deserializer com.example.Mine":                                  "runs no Java",
		"consumer --topic t --consumer-property partition.assignment.strategy=com.example.Assignor": "runs no Java",
	} {
		r.fails("console-"+line, "x\n", want)
	}
}

func TestAPropertyWithoutEffectIsNamedButNotShown(t *testing.T) {
	r := start(t)
	said := r.produce("--topic t --property parse.keys=true --producer-property linger.ms=0 --producer-property ssl.key.password=secret", "a\n").stderr.String()
	r.has(said, "reader property parse.keys has no effect", "parse.key", "ssl.key.password has no effect")
	said += r.prints("--topic t --from-beginning --max-messages 1 --consumer-property exclude.internal.topics=false --consumer-property group.protocol=consumer", "a\n").stderr.String()
	if r.has(said, "group.protocol has no effect"); strings.Count(said, "Warning") != 3 || strings.Contains(said, "secret") {
		t.Error(said)
	}
}

func TestTopicsAndGroupsAreCompleted(t *testing.T) {
	r := start(t, klammtest.Topic("orders", 1))
	r.prints("--topic t --group audit --timeout-ms 0", "")
	for line, want := range map[string]string{"producer --topic o": "orders\n", "consumer --topic o": "orders\n", "consumer --group a": "audit\n"} {
		r.has(r.ok("__complete console-"+line, "").out.String(), want)
	}
}

func TestAnAdvertisedAddressThatCannotBeReachedIsNamed(t *testing.T) {
	t.Parallel()
	var addrs [2]string
	for i := range addrs {
		l, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			t.Fatal(err)
		}
		addrs[i] = l.Addr().String()
		_ = l.Close()
	}
	r := rig{t, klammtest.Start(t, klammtest.Setting("listeners", "PLAINTEXT://"+addrs[0]), klammtest.Setting("advertised.listeners", "PLAINTEXT://"+addrs[1]))}
	for _, line := range []string{"producer --topic t", "consumer --topic t", "consumer --topic t --partition 0"} {
		r.fails("console-"+line+" --bootstrap-server "+addrs[0], "x\n", "advertised.listeners", addrs[1])
	}
}
