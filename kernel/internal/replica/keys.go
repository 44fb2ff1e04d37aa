package replica

import (
	"fmt"
	"math"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/klamm/klamm/internal/kafkakeys"
	"github.com/klamm/klamm/internal/producecheck"
	"github.com/klamm/klamm/kernel/config"
	"github.com/klamm/klamm/kernel/internal/cleanup"
	"github.com/klamm/klamm/kernel/metadata"
	"github.com/klamm/klamm/storage"
	"github.com/klamm/klamm/storage/batch"
)

const millisPerHour = 3_600_000

// Segments.
var (
	segmentBytes = config.Int("log.segment.bytes", 1<<30, "The size at which a segment is closed and the next begins.",
		config.Topic("segment.bytes"), config.AtLeast(14))
	segmentAge = config.Millis("log.roll.ms", 168*time.Hour, "The age at which a segment is closed, however small it is.",
		config.Topic("segment.ms"), config.Synonym("log.roll.hours", millisPerHour), config.AtLeast(1))
	segmentJitter = config.Millis("log.roll.jitter.ms", 0, "The most that is taken off a segment's age limit at random, so that logs don't all roll at once.",
		config.Topic("segment.jitter.ms"), config.Synonym("log.roll.jitter.hours", millisPerHour), config.AtLeast(0))
	indexBytes = config.Int("log.index.size.max.bytes", 10<<20, "The size of an index at which its segment is closed.",
		config.Topic("segment.index.bytes"), config.AtLeast(4))
	indexInterval = config.Int("log.index.interval.bytes", 4096, "How many bytes of log lie between two entries of an index.",
		config.Topic("index.interval.bytes"), config.AtLeast(0))
)

// What a produced batch must be like.
var (
	maxBatchBytes = config.Int("message.max.bytes", 1048588, "The largest batch, as compressed.",
		config.Topic("max.message.bytes"), config.AtLeast(0))
	maxUnpackedBytes = config.Int("message.max.unpacked.bytes", 64<<20, "The most that a compressed batch may unpack to.",
		config.ClusterWide(), config.Between(1<<20, batch.MaxUnpacked))
	timestampType = config.String("log.message.timestamp.type", "CreateTime", "Whether a record has its producer's time or the broker's.",
		config.Topic("message.timestamp.type"), config.OneOf("CreateTime", "LogAppendTime"))
	maxBehind = config.Millis("log.message.timestamp.before.max.ms", config.Forever, "How far in the past a producer's timestamp may lie.",
		config.Topic("message.timestamp.before.max.ms"), config.AtLeast(0))
	maxAhead = config.Millis("log.message.timestamp.after.max.ms", time.Hour, "How far in the future a producer's timestamp may lie.",
		config.Topic("message.timestamp.after.max.ms"), config.AtLeast(0))
	compression = config.String("compression.type", "producer", "The codec that batches are stored in. With producer, each stays as it came.",
		config.Topic("compression.type"), config.OneOf("producer", "uncompressed", "gzip", "snappy", "lz4", "zstd"))
	gzipLevel = config.Int("compression.gzip.level", -1, "The level for compression.type=gzip; -1 is the codec's default.",
		config.Topic("compression.gzip.level"), config.Between(-1, 9), config.Check(kafkakeys.CheckGzipLevel))
	lz4Level = config.Int("compression.lz4.level", 9, "The level for compression.type=lz4.",
		config.Topic("compression.lz4.level"), config.Between(1, 17))
	zstdLevel = config.Int("compression.zstd.level", 3, "The level for compression.type=zstd.",
		config.Topic("compression.zstd.level"), config.Between(-131072, 22))
)

// Durability.
var (
	flushMessages = config.Long("log.flush.interval.messages", math.MaxInt64, "How many unsynced records make a write wait for a sync, whatever its acks.",
		config.Topic("flush.messages"), config.AtLeast(1))
	flushAfter = config.Millis("log.flush.interval.ms", config.Forever, "How long a record may stay unsynced.",
		config.Topic("flush.ms"), config.Synonym("log.flush.scheduler.interval.ms", 1), config.AtLeast(0))
	syncSoleReplica = config.Bool("log.sync.sole.replica", true,
		"Whether a leader that is the only in-sync replica syncs before it acknowledges an acks=all write. Kafka does not.", config.ClusterWide())
	minISR = config.Int("min.insync.replicas", 1, "How many replicas must be in sync for acks=all writes to be taken and for the watermark to rise. "+
		"It counts as no more than the replication factor.", config.Topic("min.insync.replicas"), config.AtLeast(1))
)

// Replication.
var (
	maxLag = config.Millis("replica.lag.time.max.ms", 30*time.Second, "How long a follower may be behind before it leaves the ISR.",
		config.AtLeast(10))
	fetchWait = config.Millis("replica.fetch.wait.max.ms", 500*time.Millisecond, "How long a follower's fetch waits for records.",
		config.AtLeast(1))
	fetchMinBytes       = config.Int("replica.fetch.min.bytes", 1, "How many bytes a follower's fetch waits for.", config.AtLeast(1))
	fetchPartitionBytes = config.Int("replica.fetch.max.bytes", 1<<20, "How much of one partition a follower fetches at a time.", config.AtLeast(0))
	fetchResponseBytes  = config.Int("replica.fetch.response.max.bytes", 10<<20, "How much a follower fetches from one leader at a time.",
		config.Between(0, 1<<30))
	leaderThrottle = config.Long("leader.replication.throttled.rate", math.MaxInt64,
		"The bytes a second that this broker sends to throttled replicas that are not in sync.", config.ClusterWide(), config.AtLeast(1))
	followerThrottle = config.Long("follower.replication.throttled.rate", math.MaxInt64,
		"The bytes a second that this broker fetches for throttled replicas that are catching up.", config.ClusterWide(), config.AtLeast(1))
	throttledLeaders = config.List("leader.replication.throttled.replicas", nil,
		"The replicas that leader.replication.throttled.rate applies to, as partition:broker, or * for all.", config.TopicOnly(), config.Check(checkReplicaList))
	throttledFollowers = config.List("follower.replication.throttled.replicas", nil,
		"The replicas that follower.replication.throttled.rate applies to, as partition:broker, or * for all.", config.TopicOnly(), config.Check(checkReplicaList))
)

// Keys are the settings of this package.
var Keys = []config.Declared{
	segmentBytes, segmentAge, segmentJitter, indexBytes, indexInterval,
	maxBatchBytes, maxUnpackedBytes, timestampType, maxBehind, maxAhead, compression, gzipLevel, lz4Level, zstdLevel,
	flushMessages, flushAfter, syncSoleReplica, minISR, checkNames, checkTimeout,
	maxLag, fetchWait, fetchMinBytes, fetchPartitionBytes, fetchResponseBytes,
	leaderThrottle, followerThrottle, throttledLeaders, throttledFollowers,
}

var replicaList = regexp.MustCompile(`^(\*|(\d+:\d+)?(,(\d+:\d+)?)*)$`)

func checkReplicaList(list string) error {
	if !replicaList.MatchString(strings.ReplaceAll(list, " ", "")) {
		return fmt.Errorf("write it as %q or as %q", "partition:broker,partition:broker", "*")
	}
	return nil
}

// LogConfig returns what the store must know of a topic's config.
func LogConfig(topic *config.Values) storage.LogConfig {
	return storage.LogConfig{
		SegmentBytes: segmentBytes.Get(topic), SegmentAge: segmentAge.Get(topic), SegmentJitter: segmentJitter.Get(topic),
		IndexBytes: indexBytes.Get(topic), IndexIntervalBytes: indexInterval.Get(topic),
	}
}

// settings is one replica's config, read once so that the path of a record looks nothing up. It never changes.
type settings struct {
	rules                                batch.Rules
	checks                               []producecheck.Check
	minISR                               int
	flushMessages                        int64
	flushAfter                           time.Duration
	syncSoleReplica, allowsDeleteRecords bool
	throttleAsLeader, throttleAsFollower bool
}

func newSettings(topic *config.Values, partition int32, self metadata.BrokerID) *settings {
	codec, recompress := map[string]batch.Codec{
		"uncompressed": batch.None, "gzip": batch.Gzip, "snappy": batch.Snappy, "lz4": batch.LZ4, "zstd": batch.Zstd,
	}[compression.Get(topic)]
	listed := func(replicas []string) bool {
		return len(replicas) > 0 && (replicas[0] == "*" || slices.Contains(replicas, fmt.Sprintf("%d:%d", partition, self)))
	}
	return &settings{
		rules: batch.Rules{
			MaxBytes: max(int(maxBatchBytes.Get(topic)), 1), MaxUnpackedBytes: int(maxUnpackedBytes.Get(topic)),
			RequireKeys: cleanup.Compacted(topic), LogAppendTime: timestampType.Get(topic) == "LogAppendTime",
			MaxBehind: max(maxBehind.Get(topic), 1), MaxAhead: max(maxAhead.Get(topic), 1),
			Recompress: recompress, Codec: codec,
			GzipLevel: max(int(gzipLevel.Get(topic)), 0), LZ4Level: int(lz4Level.Get(topic)), ZstdLevel: int(zstdLevel.Get(topic)),
		},
		minISR: int(minISR.Get(topic)), flushMessages: flushMessages.Get(topic), flushAfter: flushAfter.Get(topic),
		syncSoleReplica: syncSoleReplica.Get(topic), allowsDeleteRecords: cleanup.Deletes(topic),
		throttleAsLeader: listed(throttledLeaders.Get(topic)), throttleAsFollower: listed(throttledFollowers.Get(topic)),
	}
}

func (s *settings) flushes() bool {
	return s.flushMessages != math.MaxInt64 || s.flushAfter != config.Forever
}
