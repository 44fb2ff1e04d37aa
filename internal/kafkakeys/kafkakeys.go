// Package kafkakeys knows the names of Apache Kafka's settings, whether or not Klamm acts on
// them, and how container images spell them in the environment.
package kafkakeys

import (
	_ "embed"
	"errors"
	"iter"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/klamm/klamm/internal/configtype"
)

//go:embed broker.txt
var brokerList string

// Broker yields the names of Kafka's broker settings.
func Broker() iter.Seq[string] {
	_, names, _ := strings.Cut(brokerList, "\n")
	return strings.FieldsSeq(names)
}

// IsBroker reports whether Kafka knows a broker setting, with or without a listener's prefix.
func IsBroker(name string) bool {
	return strings.Contains(brokerList, "\n"+withoutListener(name)+"\n") && !strings.Contains(name, "\n")
}

// withoutListener turns listener.name.internal.ssl.protocol into ssl.protocol.
func withoutListener(name string) string {
	if rest, ok := strings.CutPrefix(name, "listener.name."); ok {
		_, name, _ = strings.Cut(rest, ".")
	}
	return name
}

// AsksForSecurity reports whether a broker setting asks for encryption, authentication, access
// control or a policy, so that ignoring it could let somebody in.
func AsksForSecurity(name, value string) bool {
	name, value = withoutListener(name), strings.ToLower(value)
	switch {
	case value == "":
		return false
	case name == "allow.everyone.if.no.acl.found":
		return value != "true"
	case name == "principal.builder.class":
		return !strings.HasSuffix(value, ".defaultkafkaprincipalbuilder")
	case slices.Contains([]string{"ssl.keymanager.algorithm", "ssl.trustmanager.algorithm", "ssl.secure.random.implementation"}, name),
		name == "sasl.mechanism.controller.protocol", strings.HasPrefix(name, "sasl.login.refresh."):
		return false // These tune Java's runtime, or a listener that is not opened.
	case value == "false" || value == "none" || value == "plaintext":
		return false
	}
	for _, prefix := range []string{
		"ssl.", "sasl.", "zookeeper.ssl.", "zookeeper.set.acl", "authorizer.", "super.users",
		"security.inter.broker.protocol", "security.providers",
		"delegation.token.master.key", "delegation.token.secret.key",
		"create.topic.policy.class.name", "alter.config.policy.class.name",
	} {
		if strings.HasPrefix(name, prefix) {
			return true
		}
	}
	return strings.Contains(name, ".sasl.") // A mechanism's prefix: plain.sasl.jaas.config.
}

// Lacks names what a security setting needs and no build of Klamm has, or returns "".
func Lacks(name string) string {
	switch name = withoutListener(name); {
	case strings.Contains(name, "kerberos"), strings.HasPrefix(name, "gssapi."):
		return "GSSAPI (Kerberos)"
	case strings.Contains(name, "oauthbearer"):
		return "OAUTHBEARER"
	case strings.HasPrefix(name, "delegation.token."):
		return "delegation tokens"
	case strings.Contains(name, ".class"), name == "ssl.provider", name == "security.providers":
		return "way to run Java classes"
	}
	return ""
}

// A Setting is a key that Kafka lets clients change on a running cluster.
type Setting struct {
	// Broker and Topic are its names; either may be empty.
	Broker, Topic string
	Rule          configtype.Rule
	Default       string
}

// Dynamic returns the settings that applications and Kafka's tools set in passing. Refusing one
// would make them fail, so a build that does not act on it still accepts it, with a warning.
func Dynamic() []Setting {
	var (
		flag   = configtype.Rule{Type: configtype.Bool}
		count  = configtype.Rule{Type: configtype.Int}
		long   = configtype.Rule{Type: configtype.Long}
		delay  = configtype.Rule{Type: configtype.Long, Min: new(0.0)}
		local  = configtype.Rule{Type: configtype.Long, Min: new(-2.0)}
		ratio  = configtype.Rule{Type: configtype.Double}
		list   = configtype.Rule{Type: configtype.List}
		format = configtype.Rule{Type: configtype.String, Check: checkVersion}
		tiered = configtype.Rule{Type: configtype.Bool, Check: refuseTiering}
	)
	const maxLong = "9223372036854775807"
	return []Setting{
		{"compression.gzip.level", "compression.gzip.level", count, "-1"},
		{"compression.lz4.level", "compression.lz4.level", count, "9"},
		{"compression.zstd.level", "compression.zstd.level", count, "3"},
		{"log.index.size.max.bytes", "segment.index.bytes", count, "10485760"},
		{"log.local.retention.bytes", "local.retention.bytes", local, "-2"},
		{"log.local.retention.ms", "local.retention.ms", local, "-2"},
		{"log.message.downconversion.enable", "message.downconversion.enable", flag, "true"},
		{"log.message.format.version", "message.format.version", format, "3.0-IV1"},
		{"log.message.timestamp.difference.max.ms", "message.timestamp.difference.max.ms", delay, maxLong},
		{"log.preallocate", "preallocate", flag, "false"},
		{"log.roll.jitter.ms", "segment.jitter.ms", long, "0"},
		{"log.segment.delete.delay.ms", "file.delete.delay.ms", delay, "60000"},

		{"", "errors.deadletterqueue.group.enable", flag, "false"},
		{"", "follower.replication.throttled.replicas", list, ""},
		{"", "leader.replication.throttled.replicas", list, ""},
		{"", "max.decompressed.message.bytes", count, "2147483639"},
		{"", "remote.copy.lag.bytes", long, "-1"},
		{"", "remote.copy.lag.ms", long, "0"},
		{"", "remote.log.copy.disable", flag, "false"},
		{"", "remote.log.delete.on.disable", flag, "false"},
		{"", "remote.storage.enable", tiered, "false"},

		{"follower.replication.throttled.rate", "", long, maxLong},
		{"leader.replication.throttled.rate", "", long, maxLong},
		{"log.cleaner.io.buffer.load.factor", "", ratio, "0.9"},
		{"log.cleaner.io.buffer.size", "", count, "524288"},
		{"num.recovery.threads.per.data.dir", "", count, "1"},
		{"num.replica.fetchers", "", count, "1"},
		{"replica.alter.log.dirs.io.max.bytes.per.second", "", long, maxLong},
	}
}

var version = regexp.MustCompile(`^(0\.(8\.[0-2]|9\.0|10\.[0-2]|11\.0)|1\.[01]|2\.[0-8]|[34]\.\d)(\.\d+)*(-IV\d)?$`)

func checkVersion(value string) error {
	if !version.MatchString(value) {
		return errors.New("it must be a version of Kafka, such as 3.0")
	}
	return nil
}

// CheckGzipLevel refuses the one level in the range that Kafka does, which would not start with a topic that has it.
func CheckGzipLevel(value string) error {
	if level, err := strconv.Atoi(value); err == nil && level == 0 {
		return errors.New("it must be 1 to 9, or -1; for no compression, set compression.type=uncompressed")
	}
	return nil
}

func refuseTiering(value string) error {
	if strings.EqualFold(value, "true") {
		return errors.New("only false is allowed, since Klamm has no tiered storage")
	}
	return nil
}

// FromEnvironment returns the setting that an environment variable stands for, or "" if it is
// none. Of two variables for one setting, the one with the higher rank wins.
func FromEnvironment(variable, value string) (name string, rank int) {
	if variable == "CLUSTER_ID" {
		return "cluster.id", 0
	}
	prefixes := []string{"KLAMM_", "KAFKA_CFG_", "KAFKA_"}
	at := slices.IndexFunc(prefixes, func(p string) bool { return strings.HasPrefix(variable, p) })
	if at < 0 {
		return "", 0
	}
	name = strings.ToLower(variable[len(prefixes[at]):])
	name = strings.NewReplacer("___", "-", "__", "_", "_", ".").Replace(name)
	if isLauncherVariable(name, value) {
		return "", 0
	}
	return name, len(prefixes) - at
}

// isLauncherVariable recognises what start scripts, images and Kubernetes put under our prefixes.
func isLauncherVariable(name, value string) bool {
	if strings.HasPrefix(value, "tcp://") && strings.HasSuffix(name, "port") {
		return true
	}
	dotted := "." + name + "."
	for _, word := range []string{".opts.", ".jmx.", ".log4j.", ".tcp.", ".service.host.", ".service.port."} {
		if strings.Contains(dotted, word) {
			return true
		}
	}
	return slices.Contains([]string{"version", "home", "debug", "data.dirs", "tools.log4j.loglevel"}, name)
}
