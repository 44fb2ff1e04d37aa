// Package link is how nodes and commands talk to a voter's port: the connection, its TLS, and what voters tell each other.
package link

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"time"
)

const (
	// ReportPath answers GET with a [Report].
	ReportPath = "/klamm/v1/report"
	// VotersPath, with a node's id after it, admits a [Seat] on PUT and removes the node on DELETE.
	VotersPath = "/klamm/v1/voters/"
	// MaxBodyBytes bounds a request and a reply.
	MaxBodyBytes = 1 << 20

	reportTimeout = 3 * time.Second
)

// A Seat is one node with one disk. Once its disk is lost, a seat is never taken again.
type Seat struct {
	Node    int32  `json:"node"`
	Address string `json:"address"`
	Disk    uint64 `json:"disk,string"`
}

// A Charter names the founders of a quorum.
type Charter struct {
	Token string `json:"token"`
	Seats []Seat `json:"seats"`
}

// A Member is a voter as etcd knows it. A learner has no vote until it has caught up.
type Member struct {
	ID      uint64 `json:"id,string"`
	Node    int32  `json:"node"`
	Address string `json:"address"`
	Learner bool   `json:"learner,omitempty"`
}

// A Report is what a voter says of itself.
type Report struct {
	Node int32  `json:"node"`
	Disk uint64 `json:"disk,string"`
	// Blank says that it has never been part of a quorum, as far as its disk knows.
	Blank bool `json:"blank"`
	// Logs is the cluster that its broker's logs belong to, if any.
	Logs    string   `json:"logs,omitempty"`
	Charter *Charter `json:"charter,omitempty"`

	// The rest is set while its etcd runs. Leader is 0 while it knows of none.
	Quorum     string   `json:"quorum,omitempty"`
	Member     uint64   `json:"member,string"`
	Leader     uint64   `json:"leader,string"`
	Members    []Member `json:"members,omitempty"`
	Applied    uint64   `json:"applied"`
	StoreBytes int64    `json:"store_bytes"`
}

// An Answer is a report, or why there is none.
type Answer struct {
	Report
	Address string
	Err     error
}

// Absence says why the answer does not come from m, or is empty if it does.
func (a Answer) Absence(m Member) string {
	switch {
	case a.Err != nil:
		return a.Err.Error()
	case a.Member == m.ID:
		return ""
	case a.Quorum == "":
		return "it waits for a seat"
	}
	return "it has another seat, in quorum " + a.Quorum
}

// Addresses returns those of the members, in order.
func Addresses(members []Member) (addresses []string) {
	for _, m := range members {
		addresses = append(addresses, m.Address)
	}
	return addresses
}

// A Link reaches voters' ports. Its zero value has no TLS.
type Link struct{ TLS *TLS }

// Dial returns a connection that is past its handshake.
func (l Link) Dial(ctx context.Context, address string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err != nil || l.TLS == nil {
		return conn, err
	}
	host, _, _ := net.SplitHostPort(address)
	secured := tls.Client(conn, l.TLS.Current().Client(host))
	if err := secured.HandshakeContext(ctx); err != nil {
		_ = conn.Close()
		return nil, err
	}
	return secured, nil
}

// Survey asks all addresses at once, and returns their answers in the same order.
func (l Link) Survey(ctx context.Context, addresses []string) []Answer {
	ctx, cancel := context.WithTimeout(ctx, reportTimeout)
	defer cancel()
	answers := make([]Answer, len(addresses))
	var asking sync.WaitGroup
	for i, address := range addresses {
		asking.Go(func() {
			answers[i].Address = address
			answers[i].Err = l.call(ctx, address, http.MethodGet, ReportPath, nil, &answers[i].Report)
		})
	}
	asking.Wait()
	return answers
}

// Admit asks the voter at address to make seat a member, and returns the members.
func (l Link) Admit(ctx context.Context, address string, seat Seat) (members []Member, err error) {
	err = l.call(ctx, address, http.MethodPut, fmt.Sprint(VotersPath, seat.Node), seat, &members)
	return members, err
}

// Remove asks the voter at address to take a node's seat away, and returns the members that are left.
func (l Link) Remove(ctx context.Context, address string, node int32) (members []Member, err error) {
	err = l.call(ctx, address, http.MethodDelete, fmt.Sprint(VotersPath, node), nil, &members)
	return members, err
}

func (l Link) call(ctx context.Context, address, method, path string, in, out any) error {
	var body []byte
	if in != nil {
		body, _ = json.Marshal(in) // It is one of this package's types.
	}
	request, err := http.NewRequestWithContext(ctx, method, (&url.URL{Scheme: "http", Host: address, Path: path}).String(), bytes.NewReader(body))
	if err != nil {
		return err
	}
	transport := &http.Transport{DisableKeepAlives: true, DialContext: func(context.Context, string, string) (net.Conn, error) { return l.Dial(ctx, address) }}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return explain(ctx, err)
	}
	defer response.Body.Close()
	reply, err := io.ReadAll(io.LimitReader(response.Body, MaxBodyBytes))
	switch {
	case err != nil:
		return explain(ctx, err)
	case response.StatusCode == http.StatusConflict:
		return errors.New(strings.TrimSpace(string(reply)))
	case response.StatusCode != http.StatusOK || json.Unmarshal(reply, out) != nil:
		return errors.New("what answers there is not a voter of Klamm")
	}
	return nil
}

func explain(ctx context.Context, err error) error {
	op, isOp := errors.AsType[*net.OpError](err)
	switch {
	case ctx.Err() != nil:
		return errors.New("no answer in time")
	case isOp && op.Op == "dial":
		return op.Err
	}
	return fmt.Errorf("%w; check that this is a controller listener, and that both ends agree on its TLS", err)
}
