package site

import (
	"context"
	"fmt"
	"math"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/kernel/metadata"
	"github.com/klamm/klamm/plugins/console/internal/client"
	"github.com/klamm/klamm/plugins/console/internal/sample"
	"github.com/klamm/klamm/plugins/kafka/api"
)

// settleWait bounds how long a change waits to show on this broker, so that the next page has it.
const settleWait = 5 * time.Second

func (s *site) addTopics() {
	addPage(s, place{path: "/topics"}, page[topicsView]{look{"topics", "Topics", "topics"}, loadTopics})
	addPage(s, place{"/topics/{topic}", api.Topic(kernel.Describe)}, page[topicView]{look{"topic", "Topic", "topics"}, loadTopic})

	create := page[struct{}]{look{"topic-create", "Create a topic", "topics"}, func(*request) (struct{}, error) { return struct{}{}, nil }}
	addHTMLPage(s, place{path: "/new-topic"}, create)
	addAction(s, place{path: "/topics"}, action[client.NewTopic, named]{
		parse: parseNewTopic, do: createTopic, again: create.show,
		then: func(w http.ResponseWriter, r *request, t named) error {
			return redirect(w, r, link("/topics/"+t.Name, noticeField, "topic-created"))
		},
	})

	deletion := place{"/topics/{topic}/delete", api.Topic(kernel.Delete)}
	confirm := page[topicView]{look{"topic-delete", "Delete", "topics"}, loadTopic}
	addHTMLPage(s, deletion, confirm)
	addAction(s, deletion, action[confirmation, named]{
		parse: func(r *request) (confirmation, error) {
			return confirmation{strings.TrimSpace(r.form.text("confirm"))}, nil
		},
		do: deleteTopic, again: confirm.show,
		then: func(w http.ResponseWriter, r *request, _ named) error {
			return redirect(w, r, link("/topics", noticeField, "topic-deleted"))
		},
	})
}

type topicRow struct {
	Name              string `json:"name"`
	Internal          bool   `json:"internal"`
	ReplicationFactor int    `json:"replication_factor"`
	health
	sample.TopicUsage
}

func newTopicRow(t client.Topic, usage map[int32]sample.Usage) topicRow {
	row := topicRow{Name: t.Name, Internal: t.Internal}
	row.add(t.Partitions)
	if len(t.Partitions) > 0 {
		row.ReplicationFactor = len(t.Partitions[0].Replicas)
	}
	for _, u := range usage {
		row.Add(u.Topics[t.Name])
	}
	return row
}

var topicColumns = columns[topicRow]{
	text:  func(t topicRow) string { return t.Name },
	usual: "name",
	sorts: map[string]func(a, b topicRow) int{
		"name": by(func(t topicRow) string {
			if t.Internal {
				return "~" + t.Name // After every name that a topic may have.
			}
			return strings.ToLower(t.Name)
		}),
		"health":             by(func(t topicRow) int64 { return -(int64(t.Offline)<<32 + int64(t.UnderReplicated)) }),
		"partitions":         by(func(t topicRow) int { return t.Partitions }),
		"replication_factor": by(func(t topicRow) int { return t.ReplicationFactor }),
		"records":            by(func(t topicRow) int64 { return t.Records }),
		"bytes":              by(func(t topicRow) int64 { return t.Bytes }),
		"bytes_in":           by(func(t topicRow) float64 { return t.BytesIn }),
		"bytes_out":          by(func(t topicRow) float64 { return t.BytesOut }),
	},
}

type topicsView struct {
	listing[topicRow]
	Warnings []string `json:"warnings,omitempty"`
}

func loadTopics(r *request) (topicsView, error) {
	topics, err := r.kafka.Topics(r.Context())
	if err != nil {
		return topicsView{}, err
	}
	usage, warnings := askUsage(r, sample.Scope{AllTopics: true})
	rows := make([]topicRow, len(topics))
	for i, t := range topics {
		rows[i] = newTopicRow(t, usage)
	}
	v := topicsView{topicColumns.list(r, rows), warnings}
	return v, r.form.err
}

type topicView struct {
	topicRow
	ID            string                `json:"id"`
	PartitionList listing[partitionRow] `json:"partition_list"`
	Throughput    throughput            `json:"throughput"`
	Warnings      []string              `json:"warnings,omitempty"`
}

// A partitionRow has the size of the leader's log. Start and End are -1 if the leader did not answer.
type partitionRow struct {
	client.Partition
	Start int64 `json:"start"`
	End   int64 `json:"end"`
	Bytes int64 `json:"bytes"`
}

// State is what a search for trouble finds.
func (p partitionRow) State() string {
	switch {
	case p.Offline():
		return "offline"
	case p.UnderReplicated():
		return "under-replicated"
	}
	return "healthy"
}

// Records counts offsets, so compacted records and transaction markers are among them.
func (p partitionRow) Records() int64 { return max(p.End-p.Start, 0) }

var partitionColumns = columns[partitionRow]{
	text:  func(p partitionRow) string { return fmt.Sprint(p.Index, " ", p.State()) },
	usual: "partition",
	sorts: map[string]func(a, b partitionRow) int{
		"partition": by(func(p partitionRow) int32 { return p.Index }),
		"leader":    by(func(p partitionRow) int32 { return p.Leader }),
		"health": by(func(p partitionRow) int {
			return slices.Index([]string{"offline", "under-replicated", "healthy"}, p.State())
		}),
		"end":     by(func(p partitionRow) int64 { return p.End }),
		"records": by(partitionRow.Records),
		"bytes":   by(func(p partitionRow) int64 { return p.Bytes }),
	},
}

func loadTopic(r *request) (topicView, error) {
	t, err := r.topic()
	if err != nil {
		return topicView{}, err
	}
	var starts, ends map[int32]client.Found
	var usage map[int32]sample.Usage
	v, window := topicView{ID: t.ID.String()}, r.form.window()
	together(
		func() { starts, ends = r.kafka.Ranges(r.Context(), t.Name, t.Partitions, client.Start, false) },
		func() { usage, v.Warnings = askUsage(r, sample.Scope{Topic: t.Name}) },
		func() {
			v.Throughput.Throughput = r.site.samples.Throughput(r.Context(), metadata.NoBroker, t.Name, window)
		},
	)
	rows := make([]partitionRow, len(t.Partitions))
	for i, p := range t.Partitions {
		rows[i] = partitionRow{p, starts[p.Index].Offset, ends[p.Index].Offset, usage[p.Leader].LogBytes[p.Index]}
		if rows[i].Start < 0 || rows[i].End < 0 {
			rows[i].Start, rows[i].End = -1, -1
		}
	}
	v.topicRow, v.PartitionList = newTopicRow(t, usage), partitionColumns.list(r, rows)
	return v, r.form.err
}

// named is the answer of an action on a topic or a group.
type named struct {
	Name string `json:"name"`
}

// A confirmation repeats the name of what is to be deleted.
type confirmation struct {
	Confirm string `json:"confirm"`
}

func parseNewTopic(r *request) (client.NewTopic, error) {
	t := client.NewTopic{
		Name: strings.TrimSpace(r.form.text("name")), Config: r.form.settings("config"),
		Partitions:        int32(r.form.number("partitions", 0, 1, math.MaxInt32)),
		ReplicationFactor: int16(r.form.number("replication_factor", 0, 1, math.MaxInt16)),
	}
	return t, r.form.err
}

func createTopic(r *request, t client.NewTopic) (named, error) {
	r.Note(t.Name)
	if err := r.kafka.CreateTopic(r.Context(), t); err != nil {
		return named{}, err
	}
	r.settle(func(image *metadata.Image) bool { return image.Topic(t.Name) != nil })
	return named{t.Name}, nil
}

func deleteTopic(r *request, c confirmation) (named, error) {
	name := r.Request.PathValue("topic")
	if c.Confirm != name {
		return named{}, client.Invalid("Nothing was deleted. To confirm, give the topic's name exactly.")
	}
	if err := r.kafka.DeleteTopic(r.Context(), name); err != nil {
		return named{}, err
	}
	r.settle(func(image *metadata.Image) bool { return image.Topic(name) == nil })
	return named{name}, nil
}

func (r *request) settle(done func(*metadata.Image) bool) {
	ctx, cancel := context.WithTimeout(r.Context(), settleWait)
	defer cancel()
	_ = r.site.host.AwaitImage(ctx, done) // The change is made, whether or not it shows yet.
}
