package coordinator

import (
	"math"
	"time"

	"github.com/klamm/klamm/internal/consumeroffsets/record"
	"github.com/klamm/klamm/kernel/config"
	"github.com/klamm/klamm/plugins/groups/internal/group"
	"github.com/klamm/klamm/storage/batch"
)

var (
	initialDelay = config.Int("group.initial.rebalance.delay.ms", 0,
		"How long the first rebalance of an empty group waits for one more member. Kafka's built-in default is 3000; "+
			"set that where many consumers start together.", config.AtLeast(0), config.ClusterWide())
	minSession = config.Int("group.min.session.timeout.ms", 6000,
		"The shortest session timeout that a group member may ask for.", config.AtLeast(0), config.ClusterWide())
	maxSession = config.Int("group.max.session.timeout.ms", 1_800_000,
		"The longest session timeout that a group member may ask for.", config.AtLeast(1), config.ClusterWide())
	maxSize = config.Int("group.max.size", math.MaxInt32,
		"The most members that one group may have.", config.AtLeast(1), config.ClusterWide())
	maxBytes = config.Long("group.coordinator.max.bytes", 512<<20,
		"The memory for a broker's groups, members and committed offsets. Beyond it, new ones are refused.",
		config.AtLeast(1), config.ClusterWide())
	maxMetadata = config.Int("offset.metadata.max.bytes", 4096,
		"The most metadata that a committed offset may carry.", config.Between(0, record.MaxString), config.ClusterWide())
	writeTimeout = config.Int("offsets.commit.timeout.ms", 5000,
		"How long a commit or an assignment waits to be replicated or synced before the client is told to try again.",
		config.AtLeast(1), config.ClusterWide())
	retention = config.Int("offsets.retention.minutes", 7*24*60,
		"How long offsets are kept once their group is empty or no longer reads their topic.",
		config.AtLeast(1), config.ClusterWide())
	retentionCheck = config.Millis("offsets.retention.check.interval.ms", 10*time.Minute,
		"How often expired offsets and groups are removed.", config.AtLeast(1))
	codec = config.Int("offsets.topic.compression.codec", 0,
		"How the records of __consumer_offsets are compressed: 0 none, 1 gzip, 2 snappy, 3 lz4, 4 zstd.",
		config.Between(0, int(batch.Zstd)), config.ClusterWide())
	skipDamage = config.Bool("offsets.load.skip.damage", false,
		"Serve the groups of a damaged __consumer_offsets partition from what can still be read. "+
			"They may go back to older offsets, or lose theirs.", config.ClusterWide())
)

// Keys returns the keys that SettingsFrom reads.
func Keys() []config.Declared {
	return []config.Declared{
		initialDelay, minSession, maxSession, maxSize, maxBytes, maxMetadata,
		writeTimeout, retention, retentionCheck, codec, skipDamage,
	}
}

// Settings are the values of the coordinator's keys, whose help texts explain them.
type Settings struct {
	Join                   group.Rules
	MinSession, MaxSession time.Duration
	MaxBytes               int64
	MaxMetadataBytes       int
	WriteTimeout           time.Duration
	Retention              time.Duration
	RetentionCheckInterval time.Duration
	Codec                  batch.Codec
	SkipDamage             bool
}

// SettingsFrom reads a broker's values, or the defaults if v is nil.
func SettingsFrom(v *config.Values) Settings {
	millis := func(key config.Key[int32]) time.Duration { return time.Duration(key.Get(v)) * time.Millisecond }
	s := Settings{
		Join:                   group.Rules{MaxSize: int(maxSize.Get(v)), InitialDelay: millis(initialDelay)},
		MinSession:             millis(minSession),
		MaxSession:             millis(maxSession),
		MaxBytes:               maxBytes.Get(v),
		MaxMetadataBytes:       int(maxMetadata.Get(v)),
		WriteTimeout:           millis(writeTimeout),
		Retention:              config.Forever,
		RetentionCheckInterval: retentionCheck.Get(v),
		Codec:                  batch.Codec(codec.Get(v)),
		SkipDamage:             skipDamage.Get(v),
	}
	// The largest number of minutes, a common way to say "never", is more than a Duration holds.
	// Nothing expires on the word of a default that stands in for unreadable config.
	if minutes := retention.Get(v); float64(minutes) < config.Forever.Minutes() && (v == nil || v.Err() == nil) {
		s.Retention = time.Duration(minutes) * time.Minute
	}
	return s
}
