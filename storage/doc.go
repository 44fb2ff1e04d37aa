// Package storage keeps partitions on disk in Apache Kafka's file formats.
//
// A [Store] owns the log folders and a [Log] is one partition. Both are safe for concurrent use. The package decides
// nothing about replication or cleanup: it appends, reads, syncs, truncates and rewrites when it is told to.
// docs/storage.md describes the files, recovery and the handling of damage.
package storage
