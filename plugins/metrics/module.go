// Package metrics is the module that serves Prometheus metrics and Go's profiles on the admin listener.
package metrics

import (
	"net/http"
	"net/http/pprof"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/kernel/config"
	"github.com/klamm/klamm/plugins/admin/web"
	"github.com/klamm/klamm/plugins/internal/lag"
	"github.com/klamm/klamm/plugins/kafka/api"
)

// Module serves /metrics and /debug/pprof. It does nothing between requests.
var Module kernel.Module = module{}

var (
	maxTopics = config.Int("metrics.max.topics", 500, "How many topics get series of their own: those with the most traffic, and the largest.",
		config.ClusterWide(), config.AtLeast(0))
	maxLags = config.Int("metrics.max.lags", 1000, "How many pairs of a group and a topic get series of their own: those that lag most.",
		config.ClusterWide(), config.AtLeast(0))
	profiling = config.Bool("pprof.enable", false, "Whether the admin listener serves Go's profiles under /debug/pprof/.", config.ClusterWide())
)

// profileTimeout bounds a CPU profile or a trace.
const profileTimeout = 5 * time.Minute

type module struct{}

func (module) Manifest() kernel.Manifest {
	return kernel.Manifest{Name: "metrics", Needs: []string{"admin"}, Keys: []config.Declared{maxTopics, maxLags, profiling}}
}

func (module) Open(h *kernel.Host) error {
	s := &service{host: h, lag: lag.Open(h), turn: make(chan struct{}, 1), runtime: sync.OnceValue(func() *prometheus.Registry {
		r := prometheus.NewRegistry()
		r.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
		return r
	})}
	router, _ := kernel.Lookup[*web.Router](h)
	router.Add(web.Route{Pattern: "GET /metrics", Need: api.Cluster(kernel.Describe)}, s.metrics)
	router.Add(web.Route{Pattern: "GET /debug/pprof/{profile...}", Need: api.Cluster(kernel.Alter), Timeout: profileTimeout}, s.profile)
	return nil
}

type service struct {
	host    *kernel.Host
	lag     *lag.Meter
	runtime func() *prometheus.Registry
	// turn lets one scrape gather at a time, and guards changes.
	turn    chan struct{}
	changes changes
}

func (s *service) settings() *config.Values { return s.host.Config().Current().Broker() }

func (s *service) metrics(w http.ResponseWriter, c *web.Call) error {
	select {
	case s.turn <- struct{}{}:
	case <-c.Context().Done():
		return web.Errorf(http.StatusServiceUnavailable, "other scrapes kept this one waiting: scrape less often")
	}
	page := &page{call: c}
	func() {
		defer func() { <-s.turn }()
		s.requests(page)
		s.topics(page)
		s.cluster(page)
		s.groups(page)
		s.plugins(page)
		s.cleanup(page)
		s.certificates(page)
	}()
	own := prometheus.NewRegistry()
	own.MustRegister(page)
	promhttp.HandlerFor(prometheus.Gatherers{own, s.runtime()}, promhttp.HandlerOpts{}).ServeHTTP(w, c.Request)
	return nil
}

func (s *service) profile(w http.ResponseWriter, c *web.Call) error {
	if !profiling.Get(s.settings()) {
		return web.Errorf(http.StatusNotFound, "profiles are off: set %s=true, which needs no restart", profiling.Name())
	}
	switch c.Request.PathValue("profile") {
	case "profile":
		pprof.Profile(w, c.Request)
	case "trace":
		pprof.Trace(w, c.Request)
	default: // It has no cmdline, which could show a password.
		pprof.Index(w, c.Request)
	}
	return nil
}
