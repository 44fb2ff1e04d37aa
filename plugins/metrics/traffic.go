package metrics

import (
	"maps"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/plugins/internal/traffic"
	"github.com/klamm/klamm/plugins/kafka/api"
)

func (s *service) requests(p *page) {
	r, _ := kernel.Lookup[*traffic.Requests](s.host)
	p.gauge("connections", "Open Kafka connections.")(float64(r.Connections.Load()))
	p.counter("connections_refused", "Connections that a limit turned away.")(float64(r.Refused.Load()))
	p.counter("connections_dropped", "Connections that were closed for a bad request or a failed login.")(float64(r.Dropped.Load()))
	p.counter("quota_throttled_requests", "Replies that told a client to pause.")(float64(r.Throttled.Load()))
	p.counter("quota_throttle_seconds", "The sum of those pauses.")(time.Duration(r.Paused.Load()).Seconds())

	desc := describe("request_duration_seconds", "From a request's last byte until its reply is ready. A fetch's wait for records counts.", "api")
	for name, t := range r.Timings() {
		var count uint64
		buckets := map[float64]uint64{}
		for i, bound := range traffic.Bounds() {
			count += t.Counts[i]
			buckets[bound.Seconds()] = count
		}
		p.metrics = append(p.metrics, prometheus.MustNewConstHistogram(desc, count+t.Counts[len(buckets)], t.Sum.Seconds(), buckets, name))
	}
}

func (s *service) topics(p *page) {
	counters, _ := kernel.Lookup[*traffic.Counters](s.host)
	total := counters.Total()
	p.counter("produced_bytes", "Bytes of batches that clients wrote.")(float64(total.BytesIn))
	p.counter("produced_records", "Records that clients wrote.")(float64(total.RecordsIn))
	p.counter("fetched_bytes", "Bytes of batches that consumers read.")(float64(total.BytesOut))
	refused := p.counter("produce_errors", "Produced batches that got an error.", "error")
	for code, n := range counters.Refusals() {
		refused(float64(n), kerr.TypedErrorForCode(code).Message)
	}

	in, records := p.counter("topic_produced_bytes", "Bytes that clients wrote.", "topic"), p.counter("topic_produced_records", "Records that clients wrote.", "topic")
	out, counts := p.counter("topic_fetched_bytes", "Bytes that consumers read.", "topic"), visible(p, counters.ByTopic())
	for _, topic := range largest(p, "topic_traffic", counts, maxTopics.Get(s.settings()), func(c traffic.Counts) int64 { return c.BytesIn + c.BytesOut }, strings.Compare) {
		in(float64(counts[topic].BytesIn), topic)
		records(float64(counts[topic].RecordsIn), topic)
		out(float64(counts[topic].BytesOut), topic)
	}

	size, sizes := p.gauge("topic_log_bytes", "The size of a topic's logs on this broker.", "topic"), visible(p, s.disks(p))
	for _, topic := range largest(p, "topic_sizes", sizes, maxTopics.Get(s.settings()), func(n int64) int64 { return n }, strings.Compare) {
		size(float64(sizes[topic]), topic)
	}
}

// disks returns the size of each topic's logs.
func (s *service) disks(p *page) map[string]int64 {
	online, logs := p.gauge("disk_online", "Whether a log folder is in service.", "dir"), p.gauge("disk_log_bytes", "The size of the logs in a folder.", "dir")
	total, free := p.gauge("disk_size_bytes", "The size of a folder's file system.", "dir"), p.gauge("disk_free_bytes", "What is free on it.", "dir")
	byTopic := map[string]int64{}
	for _, d := range s.host.Partitions().Dirs() {
		if online(oneIf(d.Err == nil), d.Path); d.Err != nil {
			continue
		}
		var sum int64
		for tp, n := range d.LogBytes {
			sum, byTopic[tp.Topic] = sum+n, byTopic[tp.Topic]+n
		}
		if logs(float64(sum), d.Path); d.TotalBytes > 0 {
			total(float64(d.TotalBytes), d.Path)
			free(float64(d.FreeBytes), d.Path)
		}
	}
	return byTopic
}

// visible removes the topics that the caller may not know of.
func visible[V any](p *page, byTopic map[string]V) map[string]V {
	maps.DeleteFunc(byTopic, func(topic string, _ V) bool { return !p.call.Allows(api.Topic(kernel.Describe), topic) })
	return byTopic
}

// certificates reports the first to expire in each store.
func (s *service) certificates(p *page) {
	list, secured := kernel.Lookup[api.Certificates](s.host)
	if !secured {
		return
	}
	first := map[[2]string]time.Time{}
	for _, c := range list() {
		if at, seen := first[[2]string{c.Listener, c.Store}]; !seen || c.NotAfter.Before(at) {
			first[[2]string{c.Listener, c.Store}] = c.NotAfter
		}
	}
	expiry := p.gauge("certificate_expiry_timestamp_seconds", "When the first certificate of a listener's store expires.", "listener", "store")
	for labels, at := range first {
		expiry(float64(at.Unix()), labels[:]...)
	}
}
