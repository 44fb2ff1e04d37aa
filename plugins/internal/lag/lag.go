package lag

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/kernel/metadata"
	"github.com/klamm/klamm/plugins/kafka/api"
	"github.com/klamm/klamm/storage"
)

const (
	// measureWait bounds a measurement, and perCall the partitions in one call to a leader.
	measureWait = 3 * time.Second
	perCall     = 20_000
)

// A Lag is how far one commit is behind.
type Lag struct {
	Commit
	// Known is false if the partition's leader did not answer. The rest is then zero.
	Known bool
	// End is the high watermark, and Records the distance to it, as kafka-consumer-groups counts it.
	End     storage.Offset
	Records int64
	// OldestMillis is the timestamp of the first record that the group has yet to read.
	// It is 0 if there is none, or if the leader ran out of time to look.
	OldestMillis int64
}

// A Total adds up lags.
type Total struct {
	Records int64
	// OldestMillis is the earliest of the lags', or 0.
	OldestMillis int64
	// Unknown counts the lags that are left out.
	Unknown int
}

// Add adds l to the total.
func (t *Total) Add(l Lag) {
	t.Records += l.Records
	if l.OldestMillis > 0 && (t.OldestMillis == 0 || l.OldestMillis < t.OldestMillis) {
		t.OldestMillis = l.OldestMillis
	}
	if !l.Known {
		t.Unknown++
	}
}

// Seconds is the lag in time: the age of the oldest record that is yet to be read.
func Seconds(oldestMillis int64, now time.Time) float64 {
	if oldestMillis <= 0 {
		return 0
	}
	return float64(max(now.UnixMilli()-oldestMillis, 0)) / 1000
}

// A Meter measures lag anywhere in the cluster. It checks no rights, and does nothing until it is asked.
type Meter struct {
	host   *kernel.Host
	link   api.Link
	stamps stamps
}

// Open returns the broker's one meter. Call it while a module that needs "kafka" opens.
func Open(h *kernel.Host) *Meter {
	m, ok := kernel.Lookup[*Meter](h)
	if !ok {
		link, _ := kernel.Lookup[api.Link](h)
		m = &Meter{host: h, link: link}
		askLeader.Serve(link, m.answer)
		kernel.Provide(h, m)
	}
	return m
}

// Coordinated measures the groups that this broker coordinates. With an error, some of them are missing.
func (m *Meter) Coordinated(ctx context.Context) ([]Lag, error) {
	source, ok := kernel.Lookup[Commits](m.host)
	if !ok {
		return nil, nil
	}
	commits, err := source()
	return m.Measure(ctx, commits), err
}

// Measure returns a lag for each commit, in their order. Of one whose offset is negative it tells only the End.
func (m *Meter) Measure(ctx context.Context, commits []Commit) []Lag {
	ctx, cancel := context.WithTimeout(ctx, measureWait)
	defer cancel()
	image, lags, led := m.host.Image(), make([]Lag, len(commits)), map[metadata.BrokerID][]*Lag{}
	for i, c := range commits {
		lags[i].Commit = c
		if p := image.Partition(c.Partition); p != nil && p.Leader != metadata.NoBroker {
			led[p.Leader] = append(led[p.Leader], &lags[i])
		}
	}
	var asking sync.WaitGroup
	for leader, lags := range led {
		asking.Go(func() {
			for part := range slices.Chunk(lags, perCall) {
				m.ask(ctx, leader, part)
			}
		})
	}
	asking.Wait()
	return lags
}

func (m *Meter) ask(ctx context.Context, leader metadata.BrokerID, lags []*Lag) {
	places := make([]place, len(lags))
	for i, l := range lags {
		places[i] = place{l.Partition.Topic, l.Partition.Partition, l.Offset}
	}
	standings, err := askLeader.Ask(ctx, m.link, leader, places)
	if err != nil || len(standings) != len(lags) {
		return
	}
	for i, l := range lags {
		if s := standings[i]; s.End >= 0 {
			l.Known, l.End, l.OldestMillis = true, s.End, s.OldestMillis
			if l.Offset >= 0 {
				l.Records = int64(max(s.End-l.Offset, 0))
			}
		}
	}
}
