// Package configs serves DescribeConfigs, AlterConfigs and IncrementalAlterConfigs.
package configs

import (
	"strconv"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/plugins/kafka/api"
	"github.com/klamm/klamm/sdk"
)

// Kafka has a tree of loggers that BROKER_LOGGER changes. Klamm has one, and a key for its level.
const (
	rootLogger  = "root"
	logLevelKey = "log.level"
)

// maxRequestBytes has room for a tool that names 10,000 topics at once.
const maxRequestBytes = 4 << 20

type service struct{ host *kernel.Host }

// Register adds the config APIs to the table.
func Register(h *kernel.Host, t *api.Table) {
	s := service{h}
	spec := func(maxVersion int16, op kernel.Operation) api.Spec {
		return api.Spec{Max: maxVersion, MaxBytes: maxRequestBytes, Needs: []api.Need{api.Topic(op), api.Cluster(op)}}
	}
	api.Serve(t, spec(4, kernel.DescribeConfigs), s.describe)
	api.Serve(t, spec(2, kernel.AlterConfigs), s.replace)
	api.Serve(t, spec(1, kernel.AlterConfigs), s.alter)
}

// A resource is what a request names.
type resource struct {
	kind kmsg.ConfigResourceType
	name string
}

// entity returns what the resource stands for, if the caller has the right to it.
func (s service) entity(c *api.Call, op kernel.Operation, r resource) (sdk.Entity, error) {
	e := sdk.Entity{Kind: sdk.BrokerEntity, Name: r.name}
	if r.kind == kmsg.ConfigResourceTypeTopic {
		e.Kind = sdk.TopicEntity
	}
	if err := c.Authorize(rightTo(op, e)); err != nil {
		return e, err
	}
	self := strconv.Itoa(int(s.host.ID()))
	switch r.kind {
	case kmsg.ConfigResourceTypeTopic:
		return e, nil
	case kmsg.ConfigResourceTypeBroker, kmsg.ConfigResourceTypeBrokerLogger:
		if r.name == self || r.name == "" && r.kind == kmsg.ConfigResourceTypeBroker {
			return e, nil
		}
		return e, api.Errorf(kerr.InvalidRequest, "Unexpected broker id, expected %s or empty string, but received %.200s", self, r.name)
	}
	return e, api.Errorf(kerr.InvalidRequest, "Unsupported resource type %d: Klamm has config for topics, brokers and broker loggers", r.kind)
}

func rightTo(op kernel.Operation, e sdk.Entity) (need api.Need, name string) {
	if e.Kind == sdk.TopicEntity {
		return api.Topic(op), e.Name
	}
	return api.Cluster(op), ""
}
