// Package data serves the APIs that write and read partitions.
package data

import (
	"errors"
	"math"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/kernel/config"
	"github.com/klamm/klamm/kernel/metadata"
	"github.com/klamm/klamm/kernel/partition"
	"github.com/klamm/klamm/kernel/refusal"
	"github.com/klamm/klamm/plugins/internal/traffic"
	"github.com/klamm/klamm/plugins/kafka/api"
	"github.com/klamm/klamm/storage"
)

const (
	// maxWait caps every wait that a client asks for.
	maxWait = 5 * time.Minute
	// maxListingBytes caps the requests that list partitions. It is enough for 100,000 of them.
	maxListingBytes = 4 << 20
)

var (
	maxFetchBytes = config.Int("fetch.max.bytes", 55<<20,
		"The most bytes of records in the reply to a fetch. Only its first batch may exceed this.",
		config.Between(1024, 1<<30))
	sessionSlots = config.Int("max.incremental.fetch.session.cache.slots", 1000,
		"How many fetch sessions are kept. Clients beyond that list all their partitions in every fetch.", config.AtLeast(0))
	sessionBytes = config.Long("max.incremental.fetch.session.cache.bytes", 256<<20,
		"The memory for consumers' fetch sessions. One that would exceed it ends, and its client fetches without.", config.AtLeast(0))
)

// Keys returns the settings of these APIs.
func Keys() []config.Declared { return []config.Declared{maxFetchBytes, sessionSlots, sessionBytes} }

type service struct {
	host          *kernel.Host
	table         *api.Table
	maxFetchBytes int
	sessions      *sessionCache
	traffic       *traffic.Counters
	yield         func()
	produces      sync.Pool // of *produce
}

// Register adds the APIs to the table. A handler calls yield to let other requests have its thread for a while.
func Register(h *kernel.Host, t *api.Table, yield func()) {
	settings := h.Config().Current().Broker()
	s := &service{
		host: h, table: t, traffic: traffic.New(h.Image), yield: yield,
		maxFetchBytes: int(maxFetchBytes.Get(settings)),
		sessions:      newSessionCache(int(sessionSlots.Get(settings)), int(sessionBytes.Get(settings))),
	}
	kernel.Provide(h, s.traffic)
	h.Go(s.warnOfOpenTransactions)
	h.OnClose(func() error { s.sessions.close(); return nil })

	asBroker := api.Cluster(kernel.ClusterAction)
	t.Add(api.Entry{Key: kmsg.Produce, Handler: s.produce, Spec: api.Spec{
		// librdkafka stops compressing unless it sees version 0.
		Min: 3, Max: 13, AdvertiseFromZero: true, MaxBytes: math.MaxInt32, Overlap: true,
		Needs: []api.Need{api.Topic(kernel.Write), api.TransactionalID(kernel.Write)},
	}})
	t.Add(api.Entry{Key: kmsg.Fetch, Handler: s.fetch, Spec: api.Spec{
		Min: 4, Max: 18, MaxBytes: maxListingBytes, Needs: []api.Need{api.Topic(kernel.Read), asBroker},
	}})
	api.Serve(t, api.Spec{
		Min: 1, Max: 11, MaxBytes: maxListingBytes, Needs: []api.Need{api.Topic(kernel.Describe)},
	}, s.listOffsets)
	api.Serve(t, api.Spec{
		Max: 4, MaxBytes: maxListingBytes, Needs: []api.Need{api.Topic(kernel.Describe), asBroker},
	}, s.offsetForLeaderEpoch)
	api.Serve(t, api.Spec{Max: 2, Needs: []api.Need{api.Topic(kernel.Delete)}}, s.deleteRecords)
	api.Serve(t, api.Spec{
		Max: 5, MaxBytes: 64 << 10, Fallback: true,
		Needs: []api.Need{api.Cluster(kernel.IdempotentWrite), api.Topic(kernel.Write)},
	}, s.initProducerID)
}

// leader finds a partition that this broker leads.
func (s *service) leader(tp storage.TopicPartition, epoch int32) (partition.Leader, error) {
	l, err := s.host.Partitions().Leader(tp, storage.LeaderEpoch(epoch))
	if errors.Is(err, refusal.UnknownTopic) && s.host.Image().Partition(tp) != nil {
		return nil, refusal.NotLeader
	}
	return l, err
}

// unlessDeposed takes the verdict on a client that is ahead of a log, and returns it if the broker would have heard of a newer leader.
// Otherwise the client may come from that leader, and must try again: on the verdict it would reset its offset or its sequence.
func (s *service) unlessDeposed(verdict error) error {
	if _, err := s.host.Session(); err != nil {
		return refusal.NotLeader.Because("this broker is out of touch with the cluster, and another may lead by now")
	}
	return verdict
}

// A redirect tells a client of a partition's new leader, which saves it a Metadata request.
type redirect struct {
	leader   metadata.Broker
	endpoint metadata.Endpoint
	epoch    storage.LeaderEpoch
}

// redirect returns nil unless the error code asks for one and the image knows a better leader.
func (s *service) redirect(tp storage.TopicPartition, code int16, listener string) *redirect {
	if code != kerr.NotLeaderForPartition.Code && code != kerr.FencedLeaderEpoch.Code {
		return nil
	}
	image := s.host.Image()
	p := image.Partition(tp)
	if p == nil || p.Leader == s.host.ID() {
		return nil
	}
	leader, _ := image.Broker(p.Leader)
	endpoint, ok := leader.Endpoint(listener)
	if !ok {
		return nil
	}
	return &redirect{leader: leader, endpoint: endpoint, epoch: p.LeaderEpoch}
}

func (r *redirect) rack() *string {
	if r.leader.Rack == "" {
		return nil
	}
	return &r.leader.Rack
}

// codeFor is api.Code for a client that may be too old to know that a storage error can be retried.
func codeFor(err error, knowsStorageError bool) int16 {
	code := api.Code(err)
	if code == kerr.KafkaStorageError.Code && !knowsStorageError {
		return kerr.NotLeaderForPartition.Code
	}
	return code
}

func waitOf(millis int32) time.Duration {
	return min(max(time.Duration(millis)*time.Millisecond, 0), maxWait)
}
