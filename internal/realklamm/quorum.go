package realklamm

import (
	"context"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/klamm/klamm/internal/process"
)

// A Quorum is the addresses of its voters' controller listeners, by id.
type Quorum map[int]string

// NewQuorum picks free loopback ports for the voters from 1 to size.
func NewQuorum(size int) (q Quorum, err error) {
	q = Quorum{}
	for id := 1; id <= size && err == nil; id++ {
		q[id], err = process.FreeAddr()
	}
	return q, err
}

// Settings returns those of a broker that serves clients at addr. It votes if its id is a voter's.
func (q Quorum) Settings(id int, addr string) []string {
	var voters []string
	for voter, address := range q {
		voters = append(voters, fmt.Sprint(voter, "@", address))
	}
	roles, listeners := "broker", "PLAINTEXT://"+addr
	if q[id] != "" {
		roles, listeners = "broker,controller", listeners+",CONTROLLER://"+q[id]
	}
	return []string{
		fmt.Sprint("node.id=", id), "process.roles=" + roles, "controller.quorum.voters=" + strings.Join(voters, ","),
		"controller.listener.names=CONTROLLER", "listeners=" + listeners,
	}
}

// NewQuorumBroker prepares a node of q in a folder of its own under dir. It is not started.
func (k Klamm) NewQuorumBroker(dir string, id int, q Quorum, settings ...string) (*process.Broker, error) {
	broker, err := k.NewBroker(filepath.Join(dir, fmt.Sprint("broker-", id)), id)
	if err != nil {
		return nil, err
	}
	return broker, broker.Configure(append(q.Settings(id, broker.Addr), settings...)...)
}

// NewController prepares a voter of q that has no broker. Its Addr is that of its controller listener.
func (k Klamm) NewController(dir string, id int, q Quorum, settings ...string) (*process.Broker, error) {
	node, err := k.NewQuorumBroker(dir, id, q, append([]string{"process.roles=controller", "listeners=CONTROLLER://" + q[id]}, settings...)...)
	if err != nil {
		return nil, err
	}
	node.Addr, node.Probe = q[id], func(ctx context.Context, _ string) error {
		_, err := process.Output(k.Command(ctx, "quorum", "status", "--config", node.ConfigFile))
		return err
	}
	return node, nil
}

// StartTogether starts servers of which none is ready without the others. After an error some may be running.
func StartTogether(ctx context.Context, servers ...*process.Server) error {
	for _, server := range servers {
		if err := server.Launch(); err != nil {
			return err
		}
	}
	for _, server := range servers {
		if err := server.AwaitReady(ctx); err != nil {
			return err
		}
	}
	return nil
}
