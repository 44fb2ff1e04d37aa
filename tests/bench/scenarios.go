package main

import (
	"context"
	"strings"
)

// A suite is one table of the report. Its scenarios run in order on the same brokers, so a JVM stays warm.
// Loads of small requests come first, since they warm it fastest.
type suite struct {
	title     string
	size      int // How many brokers are started for it.
	scenarios []scenario
}

// A step records rows in its trial. It leaves every broker running, and no topic behind.
type step func(context.Context, *trial) error

type scenario struct {
	name      string
	run       step
	large     bool // Not part of -quick.
	slow      bool // Run on Kafka only with -slow.
	klammOnly bool
}

func suites() []suite {
	var (
		large   = producers{records: 1000, valueBytes: 1000, connections: 4, partitions: 4, inFlight: 5}
		small   = producers{records: 150, valueBytes: 100, connections: 4, partitions: 4, inFlight: 5}
		packed  = producers{records: 500, zstdJSON: true, connections: 4, partitions: 4, inFlight: 5}
		single  = producers{records: 1, valueBytes: 100, connections: 32, partitions: 4, inFlight: 1}
		crowded = producers{records: 1, valueBytes: 100, connections: 32, partitions: 1, inFlight: 1}

		// Each of three brokers leads two partitions.
		largeCopied = producers{records: 1000, valueBytes: 1000, connections: 6, partitions: 6, inFlight: 5}
		smallCopied = producers{records: 150, valueBytes: 100, connections: 6, partitions: 6, inFlight: 5}

		level = asFastAsKafka
	)
	return []suite{
		{"Start", 0, []scenario{
			{name: "start", run: start},
		}},
		{"One broker", 1, []scenario{
			{name: "produce-single", run: threeWays("Produce, one record a request", single.produce, goals{speed: times(1.6)}, level)},
			{name: "produce-synced", run: syncing(true, oneWay("The same on one partition: both sync", crowded.produce, goals{speed: times(10)}))},
			{name: "produce-16kB", run: threeWays("Produce, 16 kB batches", small.produce, goals{times(2.2), times(3)}, level)},
			{name: "produce-1MB", run: threeWays("Produce, 1 MB batches", large.produce, goals{times(2), times(2)}, level)},
			{name: "produce-zstd", run: syncing(false, oneWay("Produce, zstd batches of JSON", packed.produce, goals{speed: times(1.3)}))},
			{name: "consume", run: syncing(false, oneWay("Consume, 1 MiB fetches", large.consume, goals{speed: times(1.3)}))},
			{name: "consume-old", run: syncing(false, readOldData(large, small))},
			{name: "latency", run: syncing(false, reachWaitingConsumer(small))},
			{name: "compact", run: syncing(false, compact)},
			{name: "memory", run: peakMemory},
			{name: "perf-tools", run: syncing(false, confirmWithPerfTools), large: true},
			{name: "commit", run: threeWays("Commit offsets, 100 groups", commitOffsets, goals{}, goals{})},
			{name: "transact-1", run: threeWays("Transactions, 1 producer", transact(1), level, level)},
			{name: "transact-32", run: threeWays("Transactions, 32 producers", transact(32), level, level)},
			{name: "config", run: changeConfig("Change a topic's config")},
			{name: "commands", run: timeCommands},
		}},
		{"One broker, 10,000 partitions", 1, []scenario{
			{name: "partitions", run: syncing(false, holdPartitions(10_000)), large: true},
		}},
		{"ACLs", 0, []scenario{
			{name: "acls", run: costOfACLs("Produce, one record a request", single.produce)},
		}},
		{"One broker, over TLS", 1, []scenario{
			{name: "tls-produce-16kB", run: overTLS(threeWays("Produce over TLS, 16 kB batches", small.produce, level, level))},
			{name: "tls-produce-1MB", run: overTLS(threeWays("Produce over TLS, 1 MB batches", large.produce, level, level))},
			{name: "tls-consume", run: overTLS(oneWay("Consume over TLS", large.consume, level))},
		}},
		{"Plugins", 1, []scenario{
			{name: "plugin-start", run: startWithWASM, klammOnly: true},
			{name: "plugin-check", run: checkProduced, klammOnly: true},
			{name: "plugin-compact", run: compactInEachRuntime, klammOnly: true},
		}},
		{"Three brokers", 3, []scenario{
			{name: "cluster-produce-16kB", run: oneWay("Produce to 3 replicas, 16 kB batches", smallCopied.produce, goals{speed: times(2)})},
			{name: "cluster-produce-1MB", run: oneWay("Produce to 3 replicas, 1 MB batches", largeCopied.produce, level)},
			{name: "cluster-transact-32", run: oneWay("Transactions on 3 replicas, 32 producers", transact(32), level)},
			{name: "cluster-config", run: changeConfig("Change a topic's config through another broker")},
			{name: "failover-99", run: loseBrokers(99, bar{below: 1000, timesBetter: 10})},
		}},
		{"Three brokers, 10,000 partitions", 3, []scenario{
			{name: "failover-10k", run: loseBrokers(10_000, under(3000)), large: true, slow: true},
		}},
		{"Ten times the job", 0, []scenario{
			{name: "scale-partitions", run: scale("partition", 1000, addPartitions), klammOnly: true},
			{name: "scale-segments", run: scale("segment", 1000, addSegments), klammOnly: true},
			{name: "scale-groups", run: scale("group", 10_000, addGroups), klammOnly: true},
			{name: "scale-keys", run: scale("key", 50_000, addKeys), klammOnly: true},
			{name: "scale-connections", run: scale("connection", 1000, addConnections), klammOnly: true},
		}},
	}
}

func scenarioNames() string {
	var names strings.Builder
	for _, suite := range suites() {
		names.WriteString("\n ")
		for _, s := range suite.scenarios {
			names.WriteString(" " + s.name)
		}
	}
	return names.String()
}
