//go:build interop

package differential

import (
	"fmt"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	ofTopic, ofBroker = kmsg.ConfigResourceTypeTopic, kmsg.ConfigResourceTypeBroker
	everyBroker       = ""
)

// splitConfig reads "key=value", or "key" for a null value.
func splitConfig(config string) (string, *string) {
	if key, value, found := strings.Cut(config, "="); found {
		return key, &value
	}
	return config, nil
}

func describeConfigs(kind kmsg.ConfigResourceType, name string, keys ...string) *kmsg.DescribeConfigsRequest {
	return &kmsg.DescribeConfigsRequest{
		IncludeSynonyms: true, Resources: []kmsg.DescribeConfigsRequestResource{{ResourceType: kind, ResourceName: name, ConfigNames: keys}},
	}
}

func replaceConfigs(kind kmsg.ConfigResourceType, name string, configs ...string) kmsg.Request {
	resource := kmsg.AlterConfigsRequestResource{ResourceType: kind, ResourceName: name}
	for _, config := range configs {
		key, value := splitConfig(config)
		resource.Configs = append(resource.Configs, kmsg.AlterConfigsRequestResourceConfig{Name: key, Value: value})
	}
	return &kmsg.AlterConfigsRequest{Resources: []kmsg.AlterConfigsRequestResource{resource}}
}

// editConfigs takes edits such as "key=value", "delete key", "append key=item" and "subtract key=item".
func editConfigs(kind kmsg.ConfigResourceType, name string, edits ...string) kmsg.Request {
	resource := kmsg.IncrementalAlterConfigsRequestResource{ResourceType: kind, ResourceName: name}
	for _, edit := range edits {
		var config kmsg.IncrementalAlterConfigsRequestResourceConfig
		for op, verb := range []string{"set ", "delete ", "append ", "subtract ", "invent "} {
			if rest, found := strings.CutPrefix(edit, verb); found {
				config.Op, edit = kmsg.IncrementalAlterConfigOp(op), rest
			}
		}
		config.Name, config.Value = splitConfig(edit)
		resource.Configs = append(resource.Configs, config)
	}
	return &kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{resource}}
}

// An alteration is replaceConfigs or editConfigs.
type alteration func(kind kmsg.ConfigResourceType, name string, configs ...string) kmsg.Request

func configStories() []story {
	return []story{
		{api: kmsg.DescribeConfigs, name: "topic", tell: func(s *session) {
			topic := s.topic("t", 1, "segment.ms=60000", "cleanup.policy=compact,delete")
			s.ask("all", describeConfigs(ofTopic, topic))
			plain := describeConfigs(ofTopic, topic, "segment.ms", "no.such")
			plain.IncludeSynonyms = false
			s.ask("some, without synonyms", plain)
			s.ask("unknown topic", describeConfigs(ofTopic, s.name("missing")))
			s.ask("invalid topic", describeConfigs(ofTopic, "../x"))
		}},
		{api: kmsg.DescribeConfigs, name: "broker", tell: func(s *session) {
			s.ask("some", describeConfigs(ofBroker, "1", "log.dirs", "log.retention.ms", "num.partitions", "message.max.bytes",
				"auto.create.topics.enable", "default.replication.factor", "offsets.retention.minutes", "min.insync.replicas"))
			s.ask("defaults", describeConfigs(ofBroker, everyBroker))
			s.ask("another broker", describeConfigs(ofBroker, "2"))
			s.ask("no number", describeConfigs(ofBroker, "one"))
		}},
		{api: kmsg.AlterConfigs, name: "topic", tell: func(s *session) { alterTopic(s, replaceConfigs) }},
		{api: kmsg.IncrementalAlterConfigs, name: "topic", tell: func(s *session) { alterTopic(s, editConfigs) }},
		{api: kmsg.AlterConfigs, name: "broker", tell: func(s *session) { alterBroker(s, replaceConfigs) }},
		{api: kmsg.IncrementalAlterConfigs, name: "broker", tell: func(s *session) { alterBroker(s, editConfigs) }},
		{api: kmsg.IncrementalAlterConfigs, name: "edits", tell: func(s *session) {
			topic := s.topic("t", 1, "retention.ms=1000")
			for i, edit := range []string{
				"append cleanup.policy=compact", "append cleanup.policy=compact", "subtract cleanup.policy=delete", "delete retention.ms",
				"delete retention.ms", "delete no.such", "append retention.ms=5", "subtract no.such=5", "invent retention.ms=5",
			} {
				label := fmt.Sprint(i, " ", edit)
				s.ask(label, editConfigs(ofTopic, topic, edit))
				s.settle()
				s.ask(label+", then", describeConfigs(ofTopic, topic, "cleanup.policy", "retention.ms"))
			}
		}},
	}
}

func alterTopic(s *session, alter alteration) {
	topic := s.topic("t", 1, "segment.ms=60000")
	s.ask("good", alter(ofTopic, topic, "retention.ms=1000"))
	for _, configs := range [][]string{
		{"retention.ms=abc"}, {"no.such=1"}, {"retention.ms"}, {"retention.ms=-2"}, {"compression.type=brotli"},
		{"min.cleanable.dirty.ratio=1.5"}, {"log.retention.ms=5"}, {"retention.ms=5", "retention.ms=6"},
		{"retention.ms=5", "segment.ms=abc"}, {"min.compaction.lag.ms=9", "max.compaction.lag.ms=8"},
	} {
		s.ask(strings.Join(configs, " "), alter(ofTopic, topic, configs...))
	}
	s.ask("unknown topic", alter(ofTopic, s.name("missing"), "retention.ms=1000"))
	s.ask("no name", alter(ofTopic, "", "retention.ms=1000"))
	s.ask("unknown kind", alter(99, topic, "retention.ms=1000"))
	dry := alter(ofTopic, topic, "retention.ms=7")
	switch request := dry.(type) {
	case *kmsg.AlterConfigsRequest:
		request.ValidateOnly = true
	case *kmsg.IncrementalAlterConfigsRequest:
		request.ValidateOnly = true
	}
	s.ask("validate only", dry)
	s.settle()
	s.ask("only the good change is in force", describeConfigs(ofTopic, topic, "retention.ms", "segment.ms"))
}

func alterBroker(s *session, alter alteration) {
	topic := s.topic("t", 1)
	layers := func(label string) {
		s.settle()
		s.ask(label+", topic", describeConfigs(ofTopic, topic, "retention.ms"))
		s.ask(label+", broker", describeConfigs(ofBroker, "1", "log.retention.ms"))
		s.ask(label+", defaults", describeConfigs(ofBroker, everyBroker))
	}
	s.ask("set the default", alter(ofBroker, everyBroker, "log.retention.ms=111000000"))
	layers("default")
	s.ask("set the broker's", alter(ofBroker, "1", "log.retention.ms=222000000"))
	layers("both")
	for _, config := range []string{"log.retention.ms=abc", "log.dirs=elsewhere", "num.io.threads=0", "no.such=1"} {
		s.ask(config, alter(ofBroker, "1", config))
	}
	s.ask("another broker", alter(ofBroker, "2", "log.retention.ms=1"))
	s.ask("no number", alter(ofBroker, "one", "log.retention.ms=1"))
	s.settle() // Kafka finds the keys to remove in its broker's copy.
	s.must(replaceConfigs(ofBroker, "1"))
	s.must(replaceConfigs(ofBroker, everyBroker))
	layers("neither")
}
