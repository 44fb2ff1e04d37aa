// Package owners is a company's own module: each topic can name its team, and the admin API lists them.
package owners

import (
	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/kernel/config"
	"github.com/klamm/klamm/plugins/admin/web"
	"github.com/klamm/klamm/plugins/kafka/api"
)

// Module adds the topic key acme.owner and the route /acme/owners.
var Module kernel.Module = module{}

var owner = config.String("acme.owner", "nobody", "The team that answers for the topic.", config.TopicOnly())

type module struct{}

func (module) Manifest() kernel.Manifest {
	return kernel.Manifest{Name: "owners", Needs: []string{"admin"}, Keys: []config.Declared{owner}}
}

func (module) Open(h *kernel.Host) error {
	router, _ := kernel.Lookup[*web.Router](h)
	router.Add(web.Route{Pattern: "GET /acme/owners", Filters: true}, web.JSON(func(c *web.Call) (map[string]string, error) {
		owners := map[string]string{}
		for _, t := range h.Image().Topics() {
			if c.Allows(api.Topic(kernel.DescribeConfigs), t.Name) {
				owners[t.Name] = owner.Get(h.Config().Current().Topic(t.Name))
			}
		}
		return owners, nil
	}))
	return nil
}
