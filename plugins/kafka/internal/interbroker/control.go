package interbroker

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/internal/klammwire"
	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/kernel/peer"
	"github.com/klamm/klamm/plugins/kafka/api"
)

// maxControlBytes bounds a control request or its reply. It holds some 200,000 partitions.
const maxControlBytes = 16 << 20

var errUnanswered = errors.New("the reply leaves the partition out")

// control sends a control request. code points at the response's own error code.
func (c *conn) control(ctx context.Context, req kmsg.Request, resp kmsg.Response, code *int16) error {
	x := exchange{request: req, response: resp, timeout: c.controlTimeout, maxBytes: maxControlBytes, buffer: new(replyBuffer)}
	if err := c.do(ctx, x); err != nil {
		return err
	}
	if *code != 0 {
		return fmt.Errorf("%s to broker %d: %w", kmsg.NameForKey(req.Key()), c.to.ID, api.Error(*code))
	}
	return nil
}

// A server hands other brokers' control requests to the kernel.
type server struct {
	table              *api.Table
	local              func() peer.Control
	listener, protocol string
	controlPlane       string // Empty, or a second listener that takes control requests.
	logger             *slog.Logger
	warnedAt           atomic.Int64 // In seconds: there is at most one warning in each.
}

func (s *server) register() {
	serve(s, leaderAndISRVersion, s.leaderAndISR, func(r *kmsg.LeaderAndISRResponse) *int16 { return &r.ErrorCode })
	serve(s, stopReplicaVersion, s.stopReplica, func(r *kmsg.StopReplicaResponse) *int16 { return &r.ErrorCode })
	serve(s, updateMetadataVersion, s.updateMetadata, func(r *kmsg.UpdateMetadataResponse) *int16 { return &r.ErrorCode })
	serve(s, controlledShutdownVersion, s.controlledShutdown, func(r *kmsg.ControlledShutdownResponse) *int16 { return &r.ErrorCode })
	serve(s, alterPartitionVersion, s.alterPartition, func(r *kmsg.AlterPartitionResponse) *int16 { return &r.ErrorCode })
	serve(s, allocateProducerIDsVersion, s.allocateProducerIDs, func(r *kmsg.AllocateProducerIDsResponse) *int16 { return &r.ErrorCode })
}

// serve adds one control API to the table. Unlike [api.Serve] it checks the caller before it decodes,
// because these requests may be large.
func serve[T any, Request interface {
	*T
	kmsg.Request
}, Response kmsg.Response](
	s *server, version int16, handle func(context.Context, Request, Response) error, code func(Response) *int16,
) {
	key := kmsg.Key(Request(new(T)).Key())
	spec := api.Spec{Min: version, Max: version, MaxBytes: maxControlBytes, Needs: []api.Need{api.Cluster(kernel.ClusterAction)}, Early: true}
	s.table.Add(api.Entry{Key: key, Spec: spec, Handler: func(c *api.Call, body []byte) (kmsg.Response, api.Completion, error) {
		req := Request(new(T))
		req.SetVersion(version)
		resp, _ := req.ResponseKind().(Response)
		refuse := func(err error) {
			*code(resp) = api.Code(err)
			s.logRefusal(key, c, err)
		}
		if err := s.authorize(key, c); err != nil {
			refuse(err)
			return resp, nil, nil
		}
		// kmsg's unknown tags point into what they were read from.
		if err := req.ReadFrom(bytes.Clone(body)); err != nil {
			return nil, nil, fmt.Errorf("decode the request: %w", err)
		}
		return resp, func(ctx context.Context) {
			if err := handle(ctx, req, resp); err != nil {
				refuse(err)
			}
		}, nil
	}})
}

// authorize is stricter than Kafka, where any client of any listener can command a broker that has no ACLs.
func (s *server) authorize(key kmsg.Key, c *api.Call) error {
	if err := c.Authorize(api.Cluster(kernel.ClusterAction), ""); err != nil || c.Listener == s.listener || s.controlPlane != "" && c.Listener == s.controlPlane {
		return err
	}
	err := api.Errorf(kerr.ClusterAuthorizationFailed, "it came in by the listener %s, but brokers use %s", c.Listener, s.listener)
	s.table.Audit(api.Event{Caller: c.Caller, Action: klammwire.NameOf(key), Resource: kernel.ClusterResource, Err: err})
	return err
}

// logRefusal keeps the cause, for which these replies have no room. Most refusals are routine races.
func (s *server) logRefusal(key kmsg.Key, c *api.Call, err error) {
	level := slog.LevelDebug
	switch api.Code(err) {
	case kerr.ClusterAuthorizationFailed.Code, kerr.InvalidRequest.Code, kerr.UnknownServerError.Code:
		if now, last := time.Now().Unix(), s.warnedAt.Load(); now > last && s.warnedAt.CompareAndSwap(last, now) {
			level = slog.LevelWarn
		}
	}
	s.logger.Log(context.Background(), level, "refused a control request", "api", klammwire.NameOf(key), "from", c.Host, "error", err)
}
