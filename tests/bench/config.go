package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/internal/process"
)

const (
	changesPerRound = 10
	// probePause keeps the producer from taking a core from the change that it waits for. It counts against the broker.
	probePause = 500 * time.Microsecond
)

// changeConfig times a change of max.message.bytes, from sending it until a producer is refused, or accepted again. In a
// cluster the broker that is asked, the controller and the partition's leader all differ.
func changeConfig(work string) step {
	return func(ctx context.Context, t *trial) error {
		ctx, hangUp := context.WithCancel(ctx)
		defer hangUp()
		tp, err := t.createTopic(ctx, len(t.brokers))
		if err != nil {
			return err
		}
		controller, err := t.findController(ctx)
		if err != nil {
			return err
		}
		leader := t.next(controller)
		producer, errProducer := dial(ctx, t.broker(leader).Addr)
		admin, errAdmin := dial(ctx, t.broker(t.next(leader)).Addr)
		if err := errors.Join(errProducer, errAdmin); err != nil {
			return err
		}
		probe := encode(tp.produceRequest(acksLeader, newBatch(1, 1000), leader-1))

		// The first half warms up.
		counted := t.rounds * changesPerRound
		for i := range 2 * counted {
			limit, want := "500", error(kerr.MessageTooLarge)
			if i%2 == 1 {
				limit, want = "5000", nil
			}
			began := time.Now()
			if _, err := admin.Write(encode(alterRequest(kmsg.ConfigResourceTypeTopic, tp.name, "max.message.bytes", limit))); err != nil {
				return err
			}
			if err := produceUntil(producer, probe, want); err != nil {
				return err
			}
			if i >= counted {
				t.results.add(measure{work: work, unit: "ms until in force", bar: under(50)}, t.name, time.Since(began).Seconds()*1000)
			}
			if err := receiveAltered(admin); err != nil {
				return err
			}
		}
		return tp.remove(ctx)
	}
}

// produceUntil sends a frame over and over until its outcome is want: nil, or MessageTooLarge.
func produceUntil(c *conn, frame []byte, want error) error {
	response := &kmsg.ProduceResponse{Version: produceVersion}
	for began := time.Now(); time.Since(began) < time.Minute; time.Sleep(probePause) {
		if err := c.exchange(frame, response); err != nil {
			return err
		}
		if _, err := producedAt(response); errors.Is(err, want) {
			return nil
		} else if err != nil && !errors.Is(err, kerr.MessageTooLarge) {
			return err
		}
	}
	return errors.New("a config change had no effect for a minute")
}

// setForAllBrokers returns once every broker shows the value.
func (c *cluster) setForAllBrokers(ctx context.Context, key, value string) error {
	if err := c.alter(ctx, kmsg.ConfigResourceTypeBroker, "", key, value); err != nil {
		return err
	}
	return c.onEach(ctx, func(b *process.Broker) error {
		response, err := ask[*kmsg.DescribeConfigsResponse](ctx, b.Addr, &kmsg.DescribeConfigsRequest{
			Version: 4, Resources: []kmsg.DescribeConfigsRequestResource{{ResourceType: kmsg.ConfigResourceTypeBroker, ConfigNames: []string{key}}},
		})
		if err != nil {
			return err
		}
		for _, resource := range response.Resources {
			for _, entry := range resource.Configs {
				if entry.Name == key && entry.Value != nil && *entry.Value == value {
					return nil
				}
			}
		}
		return fmt.Errorf("%s does not show %s=%s", b.Name, key, value)
	})
}

func (tp *topic) set(ctx context.Context, key, value string) error {
	return tp.alter(ctx, kmsg.ConfigResourceTypeTopic, tp.name, key, value)
}

func (c *cluster) alter(ctx context.Context, kind kmsg.ConfigResourceType, name, key, value string) error {
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	admin, err := dial(ctx, c.anyAddr())
	if err != nil {
		return err
	}
	if _, err := admin.Write(encode(alterRequest(kind, name, key, value))); err != nil {
		return err
	}
	return receiveAltered(admin)
}

func alterRequest(kind kmsg.ConfigResourceType, name, key, value string) kmsg.Request {
	return &kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{{
		ResourceType: kind, ResourceName: name, Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: key, Value: &value}},
	}}}
}

func receiveAltered(admin *conn) error {
	var response kmsg.IncrementalAlterConfigsResponse
	if err := admin.receive(&response); err != nil {
		return err
	}
	if len(response.Resources) != 1 || response.Resources[0].ErrorCode != 0 {
		return wrongAnswer(&response)
	}
	return nil
}
