package site

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"math"
	"net/http"
	"time"

	"github.com/klamm/klamm/internal/wake"
	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/plugins/admin/web"
	"github.com/klamm/klamm/plugins/console/internal/browse"
	"github.com/klamm/klamm/plugins/console/internal/client"
	"github.com/klamm/klamm/plugins/kafka/api"
)

const (
	// maxScans bounds the pages of records that a broker reads at once. Others wait.
	maxScans = 4
	// maxTails bounds the live tails on a broker, tailTime the life of each, and tailPause its rate.
	maxTails  = 16
	tailTime  = 30 * time.Minute
	tailPause = 500 * time.Millisecond
)

func (s *site) addMessages() {
	read := api.Topic(kernel.Read)
	addPage(s, place{"/topics/{topic}/messages", read}, page[messagesView]{look{"messages", "Messages", "topics"}, loadMessages})
	s.add(place{"/topics/{topic}/messages/{partition}/{offset}/{part}", read}.route(http.MethodGet, apiPrefix), download)
	for prefix, encode := range map[string]func(*request, tailEvent) (any, error){"": drawTail, apiPrefix: plainTail} {
		route := place{"/topics/{topic}/tail", read}.route(http.MethodGet, prefix)
		route.Timeout = tailTime
		s.add(route, func(w http.ResponseWriter, r *request) error { return tail(w, r, encode) })
	}

	produce := place{"/topics/{topic}/produce", api.Topic(kernel.Write)}
	compose := page[client.Topic]{look{"produce", "Produce", "topics"}, (*request).topic}
	addHTMLPage(s, produce, compose)
	addAction(s, produce, action[client.NewRecord, client.Produced]{
		parse: parseRecord, do: produceRecord, again: compose.show,
		then: func(w http.ResponseWriter, r *request, p client.Produced) error {
			topic := r.Request.PathValue("topic")
			if !r.Allows(read, topic) {
				return redirect(w, r, link("/topics/"+topic, noticeField, "produced"))
			}
			return redirect(w, r, link("/topics/"+topic+"/messages", noticeField, "produced",
				"from", string(browse.Offset), "partition", fmt.Sprint(p.Partition), "offset", fmt.Sprint(p.Offset)))
		},
	})
}

type messagesView struct {
	browse.Page
	Query      browse.Query `json:"-"`
	Partitions int          `json:"-"`
}

func parseQuery(f *form) (browse.Query, error) {
	q := browse.Query{
		Partition: int32(f.number("partition", browse.AllPartitions, 0, math.MaxInt32)),
		From:      cmp.Or(browse.From(f.text("from")), browse.Newest),
		Key:       f.text("key"), Contains: f.text("contains"), Committed: f.flag("committed"), Cursor: f.text("cursor"),
		Limit: int(f.number("limit", defaultPageSize, 1, browse.MaxLimit)),
	}
	switch q.From {
	case browse.Newest, browse.Oldest:
	case browse.Offset:
		q.At = f.number("offset", 0, 0, math.MaxInt64)
	case browse.Time:
		q.At = f.time("time")
	default:
		f.refuse("from must be newest, oldest, offset or time.")
	}
	return q, f.err
}

// scanning runs a read of the path's topic once it has its turn.
func scanning(r *request, read func(client.Topic) error) error {
	t, err := r.topic()
	if err != nil {
		return err
	}
	if err := r.site.scans.Acquire(r.Context()); err != nil {
		return err
	}
	defer r.site.scans.Release()
	return read(t)
}

func loadMessages(r *request) (v messagesView, err error) {
	if v.Query, err = parseQuery(&r.form); err != nil {
		return v, err
	}
	err = scanning(r, func(t client.Topic) (err error) {
		v.Partitions = len(t.Partitions)
		v.Page, err = browse.Read(r.Context(), r.kafka, t, v.Query)
		return err
	})
	return v, err
}

// download serves a whole key or value, as a file that no browser will interpret.
func download(w http.ResponseWriter, r *request) error {
	path, part := form{values: map[string][]string{}}, r.Request.PathValue("part")
	for _, name := range []string{"partition", "offset"} {
		path.values.Set(name, r.Request.PathValue(name))
	}
	partition, offset := path.number("partition", 0, 0, math.MaxInt32), path.number("offset", 0, 0, math.MaxInt64-1)
	if part != "key" && part != "value" {
		path.refuse("The path must end in key or value.")
	}
	if path.err != nil {
		return path.err
	}
	var content []byte
	err := scanning(r, func(t client.Topic) error {
		record, err := browse.Record(r.Context(), r.kafka, t, int32(partition), offset)
		if content = record.Value; part == "key" {
			content = record.Key
		}
		return err
	})
	if err != nil {
		return err
	}
	w.Header().Set("Content-Type", "application/octet-stream")
	w.Header().Set("Content-Security-Policy", "sandbox")
	w.Header().Set("Content-Disposition", fmt.Sprintf(`attachment; filename="%s-%d-%d.%s"`, r.Request.PathValue("topic"), partition, offset, part))
	_, _ = w.Write(content) // A browser that has gone can't be told so.
	return nil
}

// A tailEvent has the records that are new, the newest first, or the error that ends the tail.
type tailEvent struct {
	Messages []browse.Message `json:"messages"`
	// Skipped says that more came than one event holds.
	Skipped  bool     `json:"skipped"`
	Warnings []string `json:"warnings,omitempty"`
	Error    string   `json:"error,omitempty"`
}

func plainTail(_ *request, e tailEvent) (any, error) { return e, nil }

// drawTail gives the page's script rows that the page's own template has drawn.
func drawTail(r *request, e tailEvent) (any, error) {
	var rows bytes.Buffer
	err := r.site.templates().ExecuteTemplate(&rows, "message-rows", r.site.frame(r.Call, look{}, e))
	return map[string]any{"html": rows.String(), "skipped": e.Skipped, "warnings": e.Warnings, "error": e.Error}, err
}

// tail streams server-sent events. Each look passes Kafka's handlers, so taking a right away ends it.
func tail(w http.ResponseWriter, r *request, encode func(*request, tailEvent) (any, error)) error {
	q, err := parseQuery(&r.form)
	if err != nil {
		return err
	}
	select {
	case r.site.tails <- struct{}{}:
		defer func() { <-r.site.tails }()
	default:
		return web.Errorf(http.StatusTooManyRequests, "this broker serves %d live tails already: close one, or use another broker", maxTails)
	}
	follow, stream := browse.NewTail(q), http.NewResponseController(w)
	for first := true; first || wake.Sleep(r.Context(), tailPause); first = false {
		var e tailEvent
		failed := scanning(r, func(t client.Topic) error {
			page, skipped, err := follow.Look(r.Context(), r.kafka, t)
			e = tailEvent{Messages: page.Messages, Skipped: skipped, Warnings: page.Warnings}
			return err
		})
		switch {
		case failed != nil && first:
			return failed
		case failed != nil:
			e = tailEvent{Error: *api.Message(failed)}
		case !first && len(e.Messages)+len(e.Warnings) == 0:
			continue
		}
		event, err := encode(r, e)
		if err != nil {
			return err
		}
		data, _ := json.Marshal(event) // It is plain data.
		w.Header().Set("Content-Type", "text/event-stream")
		fmt.Fprintf(w, "data: %s\n\n", data)
		if stream.Flush() != nil || e.Error != "" {
			break
		}
	}
	return nil
}

func parseRecord(r *request) (client.NewRecord, error) {
	record := client.NewRecord{Headers: r.form.pairs("headers")}
	if partition := r.form.number("partition", -1, 0, math.MaxInt32); partition >= 0 {
		record.Partition = new(int32(partition))
	}
	if key := r.form.text("key"); key != "" {
		record.Key = &key
	}
	if !r.form.flag("tombstone") {
		record.Value = new(r.form.lines("value"))
	}
	return record, r.form.err
}

func produceRecord(r *request, record client.NewRecord) (client.Produced, error) {
	t, err := r.topic()
	if err != nil {
		return client.Produced{}, err
	}
	return r.kafka.Produce(r.Context(), t, record, r.site.host.Now())
}
