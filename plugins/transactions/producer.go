package transactions

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/kernel/metadata"
	"github.com/klamm/klamm/plugins/kafka/api"
	"github.com/klamm/klamm/plugins/transactions/internal/txn"
	"github.com/klamm/klamm/storage"
)

// creationWait bounds the wait for the groups' topic to be created.
const creationWait = 5 * time.Second

// serveInit takes InitProducerId over from the kafka module, which goes on serving the calls without a transactional id.
func (s *server) serveInit(t *api.Table) {
	idempotent := *t.Entry(kmsg.InitProducerID)
	spec := idempotent.Spec
	spec.Fallback, spec.Needs = false, append([]api.Need{writeTransaction}, spec.Needs...)
	t.Add(api.Entry{Key: kmsg.InitProducerID, Spec: spec, Handler: func(c *api.Call, body []byte) (kmsg.Response, api.Completion, error) {
		req := &kmsg.InitProducerIDRequest{Version: c.Version}
		if err := req.ReadFrom(body); err != nil {
			return nil, nil, fmt.Errorf("decode the request: %w", err)
		}
		if req.TransactionalID == nil {
			return idempotent.Handler(c, body)
		}
		resp := &kmsg.InitProducerIDResponse{Version: c.Version}
		return resp, func(ctx context.Context) {
			p, err := s.initProducer(ctx, c, req)
			resp.ProducerID, resp.ProducerEpoch, resp.ErrorCode = p.ID, p.Epoch, code(err, c.Version >= 4)
		}, nil
	}})
}

func (s *server) initProducer(ctx context.Context, c *api.Call, req *kmsg.InitProducerIDRequest) (txn.Producer, error) {
	if err := c.Authorize(writeTransaction, *req.TransactionalID); err != nil {
		return txn.Nobody, err
	}
	if (req.ProducerID == -1) != (req.ProducerEpoch == -1) {
		return txn.Nobody, kerr.InvalidRequest
	}
	claim, timeout := txn.Producer{ID: req.ProducerID, Epoch: req.ProducerEpoch}, time.Duration(req.TransactionTimeoutMillis)*time.Millisecond
	return s.transactions.Init(ctx, *req.TransactionalID, claim, timeout)
}

// code is api.Code for a client that may be too old to know PRODUCER_FENCED.
func code(err error, knowsFenced bool) int16 {
	if errors.Is(err, kerr.ProducerFenced) && !knowsFenced {
		return kerr.InvalidProducerEpoch.Code
	}
	return api.Code(err)
}

func (s *server) endTxn(ctx context.Context, c *api.Call, req *kmsg.EndTxnRequest, resp *kmsg.EndTxnResponse) {
	err := c.Authorize(writeTransaction, req.TransactionalID)
	if err == nil {
		err = s.transactions.End(ctx, req.TransactionalID, txn.Producer{ID: req.ProducerID, Epoch: req.ProducerEpoch}, req.Commit)
	}
	resp.ErrorCode = code(err, c.Version >= 2)
}

func (s *server) addOffsets(ctx context.Context, c *api.Call, req *kmsg.AddOffsetsToTxnRequest, resp *kmsg.AddOffsetsToTxnResponse) {
	resp.ErrorCode = code(s.addGroup(ctx, c, req), c.Version >= 2)
}

func (s *server) addGroup(ctx context.Context, c *api.Call, req *kmsg.AddOffsetsToTxnRequest) error {
	if err := c.Authorize(writeTransaction, req.TransactionalID); err != nil {
		return err
	}
	if err := c.Authorize(readGroup, req.Group); err != nil {
		return err
	}
	topic := s.offsetsTopic(ctx, c)
	if topic == nil {
		return kerr.CoordinatorNotAvailable
	}
	tp := storage.TopicPartition{Topic: topic.Name, Partition: s.groups.Partition(req.Group, int32(len(topic.Partitions)))}
	return s.transactions.Add(ctx, req.TransactionalID, txn.Producer{ID: req.ProducerID, Epoch: req.ProducerEpoch}, []storage.TopicPartition{tp})
}

// offsetsTopic creates the groups' topic if need be: a producer adds its group before it looks for that coordinator.
func (s *server) offsetsTopic(ctx context.Context, c *api.Call) *metadata.Topic {
	if s.host.Image().Topic(s.groups.Topic) == nil {
		ctx, cancel := context.WithTimeout(ctx, creationWait)
		defer cancel()
		if s.host.Admin().AutoCreateTopic(ctx, kernel.Caller{Principal: c.Principal}, s.groups.Topic) == nil {
			_ = s.host.AwaitImage(ctx, func(im *metadata.Image) bool { return im.Topic(s.groups.Topic) != nil })
		}
	}
	return s.host.Image().Topic(s.groups.Topic)
}
