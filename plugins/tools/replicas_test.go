package tools_test

import (
	"strings"
	"testing"
)

func TestAMoveIsThrottledCancelledAndFinished(t *testing.T) {
	r := start(t, 3)
	r.ok("topics --create --topic t --replica-assignment 1:2 --config retention.ms=-1")
	r.produce("t", 40, 15_000)
	generated := r.ok("reassign-partitions --generate --broker-list 2,3 --topics-to-move-json-file " + r.file(`{"topics": [{"topic": "t"}]}`))
	plan := "reassign-partitions --reassignment-json-file " + r.file(strings.Split(generated, "\n")[4])

	r.ok(plan+" --execute --throttle 1", `"replicas":\[1,2\]`, "set to 1 B/s", "Successfully started partition reassignment for t-0\n")
	r.prints("reassign-partitions --list", "Current partition reassignments:\nt-0: replicas: 2,3,1. adding: 3. removing: 1.\n")
	r.await("topics --describe --topic t", "(?s)ReplicationFactor: 2 .*follower.replication.throttled.replicas=0:3,leader.replication.throttled.replicas=0:1,0:2.*"+
		"Replicas: 2,3,1 Isr: 1,2 Adding Replicas: 3 Removing Replicas: 1")
	r.prints("topics --describe --under-replicated-partitions", "")
	r.json(plan+" --verify", `"state":"in_progress"`)
	r.fails(plan+" --execute", "existing partition assignment")
	r.ok(plan+" --execute --additional --throttle 2", `"replicas":\[2,1\]`)
	r.await("configs --describe --broker 3", "follower.replication.throttled.rate=2 ")

	r.ok(plan+" --cancel", "Successfully cancelled partition reassignment for: t-0\n")
	r.await("configs --describe --broker 3", "are:\n$")
	r.fails(plan+" --verify", "no active reassignment of partition t-0, but replica set is 2,1 rather than 2,3")
	r.ok(plan+" --execute --throttle 100000000 --wait", "Reassignment of partition t-0 is completed.")
	r.await("topics --describe --topic t", "Configs: retention.ms=-1\n.*Replicas: 2,3 ")
	r.prints("get-offsets --topic t", "t:0:40\n")
}

func TestAPlanThatCannotWorkIsNotBegun(t *testing.T) {
	r := start(t, 2)
	r.ok("topics --create --topic t --replica-assignment 1,1")
	for second, want := range map[string]string{
		`"partition": 1, "replicas": [7]`:                       "broker 7 is not running",
		`"partition": 2, "replicas": [1]`:                       "t-2 does not exist",
		`"partition": 1, "replicas": [2, 2]`:                    "each once",
		`"partition": 1, "replicas": [1, 2]`:                    "from 1 replicas to 2",
		`"partition": 1, "replicas": [2], "log_dirs": ["/big"]`: `write "any" for "/big"`,
	} {
		plan := r.file(`{"partitions": [{"topic": "t", "partition": 0, "replicas": [2]}, {"topic": "t", ` + second + `}]}`)
		r.fails("reassign-partitions --execute --throttle 5 --disallow-replication-factor-change --reassignment-json-file "+plan, want)
	}
	r.ok("topics --describe --topic t", "Configs:\nTopic: t Partition: 0 Leader: 1 Replicas: 1 ")
}

func TestWhatIsLeftIsShownWhileABrokerIsDown(t *testing.T) {
	r := start(t, 2)
	r.ok("topics --create --topic both --replica-assignment 2:1 --config min.insync.replicas=2")
	r.ok("topics --create --topic lone --replica-assignment 1,2")
	r.Broker(2).Stop()
	r.await("topics --describe --unavailable-partitions", "^Topic: lone Partition: 1 Leader: none [^\n]*\n$")
	r.await("topics --describe --topic both --under-replicated-partitions", "^Topic: both Partition: 0 Leader: 1 Replicas: 2,1 Isr: 1 ")
	r.ok("topics --describe --under-min-isr-partitions", "^Topic: both .*\nTopic: lone Partition: 1 .*\n")
	r.fails("get-offsets --topic lone", "^lone:0:0\n", "lone-1: it has no leader; start one of the brokers 2")
	const elect = "leader-election --election-type preferred "
	r.fails(elect+"--topic both --partition 0", `Error completing leader election \(PREFERRED\) for partition: both-0`)

	r.Broker(2).Start()
	r.await("topics --describe --under-replicated-partitions --unavailable-partitions", "^$")
	r.prints(elect+"--all-topic-partitions", "Successfully completed leader election (PREFERRED) for partitions both-0\n")
	r.json(elect+"--path-to-json-file "+r.file(`{"partitions": [{"topic": "both", "partition": 0}]}`), `"not_needed":[{"topic":"both","partition":0}]`)
}
