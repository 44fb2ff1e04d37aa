package inspect

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/klamm/klamm/kernel/metadata"
	"github.com/klamm/klamm/plugins/admin/web"
	"github.com/klamm/klamm/plugins/inspect/internal/why"
	"github.com/klamm/klamm/plugins/internal/cleanup/report"
	"github.com/klamm/klamm/plugins/kafka/api"
	"github.com/klamm/klamm/storage"
)

const (
	// A topic with up to fewPartitions is explained segment by segment.
	fewPartitions = 8
	// inspectTimeout leaves a policy the time to miss its deadline.
	inspectTimeout = 25 * time.Second
)

const askReplicas = api.Question[replicasRequest, replicasReply]("inspect.replicas")

type replicasRequest struct {
	Topic   string          `json:"topic"`
	TopicID storage.TopicID `json:"topic_id"`
	// Detail lists the partitions whose segments and earlier passes are wanted.
	Detail []int32 `json:"detail"`
}

type replicasReply struct {
	Replicas map[int32]report.Replica `json:"replicas"`
	// Erased has the partitions that hold none of the keys which EraseDigest stands for.
	Erased      map[int32]bool `json:"erased"`
	EraseDigest string         `json:"erase_digest"`
}

func (s *server) localReplicas(ctx context.Context, req replicasRequest) (replicasReply, error) {
	ctx, cancel := context.WithTimeout(ctx, inspectTimeout-time.Second)
	defer cancel()
	reply := replicasReply{map[int32]report.Replica{}, map[int32]bool{}, s.eraseList(req.Topic).digest()}
	replicas, running := s.engine().Inspect(ctx, req.Topic), s.engine().Progress(req.Topic)
	image := s.host.Image()
	if t := image.Topic(req.Topic); t == nil || t.ID != req.TopicID {
		return reply, errors.New("it does not know the topic yet")
	}
	if reply.EraseDigest != s.eraseList(req.Topic).digest() {
		reply.EraseDigest = "" // Nobody can tell which list the engine went by.
	}
	for _, r := range replicas {
		tp := r.Log.ID()
		if p := image.Partition(tp); p != nil && r.Log.Err() == nil {
			explained := why.Explain(r, p, slices.Contains(req.Detail, tp.Partition))
			if progress, ok := running[tp.Partition]; ok {
				explained.Running = &progress
			}
			reply.Replicas[tp.Partition], reply.Erased[tp.Partition] = explained, !r.Outstanding && r.Err == nil
		}
	}
	return reply, nil
}

// A survey is the answers of all the brokers that hold a topic.
type survey map[int32]*api.Answer[replicasReply]

func (s *server) survey(ctx context.Context, t *metadata.Topic, detail []int32) survey {
	ctx, cancel := context.WithTimeout(ctx, inspectTimeout)
	defer cancel()
	return askHolders(ctx, s, t, askReplicas, replicasRequest{t.Name, t.ID, detail})
}

func (s survey) replica(at report.Place) report.Replica {
	a := s[at.Broker]
	r, ok := a.Reply.Replicas[at.Partition]
	if r.Place = at; a.Err != nil {
		r.Reasons = []report.Reason{{Code: report.Unreachable, Text: a.Err.Error()}}
	} else if !ok {
		r.Reasons = []report.Reason{{Code: report.Unreachable, Text: noLog(at.Broker)}}
	}
	return r
}

func (s *server) explain(c *web.Call) (out report.Explanation, _ error) {
	t, err := s.topic(c)
	if err != nil {
		return out, err
	}
	wanted, err := wantedPartitions(c, t)
	if err != nil {
		return out, err
	}
	var detail []int32
	if len(wanted) <= fewPartitions {
		detail = wanted
	}
	list := s.eraseList(t.Name)
	answers := s.survey(c.Context(), t, detail)
	out = report.Explanation{Topic: t.Name, Now: s.host.Now().UnixMilli(), Policies: list.policies}
	for _, index := range wanted {
		p := report.Partition{Index: index}
		for _, at := range places(t, index) {
			r := answers.replica(at)
			p.Replicas, out.Bytes = append(p.Replicas, r), out.Bytes+r.Bytes
			out.Summary = summarize(out.Summary, r)
		}
		out.Partitions = append(out.Partitions, p)
	}
	slices.SortStableFunc(out.Summary, func(a, b report.Finding) int { return why.Gravity(a.Code) - why.Gravity(b.Code) })
	if erasure := list.progress(t, answers); erasure.State != report.ErasureNone {
		out.Erasure = &erasure
	}
	return out, nil
}

func wantedPartitions(c *web.Call, t *metadata.Topic) (wanted []int32, _ error) {
	query := c.Request.URL.Query()
	if !query.Has("partition") {
		for index := range t.Partitions {
			wanted = append(wanted, int32(index))
		}
		return wanted, nil
	}
	index, err := strconv.ParseUint(query.Get("partition"), 10, 31)
	if err != nil || int(index) >= len(t.Partitions) {
		return nil, web.Errorf(http.StatusNotFound, "topic %s has the partitions 0 to %d, and no %.20q", t.Name, len(t.Partitions)-1, query.Get("partition"))
	}
	return []int32{int32(index)}, nil
}

// summarize adds a replica's reasons. It has each code once, unless the first replica with that code has it more often.
func summarize(findings []report.Finding, r report.Replica) []report.Finding {
	known := len(findings)
	for _, reason := range r.Reasons {
		same := slices.IndexFunc(findings[:known], func(f report.Finding) bool { return f.Code == reason.Code })
		if same < 0 {
			findings = append(findings, report.Finding{Reason: reason, Partition: r.Partition, Broker: r.Broker, Partitions: []int32{r.Partition}})
		} else if f := &findings[same]; f.Partitions[len(f.Partitions)-1] != r.Partition {
			f.Partitions = append(f.Partitions, r.Partition)
		}
	}
	return findings
}
