package kernel

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/klamm/klamm/coordination"
	"github.com/klamm/klamm/internal/placement"
	"github.com/klamm/klamm/internal/wake"
	"github.com/klamm/klamm/internal/znode"
	"github.com/klamm/klamm/kernel/metadata"
	"github.com/klamm/klamm/kernel/refusal"
	"github.com/klamm/klamm/sdk"
	"github.com/klamm/klamm/storage"
)

const (
	// maxPartitions keeps a topic's node within what every coordination backend can hold.
	maxPartitions = 30_000
	// maxNameLength leaves room in a folder's name for the partition's number.
	maxNameLength = 249
	// deletionWait is how long a new topic waits for the deletion of an old one with its name.
	deletionWait = 5 * time.Second
)

// CheckTopicName says why no topic can have a name, in Kafka's words.
func CheckTopicName(name string) error {
	illegal := func(r rune) bool {
		return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '0' || r > '9') && !strings.ContainsRune("._-", r)
	}
	var reason string
	switch {
	case name == "":
		reason = "the empty string is not allowed"
	case name == "." || name == "..":
		reason = fmt.Sprintf("'%s' is not allowed", name)
	case len(name) > maxNameLength:
		reason = fmt.Sprintf("the length of '%.300s' is longer than the max allowed length %d", name, maxNameLength)
	case strings.ContainsFunc(name, illegal):
		reason = fmt.Sprintf("'%s' contains one or more characters other than ASCII alphanumerics, '.', '_' and '-'", name)
	default:
		return nil
	}
	return refusal.InvalidTopic.Because("Topic name is invalid: %s", reason)
}

// checkPartition keeps a command from naming a folder or a size that no topic could have.
func checkPartition(tp storage.TopicPartition) error {
	if tp.Partition < 0 || tp.Partition >= 10*maxPartitions {
		return refusal.InvalidRequest.Because("There can be no partition %d.", tp.Partition)
	}
	return CheckTopicName(tp.Topic)
}

// awaitDeletion gives a deletion a moment to end. A topic leaves the image before its name is free,
// and a client that has seen it go expects that it can create it again.
func awaitDeletion(ctx context.Context, s coordination.Session, name string) {
	ctx, cancel := context.WithTimeout(ctx, deletionWait)
	defer cancel()
	for backoff := (wake.Backoff{}); CheckTopicName(name) == nil; {
		if _, err := s.Get(ctx, znode.Deletion(name)); err != nil || !wake.Sleep(ctx, backoff.Next()) {
			return
		}
	}
}

func checkNameIsFree(ctx context.Context, s coordination.Session, name string) error {
	if err := CheckTopicName(name); err != nil {
		return err
	}
	nodes, err := coordination.GetAll(ctx, s, []string{znode.Topic(name), znode.Deletion(name)})
	if err != nil {
		return err
	}
	if _, marked := nodes[znode.Deletion(name)]; marked {
		return refusal.TopicExists.Because("Topic '%s' is marked for deletion, which ends when all of its replicas' brokers are up.", name)
	}
	if len(nodes) > 0 {
		return refusal.TopicExists.Because("Topic '%s' already exists.", name)
	}
	if !strings.ContainsAny(name, "._") {
		return nil
	}
	// Kafka's metrics write both characters as one, so its tools can't tell such names apart.
	others, err := s.Children(ctx, znode.Topics)
	flat := strings.ReplaceAll(name, ".", "_")
	for _, other := range others {
		if len(other) == len(name) && other != name && strings.ReplaceAll(other, ".", "_") == flat {
			return refusal.InvalidTopic.Because("Topic '%s' collides with existing topic: %s", name, other)
		}
	}
	return err
}

type storedTopic struct {
	id         storage.TopicID
	version    int32
	partitions []metadata.Assignment
}

// readTopic treats a topic that is marked for deletion as gone.
func readTopic(ctx context.Context, s coordination.Session, name string) (storedTopic, error) {
	if CheckTopicName(name) != nil {
		return storedTopic{}, refusal.UnknownTopic
	}
	nodes, err := coordination.GetAll(ctx, s, []string{znode.Topic(name), znode.Deletion(name)})
	if err != nil {
		return storedTopic{}, err
	}
	node, exists := nodes[znode.Topic(name)]
	if !exists || len(nodes) > 1 {
		return storedTopic{}, refusal.UnknownTopic
	}
	t := storedTopic{version: node.Version}
	if t.id, t.partitions, err = znode.DecodeTopic(node.Data); err != nil {
		return t, fmt.Errorf("read %s: %w", znode.Topic(name), err)
	}
	return t, nil
}

func (t storedTopic) size() sdk.EntityState {
	first := t.partitions[0]
	return sdk.EntityState{Partitions: int32(len(t.partitions)), ReplicationFactor: int16(len(first.Replicas) - len(first.Adding))}
}

func (t storedTopic) checkGrowth(total int32, assignment [][]metadata.BrokerID) error {
	switch have := int32(len(t.partitions)); {
	case total == have:
		return refusal.InvalidPartitions.Because("Topic already has %d partition(s).", have)
	case total < have:
		return refusal.InvalidPartitions.Because("The topic currently has %d partition(s); %d would not be an increase.", have, total)
	case total > maxPartitions:
		return refusal.PolicyViolation.Because("A topic can have at most %d partitions.", maxPartitions)
	case slices.ContainsFunc(t.partitions, metadata.Assignment.Moving):
		return refusal.ReassignmentInProgress.Because("A reassignment of the topic is in progress: wait for it, or cancel it.")
	case assignment != nil && len(assignment) != int(total-have):
		return refusal.InvalidAssignment.Because("Attempted to add %d additional partition(s), but only %d assignment(s) were specified.", total-have, len(assignment))
	}
	return nil
}

// place checks the replicas that were asked for, or chooses some among the live brokers.
func (a *Admin) place(partitions int32, replicas int16, asked [][]metadata.BrokerID) ([]metadata.Assignment, error) {
	image := a.broker.image.Load()
	switch {
	case partitions <= 0:
		return nil, refusal.InvalidPartitions.Because("Number of partitions was set to an invalid non-positive value.")
	case partitions > placement.MaxPerRequest:
		return nil, refusal.PolicyViolation.Because("Excessively large number of partitions per request.")
	case len(asked) > 0:
	case replicas <= 0:
		return nil, refusal.InvalidReplicationFactor.Because("Replication factor must be larger than 0, or -1 to use the default value.")
	case int(replicas) > len(image.Brokers):
		return nil, refusal.InvalidReplicationFactor.Because("Replication factor: %d larger than available brokers: %d.", replicas, len(image.Brokers))
	default:
		racks := map[metadata.BrokerID]string{}
		for _, b := range image.Brokers {
			racks[b.ID] = b.Rack
		}
		turn := a.placed.Add(int64(partitions)) - int64(partitions) + int64(a.broker.self().Epoch)
		asked = placement.Spread(racks, int(partitions), int(replicas), int(max(turn, 0)%(1<<30)))
	}

	assignments := make([]metadata.Assignment, len(asked))
	for i, ids := range asked {
		if len(ids) == 0 || len(ids) != int(replicas) {
			return nil, refusal.InvalidAssignment.Because("Every partition needs the same number of replicas, at least one; %v has %d where %d are expected.", ids, len(ids), replicas)
		}
		for j, id := range ids {
			if _, live := image.Broker(id); !live {
				return nil, refusal.InvalidAssignment.Because("The manual partition assignment includes broker %d, but no such broker is registered.", id)
			}
			if slices.Contains(ids[:j], id) {
				return nil, refusal.InvalidAssignment.Because("The manual partition assignment includes the broker %d more than once.", id)
			}
		}
		assignments[i].Replicas = ids
	}
	return assignments, nil
}
