// Package realkafka runs Apache Kafka, its tools and ZooKeeper beside Klamm, for tests and benchmarks. It needs Java 17,
// and Maven for the first use of a version. Servers listen on free loopback ports.
package realkafka

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/klamm/klamm/internal/process"
)

// A Version is a release of Kafka.
type Version string

// The releases that Klamm is measured against.
const (
	V4 Version = "4.4.0" // KRaft only.
	V3 Version = "3.9.2" // The last with ZooKeeper, whose server and shell it brings.
)

// Kafka is an installed release.
type Kafka struct {
	Version    Version
	home       string
	tuned      bool
	connectors bool
}

// Install lays out a release from its Maven artifacts in the user's cache folder, unless it is there already. Several
// processes may call it at once.
func Install(ctx context.Context, version Version) (*Kafka, error) {
	return install(ctx, &Kafka{Version: version}, string(version))
}

// InstallConnect is Install for V3 with the file connectors and MirrorMaker 2.
func InstallConnect(ctx context.Context) (*Kafka, error) {
	return install(ctx, &Kafka{Version: V3, connectors: true}, string(V3)+"-connect")
}

func install(ctx context.Context, k *Kafka, folder string) (*Kafka, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return nil, err
	}
	k.home = filepath.Join(cache, "real-kafka", folder)
	if k.installed() {
		return k, nil
	}
	// Another process may win the race to put its copy in place.
	if err := k.download(ctx); err != nil && !k.installed() {
		return nil, fmt.Errorf("install Kafka %s (it needs Java 17 and Maven): %w", k.Version, err)
	}
	return k, nil
}

// ClassPath holds every jar of the release, for java and javac.
func (k *Kafka) ClassPath() string { return filepath.Join(k.home, "libs", "*") }

func (k *Kafka) installed() bool {
	_, err := os.Stat(filepath.Join(k.home, "libs"))
	return err == nil
}

// download fills a temporary folder and renames it, so a release is either whole or absent.
func (k *Kafka) download(ctx context.Context) error {
	parent := filepath.Dir(k.home)
	if err := os.MkdirAll(parent, 0o755); err != nil {
		return err
	}
	staging, err := os.MkdirTemp(parent, "download-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(staging)
	for name, text := range map[string]string{"pom.xml": k.pom(), "log4j.properties": log4jProperties} {
		if err := os.WriteFile(filepath.Join(staging, name), []byte(text), 0o644); err != nil {
			return err
		}
	}
	maven := process.Command(ctx, "mvn", "-q", "-B", "dependency:copy-dependencies", "-DoutputDirectory=libs", "-DincludeScope=runtime")
	maven.Dir = staging
	if _, err := process.Output(maven); err != nil {
		return err
	}
	return os.Rename(staging, k.home)
}

func (k *Kafka) pom() string {
	var pom strings.Builder
	depend := func(group, artifact string, version Version) {
		fmt.Fprintf(&pom, "<dependency><groupId>%s</groupId><artifactId>%s</artifactId><version>%s</version></dependency>\n",
			group, artifact, version)
	}
	pom.WriteString("<project><modelVersion>4.0.0</modelVersion>\n")
	pom.WriteString("<groupId>local</groupId><artifactId>kafka</artifactId><version>1</version><dependencies>\n")
	depend("org.apache.kafka", "kafka_2.13", k.Version)
	depend("org.apache.kafka", "kafka-tools", k.Version)
	if k.Version != V3 {
		depend("org.apache.kafka", "kafka-streams", k.Version)
		depend("org.slf4j", "slf4j-reload4j", "1.7.36")
	}
	if k.connectors {
		depend("org.apache.kafka", "connect-file", k.Version)
		depend("org.apache.kafka", "connect-mirror", k.Version)
	}
	pom.WriteString("</dependencies></project>\n")
	return pom.String()
}

const log4jProperties = `log4j.rootLogger=${level}, stderr
log4j.appender.stderr=org.apache.log4j.ConsoleAppender
log4j.appender.stderr.Target=System.err
log4j.appender.stderr.layout=org.apache.log4j.PatternLayout
log4j.appender.stderr.layout.ConversionPattern=[%d] %p %m (%c)%n
`
