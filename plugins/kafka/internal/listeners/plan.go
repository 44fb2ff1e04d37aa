// Package listeners turns a broker's settings into the sockets that it listens on and the endpoints that it advertises.
package listeners

import (
	"cmp"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/klamm/klamm/kernel/config"
	"github.com/klamm/klamm/kernel/metadata"
	"github.com/klamm/klamm/plugins/kafka/api"
)

// A Plan is what the settings ask for.
type Plan struct {
	Listen []metadata.Endpoint
	// Advertise has port 0 where the port that is listened on is meant.
	Advertise []metadata.Endpoint
	// InterBroker names the listener by which brokers reach each other.
	InterBroker string
	Warnings    []string

	sendBufferBytes, receiveBufferBytes int
}

// NewPlan reads the settings. hostname is advertised in place of an empty host.
func NewPlan(v *config.Values, hostname string) (*Plan, error) {
	p := &Plan{sendBufferBytes: int(sendBufferBytes.Get(v)), receiveBufferBytes: int(receiveBufferBytes.Get(v))}
	listenKey, advertiseKey := p.choose(v)
	blame := func(key config.Declared, err error) error {
		return fmt.Errorf("%s (%s): %w", key.Name(), v.Origin(key), err)
	}

	controllers := mapped(controllerNames.Get(v), normalName)
	ofController := func(e metadata.Endpoint) bool { return slices.Contains(controllers, e.Listener) }
	p.Listen, p.Advertise = slices.DeleteFunc(p.Listen, ofController), slices.DeleteFunc(p.Advertise, ofController)
	if len(p.Listen) == 0 {
		return nil, blame(listenKey, errNoListener)
	}
	if err := p.settleProtocols(protocolMap.Get(v)); err != nil {
		return nil, blame(listenKey, err)
	}
	if len(p.Advertise) == 0 {
		p.Advertise, advertiseKey = slices.Clone(p.Listen), listenKey
	}
	if err := p.settleAdvertised(hostname); err != nil {
		return nil, blame(advertiseKey, err)
	}
	if key, err := p.settleInterBroker(v); err != nil {
		return nil, blame(key, err)
	}
	return p, nil
}

// choose fills in both lists as far as they are given, and returns the keys that they came from.
func (p *Plan) choose(v *config.Values) (listenKey, advertiseKey config.Declared) {
	listenKey, advertiseKey = listeners, advertised
	p.Listen, _ = parseAddresses(listeners.Get(v)) // The keys have checked their values.
	p.Advertise, _ = parseAddresses(advertised.Get(v))
	legacy := func(host string, port int32) []metadata.Endpoint {
		return []metadata.Endpoint{{Listener: plaintext, Protocol: plaintext, Host: host, Port: port}}
	}
	warn := func(format string, args ...any) { p.Warnings = append(p.Warnings, fmt.Sprintf(format, args...)) }

	oldListen := legacyPort.IsSet(v) || legacyHost.IsSet(v)
	oldAdvertise := legacyAdvertisedPort.IsSet(v) || legacyAdvertisedHost.IsSet(v)
	switch {
	case listeners.IsSet(v) && oldListen:
		warn("port and host.name are ignored, because listeners is set")
	case listeners.IsSet(v):
	case oldListen || oldAdvertise && len(p.Advertise) == 0:
		p.Listen, listenKey = legacy(legacyHost.Get(v), legacyPort.Get(v)), legacyHost
		warn("port and host.name are outdated: write listeners=%s", format(p.Listen[0]))
	case len(p.Advertise) > 0:
		p.Listen, listenKey = slices.Clone(p.Advertise), advertised
		for i := range p.Listen {
			p.Listen[i].Host = ""
		}
	}

	switch i := slices.IndexFunc(p.Listen, named(plaintext)); {
	case !oldAdvertise:
	case len(p.Advertise) > 0 || i < 0:
		warn("advertised.host.name and advertised.port are ignored: only advertised.listeners counts here")
	default:
		host, port := cmp.Or(legacyAdvertisedHost.Get(v), p.Listen[i].Host), cmp.Or(legacyAdvertisedPort.Get(v), p.Listen[i].Port)
		p.Advertise, advertiseKey = legacy(host, port), legacyAdvertisedHost
		warn("advertised.host.name and advertised.port are outdated: write advertised.listeners=%s", format(p.Advertise[0]))
	}
	return listenKey, advertiseKey
}

func (p *Plan) settleAdvertised(hostname string) error {
	for i, e := range p.Advertise {
		if !has(p.Listen, e.Listener) {
			return fmt.Errorf("%q is advertised, but listeners has only %s", e.Listener, names(p.Listen))
		}
		if addr, err := netip.ParseAddr(e.Host); err == nil && addr.IsUnspecified() {
			return fmt.Errorf("clients cannot connect to %s: set advertised.listeners to an address that they can reach", format(e))
		}
		p.Advertise[i].Host = cmp.Or(e.Host, hostname)
	}
	for _, e := range p.Listen {
		if !has(p.Advertise, e.Listener) {
			p.Warnings = append(p.Warnings,
				fmt.Sprintf("listener %q is not in advertised.listeners, so its clients will find no broker", e.Listener))
		}
	}
	return nil
}

// settleProtocols gives each endpoint its listener's protocol. One that is named for a protocol needs no pair.
func (p *Plan) settleProtocols(pairs []string) error {
	protocols := map[string]string{}
	for _, name := range securityProtocols {
		protocols[name] = name
	}
	for _, pair := range pairs {
		name, protocol, _ := strings.Cut(pair, ":")
		protocols[normalName(name)] = normalName(protocol)
	}
	for i, e := range p.Listen {
		protocol := protocols[e.Listener]
		if protocol == "" {
			return fmt.Errorf("listener %q has no security protocol: add %[1]s:PLAINTEXT or another to listener.security.protocol.map", e.Listener)
		} else if err := checkProtocol(protocol); err != nil {
			return fmt.Errorf("listener %q has %q in listener.security.protocol.map, but %w", e.Listener, protocol, err)
		}
		p.Listen[i].Protocol = protocol
	}
	for i, e := range p.Advertise {
		p.Advertise[i].Protocol = protocols[e.Listener]
	}
	return nil
}

// settleInterBroker never lets brokers talk in another protocol than the settings ask for.
func (p *Plan) settleInterBroker(v *config.Values) (blamed config.Declared, _ error) {
	p.InterBroker, blamed = normalName(interBrokerName.Get(v)), interBrokerName
	protocol := normalName(interBrokerProtocol.Get(v))
	switch {
	case p.InterBroker != "":
	case interBrokerProtocol.IsSet(v) && protocol != plaintext:
		p.InterBroker, blamed = protocol, interBrokerProtocol
	case has(p.Advertise, plaintext):
		p.InterBroker = plaintext
	default:
		p.InterBroker = p.Advertise[0].Listener
	}
	switch at := slices.IndexFunc(p.Advertise, named(p.InterBroker)); {
	case at < 0:
		return blamed, fmt.Errorf("%q is not advertised: choose among %s with inter.broker.listener.name", p.InterBroker, names(p.Advertise))
	case interBrokerProtocol.IsSet(v) && p.Advertise[at].Protocol != protocol:
		return interBrokerProtocol, fmt.Errorf("brokers talk over listener %s, which is %s: set only inter.broker.listener.name",
			p.InterBroker, p.Advertise[at].Protocol)
	}
	return nil, nil
}

func checkAddresses(text string) error {
	_, err := parseAddresses(strings.Split(text, ","))
	return err
}

func parseAddresses(items []string) ([]metadata.Endpoint, error) {
	var endpoints []metadata.Endpoint
	for _, item := range items {
		if item = unquote(item); item == "" {
			continue
		}
		name, address, _ := strings.Cut(item, "://")
		host, portText, _ := net.SplitHostPort(address)
		port, err := strconv.ParseUint(portText, 10, 16)
		if err != nil || !isWord(name, "_-") || host != "" && !isWord(host, "_-.:%") {
			return nil, fmt.Errorf("write %q as NAME://host:port, such as PLAINTEXT://localhost:9092, with a port up to 65535", item)
		}
		e := metadata.Endpoint{Listener: normalName(name), Protocol: plaintext, Host: host, Port: int32(port)}
		if has(endpoints, e.Listener) {
			return nil, fmt.Errorf("give each listener a name of its own: %s is there twice", e.Listener)
		}
		endpoints = append(endpoints, e)
	}
	return endpoints, nil
}

// isWord reports whether s is one or more ASCII letters, digits and the marks given.
func isWord(s, marks string) bool {
	return s != "" && !strings.ContainsFunc(s, func(r rune) bool {
		alphanumeric := 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9'
		return !alphanumeric && !strings.ContainsRune(marks, r)
	})
}

// unquote drops the spaces and quotes that YAML leaves around the items of a list.
func unquote(s string) string { return strings.Trim(s, " \t\r\n\"'") }

func normalName(s string) string { return strings.ToUpper(unquote(s)) }

func format(e metadata.Endpoint) string { return e.Listener + "://" + e.Address() }

func named(name string) func(metadata.Endpoint) bool {
	return func(e metadata.Endpoint) bool { return e.Listener == name }
}

func has(endpoints []metadata.Endpoint, name string) bool {
	return slices.ContainsFunc(endpoints, named(name))
}

func names(endpoints []metadata.Endpoint) string {
	return strings.Join(mapped(endpoints, func(e metadata.Endpoint) string { return e.Listener }), ", ")
}

func mapped[T any](items []T, f func(T) string) []string {
	out := make([]string, len(items))
	for i, item := range items {
		out[i] = f(item)
	}
	return out
}

// Describe returns the listeners as other modules see them, without guards.
func (p *Plan) Describe() (all api.Listeners) {
	for _, e := range p.Listen {
		l := &api.Listener{Name: e.Listener, Protocol: e.Protocol, InterBroker: e.Listener == p.InterBroker}
		if at := slices.IndexFunc(p.Advertise, named(e.Listener)); at >= 0 {
			l.Host = p.Advertise[at].Host
		}
		all = append(all, l)
	}
	return all
}
