// Package inspect shows why a topic's data is still there, previews and runs cleanup, and erases keys,
// on all of the topic's replicas.
package inspect

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"

	"github.com/spf13/cobra"

	"github.com/klamm/klamm/internal/cleaning/facts"
	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/kernel/metadata"
	"github.com/klamm/klamm/plugins/admin/web"
	"github.com/klamm/klamm/plugins/inspect/internal/command"
	"github.com/klamm/klamm/plugins/inspect/internal/jobs"
	"github.com/klamm/klamm/plugins/internal/cleanup/report"
	"github.com/klamm/klamm/plugins/kafka/api"
	"github.com/klamm/klamm/sdk"
)

// Module adds "klamm cleanup" and its routes. It needs the modules "kafka" and "admin".
var Module kernel.Module = module{}

type module struct{}

func (module) Manifest() kernel.Manifest {
	return kernel.Manifest{Name: "inspect", Needs: []string{"kafka", "admin"}}
}

// Commands returns the module's subcommands.
func (module) Commands() []*cobra.Command { return []*cobra.Command{command.New()} }

func (module) Open(h *kernel.Host) error {
	s := &server{host: h}
	s.link, _ = kernel.Lookup[api.Link](h)
	askReplicas.Serve(s.link, s.localReplicas)
	askJob.Serve(s.link, s.localJob)
	h.Go(s.jobs.Run)
	h.Config().Handle(sdk.Plugin{Name: "inspect", Config: &sdk.ConfigHandler{Review: reviewEraseLists}})

	router, _ := kernel.Lookup[*web.Router](h)
	route := func(method, path string, right kernel.Operation) web.Route {
		return web.Route{Pattern: method + " /api/v1/topics/{topic}/cleanup" + path, Need: api.Topic(right), Of: "topic", Harmless: path == "/preview"}
	}
	router.Add(route(http.MethodGet, "", kernel.DescribeConfigs), web.JSON(s.explain))
	router.Add(route(http.MethodPost, "/preview", kernel.AlterConfigs), web.JSON(s.preview))
	router.Add(route(http.MethodPost, "/run", kernel.AlterConfigs), web.JSON(s.run))
	router.Add(route(http.MethodGet, "/jobs/{id}", kernel.AlterConfigs), web.JSON(s.job))
	router.Add(route(http.MethodGet, "/erase", kernel.DescribeConfigs), web.JSON(s.erasure))
	router.Add(route(http.MethodPost, "/erase", kernel.AlterConfigs), web.JSON(s.erase))
	router.Add(route(http.MethodDelete, "/erase", kernel.AlterConfigs), web.JSON(s.forget))
	return nil
}

type server struct {
	host *kernel.Host
	link api.Link
	jobs jobs.Table
}

func (s *server) engine() facts.Engine {
	engine, _ := kernel.Lookup[facts.Engine](s.host)
	return engine
}

func (s *server) topic(c *web.Call) (*metadata.Topic, error) {
	name := c.Request.PathValue("topic")
	if t := s.host.Image().Topic(name); t != nil {
		return t, nil
	}
	return nil, web.Errorf(http.StatusNotFound, "there is no topic %.300q", name)
}

func entity(topic string) sdk.Entity { return sdk.Entity{Kind: sdk.TopicEntity, Name: topic} }

// places lists a partition's assigned replicas, the leader first.
func places(t *metadata.Topic, index int32) (places []report.Place) {
	p := &t.Partitions[index]
	for _, id := range p.Replicas {
		places = append(places, report.Place{Partition: index, Broker: int32(id), Leader: id == p.Leader, InSync: p.InSync(id)})
		if last := len(places) - 1; id == p.Leader {
			places[0], places[last] = places[last], places[0]
		}
	}
	return places
}

// askHolders puts a question to each broker that is assigned a replica of the topic, live or not.
func askHolders[Request, Reply any](ctx context.Context, s *server, t *metadata.Topic, q api.Question[Request, Reply], req Request) map[int32]*api.Answer[Reply] {
	answers := map[int32]*api.Answer[Reply]{}
	var asking sync.WaitGroup
	for _, p := range t.Partitions {
		for _, id := range p.Replicas {
			if answers[int32(id)] != nil {
				continue
			}
			a := &api.Answer[Reply]{Broker: id, Err: fmt.Errorf("broker %d is down", id)}
			if answers[int32(id)] = a; !s.live(id) {
				continue
			}
			asking.Go(func() {
				if a.Reply, a.Err = q.Ask(ctx, s.link, id, req); errors.Is(a.Err, api.ErrNotServed) {
					a.Err = fmt.Errorf("broker %d can't be asked: %w", id, a.Err)
				} else if a.Err != nil {
					a.Err = fmt.Errorf("broker %d did not answer: %w", id, a.Err)
				}
			})
		}
	}
	asking.Wait()
	return answers
}

func (s *server) live(id metadata.BrokerID) bool {
	_, live := s.host.Image().Broker(id)
	return live
}

func noLog(broker int32) string {
	return fmt.Sprintf("broker %d has no log of the partition: it is yet to make one, or its disk is offline", broker)
}
