package cluster

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm/klamm/internal/human"
	"github.com/klamm/klamm/internal/wake"
	"github.com/klamm/klamm/plugins/cluster/internal/plan"
)

// reminderInterval is how often a batch that makes no progress says what it waits for.
const reminderInterval = 10 * time.Second

// An execution carries out a proposal, one batch at a time. It keeps nothing but what the cluster itself knows,
// so one that is stopped is resumed by planning again.
type execution struct {
	*remote
	progress  io.Writer
	batchSize int
	// rate is the throttle in bytes a second, or 0.
	rate int64

	done, total int
}

func (e *execution) run(ctx context.Context, s *survey, p proposal) error {
	for _, m := range p.Moves {
		if now, _ := s.partition(idOf(m)); !s.live(now.Leader) {
			return fmt.Errorf("%s has no leader to copy from: start one of brokers %s, or elect an unclean leader", idOf(m), list(now.ISR))
		}
	}
	e.total = len(p.Moves)
	for batch := range slices.Chunk(p.Moves, e.batchSize) {
		if err := e.runBatch(ctx, batch); err != nil {
			return fmt.Errorf("stopped after %d of %s, and the same command goes on from here: %w", e.done, human.Count(e.total, "partition"), err)
		}
	}
	for batch := range slices.Chunk(p.Elections, e.batchSize) {
		var stays []plan.Move
		for _, now := range batch {
			stays = append(stays, plan.Move{Topic: now.Topic, Partition: now.Partition, From: now.Replicas, To: now.Replicas})
		}
		if err := e.elect(ctx, stays); err != nil {
			return err
		}
	}
	fmt.Fprintln(e.progress, "Done.")
	return nil
}

// runBatch leaves neither a move nor a throttle behind, however it ends.
func (e *execution) runBatch(ctx context.Context, batch []plan.Move) (err error) {
	s, err := e.look(ctx, topicsOf(batch))
	if err != nil {
		return err
	}
	for _, m := range batch {
		if now, ok := s.partition(idOf(m)); !ok || s.moving[idOf(m)] || !slices.Equal(now.Replicas, m.From) {
			return fmt.Errorf("%s has been deleted or reassigned since the plan was made", idOf(m))
		}
	}

	t := throttle{remote: e.remote}
	defer func() { err = errors.Join(err, t.remove(context.WithoutCancel(ctx))) }()
	if err := t.apply(ctx, s, batch, e.rate); err != nil {
		return err
	}
	// The request is not given up on an interrupt, or it could arrive after the one that cancels it.
	err = e.reassign(context.WithoutCancel(ctx), batch, func(m plan.Move) []int32 { return m.To })
	if err == nil {
		err = e.await(ctx, batch)
	}
	if err != nil {
		// Without their throttle, the moves would otherwise go on at full speed.
		fmt.Fprintln(e.progress, "Cancelling the moves that are under way.")
		return errors.Join(err, e.reassign(context.WithoutCancel(ctx), batch, func(plan.Move) []int32 { return nil }))
	}
	return e.elect(ctx, batch)
}

// reassign gives each partition a target. Nil cancels its move.
func (e *execution) reassign(ctx context.Context, batch []plan.Move, target func(plan.Move) []int32) error {
	ctx, cancel := context.WithTimeout(ctx, e.timeout)
	defer cancel()
	var req kadm.AlterPartitionAssignmentsReq
	for _, m := range batch {
		req.Assign(m.Topic, m.Partition, target(m))
	}
	outcomes, err := e.admin.AlterPartitionAssignments(ctx, req)
	if err != nil {
		return fmt.Errorf("reassign partitions: %w", err)
	}
	for _, o := range outcomes.Sorted() {
		if o.Err != nil && !errors.Is(o.Err, kerr.NoReassignmentInProgress) && !errors.Is(o.Err, kerr.UnknownTopicOrPartition) {
			return fmt.Errorf("reassign %s-%d: %w", o.Topic, o.Partition, explained(o.Err, o.ErrMessage))
		}
	}
	return nil
}

// await returns once every partition is where it should be. It waits for as long as the cluster is at work,
// and outlasts errors, such as those of a new controller, for one timeout.
func (e *execution) await(ctx context.Context, batch []plan.Move) error {
	left, reminded := slices.Clone(batch), time.Now()
	return e.poll(ctx, func() (finished bool, doubt error) {
		s, err := e.look(ctx, topicsOf(left))
		if err != nil {
			return false, err
		}
		before := len(left)
		left = slices.DeleteFunc(left, func(m plan.Move) bool {
			now, exists := s.partition(idOf(m))
			return !exists || !s.moving[idOf(m)] && slices.Equal(now.Replicas, m.To)
		})
		if e.done += before - len(left); len(left) < before {
			fmt.Fprintf(e.progress, "Moved %d of %s.\n", e.done, human.Count(e.total, "partition"))
			reminded = time.Now()
		} else if time.Since(reminded) >= reminderInterval {
			fmt.Fprintf(e.progress, "Waiting for %s, such as %s to brokers %s.\n", human.Count(len(left), "partition"), idOf(left[0]), list(left[0].To))
			reminded = time.Now()
		}
		for _, m := range left {
			if !s.moving[idOf(m)] {
				return false, fmt.Errorf("someone else has cancelled or changed the move of %s", idOf(m))
			}
		}
		return len(left) == 0, nil
	})
}

// elect makes the first replica of each partition its leader. One that is out of sync is reported, and left.
func (e *execution) elect(ctx context.Context, batch []plan.Move) error {
	var lagging []plan.Move
	err := e.poll(ctx, func() (finished bool, doubt error) {
		s, err := e.look(ctx, topicsOf(batch))
		if err != nil {
			return false, err
		}
		var wanted kadm.TopicsSet
		lagging = nil
		for _, m := range batch {
			switch now, exists := s.partition(idOf(m)); {
			case !exists || now.Leader == m.To[0]:
			case slices.Contains(now.ISR, m.To[0]):
				wanted.Add(m.Topic, m.Partition)
				doubt = fmt.Errorf("broker %d has not become the leader of %s", m.To[0], idOf(m))
			default:
				lagging = append(lagging, m)
			}
		}
		if doubt == nil {
			return true, nil
		}
		ctx, cancel := context.WithTimeout(ctx, e.timeout)
		defer cancel()
		_, err = e.admin.ElectLeaders(ctx, kadm.ElectPreferredReplica, wanted) // The next look tells the outcome.
		return false, errors.Join(doubt, err)
	})
	for _, m := range lagging {
		fmt.Fprintf(e.progress, "Broker %d does not lead %s yet, because it is out of sync.\n", m.To[0], idOf(m))
	}
	return err
}

// poll repeats a check until it is finished, or has been in doubt for one timeout without a break.
func (e *execution) poll(ctx context.Context, check func() (finished bool, doubt error)) error {
	var backoff wake.Backoff
	for sure := time.Now(); ; {
		switch finished, doubt := check(); {
		case finished:
			return nil
		case doubt == nil:
			sure = time.Now()
		case time.Since(sure) > e.timeout:
			return doubt
		}
		if !wake.Sleep(ctx, backoff.Next()) {
			return errors.New("interrupted")
		}
	}
}

// topicsOf takes moves in order of topic.
func topicsOf(moves []plan.Move) (topics []string) {
	for _, m := range moves {
		topics = append(topics, m.Topic)
	}
	return slices.Compact(topics)
}
