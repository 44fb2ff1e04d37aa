package cleanup

import (
	"math"
	"slices"
	"time"

	"github.com/klamm/klamm/kernel/config"
)

// The two policies that Kafka has.
const (
	deletePolicy  = "delete"
	compactPolicy = "compact"
)

var (
	policyNames = config.List("log.cleanup.policy", []string{deletePolicy},
		"The cleanup policies, by name: delete, compact, or a plugin's. With none, the log keeps everything.",
		config.Topic("cleanup.policy"))
	policyDrop = config.List("cleanup.policy.drop", nil,
		"Confirms that a change takes these policies, other than delete and compact, out of cleanup.policy. It is not stored.",
		config.TopicOnly())
	retentionTime = config.Millis("log.retention.ms", 7*24*time.Hour,
		"The delete policy deletes a segment once its newest record is this old. -1 is never, and only a topic can have 0.",
		config.Topic("retention.ms"), config.AtLeast(-1),
		config.Synonym("log.retention.minutes", 60_000), config.Synonym("log.retention.hours", 3_600_000))
	retentionBytes = config.Long("log.retention.bytes", -1,
		"The delete policy deletes the oldest segments while a partition keeps at least this many bytes. -1 is no limit.",
		config.Topic("retention.bytes"))
	deleteRetention = config.Millis("log.cleaner.delete.retention.ms", 24*time.Hour,
		"How long a tombstone or a spent transaction marker stays after compaction first passes it.",
		config.Topic("delete.retention.ms"), config.AtLeast(0))
	minLag = config.Millis("log.cleaner.min.compaction.lag.ms", 0,
		"Compaction spares a segment, and all after it, until its newest record is this old.",
		config.Topic("min.compaction.lag.ms"), config.AtLeast(0))
	maxLag = config.Millis("log.cleaner.max.compaction.lag.ms", config.Forever,
		"A record this old starts a compaction pass whatever the dirty ratio, even from the active segment.",
		config.Topic("max.compaction.lag.ms"), config.AtLeast(1))
	minDirtyRatio = config.Double("log.cleaner.min.cleanable.ratio", 0.5,
		"A compaction pass starts when more than this share of a log's cleanable bytes is new since the last one.",
		config.Topic("min.cleanable.dirty.ratio"), config.Between(0, 1))

	checkInterval = config.Millis("log.retention.check.interval.ms", 5*time.Minute,
		"The time between retention checks. A config change starts one at once.", config.ClusterWide(), config.AtLeast(1))
	backgroundThreads = config.Int("background.threads", 10,
		"How many partitions retention deletes from at once.", config.ClusterWide(), config.AtLeast(1))
	cleanerEnabled = config.Bool("log.cleaner.enable", true,
		"Whether compaction runs. Without it compacted topics, __consumer_offsets among them, grow without bound.", config.ClusterWide())
	cleanerThreads = config.Int("log.cleaner.threads", 1,
		"How many partitions are compacted at once. 0 turns compaction off.", config.ClusterWide(), config.AtLeast(0))
	cleanerBackoff = config.Millis("log.cleaner.backoff.ms", 15*time.Second,
		"The time between searches for logs to compact. A config change starts one at once.", config.ClusterWide(), config.AtLeast(0))
	dedupeBytes = config.Long("log.cleaner.dedupe.buffer.size", 128<<20,
		"The most memory for keys and decisions, shared among log.cleaner.threads. Keys that don't fit take more reads of the log.",
		config.ClusterWide(), config.AtLeast(1))
	cleanerRate = config.Double("log.cleaner.io.max.bytes.per.second", math.MaxFloat64,
		"Bounds the sum of what all compaction passes read and write.", config.ClusterWide(), config.AtLeast(1))
)

// Keys are the config keys of cleanup.
var Keys = []config.Declared{
	policyNames, policyDrop, retentionTime, retentionBytes, deleteRetention, minLag, maxLag, minDirtyRatio,
	checkInterval, backgroundThreads, cleanerEnabled, cleanerThreads, cleanerBackoff, dedupeBytes, cleanerRate,
}

// Compacted reports whether the topic has the compact policy, so its records need keys.
func Compacted(topic *config.Values) bool {
	return slices.Contains(policyNames.Get(topic), compactPolicy)
}

// Deletes reports whether DeleteRecords is allowed on the topic. As in Kafka, it is
// unless the topic is compacted and lacks the delete policy.
func Deletes(topic *config.Values) bool {
	return !Compacted(topic) || slices.Contains(policyNames.Get(topic), deletePolicy)
}

func cleanerOn(broker *config.Values) bool {
	return cleanerEnabled.Get(broker) && cleanerThreads.Get(broker) > 0
}
