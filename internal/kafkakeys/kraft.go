package kafkakeys

import (
	"net"
	"slices"
	"strconv"
	"strings"
)

// A Node is what a KRaft config file says of its own process.
type Node struct {
	ID int
	// Listeners are all that it binds or advertises, with commas between them.
	Listeners string
}

// NamesAnother returns the key whose list has a node other than n, if either does.
func (n Node) NamesAnother(voters, bootstrapServers []string) string {
	own := strconv.Itoa(n.ID) + "@"
	switch {
	case slices.ContainsFunc(voters, func(voter string) bool { return !strings.HasPrefix(voter, own) }):
		return "controller.quorum.voters"
	case slices.ContainsFunc(bootstrapServers, func(server string) bool { return !n.listensAt(server) }):
		return "controller.quorum.bootstrap.servers"
	}
	return ""
}

func (n Node) listensAt(server string) bool {
	host, port, _ := net.SplitHostPort(server)
	loopback := host == "localhost" || net.ParseIP(host).IsLoopback()
	return slices.ContainsFunc(strings.Split(n.Listeners, ","), func(l string) bool {
		l = strings.TrimSpace(l)
		return strings.HasSuffix(l, "://"+server) || loopback && strings.HasSuffix(l, ":"+port)
	})
}
