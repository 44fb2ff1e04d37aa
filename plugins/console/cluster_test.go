package console_test

import (
	"fmt"
	"math"
	"net/http"
	"regexp"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm/klamm/internal/brokertest"
	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/plugins/admin"
	"github.com/klamm/klamm/plugins/console"
	"github.com/klamm/klamm/plugins/kafka"
)

var strictPolicy = regexp.MustCompile(`^default-src 'none'(; [a-z-]+ '(self|none)')+$`)

type throughput struct {
	StepMs    float64   `json:"step_ms"`
	RecordsIn []float64 `json:"records_in"`
	BytesIn   []float64 `json:"bytes_in"`
	BytesOut  []float64 `json:"bytes_out"`
}

// area adds a chart's rates up to an amount.
func (t throughput) area(rates []float64) (total float64) {
	for _, rate := range rates {
		total += rate * t.StepMs / 1000
	}
	return math.Round(total)
}

func TestEveryBrokerShowsTheWholeCluster(t *testing.T) {
	t.Parallel()
	c := brokertest.StartCluster(t, 3, options())
	c.CreateTopic(topic("orders", 3, 3))
	c.CreateTopic(topic("lone", 3, 1))
	v := visit(t, c.Broker(2))
	old := time.Now().Add(-time.Hour)
	for i := range int32(30) {
		v.produce(&kgo.Record{Topic: "orders", Partition: i % 3, Value: []byte("x"), Timestamp: old})
	}
	v.produce(&kgo.Record{Topic: "lone"})
	for p := range int32(3) {
		v.commit("billing", "orders", p, 4)
	}

	for _, b := range c.Brokers {
		v := visit(t, b)
		v.get("/").ok("Brokers 3 all live", "Broker 1 epoch 1", "Offline 0", "Under-replicated 0")
		v.get("/topics").ok("orders Healthy 3 3 30")
		v.get("/groups").ok("billing Empty orders 0 18 1h")
		v.get("/brokers/3").ok("Log folders")
		v.get("/brokers/3/config?q=broker.id").ok("static 3 in force")
		for path, want := range map[string]float64{"/cluster": 31, "/topics/orders": 30} {
			v.eventually("the chart counts each record once", func() bool {
				got := fetch[struct{ Throughput throughput }](v, path+"?window=70s").Throughput
				return got.area(got.RecordsIn) == want && got.area(got.BytesIn) > 60*want && got.area(got.BytesOut) == 0
			})
		}
	}

	// Lag grows without a commit, whichever broker takes the write.
	type history struct {
		History struct{ Records, Seconds []float64 }
	}
	for p := range int32(4) {
		v.eventually("the chart of lag follows", func() bool {
			h := fetch[history](v, "/group?id=billing&window=70s").History
			return len(h.Records) > 0 && h.Records[len(h.Records)-1] == float64(18+p) && h.Records[0] <= 18 && slices.Max(h.Seconds) >= 3599
		})
		v.produce(&kgo.Record{Topic: "orders", Partition: p % 3})
	}

	c.Broker(1).Crash()
	v.shows("/", "Offline 1").ok("Brokers 2 of 3 live", "Broker 1 Down", "Partitions that need attention", "lone", "Samples of broker 1 are missing")
	v.shows("/", "epoch 2")
	v.shows("/topics?sort=health", "lone 1 offline").ok("orders 3 under-replicated")
	v.get("/topics/lone").ok("unknown")
	v.get("/topics/lone/messages").ok("is left out: it has no leader")
	v.get("/brokers/1").ok("State Down")
	v.get("/brokers/1/config").want(http.StatusNotFound, "only a broker itself")
	v.shows("/groups", "billing Empty orders 0 22")
}

func TestTopicsAreCreatedListedAndDeleted(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, options())
	v := visit(t, b)
	v.get("/topics").ok("There is no topic")
	v.get("/group?id=billing").want(http.StatusNotFound, "There is no group")
	v.get("/new-topic").ok()
	v.submit("/topics", "name", "a/b", "config", "retention.ms=5000").want(http.StatusBadRequest, "a/b", "retention.ms=5000")
	v.submit("/topics", "name", "x", "config", "retention").want(http.StatusBadRequest, "key=value")
	v.submit("/topics", "name", "v1.orders..new", "partitions", "4", "config", "retention.ms = 5000000\r\n").ok("The topic was created", "Partitions 4")
	v.get("/topics/v1.orders..new/config?q=retention.ms").ok("5000000")
	v.post("/api/v1/topics", `{"name":"v1.orders..new"}`).want(http.StatusConflict)
	for i := range 5 {
		v.post("/api/v1/topics", fmt.Sprintf(`{"name":"t%d","partitions":%d}`, i, 10+i)).ok()
	}

	for query, want := range map[string]string{
		"size=2&page=2": "6 [{t2} {t3}]", "size=2&sort=-partitions": "6 [{t4} {t3}]", "q=NEW+v1": "1 [{v1.orders..new}]",
		"size=5&page=9": "6 [{v1.orders..new}]", "q=none": "0 []",
	} {
		got := fetch[struct {
			Total int
			Rows  []struct{ Name string }
		}](v, "/topics?"+query)
		if text := fmt.Sprint(got.Total, " ", got.Rows); text != want {
			t.Errorf("%s gives %s, and not %s", query, text, want)
		}
	}
	v.get("/topics?size=2&page=2").ok("3–4 of 6", "Previous Next")
	v.get("/topics?sort=colour").want(http.StatusBadRequest, "sort must be one of")
	v.get("/api/v1/topics?page=0").want(http.StatusBadRequest, "page must be a whole number")
	v.get("/api/v1/cluster?window=long").want(http.StatusBadRequest, "window must be")
	v.get("/topics/missing").want(http.StatusNotFound, `There is no topic "missing"`)
	if b.Host().Image().Topic("missing") != nil {
		t.Error("looking at a topic created it")
	}

	v.get("/topics/t0/delete").ok("Type t0 to confirm")
	v.submit("/topics/t0/delete", "confirm", "t1").want(http.StatusBadRequest, "Nothing was deleted")
	v.post("/api/v1/topics/t0/delete", "").want(http.StatusBadRequest, "Nothing was deleted")
	v.get("/topics/t0").ok()
	v.submit("/topics/t0/delete", "confirm", "t0").ok("The topic was deleted").lacks("/topics/t0")
}

func TestForeignRequestsAreRefused(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, options())
	b.CreateTopic(topic("orders", 1, 1))
	v := visit(t, b)

	deletion := v.request(http.MethodPost, "/topics/orders/delete", "application/x-www-form-urlencoded", "confirm=orders")
	deletion.Header.Set("Sec-Fetch-Site", "cross-site")
	v.send(deletion).want(http.StatusForbidden)
	rebound := v.request(http.MethodGet, "/topics", "", "")
	rebound.Host = "other.example"
	v.send(rebound).want(http.StatusForbidden).lacks("orders")

	page := v.get("/topics/orders/delete?confirm=orders").ok().lacks("style=", "<script>", "http://", "https://")
	if policy := page.header.Get("Content-Security-Policy"); !strictPolicy.MatchString(policy) {
		t.Errorf("the policy is %q", policy)
	}
	v.get("/topics/orders").ok()
	v.get("/assets/console.css").ok()
	v.get("/assets/..%2Ftemplates%2Flayout.html").want(http.StatusNotFound)
}

func TestBuildWithoutOtherModulesShowsTheRest(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, brokertest.Options{Modules: []kernel.Module{kafka.Module, admin.Module, console.Module}})
	b.CreateTopic(topic("orders", 1, 1))
	v := visit(t, b)
	v.get("/").ok("Brokers 1").lacks(`href="/plugins"`)
	v.get("/topics/orders").ok().lacks("/segments")
	v.get("/groups").ok("There is no group")
	v.get("/group?id=billing").want(http.StatusNotFound, "no consumer groups")
	v.get("/plugins").want(http.StatusNotFound, "lacks the module loader")
	v.get("/topics/orders/segments").want(http.StatusNotFound, "lacks the module inspect")
	v.submit("/topics/orders/config/preview?key=retention.ms", "value", "3600000").ok("there are no figures")
}
