package tools_test

import (
	"path"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm/klamm/coordination"
)

func withRecords(t *testing.T) rig {
	r := start(t, 1)
	r.ok("topics --create --topic t --partitions 2 --config retention.ms=-1")
	r.produce("t", 10, 1)
	return r
}

func TestEachResetStrategy(t *testing.T) {
	r := withRecords(t)
	r.ok("delete-records --offset-json-file " + r.file(`{"partitions": [{"topic": "t", "partition": 0, "offset": 2}]}`))
	const reset, describe = "consumer-groups --reset-offsets --group g ", "consumer-groups --describe --group g"
	for how, want := range map[string]string{
		"--to-earliest": "2", "--to-latest": "10", "--to-current": "5", "--to-offset 7": "7", "--to-offset 0": "2", "--shift-by -2": "3",
		"--shift-by 9223372036854775807": "10", "--by-duration PT1H": "10", "--by-duration P99999999999D": "2",
		"--to-datetime 2020-01-04T00:00:00.000": "3", "--to-datetime 2020-01-04T00:00:00-01:00": "4",
		"--from-file " + r.file("\ufefft, 0, 8\r\n\r\n"): "8", "--from-file " + r.file("other,t,0,1\ng,t,0,9"): "9",
	} {
		r.ok(reset + "--topic t:0 --to-offset 5 --execute")
		r.prints(reset+"--all-topics "+how, "\nGROUP TOPIC PARTITION NEW-OFFSET\ng t 0 "+want+"\n")
		r.ok(describe, "g t 0 5 10 5 - - -")
		r.ok(reset + "--all-topics --execute " + how)
		r.ok(describe, "g t 0 "+want+" 10 ")
	}
	r.prints(reset+"--topic t --to-latest --export --dry-run", "t,0,10\nt,1,0\n\n")
	r.json(reset+"--topic t:1 --to-latest", `{"executed":false,"offsets":[{"group":"g","topic":"t","partition":1,"old_offset":null,"new_offset":0}]}`)
	for flags, want := range map[string]string{
		"--topic t --shift-by 1": "no offset in t-1 to shift", "--topic t:2 --to-latest": "t-2 does not exist", "--to-latest": "--topic or --all-topics",
		"--topic t --by-duration 1h": "such as PT90S", "--topic t --to-datetime 2020-01-01": "such as 2026", "--from-file " + r.file("t,0,1\nt,x,1"): "line 2",
	} {
		r.fails(reset+"--execute "+flags, want)
	}
	r.fails("consumer-groups --reset-offsets --all-groups --execute --from-file "+r.file("new,t,0,3\ng,t,0,4"), `"new" of the file does not exist`, "g t 0 4")
}

func TestAGroupIsChangedOnlyOnceItsMembersHaveLeft(t *testing.T) {
	r := withRecords(t)
	const command = "consumer-groups --group g "
	r.ok(command + "--reset-offsets --topic t --to-offset 4 --execute")
	consumer := r.client(kgo.ConsumerGroup("g"), kgo.ConsumeTopics("t"), kgo.DisableAutoCommit(), kgo.ClientID("shop\x1b"))
	r.await("consumer-groups --list --state=stable", "\ng Stable\n")
	r.ok(command+"--describe", `g t 0 4 10 6 shop\\x1b-\S+ /127.0.0.1 shop\\x1b\n`)
	r.ok(command+"--describe --members --verbose", ` 2 - t:0,1 - -\n`)
	r.ok(command+"--describe --state", `g \S+ \(1\) cooperative-sticky Stable 1\n`)
	r.json(command+"--describe", `"current_offset":4,"log_end_offset":10,"lag":6`)
	r.fails(command+"--reset-offsets --topic t --to-latest --execute", "the current state is Stable")
	r.fails(command+"--delete-offsets --topic t:0", "t 0 Error: .*stop its consumers")
	r.fails(command+"--delete", "stop its consumers")

	consumer.Close()
	r.ok(command+"--delete-offsets --topic t:0", "t 0 Successful")
	r.ok(command+"--describe", "CLIENT-ID\ng t 1 0 0 0 - - -\n", "has no active members")
	r.prints("consumer-groups --delete --all-groups", "Deletion of requested consumer groups ('g') was successful.\n")
	r.json("consumer-groups --list", "[]")
}

func TestOffsetsInZooKeeperAreShownAndImported(t *testing.T) {
	r := withRecords(t)
	session, err := r.Tree.Connect(t.Context())
	r.check(err)
	defer session.Close()
	for node, data := range map[string]string{
		"old/offsets/t/0": "6", "old/offsets/gone/0": "1", "live/offsets/t/0": "2", "live/owners/t/0": "live_host-1-0", "live/ids/live_host-1": "{}", "torn/offsets/t/0": "six",
	} {
		r.check(coordination.EnsurePath(t.Context(), session, path.Dir("/consumers/"+node)))
		_, err := session.Commit(t.Context(), coordination.Create("/consumers/"+node, []byte(data)))
		r.check(err)
	}
	const command = "consumer-groups --zookeeper zk "
	r.prints(command+"--list", "live\nold\ntorn\n")
	r.ok(command+"--describe --group old --group live", "old gone 0 1 - - - - -\nold t 0 6 10 4 - - -\n", "live t 0 2 10 8 live_host-1-0 - -\n")
	r.ok(command+"--describe --group live --members", "live live_host-1 - - 1\n")
	r.ok(command+"--import-offsets --group old", "old t 0 6\n", "nothing is changed")
	r.prints("consumer-groups --list", "")

	r.fails(command+"--import-offsets --all-groups --execute", "gone-0, which no longer exists", "still registered", `holds "six"`)
	r.prints("consumer-groups --list", "old\n")
	r.ok("consumer-groups --describe --group old", "old t 0 6 10 4")
	r.ok("consumer-groups --reset-offsets --group old --all-topics --shift-by 2 --execute")
	r.ok(command+"--import-offsets --group old --execute", "stays at 8")
	r.ok("consumer-groups --describe --group old", "old t 0 8 10 2")

	_, err = session.Commit(t.Context(), coordination.Set("/consumers/old/offsets/t/0", []byte("99"), coordination.AnyVersion))
	r.check(err)
	r.ok(command+"--import-offsets --group old --execute", "stays at 8 .* beyond the end")
	r.ok("consumer-groups --describe --group old", "old t 0 8 10 2")
}
