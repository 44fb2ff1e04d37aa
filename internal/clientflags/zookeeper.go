package clientflags

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/internal/configtype"
	"github.com/klamm/klamm/internal/wake"
	"github.com/klamm/klamm/internal/zktree"
)

// suspicion is how long ZooKeeper may take before a command looks for the reason.
const suspicion = 200 * time.Millisecond

// HasZooKeeper reports whether --zookeeper was given.
func (f *Flags) HasZooKeeper() bool { return f.zooKeeper != "" }

// ReadZooKeeper calls read with the tree that --zookeeper names.
func (f *Flags) ReadZooKeeper(ctx context.Context, read func(*zktree.Tree) error) error {
	tree, err := f.openTree(ctx)
	if err == nil {
		err = errors.Join(read(tree), tree.Close())
	}
	if err != nil {
		return fmt.Errorf("--zookeeper %s: %w", f.zooKeeper, err)
	}
	return nil
}

// openTree cuts the wait short where it can see that it is in vain: ZooKeeper's client would go on dialing.
func (f *Flags) openTree(ctx context.Context) (*zktree.Tree, error) {
	ctx, cancel := context.WithCancel(ctx)
	var doubt sync.WaitGroup
	var reason error
	doubt.Go(func() {
		if wake.Sleep(ctx, suspicion) {
			if found := notZooKeeper(ctx, f.zooKeeper); found != nil && ctx.Err() == nil {
				reason = found
				cancel()
			}
		}
	})
	tree, err := zktree.Open(ctx, f.zooKeeper, f.zooKeeperFile)
	cancel()
	if doubt.Wait(); err != nil && reason != nil {
		return nil, reason
	}
	return tree, err
}

func notZooKeeper(ctx context.Context, connect string) error {
	list, _, _ := strings.Cut(connect, "/")
	hosts := configtype.Split(list)
	for i, host := range hosts {
		hosts[i] = withPort(host, "2181")
	}
	if err := dialAny(ctx, hosts); err != nil {
		return fmt.Errorf("nothing answers there (%w); start ZooKeeper or, if the cluster has none, use --bootstrap-server", err)
	}
	if len(hosts) > 0 && isBroker(ctx, hosts[0]) {
		return fmt.Errorf("that is a broker, not ZooKeeper: write --bootstrap-server %s", hosts[0])
	}
	return nil
}

// isBroker sends the one request that a broker without TLS answers before a login.
func isBroker(ctx context.Context, address string) bool {
	client, err := kgo.NewClient(kgo.SeedBrokers(address), kgo.RequestRetries(0), kgo.DisableClientMetrics())
	if err != nil {
		return false
	}
	defer client.Close()
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	_, err = kmsg.NewPtrApiVersionsRequest().RequestWith(ctx, client)
	return err == nil
}

// findBrokers returns the addresses of the brokers' listeners that speak a security protocol.
func (f *Flags) findBrokers(ctx context.Context, protocol string) (string, error) {
	var addresses, others []string
	err := f.ReadZooKeeper(ctx, func(tree *zktree.Tree) error {
		brokers, err := tree.Brokers(ctx)
		for _, b := range brokers {
			for _, e := range b.Endpoints {
				if e.Protocol == protocol {
					addresses = append(addresses, e.Address())
				} else if !slices.Contains(others, e.Protocol) {
					others = append(others, e.Protocol)
				}
			}
		}
		if err == nil && len(addresses) == 0 {
			return fmt.Errorf("no broker there has a %s listener: give --command-config a file with security.protocol=%s", protocol, strings.Join(others, " or "))
		}
		return err
	})
	return strings.Join(addresses, ","), err
}
