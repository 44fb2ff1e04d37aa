// Package topics is `klamm topics`: the flags and output of kafka-topics.sh.
package topics

import (
	"context"
	"encoding/base64"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/internal/clientflags"
	"github.com/klamm/klamm/internal/suggest"
	"github.com/klamm/klamm/plugins/tools/internal/tool"
)

type options struct {
	topic, topicID, assignment             string
	partitions, pageSize                   int32
	replicas                               int16
	set, remove                            []string
	ifExists, ifNotExists, excludeInternal bool
	filters
}

// New returns the command.
func New() *cobra.Command {
	var o options
	cmd := &cobra.Command{
		Use:   "topics",
		Short: "Create, list, describe, grow and delete topics",
		Example: `  klamm topics --create --topic orders --partitions 6 --replication-factor 3
  klamm topics --create --topic sessions --config cleanup.policy=compact,keep-last --config plugin.keep-last.count=3
  klamm topics --list --zookeeper localhost:2181
  klamm topics --describe --under-replicated-partitions
  klamm topics --alter --topic orders --partitions 12
  klamm topics --delete --topic 'test-.*'`,
	}
	cluster := tool.Declare(cmd,
		tool.Action{Flag: "list", Help: "print the topics' names", Run: o.list, Takes: []string{"topic", "exclude-internal"}},
		tool.Action{Flag: "describe", Help: "print partitions, leaders, replicas and config", Run: o.describe, Takes: []string{
			"topic", "topic-id", "if-exists", "exclude-internal", "partition-size-limit-per-response",
			"topics-with-overrides|under-replicated-partitions", "topics-with-overrides|unavailable-partitions",
			"topics-with-overrides|under-min-isr-partitions", "topics-with-overrides|at-min-isr-partitions",
		}},
		tool.Action{Flag: "create", Help: "create a topic", Run: o.create, Needs: []string{"topic"}, Takes: []string{
			"partitions|replica-assignment", "replication-factor|replica-assignment", "config", "if-not-exists",
		}},
		tool.Action{Flag: "alter", Help: "add partitions, or change config", Run: o.alter, Needs: []string{"topic"}, Takes: []string{
			"partitions", "replica-assignment", "config", "delete-config", "if-exists",
		}},
		tool.Action{Flag: "delete", Help: "delete topics with all their records", Run: o.delete, Needs: []string{"topic"}, Takes: []string{"if-exists"}},
	)
	f := cmd.Flags()
	f.StringVar(&o.topic, "topic", "", "the topic's `name` or, but for --create, a regular expression")
	f.StringVar(&o.topicID, "topic-id", "", "describe the topic with this `id`")
	f.Int32Var(&o.partitions, "partitions", 0, "the `number` of partitions (default: the brokers' num.partitions)")
	f.Int16Var(&o.replicas, "replication-factor", 0, "the `number` of replicas (default: the brokers' default.replication.factor)")
	f.StringVar(&o.assignment, "replica-assignment", "", "each partition's `brokers`, as in 1:2,2:3,3:1")
	f.StringArrayVar(&o.set, "config", nil, "a setting as `key=value`, a plugin's too; may be repeated")
	f.StringArrayVar(&o.remove, "delete-config", nil, "a `key` to remove; may be repeated")
	f.BoolVar(&o.ifExists, "if-exists", false, "succeed if there is no such topic")
	f.BoolVar(&o.ifNotExists, "if-not-exists", false, "succeed if the topic is there already")
	f.BoolVar(&o.excludeInternal, "exclude-internal", false, "leave out internal topics")
	f.BoolVar(&o.underReplicated, "under-replicated-partitions", false, "describe only partitions with a replica that is out of sync")
	f.BoolVar(&o.unavailable, "unavailable-partitions", false, "describe only partitions without a leader")
	f.BoolVar(&o.underMinISR, "under-min-isr-partitions", false, "describe only partitions with fewer replicas in sync than min.insync.replicas")
	f.BoolVar(&o.atMinISR, "at-min-isr-partitions", false, "describe only partitions with just min.insync.replicas in sync")
	f.BoolVar(&o.withOverrides, "topics-with-overrides", false, "describe only topics whose config is not all defaults")
	f.Int32Var(&o.pageSize, "partition-size-limit-per-response", 2000, "the `number` of partitions that Apache Kafka is asked about at a time")
	tool.Retire(cmd, "force")
	clientflags.Complete(cmd, cluster.Topics(), "topic")
	return cmd
}

// find describes the topics that the flags select, and returns their names in order.
func (o *options) find(ctx context.Context, s *tool.Session, expression string) (*tool.Cluster, []string, error) {
	if !s.Given("topic") || o.topicID != "" {
		expression = ".*"
	}
	pattern, err := tool.ParsePattern(expression)
	if err != nil {
		return nil, nil, fmt.Errorf("--topic: %w", err)
	}
	c, err := s.Matching(ctx, pattern)
	if err != nil {
		return nil, nil, err
	}
	maps.DeleteFunc(c.Topics, func(_ string, t kmsg.MetadataResponseTopic) bool {
		return o.excludeInternal && t.IsInternal || o.topicID != "" && formatID(t.TopicID) != o.topicID
	})
	return c, tool.List(slices.Sorted(maps.Keys(c.Topics))), nil
}

// findSome is find for an action that fails if a topic was named and none is found.
func (o *options) findSome(ctx context.Context, s *tool.Session, expression string) (*tool.Cluster, []string, error) {
	c, names, err := o.find(ctx, s, expression)
	switch {
	case err != nil || len(names) > 0 || o.ifExists:
	case o.topicID != "":
		err = fmt.Errorf("no topic has the id %q", o.topicID)
	case s.Given("topic"):
		hint := ""
		if all, err := s.AllTopics(ctx); err == nil {
			hint = suggest.Hint(o.topic, maps.Keys(all.Topics))
		}
		err = fmt.Errorf("topic '%s' does not exist as expected%s", o.topic, hint)
	}
	return c, names, err
}

// findStrictly is findSome for an action that can't be undone. In what could be a topic's name, a dot is then a dot:
// Kafka's script would delete "a-b" along with "a.b". An internal topic is found only by its name.
func (o *options) findStrictly(ctx context.Context, s *tool.Session) (*tool.Cluster, []string, error) {
	var named []string
	expression := regexp.MustCompile(`[^,|]+`).ReplaceAllStringFunc(o.topic, func(word string) string {
		if strings.ContainsAny(word, `\+*?()[]{}^$`) {
			return word
		}
		named = append(named, strings.Trim(word, ` "'`))
		return regexp.QuoteMeta(word)
	})
	c, names, err := o.findSome(ctx, s, expression)
	return c, slices.DeleteFunc(names, func(name string) bool {
		spared := c.Topics[name].IsInternal && !slices.Contains(named, name)
		if spared {
			s.Notef("Warning: the internal topic %s is left alone, since only a pattern matches it.", name)
		}
		return spared
	}), err
}

func (o *options) list(ctx context.Context, s *tool.Session) error {
	return s.Connect(ctx, func(ctx context.Context) error {
		_, names, err := o.find(ctx, s, o.topic)
		if err == nil {
			s.Printf("%s\n", strings.Join(names, "\n"))
			s.Emit(names)
		}
		return err
	})
}

// formatID returns "" for a cluster that gives topics no ids.
func formatID(id [16]byte) string {
	if id == [16]byte{} {
		return ""
	}
	return base64.RawURLEncoding.EncodeToString(id[:])
}
