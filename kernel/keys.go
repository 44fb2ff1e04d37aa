package kernel

import (
	"math"
	"time"

	"github.com/klamm/klamm/internal/placement"
	"github.com/klamm/klamm/kernel/config"
)

// Who this broker is.
var (
	brokerID = config.Int("broker.id", -1, "This broker's id. With -1 it is the one in the log folders; a new broker is 1 if it is standalone, "+
		"and otherwise gets one from the cluster.", config.Synonym("node.id", 1), config.AtLeast(-1))
	reservedIDs = config.Int("reserved.broker.max.id", 1000, "Ids that the cluster gives out lie above this.", config.Between(0, math.MaxInt32/2))
	brokerRack  = config.String("broker.rack", "", "This broker's rack. A new partition's replicas go to as many racks as they can.")
	clusterID   = config.String("cluster.id", "", "The id that a new cluster gets and an existing one must have. By default a new one is random.")
)

var logFormat = config.String("log.format", "text", "How log lines are written to standard error: text or json.", config.OneOf("text", "json"))

// Where the cluster's metadata is.
var (
	backendName = config.String("coordination.backend", "", "Where the cluster's metadata is kept: embedded, memory, quorum, zookeeper, etcd, or the name of an executable in plugin.dir. "+
		"By default controller.quorum.voters, zookeeper.connect or etcd.endpoints chooses it, and without them it is embedded.")
	processRoles = config.List("process.roles", nil, "A broker serves clients, and a controller votes in the quorum. A node that is both and names no other is standalone.",
		config.OneOf("broker", "controller"))
	quorumVoters    = config.List("controller.quorum.voters", nil, "The quorum's voters, as id@host:port.")
	quorumBootstrap = config.List("controller.quorum.bootstrap.servers", nil, "The quorum's voters, as host:port, if controller.quorum.voters is not set.")
)

// The log store.
var (
	logDirs = config.List("log.dirs", []string{"klamm-data"}, "The folders that hold the logs, best one for each disk.",
		config.Synonym("log.dir", 1))
	recoveryThreads = config.Int("num.recovery.threads.per.data.dir", 4, "How many logs of one folder are opened at once at the start.", config.AtLeast(1))
	indexCacheBytes = config.Long("log.index.cache.bytes", 16<<20, "The memory for index pages of closed segments.", config.AtLeast(1<<16))
	maxOpenFiles    = config.Int("log.max.open.files", 0, "How many segment files stay open while unused. With 0 it follows the process's limit.", config.AtLeast(0))
	scanInterval    = config.Millis("log.scan.interval.ms", 24*time.Hour, "The pause between two scans of all logs for damage. "+
		"The first begins after a minute, or after this if it is shorter.", config.AtLeast(1))
	scanRate = config.Long("log.scan.max.bytes.per.second", 8<<20, "How fast the scan for damage reads.", config.ClusterWide(), config.AtLeast(1))

	checkpointInterval = config.Millis("replica.high.watermark.checkpoint.interval.ms", 5*time.Second,
		"How often watermarks and recovery points are written down.", config.AtLeast(1))
	producerExpiry = config.Millis("producer.id.expiration.ms", 24*time.Hour,
		"How long a partition remembers an idempotent producer that has gone quiet.", config.ClusterWide(), config.AtLeast(1))
	producerExpiryCheck = config.Millis("producer.id.expiration.check.interval.ms", 10*time.Minute,
		"How often quiet producers are looked for.", config.AtLeast(1))
)

// Topics and their leaders.
var (
	autoCreate = config.Bool("auto.create.topics.enable", true, "Whether a client that asks about an unknown topic may have it created.",
		config.ClusterWide())
	defaultPartitions = config.Int("num.partitions", 1, "The partitions of a topic that is created without a number.",
		config.ClusterWide(), config.Between(1, placement.MaxPerRequest))
	defaultReplicas = config.Int("default.replication.factor", 1, "The replicas of a topic that is created without a number.",
		config.ClusterWide(), config.Between(1, math.MaxInt16))
	deleteTopics    = config.Bool("delete.topic.enable", true, "Whether topics can be deleted.")
	uncleanElection = config.Bool("unclean.leader.election.enable", false,
		"Whether a replica that is not in sync may lead when no other can. Acknowledged records may be lost.", config.Topic("unclean.leader.election.enable"))
	autoRebalance = config.Bool("auto.leader.rebalance.enable", true, "Whether the controller gives partitions back to their preferred leaders.",
		config.ClusterWide())
	rebalanceSeconds = config.Int("leader.imbalance.check.interval.seconds", 300, "How often the controller gives partitions back to their preferred leaders, to the nearest 5 seconds.",
		config.ClusterWide(), config.AtLeast(1))
	imbalancePercent = config.Int("leader.imbalance.per.broker.percentage", 10,
		"The share of its preferred partitions that a broker may be without before it gets them back.", config.ClusterWide(), config.Between(0, 100))
	controlledShutdown = config.Bool("controlled.shutdown.enable", true, "Whether a broker hands its leaderships over before it stops.")
	handOverTimeout    = config.Millis("controlled.shutdown.timeout.ms", 15*time.Second,
		"How long a stopping broker waits for a live replica that is not in sync, or for a controller, before it stops anyway.", config.Between(1, math.MaxInt32))
)

var keys = []config.Declared{
	brokerID, reservedIDs, brokerRack, clusterID, logFormat, backendName, processRoles, quorumVoters, quorumBootstrap,
	logDirs, recoveryThreads, indexCacheBytes, maxOpenFiles, scanInterval, scanRate, checkpointInterval, producerExpiry, producerExpiryCheck,
	autoCreate, defaultPartitions, defaultReplicas, deleteTopics, uncleanElection, autoRebalance, rebalanceSeconds, imbalancePercent,
	controlledShutdown, handOverTimeout,
}
