package zookeeper

import (
	"context"
	"log/slog"
	"strconv"
	"time"

	"github.com/klamm/klamm/coordination"
	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/kernel/config"
)

// toolPatience is how long a command waits for a session.
const toolPatience = 10 * time.Second

// DialZooKeeper serves the flag --zookeeper. It logs in as a broker with those settings would.
func (m module) DialZooKeeper(ctx context.Context, hosts, settingsFile string) (session coordination.Session, err error) {
	static, err := config.Load(config.Sources{File: settingsFile, Overrides: []string{
		connect.Name() + "=" + hosts, connectionTimeout.Name() + "=" + strconv.FormatInt(toolPatience.Milliseconds(), 10),
	}})
	if err != nil {
		return nil, err
	}
	broker, err := kernel.NewWith(kernel.Edges{Logger: slog.New(slog.DiscardHandler)}, static, m)
	if err != nil {
		return nil, err
	}
	// This backend holds nothing but its settings, so the session outlives it.
	err = broker.WithBackend(ctx, func(backend coordination.Backend) (err error) {
		session, err = backend.Connect(ctx)
		return err
	})
	return session, err
}
