// Package zookeeper is the coordination backend for a ZooKeeper ensemble. It lays out chroots and
// ACLs as Kafka does, so the two can share a tree.
package zookeeper

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"strconv"
	"strings"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/klamm/klamm/coordination"
)

const (
	defaultPort           = "2181"
	defaultSessionTimeout = 18 * time.Second
	defaultMaxInFlight    = 64

	// maxRequestBytes is the server's default jute.maxbuffer. It hangs up on a larger request.
	maxRequestBytes = 1<<20 - 1
	// maxReplyBytes leaves room for the names of some 200,000 children.
	maxReplyBytes = 16 << 20
	// maxOps and maxChrootBytes keep the largest commit within maxRequestBytes.
	maxOps         = 128
	maxChrootBytes = 250
)

// Config says how to reach ZooKeeper. Only Connect is required.
type Config struct {
	// Connect has the form of Kafka's zookeeper.connect: "host:port,host:port/chroot". A missing
	// chroot node is created. Names are resolved at every dial.
	Connect string
	// LeaveChroot leaves a missing chroot node missing. Every path, "/" included, then fails with [coordination.ErrNoNode].
	LeaveChroot bool
	// SessionTimeout defaults to 18 s. The server may grant another, which then counts.
	SessionTimeout time.Duration
	// ConnectTimeout bounds [coordination.Backend.Connect]. It defaults to SessionTimeout.
	ConnectTimeout time.Duration
	// MaxInFlight bounds a session's unanswered requests; further calls wait. It defaults to 64.
	MaxInFlight int
	// Digest logs in with the "digest" scheme, as "addauth digest" does in ZooKeeper's shell.
	Digest *Login
	// SASL logs in with DIGEST-MD5, as Kafka does given a DigestLoginModule. In ACLs this is the
	// "sasl" scheme: a different identity from Digest's, even under the same name.
	SASL *Login
	// SetACL lets only this client's identity change the nodes that it creates, or read those that
	// hold secrets. It needs a login or a TLS client certificate.
	SetACL bool
	// TLS, if set, secures every connection. An empty ServerName stands for the host dialled.
	TLS *tls.Config
	// Logger hears of lost and regained connections.
	Logger *slog.Logger
}

// A Login is a user's name and password.
type Login struct{ User, Password string }

type backend struct {
	Config
	servers []string
	chroot  string // Empty, or a path other than "/".
}

// New checks config and returns a backend. It dials nothing until a session is asked for.
func New(config Config) (coordination.Backend, error) {
	servers, chroot, err := parseConnect(config.Connect)
	if err != nil {
		return nil, fmt.Errorf("%q is not of the form host:port,host:port/chroot: %w", config.Connect, err)
	}
	hasCertificate := config.TLS != nil && (len(config.TLS.Certificates) > 0 || config.TLS.GetClientCertificate != nil)
	switch {
	case config.SetACL && config.Digest == nil && config.SASL == nil && !hasCertificate:
		return nil, errors.New("ACLs need an identity to own the nodes: add a login or a TLS client certificate")
	case config.Digest != nil && strings.Contains(config.Digest.User, ":"):
		return nil, errors.New("a digest user's name can't contain a colon")
	case config.SessionTimeout < 0 || config.ConnectTimeout < 0 || config.MaxInFlight < 0:
		return nil, errors.New("timeouts and the number of requests in flight can't be negative")
	}
	config.SessionTimeout = cmp.Or(config.SessionTimeout, defaultSessionTimeout)
	config.ConnectTimeout = cmp.Or(config.ConnectTimeout, config.SessionTimeout)
	config.MaxInFlight = cmp.Or(config.MaxInFlight, defaultMaxInFlight)
	config.Logger = cmp.Or(config.Logger, slog.New(slog.DiscardHandler))
	return &backend{Config: config, servers: servers, chroot: chroot}, nil
}

func parseConnect(connect string) (servers []string, chroot string, err error) {
	hosts, chroot, _ := strings.Cut(strings.TrimSpace(connect), "/")
	if chroot != "" {
		chroot = "/" + chroot
		switch {
		case strings.HasSuffix(hosts, ":"):
			return nil, "", errors.New("it takes no scheme")
		case strings.Contains(chroot, ","):
			return nil, "", errors.New("write the chroot once, after the last host")
		case len(chroot) > maxChrootBytes:
			return nil, "", fmt.Errorf("the chroot is longer than %d bytes", maxChrootBytes)
		}
		if err := coordination.ValidatePath(chroot); err != nil {
			return nil, "", err
		}
	}
	for server := range strings.SplitSeq(hosts, ",") {
		if server = strings.TrimSpace(server); server == "" {
			continue
		}
		if !strings.Contains(server, ":") || strings.HasSuffix(server, "]") {
			server += ":" + defaultPort
		}
		host, port, err := net.SplitHostPort(server)
		if err != nil {
			return nil, "", err
		}
		if n, err := strconv.ParseUint(port, 10, 16); err != nil || n == 0 || host == "" {
			return nil, "", fmt.Errorf("%q needs a host, and a port from 1 to 65535", server)
		}
		servers = append(servers, server)
	}
	if len(servers) == 0 {
		return nil, "", errors.New("it names no host")
	}
	return servers, chroot, nil
}

func (b *backend) Connect(ctx context.Context) (coordination.Session, error) {
	s, err := openSession(ctx, b)
	if err != nil {
		return nil, fmt.Errorf("connect to ZooKeeper at %q: %w", b.Config.Connect, err)
	}
	return s, nil
}

func (b *backend) Limits() coordination.Limits {
	return coordination.Limits{MaxOps: maxOps, MaxBytes: coordination.PortableLimits().MaxBytes}
}

func (b *backend) Close() error { return nil }

// serverPath puts the chroot before a path: the client library knows no chroots.
func (b *backend) serverPath(path string) string {
	if path == "/" && b.chroot != "" {
		return b.chroot
	}
	return b.chroot + path
}

// treePath undoes serverPath.
func (b *backend) treePath(path string) string {
	return cmp.Or(strings.TrimPrefix(path, b.chroot), "/")
}

// acl returns what Kafka would give a new node at path. Klamm's own nodes count as secret.
func (b *backend) acl(path string) []zk.ACL {
	if !b.SetACL || path == "/consumers" {
		return zk.WorldACL(zk.PermAll)
	}
	for _, secret := range []string{"/config/users", "/config/brokers", "/delegation_token/tokens", "/klamm"} {
		if strings.HasPrefix(path, secret) {
			return zk.AuthACL(zk.PermAll)
		}
	}
	return append(zk.AuthACL(zk.PermAll), zk.WorldACL(zk.PermRead)...)
}
