package survey

import (
	"cmp"
	"fmt"
	"maps"
	"net"
	"os"
	"slices"
	"strings"

	"github.com/klamm/klamm/internal/configkey"
	"github.com/klamm/klamm/internal/configtype"
	"github.com/klamm/klamm/internal/kafkakeys"
	"github.com/klamm/klamm/plugins/takeover/internal/kafka39"
	"github.com/klamm/klamm/sdk"
)

const (
	// kafkasLogDir is Kafka's default for log.dirs.
	kafkasLogDir = "/tmp/kafka-logs"

	migrating    = "a migration to KRaft is under way, and Klamm can't take part in it"
	endMigration = "revert it as Kafka's manual says, which ends with removing /migration from ZooKeeper and " +
		"zookeeper.metadata.migration.enable and controller.quorum.* from every broker's file"
	tiered     = "tiered storage is on, and Klamm can't read the records that are only in the remote store"
	endTiering = "copy such topics to local ones or delete them, then turn remote.log.storage.system.enable off on every broker"
)

// fixOf says what to do about a setting that the kernel has refused.
func fixOf(name, value string) string {
	lack, value := kafkakeys.Lacks(name), strings.ToLower(value)
	switch {
	case strings.Contains(lack, "Kerberos"), strings.Contains(value, "gssapi"), strings.Contains(value, "krb5loginmodule"):
		return "move the clients and brokers that use Kerberos to SCRAM or client certificates first, while Kafka runs"
	case strings.Contains(lack, "OAUTH"), strings.Contains(value, "oauthbearer"):
		return "move the clients that use OAUTHBEARER to SCRAM or client certificates first, while Kafka runs"
	case strings.Contains(lack, "delegation"):
		return "give the holders of delegation tokens SCRAM users first, and expire the tokens"
	case strings.Contains(name, ".policy.class."):
		return "do without the Java class until every broker is Klamm; then a config handler such as guardrails can take its place"
	case strings.Contains(name, ".class"):
		return "let Kafka run without the Java class first"
	}
	return "correct or remove the setting"
}

// setAsideMigration comes before the kernel's look, which would take KRaft's settings for a second backend.
func (s *survey) setAsideMigration() {
	if !s.onZooKeeper() {
		return
	}
	for _, name := range []string{"zookeeper.metadata.migration.enable", "controller.quorum.voters", "controller.quorum.bootstrap.servers", "process.roles"} {
		value := s.static.Get(name)
		if strings.EqualFold(value, "true") {
			s.block(s.origins[name], migrating, endMigration)
		}
		if s.Count(Blocker) > 0 && value != "" {
			delete(s.usable, name)
		}
	}
}

// judgeSetting finds what Klamm would accept and then get wrong, in the file or in the dynamic config of a broker or topic.
func (s *survey) judgeSetting(where, name, value string) {
	switch name {
	case "inter.broker.protocol.version":
		if s.onZooKeeper() && isBefore(value, 3, 9) {
			s.block(where, fmt.Sprintf("%s is %s, and Klamm speaks only the inter-broker protocol of Kafka 3.9", name, configkey.Shown(value)), upgrade)
		}
	case "log.message.format.version", "message.format.version":
		if isBefore(value, 0, 11) {
			s.block(where, fmt.Sprintf("%s is %s, a message format older than v2, which Klamm can't read", name, configkey.Shown(value)),
				"remove the setting, and let the records that were written under it expire")
		}
	case "remote.log.storage.system.enable", "remote.storage.enable":
		if strings.EqualFold(value, "true") {
			s.block(where, tiered, endTiering)
		}
	case "client.quota.callback.class":
		if value != "" {
			s.block(where, name+" names a Java class, which Klamm can't run, so its quotas would not hold", "set them as quotas of users and clients, and remove the setting")
		}
	case "metric.reporters", "kafka.metrics.reporters":
		if value != "" {
			s.warn(where, name+" names Java classes, which Klamm can't run, so what they feed goes silent", "scrape /metrics on admin.listener instead")
		}
	case "replica.selector.class":
		if value != "" {
			s.warn(where, name+" is ignored: consumers will read from leaders, whatever their rack", "expect more traffic between racks")
		}
	}
	if provider, _, ok := strings.Cut(value, ":"); ok && s.isSet("config.providers") {
		_, provider, isVariable := strings.Cut(provider, "${")
		if isVariable && slices.Contains(configtype.Split(s.static.Get("config.providers")), provider) {
			s.block(where, "the value comes from one of config.providers, Java classes that Klamm can't run",
				"write the value itself, or pass it in the environment as KAFKA_ and the key's name")
		}
	}
}

// isBefore compares a version such as 0.10.2-IV0. What is no version is left to the kernel.
func isBefore(version string, major, minor int) bool {
	var has [2]int
	_, err := fmt.Sscanf(version, "%d.%d", &has[0], &has[1])
	return err == nil && slices.Compare(has[:], []int{major, minor}) < 0
}

// A surprise is a default that differs from Kafka 3.9's in a way that clients or operators will notice.
type surprise struct {
	key, problem, fix string
}

func surprises() []surprise {
	return []surprise{
		{"log.message.timestamp.after.max.ms",
			"by default Klamm refuses a record whose timestamp is over an hour ahead, as Kafka 4 does; Kafka 3.9 takes any",
			"to keep that, set it to 9223372036854775807"},
		{"group.initial.rebalance.delay.ms",
			"by default a new group forms at once; Kafka waits 3 s for more members", "to keep that, set it to 3000"},
		{"log.sync.sole.replica",
			"by default Klamm syncs an acks=all write to disk while a partition has one replica in sync, which is safer and slower; Kafka never does",
			"to keep that, set it to false"},
		{"max.connections", "by default Klamm takes 100,000 connections, half of them from one address; Kafka has no limit",
			"if this broker has more, raise it and max.connections.per.ip"},
		{"admin.listener",
			"Klamm has no JMX; by default it serves metrics, health checks and its console on 127.0.0.1:9180", "point your monitoring there, or set it to off"},
	}
}

// judgeDefaults reports where settings that are absent mean something else to Klamm.
func (s *survey) judgeDefaults() {
	stored := s.tree.brokerConfig()
	for _, d := range surprises() {
		if _, set := s.origins[d.key]; !set && stored[d.key] == "" {
			s.warn(d.key, d.problem, d.fix)
		}
	}
	if !s.isSet("log.dirs", "log.dir") && isKafkas(kafkasLogDir) {
		s.block("log.dirs", "it is not set, so Kafka's logs are in "+kafkasLogDir+", and Klamm would start empty in ./klamm-data", "set log.dirs="+kafkasLogDir)
	}
	if !s.isSet("listeners", "advertised.listeners") {
		level := Blocker
		if isLoopback(s.static.Get(connectKey)) {
			level = Warning // The whole cluster may well be on this machine.
		}
		s.add(level, "listeners", "it is not set, so Kafka listens on every interface, and Klamm would on localhost alone", "set listeners=PLAINTEXT://:9092")
	}
	for _, prefix := range []string{"", "advertised."} {
		for _, name := range []string{prefix + "host.name", prefix + "port"} {
			if modern := prefix + "listeners"; s.isSet(name) && !s.isSet(modern) {
				s.warn(s.origins[name], "Kafka 3.9 ignores this old way to set "+modern+", and Klamm obeys it", "remove it, or set "+modern)
			}
		}
	}
	if hostname, err := os.Hostname(); err == nil && strings.Contains(cmp.Or(s.static.Get("advertised.listeners"), s.static.Get("listeners")), "://:") {
		s.warn("advertised.listeners", "for an empty host Kafka advertises the machine's full name from DNS, and Klamm will advertise "+hostname,
			"if clients or certificates need the other, write it out")
	}
}

func isLoopback(connect string) bool {
	servers, _, _ := strings.Cut(connect, "/")
	return !slices.ContainsFunc(configtype.Split(servers), func(server string) bool {
		host, _, err := net.SplitHostPort(server)
		if err != nil {
			host = server
		}
		return host != "localhost" && !net.ParseIP(host).IsLoopback()
	})
}

// judgeStoredConfig reports the dynamic config that would lose its effect. The rehearsal judges that of listeners.
func (s *survey) judgeStoredConfig() {
	now := s.broker.Host().Config().Current()
	ignored := map[string]bool{}
	for _, entry := range slices.Concat(now.Broker().Describe(), now.Topic("").Describe()) {
		ignored[entry.Name] = entry.Ignored
	}
	for _, stored := range s.tree.configs {
		e := stored.entity
		for _, name := range slices.Sorted(maps.Keys(stored.values)) {
			value := stored.values[name]
			if e.Kind == sdk.BrokerEntity && (strings.HasPrefix(name, configkey.ListenerPrefix) || s.static.Get(name) == value) || kafka39.Judge(e, name, value) != nil {
				continue
			}
			switch _, err := now.Preview(e, map[string]string{name: value}); {
			case err != nil && strings.Contains(name, "listener"):
				s.block(e.String(), "Kafka takes "+configkey.Shown(name)+" from the dynamic config, and Klamm only from the file", "put the same value in the file")
			case err != nil:
				s.warn(e.String(), fmt.Sprintf("the stored %s will have no effect (%s)", configkey.Shown(name), err), "change or remove it with kafka-configs.sh")
			case ignored[name]:
				s.warn(e.String(), "Klamm keeps "+name+" and ignores it", "nothing, unless you rely on it")
			}
		}
	}
}

// judgePlugins does for the static settings what the guard does for dynamic ones.
func (s *survey) judgePlugins() {
	others := slices.DeleteFunc(s.tree.brokers.Kafka(), s.isSelf)
	for _, name := range s.names() {
		if gap := kafka39.JudgePlugins(name, s.static.Get(name)); gap != nil && len(others) > 0 {
			s.block(s.origins[name], name+" is refused while Kafka is in the cluster: "+gap.Reason, "set it once every broker is Klamm")
		}
	}
}
