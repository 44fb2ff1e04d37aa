package site

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strconv"

	"github.com/klamm/klamm/internal/znode"
	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/kernel/metadata"
	"github.com/klamm/klamm/plugins/admin/web"
	"github.com/klamm/klamm/plugins/console/internal/client"
	"github.com/klamm/klamm/plugins/console/internal/sample"
	"github.com/klamm/klamm/plugins/kafka/api"
)

var describeCluster = api.Cluster(kernel.Describe)

func (s *site) addCluster() {
	overview := page[clusterView]{look{"cluster", "Cluster", "cluster"}, loadCluster}
	addHTMLPage(s, place{path: "/{$}"}, overview)
	addJSON(s, place{path: "/cluster"}.route(http.MethodGet, apiPrefix), loadCluster)
	addPage(s, place{"/brokers/{broker}", describeCluster}, page[brokerView]{look{"broker", "Broker", "cluster"}, loadBroker})
}

// health counts partitions. One that is offline is not also counted as under-replicated.
type health struct {
	Partitions      int `json:"partitions"`
	Offline         int `json:"offline"`
	UnderReplicated int `json:"under_replicated"`
}

func (h *health) add(partitions []client.Partition) {
	for _, p := range partitions {
		h.Partitions++
		if p.Offline() {
			h.Offline++
		} else if p.UnderReplicated() {
			h.UnderReplicated++
		}
	}
}

// A clusterView counts only the topics that the caller may describe. What is optional needs Describe on the cluster.
type clusterView struct {
	ID              string `json:"id"`
	Controller      int32  `json:"controller"`
	ControllerEpoch *int64 `json:"controller_epoch,omitempty"`
	Topics          int    `json:"topics"`
	health
	Brokers    []brokerRow      `json:"brokers"`
	Problems   listing[problem] `json:"problems"`
	Throughput *throughput      `json:"throughput,omitempty"`
	Warnings   []string         `json:"warnings,omitempty"`
}

// A brokerRow is a live broker, or one that is down and has replicas.
type brokerRow struct {
	ID         int32    `json:"id"`
	Live       bool     `json:"live"`
	Controller bool     `json:"controller"`
	Rack       string   `json:"rack,omitempty"`
	Endpoints  []string `json:"endpoints,omitempty"`
	Leaders    int      `json:"leaders"`
	Replicas   int      `json:"replicas"`
	*sample.Usage
}

// A problem is a partition that is offline or under-replicated.
type problem struct {
	Topic string `json:"topic"`
	client.Partition
}

var problemColumns = columns[problem]{
	text:  func(p problem) string { return p.Topic },
	usual: "leader", size: 10,
	sorts: map[string]func(a, b problem) int{
		"topic":  by(func(p problem) string { return p.Topic }),
		"leader": by(func(p problem) int32 { return min(p.Leader, 0) }),
	},
}

// LiveBrokers counts those that are up.
func (v clusterView) LiveBrokers() (n int) {
	for _, b := range v.Brokers {
		if b.Live {
			n++
		}
	}
	return n
}

// LogBytes is the size of all logs of the brokers that answered.
func (v clusterView) LogBytes() (total int64) {
	for _, b := range v.Brokers {
		total += b.LogBytes()
	}
	return total
}

// LogBytes is the size of the broker's logs.
func (b brokerRow) LogBytes() (total int64) {
	if b.Usage != nil {
		for _, f := range b.Folders {
			total += f.LogBytes
		}
	}
	return total
}

func loadCluster(r *request) (clusterView, error) {
	topics, err := r.kafka.Topics(r.Context())
	if err != nil {
		return clusterView{}, err
	}
	image := r.site.host.Image()
	v := clusterView{ID: image.ClusterID, Controller: int32(image.Controller), Topics: len(topics)}
	var problems []problem
	for _, t := range topics {
		v.add(t.Partitions)
		for _, p := range t.Partitions {
			if p.Offline() || p.UnderReplicated() {
				problems = append(problems, problem{t.Name, p})
			}
		}
	}
	v.Problems = problemColumns.list(r, problems)
	if !r.Allows(describeCluster, "") {
		v.Brokers, _ = brokerRows(r, topics)
		return v, r.form.err
	}
	window := r.form.window()
	together(
		func() { v.Brokers, v.Warnings = brokerRows(r, topics) },
		func() { v.ControllerEpoch = controllerEpoch(r) },
		func() {
			v.Throughput = &throughput{r.site.samples.Throughput(r.Context(), metadata.NoBroker, "", window)}
		},
	)
	for _, b := range v.Brokers {
		if !b.Live {
			v.Throughput.Warnings = append(v.Throughput.Warnings, fmt.Sprintf("Samples of broker %d are missing: it is down", b.ID))
		}
	}
	return v, r.form.err
}

// controllerEpoch returns nil while the metadata store can't be reached.
func controllerEpoch(r *request) *int64 {
	session, err := r.site.host.Session()
	if err != nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(r.Context(), settleWait)
	defer cancel()
	node, err := session.Get(ctx, znode.ControllerEpoch)
	if err != nil {
		return nil
	}
	epoch, err := strconv.ParseInt(string(node.Data), 10, 32)
	if err != nil {
		return nil
	}
	return &epoch
}

func brokerRows(r *request, topics []client.Topic) (rows []brokerRow, warnings []string) {
	image, byID, detailed := r.site.host.Image(), map[int32]*brokerRow{}, r.Allows(describeCluster, "")
	row := func(id int32) *brokerRow {
		if byID[id] == nil {
			byID[id] = &brokerRow{ID: id}
		}
		return byID[id]
	}
	for _, live := range image.Brokers {
		b := row(int32(live.ID))
		b.Live, b.Controller, b.Rack = true, live.ID == image.Controller, live.Rack
		for i := 0; detailed && i < len(live.Endpoints); i++ {
			b.Endpoints = append(b.Endpoints, live.Endpoints[i].Listener+"://"+live.Endpoints[i].Address())
		}
	}
	for _, t := range topics {
		for _, p := range t.Partitions {
			for _, id := range p.Replicas {
				row(id).Replicas++
			}
			if !p.Offline() {
				row(p.Leader).Leaders++
			}
		}
	}
	if detailed {
		var usage map[int32]sample.Usage
		usage, warnings = askUsage(r, sample.Scope{})
		for id, u := range usage {
			row(id).Usage = &u
		}
	}
	for _, id := range slices.Sorted(maps.Keys(byID)) {
		rows = append(rows, *byID[id])
	}
	return rows, warnings
}

// askUsage returns the answers by broker, and a warning for each that is missing.
func askUsage(r *request, scope sample.Scope) (usage map[int32]sample.Usage, warnings []string) {
	usage = map[int32]sample.Usage{}
	for _, a := range r.site.samples.Usage(r.Context(), scope) {
		if a.Err != nil {
			warnings = append(warnings, fmt.Sprintf("Sizes and rates of broker %d are missing: %v", a.Broker, a.Err))
		} else {
			usage[int32(a.Broker)] = a.Reply
		}
	}
	return usage, warnings
}

type brokerView struct {
	brokerRow
	Throughput throughput `json:"throughput"`
	Warnings   []string   `json:"warnings,omitempty"`
}

func loadBroker(r *request) (brokerView, error) {
	topics, err := r.kafka.Topics(r.Context())
	if err != nil {
		return brokerView{}, err
	}
	rows, warnings := brokerRows(r, topics)
	for _, b := range rows {
		if fmt.Sprint(b.ID) == r.Request.PathValue("broker") {
			samples := r.site.samples.Throughput(r.Context(), metadata.BrokerID(b.ID), "", r.form.window())
			return brokerView{b, throughput{samples}, warnings}, r.form.err
		}
	}
	return brokerView{}, web.Errorf(http.StatusNotFound, "no broker %.40q is live or has replicas", r.Request.PathValue("broker"))
}
