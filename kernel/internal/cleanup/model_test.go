package cleanup_test

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/klamm/klamm/storage"
	"github.com/klamm/klamm/storage/batch"
)

// A version is a committed record.
type version struct {
	offset, timestamp, rank int64
	key, value              string
	tombstone               bool
}

func versionOf(r batch.Record) version {
	v := version{offset: r.Offset, timestamp: r.Timestamp, key: string(r.Key), value: string(r.Value), tombstone: r.Value == nil}
	for _, text := range r.Headers.All() {
		v.rank, _ = strconv.ParseInt(string(text), 10, 64)
	}
	return v
}

// A model writes a random history to a log, and knows what must become of it.
type model struct {
	*rig
	random    *rand.Rand
	ranked    bool
	committed []version
	open      map[int64][]version // By producer.
	sequences map[int64]int32
}

func (r *rig) model(seed uint64, policy string) *model {
	r.set(broker, "log.cleaner.dedupe.buffer.size=1")
	r.topic("t", "cleanup.policy="+policy, "delete.retention.ms=60000", eager).Configure(storage.LogConfig{SegmentBytes: 40_000})
	return &model{rig: r, random: rand.New(rand.NewPCG(seed, 0)), ranked: policy == "highest-version", open: map[int64][]version{}, sequences: map[int64]int32{}}
}

func (m *model) log() *storage.Log { return m.store.Logs()[0] }

func (m *model) step() {
	producer := m.random.Int64N(4) // 0 has no id, 1 is idempotent, and the others use transactions.
	switch n := m.random.IntN(10); {
	case n == 0:
		m.check(m.log().Roll())
		return
	case n < 4 && m.open[producer] != nil:
		m.finish(producer, n > 1)
		return
	}
	records := make([]batch.Record, 1+m.random.IntN(4))
	for i := range records {
		key := m.random.IntN(24) // Long keys make the key map take slices.
		r := batch.Record{Timestamp: time.Now().UnixMilli() - m.random.Int64N(1000), Key: fmt.Appendf(nil, "%d%*s", key, key%2*4000, "")}
		if m.random.IntN(4) > 0 {
			r.Value = fmt.Append(nil, m.random.Uint32())
		}
		if m.ranked {
			r.Headers = r.Headers.With("v", fmt.Append(nil, m.random.IntN(9)-4))
		}
		records[i] = r
	}
	o := batch.BuildOptions{Codec: batch.Codec(m.random.IntN(5)), Transactional: producer > 1}
	if producer > 0 {
		o.Producer = &batch.Producer{ID: producer, Sequence: m.sequences[producer]}
		m.sequences[producer] += int32(len(records))
	}
	first := m.append(m.log(), batch.Build(o, records...))
	for i, r := range records {
		if r.Offset = first + int64(i); o.Transactional {
			m.open[producer] = append(m.open[producer], versionOf(r))
		} else {
			m.committed = append(m.committed, versionOf(r))
		}
	}
}

func (m *model) finish(producer int64, commit bool) {
	if m.end(m.log(), producer, commit); commit {
		m.committed = append(m.committed, m.open[producer]...)
	}
	delete(m.open, producer)
}

// seal ends the history.
func (m *model) seal() {
	for producer := range int64(4) {
		if m.open[producer] != nil {
			m.finish(producer, true)
		}
	}
	m.check(m.log().Roll())
}

// read returns what a consumer of committed records gets.
func (m *model) read() (versions []version) {
	o := m.log().Offsets()
	aborted, err := m.log().Aborted(o.Start, o.End)
	m.check(err)
	for b, err := range m.log().Batches(0, o.End) {
		m.check(err)
		if b.Control() || slices.ContainsFunc(aborted, func(a storage.AbortedTxn) bool {
			return a.ProducerID == b.ProducerID() && int64(a.FirstOffset) <= b.BaseOffset() && b.BaseOffset() < int64(a.LastOffset)
		}) {
			continue
		}
		for r, err := range b.Records() {
			m.check(err)
			if open := m.open[b.ProducerID()]; open == nil || r.Offset < open[0].offset {
				versions = append(versions, versionOf(r))
			}
		}
	}
	return versions
}

// byKey lists each key's versions, best first.
func byKey(versions []version) map[string][]version {
	keys := map[string][]version{}
	for _, v := range versions {
		keys[v.key] = append(keys[v.key], v)
	}
	for _, versions := range keys {
		slices.SortFunc(versions, func(a, b version) int { return cmp.Or(cmp.Compare(b.rank, a.rank), cmp.Compare(b.offset, a.offset)) })
	}
	return keys
}

// wantSameTable holds at every moment: no record is changed or out of order, no
// live winner is lost, and no old value is back.
func (m *model) wantSameTable() {
	m.Helper()
	read := m.read()
	for i, v := range read {
		if !slices.Contains(m.committed, v) || i > 0 && read[i-1].offset >= v.offset {
			m.Fatalf("the record at offset %d was never committed so, or is out of order", v.offset)
		}
	}
	found := byKey(read)
	for key, versions := range byKey(m.committed) {
		if winner, left := versions[0], found[key]; len(left) == 0 && !winner.tombstone || len(left) > 0 && left[0] != winner {
			m.Fatalf("key %s: lost the winner at offset %d, with %d versions left", strings.TrimSpace(key), winner.offset, len(left))
		}
	}
}

// wantOnlyTheBest holds once the cleaner has caught up and every horizon has passed.
func (m *model) wantOnlyTheBest(count int) {
	m.Helper()
	found := byKey(m.read())
	for key, versions := range byKey(m.committed) {
		var want []version
		if !versions[0].tombstone {
			want = slices.DeleteFunc(versions[:min(count, len(versions))], func(v version) bool { return v.tombstone })
		}
		// A tombstone that expired leaves its place to the next version, if that is still there.
		if got := found[key]; len(got) > count || !slices.Equal(got[:min(len(got), len(want))], want) {
			m.Fatalf("key %s: %d versions are left, want %d", strings.TrimSpace(key), len(got), len(want))
		}
	}
}

var tablePolicies = map[string]int{"compact": 1, "highest-version": 1, "keep-last": 2}

func TestCompactionAgreesWithAModel(t *testing.T) {
	for policy, count := range tablePolicies {
		for seed := range uint64(8) {
			t.Run(fmt.Sprintf("%s/seed=%d", policy, seed), func(t *testing.T) {
				inRig(t, func(r *rig) {
					m := r.model(seed, policy)
					if m.ranked || count > 1 {
						// What a key's versions come to after its tombstone is gone depends on when it went.
						r.set("t", "delete.retention.ms=600000")
					}
					r.start()
					for range 12 {
						for range 15 {
							m.step()
						}
						r.wait(16 * time.Second)
						m.wantSameTable()
					}
					m.seal()
					r.wait(30 * time.Minute)
					m.wantSameTable()
					m.wantOnlyTheBest(count)
				})
			})
		}
	}
}

func TestPowerCutAtEveryWriteOfCompaction(t *testing.T) {
	for policy, count := range tablePolicies {
		t.Run(policy, func(t *testing.T) {
			inRig(t, func(r *rig) {
				m := r.model(1, policy)
				r.set("t", "delete.retention.ms=0")
				for range 30 {
					m.step()
				}
				m.seal()
				r.check(r.store.Close())
				reopen := func() { m.log().Configure(storage.LogConfig{SegmentBytes: 20_000}) }
				full := r.disk
				for writes, cut := 0, true; cut; writes++ {
					r.open(full.AfterKill())
					reopen()
					r.disk.CutAfter(writes)
					r.start()
					r.wait(time.Minute)
					r.stop()
					cut = r.disk.IsCut()
					after := r.disk.AfterPowerLoss()
					_ = r.store.Close() // It fails once the power is off.

					r.open(after)
					m.wantSameTable()
					if writes%10 == 0 || !cut {
						r.start()
						r.wait(time.Minute)
						r.stop()
						m.wantOnlyTheBest(count)
					}
					r.check(r.store.Close())
					if !cut && writes < 20 {
						r.Errorf("compaction made only %d writes", writes)
					}
				}
			})
		})
	}
}
