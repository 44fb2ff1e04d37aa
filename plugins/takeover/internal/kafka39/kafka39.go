// Package kafka39 knows which config Kafka 3.9 understands. The tests of a takeover hold its lists to a real broker's.
package kafka39

import (
	"fmt"
	"slices"
	"strings"

	"github.com/klamm/klamm/internal/configkey"
	"github.com/klamm/klamm/internal/configtype"
	"github.com/klamm/klamm/internal/kafkakeys"
	"github.com/klamm/klamm/sdk"
)

const topicKeys = `
cleanup.policy compression.gzip.level compression.lz4.level compression.type compression.zstd.level delete.retention.ms
file.delete.delay.ms flush.messages flush.ms follower.replication.throttled.replicas index.interval.bytes
leader.replication.throttled.replicas local.retention.bytes local.retention.ms max.compaction.lag.ms max.message.bytes
message.downconversion.enable message.format.version message.timestamp.after.max.ms message.timestamp.before.max.ms
message.timestamp.difference.max.ms message.timestamp.type min.cleanable.dirty.ratio min.compaction.lag.ms min.insync.replicas
preallocate remote.log.copy.disable remote.log.delete.on.disable remote.storage.enable retention.bytes retention.ms
segment.bytes segment.index.bytes segment.jitter.ms segment.ms unclean.leader.election.enable`

// dynamicKeys are those that Kafka takes for all brokers while they run, as far as Klamm takes them too.
const dynamicKeys = `
background.threads compression.gzip.level compression.lz4.level compression.type compression.zstd.level
follower.replication.throttled.rate leader.replication.throttled.rate log.cleaner.backoff.ms log.cleaner.dedupe.buffer.size
log.cleaner.delete.retention.ms log.cleaner.io.buffer.load.factor log.cleaner.io.buffer.size log.cleaner.io.max.bytes.per.second
log.cleaner.max.compaction.lag.ms log.cleaner.min.cleanable.ratio log.cleaner.min.compaction.lag.ms log.cleaner.threads
log.cleanup.policy log.flush.interval.messages log.flush.interval.ms log.index.interval.bytes log.index.size.max.bytes
log.local.retention.bytes log.local.retention.ms log.message.downconversion.enable log.message.timestamp.after.max.ms
log.message.timestamp.before.max.ms log.message.timestamp.difference.max.ms log.message.timestamp.type log.preallocate
log.retention.bytes log.retention.ms log.roll.jitter.ms log.roll.ms log.segment.bytes log.segment.delete.delay.ms
max.connection.creation.rate max.connections max.connections.per.ip max.connections.per.ip.overrides message.max.bytes
metric.reporters min.insync.replicas num.io.threads num.network.threads num.recovery.threads.per.data.dir num.replica.fetchers
producer.id.expiration.ms replica.alter.log.dirs.io.max.bytes.per.second transaction.partition.verification.enable
unclean.leader.election.enable`

func lists(words, name string) bool { return slices.Contains(strings.Fields(words), name) }

// A Gap is a setting that Kafka would refuse or pass over.
type Gap struct {
	// Reason says what Kafka lacks, and Meanwhile what to do as long as it is in the cluster.
	Reason, Meanwhile string
	// Plugin is set if the setting puts a plugin to work, so that a broker without it would keep or accept other records.
	Plugin bool
}

// HasPolicy reports whether Kafka has a cleanup policy of that name.
func HasPolicy(name string) bool { return name == "delete" || name == "compact" }

// JudgePlugins returns nil unless a setting of a topic or a broker, in whichever layer, lists a plugin.
func JudgePlugins(name, value string) *Gap {
	listed, lack := configtype.Split(value), ""
	switch name {
	case "cleanup.policy", "log.cleanup.policy":
		listed, lack = slices.DeleteFunc(listed, HasPolicy), "Kafka has only the cleanup policies delete and compact, and can't run %s"
	case "produce.checks":
		lack = "Kafka has no produce checks, and would accept what %s rejects"
	case "config.handlers":
		lack = "Kafka has no config handlers, and would allow what %s denies"
	}
	if lack == "" || len(listed) == 0 {
		return nil
	}
	return &Gap{Reason: fmt.Sprintf(lack, configkey.Shown(strings.Join(listed, ", "))), Meanwhile: later, Plugin: true}
}

const later = "Set it once every broker is Klamm; one that is down counts as Kafka unless Klamm was the last to run with its id."

// Judge returns nil if Kafka, finding the setting in the entity's dynamic config, would do as Klamm does.
func Judge(e sdk.Entity, name, value string) *Gap {
	if gap := JudgePlugins(name, value); gap != nil {
		return gap
	}
	const byBroker = "Until every broker is Klamm, set it on each Klamm broker by itself."
	switch {
	case e.Kind == sdk.TopicEntity && !lists(topicKeys, name) && name != "cleanup.policy.drop": // The last is never stored.
		return &Gap{Reason: "Kafka 3.9 has no such topic setting, and would refuse any later change to the topic's config", Meanwhile: later}
	case e.Kind != sdk.BrokerEntity || lists(dynamicKeys, name):
		return nil
	case strings.HasPrefix(name, configkey.ListenerPrefix), e.Name != "" && strings.Contains(name, "listener"):
		return nil
	case kafkakeys.IsBroker(name):
		return &Gap{Reason: "Kafka 3.9 takes that setting only from its file, and would refuse any later change to this config", Meanwhile: byBroker}
	}
	return &Gap{Reason: "Kafka 3.9 has no such setting, and its kafka-configs.sh would refuse any later change to this config", Meanwhile: byBroker}
}
