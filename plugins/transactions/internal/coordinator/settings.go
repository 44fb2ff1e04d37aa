package coordinator

import (
	"time"

	"github.com/klamm/klamm/kernel/config"
)

var (
	maxTimeout = config.Int("transaction.max.timeout.ms", 900_000,
		"The longest transaction.timeout.ms that a producer may ask for.", config.AtLeast(1), config.ClusterWide())
	timeoutCheck = config.Millis("transaction.abort.timed.out.transaction.cleanup.interval.ms", 10*time.Second,
		"How often transactions that have outlasted their timeout are aborted.", config.AtLeast(1))
	expiry = config.Millis("transactional.id.expiration.ms", 7*24*time.Hour,
		"How long a transactional id is kept after its last transaction.", config.AtLeast(1), config.ClusterWide())
	expiryCheck = config.Millis("transaction.remove.expired.transaction.cleanup.interval.ms", time.Hour,
		"How often expired transactional ids are removed.", config.AtLeast(1))
	maxBytes = config.Long("transaction.coordinator.max.bytes", 256<<20,
		"The memory for a broker's transactional ids and their partitions. Beyond it, new ids are refused.",
		config.AtLeast(1), config.ClusterWide())
	skipDamage = config.Bool("transaction.state.log.load.skip.damage", false,
		"Serve the transactions of a damaged __transaction_state partition from what can still be read. "+
			"One that was open or ending may hang, or end differently in its partitions.", config.ClusterWide())
)

// Keys returns the keys that SettingsFrom reads.
func Keys() []config.Declared {
	return []config.Declared{maxTimeout, timeoutCheck, expiry, expiryCheck, maxBytes, skipDamage}
}

// Settings are the values of the coordinator's keys, whose help texts explain them.
type Settings struct {
	MaxTimeout, TimeoutCheckInterval time.Duration
	Expiry, ExpiryCheckInterval      time.Duration
	MaxBytes                         int64
	SkipDamage                       bool
}

// SettingsFrom reads a broker's values, or the defaults if v is nil.
func SettingsFrom(v *config.Values) Settings {
	s := Settings{
		MaxTimeout:           time.Duration(maxTimeout.Get(v)) * time.Millisecond,
		TimeoutCheckInterval: timeoutCheck.Get(v),
		Expiry:               expiry.Get(v),
		ExpiryCheckInterval:  expiryCheck.Get(v),
		MaxBytes:             maxBytes.Get(v),
		SkipDamage:           skipDamage.Get(v),
	}
	if v != nil && v.Err() != nil {
		s.Expiry = config.Forever // Nothing expires on the word of a default that stands in for unreadable config.
	}
	return s
}
