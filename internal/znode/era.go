package znode

import "github.com/klamm/klamm/storage"

// Leader epochs are counted in eras, and a restore from a backup begins a new one. Only within an era does a
// higher epoch show that the metadata knows what became of a log.
const epochsPerEra = 1 << 20

// LaterEra returns the first epoch of an era that lies a whole era beyond e.
func LaterEra(e storage.LeaderEpoch) storage.LeaderEpoch { return (e/epochsPerEra + 2) * epochsPerEra }

// Succeeds reports whether a partition's epoch came after a log's, with no restore between them.
func Succeeds(partition, log storage.LeaderEpoch) bool {
	return partition > log && partition/epochsPerEra == log/epochsPerEra
}
