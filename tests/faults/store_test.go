//go:build faults

package faults

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"

	"github.com/klamm/klamm/internal/process"
	"github.com/klamm/klamm/internal/realkafka"
	"github.com/klamm/klamm/internal/realklamm"
	"github.com/klamm/klamm/tests/internal/fixture"
)

const votersPort = 9093

// A store is where a cluster keeps its metadata.
type store struct {
	members []*member
	// settings are those with which a broker joins.
	settings func(*broker) []string
	// flows are the packets between a broker and the store.
	flows func(*broker) (sent, received []flow)
	// leads reports whether the member at an index leads. It fails for one that doesn't follow either.
	leads func(ctx context.Context, index int) (bool, error)
}

// startZooKeeper starts an ensemble of three on one host.
func (c *cluster) startZooKeeper() store {
	h := newHost(c.t, c.dir)
	settings := []string{"tickTime=250", "initLimit=80", fmt.Sprint("syncLimit=", session.Milliseconds()/250), "forceSync=no", "clientPortAddress=" + h.ip}
	for id := 1; id <= size; id++ {
		settings = append(settings, fmt.Sprintf("server.%d=127.0.0.1:%d:%d", id, 2880+id, 3880+id))
	}
	var members []*member
	var addrs []string
	for id := 1; id <= size; id++ {
		dir := filepath.Join(c.dir, fmt.Sprint("zookeeper-", id))
		server, err := fixture.Kafka(c.t, realkafka.V3).NewZooKeeper(dir, append(settings, fmt.Sprint("clientPort=", 2180+id))...)
		fixture.Check(c.t, err)
		fixture.Check(c.t, os.Mkdir(filepath.Join(dir, "data"), 0o700))
		fixture.Check(c.t, os.WriteFile(filepath.Join(dir, "data", "myid"), fmt.Append(nil, id), 0o600))
		server.Name, server.Addr, server.Command = fmt.Sprint("ZooKeeper ", id), h.addr(2180+id), h.inside(server.Command...)
		m := c.own(server)
		c.launch(m)
		members, addrs = append(members, m), append(addrs, server.Addr)
	}
	return store{
		members:  members,
		settings: func(*broker) []string { return []string{"zookeeper.connect=" + strings.Join(addrs, ",") + "/kafka"} },
		flows:    func(b *broker) (sent, received []flow) { return everything(b.host, h), everything(h, b.host) },
		leads:    func(ctx context.Context, index int) (bool, error) { return zooKeeperLeads(ctx, members[index].Server) },
	}
}

func zooKeeperLeads(ctx context.Context, server *process.Server) (bool, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", server.Addr)
	if err != nil {
		return false, err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	_, err = io.WriteString(conn, "srvr")
	status, readErr := io.ReadAll(conn)
	if err := errors.Join(err, readErr); err != nil || !strings.Contains(string(status), "Mode: ") {
		return false, errors.Join(err, fmt.Errorf("%s says %q", server.Name, status))
	}
	return strings.Contains(string(status), "Mode: leader"), nil
}

// formQuorum makes the brokers its voters.
func (c *cluster) formQuorum() store {
	voters := realklamm.Quorum{}
	var members []*member
	for _, b := range c.brokers {
		voters[int(b.id)], members, b.votes = b.host.addr(votersPort), append(members, b.member), true
	}
	return store{
		members:  members,
		settings: func(b *broker) []string { return voters.Settings(int(b.id), b.Addr) },
		flows: func(b *broker) (sent, received []flow) {
			for _, other := range c.others(b) {
				sent = append(sent, packets(b.host, other.host, votersPort)...)
				received = append(received, packets(other.host, b.host, votersPort)...)
			}
			return sent, received
		},
		leads: func(ctx context.Context, index int) (bool, error) { return voterLeads(ctx, voters[index+1]) },
	}
}

func voterLeads(ctx context.Context, addr string) (bool, error) {
	client, err := clientv3.New(clientv3.Config{Endpoints: []string{addr}, Logger: zap.NewNop()})
	if err != nil {
		return false, err
	}
	defer client.Close()
	status, err := client.Status(ctx, addr)
	if err != nil {
		return false, fmt.Errorf("the voter at %s: %w", addr, err)
	}
	if status.Leader == 0 || status.IsLearner {
		return false, fmt.Errorf("the voter at %s has no leader, or no vote", addr)
	}
	return status.Leader == status.Header.MemberId, nil
}

// storeLeader returns a member that is not held and says that it leads, or nil. The error names those that are not well.
func (c *cluster) storeLeader() (leader *member, err error) {
	for i, m := range c.store.members {
		if m.held {
			continue
		}
		ctx, cancel := context.WithTimeout(c.t.Context(), *session)
		leads, memberErr := c.store.leads(ctx, i)
		cancel()
		if err = errors.Join(err, memberErr); leads {
			leader = m
		}
	}
	return leader, err
}
