package cluster

import (
	"context"
	"fmt"
	"io"
	"maps"
	"slices"
	"text/tabwriter"

	"github.com/klamm/klamm/internal/human"
)

// maxRows bounds a table of partitions. JSON has them all.
const maxRows = 50

// What can be the matter with a partition, the gravest first.
const (
	offline         = "offline"
	moving          = "moving"
	underReplicated = "under-replicated"
	notPreferred    = "not on preferred leader"
)

var conditions = [...]string{offline, moving, underReplicated, notPreferred}

type status struct {
	ClusterID  string `json:"cluster_id"`
	Controller int32  `json:"controller"`
	// Healthy says that no partition is offline or under-replicated.
	Healthy    bool           `json:"healthy"`
	Topics     int            `json:"topics"`
	Partitions int            `json:"partitions"`
	Brokers    []brokerStatus `json:"brokers"`
	Attention  []attention    `json:"attention"`
}

type brokerStatus struct {
	ID        int32  `json:"id"`
	Live      bool   `json:"live"`
	Address   string `json:"address"`
	Rack      string `json:"rack"`
	Replicas  int    `json:"replicas"`
	Leaders   int    `json:"leaders"`
	Preferred int    `json:"preferred_leaders"`
	Bytes     int64  `json:"bytes"`
}

type attention struct {
	partition
	Condition string `json:"condition"`
}

func (o *options) status(ctx context.Context, r *remote, out io.Writer) error {
	s, err := r.survey(ctx)
	if err != nil {
		return err
	}
	if o.json {
		return human.JSON(out, s.status())
	}
	s.status().print(out)
	return nil
}

func (s *survey) status() status {
	st := status{
		ClusterID: s.clusterID, Controller: s.controller, Healthy: true,
		Partitions: len(s.partitions), Brokers: s.loads(), Attention: []attention{},
	}
	for i, p := range s.partitions {
		if i == 0 || p.Topic != s.partitions[i-1].Topic {
			st.Topics++
		}
		if condition := s.condition(p); condition != "" {
			st.Attention = append(st.Attention, attention{p, condition})
			st.Healthy = st.Healthy && condition != offline && condition != underReplicated
		}
	}
	slices.SortStableFunc(st.Attention, func(a, b attention) int {
		return slices.Index(conditions[:], a.Condition) - slices.Index(conditions[:], b.Condition)
	})
	return st
}

func (s *survey) condition(p partition) string {
	switch {
	case !s.live(p.Leader):
		return offline
	case s.moving[p.id()]:
		return moving
	case len(p.ISR) < len(p.Replicas):
		return underReplicated
	case slices.Index(p.Replicas, p.Leader) > 0:
		return notPreferred
	}
	return ""
}

// loads lists every broker that is live or holds a replica, in order of id.
func (s *survey) loads() (loads []brokerStatus) {
	byID := map[int32]*brokerStatus{}
	for _, b := range s.brokers {
		byID[b.ID] = &brokerStatus{ID: b.ID, Live: true, Address: b.address, Rack: b.Rack}
	}
	for _, p := range s.partitions {
		for i, id := range p.Replicas {
			if byID[id] == nil {
				byID[id] = &brokerStatus{ID: id}
			}
			b := byID[id]
			b.Replicas++
			b.Bytes += s.bytes[replica{p.id(), id}]
			if id == p.Leader {
				b.Leaders++
			}
			if i == 0 {
				b.Preferred++
			}
		}
	}
	for _, id := range slices.Sorted(maps.Keys(byID)) {
		loads = append(loads, *byID[id])
	}
	return loads
}

func (st status) print(out io.Writer) {
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	defer w.Flush()
	fmt.Fprintf(w, "Cluster %s: %s, %s.\n\n", cell(st.ClusterID), human.Count(st.Topics, "topic"), human.Count(st.Partitions, "partition"))
	fmt.Fprintln(w, "BROKER\tSTATE\tADDRESS\tRACK\tREPLICAS\tLEADERS\tPREFERRED\tSIZE")
	for _, b := range st.Brokers {
		state, bytes := "live", human.Size(b.Bytes)
		if !b.Live {
			state, bytes = "down", "-"
		} else if b.ID == st.Controller {
			state = "controller"
		}
		fmt.Fprintf(w, "%d\t%s\t%s\t%s\t%d\t%d\t%d\t%s\n", b.ID, state, cell(b.Address), cell(b.Rack), b.Replicas, b.Leaders, b.Preferred, bytes)
	}
	if len(st.Attention) == 0 {
		fmt.Fprintln(w, "\nEvery partition is in sync and on its preferred leader.")
		return
	}

	fmt.Fprintln(w, "\nPARTITION\tCONDITION\tLEADER\tREPLICAS\tIN SYNC")
	counts := map[string]int{}
	for i, a := range st.Attention {
		if counts[a.Condition]++; i < maxRows {
			fmt.Fprintf(w, "%s\t%s\t%d\t%s\t%s\n", a.id(), a.Condition, a.Leader, list(a.Replicas), list(a.ISR))
		}
	}
	printRest(w, len(st.Attention))
	fmt.Fprintln(w)
	for _, condition := range conditions {
		if counts[condition] > 0 {
			fmt.Fprintf(w, "%s: %s\n", condition, human.Count(counts[condition], "partition"))
		}
	}
}

func printRest(w io.Writer, rows int) {
	if rows > maxRows {
		fmt.Fprintf(w, "... and %d more, which --json lists\n", rows-maxRows)
	}
}
