package why

import (
	"fmt"
	"slices"
	"strings"

	"github.com/klamm/klamm/internal/cleaning/gather"
	"github.com/klamm/klamm/internal/human"
	"github.com/klamm/klamm/plugins/internal/cleanup/report"
	"github.com/klamm/klamm/storage"
)

// clockSkew is how far ahead, in milliseconds, a timestamp may be before it is worth a mention.
const clockSkew = 60_000

type segment = storage.SegmentInfo

// A rule is one reason for which a segment can be there.
type rule struct {
	code    report.Code
	applies func(segment) bool
	text    func(segment) string
}

func says(format string, args ...any) func(segment) string {
	return func(segment) string { return fmt.Sprintf(format, args...) }
}

// rules are in the order in which they count as a segment's chief reason. Every segment meets one.
func (l *log) rules() []rule {
	rules := slices.Concat(l.obstacles(), l.compactionRules(), l.retentionRules())
	for i, r := range rules { // What is about to go has no reason to stay.
		rules[i].applies = func(s segment) bool { return s.End > l.Deletable && r.applies(s) }
	}
	return append(rules, rule{
		report.Due, func(s segment) bool { return s.End <= l.Deletable },
		says("the next retention check deletes %s (%s)", offsets(l.Start, l.Deletable), l.Why),
	})
}

func (l *log) obstacles() (rules []rule) {
	for _, hold := range l.Holds {
		rules = append(rules, rule{
			report.Held, func(s segment) bool { return int64(s.End) > hold.From },
			says("%s", strings.TrimSuffix(fmt.Sprintf("%s holds the log from offset %d on: %s", hold.Policy, hold.From, hold.Reason), ": ")),
		})
	}
	// A busy log always has a tail that is not yet replicated. That matters only where a policy would act.
	wanted := func(s segment) bool { return s.End <= l.Proposed || l.Compacts && !s.Active }
	if l.LastStable < l.HighWatermark {
		rules = append(rules, rule{
			report.OpenTransaction, func(s segment) bool { return s.End > l.LastStable },
			says("a transaction is open, so nothing goes from offset %d on until it commits, aborts or times out", l.LastStable),
		})
	}
	rules = append(rules, rule{
		report.Unreplicated, func(s segment) bool { return s.End > l.HighWatermark && wanted(s) },
		says("not every in-sync replica has the records from offset %d on yet", l.HighWatermark),
	})
	// Under a policy that is not Kafka's, timestamps may count in ways that can't be known here.
	foreign := slices.ContainsFunc(l.Config.List("cleanup.policy"), func(name string) bool { return name != "delete" && name != "compact" })
	if l.maxAge >= 0 || l.minLag > 0 || foreign {
		ahead := func(s segment) bool { return s.Bytes > 0 && gather.MaxTimestamp(s) > l.Now+clockSkew }
		if i := slices.IndexFunc(l.segments, ahead); i >= 0 {
			first := l.segments[i]
			rules = append(rules, rule{
				report.FutureTimestamp, func(s segment) bool { return s.Base >= first.Base },
				says("a record in the segment at offset %d is dated %s, %s ahead, so neither it nor what follows ages until then; "+
					"message.timestamp.after.max.ms refuses such records", first.Base, human.Time(first.MaxTimestamp), human.Span(first.MaxTimestamp-l.Now)),
			})
		}
	}
	return rules
}

func (l *log) young(s segment) bool { return l.minLag > 0 && gather.MaxTimestamp(s) > l.Now-l.minLag }

func (l *log) compactionRules() []rule {
	if !l.Compacts {
		return nil
	}
	if !l.CleanerOn {
		return []rule{{
			report.CleanerOff, func(segment) bool { return true },
			says("the log cleaner is off on this broker: set log.cleaner.enable=true, and log.cleaner.threads to at least 1"),
		}}
	}
	var rules []rule
	// A pass ends before the first segment of either kind.
	if i := slices.IndexFunc(l.segments, func(s segment) bool { return s.Damaged }); i >= 0 {
		first := l.segments[i]
		rules = append(rules, rule{
			report.Damaged, func(s segment) bool { return s.Base >= first.Base },
			says("the segment at offset %d is damaged, and compaction stops short of it; the broker's log names the file", first.Base),
		})
	}
	if i := slices.IndexFunc(l.segments, func(s segment) bool { return s.Bytes > 0 && l.young(s) }); i >= 0 {
		first := l.segments[i]
		rules = append(rules, rule{
			report.CompactionLag, func(s segment) bool { return s.Base >= first.Base },
			says("the records from offset %d on are younger than min.compaction.lag.ms (%s)", first.Base, human.Span(l.minLag)),
		})
	}
	cleanable := func(s segment) bool { return s.End <= l.Cleanable }
	return append(rules,
		rule{
			report.Due, func(s segment) bool { return cleanable(s) && l.Wanted },
			says("a compaction pass over %s is due", offsets(l.Start, l.Cleanable)),
		},
		rule{
			report.DirtyRatio, func(s segment) bool { return cleanable(s) && !l.Wanted && s.End > l.cleaned },
			says("%.1f%% of the cleanable bytes are new, and a pass waits for more than min.cleanable.dirty.ratio (%s), or for `klamm cleanup run`",
				100*l.DirtyRatio, l.Config["min.cleanable.dirty.ratio"]),
		},
		rule{
			report.Compacted, func(s segment) bool { return cleanable(s) && !l.Wanted && s.End <= l.cleaned },
			says("the log is compacted below offset %d, and the policies kept these records", min(l.cleaned, l.Cleanable)),
		},
		rule{report.Active, func(s segment) bool { return s.Active }, func(s segment) string {
			return fmt.Sprintf("compaction leaves the active segment (%s) alone until segment.bytes, segment.ms, "+
				"max.compaction.lag.ms or `klamm cleanup run --roll` closes it", offsets(max(s.Base, l.Start), s.End))
		}},
	)
}

func (l *log) retentionRules() []rule {
	if !l.Retains && !l.Compacts {
		return []rule{{report.NoPolicy, func(segment) bool { return true }, says("cleanup.policy is empty, so the topic keeps everything")}}
	}
	if !l.Retains {
		return nil
	}
	return []rule{
		{report.Active, func(s segment) bool { return s.Active && !l.Compacts }, func(s segment) string {
			return fmt.Sprintf("the active segment (%s) goes only as a whole, once its newest record may; "+
				"segment.bytes and segment.ms say when a new one starts", offsets(max(s.Base, l.Start), s.End))
		}},
		{report.Retained, func(s segment) bool { return s.End > l.Proposed }, l.limits},
		{
			report.Retained, func(s segment) bool { return s.Base < l.Proposed && l.Proposed < s.End && l.Proposed > l.Start },
			says("%s may go (%s), but only whole segments are deleted", offsets(l.Start, l.Proposed), l.Why),
		},
	}
}

func (l *log) limits(s segment) string {
	var limits []string
	if l.maxAge >= 0 {
		limits = append(limits, "retention.ms ("+human.Span(l.maxAge)+")")
	}
	if l.maxBytes >= 0 {
		limits = append(limits, "retention.bytes ("+human.Size(l.maxBytes)+")")
	}
	from := max(s.Base, l.Start)
	switch {
	case len(limits) > 0:
		return fmt.Sprintf("from offset %d on, the log is within %s", from, strings.Join(limits, " and "))
	case l.Config["cleanup.policy"] == "delete":
		return "retention.ms and retention.bytes are both -1, so the topic keeps everything"
	}
	return fmt.Sprintf("no policy of %s asks to delete the log from offset %d on", l.Config["cleanup.policy"], from)
}

// Unerased says why a replica may still hold a key that is to be erased, given its reasons.
func Unerased(reasons []report.Reason) string {
	for _, r := range reasons {
		switch r.Code {
		case report.PolicyDown, report.Failed, report.CleanerOff, report.Damaged, report.OpenTransaction, report.Unreplicated:
			return r.Text
		default:
		}
	}
	if slices.ContainsFunc(reasons, func(r report.Reason) bool { return r.Code == report.OutOfSync }) {
		return "a pass is under way, or a tombstone of a key waits for a replica that is out of sync"
	}
	return "a pass is due or under way"
}
