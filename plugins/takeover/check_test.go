package takeover

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"net"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/coordination"
	"github.com/klamm/klamm/coordination/memory"
	"github.com/klamm/klamm/internal/process"
	"github.com/klamm/klamm/internal/testlog"
	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/kernel/config"
	"github.com/klamm/klamm/plugins/backends/zookeeper"
	"github.com/klamm/klamm/plugins/cleanup/compact"
	deletepolicy "github.com/klamm/klamm/plugins/cleanup/delete"
	"github.com/klamm/klamm/plugins/cleanup/ttl"
	"github.com/klamm/klamm/plugins/groups"
	"github.com/klamm/klamm/plugins/kafka"
	"github.com/klamm/klamm/plugins/quotas"
	"github.com/klamm/klamm/plugins/security"
	"github.com/klamm/klamm/plugins/takeover/internal/survey"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// inMemory takes ZooKeeper's settings, and dials nothing.
type inMemory struct {
	kernel.Module
	tree *memory.Tree
}

func (m inMemory) Open(h *kernel.Host) error {
	h.AddBackend("zookeeper", kernel.Backend{Open: func(context.Context) (coordination.Backend, error) { return m.tree, nil }})
	return nil
}

// A site is what a stopped Kafka has left: broker 1, which shares a topic with broker 2.
type site struct {
	t          *testing.T
	file, data string
	session    coordination.Session
	build      []kernel.Module
}

func newSite(t *testing.T, settings string) *site {
	tree, dir := memory.New(), t.TempDir()
	session, err := tree.Connect(t.Context())
	must(t, err)
	s := &site{t, filepath.Join(dir, "server.properties"), filepath.Join(dir, "data"), session, []kernel.Module{
		inMemory{zookeeper.Module, tree}, kafka.Module, groups.Module, quotas.Module, security.Module, Module,
		kernel.Plugin(deletepolicy.Plugin), kernel.Plugin(compact.Plugin), kernel.Plugin(ttl.Plugin),
	}}
	s.add("data/meta.properties", "version=0\nbroker.id=1\ncluster.id=the-cluster\n")
	s.add("server.properties", "zookeeper.connect=zk.example.com:2181\nlisteners=PLAINTEXT://127.0.0.1:9092\nlog.dirs="+s.data+"\n"+settings+"\n")
	s.add("/cluster/id", `{"version":"1","id":"the-cluster"}`)
	s.add("/brokers/topics/orders", `{"version":3,"partitions":{"0":[1,2]}}`)
	return s
}

// add makes a node if the name starts with a slash, and else a file.
func (s *site) add(name, content string) {
	if path.IsAbs(name) {
		must(s.t, coordination.EnsurePath(s.t.Context(), s.session, name))
		_, err := s.session.Commit(s.t.Context(), coordination.Set(name, []byte(content), coordination.AnyVersion))
		must(s.t, err)
		return
	}
	name = filepath.Join(filepath.Dir(s.file), name)
	must(s.t, os.MkdirAll(filepath.Dir(name), 0o755))
	must(s.t, os.WriteFile(name, []byte(content), 0o644))
}

func (s *site) check(args ...string) (string, error) {
	var out bytes.Buffer
	cmd := checkCommand(s.build)
	cmd.SetOut(&out)
	cmd.SetArgs(append(args, s.file))
	cmd.SilenceUsage, cmd.SilenceErrors = true, true
	err := cmd.ExecuteContext(s.t.Context())
	return out.String(), err
}

func (s *site) preflight(log *slog.Logger) error {
	static, err := config.Load(config.Sources{File: s.file})
	must(s.t, err)
	return module{}.Preflight(s.t.Context(), static, s.build, log)
}

func stored(pairs string) string { return `{"version":1,"config":{` + pairs + `}}` }

func registration(addr string) string {
	return `{"endpoints":["PLAINTEXT://` + addr + `"],"listener_security_protocol_map":{"PLAINTEXT":"PLAINTEXT"}}`
}

// A change is settings, and a node or file.
type change struct{ want, settings, name, content string }

func (c change) site(t *testing.T) *site {
	s := newSite(t, c.settings)
	if c.name != "" {
		s.add(c.name, c.content)
	}
	return s
}

func TestCheckAndServeRefuseTheSameCases(t *testing.T) {
	const sasl = "listeners=SASL_PLAINTEXT://127.0.0.1:9092\n"
	for _, c := range []change{
		{want: "to SCRAM or client certificates", settings: "sasl.kerberos.service.name=kafka"},
		{want: "Kafka's default, GSSAPI", settings: sasl},
		{want: "OAUTHBEARER", settings: sasl + "sasl.enabled.mechanisms=OAUTHBEARER"},
		{want: "another authorizer", settings: "authorizer.class.name=org.apache.ranger.RangerKafkaAuthorizer"},
		{want: "guardrails", settings: "alter.config.policy.class.name=com.example.Policy"},
		{want: "its quotas would not hold", settings: "client.quota.callback.class=com.example.Quotas"},
		{want: "config.providers", settings: "config.providers=file\nssl.keystore.password=${file:/run/secrets:hunter2}"},
		{want: "absent.jks", settings: "listeners=SSL://127.0.0.1:9093\nssl.keystore.location=absent.jks\nssl.keystore.password=hunter2"},
		{want: "inter-broker protocol", settings: "inter.broker.protocol.version=3.3-IV3"},
		{want: "older than v2", settings: "log.message.format.version=0.10.2-IV0"},
		{want: "migration to KRaft", settings: "zookeeper.metadata.migration.enable=true\ncontroller.quorum.voters=3000@127.0.0.1:9093"},
		{want: "set listeners=PLAINTEXT://:9092", settings: "listeners="},
		{want: "Kafka is in the cluster", settings: "log.cleanup.policy=ttl"},
		{want: "data/meta.properties belongs to broker 1, not 7", settings: "broker.id=7"},

		{want: "KRaft", name: "data/meta.properties", content: "version=1\nnode.id=1\ncluster.id=the-cluster\n"},
		{want: "KRaft's metadata log", name: "data/__cluster_metadata-0/quorum-state"},
		{want: "between log folders", name: "data/orders-0.0123456789abcdef0123456789abcdef-future/partition.metadata"},

		{want: "the coordination store to cluster another", name: "/cluster/id", content: `{"version":"1","id":"another"}`},
		{want: "the cluster has ACLs", name: "/kafka-acl/Topic/orders", content: `{"version":1,"acls":[]}`},
		{want: "migration to KRaft", name: "/controller", content: `{"version":2,"brokerid":3000,"kraftControllerEpoch":4}`},
		{want: "older than 2.7", name: "/feature", content: `{"version":2,"status":0,"features":{}}`},
		{want: "1 delegation token", name: "/delegation_token/tokens/one"},
		{want: "an old tool", name: "/admin/reassign_partitions"},
		{want: "tiered storage", name: "/config/topics/orders", content: stored(`"remote.storage.enable":"true"`)},
		{want: "older than v2", name: "/config/topics/orders", content: stored(`"message.format.version":"0.9.0"`)},
		{want: "only from the file", name: "/config/brokers/1", content: stored(`"advertised.listeners":"PLAINTEXT://127.0.0.1:9099"`)},
	} {
		s := c.site(t)
		out, err := s.check()
		if err == nil || !strings.Contains(out, c.want) || strings.Contains(out, "hunter2") {
			t.Errorf("%+v: check ends with %v:\n%s", c, err, out)
		}
		if err := s.preflight(slog.New(slog.DiscardHandler)); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%+v: serve says %v", c, err)
		}
	}
}

func TestWhatLosesItsEffectIsAWarning(t *testing.T) {
	for _, c := range []change{
		{want: "over an hour ahead"},
		{want: "ignores these settings of Kafka's: queued.max.requests", settings: "queued.max.requests=500"},
		{want: "goes silent", settings: "metric.reporters=com.example.Reporter"},
		{want: "super.users is set, but without an authorizer", settings: "super.users=User:admin"},
		{want: "Klamm obeys it", settings: "advertised.host.name=old.example.com"},
		{want: "controller_mutation_rate will have no effect", name: "/config/users/ana", content: stored(`"controller_mutation_rate":"5"`)},
		{want: "keeps preallocate and ignores it", name: "/config/topics/orders", content: stored(`"preallocate":"true"`)},
	} {
		s := c.site(t)
		if out, err := s.check(); err != nil || !strings.Contains(out, c.want) {
			t.Errorf("%+v: check ends with %v:\n%s", c, err, out)
		}
		must(t, s.preflight(slog.New(slog.DiscardHandler)))
	}
}

func TestOperatorsFilesPass(t *testing.T) {
	files, _ := filepath.Glob("testdata/*.properties")
	if len(files) == 0 {
		t.Fatal("there are no files")
	}
	for _, file := range files {
		text, err := os.ReadFile(file)
		must(t, err)
		if out, err := newSite(t, string(text)).check(); err != nil {
			t.Errorf("%s: %v:\n%s", file, err, out)
		}
	}
}

func TestOneFaultDoesNotHideTheNext(t *testing.T) {
	s := newSite(t, "sasl.kerberos.service.name=kafka\nnum.partitions=many\ninter.broker.protocol.version=2.8")
	for _, topic := range []string{"a", "b"} {
		s.add("/config/topics/"+topic, stored(`"remote.storage.enable":"true"`))
	}
	out, err := s.check("--json")
	var report survey.Report
	must(t, json.Unmarshal([]byte(out), &report))
	var places []string
	for _, f := range report.Findings {
		if f.Level == survey.Blocker && f.Fix != "" {
			places = append(places, strings.TrimPrefix(f.Places(), s.file))
		}
	}
	if slices.Sort(places); err == nil || report.OK || !slices.Equal(places, []string{":4", ":5", ":6", "topic a, topic b"}) {
		t.Errorf("the check ends with %v, and has blockers at %q", err, places)
	}
}

func TestABrokerFarFromKafkaStartsInSilence(t *testing.T) {
	s := newSite(t, "log.cleanup.policy=ttl\nlisteners=")
	for _, name := range []string{"data/.klamm_boot", "/klamm/brokers/1", "/klamm/brokers/2"} {
		s.add(name, "")
	}
	var log testlog.Buffer
	if err := s.preflight(log.Logger()); err != nil || log.String() != "" {
		t.Errorf("got %v, and the log:\n%s", err, log.String())
	}
}

// serveVersions answers as a broker whose newest Fetch is the given one.
func serveVersions(t *testing.T, fetch int16) string {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	must(t, err)
	body := (&kmsg.ApiVersionsResponse{ApiKeys: []kmsg.ApiVersionsResponseApiKey{{ApiKey: kmsg.Fetch.Int16(), MaxVersion: fetch}}}).AppendTo(nil)
	var serving sync.WaitGroup
	t.Cleanup(func() { _ = listener.Close(); serving.Wait() })
	serving.Go(func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			_, _ = conn.Write(append([]byte{0, 0, 0, byte(4 + len(body)), 0, 0, 0, 1}, body...))
			_, _ = io.Copy(io.Discard, conn)
			_ = conn.Close()
		}
	})
	return listener.Addr().String()
}

func TestTheOtherBrokersMustBeKafka39(t *testing.T) {
	for fetch, old := range map[int16]bool{16: true, 17: false} {
		s := newSite(t, "")
		s.add("/brokers/ids/2", registration(serveVersions(t, fetch)))
		if out, err := s.check(); (err != nil) != old || strings.Contains(out, "older than 3.9") != old {
			t.Errorf("Fetch %d: %v:\n%s", fetch, err, out)
		}
	}
}

func TestServeRefusesARunningKafkaAndWaitsForAKilledOne(t *testing.T) {
	s := newSite(t, "")
	s.add("/brokers/ids/1", registration(serveVersions(t, 17)))
	if err := s.preflight(slog.New(slog.DiscardHandler)); err == nil || !strings.Contains(err.Error(), "Kafka is running as broker 1") {
		t.Errorf("got %v", err)
	}

	closed, err := process.FreeAddr()
	must(t, err)
	s.add("/brokers/ids/1", registration(closed))
	expired := errors.New("it has not waited")
	must(t, s.preflight(slog.New(slog.NewTextHandler(onLine(func(line string) {
		if strings.Contains(line, "waiting for the ZooKeeper session") {
			_, expired = s.session.Commit(t.Context(), coordination.Delete("/brokers/ids/1", coordination.AnyVersion))
		}
	}), nil))))
	must(t, expired)
}

type onLine func(string)

func (f onLine) Write(line []byte) (int, error) {
	f(string(line))
	return len(line), nil
}

func TestReturnListsWhatKafkaCannotHave(t *testing.T) {
	for c, blocks := range map[change]bool{
		{want: "Kafka 3.9 can come back: 0 blockers, 0 warnings"}:                                                  false,
		{want: "Kafka ignores these settings: log.format", settings: "log.format=json"}:                            false,
		{want: "plugin redact", name: "/klamm/plugins/catalog", content: `{"plugins":{"redact":[]}}`}:              false,
		{want: "--delete-config log.level", name: "/config/brokers/<default>", content: stored(`"log.level":"x"`)}: false,

		{want: "only in ZooKeeper", settings: "zookeeper.connect="}:                                                    true,
		{want: "no config handlers", settings: "config.handlers=guardrails"}:                                           true,
		{want: "AclAuthorizer", settings: "authorizer.class.name=" + standardAuthorizer}:                               true,
		{want: "no partition's", name: "data/backups/notes"}:                                                           true,
		{want: "can't run ttl", name: "/config/topics/orders", content: stored(`"cleanup.policy":"compact,ttl"`)}:      true,
		{want: "no produce checks", name: "/config/brokers/<default>", content: stored(`"produce.checks":"validate"`)}: true,
	} {
		if out, err := c.site(t).check("--return"); (err != nil) != blocks || !strings.Contains(out, c.want) {
			t.Errorf("%+v: %v:\n%s", c, err, out)
		}
	}
}

const standardAuthorizer = "org.apache.kafka.metadata.authorizer.StandardAuthorizer"
