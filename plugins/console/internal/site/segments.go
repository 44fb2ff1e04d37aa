package site

import (
	"cmp"
	"fmt"
	"math"
	"net/http"
	"slices"
	"time"

	"github.com/klamm/klamm/internal/cleaning/facts"
	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/plugins/admin/web"
	"github.com/klamm/klamm/plugins/console/internal/client"
	"github.com/klamm/klamm/plugins/internal/cleanup/report"
	"github.com/klamm/klamm/plugins/kafka/api"
)

const (
	explainRoute = "GET /api/v1/topics/{topic}/cleanup"
	// surveyedPartitions is the size of topic up to which the page looks at every partition unasked.
	surveyedPartitions = 500
	// previewWait bounds how long a preview waits for the replicas' dry runs.
	previewWait = 20 * time.Second
)

func (s *site) addSegments() {
	addHTMLPage(s, place{"/topics/{topic}/segments", api.Topic(kernel.DescribeConfigs)},
		page[segmentsView]{look{"segments", "Segments", "topics"}, loadSegments})
}

type segmentsView struct {
	Policies []string
	// Findings and Erasure are those of the whole topic, if that was Surveyed.
	Surveyed          bool
	Findings          []report.Finding
	Erasure           *report.Erasure
	Index, Partitions int
	Replicas          []report.Replica
	// Replica is the one that is drawn.
	Replica  report.Replica
	Picture  picture
	Segments listing[block]
}

var segmentColumns = columns[block]{
	text:  func(s block) string { return s.Label + " " + s.Text },
	usual: "base",
	sorts: map[string]func(a, b block) int{
		"base":  by(func(s block) int64 { return s.Base }),
		"bytes": by(func(s block) int64 { return s.Bytes }),
		"code":  by(func(s block) int { return slices.Index(report.Codes, s.Code) }),
	},
}

func cleanupPath(topic string) string { return apiPrefix + "/topics/" + topic + "/cleanup" }

// explain returns one partition's replicas with their segments, the leader first.
func explain(r *request, topic string, partition int32) (e report.Explanation, replicas []report.Replica, err error) {
	if err := r.Do(http.MethodGet, link(cleanupPath(topic), "partition", fmt.Sprint(partition)), nil, &e); err != nil {
		return e, nil, err
	}
	if len(e.Partitions) != 1 || len(e.Partitions[0].Replicas) == 0 {
		return e, nil, web.Errorf(http.StatusServiceUnavailable, "no replica of partition %d is known", partition)
	}
	return e, e.Partitions[0].Replicas, nil
}

func loadSegments(r *request) (v segmentsView, err error) {
	if !r.site.router.Has(explainRoute) {
		return v, web.Errorf(http.StatusNotFound, "this build lacks the module inspect, which explains segments")
	}
	t, err := r.topic()
	if err != nil {
		return v, err
	}
	p, err := t.Partition(int32(r.form.number("partition", 0, 0, math.MaxInt32)))
	if err != nil {
		return v, err
	}
	var one, whole report.Explanation
	var failed error
	v.Surveyed = len(t.Partitions) <= surveyedPartitions || r.form.flag("survey")
	together(
		func() { one, v.Replicas, err = explain(r, t.Name, p.Index) },
		func() {
			if v.Surveyed {
				failed = r.Do(http.MethodGet, cleanupPath(t.Name), nil, &whole)
			}
		},
	)
	if err = cmp.Or(err, failed); err != nil {
		return v, err
	}
	v.Policies, v.Findings, v.Erasure, v.Index, v.Partitions = one.Policies, whole.Summary, whole.Erasure, int(p.Index), len(t.Partitions)
	broker := int32(r.form.number("broker", -1, 0, math.MaxInt32))
	v.Replica = v.Replicas[max(slices.IndexFunc(v.Replicas, func(c report.Replica) bool { return c.Broker == broker }), 0)]
	v.Picture = newPicture(v.Replica)
	v.Segments = segmentColumns.list(r, slices.Clone(v.Picture.Blocks))
	return v, r.form.err
}

// A cleanupPreview is what cleanup would remove right after a change. Unless it is Done, the figures are too low.
type cleanupPreview struct {
	report.Job
	Error string `json:"error,omitempty"`
	// Worst is the replica that would lose the most, and Picture shows it.
	Worst   report.Result `json:"-"`
	Picture *picture      `json:"-"`
}

func previewCleanup(r *request, topic string, edit client.Edit) *cleanupPreview {
	p, deadline := &cleanupPreview{}, time.Now().Add(previewWait)
	err := r.Do(http.MethodPost, cleanupPath(topic)+"/preview", report.JobRequest{Set: edit.Set, Delete: edit.Unset}, &p.Job)
	for err == nil && !p.Done && time.Now().Before(deadline) {
		id := p.ID
		p.Job = report.Job{}
		err = r.Do(http.MethodGet, cleanupPath(topic)+"/jobs/"+id, nil, &p.Job)
	}
	if err != nil {
		p.Error = err.Error()
		return p
	}
	var most int64
	for _, result := range p.Replicas {
		var removed facts.Amount
		for _, pass := range result.Passes {
			removed.Add(pass.Amount)
		}
		if p.Error = cmp.Or(p.Error, result.Error); removed.Records > most {
			most, p.Worst = removed.Records, result
		}
	}
	if most == 0 {
		return p
	}
	_, replicas, _ := explain(r, topic, p.Worst.Partition) // The figures stand without the picture.
	if i := slices.IndexFunc(replicas, func(c report.Replica) bool { return c.Broker == p.Worst.Broker }); i >= 0 {
		p.Picture = new(newOutlook(replicas[i], p.Worst.Passes))
	}
	return p
}
