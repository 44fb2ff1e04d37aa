package clientflags

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"strconv"
	"sync"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// A dialer connects one client, and tells a broker that is down, which is worth waiting for,
// from a cluster whose advertised addresses are of no use here, which is not.
type dialer struct {
	security security
	giveUp   func()
	wrap     func(net.Conn) net.Conn
	// client is set once a bootstrap server has answered.
	client atomic.Pointer[kgo.Client]
	// settled is set by the first dial after that.
	settled              atomic.Bool
	verdict, lastFailure atomic.Pointer[error]
}

func (d *dialer) dial(ctx context.Context, network, address string) (conn net.Conn, err error) {
	if verdict := d.verdict.Load(); verdict != nil {
		return nil, *verdict
	}
	tcp := &net.Dialer{Timeout: dialTimeout}
	if d.security.tls == nil {
		conn, err = tcp.DialContext(ctx, network, address)
	} else {
		host, _, _ := net.SplitHostPort(address)
		conn, err = (&tls.Dialer{NetDialer: tcp, Config: d.security.tls.Client(host)}).DialContext(ctx, network, address)
	}
	if err == nil && d.wrap != nil {
		conn = d.wrap(conn)
	}
	client := d.client.Load()
	if client == nil || ctx.Err() != nil {
		return conn, err
	}
	first := !d.settled.Swap(true)
	if err == nil {
		return conn, nil
	}
	if first {
		if verdict := unreachable(ctx, client, address, err); verdict != nil {
			d.verdict.Store(&verdict)
			d.giveUp()
			return nil, verdict
		}
	}
	err = fmt.Errorf("a broker advertises %s, which cannot be reached (%w); if it is running, check its advertised.listeners", address, err)
	d.lastFailure.Store(&err)
	return nil, err
}

// unreachable returns an error if a bootstrap server answers while no advertised address does.
// It doesn't wrap the cause, since the client would take that for a reason to try again.
func unreachable(ctx context.Context, client *kgo.Client, failed string, cause error) error {
	if dial, ok := errors.AsType[*net.OpError](cause); !ok || dial.Op != "dial" {
		return nil
	}
	req := kmsg.NewPtrMetadataRequest()
	req.Topics = []kmsg.MetadataRequestTopic{}
	asking, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	for _, seed := range client.SeedBrokers() {
		resp, err := req.RequestWith(asking, seed)
		if err != nil {
			continue
		}
		var others []string
		var id *int32
		for _, b := range resp.Brokers {
			if address := net.JoinHostPort(b.Host, strconv.Itoa(int(b.Port))); address == failed {
				id = &b.NodeID
			} else {
				others = append(others, address)
			}
		}
		if id == nil || len(others) > 0 && dialAny(ctx, others) == nil {
			return nil
		}
		return fmt.Errorf("the bootstrap server answers, but broker %d advertises %s, which cannot be reached from here (%s); "+
			"set its advertised.listeners to an address that clients can reach", *id, failed, cause.Error())
	}
	return nil
}

// dialAny returns nil if something listens at one of the addresses, and otherwise one of the failures.
func dialAny(ctx context.Context, addresses []string) (err error) {
	var dials sync.WaitGroup
	defer dials.Wait()
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	outcomes := make(chan error, len(addresses))
	for _, address := range addresses {
		dials.Go(func() {
			conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
			if err == nil {
				err = conn.Close()
			}
			outcomes <- err
		})
	}
	for range addresses {
		if err = <-outcomes; err == nil {
			break
		}
	}
	return err
}
