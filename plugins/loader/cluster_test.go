package loader_test

import (
	"context"
	"fmt"
	"io"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm/klamm/internal/brokertest"
	"github.com/klamm/klamm/internal/wasmtest"
	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/kernel/metadata"
	"github.com/klamm/klamm/plugins/groups"
	"github.com/klamm/klamm/plugins/internal/runtimes"
	"github.com/klamm/klamm/plugins/loader/internal/store"
	"github.com/klamm/klamm/plugins/security"
	"github.com/klamm/klamm/plugins/wasm"
)

func TestChangesReachEveryBrokerAlsoOneThatComesLater(t *testing.T) {
	c := brokertest.StartCluster(t, 3, options())
	want(t, run(t, c.Broker(2), "install", gate(t, "1")), "on brokers 1-3.")
	wantRunning(t, c, "gate", "1")
	c.CreateTopic(guarded(3))
	client := connect(t, c.Addrs()...)
	for partition := range int32(3) {
		knock(t, client, partition)
	}
	want(t, run(t, c.Broker(3), "logs", "gate"), "broker 1 INFO asked 1", "broker 2 INFO asked 1", "broker 3 INFO asked 1")

	c.Broker(1).Crash() // The controller.
	awaitBrokers(c, 2)
	want(t, run(t, c.Broker(3), "install", gate(t, "2")), "on brokers 2-3.")
	c.Broker(1).Start()
	late := c.Add()
	late.Settings["produce.checks"] = "gate" // It can't start unless it has the plugin before it serves.
	late.Start()
	wantRunning(t, c, "gate", "2")

	awaitBrokers(c, 4)
	want(t, run(t, late, "rollback", "gate"), "on brokers 1-4.")
	wantRunning(t, c, "gate", "1")
	if p := report(t, c.Broker(1), "gate"); len(p.Brokers) != 4 || fmt.Sprint(p.UsedBy) != "[broker 4 topic guarded]" {
		t.Errorf("it is on %+v, used by %v", p.Brokers, p.UsedBy)
	}
	want(t, refused(t, c.Broker(1), "remove", "gate"), "in use by broker 4, topic guarded")
}

func TestBrokerCatchesUpInItsNextSession(t *testing.T) {
	c := brokertest.StartCluster(t, 2, options())
	run(t, c.Broker(1), "install", gate(t, "1"))
	cutOff := c.Broker(2).Session()
	c.Tree.Freeze(cutOff)
	c.Tree.Expire(cutOff)
	c.Broker(1).Await("broker 2 to be gone", func(im *metadata.Image) bool { return len(im.Brokers) == 1 })
	run(t, c.Broker(1), "install", gate(t, "2"))
	c.Tree.Thaw(cutOff)
	eventually(t, "the upgrade", func() bool { return running(c.Broker(2), "gate") == "2" })
}

func TestAnyBrokerCanObject(t *testing.T) {
	c, dir := brokertest.StartCluster(t, 1, options()), t.TempDir()
	write(t, filepath.Join(dir, "gate.wasm"), wasmtest.Gate{Name: "gate", Version: "local"}.Assemble())
	c.Add().Settings["plugin.dir"] = dir
	c.Broker(2).Start()
	awaitBrokers(c, 2)
	want(t, refused(t, c.Broker(1), "install", gate(t, "1")), "broker 2 can't run gate 1+", "plugin.dir")
	if modules := storedModules(t, c.Broker(1)); len(modules) > 0 || running(c.Broker(1), "gate") != "" {
		t.Errorf("the refused install has left %v", modules)
	}
}

func TestInstallSaysWhichBrokerDoesNotRunIt(t *testing.T) {
	rights := &denying{}
	c := brokertest.StartCluster(t, 2, options(rights))
	rights.matches.Store(new(func(a kernel.Access) bool { return a.Operation == kernel.ClusterAction }))
	want(t, refused(t, c.Broker(1), "install", gate(t, "1")), "has stored the change, but it is not in force on broker 2", "authoriz")
	want(t, run(t, c.Broker(1), "list"), "Broker 2 is left out")
	rights.matches.Store(nil)
}

func TestConcurrentInstallsLeaveOneVersionEverywhere(t *testing.T) {
	c := brokertest.StartCluster(t, 3, options())
	var installs sync.WaitGroup
	for i := range 9 {
		b, shared, own := c.Brokers[i%3], gate(t, fmt.Sprint(i)), file(t, wasmtest.Gate{Name: fmt.Sprint("own-", i), Version: "1"})
		installs.Go(func() {
			if err := execute(t.Context(), io.Discard, b, "install", shared); err != nil && !strings.Contains(err.Error(), "a later change has overtaken it") {
				t.Error(err)
			}
			if err := execute(t.Context(), io.Discard, b, "install", own); err != nil {
				t.Error(err)
			}
		})
	}
	installs.Wait()
	last, _, _ := strings.Cut(report(t, c.Broker(1), "gate").Stored[0].Version, "+")
	wantRunning(t, c, "gate", last)
	for i := range 9 {
		wantRunning(t, c, fmt.Sprint("own-", i), "1")
	}
}

func TestLeftoversOfABrokerThatDiedInAnInstallGo(t *testing.T) {
	c := brokertest.StartCluster(t, 2, options())
	_, err := store.Put(t.Context(), session(t, c.Broker(2)), []byte("half an install"))
	check(t, err)
	c.Broker(2).Crash()
	c.Broker(2).Start()
	eventually(t, "the collection", func() bool { return len(storedModules(t, c.Broker(1))) == 0 })
}

// sharedCache is the WASM runtime with one cache for all brokers, which spares two of three compilations.
type sharedCache struct {
	runtimes.Provider
	dir string
}

func (sharedCache) Manifest() kernel.Manifest {
	return kernel.Manifest{Name: "shared-cache", Needs: []string{"wasm"}}
}
func (s sharedCache) Open(h *kernel.Host) error { return runtimes.Register(h, s) }

func (s sharedCache) OpenRuntime(o runtimes.Options) (runtimes.Runtime, error) {
	o.CacheDir = s.dir
	return s.Provider.OpenRuntime(o)
}

func TestInstalledPolicyHoldsForAGroupElsewhereThroughFailovers(t *testing.T) {
	o := options(groups.Module, sharedCache{wasm.Module.(runtimes.Provider), t.TempDir()})
	o.Settings = map[string]string{
		"log.retention.check.interval.ms": "20", "offsets.topic.num.partitions": "1", "offsets.topic.replication.factor": "3",
		"auto.leader.rebalance.enable": "false", "wasm.call.timeout.ms": "10000",
	}
	c := brokertest.StartCluster(t, 3, o)
	code, err := wasmtest.Build(t.Context(), "./testdata/held")
	check(t, err)
	run(t, c.Broker(1), "install", write(t, filepath.Join(t.TempDir(), "held.wasm"), code))

	client := connect(t, c.Addrs()...)
	ctx, cancel := context.WithTimeout(t.Context(), brokertest.Patience)
	defer cancel()
	coordinator := metadata.BrokerID(kadm.NewClient(client).FindGroupCoordinators(ctx, "billing")["billing"].NodeID)
	leader, follower := coordinator%3+1, (coordinator+1)%3+1
	// Each record has a segment of its own, and the policy delete wants them all gone.
	c.CreateTopic(kernel.NewTopic{Name: "orders", Assignment: [][]metadata.BrokerID{{leader, follower, coordinator}}, Config: map[string]string{
		"cleanup.policy": "delete,held", "plugin.held.groups": "billing", "retention.ms": "1", "segment.bytes": "1048576",
	}})
	for range 8 {
		check(t, client.ProduceSync(ctx, &kgo.Record{Topic: "orders", Value: make([]byte, 600_000)}).FirstErr())
	}
	commitAndAwait := func(offset int64, on metadata.BrokerID) {
		t.Helper()
		eventually(t, "a commit", func() bool {
			return kadm.NewClient(client).CommitAllOffsets(ctx, "billing", kadm.Offsets{"orders": {0: {Topic: "orders", At: offset, LeaderEpoch: -1}}}) == nil
		})
		start := func() int64 {
			starts, _ := kadm.NewClient(client).ListStartOffsets(ctx, "orders")
			return starts["orders"][0].Offset
		}
		eventually(t, "the log start to move", func() bool { return start() >= offset })
		calls := func() int64 {
			for _, instance := range report(t, c.Broker(on), "held").Brokers {
				if instance.Broker == on {
					return instance.Calls
				}
			}
			return 0
		}
		before := calls()
		eventually(t, "further passes", func() bool { return calls() >= before+3 })
		if got := start(); got != offset {
			t.Fatalf("the log starts at %d, but the group has read only %d", got, offset)
		}
	}
	commitAndAwait(2, leader)

	c.Broker(coordinator).Crash()
	commitAndAwait(4, leader)
	c.Broker(coordinator).Start()
	c.Await("full ISRs", func(im *metadata.Image) bool {
		return len(im.Topic("orders").Partitions[0].ISR) == 3 && len(im.Topic("__consumer_offsets").Partitions[0].ISR) == 3
	})

	c.Broker(leader).Crash()
	commitAndAwait(6, follower)
}

func TestChangeWhoseReplyIsLostSaysSoAndIsMadeOnce(t *testing.T) {
	c := brokertest.StartCluster(t, 2, options())
	for _, version := range []string{"0", "1", "2"} {
		run(t, c.Broker(1), "install", gate(t, version))
	}
	c.Tree.LoseReply(c.Broker(1).Session())
	want(t, refused(t, c.Broker(1), "rollback", "gate"), "`klamm plugin list` shows whether the change was made")
	eventually(t, "the rollback", func() bool { return running(c.Broker(2), "gate") == "1" })
}

func TestInstallHasTheRightsOfTheCommandsUser(t *testing.T) {
	const login = `org.apache.kafka.common.security.plain.PlainLoginModule required username="%s" password="secret"`
	o := options(security.Module)
	o.Settings = map[string]string{
		"listener.security.protocol.map": "PLAINTEXT:SASL_PLAINTEXT", "inter.broker.listener.name": "PLAINTEXT",
		"sasl.enabled.mechanisms": "PLAIN", "sasl.mechanism.inter.broker.protocol": "PLAIN",
		"listener.name.plaintext.plain.sasl.jaas.config": fmt.Sprintf(login, "broker") + ` user_broker="secret" user_ana="secret" user_bob="secret";`,
		"authorizer.class.name":                          "kafka.security.authorizer.AclAuthorizer", "super.users": "User:broker;User:ana",
	}
	c := brokertest.StartCluster(t, 2, o)
	as := func(user string) string {
		properties := "security.protocol=SASL_PLAINTEXT\nsasl.mechanism=PLAIN\nsasl.jaas.config=" + fmt.Sprintf(login, user) + ";"
		return "--command-config=" + write(t, filepath.Join(t.TempDir(), "client.properties"), []byte(properties))
	}
	want(t, refused(t, c.Broker(2), "install", gate(t, "1"), as("bob")), "User:bob lacks the right Alter on Cluster")
	wantRunning(t, c, "gate", "")
	want(t, run(t, c.Broker(2), "install", gate(t, "1"), as("ana")), "on brokers 1-2")
	want(t, run(t, c.Broker(1), "list", "gate", as("ana")), "User:ana")
}
