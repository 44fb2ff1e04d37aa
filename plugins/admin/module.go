// Package admin is the module that serves the admin API: on an HTTP listener, and to the commands that come in by a
// Kafka listener. Other modules add their routes through package web.
package admin

import (
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/kernel/config"
	"github.com/klamm/klamm/plugins/admin/web"
	"github.com/klamm/klamm/plugins/kafka/api"
)

// Module provides the broker's [web.Router], and serves it.
var Module kernel.Module = module{defaultAddress}

const (
	defaultAddress = "127.0.0.1:9180"
	off            = "off"
)

var (
	listenAddress = config.String("admin.listener", defaultAddress,
		"Where the admin API listens for HTTP, as host:port, or off. Port 0 takes a free one, which is logged. "+
			"If the default is busy, the broker warns and goes on. Commands don't need the listener.",
		config.Check(checkAddress))
	allowedHosts = config.List("admin.allowed.hosts", nil,
		"Names by which the admin listener may be called, beside IP addresses, localhost, the machine's name and the advertised hosts. * is any.")
	anonymousRemote = config.Bool("admin.allow.anonymous.remote", false,
		"Opens the admin API to callers from other hosts who have not authenticated, by HTTP and by Kafka's listeners. "+
			"Unless ACLs stop them, they can then install plugins.")
)

// The fallback is where the listener goes if no address is set.
type module struct{ fallback string }

func (module) Manifest() kernel.Manifest {
	return kernel.Manifest{Name: "admin", Needs: []string{"kafka"}, Keys: []config.Declared{listenAddress, allowedHosts, anonymousRemote}}
}

func (m module) Open(h *kernel.Host) error {
	settings := h.Config().Current().Broker()
	table, _ := kernel.Lookup[*api.Table](h)
	open := anonymousRemote.Get(settings)
	router := web.NewRouter(h, table, func(c api.Caller) error {
		if open || c.Principal != kernel.Anonymous || isThisMachine(c.Host) {
			return nil
		}
		return web.Errorf(http.StatusForbidden, "the admin API is closed to callers from other hosts, such as %s, who have not authenticated: "+
			"run this on the broker's machine, authenticate, or set %s=true on the broker", c.Host, anonymousRemote.Name())
	})
	kernel.Provide(h, router)
	serveTunnel(table, router)

	l := &listener{host: h, router: router}
	kernel.Provide(h, l)
	addRoutes(h, router, l)
	// Only once all modules have opened is it known whether one guards the listener.
	h.OnStart(func() (err error) {
		l.socket, err = m.bind(h, open || router.Guard().Authenticate != nil)
		return err
	})
	h.Go(l.serve)
	h.OnClose(l.close)
	return nil
}

// URL returns where a running broker's admin API listens, such as http://127.0.0.1:9180, or "" if it doesn't.
func URL(h *kernel.Host) string {
	if l, ok := kernel.Lookup[*listener](h); ok {
		return l.url()
	}
	return ""
}

func isOff(address string) bool { return address == "" || strings.EqualFold(address, off) }

func checkAddress(address string) error {
	_, port, err := net.SplitHostPort(address)
	if err == nil {
		_, err = strconv.ParseUint(port, 10, 16)
	}
	if err != nil && !isOff(address) {
		return fmt.Errorf("write host:port, such as %s, or %s", defaultAddress, off)
	}
	return nil
}

// bind returns nil if the broker is to go without the listener.
func (m module) bind(h *kernel.Host, beyondLoopback bool) (net.Listener, error) {
	settings := h.Config().Current().Broker()
	address, asked := m.fallback, listenAddress.IsSet(settings)
	if asked {
		address = listenAddress.Get(settings)
	}
	if isOff(address) {
		return nil, nil
	}
	resolved, err := resolve(address, beyondLoopback)
	if err != nil {
		return nil, err
	}
	socket, err := net.Listen("tcp", resolved.String())
	switch {
	case err == nil:
		return socket, nil
	case asked:
		return nil, fmt.Errorf("%s: %w: stop what uses the address, or choose another", listenAddress.Name(), err)
	default:
		h.Logger().Warn("this broker has no console, metrics or health checks until admin.listener names a free port; commands still work", "error", err)
		return nil, nil
	}
}

func resolve(address string, beyondLoopback bool) (*net.TCPAddr, error) {
	resolved, err := net.ResolveTCPAddr("tcp", address)
	switch {
	case err != nil:
		return nil, fmt.Errorf("%s: %w", listenAddress.Name(), err)
	case !beyondLoopback && !resolved.IP.IsLoopback():
		return nil, fmt.Errorf("%s is %s, which other hosts can reach, but nothing authenticates its callers: use 127.0.0.1, set up authentication, or set %s=true",
			listenAddress.Name(), address, anonymousRemote.Name())
	}
	return resolved, nil
}

// isThisMachine counts all its addresses, since a local client may well dial the advertised one.
func isThisMachine(host string) bool {
	from, err := netip.ParseAddr(host)
	if err != nil || from.IsLoopback() {
		return err == nil
	}
	own, _ := net.InterfaceAddrs() // Without them, only loopback counts.
	return slices.ContainsFunc(own, func(a net.Addr) bool {
		network, ok := a.(*net.IPNet)
		return ok && network.IP.Equal(from.AsSlice())
	})
}
