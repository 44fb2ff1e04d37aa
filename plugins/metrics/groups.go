package metrics

import (
	"cmp"
	"strings"

	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/plugins/internal/lag"
	"github.com/klamm/klamm/plugins/kafka/api"
)

// maxGroupRunes cuts a group's name, which can be 32 KiB long. Groups that then look alike share their series.
const maxGroupRunes = 250

type reader struct{ group, topic string }

func (r reader) compare(other reader) int {
	return cmp.Or(strings.Compare(r.group, other.group), strings.Compare(r.topic, other.topic))
}

// groups reports on those that this broker coordinates, so that the cluster has each series once.
func (s *service) groups(p *page) {
	lags, err := s.lag.Coordinated(p.call.Context())
	totals, complete := map[reader]*lag.Total{}, err == nil
	for _, l := range lags {
		if !p.call.Allows(api.Group(kernel.Describe), l.Group) || !p.call.Allows(api.Topic(kernel.Describe), l.Partition.Topic) {
			continue
		}
		name := []rune(l.Group) // This also mends what is not UTF-8.
		r := reader{string(name[:min(len(name), maxGroupRunes)]), l.Partition.Topic}
		if totals[r] == nil {
			totals[r] = new(lag.Total)
		}
		totals[r].Add(l)
		complete = complete && l.Known
	}
	p.gauge("group_lag_complete", "Whether every coordinator and leader could tell its part of the lag.")(oneIf(complete))
	records := p.gauge("group_lag_records", "How many offsets a group is behind in a topic.", "group", "topic")
	seconds := p.gauge("group_lag_seconds", "The age of the oldest record that it has yet to commit.", "group", "topic")
	for _, r := range largest(p, "lags", totals, maxLags.Get(s.settings()), func(t *lag.Total) int64 { return t.Records }, reader.compare) {
		records(float64(totals[r].Records), r.group, r.topic)
		seconds(lag.Seconds(totals[r].OldestMillis, s.host.Now()), r.group, r.topic)
	}
}
