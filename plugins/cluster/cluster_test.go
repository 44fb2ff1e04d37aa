package cluster

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/internal/wake"
	"github.com/klamm/klamm/kernel/metadata"
)

const records = 40

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (r *rig) eventually(attempt func() error) {
	r.t.Helper()
	ctx, cancel := context.WithTimeout(r.t.Context(), time.Minute)
	defer cancel()
	for err := attempt(); err != nil; err = attempt() {
		if !wake.Sleep(ctx, 10*time.Millisecond) {
			r.t.Fatal(err)
		}
	}
}

func (r *rig) klamm(line string) (stdout string, err error) {
	var out bytes.Buffer
	cmd := module{}.CommandsFor(nil)[0]
	cmd.SilenceErrors, cmd.SilenceUsage = true, true
	cmd.SetOut(&out)
	cmd.SetErr(r.t.Output())
	cmd.SetArgs(append(strings.Fields(line), "--bootstrap-server", r.Broker(1).Addr()))
	err = cmd.ExecuteContext(r.t.Context())
	return out.String(), err
}

func (r *rig) background(line string) <-chan error {
	outcome := make(chan error, 1)
	go func() {
		_, err := r.klamm(line)
		outcome <- err
	}()
	return outcome
}

func (r *rig) wantOutput(line string, parts ...string) {
	r.t.Helper()
	out, err := r.klamm(line)
	check(r.t, err)
	r.t.Logf("klamm cluster %s\n%s", line, out)
	for _, part := range parts {
		if !strings.Contains(out, part) {
			r.t.Fatalf("%q is not in the output", part)
		}
	}
}

func (r *rig) wantError(line, part string) {
	r.t.Helper()
	if _, err := r.klamm(line); err == nil || !strings.Contains(err.Error(), part) {
		r.t.Errorf("%s gave %v, want %q", line, err, part)
	}
}

func (r *rig) decode(line string, v any) {
	r.t.Helper()
	out, err := r.klamm(line)
	check(r.t, err)
	check(r.t, json.Unmarshal([]byte(out), v))
}

// awaitStatus takes each broker as replicas/leaders, and the conditions of the partitions.
func (r *rig) awaitStatus(want string) {
	r.t.Helper()
	r.eventually(func() error {
		var st status
		r.decode("status --json", &st)
		var words []string
		for _, b := range st.Brokers {
			words = append(words, fmt.Sprintf("%d/%d", b.Replicas, b.Leaders))
		}
		for _, a := range st.Attention {
			words = append(words, a.Condition)
		}
		if got := strings.Join(slices.Concat(words[:len(st.Brokers)], slices.Compact(words[len(st.Brokers):])), " "); got != want {
			return fmt.Errorf("the status is %q, want %q", got, want)
		}
		return nil
	})
}

// create makes the topic "orders", with records of 10 kB in each partition.
func (r *rig) create(replicas ...[]int32) {
	topic := kmsg.CreateTopicsRequestTopic{Topic: "orders", NumPartitions: -1, ReplicationFactor: -1}
	var batch []*kgo.Record
	for p, ids := range replicas {
		topic.ReplicaAssignment = append(topic.ReplicaAssignment, kmsg.CreateTopicsRequestTopicReplicaAssignment{Partition: int32(p), Replicas: ids})
		for range records {
			value := make([]byte, 10_000)
			rand.Read(value)
			batch = append(batch, &kgo.Record{Topic: "orders", Partition: int32(p), Value: value})
		}
	}
	resp, err := (&kmsg.CreateTopicsRequest{Topics: []kmsg.CreateTopicsRequestTopic{topic}, TimeoutMillis: 60_000}).RequestWith(r.t.Context(), r.client)
	if err != nil || resp.Topics[0].ErrorCode != 0 {
		r.t.Fatal(resp, err)
	}
	check(r.t, r.client.ProduceSync(r.t.Context(), batch...).FirstErr())
}

func (r *rig) wantAllRecords() {
	r.t.Helper()
	r.eventually(func() error {
		ends, err := r.admin.ListEndOffsets(r.t.Context(), "orders")
		ends.Each(func(end kadm.ListedOffset) {
			if end.Offset != records {
				err = fmt.Errorf("a partition ends at %+v", end)
			}
		})
		return err
	})
}

// throttles returns the throttling keys that are set on the topic or on a broker.
func (r *rig) throttles() map[string]string {
	topics, err := r.admin.DescribeTopicConfigs(r.t.Context(), "orders")
	check(r.t, err)
	brokers, err := r.admin.DescribeBrokerConfigs(r.t.Context(), 1, 2, 3)
	check(r.t, err)
	found := map[string]string{}
	for _, entity := range append(topics, brokers...) {
		for _, c := range entity.Configs {
			if strings.Contains(c.Key, "throttled") && c.Source != kmsg.ConfigSourceDefaultConfig {
				found[entity.Name+" "+c.Key] = c.MaybeValue()
			}
		}
	}
	return found
}

func (r *rig) awaitThrottles(want map[string]string) {
	r.t.Helper()
	r.eventually(func() error {
		if got := r.throttles(); !maps.Equal(got, want) {
			return fmt.Errorf("the throttles are %v, want %v", got, want)
		}
		return nil
	})
}

func TestBalanceShowsItsPlanAndThenCarriesItOut(t *testing.T) {
	t.Parallel()
	r := start(t)
	r.create(slices.Repeat([][]int32{{1, 2}}, 6)...)
	r.wantOutput("status", "1 topic, 6 partitions", "controller", "2.3 MiB", "Every partition is in sync")
	r.wantOutput("balance", "copies 4 replicas (1.5 MiB)", "0 -> 4", "Add --execute")
	r.awaitStatus("6/6 6/0 0/0")

	r.wantOutput("balance --execute --batch-size 2 --throttle 100000000", "Moved 2 of", "Done.")
	r.awaitStatus("4/2 4/2 4/2")
	r.awaitThrottles(nil)
	r.wantAllRecords()
	r.wantOutput("balance --execute", "Nothing needs to move.")
}

func TestBalanceSpreadsAPartitionOverRacks(t *testing.T) {
	t.Parallel()
	r := start(t)
	for i, rack := range []string{"east", "east", "west"} {
		r.Brokers[i].Settings["broker.rack"] = rack
		r.Brokers[i].Restart()
	}
	r.Await("all brokers", func(im *metadata.Image) bool { return len(im.Brokers) == 3 })
	r.create([]int32{1, 2}, []int32{2, 1})
	r.wantOutput("balance --execute", "west", "Done.")
	r.eventually(func() error {
		var st status
		if r.decode("status --json", &st); st.Brokers[2].Replicas != 2 || !st.Healthy {
			return fmt.Errorf("the status is %+v", st)
		}
		return nil
	})
}

func TestDrainEmptiesABroker(t *testing.T) {
	t.Parallel()
	r := start(t)
	r.create([]int32{1, 2}, []int32{2, 3}, []int32{3, 1}, []int32{3, 2})
	var p proposal
	if r.decode("drain 3 --execute --json", &p); len(p.Moves) != 3 || p.Copies != 3 || p.Brokers[2].Replicas != (change{3, 0}) {
		t.Errorf("the plan is %+v", p)
	}
	r.awaitStatus("4/2 4/2 0/0")
	r.wantAllRecords()
}

func TestBrokerThatIsDownIsShownAndCanBeDrained(t *testing.T) {
	t.Parallel()
	r := start(t)
	r.create([]int32{1, 2}, []int32{3, 1})
	r.Broker(3).Stop()
	r.awaitStatus("2/2 1/0 1/0 under-replicated")
	r.wantOutput("status", "down", "under-replicated: 1 partition")
	r.wantError("balance", "broker 3 is down")
	r.wantOutput("drain 3 --execute", "Done.")
	r.awaitStatus("2/1 2/1")
	r.wantAllRecords()
}

func TestBalanceGivesLeadershipBack(t *testing.T) {
	t.Parallel()
	r := start(t)
	r.create([]int32{1, 2}, []int32{2, 3}, []int32{3, 1})
	r.Broker(3).Stop()
	r.Broker(3).Start()
	r.awaitStatus("2/2 2/1 2/0 not on preferred leader")
	r.wantOutput("balance --execute", "takes over again in 1 partition", "Done.")
	r.awaitStatus("2/1 2/1 2/1")
}

func TestPartitionWithoutALeaderStopsADrain(t *testing.T) {
	t.Parallel()
	r := start(t)
	r.create([]int32{3})
	r.Broker(3).Stop()
	r.awaitStatus("0/0 0/0 1/0 offline")
	r.wantError("drain 3 --execute", "orders-0 has no leader")
}

// This one runs alone, since its signal reaches every command in the process.
func TestInterruptCancelsTheMovesAndPutsTheOldThrottleBack(t *testing.T) {
	r := start(t)
	r.create([]int32{1})
	_, err := r.admin.AlterBrokerConfigs(t.Context(), []kadm.AlterConfig{{Name: leaderRate, Value: new("777")}}, 1)
	check(t, err)

	outcome := r.background("drain 1 --execute --throttle 10")
	r.awaitStatus("1/1 1/0 0/0 moving")
	r.awaitThrottles(map[string]string{
		"1 " + leaderRate: "10", "1 " + followerRate: "10", "2 " + leaderRate: "10", "2 " + followerRate: "10",
		"orders " + leaderReplicas: "0:1", "orders " + followerReplicas: "0:2",
	})
	r.wantError("balance", "a reassignment is already running for 1 partition")

	check(t, syscall.Kill(syscall.Getpid(), syscall.SIGINT))
	if err := <-outcome; err == nil || !strings.Contains(err.Error(), "stopped after 0 of 1 partition") {
		t.Errorf("the interrupted command gave %v", err)
	}
	r.awaitStatus("1/1 0/0 0/0")
	r.awaitThrottles(map[string]string{"1 " + leaderRate: "777"})
	r.wantAllRecords()
}

func TestMoveOutlastsAChangeOfController(t *testing.T) {
	t.Parallel()
	r := start(t)
	r.create([]int32{1}, []int32{2})
	outcome := r.background("drain 2 --execute --throttle 10")
	r.awaitStatus("1/1 1/1 1/0 moving")
	r.Controller().Crash()
	r.Broker(1).Start()
	r.eventually(func() error {
		faster := []kadm.AlterConfig{{Name: leaderRate, Value: new("100000000")}, {Name: followerRate, Value: new("100000000")}}
		_, err := r.admin.AlterBrokerConfigs(t.Context(), faster, 2, 3)
		return err
	})
	check(t, <-outcome)
	r.awaitStatus("1/1 0/0 1/1")
	r.wantAllRecords()
}

func TestMistakesAreNamedAndChangeNothing(t *testing.T) {
	t.Parallel()
	r := start(t)
	r.create([]int32{1, 2, 3})
	for line, want := range map[string]string{
		"drain":                            "name the broker",
		"drain three":                      `"three" is not a broker id`,
		"drain 9 --execute":                "there is no broker 9",
		"drain 3 --execute":                "topic orders has replication factor 3, but only 2 brokers would be left",
		"balance --execute --batch-size 0": "--batch-size",
		"balance --execute --throttle -1":  "--throttle",
		"rebalance":                        "unknown command",
	} {
		r.wantError(line, want)
	}
	r.awaitStatus("1/1 1/0 1/0")
}
