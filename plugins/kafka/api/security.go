package api

import (
	"context"
	"net"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// Listeners are a broker's listeners. Find them with [kernel.Lookup].
type Listeners []*Listener

// Named returns nil if there is no such listener.
func (all Listeners) Named(name string) *Listener {
	if at := slices.IndexFunc(all, func(l *Listener) bool { return l.Name == name }); at >= 0 {
		return all[at]
	}
	return nil
}

// A Listener is one entry of the key listeners.
type Listener struct {
	Name string
	// Protocol is PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL.
	Protocol string
	// Host is where the listener is advertised, if it is.
	Host        string
	InterBroker bool
	// Guard is for a module to set while it opens. Without one, any protocol but PLAINTEXT stops the start.
	Guard Guard
}

// A Guard does what a listener's security protocol asks for, at both ends. Its methods are called concurrently.
type Guard interface {
	// Accept takes a client's socket through TLS, if the protocol has that. It gives up when ctx ends.
	// The caller closes the socket after an error.
	Accept(ctx context.Context, socket net.Conn, from Caller) (Admission, error)
	// Connect takes a socket to the same listener of another broker through TLS and SASL, under the same rules.
	// If the login will expire, the connection has the method Expiring() bool, which says when to stop using it.
	Connect(ctx context.Context, socket net.Conn, host string) (net.Conn, error)
}

// An Admission is a connection that has got past TLS.
type Admission struct {
	Conn net.Conn
	// Principal counts only if Login is nil.
	Principal string
	Login     Login
}

// A Login is the SASL state of one connection. It is not safe for concurrent use.
type Login interface {
	// Admit returns why a request of that size can't be served now, which closes the connection.
	Admit(key kmsg.Key, size int) error
	// Answer serves SaslHandshake and SaslAuthenticate. After an error the response is sent, and the connection closed.
	// It returns soon after ctx ends.
	Answer(ctx context.Context, req kmsg.Request) (kmsg.Response, error)
	// Principal is empty until the client has first logged in, and never changes afterwards.
	Principal() string
}

// Certificates returns those that the broker now shows or trusts. A build with TLS offers it to [kernel.Lookup].
type Certificates func() []Certificate

// A Certificate is one of a listener's.
type Certificate struct {
	Listener string
	// Store is "keystore" or "truststore".
	Store string
	// Subject is a distinguished name, and Serial is in hexadecimal.
	Subject, Serial string
	NotAfter        time.Time
}
