package groups

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/internal/clientflags"
	"github.com/klamm/klamm/internal/human"
	"github.com/klamm/klamm/plugins/tools/internal/tool"
)

// refusal says what to do about the errors that come without a message.
func refusal(code int16) error {
	switch err := clientflags.Error(code, nil); {
	case errors.Is(err, kerr.NonEmptyGroup), errors.Is(err, kerr.GroupSubscribedToTopic):
		return clientflags.Error(code, new("the group has active members; stop its consumers first"))
	case errors.Is(err, kerr.GroupIDNotFound):
		return clientflags.Error(code, new("the group does not exist"))
	default:
		return err
	}
}

func (o *options) delete(ctx context.Context, s *tool.Session) error {
	type outcome struct {
		Group string `json:"group"`
		Error string `json:"error,omitempty"`
	}
	return o.change(ctx, s, func(ctx context.Context) error {
		names, err := o.named(ctx, s)
		if err != nil {
			return err
		}
		outcomes := []outcome{}
		for chunk := range slices.Chunk(names, groupsPerRequest) {
			s.Doing("%d of %d groups deleted", len(outcomes), len(names))
			failures := deleteGroups(ctx, s, chunk)
			for _, name := range chunk {
				outcomes = append(outcomes, outcome{name, tool.Message(failures[name])})
			}
		}
		s.Emit(outcomes)
		var deleted, refused []string
		for _, g := range outcomes {
			if name := "'" + human.Text(g.Group) + "'"; g.Error == "" {
				deleted = append(deleted, name)
			} else {
				refused = append(refused, "* Group "+name+" could not be deleted due to: "+human.Text(g.Error))
			}
		}
		if len(refused) == 0 {
			s.Printf("Deletion of requested consumer groups (%s) was successful.\n", strings.Join(deleted, ", "))
			return nil
		}
		s.Printf("\nError: Deletion of some consumer groups failed:\n%s\n", strings.Join(refused, "\n"))
		if len(deleted) > 0 {
			s.Printf("\nThese consumer groups were deleted successfully: %s\n", strings.Join(deleted, ", "))
		}
		return fmt.Errorf("%s could not be deleted", human.Count(len(refused), "group"))
	})
}

func deleteGroups(ctx context.Context, s *tool.Session, names []string) map[string]error {
	outcomes := map[string]error{}
	var failure error
	for _, shard := range askCoordinators(ctx, s, &kmsg.DeleteGroupsRequest{Groups: names}) {
		resp, err := answer[*kmsg.DeleteGroupsResponse](shard)
		if failure = cmp.Or(failure, err); err == nil {
			for _, g := range resp.Groups {
				outcomes[g.Group] = refusal(g.ErrorCode)
			}
		}
	}
	for _, name := range names {
		if _, answered := outcomes[name]; !answered {
			outcomes[name] = cmp.Or(failure, tool.ErrNoAnswer)
		}
	}
	return outcomes
}

func (o *options) deleteOffsets(ctx context.Context, s *tool.Session) error {
	if len(o.groups) > 1 {
		return errors.New("--delete-offsets takes one --group")
	}
	return o.change(ctx, s, func(ctx context.Context) error {
		partitions, err := o.partitions(ctx, s)
		if err != nil {
			return err
		}
		req := &kmsg.OffsetDeleteRequest{Group: o.groups[0]}
		for topic, numbers := range tool.ByTopic(partitions) {
			t := kmsg.OffsetDeleteRequestTopic{Topic: topic}
			for _, n := range numbers {
				t.Partitions = append(t.Partitions, kmsg.OffsetDeleteRequestTopicPartition{Partition: n})
			}
			req.Topics = append(req.Topics, t)
		}
		resp, err := req.RequestWith(ctx, s.Client)
		if err == nil {
			err = refusal(resp.ErrorCode)
		}
		if err != nil {
			return fmt.Errorf("group %q: %w", req.Group, err)
		}
		return reportDeletions(s, req.Group, resp)
	})
}

func reportDeletions(s *tool.Session, name string, resp *kmsg.OffsetDeleteResponse) error {
	type outcome struct {
		tool.Partition
		Error string `json:"error,omitempty"`
	}
	failures := map[tool.Partition]error{}
	for _, t := range resp.Topics {
		for _, p := range t.Partitions {
			failures[tool.Partition{Topic: t.Topic, Number: p.Partition}] = refusal(p.ErrorCode)
		}
	}
	outcomes, failed := []outcome{}, 0
	t := table{columns: []column{fitted("TOPIC"), fixed("PARTITION", 10), fixed("STATUS", 15)}}
	for _, p := range tool.Sorted(failures) {
		status := "Successful"
		if failures[p] != nil {
			status = "Error: " + failures[p].Error()
			failed++
		}
		t.add(p.Topic, p.Number, status)
		outcomes = append(outcomes, outcome{p, tool.Message(failures[p])})
	}
	if failed == 0 {
		s.Printf("Request succeeded for deleting offsets from group %s.\n\n", human.Text(name))
	} else {
		s.Printf("\nError: Encountered some partition-level error, see the follow-up details.\n\n")
		s.Fail(fmt.Errorf("the offsets of %s could not be deleted", human.Count(failed, "partition")))
	}
	t.print(s)
	s.Emit(outcomes)
	return nil
}

// partitions returns those that --topic names. All of them exist.
func (o *options) partitions(ctx context.Context, s *tool.Session) (partitions []tool.Partition, err error) {
	var topics []string
	for _, word := range o.topics {
		topic, _, _ := strings.Cut(word, ":")
		topics = append(topics, topic)
	}
	c, err := s.Topics(ctx, topics...)
	if err != nil {
		return nil, err
	}
	for _, word := range o.topics {
		topic, list, some := strings.Cut(word, ":")
		chosen, err := c.Partitions(topic)
		if err != nil {
			return nil, err
		}
		if some {
			numbers, err := tool.Numbers("topic", list)
			if err != nil || len(numbers) == 0 {
				return nil, cmp.Or(err, fmt.Errorf("--topic %q has no partition after its colon", word))
			}
			chosen = appendPartitions(nil, topic, numbers)
		}
		for _, p := range chosen {
			if _, err := c.Find(p); err != nil {
				return nil, err
			}
		}
		partitions = append(partitions, chosen...)
	}
	slices.SortFunc(partitions, tool.Partition.Compare)
	return slices.Compact(partitions), nil
}
