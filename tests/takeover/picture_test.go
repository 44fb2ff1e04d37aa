//go:build interop

package takeover

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/tests/internal/fixture"
)

// picture returns, one fact to a line, all that a broker with id 1 shows its clients.
func picture(t *testing.T, addr string) (facts []string) {
	t.Helper()
	admin := fixture.Admin(t, addr)
	defer admin.Close()
	var topics kadm.TopicDetails
	fixture.Eventually(t, func() (err error) { // Until the partitions have leaders and the coordinators have loaded.
		if topics, err = admin.ListTopicsWithInternal(fixture.Context(t)); err != nil || len(topics) == 0 {
			return errors.Join(errors.New("no topics are listed"), err)
		}
		p := photographer{t: t, admin: admin}
		err = errors.Join(p.logs(topics), p.groups(), p.transactions(), p.access())
		facts = p.facts
		return err
	})
	for name, topic := range topics {
		facts = append(facts, fmt.Sprintf("topic %s %s has %d partitions", name, topic.ID, len(topic.Partitions)))
		if topic.IsInternal {
			continue
		}
		for _, r := range fixture.ReadAll(t, addr, name) {
			facts = append(facts, fmt.Sprintf("record %s-%d@%d %q=%q null=%t %q at %d by %d", name, r.Partition, r.Offset, r.Key, r.Value, r.Value == nil, r.Headers, r.Timestamp.UnixMilli(), r.ProducerID))
		}
	}
	return append(facts, configs(t, admin, topics.Names())...)
}

type photographer struct {
	t     *testing.T
	admin *kadm.Client
	facts []string
}

func (p *photographer) note(format string, args ...any) {
	p.facts = append(p.facts, fmt.Sprintf(format, args...))
}

func (p *photographer) logs(topics kadm.TopicDetails) error {
	ctx := fixture.Context(p.t)
	public := maps.Clone(topics)
	public.FilterInternal()
	starts, errStarts := p.admin.ListStartOffsets(ctx, public.Names()...)
	stable, errStable := p.admin.ListCommittedOffsets(ctx, public.Names()...)
	ends, errEnds := p.admin.ListEndOffsets(ctx, public.Names()...)
	ends.Each(func(o kadm.ListedOffset) {
		p.note("log %s-%d from %d, stable below %d, ends at %d", o.Topic, o.Partition, starts[o.Topic][o.Partition].Offset, stable[o.Topic][o.Partition].Offset, o.Offset)
	})
	delete(public, "compacted") // Which producers outlast their records differs with when they were last written down.
	producers, err := p.admin.DescribeProducers(ctx, public.TopicsSet())
	producers.EachPartition(func(d kadm.DescribedProducersPartition) { err = errors.Join(err, d.Err) })
	producers.EachProducer(func(d kadm.DescribedProducer) {
		p.note("producer %d/%d in %s-%d at sequence %d, open from %d", d.ProducerID, d.ProducerEpoch, d.Topic, d.Partition, d.LastSequence, d.CurrentTxnStartOffset)
	})
	return errors.Join(errStarts, errStable, errEnds, starts.Error(), stable.Error(), ends.Error(), err)
}

func (p *photographer) groups() error {
	ctx := fixture.Context(p.t)
	groups, err := p.admin.ListGroups(ctx)
	for _, group := range groups.Groups() {
		offsets, fetchErr := p.admin.FetchOffsets(ctx, group)
		err = errors.Join(err, fetchErr, offsets.Error())
		offsets.Each(func(o kadm.OffsetResponse) { p.note("group %s is at %s-%d@%d", group, o.Topic, o.Partition, o.At) })
	}
	return err
}

func (p *photographer) transactions() error {
	ctx := fixture.Context(p.t)
	listed, err := p.admin.ListTransactions(ctx, nil, nil)
	if err != nil {
		return err
	}
	described, err := p.admin.DescribeTransactions(ctx, listed.TransactionalIDs()...)
	for id, d := range described {
		if err = errors.Join(err, d.Err); d.State == "PrepareAbort" || d.State == "PrepareCommit" {
			err = fmt.Errorf("transaction %s is still ending", id)
		}
		p.note("transaction %s of %d/%d is %s, for at most %d ms, on %v", id, d.ProducerID, d.ProducerEpoch, d.State, d.TimeoutMillis, d.Topics.Sorted())
	}
	return err
}

func (p *photographer) access() error {
	ctx := fixture.Context(p.t)
	quotas, errQuotas := p.admin.DescribeClientQuotas(ctx, false, nil)
	for _, quota := range quotas {
		var entity []string
		for _, component := range quota.Entity {
			entity = append(entity, component.String())
		}
		slices.Sort(entity)
		for _, value := range quota.Values {
			p.note("quota %v %s=%f", entity, value.Key, value.Value)
		}
	}
	users, errUsers := p.admin.DescribeUserSCRAMs(ctx)
	for name, user := range users {
		for _, credential := range user.CredInfos {
			p.note("user %s has %s", name, credential)
		}
	}
	acls, err := p.admin.DescribeACLs(ctx, kadm.NewACLs().AnyResource().ResourcePatternType(kadm.ACLPatternAny).Allow().AllowHosts().Operations())
	for _, result := range acls {
		err = errors.Join(err, result.Err)
		for _, acl := range result.Described {
			p.note("acl %+v", acl)
		}
	}
	return errors.Join(errQuotas, errUsers, err)
}

// configs returns the dynamic config of broker 1, and the topics' own.
func configs(t *testing.T, admin *kadm.Client, topics []string) (facts []string) {
	t.Helper()
	ofBroker, errBroker := admin.DescribeBrokerConfigs(fixture.Context(t), 1)
	ofTopics, errTopics := admin.DescribeTopicConfigs(fixture.Context(t), topics...)
	fixture.Check(t, errors.Join(errBroker, errTopics))
	for _, resource := range slices.Concat(ofBroker, ofTopics) {
		fixture.Check(t, resource.Err)
		for _, c := range resource.Configs {
			if c.Source != kmsg.ConfigSourceDefaultConfig && c.Source != kmsg.ConfigSourceStaticBrokerConfig {
				value := strings.TrimSuffix(c.MaybeValue(), ".0") // Java's way with a whole double.
				facts = append(facts, fmt.Sprintf("config of %s: %s=%s from %s", resource.Name, c.Key, value, c.Source))
			}
		}
	}
	return facts
}

func wantSame(t *testing.T, before, after []string) {
	t.Helper()
	for _, sort := range []string{"topic", "log", "record", "producer", "group", "transaction", "quota", "user", "acl", "config"} {
		if !slices.ContainsFunc(before, func(fact string) bool { return strings.HasPrefix(fact, sort+" ") }) {
			t.Errorf("the picture has no %s", sort)
		}
	}
	surplus := map[string]int{}
	for _, fact := range after {
		surplus[fact]++
	}
	for _, fact := range before {
		surplus[fact]--
	}
	for _, fact := range slices.Sorted(maps.Keys(surplus)) {
		if surplus[fact] != 0 {
			t.Errorf("%+d: %.300s", surplus[fact], fact)
		}
	}
}

// defaultsOf returns the built-in values of broker 1's settings.
func defaultsOf(t *testing.T, addr string) map[string]string {
	t.Helper()
	described, err := fixture.Admin(t, addr).DescribeBrokerConfigs(fixture.Context(t), 1)
	fixture.Check(t, err)
	defaults := map[string]string{}
	for _, c := range described[0].Configs {
		if c.Source == kmsg.ConfigSourceDefaultConfig && c.Value != nil {
			defaults[c.Key] = strings.Join(slices.Sorted(strings.SplitSeq(*c.Value, ",")), ",")
		}
	}
	return defaults
}

// wantKnownDefaults holds docs/migration.md to the truth: it names every key whose default differs from Kafka's.
func wantKnownDefaults(t *testing.T, kafkas, klamms map[string]string) {
	t.Helper()
	guide, err := os.ReadFile("../../docs/migration.md")
	fixture.Check(t, err)
	for key, theirs := range kafkas {
		if ours, has := klamms[key]; has && ours != theirs && !strings.Contains(string(guide), "`"+key+"`") {
			t.Errorf("docs/migration.md doesn't say that %s is %s by default, and %s in Kafka", key, ours, theirs)
		}
	}
}
