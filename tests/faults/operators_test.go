//go:build faults

package faults

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/klamm/klamm/internal/wasmtest"
	"github.com/klamm/klamm/sdk/abi"
)

const (
	pluginName = "accept-all"
	// countedKey is a setting with no effect at the values that it gets, which count up from countedFrom.
	countedKey, countedFrom = "max.message.bytes", 2_000_000
)

// choices are settings that change how the ledger is written.
var choices = [][]string{
	{"min.insync.replicas", "1", "2"},
	{"segment.bytes", "2048", "8192", "65536"},
	{"compression.type", "producer", "uncompressed", "lz4"},
	{"flush.messages", "1", "1000000"},
	{"message.timestamp.type", "CreateTime", "LogAppendTime"},
}

func (l *load) configurer(string) step {
	count := int64(countedFrom)
	return func(dice *rand.Rand) error {
		count++
		choice := choices[dice.IntN(len(choices))]
		changes := []kadm.AlterConfig{{Name: countedKey, Value: new(fmt.Sprint(count))}, {Name: choice[0], Value: &choice[1+dice.IntN(len(choice)-1)]}}
		return l.commit("", map[slot]int64{{partition: l.ledger[0]}: count}, func() error {
			results, err := l.admin.AlterTopicConfigs(l.ctx, changes, l.ledger[0].Topic)
			if err == nil {
				err = results[0].Err
			}
			if err == nil {
				l.did(configChanges)
			}
			return err
		})
	}
}

// install puts a version of a produce check in force. Versions differ only in a section that nothing reads.
func (l *load) install(through *broker, version int) error {
	noRejection := make([]byte, 1+4+4)
	accept := wasmtest.Guest{Manifest: wasmtest.Manifest(abi.Version, pluginName, wasmtest.Check), Data: wasmtest.Reply(noRejection)}
	module := slices.Concat(accept.Module().Assemble(), wasmtest.Section(0, fmt.Append([]byte("\x07version"), version)))
	_, err := through.call(l.ctx, http.MethodPost, "/api/v1/plugins", string(module))
	return err
}

// swapper upgrades the plugin, and rolls some upgrades back.
func (l *load) swapper(string) step {
	upgraded := false
	return func(dice *rand.Rand) (err error) {
		through := l.brokers[dice.IntN(size)]
		if upgraded && dice.IntN(2) == 0 {
			_, err = through.call(l.ctx, http.MethodPost, "/api/v1/plugins/"+pluginName+"/rollback", "")
			upgraded = false
		} else {
			err = l.install(through, dice.Int())
			upgraded = err == nil
		}
		if err == nil {
			l.did(pluginSwaps)
		}
		return err
	}
}

// mover gives a partition two or three replicas in any order, whether or not its last move is over.
func (l *load) mover(string) step {
	admin := kadm.NewClient(l.lasting())
	return func(dice *rand.Rand) error {
		movable := l.movable()
		p, count := movable[dice.IntN(len(movable))], 2
		if p.Compacted && dice.IntN(2) == 0 {
			count = size
		}
		var replicas []int32
		for _, index := range dice.Perm(size)[:count] {
			replicas = append(replicas, l.brokers[index].id)
		}
		var request kadm.AlterPartitionAssignmentsReq
		request.Assign(p.Topic, p.Index, replicas)
		results, err := admin.AlterPartitionAssignments(l.ctx, request)
		if err = errors.Join(err, results.Error()); err == nil {
			l.did(reassignments)
		}
		return err
	}
}
