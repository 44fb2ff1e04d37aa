package quotas_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/internal/brokertest"
	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/plugins/kafka"
	"github.com/klamm/klamm/plugins/quotas"
)

type fixture struct {
	*brokertest.Broker
	t     *testing.T
	ctx   context.Context
	admin *kadm.Client
}

func start(t *testing.T) *fixture {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), brokertest.Patience)
	t.Cleanup(cancel)
	f := &fixture{t: t, ctx: ctx, Broker: brokertest.Start(t, brokertest.Options{Modules: []kernel.Module{kafka.Module, quotas.Module}})}
	f.CreateTopic(kernel.NewTopic{Name: "t", Partitions: 1, ReplicationFactor: 1})
	f.admin = kadm.NewClient(f.client("admin").Client)
	return f
}

func (f *fixture) must(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
}

// A client notes whether it was ever throttled.
type client struct {
	*kgo.Client
	throttled chan struct{}
}

func (c *client) OnBrokerThrottle(kgo.BrokerMetadata, time.Duration, bool) {
	select {
	case c.throttled <- struct{}{}:
	default:
	}
}

func (f *fixture) client(id string, opts ...kgo.Opt) *client {
	c := &client{throttled: make(chan struct{}, 1)}
	var err error
	c.Client, err = kgo.NewClient(append(opts, kgo.SeedBrokers(f.Addr()), kgo.ClientID(id), kgo.WithHooks(c), kgo.DefaultProduceTopic("t"),
		kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.ProducerBatchMaxBytes(20_000))...)
	f.must(err)
	f.t.Cleanup(c.Close)
	return c
}

// entity reads "user=ana,client-id", where a type without a name is the default.
func entity(text string) (e kadm.ClientQuotaEntity) {
	for part := range strings.SplitSeq(text, ",") {
		kind, name, named := strings.Cut(part, "=")
		if e = append(e, kadm.ClientQuotaEntityComponent{Type: kind}); named {
			e[len(e)-1].Name = &name
		}
	}
	return e
}

func (f *fixture) alter(who string, ops ...kadm.AlterClientQuotaOp) error {
	results, err := f.admin.AlterClientQuotas(f.ctx, []kadm.AlterClientQuotaEntry{{Entity: entity(who), Ops: ops}})
	f.must(err)
	return results[0].Err
}

func quota(key string, value float64) kadm.AlterClientQuotaOp {
	return kadm.AlterClientQuotaOp{Key: key, Value: value}
}

const rate, records, recordBytes = 1_000_000, 300, 10_000

func (f *fixture) produce(c *client) {
	var all []*kgo.Record
	for range records {
		all = append(all, kgo.SliceRecord(make([]byte, recordBytes)))
	}
	f.must(c.ProduceSync(f.ctx, all...).FirstErr())
}

func (f *fixture) consume(c *client) {
	c.AddConsumeTopics("t")
	for n := 0; n < records; {
		fetches := c.PollFetches(f.ctx)
		f.must(fetches.Err())
		n += fetches.NumRecords()
	}
}

// A busy machine can make a client slower than its quota, but never faster. The meter's tests show the other bound.
func TestClientIsHeldToItsRateAndOthersAreNot(t *testing.T) {
	for key, work := range map[string]func(*fixture, *client){"producer_byte_rate": (*fixture).produce, "consumer_byte_rate": (*fixture).consume} {
		t.Run(key, func(t *testing.T) {
			t.Parallel()
			f := start(t)
			slow, free := f.client("slow"), f.client("free")
			f.produce(free)
			f.must(f.alter("client-id=slow", quota(key, rate)))
			began := time.Now()
			work(f, slow)
			took := time.Since(began)
			t.Logf("took %v", took)
			// The first 200 ms are on credit, and the last request is paid for after it is answered.
			if least := records*recordBytes*time.Second/rate - 500*time.Millisecond; took < least || len(slow.throttled) == 0 {
				t.Errorf("took %v, want %v and a throttle time", took, least)
			}
			if work(f, free); len(free.throttled) > 0 {
				t.Error("another client was throttled")
			}

			f.must(f.alter("client-id=slow", kadm.AlterClientQuotaOp{Key: key, Remove: true}))
			slow = f.client("slow")
			if work(f, slow); len(slow.throttled) > 0 {
				t.Error("the quota outlived its removal")
			}
		})
	}
}

func TestUsersRequestTimeIsLimitedAfterARestartToo(t *testing.T) {
	f := start(t)
	f.must(f.alter("user=ANONYMOUS", quota("request_percentage", 0.01)))
	f.Restart()
	for c := f.client("any"); len(c.throttled) == 0; {
		_, err := c.Request(f.ctx, kmsg.NewPtrDescribeClusterRequest())
		f.must(err)
	}
}

func TestDescribeFilters(t *testing.T) {
	f := start(t)
	for i, who := range []string{"client-id", "client-id=a/b c", "user=ana", "user=ana,client-id", "user,client-id=a/b c"} {
		f.must(f.alter(who, quota("producer_byte_rate", float64(1_000_000+i))))
	}
	type filter = kadm.DescribeClientQuotaComponent
	ana, anyUser := filter{Type: "user", MatchName: new("ana")}, filter{Type: "user", MatchType: kmsg.QuotasMatchTypeAny}
	for _, row := range []struct {
		strict  bool
		filters []filter
		want    string
	}{
		{false, nil, "01243"},
		{false, []filter{ana}, "23"},
		{true, []filter{ana}, "2"},
		{false, []filter{{Type: "client-id", MatchType: kmsg.QuotasMatchTypeDefault}}, "03"},
		{true, []filter{anyUser, {Type: "client-id", MatchName: new("a/b c")}}, "4"},
		{false, []filter{{Type: "ip", MatchType: kmsg.QuotasMatchTypeAny}}, ""},
	} {
		described, err := f.admin.DescribeClientQuotas(f.ctx, row.strict, row.filters)
		f.must(err)
		got := ""
		for _, d := range described {
			got += fmt.Sprint(d.Values[0].Value - 1_000_000)
		}
		if got != row.want {
			t.Errorf("%+v: got entities %s", row, got)
		}
	}
	if _, err := f.admin.DescribeClientQuotas(f.ctx, false, []filter{ana, anyUser}); !errors.Is(err, kerr.InvalidRequest) {
		t.Errorf("a type given twice: %v", err)
	}
}

func TestBadChangeIsRefusedWhole(t *testing.T) {
	f := start(t)
	good := quota("request_percentage", 50)
	for _, who := range []string{"ip=127.0.0.1", "group=g", "user=", "user=a,user=b"} {
		if err := f.alter(who, good); !errors.Is(err, kerr.InvalidRequest) {
			t.Errorf("%s: %v", who, err)
		}
	}
	for _, bad := range []kadm.AlterClientQuotaOp{good, quota("producer_rate", 1), quota("producer_byte_rate", 0), quota("consumer_byte_rate", 1.5)} {
		if err := f.alter("user=ana", good, bad); !errors.Is(err, kerr.InvalidRequest) {
			t.Errorf("%+v: %v", bad, err)
		}
	}
	_, err := f.admin.ValidateAlterClientQuotas(f.ctx, []kadm.AlterClientQuotaEntry{{Entity: entity("user"), Ops: []kadm.AlterClientQuotaOp{good}}})
	f.must(err)
	if described, err := f.admin.DescribeClientQuotas(f.ctx, false, nil); err != nil || len(described) > 0 {
		t.Errorf("stored %v, %v", described, err)
	}
}
