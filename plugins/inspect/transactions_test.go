package inspect_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm/klamm/internal/cleaning/facts"
	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/plugins/internal/cleanup/report"
	"github.com/klamm/klamm/plugins/transactions"
)

// wantEverywhere checks the records and markers of each broker's replica.
func (r *rig) wantEverywhere(topic, want string) {
	r.Helper()
	for _, b := range r.Brokers {
		engine, _ := kernel.Lookup[facts.Engine](b.Host())
		log := engine.Inspect(r.Context(), topic)[0].Log
		var words []string
		for batch, err := range log.Batches(0, log.Offsets().End) {
			r.check(err)
			for record, err := range batch.Records() {
				if r.check(err); batch.Control() {
					words = append(words, "marker")
				} else {
					words = append(words, fmt.Sprintf("%s=%s", record.Key, record.Value))
				}
			}
		}
		if got := strings.Join(words, " "); got != want {
			r.Errorf("broker %d has %q, want %q", b.ID, got, want)
		}
	}
}

func TestEveryReplicaWaitsForATransactionAndKeepsWhatWasCommitted(t *testing.T) {
	r := start(t, 3, map[string]string{"transaction.state.log.num.partitions": "1"}, transactions.Module)
	r.topic("users", 1, 3, "cleanup.policy=compact")
	client := r.client(kgo.TransactionalID("app"))
	begin := func(value string, keys ...string) {
		r.check(client.BeginTransaction())
		for _, key := range keys {
			r.check(client.ProduceSync(t.Context(), &kgo.Record{Topic: "users", Key: []byte(key), Value: []byte(value)}).FirstErr())
		}
	}
	begin("committed", "bo")
	r.check(client.EndTransaction(t.Context(), kgo.TryCommit))
	begin("aborted", "bo", "ana-key")
	r.settle("users")
	r.says("explain --topic users", "open-transaction, in partition 0", "nothing goes from offset 2 on")
	r.says("run --topic users --roll", "Removed 0 records")

	r.run("erase", "--topic", "users", "--key", "ana-key")
	r.eventually("all replicas to wait for the transaction", func() bool {
		pending := decode[report.Erasure](r, "erase", "--topic", "users").Pending
		if len(pending) != 3 {
			t.Fatalf("only these are pending: %+v", pending)
		}
		return !slices.ContainsFunc(pending, func(w report.Waiting) bool { return !strings.Contains(w.Why, "a transaction is open") })
	})
	r.check(client.EndTransaction(t.Context(), kgo.TryAbort))
	r.says("erase --topic users --wait", "done on 3 of 3")
	r.wantGone("ana-key")
	r.wantEverywhere("users", "bo=committed marker marker")
}
