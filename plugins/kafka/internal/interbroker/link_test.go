package interbroker_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/internal/brokertest"
	"github.com/klamm/klamm/internal/klammwire"
	"github.com/klamm/klamm/internal/rawkafka"
	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/kernel/metadata"
	"github.com/klamm/klamm/kernel/refusal"
	"github.com/klamm/klamm/plugins/kafka"
	"github.com/klamm/klamm/plugins/kafka/api"
)

const whoAreYou = api.Question[string, metadata.BrokerID]("test.who")

// asked is a module that answers whoAreYou, and is the authorizer.
type asked func(kernel.Access) bool

func (asked) Manifest() kernel.Manifest {
	return kernel.Manifest{Name: "asked", Needs: []string{"kafka"}}
}
func (a asked) Allows(q kernel.Access) bool { return a(q) }

func (a asked) Open(h *kernel.Host) error {
	h.SetAuthorizer(a)
	link, _ := kernel.Lookup[api.Link](h)
	whoAreYou.Serve(link, func(_ context.Context, refuse string) (metadata.BrokerID, error) {
		if refuse != "" {
			return 0, refusal.UnknownTopic.Because("%s", refuse)
		}
		return h.ID(), nil
	})
	return nil
}

func linkOf(b *brokertest.Broker) api.Link {
	link, _ := kernel.Lookup[api.Link](b.Host())
	return link
}

func TestLinkReachesEveryBroker(t *testing.T) {
	onlyHers := asked(func(a kernel.Access) bool {
		return a.Principal == kernel.Anonymous || a.Name == "hers" && a.Host == "192.0.2.7"
	})
	c := brokertest.StartCluster(t, 3, brokertest.Options{Modules: []kernel.Module{kafka.Module, onlyHers}})
	link := linkOf(c.Broker(2))

	t.Run("named calls", func(t *testing.T) {
		for i, a := range whoAreYou.AskAll(t.Context(), link, "") {
			if id := metadata.BrokerID(i + 1); a != (api.Answer[metadata.BrokerID]{Broker: id, Reply: id}) {
				t.Errorf("broker %d answered %+v", id, a)
			}
		}
		for _, id := range link.Brokers() {
			if _, err := whoAreYou.Ask(t.Context(), link, id, "no such thing"); !errors.Is(err, refusal.UnknownTopic) || err.Error() != "no such thing" {
				t.Errorf("broker %d's refusal came as %v", id, err)
			}
			if _, err := link.Ask(t.Context(), id, "test.unknown", nil); !errors.Is(err, api.ErrNotServed) {
				t.Errorf("broker %d answered an unknown call with %v", id, err)
			}
		}
		if _, err := whoAreYou.Ask(t.Context(), link, 9, ""); !errors.Is(err, refusal.BrokerNotAvailable) {
			t.Errorf("a broker that isn't there answered %v", err)
		}
	})

	t.Run("a caller keeps her own rights", func(t *testing.T) {
		c.CreateTopic(kernel.NewTopic{Name: "hers", Partitions: 3, ReplicationFactor: 1})
		c.CreateTopic(kernel.NewTopic{Name: "his", Partitions: 1, ReplicationFactor: 1})
		seed, dial := link.Dialer(api.Caller{Principal: "User:ana", Host: "192.0.2.7"})
		client, err := kgo.NewClient(kgo.SeedBrokers(seed), kgo.Dialer(dial))
		if err != nil {
			t.Fatal(err)
		}
		defer client.Close()
		topics, err := kadm.NewClient(client).ListTopics(t.Context())
		if err != nil || !slices.Equal(topics.Names(), []string{"hers"}) {
			t.Errorf("she sees %v, %v", topics.Names(), err)
		}
		ends, err := kadm.NewClient(client).ListEndOffsets(t.Context(), "hers")
		if err = errors.Join(err, ends.Error()); err != nil || len(ends["hers"]) != 3 {
			t.Errorf("the three leaders answered %v, %v", ends, err)
		}
	})

	t.Run("plain requests, also after a restart", func(t *testing.T) {
		for range 2 {
			for _, id := range link.Brokers() {
				resp, err := link.Send(t.Context(), id, &kmsg.MetadataRequest{Version: 12})
				if err != nil || len(resp.(*kmsg.MetadataResponse).Brokers) != 3 {
					t.Errorf("broker %d answered %v, %v", id, resp, err)
				}
			}
			c.Broker(3).Restart()
			c.Await("all brokers", func(im *metadata.Image) bool { return len(im.Brokers) == 3 })
		}
	})
}

func TestBrokerNeedsNoRightsToCallItself(t *testing.T) {
	b := brokertest.Start(t, brokertest.Options{Modules: []kernel.Module{kafka.Module, asked(func(kernel.Access) bool { return false })}})
	if id, err := whoAreYou.Ask(t.Context(), linkOf(b), 1, ""); id != 1 || err != nil {
		t.Errorf("got %d, %v", id, err)
	}
	if _, err := linkOf(b).Ask(t.Context(), 1, "test.who", make([]byte, api.MaxCallBytes+1)); err == nil || !strings.Contains(err.Error(), "is the most") {
		t.Errorf("a call that is too large gave %v", err)
	}
	seed, dial := linkOf(b).Dialer(api.Itself(1, "PLAINTEXT"))
	client, err := kgo.NewClient(kgo.SeedBrokers(seed), kgo.Dialer(dial))
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	if _, err := kadm.NewClient(client).CreateTopic(t.Context(), 1, 1, nil, "t"); !errors.Is(err, kerr.TopicAuthorizationFailed) {
		t.Errorf("a connection on another's behalf has the broker's rights: %v", err)
	}
}

// Without ACLs any client may act as another. Its socket's address must then stay with it, since the admin API and
// the audit log go by that.
func TestActingForAnotherKeepsTheSocketsAddress(t *testing.T) {
	b := brokertest.Start(t, brokertest.Options{Modules: []kernel.Module{kafka.Module}})
	conn, err := rawkafka.Dial(t.Context(), b.Addr())
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	for _, c := range []struct {
		principal, host string
		want            error
	}{
		{"User:ana", "", kerr.InvalidRequest},
		{"User:ana", "localhost", kerr.InvalidRequest},
		{"User:ana", "fe80::1%any-text", kerr.InvalidRequest},
		{"", "192.0.2.7", kerr.InvalidRequest},
		{"User:" + strings.Repeat("a", 4<<10), "192.0.2.7", kerr.InvalidRequest},
		{"User:ana", "192.0.2.7", nil},
		{"User:bo", "127.0.0.1", kerr.ClusterAuthorizationFailed},
	} {
		body := fmt.Appendf(nil, `{"principal":%q,"host":%q}`, c.principal, c.host)
		resp, err := conn.Do(t.Context(), &klammwire.Request{API: klammwire.BrokerCall, Name: "kafka.act-as", Body: body})
		if err != nil {
			t.Fatal(err)
		}
		if got := api.Error(resp.(*klammwire.Response).ErrorCode); !errors.Is(got, c.want) {
			t.Errorf("as %.20q from %q: got %v, want %v", c.principal, c.host, got, c.want)
		}
	}
}
