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
	// The partitions in [From, Below) are explained.
	From  int32 `json:"from"`
	Below int32 `json:"below"`
}

type replicasReply struct {
	Replicas map[int32]report.Replica `json:"replicas"`
	// Unerased says of each partition why it may hold a key of the list that EraseDigest stands for. Empty means that it holds none.
	Unerased    map[int32]string `json:"unerased"`
	EraseDigest string           `json:"erase_digest"`
}

func (s *server) localReplicas(ctx context.Context, req replicasRequest) (replicasReply, error) {
	ctx, cancel := context.WithTimeout(ctx, inspectTimeout-time.Second)
	defer cancel()
	reply := replicasReply{map[int32]report.Replica{}, map[int32]string{}, s.eraseList(req.Topic).digest()}
	replicas, running := s.engine().Inspect(ctx, req.Topic), s.engine().Progress(req.Topic)
	image := s.host.Image()
	if t := image.Topic(req.Topic); t == nil || t.ID != req.TopicID {
		return reply, errors.New("it does not know the topic yet")
	}
	if reply.EraseDigest != s.eraseList(req.Topic).digest() {
		reply.EraseDigest = "" // Nobody can tell which list the engine went by.
	}
	for _, r := range replicas {
		index, p := r.Log.ID().Partition, image.Partition(r.Log.ID())
		if p == nil || r.Log.Err() != nil {
			continue
		}
		explained := why.Explain(r, p, req.Below-req.From <= fewPartitions)
		if progress, ok := running[index]; ok {
			explained.Running = &progress
		}
		if req.From <= index && index < req.Below {
			reply.Replicas[index] = explained
		}
		if reply.Unerased[index] = ""; r.Outstanding || r.Err != nil {
			reply.Unerased[index] = why.Unerased(explained.Reasons)
		}
	}
	return reply, nil
}

// A survey is the answers of all the brokers that hold a topic.
type survey map[int32]*api.Answer[replicasReply]

func (s *server) survey(ctx context.Context, t *metadata.Topic, from, below int32) survey {
	ctx, cancel := context.WithTimeout(ctx, inspectTimeout)
	defer cancel()
	return askHolders(ctx, s, t, askReplicas, replicasRequest{t.Name, t.ID, from, below})
}

func (s survey) replica(at report.Place) report.Replica {
	r, answered := s[at.Broker].Reply.Replicas[at.Partition]
	if r.Place = at; !answered {
		r.Reasons = []report.Reason{{Code: report.Unreachable, Text: s.silence(at.Broker)}}
	}
	return r
}

// silence says why a broker's answer lacks a replica.
func (s survey) silence(broker int32) string {
	if err := s[broker].Err; err != nil {
		return err.Error()
	}
	return noLog(broker)
}

func (s *server) explain(c *web.Call) (out report.Explanation, _ error) {
	t, err := s.topic(c)
	if err != nil {
		return out, err
	}
	from, below, err := wantedPartitions(c, t)
	if err != nil {
		return out, err
	}
	list := s.eraseList(t.Name)
	answers := s.survey(c.Context(), t, from, below)
	out = report.Explanation{Topic: t.Name, Now: s.host.Now().UnixMilli(), Policies: list.policies}
	for index := from; index < below; index++ {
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

func wantedPartitions(c *web.Call, t *metadata.Topic) (from, below int32, _ error) {
	query := c.Request.URL.Query()
	if !query.Has("partition") {
		return 0, int32(len(t.Partitions)), nil
	}
	index, err := strconv.ParseUint(query.Get("partition"), 10, 31)
	if err != nil || int(index) >= len(t.Partitions) {
		return 0, 0, web.Errorf(http.StatusNotFound, "topic %s has the partitions 0 to %d, and no %.20q", t.Name, len(t.Partitions)-1, query.Get("partition"))
	}
	return int32(index), int32(index) + 1, nil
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
