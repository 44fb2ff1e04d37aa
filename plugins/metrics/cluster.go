package metrics

import (
	"slices"
	"strconv"

	"github.com/klamm/klamm/kernel/config"
	"github.com/klamm/klamm/kernel/metadata"
	"github.com/klamm/klamm/storage"
)

func (s *service) cluster(p *page) {
	image, self := s.host.Image(), s.host.ID()
	_, err := s.host.Session()
	p.gauge("broker_info", "Says which broker this is.", "broker", "cluster")(1, strconv.Itoa(int(self)), image.ClusterID)
	p.gauge("coordination_connected", "Whether the broker is in touch with the cluster's metadata.")(oneIf(err == nil))
	p.gauge("controller_active", "Whether this broker is the controller.")(oneIf(image.Controller == self && err == nil))
	p.gauge("cluster_brokers", "Live brokers.")(float64(len(image.Brokers)))

	topics, settings, minimums := image.Topics(), s.host.Config().Current(), minISRs{}
	var partitions, offline, moving, replicas, led, short, belowMinimum, unpreferred float64
	for _, t := range topics {
		for i := range t.Partitions {
			part := &t.Partitions[i]
			partitions++
			offline += oneIf(part.Leader == metadata.NoBroker)
			moving += oneIf(part.Moving())
			replicas += oneIf(slices.Contains(part.Replicas, self))
			if part.Leader != self {
				continue
			}
			led++
			unpreferred += oneIf(part.Replicas[0] != self)
			if wanted := len(part.Replicas) - len(part.Adding); len(part.ISR) < wanted {
				short++
				belowMinimum += oneIf(len(part.ISR) < min(minimums.of(settings.Topic(t.Name)), wanted))
			}
		}
	}
	p.gauge("cluster_topics", "Topics in the cluster.")(float64(len(topics)))
	p.gauge("cluster_partitions", "Partitions in the cluster.")(partitions)
	p.gauge("cluster_offline_partitions", "Partitions that have no leader.")(offline)
	p.gauge("cluster_reassigning_partitions", "Partitions that are being moved.")(moving)
	p.gauge("replicas", "Replicas on this broker.")(replicas)
	p.gauge("leaders", "Partitions that this broker leads.")(led)
	p.gauge("leaders_not_preferred", "Those whose preferred leader is another broker.")(unpreferred)
	p.gauge("under_replicated_partitions", "Those with a replica outside the ISR.")(short)
	p.gauge("under_min_isr_partitions", "Those that refuse acks=all writes, for min.insync.replicas.")(belowMinimum)

	s.changes.count(topics, self)
	p.counter("isr_changes", "Times that an ISR shrank or grew at its leader's request, for the partitions that this broker leads.")(s.changes.isr)
	p.counter("leader_epoch_changes", "Times that the controller changed the leader or ISR of those partitions.")(s.changes.leader)
}

// minISRs remembers min.insync.replicas. The topics without config of their own share one entry.
type minISRs map[*config.Values]int

func (m minISRs) of(topic *config.Values) int {
	if m[topic] == 0 {
		for _, e := range topic.Describe() {
			if e.Name == "min.insync.replicas" {
				m[topic], _ = strconv.Atoi(*e.Value)
			}
		}
	}
	return m[topic]
}

// changes reads off the partitions' epochs what happened between two scrapes, so nothing need be counted meanwhile.
type changes struct {
	last        map[storage.TopicID]*metadata.Topic
	isr, leader float64
}

func (c *changes) count(topics []*metadata.Topic, self metadata.BrokerID) {
	now := make(map[storage.TopicID]*metadata.Topic, len(topics))
	for _, t := range topics {
		now[t.ID] = t
		old := c.last[t.ID]
		if old == nil || old == t {
			continue
		}
		for i := range min(len(old.Partitions), len(t.Partitions)) {
			if was, is := &old.Partitions[i], &t.Partitions[i]; is.Leader == self {
				byController := max(int32(is.LeaderEpoch-was.LeaderEpoch), 0)
				c.leader += float64(byController)
				c.isr += float64(max(is.PartitionEpoch-was.PartitionEpoch-byController, 0))
			}
		}
	}
	c.last = now
}
