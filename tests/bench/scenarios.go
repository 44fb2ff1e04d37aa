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

// A scenario records rows in its trial. It leaves every broker running, and no topic behind.
type scenario struct {
	name      string
	run       func(context.Context, *trial) error
	large     bool // Not part of -quick, and run on Kafka only with -slow.
	klammOnly bool
}

func suites() []suite {
	var (
		large  = producers{records: 1000, valueBytes: 1000, connections: 4, partitions: 4, inFlight: 5}
		small  = producers{records: 150, valueBytes: 100, connections: 4, partitions: 4, inFlight: 5}
		single = producers{records: 1, valueBytes: 100, connections: 32, partitions: 4, inFlight: 1}

		// Each of three brokers leads two partitions.
		largeCopied = producers{records: 1000, valueBytes: 1000, connections: 6, partitions: 6, inFlight: 5}
		smallCopied = producers{records: 150, valueBytes: 100, connections: 6, partitions: 6, inFlight: 5}
	)
	return []suite{
		{"Start", 0, []scenario{
			{name: "start", run: start},
		}},
		{"One broker", 1, []scenario{
			{name: "produce-single", run: threeWays("Produce, one record a request, 32 connections", single.produce, asFastAsKafka)},
			{name: "produce-16kB", run: threeWays("Produce, 16 kB batches of 100 B records", small.produce, asFastAsKafka)},
			{name: "produce-1MB", run: threeWays("Produce, 1 MB batches of 1 kB records", large.produce, asFastAsKafka)},
			{name: "consume", run: threeWays("Consume, 1 MiB fetches", large.consume, asFastAsKafka)},
			{name: "commit", run: threeWays("Commit offsets, 100 groups", commitOffsets, bar{})},
			{name: "transact-1", run: threeWays("Transactions, 1 producer", transact(1), asFastAsKafka)},
			{name: "transact-32", run: threeWays("Transactions, 32 producers", transact(32), asFastAsKafka)},
			{name: "config", run: changeConfig("Change a topic's config")},
			{name: "commands", run: timeCommands},
		}},
		{"ACLs", 0, []scenario{
			{name: "acls", run: costOfACLs("Produce, one record a request", single.produce)},
		}},
		{"One broker, over TLS", 1, []scenario{
			{name: "tls-produce-16kB", run: overTLS(threeWays("Produce, 16 kB batches of 100 B records", small.produce, asFastAsKafka))},
			{name: "tls-produce-1MB", run: overTLS(threeWays("Produce, 1 MB batches of 1 kB records", large.produce, asFastAsKafka))},
			{name: "tls-consume", run: overTLS(oneWay("Consume, 1 MiB fetches", large.consume, asFastAsKafka))},
		}},
		{"Plugins", 1, []scenario{
			{name: "plugin-start", run: startWithWASM, klammOnly: true},
			{name: "plugin-check", run: checkProduced, klammOnly: true},
			{name: "plugin-compact", run: compactInEachRuntime, klammOnly: true},
		}},
		{"Three brokers", 3, []scenario{
			{name: "cluster-produce-16kB", run: oneWay("Produce to 3 replicas, 16 kB batches", smallCopied.produce, asFastAsKafka)},
			{name: "cluster-produce-1MB", run: oneWay("Produce to 3 replicas, 1 MB batches", largeCopied.produce, asFastAsKafka)},
			{name: "cluster-transact-32", run: oneWay("Transactions on 3 replicas, 32 producers", transact(32), asFastAsKafka)},
			{name: "cluster-config", run: changeConfig("Change a topic's config through another broker")},
			{name: "failover-100", run: loseBrokers(100, under(1000))},
		}},
		{"Three brokers, many partitions", 3, []scenario{
			{name: "failover-10k", run: loseBrokers(10_000, under(3000)), large: true},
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
