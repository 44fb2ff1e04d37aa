//go:build interop

package access

import (
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/internal/accesswalk"
	"github.com/klamm/klamm/internal/klammwire"
	"github.com/klamm/klamm/internal/rawkafka"
	"github.com/klamm/klamm/tests/internal/fixture"
)

// betweenBrokers reports whether only Kafka 3.9 serves an API on a broker's listener.
func betweenBrokers(key kmsg.Key) bool {
	return slices.Contains([]kmsg.Key{
		kmsg.LeaderAndISR, kmsg.StopReplica, kmsg.UpdateMetadata, kmsg.ControlledShutdown, kmsg.AlterPartition, kmsg.AllocateProducerIDs,
	}, key)
}

// compareRefusals sends the cases of the chosen APIs to Kafka and to Klamm, in each version that both have.
func compareRefusals(t *testing.T, brokers [2]broker, worlds [2]accesswalk.World, chosen func(kmsg.Key) bool) {
	lowest, highest := map[kmsg.Key]int16{kmsg.Produce: 3}, map[kmsg.Key]int16{}
	for i, b := range brokers {
		served := map[kmsg.Key]int16{}
		for _, api := range b.do(t, kmsg.NewPtrApiVersionsRequest()).(*kmsg.ApiVersionsResponse).ApiKeys {
			key := kmsg.Key(api.ApiKey)
			if other, shared := highest[key]; i == 0 {
				served[key] = api.MaxVersion
			} else if shared {
				served[key] = min(other, api.MaxVersion)
			}
			lowest[key] = max(lowest[key], api.MinVersion)
		}
		highest = served
	}

	ctx := fixture.Context(t)
	cases := [2][]accesswalk.Case{worlds[0].Cases(), worlds[1].Cases()}
	for _, user := range []string{accesswalk.Nobody, accesswalk.Viewer, accesswalk.Member} {
		var conns [2]*rawkafka.Conn
		for i, b := range brokers {
			conn, err := accesswalk.Login(ctx, b.sasl, user)
			fixture.Check(t, err)
			defer conn.Close()
			conns[i] = conn
		}
		for n, c := range cases[0] {
			if !chosen(c.Key()) || c.Key() == klammwire.BrokerCall {
				continue
			}
			if _, shared := highest[c.Key()]; !shared {
				t.Errorf("%s is not served by both", c)
				continue
			}
			for _, version := range c.Versions(lowest[c.Key()], highest[c.Key()]) {
				var codes [2][]int16
				for i, conn := range conns {
					cases[i][n].Request.SetVersion(version)
					resp, err := conn.Do(ctx, cases[i][n].Request)
					if err != nil {
						t.Fatalf("%s v%d on %s: %v", c, version, brokers[i].Name, err)
					}
					// Member's requests change groups and transactions, whose other errors then depend on timing.
					if codes[i] = accesswalk.Codes(resp); user == accesswalk.Member {
						codes[i] = accesswalk.Refusals(resp)
					}
				}
				if !slices.Equal(codes[0], codes[1]) {
					t.Errorf("%s v%d from %s: Kafka has the error codes %v, and Klamm %v", c, version, user, codes[0], codes[1])
				}
			}
		}
	}
}
