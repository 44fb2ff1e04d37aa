// Package transactional is where the module "transactions" meets those that write in a producer's name:
// "kafka" for Produce, and "groups" for committed offsets. They find each other with kernel.Lookup.
package transactional

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm/klamm/kernel/partition"
	"github.com/klamm/klamm/plugins/kafka/api"
	"github.com/klamm/klamm/storage"
	"github.com/klamm/klamm/storage/batch"
)

// A Write is a transactional batch that is about to be appended.
type Write struct {
	Leader   partition.Leader
	Producer batch.Producer
}

// A Guard goes into the [partition.Write]. It refuses the batch if its transaction has ended since it was admitted.
type Guard = func(storage.Producer) error

// A Verdict has either a guard or an error.
type Verdict struct {
	Guard Guard
	Err   error
}

// A Dialect is the errors that a request's version understands.
type Dialect struct {
	// TryAgain is for a coordinator that cannot answer now.
	TryAgain *kerr.Error
	// Abortable says that TRANSACTION_ABORTABLE is known.
	Abortable bool
}

// A Gate lets a write in only if its transaction is open and includes its partition. Any other would never get a
// marker, and readers of committed records would stop at it for good. Only a build with transactions has one.
type Gate interface {
	// Admit returns a guard if this broker knows enough, and otherwise nil. It never waits.
	Admit(transactionalID string, w Write) Guard
	// Verify asks the coordinator about writes that Admit has not let in, and returns a verdict for each.
	Verify(ctx context.Context, transactionalID string, d Dialect, writes ...Write) []Verdict
}

// A Wait blocks until a write is acknowledged.
type Wait = func(context.Context) error

// Offsets is the part that consumer groups play in transactions.
type Offsets interface {
	// ServeCommits adds TxnOffsetCommit to the table.
	ServeCommits(t *api.Table, gate Gate)
	// AppendMarker ends a transaction in a partition of the groups' topic, and does not block. The Wait is nil
	// with an error, or if the marker is already acknowledged.
	AppendMarker(partition int32, marker batch.View) (Wait, error)
}
