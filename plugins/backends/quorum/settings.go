package quorum

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/klamm/klamm/internal/configtype"
	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/plugins/backends/quorum/internal/voter"
)

// folderName has no number at its end, so the log store does not take it for a partition.
const folderName = "klamm-quorum"

// A node is what the settings say of this process. Unless it votes, only Seeds, Link and Logger count in Config.
type node struct {
	voter.Config
	votes          bool
	sessionTimeout time.Duration
}

// settings reads keys that other modules declare, and that a build may lack.
type settings func(name string) string

// list drops the spaces and quotes that YAML leaves around the items.
func (s settings) list(name string) (items []string) {
	for _, item := range configtype.Split(s(name)) {
		if item = strings.Trim(item, " \t\"'"); item != "" {
			items = append(items, item)
		}
	}
	return items
}

// entry returns what follows a listener's name in a list of NAME:PROTOCOL or NAME://host:port.
func (s settings) entry(key, listener string) string {
	for _, item := range s.list(key) {
		if name, rest, _ := strings.Cut(item, ":"); strings.EqualFold(strings.TrimSpace(name), listener) {
			return strings.TrimPrefix(strings.TrimSpace(rest), "//")
		}
	}
	return ""
}

// controllerListener returns its name, or nothing if the settings have none.
func (s settings) controllerListener() string {
	if names := s.list("controller.listener.names"); len(names) > 0 {
		return strings.ToUpper(names[0])
	}
	return ""
}

func readSettings(h *kernel.Host) (*node, error) {
	v, s := h.Config().Current().Broker(), settings(h.Config().Static().Get)
	n := &node{sessionTimeout: sessionTimeout.Get(v), Config: voter.Config{
		ElectionTimeout: electionTimeout.Get(v), History: history.Get(v), Logger: h.Logger(),
	}}
	err := n.readVoters(s)
	if err == nil {
		n.Link.TLS, err = s.security(n.Logger)
	}
	if err == nil && n.votes {
		err = n.readListener(s)
	}
	if err == nil && n.votes {
		n.Dir, err = locate(metadataDir.Get(v), h.LogDirs())
	}
	if err == nil && len(n.Seeds) == 0 {
		if n.Seeds = []string{n.Address}; !n.votes {
			err = errors.New("the settings name no voter: set controller.quorum.voters, as id@host:port,id@host:port,id@host:port")
		}
	}
	return n, err
}

func (n *node) readVoters(s settings) error {
	id, err := strconv.ParseInt(cmp.Or(s("broker.id"), s("node.id")), 10, 32)
	if n.Node = int32(id); err != nil {
		n.Node = -1
	}
	var ids []int64
	for _, item := range s.list("controller.quorum.voters") {
		number, address, _ := strings.Cut(item, "@")
		id, err := strconv.ParseInt(number, 10, 32)
		switch {
		case err != nil || id < 0 || !isAddress(address):
			return fmt.Errorf("controller.quorum.voters has %q: write each voter as id@host:port, such as 1@kafka1:9093", item)
		case slices.Contains(ids, id) || slices.Contains(n.Seeds, address):
			return fmt.Errorf("controller.quorum.voters has the id or the address of %s twice", item)
		case int32(id) == n.Node:
			n.Address = address
		}
		ids, n.Seeds = append(ids, id), append(n.Seeds, address)
	}
	if len(ids) == 0 {
		n.Seeds = s.list("controller.quorum.bootstrap.servers")
	}
	if i := slices.IndexFunc(n.Seeds, func(address string) bool { return !isAddress(address) }); i >= 0 {
		return fmt.Errorf("controller.quorum.bootstrap.servers has %q: write each voter as host:port, such as kafka1:9093", n.Seeds[i])
	}

	roles, listed := s.list("process.roles"), n.Address != ""
	switch n.votes = slices.Contains(roles, "controller") || len(roles) == 0 && listed; {
	case n.votes && n.Node < 0:
		return errors.New("a voter needs an id: set node.id")
	case n.votes && !listed && len(ids) > 0:
		return fmt.Errorf("process.roles has controller, but node.id %d is not in controller.quorum.voters: add it there, or set process.roles=broker", n.Node)
	case !n.votes && listed:
		return fmt.Errorf("node.id %d is in controller.quorum.voters, but process.roles lacks controller: add that role, or give this broker another id", n.Node)
	}
	return nil
}

// isAddress reports whether others could dial it.
func isAddress(address string) bool {
	host, port, _ := net.SplitHostPort(address)
	number, err := strconv.ParseUint(port, 10, 16)
	return err == nil && number > 0 && host != "" && !strings.ContainsAny(host, "/@?# ") && !net.ParseIP(host).IsUnspecified()
}

func (n *node) readListener(s settings) error {
	name := s.controllerListener()
	if name == "" {
		return errors.New("a voter needs a port: set controller.listener.names=CONTROLLER, and add an entry such as CONTROLLER://:9093 to listeners")
	}
	n.Listen = s.entry("listeners", name)
	host, port, err := net.SplitHostPort(n.Listen)
	if err != nil || port == "0" {
		return fmt.Errorf("controller.listener.names has %s, but listeners has no fixed port for it: add an entry such as %[1]s://:9093", name)
	}
	if host == "" || net.ParseIP(host).IsUnspecified() {
		host, _ = os.Hostname()
		if slices.Contains(n.Seeds, "localhost:"+port) {
			host = "localhost"
		} else if slices.Contains(n.Seeds, "127.0.0.1:"+port) {
			host = "127.0.0.1"
		}
	}
	if advertised := s.entry("advertised.listeners", name); isAddress(advertised) {
		n.Address = cmp.Or(n.Address, advertised)
	}
	n.Address = cmp.Or(n.Address, net.JoinHostPort(host, port))
	return nil
}

// locate finds the voter's folder wherever the settings allow it, so that their order may change. A new one goes in the first place.
func locate(preferred string, logDirs []string) (string, error) {
	var places, found []string
	for _, dir := range slices.Concat([]string{preferred}, logDirs) {
		if place, err := filepath.Abs(filepath.Join(dir, folderName)); dir != "" && err == nil && !slices.Contains(places, place) {
			places = append(places, place)
			if _, err := os.Lstat(place); err == nil {
				found = append(found, place)
			}
		}
	}
	switch {
	case len(places) == 0:
		return "", errors.New("log.dirs is empty: name at least one folder")
	case len(found) > 1:
		return "", fmt.Errorf("there is more than one voter's folder, in %q: move the one that is out of use away", found)
	case len(found) == 1 && preferred != "" && found[0] != places[0]:
		return "", fmt.Errorf("the voter's folder is %s: move it into metadata.log.dir, or remove that setting", found[0])
	}
	return append(found, places...)[0], nil
}
