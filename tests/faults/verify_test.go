//go:build faults

package faults

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/tests/faults/history"
	"github.com/klamm/klamm/tests/internal/fixture"
)

const maxAnomaliesShown = 20

// check reads everything with fresh clients, while the load is paused, and judges the history.
func (c *cluster) check() {
	l := c.load
	admin := kadm.NewClient(l.client())
	defer admin.Close()
	within := func(what string, attempt func(context.Context) error) {
		c.t.Helper()
		c.await(what, func() error {
			ctx, cancel := context.WithTimeout(c.t.Context(), fixture.Patience/4)
			defer cancel()
			return attempt(ctx)
		})
	}
	within("reassignments to end", func(ctx context.Context) error { return l.noneMoving(ctx, admin) })
	var ends kadm.ListedOffsets
	within("hanging transactions to end", func(ctx context.Context) (err error) {
		ends, err = l.stableEnds(ctx, admin)
		return err
	})
	var final []history.Record
	within("the final read", func(ctx context.Context) (err error) {
		final, err = l.readTo(ctx, ends)
		return err
	})
	var found map[slot]int64
	within("the committed offsets", func(ctx context.Context) (err error) {
		found, err = l.lookUp(ctx, admin)
		return err
	})
	within("the brokers to agree on the config", func(ctx context.Context) (err error) {
		found[slot{partition: l.ledger[0]}], err = l.counted(ctx)
		return err
	})
	if anomalies := l.judge(final, found); len(anomalies) > 0 {
		for _, a := range anomalies[:min(len(anomalies), maxAnomaliesShown)] {
			c.t.Error(a)
		}
		c.t.Fatalf("the history has %d anomalies", len(anomalies))
	}
	within("the brokers to agree on the plugin", l.onePlugin)
	c.await("the replicas to be equal", c.compareReplicas)
}

func (l *load) judge(final []history.Record, found map[slot]int64) []history.Anomaly {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.clock++
	for s := range l.slots {
		l.history.Lookups = append(l.history.Lookups, history.Lookup{Slot: s.String(), Value: found[s], At: l.clock})
	}
	l.history.Final = final
	kept := map[string]bool{}
	for _, r := range final {
		kept[r.ID] = true
	}
	if slices.ContainsFunc(l.history.Writes, func(w history.Write) bool { return w.Transaction == "" && w.Partition.Compacted && !kept[w.ID] }) {
		l.tally[compactions]++
	}
	return l.history.Check()
}

func (l *load) noneMoving(ctx context.Context, admin *kadm.Client) error {
	var partitions kadm.TopicsSet
	for _, p := range l.partitions() {
		partitions.Add(p.Topic, p.Index)
	}
	moves, err := admin.ListPartitionReassignments(ctx, partitions)
	if err == nil && len(moves.Sorted()) > 0 {
		return fmt.Errorf("these are under way: %+v", moves.Sorted())
	}
	return err
}

// stableEnds returns the ends of the logs, once neither a coordinator nor a partition knows of an open transaction.
func (l *load) stableEnds(ctx context.Context, admin *kadm.Client) (kadm.ListedOffsets, error) {
	open, err := admin.ListTransactions(ctx, nil, []string{"Ongoing", "PrepareCommit", "PrepareAbort"})
	if err != nil || len(open) > 0 {
		return nil, errors.Join(err, fmt.Errorf("these are open: %+v", open))
	}
	stable, stableErr := admin.ListCommittedOffsets(ctx, l.topics()...)
	ends, endsErr := admin.ListEndOffsets(ctx, l.topics()...)
	err = errors.Join(stableErr, endsErr, stable.Error(), ends.Error())
	for _, p := range l.partitions() {
		end, found := ends.Lookup(p.Topic, p.Index)
		if below, _ := stable.Lookup(p.Topic, p.Index); !found || below.Offset != end.Offset {
			err = errors.Join(err, fmt.Errorf("%v is stable below %d of %d", p, below.Offset, end.Offset))
		}
	}
	return ends, err
}

func (l *load) readTo(ctx context.Context, ends kadm.ListedOffsets) (records []history.Record, err error) {
	unread := map[history.Partition]int64{}
	ends.Each(func(end kadm.ListedOffset) {
		if end.Offset > 0 {
			unread[partitionOf(end.Topic, end.Partition)] = end.Offset
		}
	})
	client := l.client(append(l.reading(), kgo.KeepControlRecords(), kgo.FetchMaxWait(20*time.Millisecond))...)
	defer client.Close()
	for len(unread) > 0 {
		fetches := client.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			return nil, fmt.Errorf("read up to %v: %w", unread, err)
		}
		for r := range fetches.RecordsAll() {
			record := decode(r)
			if !r.Attrs.IsControl() {
				records = append(records, record)
			}
			if r.Offset+1 >= unread[record.Partition] {
				delete(unread, record.Partition)
			}
		}
	}
	return records, nil
}

// lookUp returns the groups' offsets. One that is in a hanging transaction is an error.
func (l *load) lookUp(ctx context.Context, admin *kadm.Client) (map[slot]int64, error) {
	found, groups := map[slot]int64{}, map[string]bool{}
	l.with(func() {
		for s := range l.slots {
			found[s], groups[s.group] = history.None, true
		}
	})
	delete(groups, "")
	for group, fetched := range admin.FetchManyOffsets(kadm.RequireStable(ctx), slices.Collect(maps.Keys(groups))...) {
		if err := errors.Join(fetched.Err, fetched.Fetched.Error()); err != nil && !errors.Is(err, kerr.GroupIDNotFound) {
			return nil, fmt.Errorf("group %s: %w", group, err)
		}
		fetched.Fetched.Each(func(o kadm.OffsetResponse) { found[slot{group, partitionOf(o.Topic, o.Partition)}] = o.At })
	}
	return found, nil
}

// counted returns the setting that the configurer counts up, once all brokers have the same.
func (l *load) counted(ctx context.Context) (int64, error) {
	var values []int64
	for _, b := range l.brokers {
		response, err := b.ask(ctx, &kmsg.DescribeConfigsRequest{Version: 2, Resources: []kmsg.DescribeConfigsRequestResource{
			{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: l.ledger[0].Topic, ConfigNames: []string{countedKey}},
		}})
		if err != nil {
			return 0, err
		}
		resource := response.(*kmsg.DescribeConfigsResponse).Resources[0]
		if err := kerr.ErrorForCode(resource.ErrorCode); err != nil {
			return 0, err
		}
		value, err := strconv.ParseInt(*resource.Configs[0].Value, 10, 64)
		if err != nil {
			return 0, err
		}
		if value < countedFrom {
			value = history.None
		}
		values = append(values, value)
	}
	if slices.Min(values) != slices.Max(values) {
		return 0, fmt.Errorf("%s is %v", countedKey, values)
	}
	return values[0], nil
}

// onePlugin fails unless every broker runs the version that is stored as in force.
func (l *load) onePlugin(ctx context.Context) error {
	answer, err := l.brokers[0].call(ctx, http.MethodGet, "/api/v1/plugins", "")
	if err != nil {
		return err
	}
	var list struct {
		Plugins []struct {
			Name            string
			Stored, Brokers []struct {
				Version string
				Healthy bool
			}
		}
	}
	if err := json.Unmarshal([]byte(answer), &list); err != nil {
		return err
	}
	agreeing := 0
	for _, p := range list.Plugins {
		for _, b := range p.Brokers {
			if p.Name == pluginName && len(p.Stored) > 0 && b.Healthy && b.Version == p.Stored[0].Version {
				agreeing++
			}
		}
	}
	if agreeing != size {
		return fmt.Errorf("%d brokers run what is stored: %+v", agreeing, list)
	}
	return nil
}

// compareReplicas covers the internal topics too. It can fail for a moment, while a cleaner swaps files.
func (c *cluster) compareReplicas() error {
	v, err := c.agreedView(nil)
	if err != nil {
		return err
	}
	for name, p := range v.partitions {
		want, err := c.brokers[p.Leader-1].segments(name)
		for _, id := range p.Replicas {
			if id != p.Leader {
				got, readErr := c.brokers[id-1].segments(name)
				if err = errors.Join(err, readErr); err == nil {
					err = history.CompareReplicas(want, got, name.Compacted)
				}
			}
			if err != nil {
				return fmt.Errorf("%v on its leader %d and on broker %d: %w", name, p.Leader, id, err)
			}
		}
	}
	return nil
}

func (b *broker) segments(p history.Partition) (all []byte, err error) {
	files, err := filepath.Glob(filepath.Join(b.dataDir, p.String(), "*.log"))
	if err == nil && len(files) == 0 {
		return nil, fmt.Errorf("%s has no segment", b.Name)
	}
	for _, file := range files {
		data, readErr := os.ReadFile(file)
		all, err = append(all, data...), errors.Join(err, readErr)
	}
	return all, err
}
