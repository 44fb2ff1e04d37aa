package klammtest_test

import (
	"context"
	"fmt"
	"log"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/goleak"

	"github.com/klamm/klamm/klammtest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func connect(t *testing.T, c *klammtest.Cluster, options ...kgo.Opt) *kgo.Client {
	client, err := kgo.NewClient(append(options, kgo.SeedBrokers(c.Addrs()...), kgo.DefaultProduceTopic("orders"), kgo.MetadataMinAge(10*time.Millisecond))...)
	check(t, err)
	t.Cleanup(client.Close)
	return client
}

func read(t *testing.T, client *kgo.Client, n int) string {
	var values []string
	for len(values) < n {
		fetches := client.PollFetches(t.Context())
		check(t, fetches.Err())
		fetches.EachRecord(func(r *kgo.Record) { values = append(values, string(r.Value)) })
	}
	return strings.Join(values, " ")
}

func TestOneLineGivesTransactionsAndGroups(t *testing.T) {
	c := klammtest.Start(t)
	producer := connect(t, c, kgo.TransactionalID("shop"), kgo.AllowAutoTopicCreation())
	for _, value := range []string{"aborted", "committed"} {
		check(t, producer.BeginTransaction())
		check(t, producer.ProduceSync(t.Context(), kgo.StringRecord(value)).FirstErr())
		check(t, producer.EndTransaction(t.Context(), value == "committed"))
	}
	consumer := connect(t, c, kgo.ConsumeTopics("orders"), kgo.ConsumerGroup("billing"), kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	if got := read(t, consumer, 1); got != "committed" {
		t.Errorf("got %q", got)
	}
}

func TestEachBrokerOfAClusterCanGoAndComeBack(t *testing.T) {
	c := klammtest.Start(t, klammtest.Brokers(3), klammtest.Topic("orders", 1))
	addrs, client := c.Bootstrap(), connect(t, c)
	for id := 1; id <= 3; id++ {
		check(t, c.Broker(id).Stop())
		check(t, client.ProduceSync(t.Context(), kgo.StringRecord(fmt.Sprint(id))).FirstErr())
		check(t, c.Broker(id).Start(t.Context()))
	}
	if got := read(t, connect(t, c, kgo.ConsumeTopics("orders")), 3); got != "1 2 3" || c.Bootstrap() != addrs {
		t.Errorf("got %q from %s, which was %s", got, c.Bootstrap(), addrs)
	}
}

func TestABadOptionIsNamedAndLeavesNothingRunning(t *testing.T) {
	for want, option := range map[string]klammtest.Option{
		"num.partitions": klammtest.Setting("num.partitions", "0"), `topic "a b"`: klammtest.Topic("a b", 1), "at least one": klammtest.Brokers(0),
	} {
		if _, err := klammtest.New(t.Context(), option); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func ExampleNew() {
	cluster, err := klammtest.New(context.Background(), klammtest.Brokers(3), klammtest.Topic("orders", 6))
	if err != nil {
		log.Fatal(err)
	}
	defer cluster.Close()
	fmt.Println(len(cluster.Addrs()))
	// Output: 3
}

func BenchmarkStart(b *testing.B) {
	for _, brokers := range []int{1, 3} {
		b.Run(fmt.Sprint("brokers=", brokers), func(b *testing.B) {
			for b.Loop() {
				c, err := klammtest.New(b.Context(), klammtest.Brokers(brokers))
				b.StopTimer()
				check(b, err)
				check(b, c.Close())
				b.StartTimer()
			}
		})
	}
}
