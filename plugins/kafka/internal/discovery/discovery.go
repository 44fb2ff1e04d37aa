// Package discovery serves the APIs by which a client finds its way: versions, brokers, leaders and coordinators.
package discovery

import (
	"time"

	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/kernel/metadata"
	"github.com/klamm/klamm/plugins/kafka/api"
)

const (
	// creationWait bounds the creation of topics for one request. A client asks again for those that weren't reached.
	creationWait = 5 * time.Second
	// leaderWait is how long a reply is held for the leaders of new topics, which saves the client a back-off.
	leaderWait = time.Second
)

type service struct {
	host  *kernel.Host
	table *api.Table
}

// Register adds the APIs to the table.
func Register(h *kernel.Host, t *api.Table) {
	s := &service{host: h, table: t}
	api.Serve(t, api.Spec{Max: 5, MaxBytes: 64 << 10, Public: true, Early: true}, s.apiVersions)
	api.Serve(t, api.Spec{Max: 13, MaxBytes: 4 << 20, Needs: []api.Need{
		api.Topic(kernel.Describe), api.Topic(kernel.Create), api.Cluster(kernel.Create), api.Cluster(kernel.Describe),
	}}, s.metadata)
	api.Serve(t, api.Spec{Max: 2, MaxBytes: 64 << 10, Needs: []api.Need{api.Cluster(kernel.Describe)}}, s.describeCluster)
	api.Serve(t, api.Spec{Max: 6, Needs: []api.Need{
		api.Group(kernel.Describe), api.TransactionalID(kernel.Describe),
	}}, s.findCoordinator)
}

// reachable returns where a client of the listener finds a broker, if that is live.
func reachable(image *metadata.Image, id metadata.BrokerID, listener string) (metadata.Endpoint, bool) {
	broker, _ := image.Broker(id)
	return broker.Endpoint(listener)
}

// controllerOf returns -1 rather than a broker that the client is not told about.
func controllerOf(image *metadata.Image, listener string) int32 {
	if _, ok := reachable(image, image.Controller, listener); !ok {
		return int32(metadata.NoBroker)
	}
	return int32(image.Controller)
}

func rackOf(b metadata.Broker) *string {
	if b.Rack == "" {
		return nil
	}
	return &b.Rack
}

// clusterOperations returns what the caller may do to the cluster, which it is told only if it may describe that.
func clusterOperations(c *api.Call) int32 {
	if !c.Allows(api.Cluster(kernel.Describe), "") {
		return 0
	}
	return c.AuthorizedOperations(kernel.ClusterResource, "")
}
