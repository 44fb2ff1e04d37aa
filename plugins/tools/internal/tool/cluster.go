package tool

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/internal/clientflags"
	"github.com/klamm/klamm/internal/human"
)

// A Partition names one, as Kafka's JSON files do.
type Partition struct {
	Topic  string `json:"topic"`
	Number int32  `json:"partition"`
}

func (p Partition) String() string { return human.Text(p.Topic) + "-" + strconv.Itoa(int(p.Number)) }

// Key returns the partition of whatever embeds it.
func (p Partition) Key() Partition { return p }

// Compare orders by topic, then by number.
func (p Partition) Compare(other Partition) int {
	return cmp.Or(strings.Compare(p.Topic, other.Topic), cmp.Compare(p.Number, other.Number))
}

// Sorted returns a map's partitions in order.
func Sorted[V any](m map[Partition]V) []Partition {
	return slices.SortedFunc(maps.Keys(m), Partition.Compare)
}

// Keys returns the partitions of a list.
func Keys[T interface{ Key() Partition }](list []T) []Partition {
	keys := make([]Partition, len(list))
	for i, item := range list {
		keys[i] = item.Key()
	}
	return keys
}

// ByTopic yields each topic once, in order, with the numbers of its partitions.
func ByTopic(partitions []Partition) iter.Seq2[string, []int32] {
	numbers := map[string][]int32{}
	for _, p := range partitions {
		numbers[p.Topic] = append(numbers[p.Topic], p.Number)
	}
	return func(yield func(string, []int32) bool) {
		for _, topic := range slices.Sorted(maps.Keys(numbers)) {
			if !yield(topic, numbers[topic]) {
				return
			}
		}
	}
}

// TopicsOf returns the partitions' topics, once each and in order.
func TopicsOf(partitions []Partition) (topics []string) {
	for topic := range ByTopic(partitions) {
		topics = append(topics, topic)
	}
	return topics
}

// A Cluster is what a broker knows of the live brokers and of some topics.
type Cluster struct {
	// Racks has every live broker, with "" for one in no rack.
	Racks map[int32]string
	// Topics have their partitions in order. Those that were asked for in vain are not among them.
	Topics  map[string]kmsg.MetadataResponseTopic
	refused map[string]error
}

// AllTopics describes every topic that the user may see.
func (s *Session) AllTopics(ctx context.Context) (*Cluster, error) { return s.metadata(ctx, nil) }

// Topics describes the topics named, and creates none.
func (s *Session) Topics(ctx context.Context, names ...string) (*Cluster, error) {
	topics := []kmsg.MetadataRequestTopic{}
	for _, name := range names {
		topics = append(topics, kmsg.MetadataRequestTopic{Topic: &name})
	}
	return s.metadata(ctx, topics)
}

func (s *Session) metadata(ctx context.Context, topics []kmsg.MetadataRequestTopic) (*Cluster, error) {
	req := kmsg.NewPtrMetadataRequest()
	req.Topics = topics
	resp, err := req.RequestWith(ctx, s.Client)
	if err != nil {
		return nil, err
	}
	s.controller = resp.ControllerID
	c := &Cluster{map[int32]string{}, map[string]kmsg.MetadataResponseTopic{}, map[string]error{}}
	for _, b := range resp.Brokers {
		c.Racks[b.NodeID] = *cmp.Or(b.Rack, new(""))
	}
	for _, t := range resp.Topics {
		switch err := clientflags.Error(t.ErrorCode, nil); {
		case t.Topic == nil, errors.Is(err, kerr.UnknownTopicOrPartition), errors.Is(err, kerr.InvalidTopicException):
		case err != nil:
			c.refused[*t.Topic] = err
		case len(t.Partitions) > 0:
			slices.SortFunc(t.Partitions, func(a, b kmsg.MetadataResponseTopicPartition) int { return cmp.Compare(a.Partition, b.Partition) })
			c.Topics[*t.Topic] = t
		}
	}
	return c, nil
}

// Brokers returns the live brokers in order.
func (c *Cluster) Brokers() []int32 { return slices.Sorted(maps.Keys(c.Racks)) }

// CheckLive fails unless all the brokers are running.
func (c *Cluster) CheckLive(brokers ...int32) error {
	for _, id := range brokers {
		if _, live := c.Racks[id]; !live {
			return fmt.Errorf("broker %d is not running; the live brokers are %s", id, Join(c.Brokers(), ", "))
		}
	}
	return nil
}

// ErrMissing is in the error about a topic or partition that the cluster lacks.
var ErrMissing = errors.New("does not exist")

// Partitions returns all of a topic's.
func (c *Cluster) Partitions(topic string) (partitions []Partition, err error) {
	if err := c.check(topic); err != nil {
		return nil, err
	}
	for _, p := range c.Topics[topic].Partitions {
		partitions = append(partitions, Partition{topic, p.Partition})
	}
	return partitions, nil
}

func (c *Cluster) check(topic string) error {
	if err := c.refused[topic]; err != nil {
		return fmt.Errorf("topic %q: %w", topic, err)
	}
	if _, ok := c.Topics[topic]; !ok {
		return fmt.Errorf("topic %q %w", topic, ErrMissing)
	}
	return nil
}

// Find returns a partition's leader and replicas.
func (c *Cluster) Find(p Partition) (found kmsg.MetadataResponseTopicPartition, err error) {
	if err := c.check(p.Topic); err != nil {
		return found, err
	}
	all := c.Topics[p.Topic].Partitions
	if p.Number < 0 || int(p.Number) >= len(all) {
		return found, fmt.Errorf("partition %s %w: the topic has %s", p, ErrMissing, human.Count(len(all), "partition"))
	}
	return all[p.Number], nil
}

// A Pattern selects topics.
type Pattern struct {
	// name is set if it can match no other.
	name string
	expr *regexp.Regexp
}

// ParsePattern reads a regular expression for whole names. As in Kafka, a comma means "or", and spaces and outer quotes are dropped.
func ParsePattern(text string) (Pattern, error) {
	text = strings.Trim(strings.NewReplacer(",", "|", " ", "").Replace(text), `"'`)
	if _, err := regexp.Compile(text); err != nil {
		return Pattern{}, fmt.Errorf("%q is not a topic's name or a regular expression (%w); write .* for any text", text, err)
	}
	expr, err := regexp.Compile("^(?:" + text + ")$")
	if text != regexp.QuoteMeta(text) {
		text = ""
	}
	return Pattern{text, expr}, err
}

// Matches reports whether the pattern selects a topic.
func (p Pattern) Matches(topic string) bool { return p.expr.MatchString(topic) }

// Matching describes the topics that a pattern selects.
func (s *Session) Matching(ctx context.Context, p Pattern) (c *Cluster, err error) {
	if p.name != "" {
		if c, err = s.Topics(ctx, p.name); err == nil && c.refused[p.name] != nil {
			err = c.check(p.name)
		}
		return c, err
	}
	if c, err = s.AllTopics(ctx); err == nil {
		maps.DeleteFunc(c.Topics, func(name string, _ kmsg.MetadataResponseTopic) bool { return !p.Matches(name) })
	}
	return c, err
}

// Serves reports whether a broker has an API.
func (s *Session) Serves(ctx context.Context, broker int32, api kmsg.Key) (bool, error) {
	req := kmsg.NewPtrApiVersionsRequest()
	req.ClientSoftwareName, req.ClientSoftwareVersion = "klamm", "1"
	resp, err := req.RequestWith(ctx, s.Client.Broker(int(broker)))
	if err == nil {
		err = clientflags.Error(resp.ErrorCode, nil)
	}
	if err != nil {
		return false, err
	}
	return slices.ContainsFunc(resp.ApiKeys, func(k kmsg.ApiVersionsResponseApiKey) bool { return k.ApiKey == api.Int16() }), nil
}
