package coordinator

import (
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm/klamm/plugins/internal/lag"
)

// Commits implements [lag.Commits].
func (c *Coordinator) Commits() (commits []lag.Commit, err error) {
	image := c.broker.Image()
	for _, s := range c.shards.All() {
		failed := s.eachGroup(func(e *entry) error {
			for tp, commit := range e.offsets {
				if commit.Offset >= 0 && !orphaned(image, tp, commit.Commit) {
					commits = append(commits, lag.Commit{Group: e.id, Partition: tp, Offset: commit.Offset})
				}
			}
			return nil
		})
		if failed != nil && !errors.Is(failed, kerr.NotCoordinator) {
			err = failed
		}
	}
	return commits, err
}
