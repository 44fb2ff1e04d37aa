package inspect

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"time"

	"github.com/klamm/klamm/internal/cleaning/facts"
	"github.com/klamm/klamm/kernel/config"
	"github.com/klamm/klamm/kernel/metadata"
	"github.com/klamm/klamm/plugins/admin/web"
	"github.com/klamm/klamm/plugins/inspect/internal/jobs"
	"github.com/klamm/klamm/plugins/internal/cleanup/report"
	"github.com/klamm/klamm/plugins/kafka/api"
)

const jobCallTimeout = 15 * time.Second

// askJob asks how a broker's part of a job stands, and may start it first.
const askJob = api.Question[jobRequest, jobs.State]("inspect.job")

type jobRequest struct {
	ID    string `json:"id"`
	Topic string `json:"topic"`
	Start bool   `json:"start"`
	Roll  bool   `json:"roll"`
	// Config is all that the topic would have of its own. It is nil for a run.
	Config map[string]string `json:"config"`
}

func (s *server) localJob(ctx context.Context, req jobRequest) (_ jobs.State, err error) {
	if req.Start {
		order := facts.Order{Topic: req.Topic, Roll: req.Roll}
		if req.Config != nil {
			if order.Pretend, err = s.host.Config().Current().Preview(entity(req.Topic), req.Config); err != nil {
				return jobs.State{}, err
			}
		}
		s.jobs.Start(s.engine(), req.ID, order)
	}
	return s.jobs.Poll(ctx, s.engine(), req.ID, req.Topic), nil
}

func (s *server) preview(c *web.Call) (report.Job, error) {
	var req report.JobRequest
	t, err := s.topic(c)
	if err = cmp.Or(err, c.Decode(&req)); err != nil {
		return report.Job{}, err
	}
	start := jobRequest{ID: rand.Text(), Topic: t.Name, Start: true, Roll: req.Roll, Config: map[string]string{}}
	var warnings []string
	change := config.Change{
		Entity: entity(t.Name), Principal: c.Principal, ValidateOnly: true,
		Warn:     func(warning string) { warnings = append(warnings, warning) },
		Reviewed: func(config map[string]string) { maps.Copy(start.Config, config) },
	}
	for _, key := range slices.Sorted(maps.Keys(req.Set)) {
		change.Edits = append(change.Edits, config.Edit{Op: config.Set, Key: key, Value: req.Set[key]})
	}
	for _, key := range req.Delete {
		change.Edits = append(change.Edits, config.Edit{Op: config.Delete, Key: key})
	}
	if err := s.host.Config().Alter(c.Context(), change); err != nil {
		return report.Job{}, err
	}
	job, _ := s.gather(c.Context(), t, start)
	job.Warnings = warnings
	return job, nil
}

func (s *server) run(c *web.Call) (report.Job, error) {
	var req report.JobRequest
	t, err := s.topic(c)
	if err = cmp.Or(err, c.Decode(&req)); err != nil {
		return report.Job{}, err
	}
	if len(req.Set)+len(req.Delete) > 0 {
		return report.Job{}, web.Errorf(http.StatusBadRequest, "a run goes by the topic's config: change that first, or ask for a preview")
	}
	job, _ := s.gather(c.Context(), t, jobRequest{ID: rand.Text(), Topic: t.Name, Start: true, Roll: req.Roll})
	return job, nil
}

func (s *server) job(c *web.Call) (report.Job, error) {
	t, err := s.topic(c)
	if err != nil {
		return report.Job{}, err
	}
	job, known := s.gather(c.Context(), t, jobRequest{ID: c.Request.PathValue("id"), Topic: t.Name})
	if !known {
		return report.Job{}, web.Errorf(http.StatusNotFound, "no broker that answers knows the job %.40q of topic %s: start it again", job.ID, t.Name)
	}
	return job, nil
}

// gather asks all the topic's brokers about a job, and reports whether any knows it.
func (s *server) gather(ctx context.Context, t *metadata.Topic, req jobRequest) (job report.Job, known bool) {
	ctx, cancel := context.WithTimeout(ctx, jobCallTimeout)
	defer cancel()
	answers := askHolders(ctx, s, t, askJob, req)
	job = report.Job{ID: req.ID, Topic: t.Name, Preview: req.Config != nil}
	for _, a := range answers {
		known, job.Preview = known || a.Reply.Known, job.Preview || a.Reply.Preview
	}
	for index := range t.Partitions {
		counted := false
		for _, at := range places(t, int32(index)) {
			r := result(answers[at.Broker], at)
			if job.Replicas = append(job.Replicas, r); r.Done {
				job.Finished++
			}
			if r.Error != "" {
				job.Failed++
			}
			for _, pass := range r.Passes {
				if job.DiskBytes += pass.Bytes; !counted && r.Error == "" {
					job.Removed.Add(pass.Amount)
				}
			}
			counted = counted || r.Error == ""
		}
	}
	job.Done = job.Finished == len(job.Replicas)
	return job, known
}

func result(a *api.Answer[jobs.State], at report.Place) report.Result {
	r := a.Reply.Results[at.Partition]
	switch r.Place = at; {
	case a.Err != nil:
		r.Done, r.Error = true, a.Err.Error()
	case !a.Reply.Known:
		r.Done, r.Error = true, fmt.Sprintf("broker %d does not know the job: it missed the start, or has restarted", at.Broker)
	case a.Reply.Done && !r.Done:
		r.Done, r.Error = true, cmp.Or(a.Reply.Error, noLog(at.Broker))
	}
	return r
}
