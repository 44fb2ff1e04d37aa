package data

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/internal/wake"
	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/kernel/metadata"
	"github.com/klamm/klamm/kernel/partition"
	"github.com/klamm/klamm/kernel/refusal"
	"github.com/klamm/klamm/plugins/kafka/api"
	"github.com/klamm/klamm/storage"
)

// Session epochs with a meaning of their own. Both list every partition, and end the session that they name.
const (
	newSession  = 0
	sessionless = -1
)

// A fetch is a Fetch request from its decoding to its reply. The handler brings the session up to date,
// and the completion reads from it.
type fetch struct {
	fetchReply
	service *service
	call    *api.Call
	session *fetchSession
	full    bool // the request lists every partition
	limits  partition.Limits
}

func (s *service) fetch(c *api.Call, body []byte) (kmsg.Response, api.Completion, error) {
	req := kmsg.FetchRequest{Version: c.Version}
	if err := req.ReadFrom(body); err != nil {
		return nil, nil, fmt.Errorf("decode the request: %w", err)
	}
	f := &fetch{service: s, call: c, full: req.SessionEpoch == newSession || req.SessionEpoch == sessionless}
	f.Version = c.Version
	f.limits.MaxBytes, f.limits.MaxWait = min(max(int(req.MaxBytes), 0), s.maxFetchBytes), waitOf(req.MaxWaitMillis)
	f.limits.MinBytes = int(req.MinBytes)

	owner := sessionOwner{principal: c.Principal, reader: readerOf(&req), byID: c.Version >= 13}
	f.committed = owner.reader.Isolation == partition.ReadCommitted
	f.byBroker = owner.reader.Isolation == partition.Follower && c.Authorize(api.Cluster(kernel.ClusterAction), "") == nil
	owner.broker = f.byBroker
	if err := f.join(&req, owner); err != nil {
		f.ErrorCode = api.Code(err)
		return f, nil, nil
	}
	if !f.update(&req) {
		f.service.sessions.discard(f.session)
		f.service.sessions.giveBack(f.session)
		f.ErrorCode = kerr.FetchSessionIDNotFound.Code
		return f, nil, nil
	}
	if req.SessionEpoch == newSession && len(f.session.refused) <= maxRefused {
		s.sessions.add(f.session, time.Now())
	}
	f.SessionID = f.session.id
	return f, f.read, nil
}

func readerOf(req *kmsg.FetchRequest) partition.Reader {
	replica := req.ReplicaID
	if req.Version >= 15 {
		replica = req.ReplicaState.ID
	}
	switch {
	case replica >= 0:
		return partition.Reader{
			Isolation: partition.Follower, Replica: metadata.BrokerID(replica), BrokerEpoch: metadata.BrokerEpoch(req.ReplicaState.Epoch),
		}
	case req.IsolationLevel == 1:
		return partition.Reader{Isolation: partition.ReadCommitted}
	}
	return partition.Reader{}
}

// join takes the session that the request continues, or starts one.
func (f *fetch) join(req *kmsg.FetchRequest, owner sessionOwner) (err error) {
	if !f.full {
		f.session, err = f.service.sessions.take(req.SessionID, req.SessionEpoch, owner, time.Now())
		return err
	}
	if req.SessionID != 0 {
		f.service.sessions.end(req.SessionID, owner.principal)
	}
	f.session = newFetchSession(owner, f.service.host.Partitions().NewFetchSession(owner.reader))
	return nil
}

// update applies the request to the session, and reports whether that may go on.
func (f *fetch) update(req *kmsg.FetchRequest) bool {
	for _, t := range req.ForgottenTopics {
		for _, number := range t.Partitions {
			f.session.forget(fetchKey{t.Topic, t.TopicID, number})
		}
	}
	for _, t := range req.Topics {
		for _, p := range t.Partitions {
			f.session.want(fetchKey{t.Topic, t.TopicID, p.Partition}, partition.Position{
				TopicID: t.TopicID, Offset: storage.Offset(p.FetchOffset), MaxBytes: max(int(p.PartitionMaxBytes), 0),
				LeaderEpoch: storage.LeaderEpoch(p.CurrentLeaderEpoch), LastFetchedEpoch: storage.LeaderEpoch(p.LastFetchedEpoch),
				LogStart: storage.Offset(p.LogStartOffset),
			})
		}
	}
	if f.session.admit(f.resolve) || len(f.session.served) == 0 {
		f.limits.MaxWait = 0
	}
	return f.full || len(f.session.refused) <= maxRefused && f.service.sessions.resize(f.session)
}

// Footprint leaves out a session that the cache counts.
func (f *fetch) Footprint() int {
	if f.SessionID != 0 || f.session == nil {
		return rowBytes
	}
	return f.session.footprint()
}

// resolve returns the partition that a key stands for, if the caller may read it.
func (f *fetch) resolve(key fetchKey) (storage.TopicPartition, error) {
	image := f.service.host.Image()
	tp := storage.TopicPartition{Topic: key.name, Partition: key.partition}
	if f.session.owner.byID {
		topic := image.TopicByID(key.id)
		if topic == nil {
			return tp, refusal.UnknownTopicID
		}
		tp.Topic = topic.Name
	}
	if err := f.authorize(tp.Topic); err != nil {
		return tp, err
	}
	if image.Partition(tp) == nil {
		// The replica may be here before the image is.
		if _, err := f.service.leader(tp, int32(storage.NoEpoch)); err != nil {
			return tp, refusal.UnknownTopic
		}
	}
	return tp, nil
}

func (f *fetch) authorize(topic string) error {
	switch {
	case f.byBroker:
		return nil
	case f.session.owner.reader.Isolation == partition.Follower:
		return kerr.TopicAuthorizationFailed
	}
	return f.call.Authorize(api.Topic(kernel.Read), topic)
}

func (f *fetch) read(ctx context.Context) {
	defer f.service.sessions.giveBack(f.session)
	if !f.awaitAllowance(ctx) {
		// Clients take an empty reply with a throttle time as "nothing yet", but it must not start a session.
		if f.full {
			f.service.sessions.discard(f.session)
			f.SessionID = 0
		}
		return
	}
	f.limits.MinBytes = min(f.limits.MinBytes, f.limits.MaxBytes)
	news, err := f.session.source.Fetch(ctx, f.limits)
	if err != nil {
		// The broker is stopping or the client has gone. This code makes a client start afresh, without a complaint.
		f.service.sessions.discard(f.session)
		f.ErrorCode, f.SessionID = kerr.FetchSessionIDNotFound.Code, 0
		return
	}

	f.byBroker = f.byBroker && f.call.Authorize(api.Cluster(kernel.ClusterAction), "") == nil
	f.rows = make([]fetchRow, 0, len(news)+len(f.session.refused))
	for _, n := range news {
		// Rights are checked again, so that taking one away stops a session that is open.
		if entry, err := f.session.served[n.ID], f.authorize(n.ID.Topic); err != nil {
			n.Records.Release()
			f.session.refuse(entry, err)
		} else {
			f.add(entry, n)
		}
	}
	for _, entry := range f.session.refused {
		f.add(entry, partition.Fetched{Err: entry.refusal})
	}
	f.sortRows()
}

// awaitAllowance fits the fetch to the caller's quota, and reports false if there is no room within its wait.
func (f *fetch) awaitAllowance(ctx context.Context) bool {
	quotas := f.service.table.Quotas()
	if quotas == nil || f.byBroker {
		return true
	}
	maxBytes, wait := quotas.FetchAllowance(f.call.Caller)
	if wait > f.limits.MaxWait {
		f.SetThrottle(int32(min(wait, maxWait).Milliseconds()) + 1)
		wake.Sleep(ctx, f.limits.MaxWait)
		return false
	}
	if wait > 0 {
		wake.Sleep(ctx, wait)
	}
	f.limits.MaxBytes, f.limits.MaxWait = min(f.limits.MaxBytes, maxBytes), f.limits.MaxWait-wait
	return true
}

func (f *fetch) add(entry *fetchEntry, n partition.Fetched) {
	row := fetchRow{key: entry.key, order: entry.order, Fetched: n}
	if errors.Is(n.Err, refusal.UnknownTopic) && f.service.host.Image().Partition(n.ID) != nil {
		n.Err = refusal.NotLeader
	}
	if errors.Is(n.Err, storage.ErrOutOfRange) && !f.byBroker && !f.belowStart(entry.position) {
		n.Err = f.service.unlessDeposed(n.Err)
	}
	if n.Err != nil {
		row.code = codeFor(n.Err, f.Version >= 6)
		row.LogStart, row.LastStable, row.HighWatermark = storage.NoOffset, storage.NoOffset, storage.NoOffset
		if f.Version >= 16 {
			row.redirect = f.service.redirect(n.ID, row.code, f.call.Listener)
		}
	}
	if !f.byBroker {
		f.service.traffic.Fetched(n.ID.Topic, n.Records.Len())
	}
	f.bytes += n.Records.Len()
	f.rows = append(f.rows, row)
}

func (f *fetch) belowStart(p partition.Position) bool {
	leader, err := f.service.leader(p.ID, int32(storage.NoEpoch))
	return err == nil && p.Offset < leader.Offsets().Start
}

// sortRows keeps the order of a full request. Otherwise it brings each topic's rows together,
// because some clients drop the earlier ones when a topic comes twice.
func (f *fetch) sortRows() {
	slices.SortFunc(f.rows, func(a, b fetchRow) int {
		if f.full {
			return cmp.Compare(a.order, b.order)
		}
		return cmp.Or(strings.Compare(a.key.name, b.key.name), slices.Compare(a.key.id[:], b.key.id[:]), cmp.Compare(a.order, b.order))
	})
}
