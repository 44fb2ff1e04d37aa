package config_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
	"unicode/utf16"

	"github.com/klamm/klamm/internal/testlog"
	"github.com/klamm/klamm/kernel/config"
)

// boot loads a file with the given content, and returns the broker's values and log.
func boot(t testing.TB, file string, src config.Sources) (*config.Values, string, error) {
	src.File = filepath.Join(t.TempDir(), "server.properties")
	check(t, os.WriteFile(src.File, []byte(file), 0o600))
	static, err := config.Load(src)
	if err != nil {
		return nil, "", err
	}
	var log testlog.Buffer
	live, err := config.NewLive(static, config.Options{Keys: keys, Logger: log.Logger()})
	if err != nil {
		return nil, log.String(), err
	}
	return live.Current().Broker(), log.String(), nil
}

func TestFilesAsPeopleSaveThemGiveTheSameValues(t *testing.T) {
	const clean = "num.partitions=3\nlog.dirs=/a,/b\nauto.create.topics.enable=false\n"
	utf16File := []byte{0xff, 0xfe}
	for _, unit := range utf16.Encode([]rune(clean)) {
		utf16File = append(utf16File, byte(unit), byte(unit>>8))
	}
	for name, file := range map[string]string{
		"clean":            clean,
		"BOM":              "\ufeff" + clean,
		"UTF-16":           string(utf16File),
		"CRLF":             strings.ReplaceAll(clean, "\n", "\r\n"),
		"CR":               strings.ReplaceAll(clean, "\n", "\r"),
		"no final newline": strings.TrimSpace(clean),
		"spaces":           strings.NewReplacer("=", "  =\t", "\n", " \t\n  ", ",", " , ").Replace(clean),
		"wide spaces":      strings.NewReplacer("=", "\u00a0=\u3000").Replace(clean),
		"colons":           strings.ReplaceAll(clean, "=", ": "),
		"space for equals": strings.ReplaceAll(clean, "=", " "),
		"UTF-8 comment":    "# 分区数量\n" + clean,
		"GBK comment":      "# \xb7\xd6\xc7\xf8\xd5\\\n" + clean, // Its last character ends in a backslash's byte.
		"continuation":     strings.ReplaceAll(clean, ",", ",\\\r\n    "),
		"repeated key":     "num.partitions=many\n" + clean,
		"capitals":         strings.ReplaceAll(clean, "false", "FALSE"),
		"quotes":           strings.NewReplacer("=", `="`, "\n", "\"\n").Replace(clean),
		"trailing comma":   strings.ReplaceAll(clean, "/b", "/b,"),
	} {
		t.Run(name, func(t *testing.T) {
			v, log, err := boot(t, file, config.Sources{})
			check(t, err)
			want(t, fmt.Sprintf("%d %q %t", partitions.Get(v), logDirs.Get(v), autoCreate.Get(v)), `3 ["/a" "/b"] false`)
			want(t, log, "")
		})
	}
}

func TestBadSettingNamesPlaceKeyAndWhatIsAllowed(t *testing.T) {
	for line, reason := range map[string]string{
		"num.partitions=3 # comment":          "a comment must be on a line of its own",
		"num.partitions=1024*1024":            "arithmetic is not evaluated",
		"num.partitions=":                     `Invalid value "" for configuration num.partitions: Not a number of type INT (allowed: at least 1)`,
		"num.partitions=0":                    "Value must be at least 1",
		"num.partitions=3000000000":           "whose largest is 2147483647",
		"log.retention.hours=0":               "would delete every record at once; -1 is no limit",
		"log.retention.ms=0":                  "-1 is no limit",
		"log.retention.ms=7d":                 "write a whole number, without a unit",
		"log.retention.hours=1.5":             "log.retention.hours: Not a number of type LONG",
		"log.cleaner.min.cleanable.ratio=0,5": "Not a number of type DOUBLE (allowed: 0 to 1)",
		"log.cleaner.min.cleanable.ratio=NaN": "Not a number of type DOUBLE",
		"auto.create.topics.enable=yes":       "either true or false",
		"compression.type=brotli":             "must be one of: producer, lz4",
		"log.level=loud":                      "DEBUG, INFO, WARN, ERROR",
		"node.id=2":                           "node.id is 2, but broker.id is 1",

		"authorizer.class.name=kafka.security.authorizer.AclAuthorizer": "cannot enforce authorizer.class.name",
		"listener.name.in.plain.sasl.jaas.config=x \\\n password=s3;":   "cannot enforce listener.name.in.plain.sasl.jaas.config",
		"allow.everyone.if.no.acl.found=false":                          "cannot enforce",
		"ssl.client.auth=required":                                      "cannot enforce",
		"zookeeper.set.acl=true":                                        "cannot enforce",
	} {
		_, _, err := boot(t, "broker.id=1\n\n"+line+"\n", config.Sources{})
		if err == nil {
			t.Errorf("%s was accepted", line)
			continue
		}
		wantText(t, err.Error(), "server.properties:3: ", reason)
		if strings.Contains(err.Error(), "s3") {
			t.Errorf("the error has a secret: %v", err)
		}
	}
}

func TestEveryBadSettingIsNamedAtOnceAndOnlyOnce(t *testing.T) {
	_, _, err := boot(t, "num.partitions=0\nauto.create.topics.enable=yes\nbroker.id=1\nnode.id=2\n", config.Sources{})
	wantText(t, fmt.Sprint(err), "server.properties:1: ", "server.properties:2: ", "server.properties:4: ")
	want(t, strings.Count(fmt.Sprint(err), "at least"), 1)
}

func TestUnreadableSourcesAreRefused(t *testing.T) {
	for reason, src := range map[string]config.Sources{
		"no such file":   {File: filepath.Join(t.TempDir(), "absent")},
		"is a directory": {File: t.TempDir()},
		"key=value":      {Overrides: []string{"num.partitions"}},
	} {
		_, err := config.Load(src)
		wantText(t, fmt.Sprint(err), reason)
	}
	for reason, file := range map[string]string{
		`line 2: \u must be followed`: "\nlog.dirs=C:\\users\\ana",
		"not a text file":             "a\x00b\x00",
		"larger than 4 MiB":           strings.Repeat("#\n", 3<<20),
	} {
		_, _, err := boot(t, file, config.Sources{})
		wantText(t, fmt.Sprint(err), reason)
	}
}

func TestDoubtfulLinesWarn(t *testing.T) {
	for file, warning := range map[string]string{
		"log.retention.hour=1":                        "server.properties:1: unknown key log.retention.hour has no effect; did you mean log.retention.hours?",
		"retention.ms=1":                              "on a broker it is called log.retention.ms",
		"s# Licensed to you":                          `unknown key s# has no effect"`,
		"spring.application.name=shop":                `unknown key spring.application.name has no effect"`,
		`log.dirs=D:\kafka\logs`:                      "has a single backslash",
		`log.dirs=C:\temp`:                            "has a single backslash",
		"log.dirs=/data # fast disk":                  "includes the text after #",
		"log.preallocate=true\nmetrics.num.samples=3": "ignores these settings of Kafka's: log.preallocate, metrics.num.samples",
		"ssl.client.auth=none":                        "it belongs to security, which this build lacks",
		"zookeeper.set.acl=false":                     "it belongs to zookeeper",
		"authorizer.class.name=":                      "it belongs to security",
	} {
		_, log, err := boot(t, file, config.Sources{})
		check(t, err)
		wantText(t, log, warning)
		want(t, strings.Count(log, "\n"), 1)
	}
}

func TestEnvironmentIsSpelledAsInKafkasImages(t *testing.T) {
	v, log, err := boot(t, "", config.Sources{Environ: []string{
		"KLAMM_NUM_PARTITIONS=5", "KAFKA_NUM_PARTITIONS=4", "KAFKA_CFG_NUM_PARTITIONS=3",
		"KAFKA_CFG_BROKER_RACK=east", "KAFKA_BROKER_RACK=west", `KAFKA_LOG_DIRS="/a, /b"`,
		"KAFKA_OPTS=-Dx", "KAFKA_HEAP_OPTS=-Xmx1g", "KAFKA_VERSION=4.4", "KAFKA_JMX_PORT=9999", "KAFKA_LOG4J_LOGGERS=a=INFO",
		"KAFKA_PORT=tcp://10.0.0.1:9092", "KAFKA_PORT_9092_TCP_ADDR=10.0.0.1", "KLAMM_HEADLESS_SERVICE_HOST=10.0.0.1", "PATH=/bin",
		"KLAMM_A__B___C_D=1",
	}})
	check(t, err)
	want(t, fmt.Sprintf("%d %s %q", partitions.Get(v), rack.Get(v), logDirs.Get(v)), `5 east ["/a" "/b"]`)
	wantText(t, log, "environment variable KLAMM_A__B___C_D: unknown key a_b-c.d")
	want(t, strings.Count(log, "\n"), 1)

	_, _, err = boot(t, "", config.Sources{Environ: []string{"KAFKA_NUM_PARTITIONS=x"}})
	wantText(t, fmt.Sprint(err), "environment variable KAFKA_NUM_PARTITIONS: Invalid value x")
}

func TestStaticPrecedence(t *testing.T) {
	v, _, err := boot(t, "num.partitions=x\nbroker.rack=file\nmax.connections=7\nmax.connections.per.ip=5\nlog.retention.ms=1\nlog.dir=/b\nlog.dirs=/a\nnode.id=4", config.Sources{
		Environ:   []string{"KAFKA_NUM_PARTITIONS=2", "KAFKA_BROKER_RACK=env", "KAFKA_LOG_RETENTION_HOURS=2", "KAFKA_LOG_RETENTION_MINUTES=30"},
		Overrides: []string{"num.partitions=9", "num.partitions=3"},
	})
	check(t, err)
	want(t, partitions.Get(v), 3)
	want(t, v.Origin(partitions), "--override")
	want(t, rack.Get(v), "env")
	want(t, fmt.Sprint(connections.Get(v), perAddress.Get(v)), "7 5")
	want(t, retention.Get(v), 30*time.Minute) // The layer decides first, and then the unit.
	want(t, logDirs.Get(v)[0], "/a")
	want(t, brokerID.Get(v), 4)
	want(t, autoCreate.IsSet(v), false)
	want(t, autoCreate.Get(nil), true)
}

func TestMillisSaturateAndStayNegative(t *testing.T) {
	for line, expected := range map[string]time.Duration{
		"log.retention.ms=9223372036854775807":    config.Forever,
		"log.retention.hours=2147483647":          config.Forever,
		"log.retention.hours=9223372036854775807": config.Forever,
		"log.retention.hours=-1":                  -time.Millisecond,
		"log.retention.ms=010":                    10 * time.Millisecond,
	} {
		v, _, err := boot(t, line, config.Sources{})
		check(t, err)
		want(t, retention.Get(v), expected)
	}
}

func TestKeyDeclaredTwiceStopsTheStart(t *testing.T) {
	_, err := config.NewLive(config.FromMap(nil), config.Options{Keys: []config.Declared{brokerID, brokerID}})
	check(t, err)
	_, err = config.NewLive(config.FromMap(nil), config.Options{Keys: []config.Declared{brokerID, config.Int("node.id", 0, "")}})
	wantText(t, fmt.Sprint(err), "node.id is declared twice")
}
