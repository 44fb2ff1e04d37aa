package console_test

import (
	"bytes"
	"context"
	"encoding/json"
	"html"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm/klamm/internal/brokertest"
	"github.com/klamm/klamm/internal/wake"
	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/plugins/admin"
	"github.com/klamm/klamm/plugins/cleanup/untilconsumed"
	"github.com/klamm/klamm/plugins/console"
	"github.com/klamm/klamm/plugins/groups"
	"github.com/klamm/klamm/plugins/inspect"
	"github.com/klamm/klamm/plugins/kafka"
	"github.com/klamm/klamm/plugins/loader"
)

func options(more ...kernel.Module) brokertest.Options {
	return brokertest.Options{
		Modules: append([]kernel.Module{
			kafka.Module, groups.Module, admin.Module, console.Module, inspect.Module, loader.Module, kernel.Plugin(untilconsumed.Plugin),
		}, more...),
		Settings: map[string]string{
			"console.sample.ms": "200", "offsets.topic.num.partitions": "3", "group.initial.rebalance.delay.ms": "0", "log.sync.sole.replica": "false",
		},
	}
}

// A visitor uses one broker's console, and has a Kafka client beside it.
type visitor struct {
	testing.TB
	base  string
	user  string
	kafka *kgo.Client
	admin *kadm.Client
}

func visit(t testing.TB, b *brokertest.Broker) *visitor {
	t.Helper()
	client, err := kgo.NewClient(kgo.SeedBrokers(b.Addr()), kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.MetadataMinAge(10*time.Millisecond))
	check(t, err)
	t.Cleanup(client.Close)
	return &visitor{TB: t, base: admin.URL(b.Host()), kafka: client, admin: kadm.NewClient(client)}
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// An answer is what came at the end of any redirects.
type answer struct {
	testing.TB
	status int
	header http.Header
	body   string
}

func (v *visitor) request(method, path, contentType, body string) *http.Request {
	r, err := http.NewRequestWithContext(v.Context(), method, v.base+path, strings.NewReader(body))
	check(v.TB, err)
	r.Header.Set("Content-Type", contentType)
	if v.user != "" {
		r.SetBasicAuth(v.user, "")
	}
	return r
}

func (v *visitor) send(r *http.Request) answer {
	v.Helper()
	resp, err := http.DefaultClient.Do(r)
	check(v.TB, err)
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	check(v.TB, err)
	return answer{v.TB, resp.StatusCode, resp.Header, string(body)}
}

func (v *visitor) get(path string) answer {
	v.Helper()
	return v.send(v.request(http.MethodGet, path, "", ""))
}

func (v *visitor) post(path, body string) answer {
	v.Helper()
	return v.send(v.request(http.MethodPost, path, "application/json", body))
}

// submit posts a form, given as names and values in turn.
func (v *visitor) submit(path string, pairs ...string) answer {
	v.Helper()
	form := url.Values{}
	for i := 0; i < len(pairs); i += 2 {
		form.Set(pairs[i], pairs[i+1])
	}
	return v.send(v.request(http.MethodPost, path, "application/x-www-form-urlencoded", form.Encode()))
}

var confirmation = regexp.MustCompile(`(?s)method="post" action="([^"]*)">.*?name="confirmed" value="([^"]*)"`)

// confirm presses the button of a page that asks first.
func (v *visitor) confirm(page answer) answer {
	v.Helper()
	form := confirmation.FindStringSubmatch(page.body)
	if form == nil {
		v.Fatalf("the page asks for no confirmation:\n%s", page.body)
	}
	return v.submit(html.UnescapeString(form[1]), "confirmed", html.UnescapeString(form[2]))
}

var tags = regexp.MustCompile(`<[^>]*>`)

// text returns a page as it reads, or JSON as it is.
func (a answer) text() string {
	if !strings.HasPrefix(a.header.Get("Content-Type"), "text/html") {
		return a.body
	}
	return strings.Join(strings.Fields(html.UnescapeString(tags.ReplaceAllString(a.body, " "))), " ")
}

func (a answer) want(status int, fragments ...string) answer {
	a.Helper()
	if a.status != status {
		a.Fatalf("the status is %d, and not %d: %s", a.status, status, a.text())
	}
	for _, fragment := range fragments {
		if !strings.Contains(a.text(), fragment) {
			a.Errorf("%q is missing from: %s", fragment, a.text())
		}
	}
	return a
}

func (a answer) ok(fragments ...string) answer {
	a.Helper()
	return a.want(http.StatusOK, fragments...)
}

func (a answer) lacks(fragments ...string) answer {
	a.Helper()
	for _, fragment := range fragments {
		if at := strings.Index(a.body, fragment); at >= 0 {
			a.Errorf("%q is in: %.400s", fragment, a.body[max(at-200, 0):])
		}
	}
	return a
}

func fetch[T any](v *visitor, path string) (data T) {
	v.Helper()
	check(v.TB, json.NewDecoder(bytes.NewBufferString(v.get("/api/v1"+path).ok().body)).Decode(&data))
	return data
}

func (v *visitor) eventually(what string, done func() bool) {
	v.Helper()
	ctx, cancel := context.WithTimeout(v.Context(), brokertest.Patience)
	defer cancel()
	for !done() {
		if !wake.Sleep(ctx, 20*time.Millisecond) {
			v.Fatalf("gave up waiting until %s", what)
		}
	}
}

// shows waits until a page has a text.
func (v *visitor) shows(path, fragment string) answer {
	v.Helper()
	var page answer
	v.eventually(path+" shows "+fragment, func() bool { page = v.get(path); return strings.Contains(page.text(), fragment) })
	return page
}

func (v *visitor) produce(records ...*kgo.Record) {
	v.Helper()
	check(v.TB, v.kafka.ProduceSync(v.Context(), records...).FirstErr())
}

func (v *visitor) commit(group, topic string, partition int32, offset int64) {
	v.Helper()
	var offsets kadm.Offsets
	offsets.AddOffset(topic, partition, offset, -1)
	v.eventually("the commit is taken", func() bool { return v.admin.CommitAllOffsets(v.Context(), group, offsets) == nil })
}

func (v *visitor) committed(group, topic string, partition int32) int64 {
	v.Helper()
	offsets, err := v.admin.FetchOffsets(v.Context(), group)
	check(v.TB, err)
	return offsets[topic][partition].At
}

func topic(name string, partitions int32, replicas int16, config ...string) kernel.NewTopic {
	t := kernel.NewTopic{Name: name, Partitions: partitions, ReplicationFactor: replicas, Config: map[string]string{}}
	for _, setting := range config {
		key, value, _ := strings.Cut(setting, "=")
		t.Config[key] = value
	}
	return t
}
