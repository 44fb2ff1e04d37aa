package metrics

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
