package kafka_test

import (
	"errors"
	"io"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/kernel"
)

func setOnBrokers(t *testing.T, admin *kadm.Client, key, value string) {
	t.Helper()
	results, err := admin.AlterBrokerConfigs(patient(t), []kadm.AlterConfig{{Name: key, Value: &value}}, 1)
	must(t, err)
	must(t, results[0].Err)
}

func TestRaisingIOThreadsLetsMoreRequestsRunAtOnce(t *testing.T) {
	const requests = 20
	c := start(t, "num.io.threads=1")
	c.topic("t", 1)
	setOnBrokers(t, c.kadm(), "num.io.threads", "20")

	// The authorizer runs inside the handlers, and lets none go until all are there.
	inside, leave := make(chan struct{}, requests), make(chan struct{})
	defer close(leave)
	c.deny(func(a kernel.Access) bool {
		if a.Operation == kernel.Write {
			inside <- struct{}{}
			<-leave
		}
		return false
	})
	ctx := patient(t)
	for i := range requests {
		must(t, connect(t, c.Broker).conn.Send(ctx, c.produceRequest("t", 0, batchOf("v"))))
		select {
		case <-inside:
		case <-ctx.Done():
			t.Fatalf("only %d requests run at once", i)
		}
	}
}

func TestLoweringTheConnectionLimitSparesOpenConnections(t *testing.T) {
	c := start(t)
	c.topic("t", 1)
	c.write("t", 0, "before")
	setOnBrokers(t, c.kadm(), "max.connections.per.ip", "1")
	_, err := connect(t, c.Broker).conn.Do(t.Context(), &kmsg.ApiVersionsRequest{})
	want(t, "a new connection is closed", errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE), true)
	c.write("t", 0, "after")
}

func TestPartitionsInAllAreLimitedHoweverTheyAreMade(t *testing.T) {
	c := start(t, "max.broker.partitions=10")
	admin := c.kadm()
	created, err := admin.CreateTopics(patient(t), 5, 1, nil, "a", "b", "c")
	must(t, err)
	refused := created["c"]
	want(t, "two topics of one request fit", created["a"].Err == nil && created["b"].Err == nil, true)
	want(t, "the third is told of the key", refused.Err != nil && strings.Contains(refused.ErrMessage, "max.broker.partitions"), true)
	grown, err := admin.UpdatePartitions(patient(t), 6, "a")
	must(t, err)
	want(t, "growth is refused", strings.Contains(grown["a"].ErrMessage, "max.broker.partitions"), true)
	want(t, "auto-creation", c.metadata(12, true, "d").ErrorCode, kerr.InvalidConfig.Code)

	setOnBrokers(t, admin, "max.broker.partitions", "11")
	grown, err = admin.UpdatePartitions(patient(t), 6, "a")
	must(t, errors.Join(err, grown["a"].Err))
}

func TestRequestThatIsTooLargeToDecodeClosesItsConnection(t *testing.T) {
	req := &kmsg.MetadataRequest{Version: 4}
	for i := range 5000 {
		req.Topics = append(req.Topics, kmsg.MetadataRequestTopic{Topic: new(strings.Repeat("x", 240) + strconv.Itoa(i))})
	}
	for memory, served := range map[string]bool{"33554432": false, "67108864": true} {
		_, err := start(t, "queued.max.request.bytes="+memory).conn.Do(patient(t), req)
		want(t, "served with "+memory, err == nil, served)
	}
}
