package realkafka

import (
	"context"
	"os/exec"
	"path/filepath"
	"slices"

	"github.com/klamm/klamm/internal/process"
)

// Run runs a tool, named as for Command, and returns its standard output. An error quotes all that it printed.
func (k *Kafka) Run(ctx context.Context, tool string, args ...string) (string, error) {
	return process.Output(k.Command(ctx, tool, args...))
}

// Command prepares a tool. Its name is that of Kafka's script without ".sh", such as "kafka-topics" or "zookeeper-shell".
// Any other name goes to java as it is: a main class, or a source file.
func (k *Kafka) Command(ctx context.Context, tool string, args ...string) *exec.Cmd {
	line := k.CommandLine(tool, args...)
	return process.Command(ctx, line[0], line[1:]...)
}

// CommandLine is the program and arguments of Command, for a tool that runs as a process.Server.
func (k *Kafka) CommandLine(tool string, args ...string) []string {
	flags := quickJVM()
	switch tool {
	case "kafka-producer-perf-test", "kafka-consumer-perf-test", "kafka-e2e-latency":
		flags = tunedJVM("-Xmx512m")
	case "zookeeper-shell":
		args = append([]string{"-server"}, args...)
	}
	return k.java(flags, "WARN", k.mainClass(tool), args...)
}

func (k *Kafka) java(flags []string, logLevel, class string, args ...string) []string {
	return slices.Concat([]string{"java"}, flags, []string{
		"-Dlevel=" + logLevel,
		"-Dlog4j2.statusLoggerLevel=OFF",
		"-Dlog4j.configuration=file:" + filepath.Join(k.home, "log4j.properties"),
		"-cp", k.ClassPath(), class,
	}, args)
}

// quickJVM starts fast and spends little on compiling.
func quickJVM() []string { return []string{"-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"} }

// tunedJVM has the flags of Kafka's own scripts.
func tunedJVM(heap ...string) []string {
	return append(heap, "-XX:+UseG1GC", "-XX:MaxGCPauseMillis=20", "-XX:InitiatingHeapOccupancyPercent=35", "-XX:MaxInlineLevel=15")
}

func (k *Kafka) mainClass(tool string) string {
	const tools = "org.apache.kafka.tools."
	oldAdmin, oldTools := tools, tools // Kafka 4 moved its last tools out of the server's packages.
	if k.Version == V3 {
		oldAdmin, oldTools = "kafka.admin.", "kafka.tools."
	}
	class, ok := map[string]string{
		"connect-distributed":       "org.apache.kafka.connect.cli.ConnectDistributed",
		"connect-mirror-maker":      "org.apache.kafka.connect.mirror.MirrorMaker",
		"kafka-acls":                oldAdmin + "AclCommand",
		"kafka-broker-api-versions": oldAdmin + "BrokerApiVersionsCommand",
		"kafka-cluster":             tools + "ClusterTool",
		"kafka-configs":             oldAdmin + "ConfigCommand",
		"kafka-console-consumer":    tools + "consumer.ConsoleConsumer",
		"kafka-console-producer":    oldTools + "ConsoleProducer",
		"kafka-consumer-groups":     tools + "consumer.group.ConsumerGroupCommand",
		"kafka-consumer-perf-test":  tools + "ConsumerPerformance",
		"kafka-delete-records":      tools + "DeleteRecordsCommand",
		"kafka-dump-log":            oldTools + "DumpLogSegments",
		"kafka-e2e-latency":         tools + "EndToEndLatency",
		"kafka-get-offsets":         tools + "GetOffsetShell",
		"kafka-leader-election":     tools + "LeaderElectionCommand",
		"kafka-log-dirs":            tools + "LogDirsCommand",
		"kafka-producer-perf-test":  tools + "ProducerPerformance",
		"kafka-reassign-partitions": tools + "reassign.ReassignPartitionsCommand",
		"kafka-storage":             "kafka.tools.StorageTool",
		"kafka-topics":              tools + "TopicCommand",
		"kafka-transactions":        tools + "TransactionsCommand",
		"kafka-verifiable-consumer": tools + "VerifiableConsumer",
		"kafka-verifiable-producer": tools + "VerifiableProducer",
		"zookeeper-shell":           "org.apache.zookeeper.ZooKeeperMainWithTlsSupportForKafka",
	}[tool]
	if !ok {
		return tool
	}
	return class
}
