package reassign

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/internal/clientflags"
	"github.com/klamm/klamm/plugins/tools/internal/tool"
)

// An outcome is what --json prints.
type outcome struct {
	// Rollback is the plan that leads back.
	Rollback         plan             `json:"rollback,omitempty"`
	Started          []tool.Partition `json:"started,omitzero"`
	Cancelled        []tool.Partition `json:"cancelled,omitzero"`
	Partitions       []status         `json:"partitions,omitempty"`
	Folders          []folderMove     `json:"log_dirs,omitempty"`
	ThrottlesCleared bool             `json:"throttles_cleared"`
}

// withPlan runs an action on the plan of the flag. Even if it fails, --json shows what was done.
func (o *options) withPlan(ctx context.Context, s *tool.Session, action func(context.Context, plan, *outcome) error) error {
	p, err := readPlan(s)
	if err != nil {
		return err
	}
	connect := s.Connect
	if o.wait {
		connect = s.Stream
	}
	return connect(ctx, func(ctx context.Context) error {
		var done outcome
		err := action(ctx, p, &done)
		s.Emit(done)
		return err
	})
}

func (o *options) execute(ctx context.Context, s *tool.Session) error {
	return o.withPlan(ctx, s, func(ctx context.Context, p plan, done *outcome) error {
		running, err := s.Moves(ctx)
		if err != nil {
			return err
		}
		if len(running) > 0 && !o.additional {
			return errors.New("cannot execute because there is an existing partition assignment; --list shows it, and --additional starts this plan beside it or changes the throttle")
		}
		if done.Rollback, err = o.check(ctx, s, p, running); err != nil {
			return err
		}
		folders, err := folderMovesToStart(ctx, s, p)
		if err != nil {
			return err
		}
		nameFolders(ctx, s, done.Rollback)
		s.Printf("Current partition replica assignment\n\n%s\n\nSave this to use as the --reassignment-json-file option during rollback\n", done.Rollback)
		s.Doing("starting the moves")
		if err := o.throttle(ctx, s, p, done.Rollback, running, folders); err != nil {
			return err
		}
		if done.Started, err = submit(ctx, s, p); len(done.Started) > 0 {
			s.Printf("Successfully started partition reassignment%s for %s\n", plural(len(done.Started)), tool.Join(done.Started, ","))
		}
		if err == nil {
			err = o.startFolderMoves(ctx, s, folders)
		}
		if err != nil || !o.wait {
			return err
		}
		return o.report(ctx, s, p, done)
	})
}

// check refuses a plan that can't work, and returns where its partitions were before any move.
func (o *options) check(ctx context.Context, s *tool.Session, p plan, running map[tool.Partition]tool.Move) (before plan, err error) {
	c, err := s.Topics(ctx, tool.TopicsOf(tool.Keys(p))...)
	if err != nil {
		return nil, err
	}
	for _, a := range p {
		found, err := c.Find(a.Partition)
		if err != nil {
			return nil, err
		}
		replicas := without(found.Replicas, running[a.Partition].Adding)
		// A broker that is down may keep a replica, but it can't take one.
		if err := c.CheckLive(without(a.Replicas, replicas)...); err != nil {
			return nil, fmt.Errorf("%s: %w", a.Partition, err)
		}
		if o.keepFactor && len(a.Replicas) != len(replicas) {
			return nil, fmt.Errorf("the plan takes %s from %d replicas to %d, which --disallow-replication-factor-change forbids", a.Partition, len(replicas), len(a.Replicas))
		}
		before = append(before, assign(a.Partition, replicas))
	}
	return before, nil
}

func without(brokers, others []int32) []int32 {
	return slices.DeleteFunc(slices.Clone(brokers), func(id int32) bool { return slices.Contains(others, id) })
}

// submit starts moves, or cancels those that have no replicas. It returns the partitions for which that worked.
func submit(ctx context.Context, s *tool.Session, p plan) ([]tool.Partition, error) {
	req := kmsg.NewPtrAlterPartitionAssignmentsRequest()
	req.TimeoutMillis = tool.Millis(ctx)
	for i, a := range p {
		if i == 0 || p[i-1].Topic != a.Topic {
			req.Topics = append(req.Topics, kmsg.AlterPartitionAssignmentsRequestTopic{Topic: a.Topic})
		}
		t := &req.Topics[len(req.Topics)-1]
		t.Partitions = append(t.Partitions, kmsg.AlterPartitionAssignmentsRequestTopicPartition{Partition: a.Number, Replicas: a.Replicas})
	}
	resp, err := req.RequestWith(ctx, s.Client)
	if err == nil {
		err = clientflags.Error(resp.ErrorCode, resp.ErrorMessage)
	}
	if err != nil {
		return nil, err
	}
	accepted := []tool.Partition{}
	for _, t := range resp.Topics {
		for _, r := range t.Partitions {
			key := tool.Partition{Topic: t.Topic, Number: r.Partition}
			if err := clientflags.Error(r.ErrorCode, r.ErrorMessage); err != nil {
				s.Fail(fmt.Errorf("%s: %w", key, err))
			} else {
				accepted = append(accepted, key)
			}
		}
	}
	slices.SortFunc(accepted, tool.Partition.Compare)
	if len(accepted) < len(p) {
		err = fmt.Errorf("the controller refused %d of %d partitions", len(p)-len(accepted), len(p))
	}
	return accepted, err
}

func (o *options) cancel(ctx context.Context, s *tool.Session) error {
	return o.withPlan(ctx, s, func(ctx context.Context, p plan, done *outcome) error {
		running, err := s.Moves(ctx)
		if err != nil {
			return err
		}
		var undo plan
		for _, a := range p {
			if _, ok := running[a.Partition]; ok {
				undo = append(undo, assignment{Partition: a.Partition})
				delete(running, a.Partition)
			}
		}
		if done.Cancelled = []tool.Partition{}; len(undo) == 0 {
			s.Printf("None of the specified partition reassignments are active.\n")
		} else if done.Cancelled, err = submit(ctx, s, undo); err != nil {
			return err
		} else {
			s.Printf("Successfully cancelled partition reassignment%s for: %s\n", plural(len(undo)), tool.Join(done.Cancelled, ","))
		}
		if err := o.cancelFolderMoves(ctx, s, p); err != nil {
			return err
		}
		return o.unthrottle(ctx, s, p, running, done)
	})
}
