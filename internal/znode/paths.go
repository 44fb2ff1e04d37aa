// Package znode lays the cluster's metadata out in the coordination tree, path for path and JSON
// for JSON as Kafka 3.9 does. What Kafka has no place for lives under /klamm.
package znode

import (
	"fmt"

	"github.com/klamm/klamm/kernel/metadata"
	"github.com/klamm/klamm/storage"
)

// The fixed paths.
const (
	ClusterID       = "/cluster/id"
	Controller      = "/controller"
	ControllerEpoch = "/controller_epoch"
	Brokers         = "/brokers/ids"
	BrokerSequence  = "/brokers/seqid"
	Topics          = "/brokers/topics"
	Deletions       = "/admin/delete_topics"
	DiskEvents      = "/log_dir_event_notification"
	NewDiskEvent    = DiskEvents + "/log_dir_event_"
	ProducerBlock   = "/latest_producer_id_block"
	Challenges      = "/klamm/challenges"
	Welcomes        = "/klamm/welcomed"
)

// Skeleton returns the paths that every broker makes sure of when it joins.
func Skeleton() []string {
	return []string{
		"/cluster", "/consumers", "/isr_change_notification",
		Brokers, BrokerSequence, Topics, Deletions, DiskEvents, ProducerBlock, Challenges, Welcomes,
	}
}

// ACLRoots returns the paths two levels above Kafka's ACLs.
func ACLRoots() []string { return []string{"/kafka-acl", "/kafka-acl-extended/prefixed"} }

// Broker holds a Registration.
func Broker(id metadata.BrokerID) string { return fmt.Sprintf("%s/%d", Brokers, id) }

// Welcome exists once a controller has commanded the registration with this epoch, and so has dealt with its arrival.
func Welcome(epoch metadata.BrokerEpoch) string { return fmt.Sprintf("%s/%d", Welcomes, epoch) }

// Challenge exists while the broker is asked to show that it is alive.
func Challenge(id metadata.BrokerID) string { return fmt.Sprintf("%s/%d", Challenges, id) }

// Topic holds a topic's id and assignment.
func Topic(name string) string { return Topics + "/" + name }

// TopicConfig holds a topic's overrides.
func TopicConfig(name string) string { return "/config/topics/" + name }

// Deletion exists while the topic is being deleted.
func Deletion(name string) string { return Deletions + "/" + name }

// Partitions is the parent of a topic's partitions.
func Partitions(topic string) string { return Topic(topic) + "/partitions" }

// Partition is the parent of State.
func Partition(tp storage.TopicPartition) string {
	return fmt.Sprintf("%s/%d", Partitions(tp.Topic), tp.Partition)
}

// State holds a partition's leadership. Its version is the partition epoch.
func State(tp storage.TopicPartition) string { return Partition(tp) + "/state" }
