package groups_test

import (
	"errors"
	"fmt"
	"math"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm/klamm/internal/brokertest"
	"github.com/klamm/klamm/storage"
)

// TestOffsetsTopicThatFillsTheDisk is the story of docs/offsets-topic-full.md.
func TestOffsetsTopicThatFillsTheDisk(t *testing.T) {
	for _, size := range []int{1, 3} {
		t.Run(fmt.Sprint(size, " brokers"), func(t *testing.T) {
			t.Parallel()
			c := start(t, size, "log.cleaner.enable=false", "log.retention.check.interval.ms=50",
				"offsets.topic.num.partitions=1", "offsets.topic.segment.bytes=2048")
			for _, topic := range []string{"quiet", "busy"} {
				c.createTopic(topic, 1)
				c.produce(topic, 0, 0)
			}
			stopped, quiet, busy := c.consume("stopped", "quiet"), c.consume("quiet", "quiet"), c.consume("busy", "busy")
			for _, m := range []*consumer{stopped, quiet, busy} {
				m.awaitRead(0, 1)
			}
			stopped.stop()
			_, log := c.coordinator()
			onlyCommitsBelow := log.Offsets().End

			read := []int64{0, 1}
			work := func() {
				c.produce("busy", 0)
				read = append(read, int64(len(read)))
				busy.awaitRead(read...)
			}
			for range 40 {
				work()
			}
			if first := c.firstSegment(c.brokers[0]); first != 0 {
				t.Fatalf("with the cleaner off, the first segment starts at %d", first)
			}

			c.setTopic(offsetsTopic, map[string]string{"retention.ms": "1", "cleanup.policy": "delete"})
			for _, b := range c.brokers {
				eventually(t, func() error {
					if work(); c.firstSegment(b) < onlyCommitsBelow {
						return fmt.Errorf("broker %d still has the old segments", b.ID)
					}
					return nil
				})
			}
			quiet.wantUndisturbed()
			busy.wantUndisturbed()

			for range size {
				coordinator, _ := c.coordinator()
				coordinator.CutPower()
				coordinator.Start()
				c.wantCommitted("stopped", "quiet", 2)
				c.wantCommitted("quiet", "quiet", 2)
				c.wantCommitted("busy", "busy", int64(len(read)))
			}
			c.produce("quiet", 0)
			c.consume("stopped", "quiet").awaitRead(2)
			quiet.awaitRead(0, 1, 2)
		})
	}
}

// TestCureSurvivesAPowerCutOfEveryReplica holds the copies to the standard of the commits that they stand in for,
// which may have been on disk for days.
func TestCureSurvivesAPowerCutOfEveryReplica(t *testing.T) {
	for _, size := range []int{1, 3} {
		t.Run(fmt.Sprint(size, " brokers"), func(t *testing.T) {
			t.Parallel()
			c := start(t, size, "log.sync.sole.replica=false", "offsets.topic.num.partitions=1",
				"log.roll.hours=1", "log.retention.check.interval.ms=50")
			c.createTopic("orders", 1)
			c.produce("orders", 0, 0)
			stopped := c.consume("stopped", "orders")
			stopped.awaitRead(0, 1)
			stopped.stop()
			c.coordinator()

			// The copy starts a segment on every replica, and is too young to be copied again.
			c.skew.Store(int64(2 * time.Hour))
			c.setTopic(offsetsTopic, map[string]string{"retention.ms": "3600000", "cleanup.policy": "delete"})
			for _, b := range c.brokers {
				eventually(t, func() error {
					if c.firstSegment(b) == 0 {
						return fmt.Errorf("broker %d still has the old segment", b.ID)
					}
					return nil
				})
			}
			for _, b := range c.brokers {
				b.Disk.Cut()
			}
			for _, b := range c.brokers {
				b.CutPower()
			}
			for _, b := range c.brokers {
				b.Start()
			}
			for _, b := range c.brokers {
				if b.Host().Partitions().Dirs()[0].LogBytes[offsetsLog] == 0 {
					t.Fatalf("broker %d has neither the commit nor its copy", b.ID)
				}
			}
			c.wantCommitted("stopped", "orders", 2)
		})
	}
}

// TestCureWorksOnADiskThatIsAlreadyFull needs the reserve: the commits must be appended before there is room.
func TestCureWorksOnADiskThatIsAlreadyFull(t *testing.T) {
	t.Parallel()
	c, w := startWire(t, "log.cleaner.enable=false", "log.retention.check.interval.ms=50", "offsets.topic.segment.bytes=100000")
	c.brokers[0].Disk.SetCapacity(4 << 20)
	w.want(w.commit(8, w.commitRequest("stopped", 7, "")), nil)
	commit := func() error {
		return kerr.ErrorForCode(w.commit(8, w.commitRequest("busy", 1, strings.Repeat("m", 4000))))
	}
	var err error
	for err == nil {
		err = commit()
	}
	if !errors.Is(err, kerr.CoordinatorNotAvailable) {
		t.Fatalf("a commit to a full disk gave %v", err)
	}

	c.setTopic(offsetsTopic, map[string]string{"retention.ms": "1", "cleanup.policy": "delete"})
	eventually(t, commit)
	c.brokers[0].Restart()
	c.wantCommitted("stopped", "orders", 7)
}

func TestTurningTheCleanerOnIsTheBetterCure(t *testing.T) {
	t.Parallel()
	c, w := startWire(t, "log.cleaner.enable=false", "log.cleaner.backoff.ms=10", "offsets.topic.segment.bytes=2048")
	w.want(w.commit(8, w.commitRequest("stopped", 7, "")), nil)
	for offset := range int64(200) {
		w.want(w.commit(8, w.commitRequest("busy", offset+1, "")), nil)
	}
	size := func() int64 { return c.brokers[0].Host().Partitions().Dirs()[0].LogBytes[offsetsLog] }
	full := size()

	c.setDefaults(map[string]string{"log.cleaner.enable": "true"})
	eventually(t, func() error {
		if now := size(); now > full/4 {
			return fmt.Errorf("the log has %d of its %d bytes", now, full)
		}
		return nil
	})
	c.brokers[0].Restart()
	c.wantCommitted("stopped", "orders", 7)
	c.wantCommitted("busy", "orders", 200)
}

// firstSegment returns the base offset of the oldest file in a broker's offsets log.
func (c *cluster) firstSegment(b *brokertest.Broker) storage.Offset {
	files, err := b.Disk.ReadDir(filepath.Join(b.Settings["log.dirs"], offsetsLog.String()))
	check(c.t, err)
	first := int64(math.MaxInt64)
	for _, f := range files {
		if base, err := strconv.ParseInt(strings.TrimSuffix(f.Name(), ".log"), 10, 64); err == nil {
			first = min(first, base)
		}
	}
	return storage.Offset(first)
}
