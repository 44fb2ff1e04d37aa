package discovery

import (
	"context"
	"errors"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/kernel/metadata"
	"github.com/klamm/klamm/kernel/refusal"
	"github.com/klamm/klamm/plugins/kafka/api"
	"github.com/klamm/klamm/storage"
)

// An askedTopic is named by one of its name and its id.
type askedTopic struct {
	name string
	id   storage.TopicID
}

// A metadataCall is one Metadata request. Its reply comes from a single image.
type metadataCall struct {
	*api.Call
	*service
	req  *kmsg.MetadataRequest
	resp *kmsg.MetadataResponse
	// absent says why a topic that was to be created isn't there.
	absent map[string]error
}

func (s *service) metadata(c *api.Call, req *kmsg.MetadataRequest, resp *kmsg.MetadataResponse) api.Completion {
	m := &metadataCall{Call: c, service: s, req: req, resp: resp}
	image := s.host.Image()
	asked := m.asked(image)
	var missing []string
	if req.AllowAutoTopicCreation || req.Version < 4 {
		for _, t := range asked {
			if t.id.IsZero() && image.Topic(t.name) == nil && c.Allows(api.Topic(kernel.Describe), t.name) {
				missing = append(missing, t.name)
			}
		}
	}
	if len(missing) == 0 {
		m.answer(image, asked)
		return nil
	}
	return func(ctx context.Context) {
		m.create(ctx, missing)
		m.answer(s.host.Image(), asked)
	}
}

// asked lists each topic once, however often the request names it.
func (m *metadataCall) asked(image *metadata.Image) (asked []askedTopic) {
	if m.req.Topics == nil || m.Version == 0 && len(m.req.Topics) == 0 {
		for _, t := range image.Topics() {
			if m.Allows(api.Topic(kernel.Describe), t.Name) {
				asked = append(asked, askedTopic{name: t.Name})
			}
		}
		return asked
	}
	seen := map[askedTopic]bool{}
	for _, t := range m.req.Topics {
		a := askedTopic{id: t.TopicID}
		if a.id.IsZero() && t.Topic != nil {
			a.name = *t.Topic
		}
		if !seen[a] {
			seen[a], asked = true, append(asked, a)
		}
	}
	return asked
}

func (m *metadataCall) create(ctx context.Context, names []string) {
	creating, cancel := context.WithTimeout(ctx, creationWait)
	defer cancel()
	m.absent = map[string]error{}
	var created []string
	for _, name := range names {
		err := m.createOne(creating, name)
		if err == nil {
			created = append(created, name)
		}
		if code := api.Code(err); err == nil || code == kerr.RequestTimedOut.Code || errors.Is(err, refusal.NotController) {
			err = kerr.LeaderNotAvailable // Clients ask again after this one.
		}
		m.absent[name] = err
	}

	electing, cancel := context.WithTimeout(ctx, leaderWait)
	defer cancel()
	_ = m.host.AwaitImage(electing, func(image *metadata.Image) bool {
		return !slices.ContainsFunc(created, func(name string) bool { return !HasLeaders(image.Topic(name)) })
	})
}

func (m *metadataCall) createOne(ctx context.Context, name string) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	allowed := m.Allows(api.Cluster(kernel.Create), "") || m.Allows(api.Topic(kernel.Create), name)
	err := m.host.Admin().AutoCreateTopic(ctx, kernel.Caller{Principal: m.Principal, ValidateOnly: !allowed}, name)
	switch {
	case errors.Is(err, refusal.UnknownTopic):
		// While auto-creation is off, a missing topic is unknown to everyone, whatever their rights.
	case !allowed:
		return m.Authorize(api.Topic(kernel.Create), name)
	default:
		m.table.Audit(api.Event{Caller: m.Caller, Action: "AutoCreateTopic", Resource: kernel.TopicResource, Name: name, Err: err})
	}
	return err
}

// HasLeaders reports whether the topic exists and each of its partitions has a leader.
func HasLeaders(t *metadata.Topic) bool {
	return t != nil && !slices.ContainsFunc(t.Partitions, func(p metadata.Partition) bool { return p.Leader == metadata.NoBroker })
}

func (m *metadataCall) answer(image *metadata.Image, asked []askedTopic) {
	m.resp.ClusterID, m.resp.ControllerID = &image.ClusterID, controllerOf(image, m.Listener)
	for _, b := range image.Brokers {
		if e, ok := b.Endpoint(m.Listener); ok {
			m.resp.Brokers = append(m.resp.Brokers,
				kmsg.MetadataResponseBroker{NodeID: int32(b.ID), Host: e.Host, Port: e.Port, Rack: rackOf(b)})
		}
	}
	if m.req.IncludeClusterAuthorizedOperations {
		m.resp.AuthorizedOperations = clusterOperations(m.Call)
	}
	m.resp.Topics = make([]kmsg.MetadataResponseTopic, len(asked))
	for i, a := range asked {
		row := &m.resp.Topics[i]
		row.Default()
		row.TopicID = a.id
		if a.id.IsZero() || m.Version < 12 {
			row.Topic = &a.name
		}
		if t, err := m.find(image, a); err != nil {
			row.ErrorCode = api.Code(err)
		} else {
			m.describe(image, t, row)
		}
	}
}

func (m *metadataCall) find(image *metadata.Image, a askedTopic) (*metadata.Topic, error) {
	if !a.id.IsZero() {
		if m.Version < 12 {
			return nil, refusal.InvalidRequest
		}
		t := image.TopicByID(a.id)
		if t == nil {
			return nil, refusal.UnknownTopicID
		}
		return t, m.Authorize(api.Topic(kernel.Describe), t.Name)
	}
	if err := m.Authorize(api.Topic(kernel.Describe), a.name); err != nil {
		return nil, err
	}
	if t := image.Topic(a.name); t != nil {
		return t, nil
	}
	if err := kernel.CheckTopicName(a.name); err != nil {
		return nil, err
	}
	if err := m.absent[a.name]; err != nil {
		return nil, err
	}
	return nil, refusal.UnknownTopic
}

func (m *metadataCall) describe(image *metadata.Image, t *metadata.Topic, row *kmsg.MetadataResponseTopic) {
	row.Topic, row.TopicID, row.IsInternal = &t.Name, t.ID, metadata.IsInternal(t.Name)
	if m.req.IncludeTopicAuthorizedOperations {
		row.AuthorizedOperations = m.AuthorizedOperations(kernel.TopicResource, t.Name)
	}
	row.Partitions = make([]kmsg.MetadataResponseTopicPartition, len(t.Partitions))
	for i, p := range t.Partitions {
		out := &row.Partitions[i]
		out.Partition, out.Leader, out.LeaderEpoch = int32(i), int32(p.Leader), int32(p.LeaderEpoch)
		out.Replicas, out.ISR, out.OfflineReplicas = Int32s(p.Replicas), Int32s(p.ISR), Int32s(p.Offline)
		leader, live := image.Broker(p.Leader)
		if _, ok := leader.Endpoint(m.Listener); !ok {
			out.Leader, out.ErrorCode = int32(metadata.NoBroker), kerr.LeaderNotAvailable.Code
			if live && m.Version >= 6 {
				out.ErrorCode = kerr.ListenerNotFound.Code
			}
		}
	}
}

// Int32s returns broker ids as the protocol has them.
func Int32s(ids []metadata.BrokerID) []int32 {
	out := make([]int32, len(ids))
	for i, id := range ids {
		out[i] = int32(id)
	}
	return out
}
