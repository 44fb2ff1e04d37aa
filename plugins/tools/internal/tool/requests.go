package tool

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/internal/clientflags"
	"github.com/klamm/klamm/internal/configwire"
	"github.com/klamm/klamm/internal/wake"
)

// settling is how long a partition that has a leader may go on saying "not now".
const settling = 10 * time.Second

// The times that ask [Session.Offsets] for the ends of a log.
const (
	Latest   = -1
	Earliest = -2
)

// An Offset is a leader's answer about a partition.
type Offset struct {
	Value int64
	Err   error
}

// A Question is one request to the leader of some partitions.
type Question func(context.Context, *kgo.Broker, []Partition) (map[Partition]Offset, error)

// AskLeaders returns an answer for every partition. It follows leaders that move, but unlike the client's own
// routing it doesn't wait for a partition that has none: an operator looks at offsets when things are broken.
func (s *Session) AskLeaders(ctx context.Context, partitions []Partition, ask Question) (map[Partition]Offset, error) {
	answers := map[Partition]Offset{}
	for start, pause := time.Now(), time.Millisecond; len(partitions) > 0; pause = min(2*pause, 250*time.Millisecond) {
		c, err := s.Topics(ctx, TopicsOf(partitions)...)
		if err != nil {
			return nil, err
		}
		byLeader := map[int32][]Partition{}
		for _, p := range partitions {
			found, err := c.Find(p)
			if _, live := c.Racks[found.Leader]; err == nil && !live {
				err = fmt.Errorf("it has no leader; start one of the brokers %s", Join(found.Replicas, ", "))
			}
			if answers[p] = (Offset{Err: err}); err == nil {
				byLeader[found.Leader] = append(byLeader[found.Leader], p)
			}
		}
		partitions = s.askEach(ctx, byLeader, ask, answers)
		if len(partitions) == 0 || time.Since(start) > settling || !wake.Sleep(ctx, pause) {
			break
		}
	}
	return answers, ctx.Err()
}

// askEach fills in answers, and returns the partitions that are worth asking about again.
func (s *Session) askEach(ctx context.Context, byLeader map[int32][]Partition, ask Question, answers map[Partition]Offset) (again []Partition) {
	var mu sync.Mutex
	var requests sync.WaitGroup
	for leader, led := range byLeader {
		requests.Go(func() {
			found, err := ask(ctx, s.Client.Broker(int(leader)), led)
			mu.Lock()
			defer mu.Unlock()
			for _, p := range led {
				answer, ok := found[p]
				if !ok {
					answer.Err = cmp.Or(err, ErrNoAnswer)
				}
				if answers[p] = answer; kerr.IsRetriable(answer.Err) {
					again = append(again, p)
				}
			}
		})
	}
	requests.Wait()
	return again
}

// Offsets looks up a time, or one of the negative numbers that stand for a place in the log. A Value is -1 if there is no such record.
func (s *Session) Offsets(ctx context.Context, partitions []Partition, at int64) (map[Partition]Offset, error) {
	return s.AskLeaders(ctx, partitions, func(ctx context.Context, leader *kgo.Broker, led []Partition) (map[Partition]Offset, error) {
		req := kmsg.NewPtrListOffsetsRequest()
		req.TimeoutMillis = Millis(ctx)
		for topic, numbers := range ByTopic(led) {
			t := kmsg.ListOffsetsRequestTopic{Topic: topic}
			for _, n := range numbers {
				t.Partitions = append(t.Partitions, kmsg.ListOffsetsRequestTopicPartition{Partition: n, CurrentLeaderEpoch: -1, Timestamp: at})
			}
			req.Topics = append(req.Topics, t)
		}
		resp, err := req.RequestWith(ctx, leader)
		if err != nil {
			return nil, err
		}
		found := map[Partition]Offset{}
		for _, t := range resp.Topics {
			for _, p := range t.Partitions {
				found[Partition{t.Topic, p.Partition}] = Offset{p.Offset, clientflags.Error(p.ErrorCode, nil)}
			}
		}
		return found, nil
	})
}

// A Move is a reassignment that is running.
type Move struct {
	Replicas []int32 `json:"replicas"`
	Adding   []int32 `json:"adding"`
	Removing []int32 `json:"removing"`
}

// Moves returns all that are running.
func (s *Session) Moves(ctx context.Context) (map[Partition]Move, error) {
	req := kmsg.NewPtrListPartitionReassignmentsRequest()
	req.TimeoutMillis = Millis(ctx)
	resp, err := req.RequestWith(ctx, s.Client)
	if err == nil {
		err = clientflags.Error(resp.ErrorCode, resp.ErrorMessage)
	}
	if err != nil {
		return nil, fmt.Errorf("list the reassignments: %w", err)
	}
	moves := map[Partition]Move{}
	for _, t := range resp.Topics {
		for _, p := range t.Partitions {
			moves[Partition{t.Topic, p.Partition}] = Move{List(p.Replicas), List(p.AddingReplicas), List(p.RemovingReplicas)}
		}
	}
	return moves, nil
}

// List returns values such that JSON shows none as [], and not as null.
func List[T any](values []T) []T {
	if values == nil {
		return []T{}
	}
	return values
}

// Folders returns a broker's log folders in order, with all their replicas.
func (s *Session) Folders(ctx context.Context, broker int32) ([]kmsg.DescribeLogDirsResponseDir, error) {
	resp, err := kmsg.NewPtrDescribeLogDirsRequest().RequestWith(ctx, s.Client.Broker(int(broker)))
	if err == nil {
		err = clientflags.Error(resp.ErrorCode, nil)
	}
	if err != nil {
		return nil, fmt.Errorf("describe the log folders of broker %d: %w", broker, err)
	}
	slices.SortFunc(resp.Dirs, func(a, b kmsg.DescribeLogDirsResponseDir) int { return cmp.Compare(a.Dir, b.Dir) })
	return resp.Dirs, nil
}

// Edits are keys to set and, with a nil value, to remove.
type Edits map[string]*string

// AlterTopic changes the config of a topic that the session has described.
func (s *Session) AlterTopic(ctx context.Context, topic string, edits Edits) error {
	if err := s.alter(ctx, s.Client.Broker(int(s.controller)), kmsg.ConfigResourceTypeTopic, topic, edits); err != nil {
		return fmt.Errorf("change the config of topic %s: %w", topic, err)
	}
	return nil
}

// AlterBroker changes a broker's config.
func (s *Session) AlterBroker(ctx context.Context, id int32, edits Edits) error {
	if err := s.alter(ctx, s.Client.Broker(int(id)), kmsg.ConfigResourceTypeBroker, strconv.Itoa(int(id)), edits); err != nil {
		return fmt.Errorf("change the config of broker %d: %w", id, err)
	}
	return nil
}

// alter goes to one broker, since the client's own routing would rebuild the request and lose its tagged field.
func (s *Session) alter(ctx context.Context, broker *kgo.Broker, kind kmsg.ConfigResourceType, name string, edits Edits) error {
	r := kmsg.IncrementalAlterConfigsRequestResource{ResourceType: kind, ResourceName: name}
	for _, key := range slices.Sorted(maps.Keys(edits)) {
		edit := kmsg.IncrementalAlterConfigsRequestResourceConfig{Name: key, Value: edits[key]}
		if edit.Value == nil {
			edit.Op = kmsg.IncrementalAlterConfigOpDelete
		}
		r.Configs = append(r.Configs, edit)
	}
	req := &kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{r}}
	configwire.Put(&req.UnknownTags, configwire.Request{})
	resp, err := req.RequestWith(ctx, broker)
	if err != nil {
		return err
	}
	s.Warn(&resp.UnknownTags)
	if len(resp.Resources) == 0 {
		return ErrNoAnswer
	}
	return clientflags.Error(resp.Resources[0].ErrorCode, resp.Resources[0].ErrorMessage)
}
