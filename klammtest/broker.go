package klammtest

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"sync"

	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/kernel/config"
)

// A Broker can be stopped and started again, with its data and address.
type Broker struct {
	modules  []kernel.Module
	logger   *slog.Logger
	settings map[string]string

	mu      sync.Mutex
	addr    string
	running *kernel.Broker
	stop    func() error // nil while it is stopped
}

// Addr returns the host:port of the broker's first listener.
func (b *Broker) Addr() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.addr
}

// Start returns once the broker serves. It does nothing to one that is running.
func (b *Broker) Start(ctx context.Context) (err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.stop != nil {
		return nil
	}
	broker, err := kernel.NewWith(kernel.Edges{Logger: b.logger}, config.FromMap(b.settings), b.modules...)
	if err != nil {
		return err
	}
	life, end := context.WithCancel(context.Background())
	ended := make(chan error, 1)
	go func() { ended <- broker.Run(life) }()
	stop := func() error { end(); return <-ended }
	select {
	case err := <-ended:
		end()
		return err
	case <-ctx.Done():
		return errors.Join(ctx.Err(), stop())
	case <-broker.Ready():
	}

	// From now on it asks for the ports that it has been given.
	self, _ := broker.Host().Image().Broker(broker.Host().ID())
	if b.addr == "" && len(self.Endpoints) > 0 {
		b.addr = self.Endpoints[0].Address()
	}
	for _, e := range self.Endpoints {
		b.settings["listeners"] = strings.Replace(b.settings["listeners"], e.Listener+"://"+e.Host+":0", e.Listener+"://"+e.Address(), 1)
	}
	b.running, b.stop = broker, stop
	return nil
}

// Stop takes the broker away without warning to its clients, and the others take over its partitions.
func (b *Broker) Stop() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	stop := b.stop
	if b.stop = nil; stop == nil {
		return nil
	}
	return stop()
}

func (b *Broker) host() *kernel.Host {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.running.Host()
}
