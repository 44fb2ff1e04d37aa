package loader

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/klamm/klamm/coordination"
	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/plugins/admin/web"
	"github.com/klamm/klamm/plugins/internal/pluginreport"
	"github.com/klamm/klamm/plugins/internal/runtimes"
	"github.com/klamm/klamm/plugins/kafka/api"
	"github.com/klamm/klamm/sdk"
)

// askTimeout is how long a broker has to say what it knows.
const askTimeout = 5 * time.Second

func (l *loader) addRoutes(router *web.Router) {
	// A plugin's errors and log lines may quote any config.
	read, alter := api.Cluster(kernel.DescribeConfigs), api.Cluster(kernel.Alter)
	changeBy := func(plan func(*web.Call, coordination.Session) (edit, error)) web.Handler {
		return web.JSON(func(c *web.Call) (pluginreport.Change, error) { return l.change(c, plan) })
	}
	const path = pluginreport.Path
	router.Add(web.Route{Pattern: "GET " + path, Need: read}, web.JSON(l.list))
	router.Add(web.Route{Pattern: "GET " + path + "/{name}/logs", Need: read}, web.JSON(l.log))
	router.Add(web.Route{Pattern: "POST " + path, Need: alter, Timeout: pluginreport.ChangeTimeout, MaxBytes: runtimes.MaxModuleBytes}, changeBy(l.planInstall))
	router.Add(web.Route{Pattern: "POST " + path + "/{name}/rollback", Need: alter, Timeout: pluginreport.ChangeTimeout}, changeBy(l.planRollback))
	router.Add(web.Route{Pattern: "DELETE " + path + "/{name}", Need: alter, Timeout: pluginreport.ChangeTimeout}, changeBy(l.planRemoval))
}

func (l *loader) list(c *web.Call) (pluginreport.List, error) {
	ctx, cancel := context.WithTimeout(c.Context(), askTimeout)
	defer cancel()
	list := pluginreport.List{Plugins: []pluginreport.Plugin{}}
	byName := map[string]pluginreport.Plugin{}
	for _, a := range askStatus.AskAll(ctx, l.link, struct{}{}) {
		if a.Err != nil {
			list.Unreached = append(list.Unreached, pluginreport.Outcome{Broker: a.Broker, Error: a.Err.Error()})
		}
		for _, p := range a.Reply {
			merged := byName[p.Name]
			users, brokers := append(merged.UsedBy, p.UsedBy...), append(merged.Brokers, p.Brokers...) //nolint:gocritic // Both go back into merged.
			if len(merged.Contracts) == 0 {
				merged = p
			}
			merged.UsedBy, merged.Brokers = users, brokers
			byName[p.Name] = merged
		}
	}
	l.mu.Lock()
	catalog := l.catalog
	l.mu.Unlock()
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		p := byName[name]
		p.UsedBy = visible(c, distinct(p.UsedBy))
		for _, v := range catalog.Plugins[name] {
			p.Stored = append(p.Stored, pluginreport.Version{
				Version: v.Version, SHA256: v.SHA256, Bytes: v.Bytes, InstalledAt: v.InstalledAt, InstalledBy: v.InstalledBy,
			})
		}
		list.Plugins = append(list.Plugins, p)
	}
	return list, nil
}

func distinct(users []pluginreport.User) []pluginreport.User {
	slices.SortFunc(users, func(a, b pluginreport.User) int {
		return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Name, b.Name))
	})
	return slices.Compact(users)
}

// visible leaves out the topics that the caller may not know of.
func visible(c *web.Call, users []pluginreport.User) []pluginreport.User {
	return slices.DeleteFunc(append([]pluginreport.User{}, users...), func(u pluginreport.User) bool {
		return u.Kind == string(sdk.TopicEntity) && !c.Allows(api.Topic(kernel.Describe), u.Name)
	})
}
