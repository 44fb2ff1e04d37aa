package inspect_test

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/internal/brokertest"
	"github.com/klamm/klamm/kernel/metadata"
	"github.com/klamm/klamm/plugins/internal/cleanup/report"
	"github.com/klamm/klamm/storage"
)

// grep lists where the text is found: in any file of a broker's log folder, or in what it has logged.
func (r *rig) grep(text string, brokers ...*brokertest.Broker) (found []string) {
	r.Helper()
	for _, b := range brokers {
		if strings.Contains(b.Log(), text) {
			found = append(found, fmt.Sprint("the log of broker ", b.ID))
		}
		r.check(filepath.WalkDir(b.Settings["log.dirs"], func(path string, entry fs.DirEntry, err error) error {
			var data []byte
			if err == nil && !entry.IsDir() {
				data, err = os.ReadFile(path)
			}
			if bytes.Contains(data, []byte(text)) {
				found = append(found, path)
			}
			if errors.Is(err, fs.ErrNotExist) {
				return nil
			}
			return err
		}))
	}
	return found
}

func (r *rig) wantGone(texts ...string) {
	r.Helper()
	for _, text := range texts {
		if found := r.grep(text, r.Brokers...); len(found) > 0 {
			r.Errorf("%q is still in %v", text, found)
		}
	}
}

// wantRecords reads partition 0 up to the last record wanted.
func (r *rig) wantRecords(topic, want string) {
	r.Helper()
	client, wanted := r.client(kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{topic: {0: kgo.NewOffset().AtStart()}})), strings.Fields(want)
	defer client.Close()
	var got []string
	for len(got) < len(wanted) {
		fetches := client.PollFetches(r.Context())
		r.check(fetches.Err())
		fetches.EachRecord(func(record *kgo.Record) { got = append(got, fmt.Sprintf("%s=%s", record.Key, record.Value)) })
	}
	if !slices.Equal(got, wanted) {
		r.Errorf("%s holds %q, want %q", topic, got, wanted)
	}
}

func (r *rig) wantPendingOnlyOn(broker int32, phrase string) {
	r.Helper()
	r.eventually(fmt.Sprintf("only broker %d to be pending, for %q", broker, phrase), func() bool {
		e := decode[report.Erasure](r, "erase", "--topic", "users")
		if e.State != report.ErasurePending {
			r.Fatalf("the erasure is %+v", e)
		}
		return !slices.ContainsFunc(e.Pending, func(w report.Waiting) bool { return w.Broker != broker || !strings.Contains(w.Why, phrase) })
	})
}

func TestErasedBytesLeaveEveryBrokerEvenOneThatWasDownOrJoinsLater(t *testing.T) {
	r := start(t, 3, nil)
	r.topic("users", 1, 3, "cleanup.policy=delete,until-consumed", "plugin.until-consumed.groups=nobody")
	r.write("users", 0, 0, "ana@example.com=ana-secret-1 bo=1 cy=cy-secret")
	r.roll("users")
	r.write("users", 0, 0, "ana@example.com=ana-secret-2 bo=2")
	r.Broker(3).Stop()
	r.Await("a leader", func(im *metadata.Image) bool { return im.Topic("users").Partitions[0].Leader != 3 })
	r.write("users", 0, 0, "ana@example.com=ana-secret-3")

	r.says("erase --topic users --key ana@example.com", "Erasure is pending", "broker 3 is down")
	r.says("erase --topic users --key cy --redact gone,100%", "1 key to remove and 1 to redact")
	r.wantPendingOnlyOn(3, "broker 3 is down")
	if found := r.grep("-secret", r.Broker(1), r.Broker(2)); len(found) > 0 || len(r.grep("ana-secret", r.Broker(3))) != 2 {
		t.Fatalf("the brokers that are done have the secret in %v, or the one that is down lacks it", found)
	}
	r.says("explain --topic users", "out-of-sync, in partition 0", "until the ISR has broker 3 again")
	r.refuses("erase --topic users --forget", "not yet erased on 1 of 3 replicas")
	r.refuses("erase --topic users --wait --timeout 50ms", "still pending")
	r.Broker(2).Restart()
	r.Broker(1).Restart()
	r.wantPendingOnlyOn(3, "broker 3 is down")

	r.Broker(3).Start()
	r.says("erase --topic users --wait", "Erasure is done on 3 of 3 replicas")
	r.wantGone("-secret", "ana@example.com")

	// This one copies a record that its leader has yet to erase.
	r.Add().Start()
	r.Await("broker 4", func(im *metadata.Image) bool { return len(im.Brokers) == 4 })
	r.write("users", 0, 0, "ana@example.com=ana-secret-4")
	_, err := r.Controller().Host().Admin().Reassign(t.Context(), map[storage.TopicPartition][]metadata.BrokerID{{Topic: "users"}: {1, 2, 3, 4}})
	r.check(err)
	r.Await("the new replica", func(im *metadata.Image) bool { return len(im.Topic("users").Partitions[0].Replicas) == 4 })
	r.settle("users")
	r.says("erase --topic users --wait", "Erasure is done on 4 of 4 replicas")
	r.wantGone("-secret", "ana@example.com")
	r.wantRecords("users", "bo=1 cy=gone,100% bo=2")
	r.says("explain --topic users", "Erasure is done", "held")

	r.says("erase --topic users --forget", "lists no key")
	if policies := r.explain("users").Policies; !slices.Equal(policies, []string{"delete", "until-consumed"}) {
		t.Errorf("the policies are now %v", policies)
	}
}

func TestEraseReachesTombstonesAndDeletedRecordsOfACompactedTopic(t *testing.T) {
	r := start(t, 1, nil)
	r.topic("users", 1, 1, "cleanup.policy=compact,delete", "min.compaction.lag.ms=86400000")
	client := r.client(kgo.ManualFlushing())
	for _, key := range []string{"ana-key", "bo"} { // In one batch.
		client.Produce(t.Context(), &kgo.Record{Topic: "users", Key: []byte(key), Value: []byte("0")}, nil)
	}
	r.check(client.Flush(t.Context()))
	r.write("users", 0, 0, "ana-key=1 cy-key=1 cy-key bo=1")
	var first kadm.Offsets
	first.AddOffset("users", 0, 1, -1)
	_, err := kadm.NewClient(client).DeleteRecords(t.Context(), first)
	r.check(err)

	keys := filepath.Join(t.TempDir(), "keys.txt")
	r.check(os.WriteFile(keys, []byte("\ufeffana-key\r\n\r\n"), 0o600))
	r.run("erase", "--topic", "users", "--keys-from", keys, "--key-hex", fmt.Sprintf("%x", "cy-key"), "--wait")
	r.wantGone("ana-key", "cy-key")
	r.wantRecords("users", "bo=0 bo=1")

	for _, value := range []string{"x", "y", "x"} {
		r.run("erase", "--topic", "users", "--key", "bo", "--redact", value, "--wait")
	}
	r.wantRecords("users", "bo=x bo=x")
}

func TestForgetLeavesNoEmptyListBehind(t *testing.T) {
	r := start(t, 1, nil)
	r.topic("users", 1, 1)
	r.run("erase", "--topic", "users", "--key", "ana")
	r.run("erase", "--topic", "users", "--key", "bo", "--redact", "x", "--wait")
	r.run("erase", "--topic", "users", "--forget")
	described, err := kadm.NewClient(r.client()).DescribeTopicConfigs(t.Context(), "users")
	r.check(err)
	for _, key := range []string{"plugin.erase.keys", "plugin.erase.redact"} {
		if !slices.ContainsFunc(described[0].Configs, func(c kadm.Config) bool { return c.Key == key && c.Source == kmsg.ConfigSourceDefaultConfig }) {
			t.Errorf("%s is not back at its default", key)
		}
	}
}

func TestOnlyAHashIsEverStored(t *testing.T) {
	r := start(t, 1, nil)
	r.topic("users", 1, 1)
	r.write("users", 0, 0, "ana-key=1 bo=1")
	for _, key := range []string{"plugin.erase.keys", "plugin.erase.redact"} {
		_, err := kadm.NewClient(r.client()).AlterTopicConfigs(t.Context(), []kadm.AlterConfig{{Name: key, Value: new("ana-key")}}, "users")
		r.check(err)
		if err := r.alter("users", key+"=ana-key"); !strings.Contains(fmt.Sprint(err), "sha256sum") || strings.Contains(err.Error(), "ana-key") {
			t.Errorf("a key in the clear in %s: %v", key, err)
		}
	}
	r.check(r.alter("users", fmt.Sprintf("plugin.erase.keys=%x", sha256.Sum256([]byte("ana-key")))))
	r.says("erase --topic users", "pending", "cleanup.policy does not list erase")
	r.check(r.alter("users", "cleanup.policy=delete,erase"))
	r.says("erase --topic users --wait", "done")
	r.wantGone("ana-key")
	history, err := r.Any().Host().Config().History(t.Context())
	r.check(err)
	for _, revision := range history {
		for _, key := range revision.Keys {
			if strings.Contains(*key.New, "ana-key") {
				t.Errorf("the history has %s=%s", key.Name, *key.New)
			}
		}
	}

	r.refuses("erase --topic users --redact x", "needs a --key")
	r.refuses("erase --topic users --key=", "is empty")
	r.refuses("erase --topic users --key a b", "--key of its own")
	r.refuses("erase --topic users --key-hex zz", "two hex digits")
	r.commit("g", "users", 0)
	r.refuses("erase --topic __consumer_offsets --key a", "internal topic")
}
