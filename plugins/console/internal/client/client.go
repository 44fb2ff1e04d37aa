// Package client reads and changes the cluster over Kafka's protocol, on behalf of one caller.
// Kafka's handlers decide what that caller may see and do, so nothing here checks a right.
package client

import (
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/klamm/klamm/plugins/kafka/api"
)

// ID is the client id of the console's requests.
const ID = "klamm-console"

// brokerWait bounds a read from one broker, so that a frozen one costs a page only its own part.
const brokerWait = 3 * time.Second

// A Client serves one HTTP request. It connects on first use.
type Client struct {
	kafka *kgo.Client
	admin *kadm.Client
}

// New returns a client that acts as the caller. Close it.
func New(link api.Link, caller api.Caller) (*Client, error) {
	seed, dial := link.Dialer(caller)
	versions := kversion.Stable()
	versions.SetMaxKeyVersion(kmsg.OffsetFetch.Int16(), 9) // Later ones name topics by id alone.
	kafka, err := kgo.NewClient(
		kgo.SeedBrokers(seed), kgo.Dialer(dial), kgo.ClientID(ID), kgo.DisableClientMetrics(),
		kgo.RequestRetries(3), kgo.RetryTimeout(brokerWait), kgo.RetryBackoffFn(func(int) time.Duration { return 100 * time.Millisecond }),
		kgo.BrokerMaxReadBytes(256<<20), kgo.MaxVersions(versions),
	)
	if err != nil {
		return nil, err
	}
	return &Client{kafka: kafka, admin: kadm.NewClient(kafka)}, nil
}

// Close ends the client's connections.
func (c *Client) Close() { c.kafka.Close() }

func (c *Client) local() kmsg.Requestor { return c.kafka.SeedBrokers()[0] }

// Broker returns the way to one broker.
func (c *Client) Broker(id int32) kmsg.Requestor { return c.kafka.Broker(int(id)) }

// Invalid is the error for input that can't be used.
func Invalid(format string, args ...any) error {
	return api.Errorf(kerr.InvalidRequest, format, args...)
}

// Check returns the error of a reply's code and message, or nil.
func Check(code int16, message *string) error {
	known := kerr.TypedErrorForCode(code)
	switch {
	case known == nil:
		return nil
	case message != nil && *message != "":
		return api.Errorf(known, "%s", *message)
	}
	return api.Errorf(known, "%s", known.Description)
}
