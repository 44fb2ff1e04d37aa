//go:build interop

package differential

import (
	"regexp"
	"slices"
)

// An excuse is a difference that is meant. Its patterns are regular expressions, of which an empty one matches anything.
type excuse struct {
	story, field string // Matched anywhere.
	except       string // Fields that it does not cover after all.
	kafka, klamm string // Matched from the start of the value.
	why          string
	used         bool
}

type excuses []excuse

func (list excuses) cover(story string, d difference) bool {
	matches := func(pattern, text string) bool { return regexp.MustCompile(pattern).MatchString(text) }
	for i, e := range list {
		if e.except != "" && matches(e.except, d.field) {
			continue
		}
		if matches(e.story, story) && matches(e.field, d.field) && matches("^(?:"+e.kafka+")", d.kafka) && matches("^(?:"+e.klamm+")", d.klamm) {
			list[i].used = true
			return true
		}
	}
	return false
}

// intended lists every way in which Klamm's answers differ from Kafka's. The test fails on any other, and on one of these
// that no longer occurs.
func intended() excuses {
	return slices.Concat(inScope(), whereKafkaIsAtFault(), inConfigs(), withoutConsequence())
}

func inScope() excuses {
	const handshake = "ApiVersions/handshake"
	return excuses{
		{story: handshake, field: `ApiKeys\[(3[89]|4[01])]$`, klamm: absent, why: "Klamm has no delegation tokens."},
		{story: handshake, field: `ApiKeys\[(55|57|64|80|81|94)]$|Features`, why: "Klamm has no KRaft, nor its feature flags."},
		{story: handshake, field: `ApiKeys\[(6[89]|7[6-9]|8[3-9]|9[0-3])]$`, klamm: absent, why: "Groups use the classic protocol."},
		{story: handshake, field: `ApiKeys\[1920[01]]$`, kafka: absent, why: "These are Klamm's own: calls between brokers, and the admin API."},
		{story: handshake, field: `ApiKeys\[34]$`, klamm: absent, why: "A replica can't be moved between a broker's folders."},
		{story: handshake, field: `ApiKeys\[7[45]]$`, klamm: absent, why: "Clients fall back to older requests for these listings."},
		{story: handshake, field: `ApiKeys\[([4-7]|56|67)]$`, kafka: absent, why: "Brokers talk to each other as in Kafka 3.9."},
		{story: handshake, field: `MinVersion$`, kafka: "[12]$", klamm: "0$", why: "Klamm keeps old versions that Kafka 4 dropped."},
		{story: handshake, field: `ApiKeys\[8].MinVersion$`, klamm: "1$", why: "Klamm keeps OffsetCommit v1, which Kafka 4 dropped."},
	}
}

func whereKafkaIsAtFault() excuses {
	return excuses{
		{story: "next epoch", field: `^the transaction's state`, klamm: `"Ongoing"`, why: "Kafka lets a fenced producer abort its successor's transaction."},
		{story: "Produce/null", kafka: "no answer", why: "Kafka never answers null records."},
		{story: "Produce/bad|/edits", field: `ErrorCode$`, kafka: "-1 ", klamm: "(42|76|87) ", why: "Kafka's handler throws, and Klamm names the cause."},
		{
			story: "Produce/idempotence", field: `^an empty partition.*(BaseOffset|ErrorCode)$`, klamm: "-1$|45 ",
			why: "An empty partition wants sequence 0 first. Kafka takes a pipelined second batch, and then refuses the first for good.",
		},
		{story: "Produce/idempotence", field: `again.*LogAppendTime$`, klamm: "-1$", why: "Kafka gives a duplicate's create time as its append time."},
		{story: "/broker", field: `^no.such=1.*ErrorCode$`, klamm: "42 ", why: "Kafka stores a broker's misspelt key without a word."},
		{story: "AlterClientQuotas", field: `^a type twice: Entries\[[^]]*]$`, why: "Given two users as one entity, Kafka changes the second. Klamm refuses."},
		{story: "/edits", field: `delete no.such: .*ErrorCode$`, klamm: "40 ", why: "Kafka deletes a misspelt key without a word."},
		{
			field: `Configs\[retention.ms].Source$`, kafka: "DEFAULT_CONFIG", klamm: "STATIC_BROKER_CONFIG",
			why: "Kafka calls a value a default that comes from log.retention.hours in its file.",
		},
	}
}

func inConfigs() excuses {
	return excuses{
		{field: `ConfigSynonyms\[\d]$`, kafka: absent, why: "Klamm lists every layer, also one that is spelt in other units."},
		{field: `Configs\[remote.copy.lag.*Name$`, why: "Klamm has no tiered storage, and so no broker keys for it."},
		{field: `Configs\[message.(downconversion.enable|format.version|timestamp.difference.max.ms)]$`, kafka: absent, why: "Topics from Kafka 3.9 may have these keys."},
		{field: `Configs\[(cleanup.policy.drop|produce.checks|plugin\..*)]$`, kafka: absent, why: "These keys are Klamm's own."},
		{story: "DescribeConfigs/broker", field: `ReadOnly$`, kafka: "true", why: "More keys are dynamic."},
	}
}

func withoutConsequence() excuses {
	return excuses{
		{field: `ErrorMessage$`, kafka: "null", why: "Klamm gives a message where Kafka gives none."},
		{
			field: `ErrorMessage$`, klamm: `".+"`, why: "Klamm words its own messages, except those that people search the web for.",
			except: `^(length -1|name "|a.b after|\d+ partitions|(log.)?retention.ms=abc|no.such=1|log.dirs=)`,
		},
		{story: "^Produce/", field: `LogStartOffset$`, kafka: "0$", klamm: "-1$", why: "Every offset in a refusal is -1."},
		{story: "auto-creation", field: `^first: Topics\[\$new]`, why: "The answer waits for the new topic, which saves the client a retry."},
		{story: "Metadata/by id", field: `: (Brokers\[0]|ClusterID|ControllerID)$`, kafka: "absent|null|-1", why: "A refusal of v10 and v11 still describes the cluster."},
		{story: "ListOffsets/bad", field: `^a partition twice.*'$`, kafka: absent, why: "Each row that was asked is refused, not only one."},
		{story: "CreateTopics/good", field: `^validate only.*TopicID$`, klamm: "no id", why: "A topic that was not created has no id."},
		{story: "/rebalance", field: `^preparing.*MemberAssignment$`, klamm: `""`, why: "Only a stable group shows its assignments."},
	}
}
