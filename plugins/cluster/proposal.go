package cluster

import (
	"fmt"
	"io"
	"slices"
	"text/tabwriter"

	"github.com/klamm/klamm/internal/human"
	"github.com/klamm/klamm/plugins/cluster/internal/plan"
	"github.com/klamm/klamm/storage"
)

// A proposal is a plan, and what it would come to.
type proposal struct {
	Moves []plan.Move `json:"moves"`
	// Elections are the partitions that need no move, only their preferred leader back.
	Elections []partition    `json:"elections"`
	Copies    int            `json:"replicas_to_copy"`
	Bytes     int64          `json:"bytes_to_copy"`
	Brokers   []brokerChange `json:"brokers"`
}

type brokerChange struct {
	ID       int32  `json:"id"`
	Rack     string `json:"rack"`
	Replicas change `json:"replicas"`
	Leaders  change `json:"preferred_leaders"`
}

type change struct {
	Before int `json:"before"`
	After  int `json:"after"`
}

func (c change) String() string { return fmt.Sprintf("%d -> %d", c.Before, c.After) }

func propose(s *survey, moves []plan.Move, drained []int32) proposal {
	p := proposal{Moves: moves, Elections: []partition{}}
	targets := map[storage.TopicPartition]plan.Move{}
	for _, m := range moves {
		targets[idOf(m)] = m
	}
	next := survey{brokers: s.brokers, partitions: slices.Clone(s.partitions)}
	for i, now := range s.partitions {
		if m, ok := targets[now.id()]; ok {
			next.partitions[i].Replicas = m.To
			p.Copies += len(m.Added())
			p.Bytes += int64(len(m.Added())) * s.bytes[replica{now.id(), now.Leader}]
		} else if len(drained) == 0 && now.Leader != now.Replicas[0] && slices.Contains(now.ISR, now.Replicas[0]) {
			p.Elections = append(p.Elections, now)
		}
	}
	after := map[int32]brokerStatus{}
	for _, b := range next.loads() {
		after[b.ID] = b
	}
	for _, b := range s.loads() {
		p.Brokers = append(p.Brokers, brokerChange{b.ID, b.Rack, change{b.Replicas, after[b.ID].Replicas}, change{b.Preferred, after[b.ID].Preferred}})
	}
	return p
}

func (p proposal) empty() bool { return len(p.Moves)+len(p.Elections) == 0 }

func (p proposal) print(out io.Writer, executing bool) {
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	defer w.Flush()
	if len(p.Moves) > 0 {
		fmt.Fprintln(w, "PARTITION\tFROM\tTO\tCOPIED TO")
		for _, m := range p.Moves[:min(len(p.Moves), maxRows)] {
			fmt.Fprintf(w, "%s\t%s\t%s\t%s\n", idOf(m), list(m.From), list(m.To), cell(list(m.Added())))
		}
		printRest(w, len(p.Moves))
		fmt.Fprintln(w)
	}
	fmt.Fprintln(w, "BROKER\tRACK\tREPLICAS\tPREFERRED LEADERS")
	for _, b := range p.Brokers {
		fmt.Fprintf(w, "%d\t%s\t%s\t%s\n", b.ID, cell(b.Rack), b.Replicas, b.Leaders)
	}
	if p.empty() {
		fmt.Fprintln(w, "\nNothing needs to move.")
		return
	}
	fmt.Fprintln(w)
	if len(p.Moves) > 0 {
		fmt.Fprintf(w, "The plan changes %s and copies %s (%s).\n", human.Count(len(p.Moves), "partition"), human.Count(p.Copies, "replica"), human.Size(p.Bytes))
	}
	if len(p.Elections) > 0 {
		fmt.Fprintf(w, "The preferred leader takes over again in %s.\n", human.Count(len(p.Elections), "partition"))
	}
	if !executing {
		fmt.Fprintln(w, "Nothing has changed yet. Add --execute to carry it out.")
	}
}
