package admin

import (
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/kernel/metadata"
	"github.com/klamm/klamm/plugins/admin/web"
)

const (
	maxHeaderBytes = 32 << 10

	// headerTimeout covers the TLS handshake too.
	headerTimeout = 10 * time.Second
	// refusalTimeout bounds a request that reaches no handler. A route sets its own deadline.
	refusalTimeout = 20 * time.Second
	idleTimeout    = time.Minute
	stopTimeout    = 2 * time.Second
)

// A listener is the HTTP way in.
type listener struct {
	host   *kernel.Host
	router *web.Router
	socket net.Listener // nil if it is off
}

func (l *listener) url() string {
	switch {
	case l.socket == nil:
		return ""
	case l.router.Guard().TLS != nil:
		return "https://" + l.socket.Addr().String()
	default:
		return "http://" + l.socket.Addr().String()
	}
}

func (l *listener) close() error {
	if l.socket != nil {
		_ = l.socket.Close() // It is closed already if it was served.
	}
	return nil
}

func (l *listener) serve(ctx context.Context) error {
	if l.socket == nil {
		return nil
	}
	door := &door{Listener: l.socket, count: map[netip.Addr]int{}}
	server := &http.Server{
		Handler: l.screened(), BaseContext: func(net.Listener) context.Context { return ctx }, ConnState: door.track,
		MaxHeaderBytes: maxHeaderBytes, ReadHeaderTimeout: headerTimeout, ReadTimeout: refusalTimeout, WriteTimeout: refusalTimeout, IdleTimeout: idleTimeout,
		ErrorLog: slog.NewLogLogger(l.host.Logger().Handler(), slog.LevelDebug), // Strangers decide how often it speaks.
		// With HTTP/1 alone, the limit on connections is one on requests too.
		Protocols: new(http.Protocols),
	}
	server.Protocols.SetHTTP1(true)
	var socket net.Listener = door
	if config := l.router.Guard().TLS; config != nil {
		socket = tls.NewListener(door, config)
	}
	l.host.Logger().Info("the admin API is listening", "url", l.url())

	defer context.AfterFunc(ctx, func() {
		grace, cancel := context.WithTimeout(context.Background(), stopTimeout)
		defer cancel()
		_ = server.Shutdown(grace)
		_ = server.Close()
	})()
	err := server.Serve(socket)
	if ctx.Err() == nil {
		_ = server.Close()
	}
	door.served.Wait()
	return fmt.Errorf("serve the admin API: %w", err)
}

// screened keeps other sites' pages from using a browser that can reach the listener.
func (l *listener) screened() http.Handler {
	settings := l.host.Config().Current().Broker()
	own, _, _ := net.SplitHostPort(listenAddress.Get(settings))
	machine, _ := os.Hostname()
	names := append([]string{"localhost", own, machine}, allowedHosts.Get(settings)...)
	origins := http.NewCrossOriginProtection()
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("X-Frame-Options", "DENY")
		w.Header().Set("Cache-Control", "no-store")
		switch name := hostOf(r); {
		case !l.goesBy(name, names):
			web.WriteError(w, web.Errorf(http.StatusForbidden, "this broker doesn't go by the name %q: call it by its address, or add the name to %s", name, allowedHosts.Name()))
		case origins.Check(r) != nil:
			web.WriteError(w, web.Errorf(http.StatusForbidden, "another site's page may not change anything here"))
		default:
			l.router.ServeHTTP(w, r)
		}
	})
}

func hostOf(r *http.Request) string {
	name, _, err := net.SplitHostPort(r.Host)
	if err != nil {
		name = strings.Trim(r.Host, "[]")
	}
	return strings.TrimSuffix(name, ".")
}

// goesBy admits any IP address, since only a name can be made to point here by another site's DNS.
func (l *listener) goesBy(name string, names []string) bool {
	if _, err := netip.ParseAddr(name); err == nil || name == "" {
		return true
	}
	self, _ := l.host.Image().Broker(l.host.ID())
	return slices.ContainsFunc(names, func(known string) bool { return known == "*" || strings.EqualFold(known, name) }) ||
		slices.ContainsFunc(self.Endpoints, func(e metadata.Endpoint) bool { return strings.EqualFold(e.Host, name) })
}
