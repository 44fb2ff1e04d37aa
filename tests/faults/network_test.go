//go:build faults

package faults

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/klamm/klamm/tests/internal/fixture"
)

// A host is a network namespace with one link, to the test's own. Clients run there, and so reach every host at all times.
type host struct{ ip, namespace string }

var links, rules atomic.Int32

func newHost(t *testing.T, dir string) host {
	n := links.Add(1)
	link, gateway := fmt.Sprint("host", n), fmt.Sprintf("10.0.%d.1", n)
	h := host{ip: fmt.Sprintf("10.0.%d.2", n), namespace: filepath.Join(dir, link+".net")}
	fixture.Check(t, os.WriteFile(h.namespace, nil, 0o600))
	run(t, "unshare", "--net="+h.namespace, "true")
	t.Cleanup(func() { run(t, "umount", h.namespace) })
	for _, command := range [][]string{
		{"ip", "link", "add", "name", link, "type", "veth", "peer", "name", "eth0", "netns", h.namespace},
		{"ip", "address", "add", gateway + "/24", "dev", link},
		{"ip", "link", "set", link, "up"},
		h.inside("ip", "address", "add", h.ip+"/24", "dev", "eth0"),
		h.inside("ip", "link", "set", "lo", "up"),
		h.inside("ip", "link", "set", "eth0", "up"),
		h.inside("ip", "route", "add", "default", "via", gateway),
	} {
		run(t, command[0], command[1:]...)
	}
	return h
}

func (h host) inside(command ...string) []string {
	return append([]string{"nsenter", "--net=" + h.namespace, "--"}, command...)
}

func (h host) addr(port int) string { return fmt.Sprint(h.ip, ":", port) }

// A flow selects packets, in the words of ip-rule.
type flow string

// everything is all that one host sends to another.
func everything(from, to host) []flow { return []flow{flow("from " + from.ip + " to " + to.ip)} }

// calls is what one host sends over the connections that it has made to a port of another.
func calls(from, to host, port int) []flow {
	return []flow{flow(fmt.Sprintf("%s ipproto tcp dport %d", everything(from, to)[0], port))}
}

// packets is calls, and the answers to those that the other host makes to the same port.
func packets(from, to host, port int) []flow {
	return append(calls(from, to, port), flow(fmt.Sprintf("%s ipproto tcp sport %d", everything(from, to)[0], port)))
}

// drop discards packets without a word to either end, until restore is called. Drops may overlap.
func drop(t *testing.T, flows []flow) (restore func()) {
	var added []string
	for _, f := range flows {
		const priorities = 30_000 // The kernel's own rule for routing comes after these.
		added = append(added, fmt.Sprint("priority ", 1+rules.Add(1)%priorities, " ", f, " blackhole"))
	}
	each := func(verb string) {
		for _, rule := range added {
			run(t, "ip", strings.Fields("rule "+verb+" "+rule)...)
		}
	}
	each("add")
	return func() { each("delete") }
}
