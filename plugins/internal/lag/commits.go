// Package lag says how far consumer groups are behind, in records and in time.
package lag

import "github.com/klamm/klamm/storage"

// A Commit is a group's position in one partition.
type Commit struct {
	Group     string
	Partition storage.TopicPartition
	Offset    storage.Offset
}

// Commits is a service of the module "groups". It returns the commits of all the groups that this broker
// coordinates, in no order. With an error, those of partitions that are still loading are missing.
type Commits func() ([]Commit, error)
