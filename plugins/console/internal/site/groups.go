package site

import (
	"fmt"
	"net/http"
	"net/url"
	"slices"

	"github.com/klamm/klamm/internal/consumeroffsets/record"
	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/kernel/metadata"
	"github.com/klamm/klamm/plugins/admin/web"
	"github.com/klamm/klamm/plugins/console/internal/client"
	"github.com/klamm/klamm/plugins/internal/lag"
	"github.com/klamm/klamm/plugins/kafka/api"
	"github.com/klamm/klamm/storage"
)

// groupLink names the group in the query, since a path can't hold every id: ".." is one.
func groupLink(path, id string) string { return path + "?id=" + url.QueryEscape(id) }

func (s *site) addGroups() {
	addPage(s, place{path: "/groups"}, page[groupsView]{look{"groups", "Groups", "groups"}, loadGroups})
	addPage(s, place{path: "/group"}, page[groupView]{look{"group", "Group", "groups"}, loadGroup})

	preview := page[resetView]{look{"group-reset", "Reset offsets", "groups"}, loadReset}
	addPage(s, place{path: "/group/reset"}, preview)
	addAction(s, place{path: "/group/reset"}, action[resetPlan, resetPlan]{
		parse: confirmed[resetPlan], do: resetGroup, again: preview.show,
		then: func(w http.ResponseWriter, r *request, _ resetPlan) error {
			return redirect(w, r, groupLink("/group", r.form.text("id"))+"&"+noticeField+"=reset")
		},
	})

	confirm := page[groupView]{look{"group-delete", "Delete", "groups"}, loadGroup}
	addHTMLPage(s, place{path: "/group/delete"}, confirm)
	addAction(s, place{path: "/group/delete"}, action[struct{}, named]{
		parse: confirmed[struct{}], do: deleteGroup, again: confirm.show,
		then: func(w http.ResponseWriter, r *request, _ named) error {
			return redirect(w, r, link("/groups", noticeField, "group-deleted"))
		},
	})
}

// group returns the one that the query names, if the caller has a right to it.
func (r *request) group(op kernel.Operation) (client.Group, error) {
	id := r.form.text("id")
	if err := r.Authorize(api.Group(op), id); err != nil {
		return client.Group{}, err
	}
	if !r.hasGroups() {
		return client.Group{}, web.Errorf(http.StatusNotFound, "This build has no consumer groups.")
	}
	if r.site.host.Image().Topic(record.Topic) == nil { // Asking for a coordinator would create it.
		return client.Group{}, web.Errorf(http.StatusNotFound, "There is no group yet.")
	}
	return r.kafka.Group(r.Context(), id)
}

func (r *request) hasGroups() bool {
	_, ok := kernel.Lookup[lag.Commits](r.site.host)
	return ok
}

// behind is lag in records and in time. Unknown counts the partitions whose leaders did not answer.
type behind struct {
	Lag        int64   `json:"lag"`
	LagSeconds float64 `json:"lag_seconds"`
	Unknown    int     `json:"unknown,omitempty"`
}

func (r *request) behind(lags ...lag.Lag) behind {
	var total lag.Total
	for _, l := range lags {
		total.Add(l)
	}
	return behind{total.Records, lag.Seconds(total.OldestMillis, r.site.host.Now()), total.Unknown}
}

type groupRow struct {
	ID          string   `json:"id"`
	State       string   `json:"state"`
	Coordinator int32    `json:"coordinator"`
	Members     int      `json:"members"`
	Topics      []string `json:"topics"`
	behind
}

var groupColumns = columns[groupRow]{
	text:  func(g groupRow) string { return fmt.Sprint(g.ID, " ", g.State, g.Topics) },
	usual: "id",
	sorts: map[string]func(a, b groupRow) int{
		"id":          by(func(g groupRow) string { return g.ID }),
		"state":       by(func(g groupRow) string { return g.State }),
		"members":     by(func(g groupRow) int { return g.Members }),
		"lag":         by(func(g groupRow) int64 { return g.Lag }),
		"lag_seconds": by(func(g groupRow) float64 { return g.LagSeconds }),
	},
}

type groupsView struct {
	listing[groupRow]
	Warnings []string `json:"warnings,omitempty"`
}

// prepare drops the assignments in topics that the caller may not describe, which Kafka's handler lets through.
// It returns a position for each partition that is committed or assigned, in order, in one topic or in all.
func (r *request) prepare(g client.Group, topic string) []lag.Commit {
	positions := slices.Clone(g.Commits)
	for _, m := range g.Members {
		for name, partitions := range m.Assignment {
			if !r.Allows(api.Topic(kernel.Describe), name) {
				delete(m.Assignment, name)
				continue
			}
			for _, p := range partitions {
				positions = append(positions, lag.Commit{Group: g.ID, Partition: storage.TopicPartition{Topic: name, Partition: p}, Offset: storage.NoOffset})
			}
		}
	}
	positions = slices.DeleteFunc(positions, func(c lag.Commit) bool { return topic != "" && c.Partition.Topic != topic })
	slices.SortStableFunc(positions, func(a, b lag.Commit) int { return a.Partition.Compare(b.Partition) })
	return slices.CompactFunc(positions, func(a, b lag.Commit) bool { return a.Partition == b.Partition })
}

func topicsOf(positions []lag.Commit) []string {
	topics := make([]string, len(positions))
	for i, p := range positions {
		topics[i] = p.Partition.Topic
	}
	return slices.Compact(topics)
}

func loadGroups(r *request) (v groupsView, err error) {
	var groups []client.Group
	if r.hasGroups() {
		groups, v.Warnings = r.kafka.Groups(r.Context(), r.site.link.Brokers(), func(id string) bool { return r.Allows(api.Group(kernel.Describe), id) })
	}
	var rows []groupRow
	var all []lag.Commit
	var counts []int
	for _, g := range groups {
		if positions := r.prepare(g, r.form.text("topic")); len(positions) > 0 || r.form.text("topic") == "" {
			rows = append(rows, groupRow{ID: g.ID, State: g.State, Coordinator: g.Coordinator, Members: len(g.Members), Topics: topicsOf(positions)})
			all, counts = append(all, positions...), append(counts, len(positions))
		}
	}
	lags := r.site.meter.Measure(r.Context(), all)
	for i, n := range counts {
		rows[i].behind, lags = r.behind(lags[:n]...), lags[n:]
	}
	v.listing = groupColumns.list(r, rows)
	return v, r.form.err
}

type groupView struct {
	client.Group
	behind
	Topics  []string           `json:"topics"`
	Offsets listing[offsetRow] `json:"offsets"`
	History lagHistory         `json:"history"`
}

// An offsetRow has no Offset where a member has the partition but nothing is committed, and no End if its leader did not answer.
type offsetRow struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	Offset    *int64 `json:"offset"`
	End       *int64 `json:"end"`
	behind
	Member   string `json:"member,omitempty"`
	ClientID string `json:"client_id,omitempty"`
}

var offsetColumns = columns[offsetRow]{
	text:  func(o offsetRow) string { return o.Topic + " " + o.Member },
	usual: "topic",
	sorts: map[string]func(a, b offsetRow) int{
		"topic":       by(func(o offsetRow) string { return o.Topic }),
		"member":      by(func(o offsetRow) string { return o.Member }),
		"lag":         by(func(o offsetRow) int64 { return o.Lag }),
		"lag_seconds": by(func(o offsetRow) float64 { return o.LagSeconds }),
	},
}

func loadGroup(r *request) (groupView, error) {
	g, err := r.group(kernel.Describe)
	if err != nil {
		return groupView{}, err
	}
	positions, window := r.prepare(g, ""), r.form.window()
	v := groupView{Group: g, Topics: topicsOf(positions)}
	var lags []lag.Lag
	together(
		func() { lags = r.site.meter.Measure(r.Context(), positions) },
		func() {
			v.History.LagHistory = r.site.samples.Lag(r.Context(), g.ID, metadata.BrokerID(g.Coordinator), v.Topics, window)
		},
	)
	owners := map[storage.TopicPartition]client.Member{}
	for _, m := range g.Members {
		for topic, partitions := range m.Assignment {
			for _, p := range partitions {
				owners[storage.TopicPartition{Topic: topic, Partition: p}] = m
			}
		}
	}
	rows := make([]offsetRow, len(lags))
	for i, l := range lags {
		owner := owners[l.Partition]
		rows[i] = offsetRow{Topic: l.Partition.Topic, Partition: l.Partition.Partition, behind: r.behind(l), Member: owner.ID, ClientID: owner.ClientID}
		if l.Offset >= 0 {
			rows[i].Offset = new(int64(l.Offset))
		}
		if l.Known {
			rows[i].End = new(int64(l.End))
		}
	}
	v.behind, v.Offsets = r.behind(lags...), offsetColumns.list(r, rows)
	return v, r.form.err
}

func deleteGroup(r *request, _ struct{}) (named, error) {
	g, err := r.group(kernel.Delete)
	if err != nil {
		return named{}, err
	}
	r.Note(fmt.Sprintf("group %q", g.ID))
	return named{g.ID}, r.kafka.DeleteGroup(r.Context(), g.ID)
}
