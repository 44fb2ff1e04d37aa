package main

import (
	"context"
	"fmt"
	"os/exec"
	"path/filepath"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/internal/process"
	"github.com/klamm/klamm/internal/realkafka"
	"github.com/klamm/klamm/internal/realklamm"
)

// The contenders' names.
const (
	klamm = "Klamm"
	kafka = "Kafka"
)

// A contender is all that the benchmark does differently for Klamm and for Kafka.
type contender struct {
	name  string
	onJVM bool

	// syncKey is the broker setting that makes a lone broker sync before it acknowledges, or not.
	syncKey, syncOn, syncOff string
	syncsByDefault           bool

	// prepare lays out size brokers under dir, with ids from 1. It starts nothing.
	prepare func(ctx context.Context, dir string, size int) (*cluster, error)

	// tool prepares a tool such as "topics": Klamm's command, or Kafka's script.
	tool func(ctx context.Context, name string, args ...string) *exec.Cmd

	// controller asks a broker for the id of the active controller.
	controller func(ctx context.Context, addr string) (int32, error)
}

func (p plan) contenders(ctx context.Context, dir string) ([]contender, error) {
	var all []contender
	if p.only != "kafka" {
		binary, err := realklamm.Build(ctx, dir)
		if err != nil {
			return nil, err
		}
		all = append(all, klammContender(binary, p.store))
	}
	if p.only != "klamm" {
		release, err := realkafka.Install(ctx, realkafka.V4)
		if err != nil {
			return nil, err
		}
		all = append(all, kafkaContender(release.Tuned()))
	}
	return all, nil
}

func klammContender(binary realklamm.Klamm, store string) contender {
	return contender{
		name:    klamm,
		syncKey: "log.sync.sole.replica", syncOn: "true", syncOff: "false", syncsByDefault: true,
		tool: func(ctx context.Context, name string, args ...string) *exec.Cmd {
			return process.Command(ctx, string(binary), append([]string{name}, args...)...)
		},
		prepare: func(ctx context.Context, dir string, size int) (*cluster, error) {
			switch {
			case size == 1:
				broker, err := binary.NewStandalone(dir)
				return &cluster{brokers: []*process.Broker{broker}}, err
			case store == "zookeeper":
				return klammOnZooKeeper(ctx, binary, dir, size)
			}
			return klammOnQuorum(binary, dir, size)
		},
		controller: func(ctx context.Context, addr string) (int32, error) {
			metadata, err := describe(ctx, addr)
			if err != nil {
				return 0, err
			}
			return metadata.ControllerID, nil
		},
	}
}

func klammOnQuorum(binary realklamm.Klamm, dir string, size int) (*cluster, error) {
	quorum, err := realklamm.NewQuorum(size)
	c := &cluster{brokers: make([]*process.Broker, size)}
	for i := 0; i < size && err == nil; i++ {
		c.brokers[i], err = binary.NewQuorumBroker(dir, i+1, quorum)
	}
	return c, err
}

func klammOnZooKeeper(ctx context.Context, binary realklamm.Klamm, dir string, size int) (*cluster, error) {
	release, err := realkafka.Install(ctx, realkafka.V3)
	if err != nil {
		return nil, err
	}
	zooKeeper, err := release.NewZooKeeper(filepath.Join(dir, "zookeeper"))
	if err != nil {
		return nil, err
	}
	c := &cluster{zooKeeper: zooKeeper}
	for id := 1; id <= size; id++ {
		broker, err := binary.NewZooKeeperBroker(filepath.Join(dir, fmt.Sprint("klamm-", id)), id, zooKeeper.Addr)
		if err != nil {
			return nil, err
		}
		c.brokers = append(c.brokers, broker)
	}
	return c, nil
}

func kafkaContender(release *realkafka.Kafka) contender {
	return contender{
		name:    kafka,
		onJVM:   true,
		syncKey: "log.flush.interval.messages", syncOn: "1", syncOff: "9223372036854775807",
		tool: func(ctx context.Context, name string, args ...string) *exec.Cmd {
			return release.Command(ctx, "kafka-"+name, args...)
		},
		prepare: func(ctx context.Context, dir string, size int) (*cluster, error) {
			// Left alone, Kafka keeps a deleted topic's files for a minute, and their writeback would slow its next rounds.
			brokers, err := release.NewKRaftCluster(ctx, dir, size, "log.segment.delete.delay.ms=100", "log.initial.task.delay.ms=100")
			return &cluster{brokers: brokers}, err
		},
		// In Metadata, Kafka names a random broker as the controller.
		controller: func(ctx context.Context, addr string) (int32, error) {
			response, err := ask[*kmsg.DescribeQuorumResponse](ctx, addr, &kmsg.DescribeQuorumRequest{
				Topics: []kmsg.DescribeQuorumRequestTopic{{Topic: "__cluster_metadata", Partitions: []kmsg.DescribeQuorumRequestTopicPartition{{}}}},
			})
			if err != nil {
				return 0, err
			}
			if len(response.Topics) != 1 || len(response.Topics[0].Partitions) != 1 {
				return 0, wrongAnswer(response)
			}
			quorum := response.Topics[0].Partitions[0]
			return quorum.LeaderID, kerr.ErrorForCode(quorum.ErrorCode)
		},
	}
}
