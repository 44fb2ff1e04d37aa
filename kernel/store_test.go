package kernel_test

import (
	"os"
	"strings"
	"testing"
	"time"

	"github.com/klamm/klamm/storage/vfs"
)

func TestScanFindsDamageAtItsPace(t *testing.T) {
	s := settings{"log.dirs": "/data", "log.scan.interval.ms": "10000", "log.scan.max.bytes.per.second": "100000"}
	withCluster(t, 1, s, func(t *testing.T, r rig) {
		r.create(ids{1}, settings{"segment.bytes": "20000"})
		for range 100 { // Each has a segment of its own, and all take the scan 10 s.
			r.produce(1, strings.Repeat("x", 5000))
		}
		const name = "/data/orders-0/00000000000000000090.log"
		file, err := r.Broker(1).Disk.OpenFile(name, os.O_RDWR)
		r.check(err)
		defer file.Close()
		_, err = file.WriteAt([]byte("!"), 1000)
		r.check(err)

		pass(17 * time.Second)
		early := strings.Contains(r.Broker(1).Log(), name)
		pass(5 * time.Second)
		if log := r.Broker(1).Log(); early || !strings.Contains(log, name) {
			t.Fatalf("found early: %v; the log:\n%s", early, log)
		}
	})
}

func TestWatermarksAreWrittenDownOnTime(t *testing.T) {
	withCluster(t, 1, settings{"log.dirs": "/data", "replica.high.watermark.checkpoint.interval.ms": "60000"}, func(t *testing.T, r rig) {
		r.create(ids{1}, nil)
		r.produce(1, "a", "b")
		written := func() bool {
			text, _ := vfs.ReadFile(r.Broker(1).Disk, "/data/replication-offset-checkpoint")
			return strings.Contains(string(text), "orders 0 2")
		}
		pass(59 * time.Second)
		early := written()
		if pass(2 * time.Second); early || !written() {
			t.Fatalf("written early: %v", early)
		}
	})
}

func TestFollowersFetchAsTheyAreTold(t *testing.T) {
	withCluster(t, 2, settings{"replica.fetch.min.bytes": "1000", "replica.fetch.wait.max.ms": "4000"}, func(t *testing.T, r rig) {
		r.create(ids{1, 2}, nil)
		pass(2 * time.Second)
		took := func(size int) time.Duration {
			began := time.Now()
			r.produce(1, strings.Repeat("x", size))
			return time.Since(began)
		}
		if large, small := took(1000), took(1); large != 0 || small != 4*time.Second {
			t.Fatalf("a large write took %v, and a small one %v", large, small)
		}
	})
}
