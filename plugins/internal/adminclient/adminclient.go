// Package adminclient is how a command reaches the admin API: through a Kafka connection to --bootstrap-server,
// with the credentials of --command-config. It needs neither the HTTP listener nor an advertised address.
package adminclient

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/klamm/klamm/internal/clientflags"
	"github.com/klamm/klamm/internal/httpcall"
	"github.com/klamm/klamm/internal/klammwire"
)

var (
	errNotKlamm = errors.New("the broker is not Klamm: Apache Kafka has no admin API, so point --bootstrap-server at a Klamm broker")
	errNoModule = errors.New("the broker is a build of Klamm without the admin API: add admin.Module to its main.go")
)

// A Client sends all its requests to one broker. It is safe for concurrent use.
type Client struct {
	broker  *kgo.Broker
	timeout time.Duration
}

// Run calls do with a client of the first bootstrap server that has the admin API.
// default.api.timeout.ms bounds each request, and not do.
func Run(ctx context.Context, flags *clientflags.Flags, do func(context.Context, *Client) error) error {
	versions := kversion.Stable()
	versions.SetMaxKeyVersion(klammwire.AdminCall.Int16(), 0)
	return flags.Run(ctx, func(bounded context.Context, kafka *kgo.Client) (err error) {
		c := &Client{timeout: time.Minute}
		if deadline, ok := bounded.Deadline(); ok {
			c.timeout = time.Until(deadline)
		}
		if c.broker, err = choose(bounded, kafka.SeedBrokers()); err != nil {
			return err
		}
		return do(ctx, c)
	}, kgo.MaxVersions(versions))
}

func choose(ctx context.Context, seeds []*kgo.Broker) (_ *kgo.Broker, why error) {
	for _, seed := range seeds {
		req := kmsg.NewPtrApiVersionsRequest()
		req.ClientSoftwareName, req.ClientSoftwareVersion = "klamm", "1"
		resp, err := req.RequestWith(ctx, seed)
		switch {
		case err != nil && why == nil:
			why = err
		case err != nil:
		case serves(resp, klammwire.AdminCall):
			return seed, nil
		case serves(resp, klammwire.BrokerCall):
			why = errNoModule
		default:
			why = errNotKlamm
		}
	}
	return nil, why
}

func serves(resp *kmsg.ApiVersionsResponse, key kmsg.Key) bool {
	return slices.ContainsFunc(resp.ApiKeys, func(k kmsg.ApiVersionsResponseApiKey) bool { return k.ApiKey == key.Int16() })
}

// Patient returns a client that waits for each answer for at least d.
func (c *Client) Patient(d time.Duration) *Client { return &Client{c.broker, max(c.timeout, d)} }

// Do calls a route. in is nil, a []byte that is sent as it is, or a value that is sent as JSON. out is nil,
// a *[]byte, or what the JSON is read into. A refusal is an [*httpcall.Error]. The answer comes whole: poll for progress.
func (c *Client) Do(ctx context.Context, method, path string, in, out any) error {
	ctx, cancel := context.WithTimeout(ctx, c.timeout)
	defer cancel()
	r, err := httpcall.NewRequest(ctx, method, path, in)
	if err != nil {
		return err
	}
	var message bytes.Buffer
	if err := r.Write(&message); err != nil {
		return err
	}
	answer, err := c.broker.Request(ctx, &patientRequest{klammwire.Request{API: klammwire.AdminCall, Body: message.Bytes()}, c.timeout})
	if err != nil {
		return fmt.Errorf("the broker did not answer %s %s: %w", method, r.URL.Path, err)
	}
	carried := answer.(*klammwire.Response)
	if err := clientflags.Error(carried.ErrorCode, carried.ErrorMessage); err != nil {
		return err
	}
	resp, err := http.ReadResponse(bufio.NewReader(bytes.NewReader(carried.Body)), r) //nolint:bodyclose // Decode closes it.
	if err != nil {
		return fmt.Errorf("read the answer: %w", err)
	}
	return httpcall.Decode(resp, out)
}

// A patientRequest is a [kmsg.TimeoutRequest], for whose answer kgo waits longer than its usual ten seconds.
type patientRequest struct {
	klammwire.Request
	timeout time.Duration
}

func (r *patientRequest) Timeout() int32 { return int32(r.timeout.Milliseconds()) }
