package storage

import (
	"fmt"
	"path/filepath"
	"strconv"
	"strings"
)

// A segment's files are named by its base offset and one of these.
const (
	logSuffix       = ".log"
	indexSuffix     = ".index"
	timeIndexSuffix = ".timeindex"
	txnIndexSuffix  = ".txnindex"
	snapshotSuffix  = ".snapshot"
	unsyncedSuffix  = ".unsynced" // Klamm's own: an empty file beside a segment that was sealed before it was synced.
)

// A file that is on its way in or out has one of these as a second suffix.
const (
	cleanedStage = ".cleaned"
	swapStage    = ".swap"
	deletedStage = ".deleted"
	tempStage    = ".tmp"
)

// The other files of a log, and those of a log folder.
const (
	epochsFile    = "leader-epoch-checkpoint"
	topicIDFile   = "partition.metadata"
	cuttingFile   = ".klamm_cutting"
	spareIDPrefix = ".klamm_topic_" // An empty file, whose name ends in the topic id.

	metaFile          = "meta.properties"
	lockFile          = ".lock"
	bootFile          = ".klamm_boot"
	cleanShutdownFile = ".kafka_cleanshutdown"
)

// A log's folder that is no longer in use ends in one of these.
const (
	deleteEnding = "-delete"
	strayEnding  = "-stray"
)

const (
	offsetDigits  = 20
	maxNameBytes  = 255
	maxTopicBytes = 249
)

// stem returns the path of a segment's files without their suffix.
func stem(dir string, base Offset) string {
	return filepath.Join(dir, fmt.Sprintf("%0*d", offsetDigits, base))
}

// segmentFile is a parsed name, such as 00000000000000000042.index.swap.
type segmentFile struct {
	base          Offset
	suffix, stage string
}

func parseSegmentFile(name string) (segmentFile, bool) {
	if len(name) <= offsetDigits || name[offsetDigits] != '.' {
		return segmentFile{}, false
	}
	base, err := strconv.ParseUint(name[:offsetDigits], 10, 63)
	file := segmentFile{base: Offset(base), suffix: name[offsetDigits:]}
	if dot := strings.LastIndexByte(file.suffix, '.'); dot > 0 {
		file.suffix, file.stage = file.suffix[:dot], file.suffix[dot:]
	}
	return file, err == nil
}

func (f segmentFile) path(dir string) string { return stem(dir, f.base) + f.suffix + f.stage }

// parseLogName reads the name of a folder that holds a log in use.
func parseLogName(name string) (TopicPartition, bool) {
	dash := strings.LastIndexByte(name, '-')
	partition, err := strconv.ParseInt(name[dash+1:], 10, 32)
	tp := TopicPartition{Topic: name[:max(dash, 0)], Partition: int32(partition)}
	return tp, err == nil && tp.isLegal() && tp.String() == name
}

// isLegal reports whether Kafka allows the name, which also makes it safe in a path and in a checkpoint.
func (tp TopicPartition) isLegal() bool {
	illegal := func(r rune) bool {
		return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '0' || r > '9') && r != '.' && r != '_' && r != '-'
	}
	return tp.Partition >= 0 && tp.Topic != "" && tp.Topic != "." && tp.Topic != ".." &&
		len(tp.Topic) <= maxTopicBytes && !strings.ContainsFunc(tp.Topic, illegal)
}

// retiredName returns the name for a log's folder once it is deleted or set aside. A long topic is cut to fit.
func retiredName(tp TopicPartition, unique [16]byte, ending string) string {
	rest := fmt.Sprintf("-%d.%x%s", tp.Partition, unique, ending)
	return tp.Topic[:min(len(tp.Topic), maxNameBytes-len(rest))] + rest
}

// isDeletedLog reports whether retiredName made the name for a deletion.
func isDeletedLog(name string) bool {
	name, deleted := strings.CutSuffix(name, deleteEnding)
	dot := strings.LastIndexByte(name, '.')
	_, isLog := parseLogName(name[:max(dot, 0)])
	return deleted && isLog && len(name)-dot-1 == 32
}
