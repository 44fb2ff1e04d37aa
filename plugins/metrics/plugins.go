package metrics

import (
	"github.com/klamm/klamm/internal/cleaning/facts"
	"github.com/klamm/klamm/kernel"
)

func (s *service) plugins(p *page) {
	healthy, calls := p.gauge("plugin_healthy", "Whether a plugin's latest calls succeeded.", "plugin"), p.counter("plugin_calls", "Calls to a plugin.", "plugin")
	failures, busy := p.counter("plugin_failures", "Calls that failed.", "plugin"), p.counter("plugin_seconds", "The time spent in calls.", "plugin")
	for _, status := range s.host.Plugins() {
		name := status.Plugin.Name
		healthy(oneIf(status.Err == nil), name)
		calls(float64(status.Calls), name)
		failures(float64(status.Failures), name)
		busy(status.Busy.Seconds(), name)
	}
}

func (s *service) cleanup(p *page) {
	engine, _ := kernel.Lookup[facts.Engine](s.host)
	totals := engine.Totals()
	p.gauge("cleanup_unhealthy_topics", "Topics from which nothing is removed, because a policy is failing.")(float64(totals.UnhealthyTopics))
	p.gauge("cleanup_compaction_enabled", "Whether compaction runs.")(oneIf(totals.CleanerOn))
	passes, failed := p.counter("cleanup_passes", "Deletions and compactions of one log.", "kind"), p.counter("cleanup_failed_passes", "Those that failed.", "kind")
	removed := p.counter("cleanup_removed_bytes", "How much smaller they made the logs.", "kind")
	for kind, total := range totals.ByKind {
		passes(float64(total.Passes), kind)
		failed(float64(total.Failed), kind)
		removed(float64(max(total.Bytes, 0)), kind)
	}
}
