package admin

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"net"
	"net/http"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/semaphore"

	"github.com/klamm/klamm/internal/httpcall"
	"github.com/klamm/klamm/internal/klammwire"
	"github.com/klamm/klamm/plugins/admin/web"
	"github.com/klamm/klamm/plugins/kafka/api"
)

const (
	// maxTunnelBytes holds the largest plugin, and its headers.
	maxTunnelBytes = 17 << 20
	// The requests under way may take tunnelMemory in all. Each counts as its size and tunnelOverhead.
	tunnelMemory   = 96 << 20
	tunnelOverhead = 256 << 10
)

// A tunnel is the way in by a Kafka listener, under the principal of that connection.
type tunnel struct {
	router *web.Router
	memory *semaphore.Weighted
}

func serveTunnel(table *api.Table, router *web.Router) {
	t := &tunnel{router: router, memory: semaphore.NewWeighted(tunnelMemory)}
	// Each route has an access rule of its own.
	table.Add(api.Entry{Key: klammwire.AdminCall, Spec: api.Spec{MaxBytes: maxTunnelBytes, Public: true}, Handler: t.handle})
}

func (t *tunnel) handle(c *api.Call, frame []byte) (kmsg.Response, api.Completion, error) {
	var req klammwire.Request
	if err := req.ReadFrom(frame); err != nil {
		return nil, nil, fmt.Errorf("decode the request: %w", err)
	}
	resp := &klammwire.Response{API: klammwire.AdminCall}
	refuse := func(err error) { resp.ErrorCode, resp.ErrorMessage = api.Explain(err) }
	if c.Via != "" {
		// Without ACLs, any client can claim to be a broker that acts for a local user.
		refuse(api.Errorf(kerr.ClusterAuthorizationFailed, "the admin API takes no request on another's behalf"))
		return resp, nil, nil
	}
	message := bytes.Clone(req.Body)
	return resp, func(ctx context.Context) {
		// A client puts this off for as long as it leaves an earlier reply unread. Until now the request has counted
		// against its connection, where it keeps nobody else out.
		weight := int64(len(message) + tunnelOverhead)
		if !t.memory.TryAcquire(weight) {
			refuse(api.Errorf(kerr.RequestTimedOut, "the admin API has too many requests under way: try again"))
			return
		}
		defer t.memory.Release(weight)
		var err error
		resp.Body, err = t.serve(ctx, c.Caller, message)
		refuse(err)
	}, nil
}

func (t *tunnel) serve(ctx context.Context, from api.Caller, message []byte) ([]byte, error) {
	if !bytes.Contains(message[:min(len(message), maxHeaderBytes)], []byte("\r\n\r\n")) {
		return nil, api.Errorf(kerr.InvalidRequest, "the body is no HTTP request with at most %d bytes of headers", maxHeaderBytes)
	}
	r, err := http.ReadRequest(bufio.NewReader(bytes.NewReader(message)))
	if err != nil {
		return nil, api.Errorf(kerr.InvalidRequest, "the body is no HTTP request: %v", err)
	}
	r.RemoteAddr = net.JoinHostPort(from.Host, "0")
	reply := httpcall.NewRecorder()
	t.router.ServeAs(reply, r.WithContext(ctx), from)

	var answer bytes.Buffer
	resp := reply.Response()
	defer resp.Body.Close()
	err = resp.Write(&answer)
	return answer.Bytes(), err
}
