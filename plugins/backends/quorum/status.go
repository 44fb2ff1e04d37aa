package quorum

import (
	"context"
	"fmt"
	"io"
	"slices"
	"text/tabwriter"

	"github.com/klamm/klamm/internal/human"
	"github.com/klamm/klamm/plugins/backends/quorum/internal/link"
)

// A status is what "klamm quorum status" prints.
type status struct {
	Quorum string `json:"quorum"`
	// Leader is -1 if there is none.
	Leader int32 `json:"leader"`
	// Spare is how many more voters can be lost.
	Spare  int           `json:"spare"`
	Voters []voterStatus `json:"voters"`
}

type voterStatus struct {
	Node    int32  `json:"node"`
	Address string `json:"address"`
	// State is leader, follower, learner, leaderless or down.
	State string `json:"state"`
	// Lag counts the changes that it has yet to apply.
	Lag        uint64 `json:"lag"`
	StoreBytes int64  `json:"store_bytes"`
	Problem    string `json:"problem,omitempty"`
}

// newest returns the answer that knows the members best.
func newest(answers []link.Answer) (best link.Answer) {
	for _, a := range answers {
		if len(a.Members) > 0 && a.Applied >= best.Applied {
			best = a
		}
	}
	return best
}

// askAll returns the answers of the voters that the settings name, and of those that these know.
func (n *node) askAll(ctx context.Context) ([]link.Answer, error) {
	answers := n.Link.Survey(ctx, n.Seeds)
	members := newest(answers).Members
	if len(members) == 0 {
		_, err := led(answers)
		return nil, fmt.Errorf("no voter of a quorum answers: %w", err)
	}
	others := slices.DeleteFunc(link.Addresses(members), func(address string) bool { return slices.Contains(n.Seeds, address) })
	return append(answers, n.Link.Survey(ctx, others)...), nil
}

func (n *node) status(ctx context.Context) (*status, error) {
	answers, err := n.askAll(ctx)
	if err != nil {
		return nil, err
	}
	best := newest(answers)
	s := &status{Quorum: best.Quorum, Leader: -1}
	voting, well := 0, 0
	for _, m := range best.Members {
		var a link.Answer
		if i := slices.IndexFunc(answers, func(a link.Answer) bool { return a.Address == m.Address }); i >= 0 {
			a = answers[i]
		}
		v := voterStatus{Node: m.Node, Address: m.Address, Lag: best.Applied - min(a.Applied, best.Applied), StoreBytes: a.StoreBytes, Problem: a.Absence(m)}
		switch {
		case v.Problem != "":
			v.State, v.Lag = "down", 0
		case m.Learner:
			v.State = "learner"
		case a.Leader == 0:
			v.State = "leaderless"
		case a.Leader == m.ID:
			v.State, s.Leader = "leader", m.Node
			well++
		default:
			v.State = "follower"
			well++
		}
		if !m.Learner {
			voting++
		}
		s.Voters = append(s.Voters, v)
	}
	if s.Spare = well - (voting/2 + 1); s.Spare < 0 || s.Leader < 0 {
		s.Spare, s.Leader = 0, -1
	}
	return s, nil
}

func (s *status) print(out io.Writer) error {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "NODE\tADDRESS\tSTATE\tLAG\tSTORE")
	for _, v := range s.Voters {
		if v.Problem != "" {
			fmt.Fprintf(table, "%d\t%s\t%s\t-\t%s\n", v.Node, human.Text(v.Address), v.State, human.Text(v.Problem))
		} else {
			fmt.Fprintf(table, "%d\t%s\t%s\t%d\t%s\n", v.Node, human.Text(v.Address), v.State, v.Lag, human.Size(v.StoreBytes))
		}
	}
	switch {
	case s.Leader < 0:
	case s.Spare == 0:
		fmt.Fprintln(table, "\nThe quorum works, but cannot lose another voter.")
	default:
		fmt.Fprintf(table, "\nThe quorum works, and can lose %s.\n", human.Count(s.Spare, "voter"))
	}
	return table.Flush()
}
