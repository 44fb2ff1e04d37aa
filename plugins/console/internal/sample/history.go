package sample

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/klamm/klamm/kernel/metadata"
	"github.com/klamm/klamm/plugins/internal/lag"
	"github.com/klamm/klamm/plugins/internal/traffic"
	"github.com/klamm/klamm/plugins/kafka/api"
)

// A Timeline says when values were taken: value i covers StepMillis from StartMillis + i*StepMillis.
// It starts no earlier than the samples do.
type Timeline struct {
	StartMillis int64 `json:"start_ms"`
	StepMillis  int64 `json:"step_ms"`
	// Warnings say whose samples are missing.
	Warnings []string `json:"warnings,omitempty"`
}

// Throughput has rates per second.
type Throughput struct {
	Timeline
	BytesIn   []float64 `json:"bytes_in"`
	BytesOut  []float64 `json:"bytes_out"`
	RecordsIn []float64 `json:"records_in"`
}

// LagHistory has a group's lag at the end of each step, or -1 where it is unknown.
type LagHistory struct {
	Timeline
	Records []float64 `json:"records"`
	Seconds []float64 `json:"seconds"`
}

type (
	// A span is a window as one broker counts slots. Another with a different interval has no answer for it.
	span struct {
		window
		Interval time.Duration `json:"interval"`
	}
	trafficQuestion struct {
		span
		Topic string `json:"topic"`
	}
	trafficAnswer struct {
		// Unsampled counts the window's slots before the broker started.
		Unsampled int              `json:"unsampled"`
		Counts    []traffic.Counts `json:"counts"`
		// Full says that the topic has traffic, but found no room.
		Full bool `json:"full"`
	}
	lagQuestion struct {
		span
		// Group is bytes, since JSON would change a name that is not UTF-8.
		Group  []byte   `json:"group"`
		Topics []string `json:"topics"`
	}
	lagAnswer struct {
		Records []int64 `json:"records"`
		Oldest  []int64 `json:"oldest"`
		Full    bool    `json:"full"`
	}
)

const (
	askTraffic = api.Question[trafficQuestion, trafficAnswer]("console.traffic")
	askLag     = api.Question[lagQuestion, lagAnswer]("console.lag")
)

var errFull = fmt.Errorf("it keeps %d other series, and has no room for more", maxSeries)

// last returns the window that ends with the latest slot which every broker has had time to sample.
func (s *Sampler) last(length time.Duration) (span, Timeline) {
	w, step := window{}, s.interval
	end := s.slotOf(s.host.Now().Add(-s.interval / 4))
	if w.Coarse = length > finePoints*s.interval; w.Coarse {
		end, step = end/coarseness, step*coarseness
		length = min(length, coarsePoints*step)
	}
	w.Count = max(int(length/step), 1)
	w.First = end - slot(w.Count)
	return span{w, s.interval}, Timeline{StartMillis: int64(w.First) * step.Milliseconds(), StepMillis: step.Milliseconds()}
}

func (s *Sampler) check(asked span) error {
	if asked.Interval != s.interval || asked.Count < 1 || asked.Count > finePoints {
		return fmt.Errorf("it samples every %v and not every %v: give all brokers one console.sample.ms", s.interval, asked.Interval)
	}
	return nil
}

func (t *Timeline) warn(id metadata.BrokerID, err error) {
	t.Warnings = append(t.Warnings, fmt.Sprintf("Samples of broker %d are missing: %v", id, err))
}

// Throughput returns that of a topic, or of all if it is empty, on a broker, or on all if that is metadata.NoBroker.
func (s *Sampler) Throughput(ctx context.Context, broker metadata.BrokerID, topic string, length time.Duration) Throughput {
	ctx, cancel := context.WithTimeout(ctx, askWait)
	defer cancel()
	asked, timeline := s.last(length)
	t := Throughput{timeline, []float64{}, []float64{}, []float64{}}
	counts, unsampled := make([]traffic.Counts, asked.Count), asked.Count
	for _, a := range askTraffic.AskAll(ctx, s.link, trafficQuestion{asked, topic}) {
		switch {
		case broker != metadata.NoBroker && a.Broker != broker:
		case a.Err != nil:
			t.warn(a.Broker, a.Err)
		case a.Reply.Full:
			t.warn(a.Broker, errFull)
		case len(a.Reply.Counts) == len(counts):
			unsampled = min(unsampled, max(a.Reply.Unsampled, 0))
			for i, c := range a.Reply.Counts {
				counts[i] = sum(counts[i], c)
			}
		}
	}
	t.StartMillis += int64(unsampled) * t.StepMillis
	seconds := float64(t.StepMillis) / 1000
	for _, c := range counts[unsampled:] {
		t.BytesIn = append(t.BytesIn, float64(c.BytesIn)/seconds)
		t.BytesOut = append(t.BytesOut, float64(c.BytesOut)/seconds)
		t.RecordsIn = append(t.RecordsIn, float64(c.RecordsIn)/seconds)
	}
	return t
}

func (s *Sampler) traffic(_ context.Context, q trafficQuestion) (trafficAnswer, error) {
	if err := s.check(q.span); err != nil {
		return trafficAnswer{}, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	history, since := &s.total, s.since
	if q.Topic != "" {
		history = s.topics[q.Topic]
	}
	if q.Coarse {
		since /= coarseness
	}
	a := trafficAnswer{Unsampled: int(max(since-q.First, 0)), Counts: make([]traffic.Counts, q.Count)}
	if history == nil {
		_, busy := s.latest[q.Topic]
		a.Full = busy && len(s.topics) >= maxSeries
		return a, nil
	}
	for i := range a.Counts {
		if p, exact := history.at(q.window, i); exact {
			a.Counts[i] = p.value
		}
	}
	return a, nil
}

// Lag returns a group's lag in some topics together. Each step is told by the broker that coordinated the group then.
func (s *Sampler) Lag(ctx context.Context, group string, coordinator metadata.BrokerID, topics []string, length time.Duration) LagHistory {
	ctx, cancel := context.WithTimeout(ctx, askWait)
	defer cancel()
	asked, timeline := s.last(length)
	h, all := LagHistory{timeline, []float64{}, []float64{}}, unknownLag(asked.Count)
	for _, a := range askLag.AskAll(ctx, s.link, lagQuestion{asked, []byte(group), topics}) {
		if a.Err != nil {
			h.warn(a.Broker, a.Err)
		} else if a.Reply.Full && a.Broker == coordinator {
			h.warn(a.Broker, errFull)
		}
		for i := range min(len(a.Reply.Records), len(a.Reply.Oldest), asked.Count) {
			if a.Reply.Records[i] > all.Records[i] {
				all.Records[i], all.Oldest[i] = a.Reply.Records[i], a.Reply.Oldest[i]
			}
		}
	}
	for i, records := range all.Records {
		seconds := lag.Seconds(all.Oldest[i], time.UnixMilli(timeline.StartMillis+int64(i+1)*h.StepMillis))
		switch {
		case records >= 0:
			h.Records, h.Seconds = append(h.Records, float64(records)), append(h.Seconds, seconds)
		case len(h.Records) == 0:
			h.StartMillis += h.StepMillis
		default:
			h.Records, h.Seconds = append(h.Records, -1), append(h.Seconds, -1)
		}
	}
	return h
}

func unknownLag(count int) lagAnswer {
	return lagAnswer{Records: slices.Repeat([]int64{-1}, count), Oldest: make([]int64, count)}
}

func (s *Sampler) lag(_ context.Context, q lagQuestion) (lagAnswer, error) {
	if err := s.check(q.span); err != nil {
		return lagAnswer{}, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	a := unknownLag(q.Count)
	for _, topic := range q.Topics {
		history := s.lags[groupTopic{string(q.Group), topic}]
		a.Full = a.Full || history == nil && len(s.lags) >= maxSeries
		for i := 0; history != nil && i < q.Count; i++ {
			if p, _ := history.at(q.window, i); p != nil && p.value != gone {
				total := lag.Total{Records: max(a.Records[i], 0), OldestMillis: a.Oldest[i]}
				total.Add(lag.Lag{Known: true, Records: p.value.records, OldestMillis: p.value.oldestMillis})
				a.Records[i], a.Oldest[i] = total.Records, total.OldestMillis
			}
		}
	}
	return a, nil
}
