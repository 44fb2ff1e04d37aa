package kernel

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/klamm/klamm/internal/wake"
	"github.com/klamm/klamm/kernel/internal/replica"
	"github.com/klamm/klamm/storage"
)

// firstScanDelay keeps the scan for damage out of the way of a broker that is catching up after its start.
const firstScanDelay = time.Minute

func (b *Broker) openStore() (err error) {
	settings := b.settings()
	dirs := logDirs.Get(settings)
	if len(dirs) == 0 {
		return errors.New("log.dirs is empty: name at least one folder")
	}
	b.store, err = storage.Open(storage.Options{
		Dirs: dirs, FS: b.edges.FS, Now: b.edges.Now, Rand: b.edges.Rand, Logger: b.edges.Logger, Defaults: replica.LogConfig(settings),
		IndexCacheBytes: indexCacheBytes.Get(settings), MaxOpenFiles: int(maxOpenFiles.Get(settings)),
		RecoveryThreads: int(recoveryThreads.Get(settings)) * len(dirs),
		OnDirOffline:    func(string, error) { b.dirOffline.Ring() },
	})
	return err
}

// watchDirs takes a failed folder's replicas out of service, and stops a broker that has no folder left.
func (b *Broker) watchDirs(ctx context.Context) error {
	for {
		select {
		case <-b.dirOffline:
		case <-ctx.Done():
			return nil
		}
		b.replicas.DiskFailed()
		b.diskFailed.Ring()
		if dirs := b.store.Dirs(); !slices.ContainsFunc(dirs, func(d storage.Dir) bool { return d.Err == nil }) {
			return fmt.Errorf("no log folder is left; check the disk, then start the broker again: %w", dirs[0].Err)
		}
	}
}

func (b *Broker) checkpoint(ctx context.Context) error {
	var failing bool
	for wake.Sleep(ctx, checkpointInterval.Get(b.settings())) {
		err := b.store.Checkpoint()
		if err != nil && !failing {
			b.edges.Logger.Warn("cannot write checkpoints; until that works again, a start after a crash takes longer", "error", err)
		}
		failing = err != nil
	}
	return nil
}

func (b *Broker) expireProducers(ctx context.Context) error {
	for wake.Sleep(ctx, producerExpiryCheck.Get(b.settings())) {
		b.store.ExpireProducers(b.edges.Now().Add(-producerExpiry.Get(b.settings())))
	}
	return nil
}

func (b *Broker) scan(ctx context.Context) error {
	interval := scanInterval.Get(b.settings())
	for pause := min(interval, firstScanDelay); wake.Sleep(ctx, pause); pause = interval {
		if err := b.store.Scan(ctx, b.scanRate.Wait); err != nil && ctx.Err() == nil {
			b.edges.Logger.Warn("the scan for damage did not finish", "error", err)
		}
	}
	return nil
}
