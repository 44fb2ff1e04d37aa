package kafka_test

import (
	"errors"
	"io"
	"syscall"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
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
