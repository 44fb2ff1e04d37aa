package groups

import (
	"math"
	"strconv"

	"github.com/klamm/klamm/kernel/config"
)

var (
	topicPartitions = config.Int("offsets.topic.num.partitions", 50,
		"How many partitions __consumer_offsets is created with.", config.AtLeast(1))
	topicReplicas = config.Int("offsets.topic.replication.factor", 3,
		"How many replicas __consumer_offsets is created with. Groups wait until that many brokers are live. "+
			"A standalone broker uses 1 unless this is set.", config.Between(1, math.MaxInt16), config.ClusterWide())
	topicSegmentBytes = config.Int("offsets.topic.segment.bytes", 100<<20,
		"The segment.bytes that __consumer_offsets is created with.", config.AtLeast(1024))
)

// topicConfig is what __consumer_offsets is created with.
func (s *server) topicConfig() map[string]string {
	return map[string]string{
		"cleanup.policy":   "compact",
		"compression.type": "producer",
		"segment.bytes":    strconv.Itoa(int(topicSegmentBytes.Get(s.host.Config().Current().Broker()))),
	}
}
