package console_test

import (
	"cmp"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm/klamm/internal/brokertest"
	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/plugins/admin/web"
)

// guard takes callers at their word. Ana may describe whatever is called "open", and the anonymous may do anything.
type guard struct{}

func (guard) Manifest() kernel.Manifest {
	return kernel.Manifest{Name: "guard", Needs: []string{"admin"}}
}

func (g guard) Open(h *kernel.Host) error {
	h.SetAuthorizer(g)
	router, _ := kernel.Lookup[*web.Router](h)
	router.SetGuard(web.Guard{Authenticate: func(_ http.Header, r *http.Request) (string, error) {
		user, _, _ := r.BasicAuth()
		return "User:" + cmp.Or(user, "ANONYMOUS"), nil
	}})
	return nil
}

func (guard) Allows(a kernel.Access) bool {
	return a.Principal != "User:ana" || a.Name == "open" && strings.HasPrefix(string(a.Operation), "Describe")
}

func TestCallerSeesAndDoesOnlyWhatItMay(t *testing.T) {
	t.Parallel()
	c := brokertest.StartCluster(t, 3, options(guard{}))
	root := visit(t, c.Broker(1))
	for i, name := range []string{"open", "private"} {
		c.CreateTopic(topic(name, 2, 2))
		for range 3 + 37*i {
			root.produce(&kgo.Record{Topic: name, Value: []byte("private")})
		}
		root.commit("open", name, 0, 1)
		root.commit("private", name, 0, 1)
		root.post("/api/v1/topics/"+name+"/config", `{"set":{"max.message.bytes":"4096"}}`).ok()
	}
	consumer, err := kgo.NewClient(kgo.SeedBrokers(c.Addrs()...), kgo.ConsumerGroup("open"), kgo.ConsumeTopics("open", "private"), kgo.DisableAutoCommit())
	check(t, err)
	defer consumer.Close()
	root.shows("/group?id=open", "private partitions 0-1")
	charted := func(v *visitor) float64 {
		return slices.Max(append(fetch[struct{ History struct{ Records []float64 } }](v, "/group?id=open&window=70s").History.Records, 0))
	}
	root.eventually("the lag in both topics is charted", func() bool { return charted(root) == 2+39 })

	ana := visit(t, c.Broker(2))
	ana.user = "ana"
	for _, prefix := range []string{"", "/api/v1"} {
		for _, path := range []string{"/topics", "/topics/open", "/topics/open/config", "/groups", "/group?id=open", "/group/reset?id=open&to=latest", "/history"} {
			ana.get(prefix+path).ok("open").lacks("private", "__consumer_offsets")
		}
		for _, path := range []string{
			"/topics/private", "/topics/absent", "/topics/private/config", "/topics/open/messages", "/topics/open/tail", "/group?id=private",
			"/group/reset?id=open&to=latest&topic=private", "/config", "/brokers/1", "/brokers/1/config", "/plugins",
		} {
			ana.get(prefix + path).want(http.StatusForbidden)
		}
		ana.get(prefix + "/history/2/restore").want(http.StatusNotFound).lacks("private")
	}
	ana.get("/api/v1/topics/open/messages/0/0/value").want(http.StatusForbidden)
	ana.get("/api/v1/cluster").ok(`"topics":1,"partitions":2`).lacks("throughput", "folders", "endpoints")
	ana.get("/").ok("User:ana").lacks(`href="/config"`, `href="/plugins"`)
	ana.get("/topics/open").lacks("/delete", "/produce", "/messages")
	ana.get("/group?id=open").ok("Lag in records 2 in 1 topic")
	if lag := charted(ana); lag != 2 {
		t.Errorf("ana's chart has a lag of %v, and her topic one of 2", lag)
	}

	for path, body := range map[string]string{
		"/topics": `{"name":"mine"}`, "/topics/open/delete": `{"confirm":"open"}`, "/topics/open/produce": `{}`,
		"/topics/open/config": `{"unset":["max.message.bytes"]}`, "/topics/open/config/preview": `{}`, "/config": `{}`,
		"/history/1/restore": `{"undo":true}`, "/group/delete?id=open": "", "/group/reset?id=open": `{"moves":[{"topic":"open"}]}`,
	} {
		ana.post("/api/v1"+path, body).want(http.StatusForbidden)
	}
	ana.post("/api/v1/history/2/restore", `{"undo":true}`).want(http.StatusNotFound)
}
