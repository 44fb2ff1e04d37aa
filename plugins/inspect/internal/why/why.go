// Package why puts the engine's facts about a replica into words.
package why

import (
	"fmt"
	"slices"

	"github.com/klamm/klamm/internal/cleaning/facts"
	"github.com/klamm/klamm/internal/cleaning/gather"
	"github.com/klamm/klamm/internal/human"
	"github.com/klamm/klamm/kernel/config"
	"github.com/klamm/klamm/kernel/metadata"
	"github.com/klamm/klamm/plugins/internal/cleanup/report"
	"github.com/klamm/klamm/storage"
)

// A long log is listed by this many of its oldest and of its newest segments.
const (
	oldestSegments = 150
	newestSegments = 50
)

// A log is one replica at one moment.
type log struct {
	facts.Replica
	storage.Offsets
	segments []storage.SegmentInfo
	cleaned  storage.Offset
	// lagging are the assigned replicas that are outside the ISR.
	lagging []metadata.BrokerID
	// maxAge and maxBytes are the delete policy's limits, or negative.
	maxAge, maxBytes int64
	minLag           int64
}

// Explain describes a replica, but for its place. Without detail, it leaves out the segments and all passes but the last.
func Explain(r facts.Replica, p *metadata.Partition, detail bool) report.Replica {
	l := newLog(r, p)
	out := report.Replica{
		Start: int64(l.Start), LastStable: int64(l.LastStable), HighWatermark: int64(l.HighWatermark), End: int64(l.End),
		Holds: r.Holds, Next: l.next(), Passes: r.Passes, SegmentCount: len(l.segments),
	}
	for _, s := range l.segments {
		out.Bytes += s.Bytes
	}
	if r.Compacts {
		out.DirtyRatio = &r.DirtyRatio
	}
	rules := l.rules()
	out.Reasons = l.reasons(rules)
	if detail {
		out.Segments = l.list(rules)
	} else {
		out.Passes = r.Passes[:min(len(r.Passes), 1)]
	}
	return out
}

func newLog(r facts.Replica, p *metadata.Partition) *log {
	l := &log{Replica: r, segments: r.Log.Segments(), Offsets: r.Log.Offsets(), cleaned: r.Log.CleanedBelow(), maxAge: -1, maxBytes: -1}
	if slices.Contains(r.Config.List("cleanup.policy"), "delete") {
		l.maxAge, l.maxBytes = r.Config.Int("retention.ms"), r.Config.Int("retention.bytes")
	}
	if r.Compacts {
		l.minLag = r.Config.Int("min.compaction.lag.ms")
	}
	l.lagging = slices.DeleteFunc(slices.Sorted(slices.Values(p.Replicas)), p.InSync)
	return l
}

// reasons returns each rule that applies to some segment with data, and what holds of the log as a whole.
func (l *log) reasons(rules []rule) (reasons []report.Reason) {
	add := func(code report.Code, format string, args ...any) {
		reasons = append(reasons, report.Reason{Code: code, Text: fmt.Sprintf(format, args...)})
	}
	if l.Err != nil {
		add(report.PolicyDown, "nothing is removed from the topic on this broker: %s", l.Err)
		return reasons
	}
	if len(l.Passes) > 0 && l.Passes[0].Error != "" {
		add(report.Failed, "the last %s pass failed, and will be tried again: %s", l.Passes[0].Kind, l.Passes[0].Error)
	}
	if l.Compacts && len(l.lagging) > 0 {
		add(report.OutOfSync, "no tombstone or transaction marker goes until the ISR has %s again", human.Numbered("broker", l.lagging))
	}
	for _, r := range rules {
		if i := slices.IndexFunc(l.segments, func(s storage.SegmentInfo) bool { return s.Bytes > 0 && r.applies(s) }); i >= 0 {
			add(r.code, "%s", r.text(l.segments[i]))
		}
	}
	if len(reasons) == 0 {
		add(report.Empty, "the log is empty")
	}
	slices.SortStableFunc(reasons, func(a, b report.Reason) int { return Gravity(a.Code) - Gravity(b.Code) })
	return reasons
}

// Gravity is 0 for the gravest code.
func Gravity(c report.Code) int { return slices.Index(report.Codes, c) }

func (l *log) list(rules []rule) (listed []report.Segment) {
	var newest int64
	for i, s := range l.segments {
		newest = max(newest, gather.MaxTimestamp(s))
		if i >= oldestSegments && i < len(l.segments)-newestSegments {
			continue
		}
		out := report.Segment{Base: int64(s.Base), End: int64(s.End), Bytes: s.Bytes, MaxTimestamp: gather.MaxTimestamp(s), Active: s.Active}
		switch at := slices.IndexFunc(rules, func(r rule) bool { return r.applies(s) }); {
		case s.Bytes == 0:
			out.Reason = report.Reason{Code: report.Empty, Text: "it holds nothing"}
		case l.Err != nil:
			out.Reason = report.Reason{Code: report.PolicyDown, Text: l.Err.Error()}
		case at >= 0:
			out.Reason = report.Reason{Code: rules[at].code, Text: rules[at].text(s)}
		}
		if expires := after(newest, l.maxAge); s.Bytes > 0 && expires != facts.Never {
			out.Expires = expires
		}
		listed = append(listed, out)
	}
	return listed
}

// after returns when a span that began at a time is over. A negative span never is.
func after(at, span int64) int64 {
	if span < 0 || at > facts.Never-span {
		return facts.Never
	}
	return at + span
}

// next returns the earliest removal that can be foreseen, or nil.
func (l *log) next() (next *report.Next) {
	if l.Err != nil || l.End == l.Start {
		return nil
	}
	offer := func(at int64, format string, args ...any) {
		if at != facts.Never && (next == nil || at < next.At) {
			next = &report.Next{At: max(at, l.Now), Text: fmt.Sprintf(format, args...)}
		}
	}
	switch oldest := l.segments[0]; {
	case l.Deletable > l.Start:
		bytes := gather.Deletion(l.Log, l.Deletable, l.Now, l.Why).Bytes
		offer(l.NextCheck, "the retention check deletes %s, %s (%s)", offsets(l.Start, l.Deletable), human.Size(bytes), l.Why)
	case oldest.End <= l.LastStable && !slices.ContainsFunc(l.Holds, func(h facts.Hold) bool { return h.From < int64(oldest.End) }):
		offer(after(gather.MaxTimestamp(oldest), l.maxAge), "retention.ms is over for %s, %s; the check that deletes them runs every %s",
			offsets(l.Start, oldest.End), human.Size(oldest.Bytes), human.Span(l.CheckInterval))
	}
	if !l.Compacts || !l.CleanerOn {
		return next
	}
	if l.Wanted {
		offer(l.Now, "a compaction pass covers %s", offsets(l.Start, l.Cleanable))
	}
	if l.Cleanable > l.Start {
		offer(l.Due, "a compaction pass returns for the tombstones, markers or records whose time is up")
	}
	if i := slices.IndexFunc(l.segments, func(s storage.SegmentInfo) bool { return s.Bytes > 0 && s.End > l.cleaned }); i >= 0 {
		dirty := l.segments[i]
		if at := after(gather.FirstWritten(dirty), l.MaxLag); at > l.Now && l.MaxLag < config.Forever.Milliseconds() {
			offer(at, "a compaction pass starts whatever the dirty ratio, since the oldest new record has waited %s", human.Span(l.MaxLag))
		}
		if l.young(dirty) && !dirty.Active {
			offer(after(gather.MaxTimestamp(dirty), l.minLag), "min.compaction.lag.ms is over for %s", offsets(dirty.Base, dirty.End))
		}
	}
	return next
}

func offsets(from, below storage.Offset) string { return human.Offsets(int64(from), int64(below)) }
