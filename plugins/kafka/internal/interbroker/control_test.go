package interbroker

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"reflect"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/kernel/metadata"
	"github.com/klamm/klamm/kernel/peer"
	"github.com/klamm/klamm/kernel/refusal"
	"github.com/klamm/klamm/plugins/kafka/api"
	"github.com/klamm/klamm/storage"
)

type ids = []metadata.BrokerID

func tp(topic string, partition int32) storage.TopicPartition {
	return storage.TopicPartition{Topic: topic, Partition: partition}
}

// A recorder stands where the kernel does. It fails every partition numbered 1.
type recorder struct {
	got    chan any
	err    error
	caller api.Caller
	denied bool
}

func newRecorder() *recorder {
	return &recorder{got: make(chan any, 8), caller: api.Caller{Listener: internal}}
}

func (r *recorder) Allows(kernel.Access) bool { return !r.denied }

func (r *recorder) LeaderAndISR(_ context.Context, c peer.LeaderAndISR) (peer.Failures, error) {
	r.got <- c
	return peer.Failures{tp("a", 1): storage.ErrOffline}, r.err
}

func (r *recorder) UpdateMetadata(_ context.Context, c peer.UpdateMetadata) error {
	r.got <- c
	return r.err
}

func (r *recorder) StopReplica(_ context.Context, c peer.StopReplica) (peer.Failures, error) {
	r.got <- c
	return peer.Failures{tp("a", 1): refusal.FencedLeaderEpoch}, r.err
}

func (r *recorder) AlterPartition(_ context.Context, from peer.Sender, changes []peer.ISRChange) ([]peer.ISRResult, error) {
	r.got <- []any{from, changes}
	results := make([]peer.ISRResult, len(changes))
	for i, c := range changes {
		results[i].Leadership = granted(c)
		if c.Partition == 1 {
			results[i] = peer.ISRResult{Err: refusal.IneligibleReplica}
		}
	}
	return results, r.err
}

func granted(c peer.ISRChange) metadata.Leadership {
	return metadata.Leadership{Leader: 3, ISR: c.ISR, LeaderEpoch: c.LeaderEpoch, PartitionEpoch: c.PartitionEpoch + 1, Recovering: c.Recovering}
}

func (r *recorder) ControlledShutdown(_ context.Context, from peer.Sender) ([]storage.TopicPartition, error) {
	r.got <- from
	return []storage.TopicPartition{tp("a", 1)}, r.err
}

func (r *recorder) AllocateProducerIDs(_ context.Context, from peer.Sender) (peer.ProducerIDs, error) {
	r.got <- from
	return peer.ProducerIDs{First: 1 << 40, Count: 1000}, r.err
}

// answer dispatches as the server does.
func (r *recorder) answer(key, version int16, body []byte) kmsg.Response {
	table := api.NewTable(r)
	(&server{table: table, local: func() peer.Control { return r }, listener: internal, protocol: plaintext, logger: slog.New(slog.DiscardHandler)}).register()
	entry := table.Entry(kmsg.Key(key))
	if entry == nil || version < entry.Min || version > entry.Max {
		return nil
	}
	resp, complete, err := entry.Handler(table.NewCall(entry, version, r.caller), body)
	if err != nil {
		return nil
	}
	if complete != nil {
		complete(context.Background())
	}
	return resp
}

func (r *recorder) dial(t *testing.T) *conn { return listen(t, answerer(r.answer).serve) }

func wantEqual(t *testing.T, got, want any) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("got  %+v\nwant %+v", got, want)
	}
}

var (
	fence  = peer.Fence{Controller: 1, ControllerEpoch: 7, BrokerEpoch: 1 << 33}
	sender = peer.Sender{ID: 3, Epoch: 1 << 34}
)

func state(topic string, partition int32) metadata.PartitionState {
	s := metadata.PartitionState{ID: tp(topic, partition), TopicID: storage.TopicID{topic[0]}}
	s.Replicas = ids{3, 2, 4}
	s.Leadership = metadata.Leadership{Leader: 3, ISR: ids{2, 3}, LeaderEpoch: 5, PartitionEpoch: 9, ControllerEpoch: 6}
	return s
}

func TestLeaderAndISRArrivesAsSent(t *testing.T) {
	moving := peer.Role{PartitionState: state("a", 1)}
	moving.Adding, moving.Removing, moving.Recovering = ids{4}, ids{2}, true
	r := newRecorder()
	c := r.dial(t)
	for _, full := range []bool{true, false} {
		command := peer.LeaderAndISR{
			Fence: fence, Full: full,
			Partitions: []peer.Role{{PartitionState: state("a", 0), New: true}, moving, {PartitionState: state("b", 1)}},
			Leaders:    []metadata.Broker{{ID: 3, Endpoints: []metadata.Endpoint{{Listener: internal, Protocol: plaintext, Host: "h", Port: 1}}}},
		}
		failures, err := c.LeaderAndISR(t.Context(), command)
		must(t, err)
		wantEqual(t, <-r.got, command)
		if len(failures) != 1 || !errors.Is(failures[tp("a", 1)], storage.ErrOffline) {
			t.Fatalf("the failures are %v", failures)
		}
	}
}

func TestUpdateMetadataArrivesAsSent(t *testing.T) {
	leaderless := state("b", 0)
	leaderless.Leader, leaderless.Offline = metadata.NoBroker, ids{3}
	r := newRecorder()
	c := r.dial(t)
	for _, full := range []bool{true, false} {
		command := peer.UpdateMetadata{Fence: fence, Delta: metadata.Delta{
			Controller: 1, Full: full,
			Brokers: []metadata.Broker{{ID: 1}, {ID: 2, Rack: "east", Endpoints: []metadata.Endpoint{
				{Listener: internal, Protocol: plaintext, Host: "h", Port: 1}, {Listener: "OUT", Protocol: "SASL_SSL", Host: "::1", Port: 2},
			}}},
			Partitions: []metadata.PartitionState{state("a", 0), state("a", 1), leaderless},
			Deleted:    []storage.TopicPartition{tp("c", 0), tp("c", 1)},
		}}
		must(t, c.UpdateMetadata(t.Context(), command))
		wantEqual(t, <-r.got, command)
	}
}

func TestRecreatedTopicIsDeletedInARequestOfItsOwn(t *testing.T) {
	r := newRecorder()
	deletion := peer.UpdateMetadata{Fence: fence, Delta: metadata.Delta{Controller: 1, Deleted: []storage.TopicPartition{tp("a", 0)}}}
	creation := peer.UpdateMetadata{Fence: fence, Delta: metadata.Delta{Controller: 1, Partitions: []metadata.PartitionState{state("a", 0)}}}
	both := creation
	both.Deleted = deletion.Deleted
	must(t, r.dial(t).UpdateMetadata(t.Context(), both))
	wantEqual(t, []any{<-r.got, <-r.got}, []any{deletion, creation})
}

func TestStopReplicaArrivesAsSent(t *testing.T) {
	r := newRecorder()
	command := peer.StopReplica{Fence: fence, Partitions: []peer.Stop{
		{ID: tp("a", 0), LeaderEpoch: peer.TopicDeleted, Delete: true}, {ID: tp("a", 1), LeaderEpoch: 4}, {ID: tp("b", 1)},
	}}
	failures, err := r.dial(t).StopReplica(t.Context(), command)
	must(t, err)
	wantEqual(t, <-r.got, command)
	if len(failures) != 1 || !errors.Is(failures[tp("a", 1)], refusal.FencedLeaderEpoch) {
		t.Fatalf("the failures are %v", failures)
	}
}

// If this fails after an upgrade, kmsg has been put right and stopReplicaRequest can go.
func TestStopReplicaHasKafkasFieldOrder(t *testing.T) {
	req := &stopReplicaRequest{kmsg.StopReplicaRequest{Version: stopReplicaVersion, ControllerID: 1, ControllerEpoch: 7, BrokerEpoch: 9}}
	wantEqual(t, fmt.Sprintf("%x", req.AppendTo([]byte{0xff})), "ff"+"00000001"+"00"+"00000007"+"0000000000000009"+"0100")
}

func TestISRResultsComeInTheOrderOfTheChanges(t *testing.T) {
	a, b := storage.TopicID{'a'}, storage.TopicID{'b'}
	changes := []peer.ISRChange{
		{TopicID: a, LeaderEpoch: 5, PartitionEpoch: 9, ISR: ids{3, 2}, MemberEpochs: []metadata.BrokerEpoch{30, 20}},
		{TopicID: b, ISR: ids{3}, Recovering: true},
		{TopicID: a, Partition: 1, ISR: ids{3}, MemberEpochs: []metadata.BrokerEpoch{30}},
	}
	r := newRecorder()
	results, err := r.dial(t).AlterPartition(t.Context(), sender, changes)
	must(t, err)
	changes[1].MemberEpochs = []metadata.BrokerEpoch{unknownBrokerEpoch}
	wantEqual(t, <-r.got, []any{sender, []peer.ISRChange{changes[0], changes[2], changes[1]}})
	wantEqual(t, results[:2], []peer.ISRResult{{Leadership: granted(changes[0])}, {Leadership: granted(changes[1])}})
	if !errors.Is(results[2].Err, refusal.IneligibleReplica) {
		t.Fatalf("the last result is %+v", results[2])
	}
}

func TestShutdownAndProducerIDsRoundTrip(t *testing.T) {
	r := newRecorder()
	c := r.dial(t)
	remaining, err := c.ControlledShutdown(t.Context(), sender)
	must(t, err)
	block, err := c.AllocateProducerIDs(t.Context(), sender)
	must(t, err)
	wantEqual(t, []any{<-r.got, <-r.got, remaining, block},
		[]any{sender, sender, []storage.TopicPartition{tp("a", 1)}, peer.ProducerIDs{First: 1 << 40, Count: 1000}})
}

// sendAll makes each of the six requests about one partition.
func sendAll(ctx context.Context, c *conn, s metadata.PartitionState) []error {
	errs := make([]error, 6)
	errs[0] = c.UpdateMetadata(ctx, peer.UpdateMetadata{Delta: metadata.Delta{Partitions: []metadata.PartitionState{s}}})
	_, errs[1] = c.LeaderAndISR(ctx, peer.LeaderAndISR{Partitions: []peer.Role{{PartitionState: s}}})
	_, errs[2] = c.StopReplica(ctx, peer.StopReplica{Partitions: []peer.Stop{{ID: s.ID}}})
	_, errs[3] = c.AlterPartition(ctx, sender, []peer.ISRChange{{TopicID: s.TopicID}})
	_, errs[4] = c.ControlledShutdown(ctx, sender)
	_, errs[5] = c.AllocateProducerIDs(ctx, sender)
	return errs
}

func wantAll(t *testing.T, errs []error, want error) {
	t.Helper()
	if slices.ContainsFunc(errs, func(err error) bool { return !errors.Is(err, want) }) {
		t.Fatalf("got %q, want all to be %q", errs, want)
	}
}

func TestRefusalsSurviveTheWire(t *testing.T) {
	for _, reason := range []error{refusal.NotController, refusal.StaleControllerEpoch, refusal.StaleBrokerEpoch, refusal.BrokerNotAvailable} {
		r := newRecorder()
		r.err = reason
		wantAll(t, sendAll(t.Context(), r.dial(t), state("a", 0)), reason)
	}
}

func TestOnlyBrokersReachTheKernel(t *testing.T) {
	unauthorized, outsider := newRecorder(), newRecorder()
	unauthorized.denied, outsider.caller.Listener = true, "CLIENTS"
	for _, r := range []*recorder{unauthorized, outsider} {
		wantAll(t, sendAll(t.Context(), r.dial(t), state("a", 0)), kerr.ClusterAuthorizationFailed)
		wantEqual(t, len(r.got), 0)
	}
}

func TestImpossiblePartitionNeverReachesTheKernel(t *testing.T) {
	for _, bad := range []metadata.PartitionState{state("../a", 0), state("..", 0), state("a\n", 0), state("a", -1), {}} {
		wantAll(t, sendAll(t.Context(), newRecorder().dial(t), bad)[:3], refusal.InvalidRequest)
	}
	wantAll(t, sendAll(t.Context(), newRecorder().dial(t), state("a", math.MaxInt32))[:1], refusal.InvalidRequest)
}

func TestKRaftControllerIsRefused(t *testing.T) {
	req := &stopReplicaRequest{kmsg.StopReplicaRequest{Version: stopReplicaVersion, IsKRaftController: true}}
	resp := newRecorder().answer(req.Key(), req.Version, req.AppendTo(nil))
	wantEqual(t, resp.(*kmsg.StopReplicaResponse).ErrorCode, kerr.InvalidRequest.Code)
}

func TestPartitionLeftOutOfAReplyHasFailed(t *testing.T) {
	c := listen(t, answerer(func(key, _ int16, _ []byte) kmsg.Response { return kmsg.ResponseForKey(key) }).serve)
	roles, err1 := c.LeaderAndISR(t.Context(), peer.LeaderAndISR{Partitions: []peer.Role{{PartitionState: state("a", 0)}}})
	stops, err2 := c.StopReplica(t.Context(), peer.StopReplica{Partitions: []peer.Stop{{ID: tp("a", 0)}}})
	results, err3 := c.AlterPartition(t.Context(), sender, []peer.ISRChange{{}})
	must(t, errors.Join(err1, err2, err3))
	_, err := c.ListOffset(t.Context(), follower, tp("a", 0), 0, 0)
	wantAll(t, []error{roles[tp("a", 0)], stops[tp("a", 0)], results[0].Err, err}, errUnanswered)
}

func FuzzControlRequest(f *testing.F) {
	c := listen(f, answerer(func(key, version int16, body []byte) kmsg.Response {
		f.Add(key, version, body)
		return kmsg.ResponseForKey(key)
	}).serve)
	sendAll(f.Context(), c, state("a", 2))
	f.Fuzz(func(t *testing.T, key, version int16, body []byte) {
		r := newRecorder()
		if r.answer(key, version, body) == nil || len(r.got) == 0 {
			return
		}
		if c, ok := (<-r.got).(peer.UpdateMetadata); ok {
			image := new(metadata.Image).Apply(c.Delta)
			if n := len(c.Partitions); n > 0 && image.Partition(c.Partitions[n-1].ID) == nil {
				t.Fatalf("the image lacks %v", c.Partitions[n-1].ID)
			}
		}
	})
}
