package metrics

import (
	"cmp"
	"maps"
	"slices"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/klamm/klamm/plugins/admin/web"
)

// A page is the series of one scrape. It has only what its caller may see.
type page struct {
	call    *web.Call
	metrics []prometheus.Metric
}

// Describe implements prometheus.Collector. By describing nothing, it lets each page differ.
func (*page) Describe(chan<- *prometheus.Desc) {}

// Collect implements prometheus.Collector.
func (p *page) Collect(out chan<- prometheus.Metric) {
	for _, m := range p.metrics {
		out <- m
	}
}

// A family adds a series with a value for each of its labels.
type family func(value float64, labels ...string)

func (p *page) gauge(name, help string, labels ...string) family {
	return p.family(prometheus.GaugeValue, name, help, labels)
}

func (p *page) counter(name, help string, labels ...string) family {
	return p.family(prometheus.CounterValue, name+"_total", help, labels)
}

func (p *page) family(kind prometheus.ValueType, name, help string, labels []string) family {
	desc := describe(name, help, labels...)
	return func(value float64, labels ...string) {
		// A label that is not UTF-8 costs its own series, and not the scrape.
		if m, err := prometheus.NewConstMetric(desc, kind, value, labels...); err == nil {
			p.metrics = append(p.metrics, m)
		}
	}
}

func describe(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc("klamm_"+name, help, labels, nil)
}

// largest returns the keys of the n entries that weigh most, and says on the page how many it left out.
func largest[K comparable, V any](p *page, what string, all map[K]V, n int32, weight func(V) int64, tie func(a, b K) int) []K {
	keys := slices.SortedFunc(maps.Keys(all), func(a, b K) int {
		return cmp.Or(cmp.Compare(weight(all[b]), weight(all[a])), tie(a, b))
	})
	kept := min(len(keys), int(n))
	p.gauge("metrics_omitted", "What has no series of its own, because of metrics.max.topics or metrics.max.lags.", "of")(float64(len(keys)-kept), what)
	return keys[:kept]
}

func oneIf(holds bool) float64 {
	if holds {
		return 1
	}
	return 0
}
