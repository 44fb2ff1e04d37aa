// Package health remembers which topics have a cleanup policy that is failing.
package health

import (
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"

	"github.com/klamm/klamm/internal/cleaning/gather"
	"github.com/klamm/klamm/storage"
)

// A Source is what found a fault: compaction of the partition with that index, or Survey.
type Source int32

// Survey is the source that asks about all of a topic's partitions at once.
const Survey Source = -1

// An Outcome is how a topic's policies fared.
type Outcome struct {
	// Signature spells out the policies and their settings.
	Signature string
	Err       error
}

// A Board holds each fault until its source next succeeds, or the topic's signature changes.
type Board struct {
	logger *slog.Logger
	mu     sync.Mutex
	faults map[string]map[Source]Outcome // By topic.
}

// NewBoard returns a board that logs when a topic falls ill and when it recovers.
func NewBoard(logger *slog.Logger) *Board {
	return &Board{logger: logger, faults: map[string]map[Source]Outcome{}}
}

// Err returns one of the topic's faults under that signature, or nil.
func (b *Board) Err(topic, signature string) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, fault := range b.faults[topic] {
		if fault.Signature == signature {
			return fault.Err
		}
	}
	return nil
}

// Unhealthy counts the topics that have a fault under their current signature.
func (b *Board) Unhealthy(signature func(topic string) string) (topics int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for topic, faults := range b.faults {
		if slices.ContainsFunc(slices.Collect(maps.Values(faults)), func(o Outcome) bool { return o.Signature == signature(topic) }) {
			topics++
		}
	}
	return topics
}

// Blaming returns a fault of the policy's under its topic's current signature, or nil.
func (b *Board) Blaming(policy string, signature func(topic string) string) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, topic := range slices.Sorted(maps.Keys(b.faults)) {
		for _, fault := range b.faults[topic] {
			if blame, ok := errors.AsType[*gather.PolicyError](fault.Err); ok && blame.Policy == policy && fault.Signature == signature(topic) {
				return fmt.Errorf("on topic %s: %.500s", topic, blame.Err.Error())
			}
		}
	}
	return nil
}

// Report records a source's latest outcome.
func (b *Board) Report(topic string, from Source, o Outcome) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.report(topic, from, o)
}

func (b *Board) report(topic string, from Source, o Outcome) {
	old, failed := b.faults[topic][from]
	switch {
	case o.Err != nil:
		if !failed || old.Signature != o.Signature {
			b.logger.Error("a cleanup policy is failing, so nothing is removed from its topic", "topic", topic, "error", o.Err)
		}
		if b.faults[topic] == nil {
			b.faults[topic] = map[Source]Outcome{}
		}
		b.faults[topic][from] = o
	case failed:
		if delete(b.faults[topic], from); len(b.faults[topic]) == 0 {
			delete(b.faults, topic)
			b.logger.Info("a topic's cleanup policies work again", "topic", topic)
		}
	}
}

// ReportSurvey records the outcomes for all of the broker's replicas, and forgets the faults of any others.
func (b *Board) ReportSurvey(outcomes map[storage.TopicPartition]Outcome) {
	worst := map[string]Outcome{}
	for tp, o := range outcomes {
		if worst[tp.Topic].Err == nil {
			worst[tp.Topic] = o
		}
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	for topic, o := range worst {
		b.report(topic, Survey, o)
	}
	maps.DeleteFunc(b.faults, func(topic string, faults map[Source]Outcome) bool {
		maps.DeleteFunc(faults, func(from Source, _ Outcome) bool {
			_, here := outcomes[storage.TopicPartition{Topic: topic, Partition: int32(from)}]
			if from == Survey {
				_, here = worst[topic]
			}
			return !here
		})
		return len(faults) == 0
	})
}
