// Package admin serves the APIs that change topics and move partitions, and those that only tools use.
package admin

import (
	"context"
	"iter"
	"maps"
	"slices"
	"time"

	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/kernel/metadata"
	"github.com/klamm/klamm/plugins/kafka/api"
	"github.com/klamm/klamm/storage"
)

const (
	// A request's timeout is kept between these. Clients send 0 to mean "start it, and don't wait", not "fail".
	minTimeout = 5 * time.Second
	maxTimeout = 5 * time.Minute
	// maxListingBytes caps the requests that list partitions. It is enough for 100,000 of them.
	maxListingBytes = 4 << 20
)

type service struct{ host *kernel.Host }

// Register adds the APIs to the table.
func Register(h *kernel.Host, t *api.Table) {
	s := &service{host: h}
	limitPartitions(h)
	alter, describe := []api.Need{api.Cluster(kernel.Alter)}, []api.Need{api.Cluster(kernel.Describe)}
	api.Serve(t, api.Spec{Max: 7, MaxBytes: maxListingBytes, Needs: []api.Need{
		api.Cluster(kernel.Create), api.Topic(kernel.Create), api.Topic(kernel.DescribeConfigs),
	}}, s.createTopics)
	api.Serve(t, api.Spec{Max: 6, Needs: []api.Need{
		api.Cluster(kernel.Delete), api.Topic(kernel.Delete), api.Topic(kernel.Describe),
	}}, s.deleteTopics)
	api.Serve(t, api.Spec{Max: 3, Needs: []api.Need{api.Topic(kernel.Alter)}}, s.createPartitions)
	api.Serve(t, api.Spec{Max: 2, Needs: alter}, s.electLeaders)
	api.Serve(t, api.Spec{Max: 1, MaxBytes: maxListingBytes, Needs: alter}, s.alterReassignments)
	api.Serve(t, api.Spec{Needs: describe}, s.listReassignments)
	api.Serve(t, api.Spec{Max: 5, Needs: describe}, s.describeLogDirs)
	api.Serve(t, api.Spec{Max: 3, Needs: describe, Fallback: true}, describeACLs)
	api.Serve(t, api.Spec{Max: 3, Needs: alter, Fallback: true}, createACLs)
	api.Serve(t, api.Spec{Max: 3, Needs: alter, Fallback: true}, deleteACLs)
	api.Serve(t, api.Spec{Max: 0, Needs: describe, Fallback: true}, describeSCRAM)
}

// within returns a completion that does its work within a request's timeout.
func within(timeoutMillis int32, work func(ctx context.Context)) api.Completion {
	return func(ctx context.Context) {
		ctx, cancel := context.WithTimeout(ctx, min(max(time.Duration(timeoutMillis)*time.Millisecond, minTimeout), maxTimeout))
		defer cancel()
		work(ctx)
	}
}

// awaitShown holds a reply until this broker's image shows the changes, so that the client's next request finds them.
// They are stored already, so it gives up in good time for the reply to say so.
func (s *service) awaitShown(ctx context.Context, timeoutMillis int32, changes []func(*metadata.Image) bool) {
	ctx, cancel := context.WithTimeout(ctx, time.Duration(timeoutMillis)*time.Millisecond/2)
	defer cancel()
	for _, shown := range changes {
		_ = s.host.AwaitImage(ctx, shown)
	}
}

// firstOfEach yields the first item of each key, and whether the key comes again.
func firstOfEach[T any, K comparable](items []T, key func(T) K) iter.Seq2[T, bool] {
	return func(yield func(T, bool) bool) {
		counts := map[K]int{}
		for _, item := range items {
			counts[key(item)]++
		}
		for _, item := range items {
			count := counts[key(item)]
			delete(counts, key(item))
			if count > 0 && !yield(item, count > 1) {
				return
			}
		}
	}
}

// byTopic yields each topic of a map with its partitions, all in order.
func byTopic[V any](m map[storage.TopicPartition]V) iter.Seq2[string, []storage.TopicPartition] {
	return func(yield func(string, []storage.TopicPartition) bool) {
		for rest := slices.SortedFunc(maps.Keys(m), storage.TopicPartition.Compare); len(rest) > 0; {
			n := 1
			for n < len(rest) && rest[n].Topic == rest[0].Topic {
				n++
			}
			if !yield(rest[0].Topic, rest[:n]) {
				return
			}
			rest = rest[n:]
		}
	}
}

// A selection is the partitions that a request lists. Nil is all.
type selection map[storage.TopicPartition]bool

// selectionOf is nil if the list is null.
func selectionOf[T any](topics []T, split func(T) (string, []int32)) selection {
	if topics == nil {
		return nil
	}
	s := selection{}
	for _, t := range topics {
		name, partitions := split(t)
		for _, p := range partitions {
			s[storage.TopicPartition{Topic: name, Partition: p}] = true
		}
	}
	return s
}

// selected returns the part of m that s selects.
func selected[V any](m map[storage.TopicPartition]V, s selection) map[storage.TopicPartition]V {
	m = maps.Clone(m)
	maps.DeleteFunc(m, func(tp storage.TopicPartition, _ V) bool { return s != nil && !s[tp] })
	return m
}

// brokerIDs keeps nil and empty apart.
func brokerIDs(numbers []int32) []metadata.BrokerID {
	if numbers == nil {
		return nil
	}
	ids := make([]metadata.BrokerID, len(numbers))
	for i, n := range numbers {
		ids[i] = metadata.BrokerID(n)
	}
	return ids
}
