package site

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/plugins/console/internal/client"
)

// A resetPlan is what a preview shows and a reset takes, so that a reset commits exactly what was seen.
type resetPlan struct {
	Moves []client.Move `json:"moves"`
}

type resetView struct {
	resetPlan
	Group  client.Group `json:"-"`
	Topics []string     `json:"-"`
}

// shownMoves bounds the rows of a preview's table.
const shownMoves = 200

func (p resetPlan) Plan() resetPlan      { return p }
func (p resetPlan) Shown() []client.Move { return p.Moves[:min(len(p.Moves), shownMoves)] }

// A shift counts the records that a group will read again, and those that it will never read.
type shift struct{ Repeated, Skipped int64 }

// Shift adds up the given moves, or all of the plan's.
func (p resetPlan) Shift(moves ...client.Move) (s shift) {
	if len(moves) == 0 {
		moves = p.Moves
	}
	for _, m := range moves {
		if m.From != nil {
			from := min(max(*m.From, m.Start), m.End)
			s.Repeated, s.Skipped = s.Repeated+max(from-m.To, 0), s.Skipped+max(m.To-from, 0)
		}
	}
	return s
}

// loadReset plans nothing until the query says where to.
func loadReset(r *request) (resetView, error) {
	g, err := r.group(kernel.Describe)
	v := resetView{resetPlan{[]client.Move{}}, g, topicsOf(g.Commits)}
	reset := client.Reset{Topic: r.form.text("topic"), To: client.Target(r.form.text("to"))}
	if err != nil || reset.To == "" {
		return v, err
	}
	if partition := r.form.number("partition", -1, 0, math.MaxInt32); partition >= 0 {
		reset.Partition = new(int32(partition))
	}
	switch name := string(reset.To); reset.To {
	case client.ToTime:
		reset.Number = r.form.time(name)
	case client.ToOffset, client.ShiftBy:
		if reset.Number = r.form.number(name, 0, -math.MaxInt64/2, math.MaxInt64/2); r.form.text(name) == "" {
			r.form.refuse("%s needs a number.", name)
		}
	}
	v.Moves, err = r.kafka.PlanReset(r.Context(), g, reset)
	return v, cmp.Or(r.form.err, err)
}

func resetGroup(r *request, plan resetPlan) (resetPlan, error) {
	g, err := r.group(kernel.Read)
	if err != nil {
		return plan, err
	}
	r.Note(fmt.Sprintf("group %q, %d partitions", g.ID, len(plan.Moves)))
	if len(plan.Moves) == 0 || slices.ContainsFunc(plan.Moves, func(m client.Move) bool { return m.To < 0 }) {
		return plan, client.Invalid("moves must list at least one partition, each with an offset of 0 or more.")
	}
	return plan, r.kafka.Commit(r.Context(), g.ID, plan.Moves)
}
