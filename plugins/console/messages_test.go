package console_test

import (
	"bufio"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm/klamm/internal/brokertest"
	"github.com/klamm/klamm/plugins/console/internal/browse"
	"github.com/klamm/klamm/plugins/transactions"
)

// readAll follows a query's cursors to the end, and returns the values.
func (v *visitor) readAll(path string) (values []string) {
	v.Helper()
	for cursor := ""; ; {
		page := fetch[browse.Page](v, path+"&cursor="+cursor)
		for _, m := range page.Messages {
			values = append(values, m.Value.Data)
		}
		if cursor = page.Next; cursor == "" {
			return values
		}
	}
}

func TestPagesShowEachRecordOnceAndInOrder(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, options())
	b.CreateTopic(topic("log", 5, 1, "retention.ms=-1", "cleanup.policy=compact,delete"))
	v, random, start := visit(t, b), rand.New(rand.NewPCG(1, 2)), time.Date(2026, 3, 1, 9, 0, 0, 0, time.UTC)
	var all []*kgo.Record
	for len(all) < 600 {
		var batch []*kgo.Record
		for range 1 + random.IntN(60) {
			n := len(all) + len(batch)
			batch = append(batch, &kgo.Record{
				Topic: "log", Partition: min(random.Int32N(6), 3), Timestamp: start.Add(time.Duration(n) * time.Second),
				Key: fmt.Append(nil, "k", n%50), Value: fmt.Append(nil, "v", n), Headers: []kgo.RecordHeader{{Key: "h", Value: fmt.Append(nil, "mark", n%7)}},
			})
		}
		v.produce(batch...)
		all = append(all, batch...)
	}
	var trim kadm.Offsets
	trim.AddOffset("log", 0, 7, -1)
	_, err := v.admin.DeleteRecords(t.Context(), trim)
	check(t, err)
	all = slices.DeleteFunc(all, func(r *kgo.Record) bool { return r.Partition == 0 && r.Offset < 7 })

	compare := func(query string, keep func(*kgo.Record) bool) {
		t.Helper()
		var want []string
		for _, r := range all {
			if keep(r) {
				want = append(want, string(r.Value))
			}
		}
		if strings.Contains(query, "newest") {
			slices.Reverse(want)
		}
		if got := v.readAll("/topics/log/messages?" + query); !slices.Equal(got, want) {
			t.Errorf("%s gives\n%v, and not\n%v", query, got, want)
		}
	}
	every := func(*kgo.Record) bool { return true }
	for _, from := range []string{"from=newest", "from=oldest"} {
		compare(from+"&limit=37", every)
		compare(from+"&limit=500", every)
		compare(from+"&limit=9&partition=0", func(r *kgo.Record) bool { return r.Partition == 0 })
		compare(from+"&partition=4", func(*kgo.Record) bool { return false })
		compare(from+"&limit=5&key=k4", func(r *kgo.Record) bool { return string(r.Key) == "k4" })
		compare(from+"&limit=20&contains=mark3", func(r *kgo.Record) bool { return string(r.Headers[0].Value) == "mark3" })
	}
	compare("from=offset&offset=80&partition=3", func(r *kgo.Record) bool { return r.Partition == 3 && r.Offset >= 80 })
	compare("from=time&time=2026-03-01T09:08", func(r *kgo.Record) bool { return !r.Timestamp.Before(start.Add(8 * time.Minute)) })
	compare("from=time&time=2030-01-01", func(*kgo.Record) bool { return false })

	job := struct {
		ID   string
		Done bool
	}{}
	check(t, json.Unmarshal([]byte(v.post("/api/v1/topics/log/cleanup/run", `{"roll":true}`).ok().body), &job))
	v.shows("/api/v1/topics/log/cleanup/jobs/"+job.ID, `"done":true,"finished"`)
	last := map[string]*kgo.Record{}
	for _, r := range all {
		last[fmt.Sprint(r.Partition, string(r.Key))] = r
	}
	for _, from := range []string{"from=newest", "from=oldest"} {
		compare(from+"&limit=11", func(r *kgo.Record) bool { return last[fmt.Sprint(r.Partition, string(r.Key))] == r })
	}

	for query, complaint := range map[string]string{
		"cursor=AAAA": "cursor is damaged", "from=time&time=noon": "time must be", "from=middle": "from must be", "limit=501": "limit must be",
	} {
		v.get("/topics/log/messages?"+query).want(http.StatusBadRequest, complaint)
	}
	v.get("/topics/log/messages?partition=5").want(http.StatusNotFound, "no partition 5")
}

func TestRecordContentsStayText(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, options())
	b.CreateTopic(topic("odd", 1, 1))
	v := visit(t, b)
	const markup = `</pre><img src=x onerror="alert(1)">`
	huge := strings.Repeat("€", 300_000)
	for _, value := range [][]byte{[]byte(markup), []byte(`{"<b>":[12345678901234567890.0,{}]}`), {0xff, 0, '<', 'u', '>'}, []byte(huge), {}, nil} {
		v.produce(&kgo.Record{Topic: "odd", Key: []byte(markup), Value: value, Headers: []kgo.RecordHeader{{Key: markup}}})
	}

	page := v.get("/topics/odd/messages").ok(markup, `"<b>" : [ 12345678901234567890.0 , {} ]`, "binary ff 00 3c 75 3e", "of which the start is shown", "empty", "null")
	if page.lacks("<img src=x", "<b>", "<u>", "\uFFFD"); len(page.body) > 64<<10 {
		t.Errorf("the page has %d bytes", len(page.body))
	}
	file := v.get("/api/v1/topics/odd/messages/0/3/value").ok()
	if file.body != huge || file.header.Get("Content-Type") != "application/octet-stream" {
		t.Errorf("the download has %d bytes of %s", len(file.body), file.header.Get("Content-Type"))
	}
	v.get("/api/v1/topics/odd/messages/0/6/value").want(http.StatusNotFound, "no record at offset 6")
	v.get("/topics/odd/messages?key=" + "%22%3E%3Cu%3E").ok("No record matches among the 6").lacks("<u>")
}

func TestProducedRecordIsWhatConsumersGet(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, options())
	b.CreateTopic(topic("orders", 12, 1, "cleanup.policy=compact"))
	v := visit(t, b)
	v.get("/topics/orders/produce").ok()
	v.submit("/topics/orders/produce", "value", "my draft").want(http.StatusBadRequest, "my draft", "key")
	v.submit("/topics/orders/produce", "key", "foobar", "value", "a\r\nb", "headers", "trace=7").ok("The record was written", "foobar")
	// Java's producer puts this key into partition 6 of 12.
	v.post("/api/v1/topics/orders/produce", `{"key":"foobar","value":null}`).ok(`{"partition":6,"offset":1}`)

	v.kafka.AddConsumeTopics("orders")
	var got []*kgo.Record
	for len(got) < 2 {
		got = append(got, v.kafka.PollFetches(t.Context()).Records()...)
	}
	if string(got[0].Value) != "a\nb" || string(got[0].Headers[0].Value) != "7" || got[1].Value != nil {
		t.Errorf("consumed %+v and %+v", got[0], got[1])
	}
}

func TestTailShowsWhatIsNewOnce(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, options())
	b.CreateTopic(topic("live", 2, 1))
	v := visit(t, b)
	record := func(partition int32, value string) *kgo.Record {
		return &kgo.Record{Topic: "live", Partition: partition, Value: []byte(value)}
	}
	v.produce(record(0, "old"))
	resp, err := http.DefaultClient.Do(v.request(http.MethodGet, "/api/v1/topics/live/tail?limit=2", "", ""))
	check(t, err)
	defer resp.Body.Close()
	lines := bufio.NewScanner(resp.Body)
	want := func(want string) {
		t.Helper()
		var event struct {
			Messages []browse.Message
			Skipped  bool
			Error    string
		}
		for lines.Scan() && lines.Text() == "" {
			continue
		}
		check(t, json.Unmarshal([]byte(strings.TrimPrefix(lines.Text(), "data: ")), &event))
		got := fmt.Sprint(event.Skipped, event.Error)
		for _, m := range event.Messages {
			got += " " + m.Value.Data
		}
		if got != want {
			t.Fatalf("the event is %q, and not %q", got, want)
		}
	}
	want("false old")
	v.produce(record(1, "new"))
	want("false new")
	v.produce(record(0, "a"), record(0, "b"), record(0, "c"))
	want("true c b")
}

func TestCommittedOnlyHidesAbortedAndOpenTransactions(t *testing.T) {
	t.Parallel()
	o := options(transactions.Module)
	o.Settings["transaction.state.log.num.partitions"] = "1"
	b := brokertest.Start(t, o)
	b.CreateTopic(topic("money", 1, 1))
	v := visit(t, b)
	producer, err := kgo.NewClient(kgo.SeedBrokers(b.Addr()), kgo.TransactionalID("teller"), kgo.DefaultProduceTopic("money"))
	check(t, err)
	defer producer.Close()
	for _, value := range []string{"kept1", "aborted1", "kept2", "aborted2", "aborted3", "kept3", "open"} {
		check(t, producer.BeginTransaction())
		check(t, producer.ProduceSync(t.Context(), kgo.StringRecord(value)).FirstErr())
		if value != "open" {
			check(t, producer.EndTransaction(t.Context(), kgo.TransactionEndTry(strings.HasPrefix(value, "kept"))))
		}
	}
	for query, want := range map[string]string{
		"from=oldest":                        "[kept1 aborted1 kept2 aborted2 aborted3 kept3 open]",
		"from=oldest&committed=true":         "[kept1 kept2 kept3]",
		"from=newest&committed=true&limit=1": "[kept3 kept2 kept1]",
	} {
		if got := fmt.Sprint(v.readAll("/topics/money/messages?" + query)); got != want {
			t.Errorf("%s gives %s", query, got)
		}
	}
}

func TestPageStopsAtItsBoundAndGoesOn(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, options())
	b.CreateTopic(topic("zeros", 1, 1))
	v := visit(t, b)
	producer, err := kgo.NewClient(kgo.SeedBrokers(b.Addr()), kgo.DefaultProduceTopic("zeros"), kgo.ProducerBatchCompression(kgo.ZstdCompression()))
	check(t, err)
	defer producer.Close()
	zeros := make([]byte, 900<<10)
	for range 310 {
		producer.Produce(t.Context(), &kgo.Record{Value: zeros}, nil)
	}
	check(t, producer.ProduceSync(t.Context(), kgo.KeyStringRecord("needle", "found")).FirstErr())

	const search = "/topics/zeros/messages?from=oldest&key=needle"
	page := fetch[browse.Page](v, search)
	if !page.Cut || len(page.Messages) > 0 || page.ScannedRecords > 300 {
		t.Fatalf("the first page is %+v", page)
	}
	for page.Next != "" {
		page = fetch[browse.Page](v, search+"&cursor="+page.Next)
	}
	if len(page.Messages) != 1 || page.Messages[0].Offset != 310 {
		t.Errorf("the last page is %+v", page)
	}
}
