//go:build interop

package tools

import (
	"path"
	"strings"
	"testing"

	"github.com/klamm/klamm/coordination"
	"github.com/klamm/klamm/coordination/zookeeper"
	"github.com/klamm/klamm/internal/process"
	"github.com/klamm/klamm/tests/internal/fixture"
)

// runbook is typed into a shell, in a folder that has a link for each script. Only the ports differ from an old page.
const runbook = `
for name in topics configs consumer-groups console-producer console-consumer; do ln -s "$KLAMM" kafka-$name.sh; done
ln -s "$KLAMM" klamm
PATH=$PWD:$PATH
echo exclude.internal.topics=false > consumer.properties

klamm topics --create --zookeeper $ZK --topic jojo --partitions 2 --replication-factor 1
kafka-topics.sh -list -zookeeper=$ZK
klamm configs --zookeeper $ZK --entity-type topics --entity-name __consumer_offsets --alter --add-config retention.ms=604800000
kafka-consumer-groups.sh --zookeeper $ZK --describe --group old
kafka-consumer-groups.sh --zookeeper $ZK --import-offsets --group old --execute --export
echo hello | kafka-console-producer.sh --broker-list $BROKER --topic jojo
klamm console-consumer --topic jojo --zookeeper $ZK --from-beginning --max-messages 1
klamm console-consumer --topic __consumer_offsets --bootstrap-server $BROKER --formatter 'kafka.coordinator.group.GroupMetadataManager$OffsetsMessageFormatter' \
	--consumer.config consumer.properties --from-beginning --max-messages 1
klamm console-consumer --topic __consumer_offsets --bootstrap-server $BROKER --formatter "kafka.coordinator.group.GroupMetadataManager$OffsetsMessageFormatter" \
	--consumer.config consumer.properties --from-beginning --max-messages 1
`

func TestOldRunbooksWorkOnZooKeeper(t *testing.T) {
	t.Parallel()
	server := fixture.ZooKeeper(t).Addr
	connect := server + "/kafka"
	broker, err := fixture.Klamm(t).NewZooKeeperBroker(t.TempDir(), 1, connect,
		"offsets.topic.replication.factor=1", "offsets.topic.num.partitions=1", "group.initial.rebalance.delay.ms=0")
	fixture.Check(t, err)
	fixture.Start(t, &broker.Server)

	backend, err := zookeeper.New(zookeeper.Config{Connect: server})
	fixture.Check(t, err)
	session, err := backend.Connect(fixture.Context(t))
	fixture.Check(t, err)
	defer session.Close()
	const offset = "/kafka/consumers/old/offsets/jojo/1"
	fixture.Check(t, coordination.EnsurePath(fixture.Context(t), session, path.Dir(offset)))
	_, err = session.Commit(fixture.Context(t), coordination.Create(offset, []byte("0")))
	fixture.Check(t, err)

	shell := process.Command(fixture.Context(t), "bash", "-ec", runbook)
	shell.Dir, shell.Env = t.TempDir(), append(shell.Env, "KLAMM="+string(fixture.Klamm(t)), "ZK="+connect, "BROKER="+broker.Addr)
	out, err := process.Output(shell)
	fixture.Check(t, err)
	fixture.WantText(t, out, "Created topic jojo.\njojo\nCompleted updating config for topic __consumer_offsets.\n", "hello\n",
		"\nold             jojo            1          0 ", "\njojo,1,0\n")
	if n := strings.Count(out, "[old,jojo,1]::OffsetAndMetadata(offset=0,"); n != 2 {
		t.Errorf("the imported offset is shown %d times, want once for each way to quote the formatter:\n%s", n, out)
	}

	for line, want := range map[string]string{
		"--bootstrap-server " + server:     "is ZooKeeper, not a broker",
		"--zookeeper " + server:            "did you mean --zookeeper " + connect + "?",
		"--zookeeper " + server + "/kafak": "did you mean --zookeeper " + connect + "?",
	} {
		if r := klamm(t, "", strings.Fields("topics --list "+line)...); r.code != 1 || !strings.Contains(r.err, want) {
			t.Errorf("%s: exit code %d and %q, want %q", line, r.code, r.err, want)
		}
	}
	// The broker has no authorizer, and only it can say so.
	fixture.WantText(t, klamm(t, "", "acls", "--authorizer-properties", "zookeeper.connect="+connect, "--list").err, "SECURITY_DISABLED")
	if roots, err := session.Children(fixture.Context(t), "/"); err != nil || strings.Join(roots, " ") != "kafka" {
		t.Errorf("after a mistyped chroot, ZooKeeper has %q (%v)", roots, err)
	}
}
