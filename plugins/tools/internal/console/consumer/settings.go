package consumer

import (
	"cmp"
	"fmt"
	"math"
	"math/rand/v2"
	"regexp"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm/klamm/internal/configtype"
	"github.com/klamm/klamm/plugins/tools/internal/console"
	"github.com/klamm/klamm/plugins/tools/internal/tool"
)

// configure takes the client properties and the flags that stand for some, and returns the client's options.
func (r *reader) configure(p *console.Properties) []kgo.Opt {
	for _, name := range []string{"key.deserializer", "value.deserializer"} {
		p.Accept(name, "org.apache.kafka.common.serialization.ByteArrayDeserializer", "org.apache.kafka.common.serialization.StringDeserializer")
	}
	if r.isolation != "" {
		p.Set("isolation.level", r.isolation)
	}
	committed, isolation := p.OneOf("isolation.level", "read_uncommitted", "read_committed") == "read_committed", kgo.ReadUncommitted()
	if committed {
		isolation = kgo.ReadCommitted()
	}
	r.create = p.Bool("allow.auto.create.topics", true)
	r.pollRecords = p.Int("max.poll.records", 2000, 1, math.MaxInt32)
	start := readStart(p, r.fromBeginning)
	opts := []kgo.Opt{
		kgo.FetchIsolationLevel(isolation), kgo.ConsumeStartOffset(start.offset), kgo.ConsumeResetOffset(start.offset), kgo.Rack(p.Text("client.rack", "")),
		// A fetched record takes some hundred bytes beside its contents, so a fetch is smaller than Java's.
		kgo.FetchMaxBytes(int32(min(1<<29, p.Int("fetch.max.bytes", 2<<20, 1, math.MaxInt32)))), kgo.BrokerMaxReadBytes(1 << 30),
		kgo.FetchMaxPartitionBytes(int32(p.Int("max.partition.fetch.bytes", 1<<20, 1, math.MaxInt32))),
		kgo.FetchMinBytes(int32(p.Int("fetch.min.bytes", 1, 0, math.MaxInt32))),
		kgo.FetchMaxWait(p.Millis("fetch.max.wait.ms", 500*time.Millisecond, 10*time.Millisecond, console.Forever)),
		kgo.RequestTimeoutOverhead(p.Millis("request.timeout.ms", 30*time.Second, 100*time.Millisecond, 15*time.Minute)),
		kgo.DisableFetchSessions(), // Ending one costs a new connection, and leaving one costs the broker a slot.
		kgo.KeepControlRecords(),   // A commit must pass a transaction's marker, or the group would seem to lag.
		kgo.WithHooks(r),
	}
	if !p.Bool("check.crcs", true) {
		opts = append(opts, kgo.DisableFetchCRCValidation())
	}
	opts = append(opts, r.selectTopics(p)...)

	id := p.Text("group.id", r.group)
	if r.group != "" && id != r.group {
		p.Fail(fmt.Errorf("--group is %q, but the client property group.id is %q; leave one out", r.group, id))
	}
	if r.byPartition {
		if id != "" {
			p.Fail(fmt.Errorf("--partition reads in no group, but the group %q is set; leave one out", id))
		}
		return opts
	}
	opts = append(opts, groupOptions(p, cmp.Or(id, fmt.Sprint("console-consumer-", rand.N(1_000_000_000))))...)
	opts = append(opts, kgo.OnPartitionsAssigned(r.assigned))
	if p.Bool("enable.auto.commit", id != "") {
		r.ledger = &ledger{
			start: start, committedOnly: committed, stderr: r.stderr, positions: map[partition]kgo.EpochOffset{},
			every: p.Millis("auto.commit.interval.ms", 5*time.Second, 10*time.Millisecond, console.Forever),
		}
		opts = append(opts, kgo.AdjustFetchOffsetsFn(r.adjust), kgo.OnPartitionsRevoked(r.ledger.revoked), kgo.OnPartitionsLost(r.ledger.lost))
	}
	return opts
}

func (r *reader) selectTopics(p *console.Properties) (opts []kgo.Opt) {
	if r.topic != "" {
		p.Bool("exclude.internal.topics", true) // It concerns only patterns.
		return nil
	}
	p.Accept("exclude.internal.topics", "true")
	whole := func(flag, text string) *regexp.Regexp {
		if !strings.Contains(text, "{") { // Old versions took a list. No name has a comma or a space.
			text = strings.NewReplacer(",", "|", " ", "").Replace(text)
		}
		if _, err := regexp.Compile(text); err != nil {
			p.Fail(fmt.Errorf("--%s %q is not a regular expression (%w); write .* for any text", flag, text, err))
			text = ""
		}
		expr, err := regexp.Compile("^(?:" + text + ")$")
		if err != nil {
			p.Fail(fmt.Errorf("--%s: %w", flag, err))
			return regexp.MustCompile("^$")
		}
		return expr
	}
	include, exclude := whole("include", cmp.Or(r.include, ".*")), whole("blacklist", r.exclude)
	r.matches = func(topic string) bool { return include.MatchString(topic) && !exclude.MatchString(topic) }
	return []kgo.Opt{kgo.ConsumeRegex(), kgo.ConsumeTopics(include.String()), kgo.ConsumeExcludeTopics(exclude.String())}
}

func groupOptions(p *console.Properties, id string) []kgo.Opt {
	session := p.Millis("session.timeout.ms", 45*time.Second, 100*time.Millisecond, console.Forever)
	opts := []kgo.Opt{
		kgo.ConsumerGroup(id), kgo.DisableAutoCommit(), kgo.BlockRebalanceOnPoll(), kgo.SessionTimeout(session),
		kgo.HeartbeatInterval(p.Millis("heartbeat.interval.ms", 3*time.Second, time.Millisecond, session)),
		kgo.RebalanceTimeout(p.Millis("max.poll.interval.ms", 5*time.Minute, 100*time.Millisecond, console.Forever)),
	}
	if instance := p.Text("group.instance.id", ""); instance != "" {
		opts = append(opts, kgo.InstanceID(instance))
	}
	p.Accept("group.protocol", "classic", "CLASSIC")
	var balancers []kgo.GroupBalancer
	for _, class := range configtype.Split(p.Text("partition.assignment.strategy", "range,CooperativeStickyAssignor")) {
		balancer, ok := map[string]kgo.GroupBalancer{
			"range": kgo.RangeBalancer(), "roundrobin": kgo.RoundRobinBalancer(), "sticky": kgo.StickyBalancer(), "cooperativesticky": kgo.CooperativeStickyBalancer(),
		}[strings.ToLower(strings.TrimSuffix(strings.TrimPrefix(class, "org.apache.kafka.clients.consumer."), "Assignor"))]
		if !ok {
			p.Refuse("partition.assignment.strategy", "a list of Kafka's own assignors, since Klamm runs no Java classes")
		}
		balancers = append(balancers, balancer)
	}
	return append(opts, kgo.Balancers(balancers...))
}

// A start is where to read a partition that has no offset, or one outside its log.
type start struct {
	offset kgo.Offset
	// time is the same for ListOffsets, or 0 if there is no such place.
	time int64
}

const (
	latest   = -1
	earliest = -2
)

func readStart(p *console.Properties, fromBeginning bool) start {
	const name = "auto.offset.reset"
	word := "latest"
	if fromBeginning {
		word = "earliest"
	}
	word = p.Text(name, word)
	switch span, isSpan := strings.CutPrefix(word, "by_duration:"); {
	case word == "earliest" || word == "smallest":
		return start{kgo.NewOffset().AtStart(), earliest}
	case fromBeginning:
		p.Refuse(name, "earliest with --from-beginning")
	case word == "latest" || word == "largest":
	case word == "none":
		return start{offset: kgo.NewOffset().AtCommitted()}
	default:
		if d, err := tool.ParseDuration(span); isSpan && err == nil {
			at := max(1, time.Now().Add(-d).UnixMilli())
			return start{kgo.NewOffset().AfterMilli(at), at}
		}
		p.Refuse(name, "earliest, latest, none, or like by_duration:PT1H")
	}
	return start{kgo.NewOffset().AtEnd(), latest}
}
