package metrics_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm/klamm/internal/brokertest"
	"github.com/klamm/klamm/internal/properties"
	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/kernel/config"
	"github.com/klamm/klamm/kernel/metadata"
	"github.com/klamm/klamm/plugins/admin"
	"github.com/klamm/klamm/plugins/groups"
	"github.com/klamm/klamm/plugins/kafka"
	"github.com/klamm/klamm/plugins/metrics"
	"github.com/klamm/klamm/plugins/quotas"
	"github.com/klamm/klamm/sdk"
)

func options(settings map[string]string, more ...kernel.Module) brokertest.Options {
	settings["offsets.topic.num.partitions"] = "1"
	return brokertest.Options{Settings: settings, Modules: append(more, kafka.Module, groups.Module, quotas.Module, admin.Module, metrics.Module)}
}

func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

func get(t *testing.T, b *brokertest.Broker, path string) (status int, body string) {
	t.Helper()
	resp, err := http.DefaultClient.Do(must(http.NewRequestWithContext(t.Context(), http.MethodGet, admin.URL(b.Host())+path, nil))(t))
	if err != nil {
		t.Fatal(err)
	}
	defer resp.Body.Close()
	return resp.StatusCode, string(must(io.ReadAll(resp.Body))(t))
}

// await scrapes until each series, written without its prefix, is between two values.
func await(t *testing.T, b *brokertest.Broker, want map[string][2]float64) (page string) {
	t.Helper()
	for deadline := time.Now().Add(brokertest.Patience); ; time.Sleep(10 * time.Millisecond) {
		_, page = get(t, b, "/metrics")
		var wrong []string
		for series, bounds := range want {
			_, rest, _ := strings.Cut(page, "\nklamm_"+series+" ")
			text, _, _ := strings.Cut(rest, "\n")
			if n, err := strconv.ParseFloat(text, 64); err != nil || n < bounds[0] || n > bounds[1] {
				wrong = append(wrong, series+" is "+text)
			}
		}
		if len(wrong) == 0 {
			return page
		}
		if time.Now().After(deadline) {
			t.Fatalf("%q, in:\n%s", wrong, page)
		}
	}
}

func is(n float64) [2]float64 { return [2]float64{n, n} }

var some = [2]float64{1e-9, 1e18}

func connect(t *testing.T, b *brokertest.Broker) *kgo.Client {
	client := must(kgo.NewClient(kgo.SeedBrokers(b.Addr()), kgo.MetadataMinAge(20*time.Millisecond), kgo.ProducerBatchCompression(kgo.NoCompression())))(t)
	t.Cleanup(client.Close)
	return client
}

func write(t *testing.T, client *kgo.Client, topic string, n int) error {
	records := make([]*kgo.Record, n)
	for i := range records {
		records[i] = &kgo.Record{Topic: topic, Value: make([]byte, 1000), Timestamp: time.Now().Add(-time.Hour)}
	}
	return client.ProduceSync(t.Context(), records...).FirstErr()
}

func commit(t *testing.T, client *kgo.Client, group, topic string, offset int64) {
	var offsets kadm.Offsets
	offsets.AddOffset(topic, 0, offset, -1)
	must(0, kadm.NewClient(client).CommitAllOffsets(t.Context(), group, offsets))(t)
}

func set(t *testing.T, b *brokertest.Broker, e sdk.Entity, key, value string) {
	must(0, b.Host().Config().Alter(t.Context(), config.Change{Entity: e, Edits: []config.Edit{{Key: key, Value: value}}}))(t)
}

func TestMetricsFollowWhatHappensAndAreAllInTheManual(t *testing.T) {
	t.Parallel()
	broken := sdk.Plugin{Name: "broken", Retention: &sdk.Retention{Decide: func(context.Context, sdk.Disk, []sdk.Cut) error { return errors.New("no") }}}
	b := brokertest.Start(t, options(map[string]string{}, kernel.Plugin(broken)))
	for name, config := range map[string]map[string]string{"orders": nil, "old": nil, "keyed": {"cleanup.policy": "compact"}, "stuck": {"cleanup.policy": "broken"}} {
		b.CreateTopic(kernel.NewTopic{Name: name, Partitions: 1, ReplicationFactor: 1, Config: config})
	}
	set(t, b, sdk.Entity{Kind: sdk.ClientEntity}, "producer_byte_rate", "40000")
	client := connect(t, b)
	must(0, errors.Join(write(t, client, "orders", 10), write(t, client, "old", 5)))(t)
	if write(t, client, "keyed", 1) == nil {
		t.Fatal("a compacted topic took a record without a key")
	}
	commit(t, client, "a\"b\n", "orders", 3)
	client.AddConsumeTopics("orders")
	client.PollFetches(t.Context())
	set(t, b, sdk.Entity{Kind: sdk.TopicEntity, Name: "old"}, "retention.ms", "1")

	page := await(t, b, map[string][2]float64{
		"controller_active": is(1), "cluster_partitions": is(5), "connections": some, "produced_records_total": is(15),
		`topic_produced_bytes_total{topic="orders"}`: {10_000, 11_000}, `topic_fetched_bytes_total{topic="orders"}`: {10_000, 11_000},
		`topic_log_bytes{topic="orders"}`: {10_000, 11_000}, `produce_errors_total{error="INVALID_RECORD"}`: is(1),
		`request_duration_seconds_count{api="Produce"}`: {3, 16}, `request_duration_seconds_sum{api="Produce"}`: some,
		`group_lag_records{group="a\"b\n",topic="orders"}`: is(7), `group_lag_seconds{group="a\"b\n",topic="orders"}`: {3600, 4000},
		"quota_throttled_requests_total": some, `cleanup_removed_bytes_total{kind="retention"}`: {5000, 6000}, "cleanup_unhealthy_topics": is(1),
		`plugin_healthy{plugin="broken"}`: is(0), `plugin_healthy{plugin="delete"}`: is(1), `plugin_failures_total{plugin="broken"}`: some,
	})

	manual := string(must(os.ReadFile("../../docs/monitoring.md"))(t))
	for _, served := range regexp.MustCompile(`# TYPE klamm_(\w+)`).FindAllStringSubmatch(page, -1) {
		if !strings.Contains(manual, "`"+served[1]+"`") {
			t.Errorf("the manual lacks %s", served[1])
		}
	}
	for _, name := range regexp.MustCompile(`klamm_\w+`).FindAllString(string(must(os.ReadFile("../../configs/alerts.yml"))(t)), -1) {
		if !strings.Contains(page, "# TYPE "+name+" ") && !strings.Contains(name, "certificate") {
			t.Errorf("an alert uses %s, which is not served", name)
		}
	}
}

func TestALostBrokerShowsInReplication(t *testing.T) {
	t.Parallel()
	c := brokertest.StartCluster(t, 2, options(map[string]string{}))
	c.CreateTopic(kernel.NewTopic{Name: "loose", Assignment: [][]metadata.BrokerID{{1, 2}, {2, 1}}})
	c.CreateTopic(kernel.NewTopic{Name: "strict", Assignment: [][]metadata.BrokerID{{1, 2}}, Config: map[string]string{"min.insync.replicas": "2"}})
	c.CreateTopic(kernel.NewTopic{Name: "alone", Assignment: [][]metadata.BrokerID{{2}}})
	await(t, c.Broker(1), map[string][2]float64{"leaders": is(2), "replicas": is(3), "under_replicated_partitions": is(0)})
	c.Broker(2).Crash()
	await(t, c.Broker(1), map[string][2]float64{
		"cluster_brokers": is(1), "cluster_offline_partitions": is(1), "leaders_not_preferred": is(1),
		"under_replicated_partitions": is(3), "under_min_isr_partitions": is(1), "leader_epoch_changes_total": is(3),
	})
	c.Broker(2).Start()
	await(t, c.Broker(1), map[string][2]float64{"under_replicated_partitions": is(0), "isr_changes_total": {3, 6}})
}

// hider is a module whose authorizer hides the names that start with "secret".
type hider struct{}

func (hider) Manifest() kernel.Manifest   { return kernel.Manifest{Name: "hider"} }
func (m hider) Open(h *kernel.Host) error { h.SetAuthorizer(m); return nil }
func (hider) Allows(a kernel.Access) bool {
	return a.Operation != kernel.Describe || !strings.HasPrefix(a.Name, "secret")
}

func TestTheExampleBoundsSeriesAndServesProfiles(t *testing.T) {
	t.Parallel()
	_, example, _ := strings.Cut(string(must(os.ReadFile("README.md"))(t)), "```properties")
	example, _, _ = strings.Cut(example, "```")
	b := brokertest.Start(t, options(must(properties.ParseMap([]byte(example)))(t), hider{}))
	client, cluster := connect(t, b), sdk.Entity{Kind: sdk.BrokerEntity}
	b.CreateTopic(kernel.NewTopic{Name: "secret", Partitions: 1, ReplicationFactor: 1})
	for i, topic := range []string{"small", "medium", "large"} {
		b.CreateTopic(kernel.NewTopic{Name: topic, Partitions: 1, ReplicationFactor: 1})
		must(0, write(t, client, topic, i+1))(t)
		commit(t, client, "readers", topic, 0)
	}
	set(t, b, cluster, "metrics.max.lags", "1")
	page := await(t, b, map[string][2]float64{
		`metrics_omitted{of="topic_traffic"}`: is(1), `metrics_omitted{of="lags"}`: is(2), `group_lag_records{group="readers",topic="large"}`: is(3),
	})
	set(t, b, cluster, "metrics.max.topics", "100")
	if all := await(t, b, map[string][2]float64{`topic_log_bytes{topic="small"}`: some}); strings.Contains(page, `"small"`) || strings.Contains(all, "secret") {
		t.Errorf("a topic is named that should not be:\n%s\n%s", page, all)
	}

	if status, body := get(t, b, "/debug/pprof/goroutine?debug=1"); status != http.StatusOK || !strings.Contains(body, "goroutine profile") {
		t.Errorf("the profile: %d %s", status, body)
	}
	set(t, b, cluster, "pprof.enable", "false")
	if status, body := get(t, b, "/debug/pprof/heap"); status != http.StatusNotFound || !strings.Contains(body, "pprof.enable=true") {
		t.Errorf("with profiles off: %d %s", status, body)
	}
}
