// Package etcd is the coordination backend for an etcd cluster, from version 3.4.
//
// A session is a lease. A commit reads the nodes that it touches, works out its effect, and writes that in a
// transaction which holds only if those nodes are unchanged.
package etcd

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"strings"
	"time"

	"github.com/klamm/klamm/coordination"
)

const (
	defaultPort           = "2379"
	defaultPrefix         = "/klamm"
	defaultSessionTimeout = 9 * time.Second
	// defaultMaxTxnOps is that of etcd's --max-txn-ops.
	defaultMaxTxnOps = 128
	maxPrefixBytes   = 250
)

// Config says how to reach etcd. Only Endpoints is required.
type Config struct {
	// Endpoints are the members' client addresses, as host:port. A session talks to one at a time, and begins with the first.
	Endpoints []string
	// Prefix starts every key, so that clusters can share an etcd. It defaults to "/klamm".
	Prefix string
	// SessionTimeout defaults to 9 s. It is rounded up to seconds, and etcd may raise it.
	SessionTimeout time.Duration
	// LeaseMargin, in whole seconds, is added to a session's lease. It is for servers that revoke a lease themselves once less is left.
	LeaseMargin time.Duration
	// ConnectTimeout bounds [coordination.Backend.Connect]. It defaults to SessionTimeout.
	ConnectTimeout time.Duration
	// MaxTxnOps is the servers' --max-txn-ops, if that is above its default of 128.
	MaxTxnOps int
	// User and Password are for an etcd with authentication. The user must be able to read and write under the prefix.
	User, Password string
	// TLS, if set, secures every connection. An empty ServerName stands for the host dialled.
	TLS *tls.Config
	// Dial, if set, takes the place of a TCP dial.
	Dial func(ctx context.Context, address string) (net.Conn, error)
	// Logger hears of lost and regained connections.
	Logger *slog.Logger
}

type backend struct {
	Config
	keys layout
}

// New checks config and returns a backend. It dials nothing until a session is asked for.
func New(config Config) (coordination.Backend, error) {
	endpoints, err := parseEndpoints(config.Endpoints, config.TLS != nil)
	config.Prefix = strings.TrimSuffix(cmp.Or(config.Prefix, defaultPrefix), "/")
	switch {
	case err != nil:
		return nil, err
	case len(config.Prefix) > maxPrefixBytes:
		return nil, fmt.Errorf("the prefix has %d bytes, and may have %d", len(config.Prefix), maxPrefixBytes)
	case config.SessionTimeout < 0 || config.ConnectTimeout < 0 || config.LeaseMargin < 0:
		return nil, errors.New("a timeout can't be negative")
	case (config.User == "") != (config.Password == ""):
		return nil, errors.New("give both a user and a password, or neither")
	}
	config.Endpoints = endpoints
	config.SessionTimeout = cmp.Or(config.SessionTimeout, defaultSessionTimeout)
	config.ConnectTimeout = cmp.Or(config.ConnectTimeout, config.SessionTimeout)
	config.MaxTxnOps = max(config.MaxTxnOps, defaultMaxTxnOps)
	config.Logger = cmp.Or(config.Logger, slog.New(slog.DiscardHandler))
	if config.Dial == nil {
		config.Dial = func(ctx context.Context, address string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "tcp", address)
		}
	}
	return &backend{Config: config, keys: layout(config.Prefix)}, nil
}

// parseEndpoints also takes the URLs that etcdctl does, if their scheme is true.
func parseEndpoints(given []string, secure bool) (endpoints []string, _ error) {
	for _, text := range given {
		scheme, address, isURL := strings.Cut(strings.TrimSuffix(text, "/"), "://")
		if !isURL {
			address = scheme
		} else if secure != (scheme == "https") {
			return nil, fmt.Errorf("the endpoint %q does not agree with whether TLS is on: write https:// with TLS, and http:// without", text)
		}
		if _, _, err := net.SplitHostPort(address); err != nil {
			address += ":" + defaultPort
		}
		if host, _, err := net.SplitHostPort(address); err != nil || host == "" || strings.Contains(address, "/") {
			return nil, fmt.Errorf("the endpoint %q is not of the form host:port", text)
		}
		endpoints = append(endpoints, address)
	}
	if len(endpoints) == 0 {
		return nil, errors.New("name at least one endpoint")
	}
	return endpoints, nil
}

// Limits follow from a transaction's: an operation takes up to two comparisons, and the session one.
func (b *backend) Limits() coordination.Limits {
	return coordination.Limits{MaxOps: (b.MaxTxnOps - 1) / 2, MaxBytes: coordination.PortableLimits().MaxBytes}
}

func (b *backend) Close() error { return nil }
