package reassign

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/klamm/klamm/internal/human"
	"github.com/klamm/klamm/internal/wake"
	"github.com/klamm/klamm/plugins/tools/internal/tool"
)

const (
	// metadataLag is how long a broker may go on showing the old replicas after the controller has finished a move.
	metadataLag  = time.Second
	longestPause = time.Second
)

// A state is how far a move is.
type state string

const (
	completed  state = "completed"
	inProgress state = "in_progress"
	// elsewhere is that of a replica that isn't where the plan has it, nor on its way.
	elsewhere state = "elsewhere"
)

type status struct {
	tool.Partition
	State    state   `json:"state"`
	Replicas []int32 `json:"replicas"`
	Target   []int32 `json:"target"`
}

// A survey is a plan's standing at about one moment.
type survey struct {
	running    map[tool.Partition]tool.Move
	partitions []status
	folders    []folderMove
	count      map[state]int
}

func takeSurvey(ctx context.Context, s *tool.Session, p plan) (v survey, err error) {
	if v.running, err = s.Moves(ctx); err != nil {
		return v, err
	}
	c, err := s.Topics(ctx, tool.TopicsOf(tool.Keys(p))...)
	if err != nil {
		return v, err
	}
	v.count = map[state]int{}
	for _, a := range p {
		found, err := c.Find(a.Partition)
		if err != nil && !errors.Is(err, tool.ErrMissing) {
			return v, err
		}
		st := status{a.Partition, elsewhere, tool.List(found.Replicas), a.Replicas}
		if _, moving := v.running[a.Partition]; moving {
			st.State = inProgress
		} else if slices.Equal(found.Replicas, a.Replicas) {
			st.State = completed
		}
		v.partitions = append(v.partitions, st)
		v.count[st.State]++
	}
	v.folders, err = folderMoves(ctx, s, p)
	for _, m := range v.folders {
		if _, moving := v.running[m.Partition]; moving && m.State == elsewhere {
			m.State = inProgress
		}
		v.count[m.State]++
	}
	return v, err
}

func (o *options) verify(ctx context.Context, s *tool.Session) error {
	return o.withPlan(ctx, s, func(ctx context.Context, p plan, done *outcome) error { return o.report(ctx, s, p, done) })
}

// settle returns a survey that is worth reporting: with --wait, one in which nothing moves.
func (o *options) settle(ctx context.Context, s *tool.Session, p plan) (survey, error) {
	for moved, pause := time.Now(), 5*time.Millisecond; ; pause = min(2*pause, longestPause) {
		v, err := takeSurvey(ctx, s, p)
		switch {
		case err != nil:
			return v, err
		case o.wait && v.count[inProgress] > 0:
			moved = time.Now()
			s.Doing("%d of %d moves done%s", v.count[completed], len(v.partitions)+len(v.folders), copied(ctx, s, p, v.running))
		case v.count[elsewhere] == 0 || time.Since(moved) > metadataLag:
			return v, nil
		}
		if !wake.Sleep(ctx, pause) {
			return v, fmt.Errorf("%w; the moves go on, and --verify removes their throttle afterwards", ctx.Err())
		}
	}
}

// copied compares the sizes of the new replicas with those of the largest. It is only for show, so it skips a broker that fails.
func copied(ctx context.Context, s *tool.Session, p plan, running map[tool.Partition]tool.Move) string {
	d := newDisks(s)
	var have, need int64
	for _, a := range p {
		var largest int64
		for _, id := range running[a.Partition].Replicas {
			r, _ := d.find(ctx, id, a.Partition)
			if largest = max(largest, r.size); slices.Contains(running[a.Partition].Adding, id) {
				have += r.size
			}
		}
		need += largest * int64(len(running[a.Partition].Adding))
	}
	if need == 0 {
		return ""
	}
	return fmt.Sprintf("; %s of %s copied", human.Size(have), human.Size(need))
}

func (o *options) report(ctx context.Context, s *tool.Session, p plan, done *outcome) error {
	v, err := o.settle(ctx, s, p)
	if err != nil {
		return err
	}
	done.Partitions, done.Folders = v.partitions, v.folders
	s.Printf("Status of partition reassignment:\n")
	for _, st := range v.partitions {
		switch st.State {
		case completed:
			s.Printf("Reassignment of partition %s is completed.\n", st.Partition)
		case inProgress:
			s.Printf("Reassignment of partition %s is still in progress.\n", st.Partition)
		case elsewhere:
			s.Printf("There is no active reassignment of partition %s, but replica set is %s rather than %s.\n", st.Partition, tool.Join(st.Replicas, ","), tool.Join(st.Target, ","))
		}
	}
	for _, m := range v.folders {
		s.Printf("%s\n", m.describe())
	}
	if len(v.folders) == 0 {
		s.Printf("\n")
	}
	if v.count[elsewhere] > 0 {
		s.Fail(fmt.Errorf("%s of the plan neither happened nor is running; --execute starts the plan", human.Count(v.count[elsewhere], "move")))
	}
	if v.count[inProgress] > 0 {
		return nil
	}
	return o.unthrottle(ctx, s, p, v.running, done)
}
