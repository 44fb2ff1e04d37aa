// Package childhost is the broker's end of a coordination backend that runs in a child process.
//
// Nothing that the child says is trusted. If it breaks the protocol, falls silent or sits on a call, it is killed,
// which its sessions take as they take a crash: they end.
package childhost

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"path/filepath"
	"time"

	"google.golang.org/grpc"

	"github.com/klamm/klamm/coordination"
	"github.com/klamm/klamm/internal/childwire"
	"github.com/klamm/klamm/internal/supervisor"
)

const (
	// DefaultTimeout is that of a ZooKeeper session.
	DefaultTimeout = 18 * time.Second
	// doubtBeats is the silence that puts a session in doubt.
	doubtBeats = 4
	// A commit within these fits a message, however much JSON makes of it.
	maxOps, maxBytes = 10_000, 4 << 20
)

// Config says what to run.
type Config struct {
	Path string
	// Checksums, unless empty, are the SHA-256 sums that the file may have.
	Checksums []string
	Settings  map[string]string
	// Timeout is how long either end waits for a silent other. It must be 12 ms or more.
	Timeout time.Duration
	// DoubtAfter is the silence that puts a session in doubt. It defaults to a third of Timeout.
	DoubtAfter time.Duration
	Logger     *slog.Logger
}

// A Backend is a [coordination.Backend] whose sessions all live in one process.
type Backend struct {
	name       string
	open       childwire.Open
	limits     coordination.Limits
	logger     *slog.Logger
	supervisor *supervisor.Supervisor
}

// Start returns once the executable has accepted its settings. ctx bounds only that.
func Start(ctx context.Context, c Config) (*Backend, error) {
	path, err := filepath.Abs(c.Path)
	if err != nil {
		return nil, err
	}
	beat := cmp.Or(c.DoubtAfter, c.Timeout/3) / doubtBeats
	b := &Backend{name: filepath.Base(path), open: childwire.Open{Settings: c.Settings, BeatMillis: beat.Milliseconds(), MaxSilentBeats: int(c.Timeout / beat)}}
	b.logger = c.Logger.With("backend", b.name)
	b.supervisor, err = supervisor.Start(ctx, supervisor.Config{
		Path: path, Checksums: c.Checksums, Handshake: childwire.Handshake(), TidiesUp: true,
		Kind: "coordination backend", BuiltBy: "go build of a program that calls child.Main", Library: "package coordination/child",
		Greet: b.greet, Logger: func() *slog.Logger { return b.logger },
	})
	if err != nil {
		return nil, fmt.Errorf("start the coordination backend %s: %w", path, err)
	}
	if pid, err := b.PID(); err == nil {
		b.logger.InfoContext(ctx, "started the plugin's process", "pid", pid)
	}
	return b, nil
}

// greet hands each process the settings, and holds it to the limits of the first.
func (b *Backend) greet(ctx context.Context, conn *grpc.ClientConn) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := newStream(ctx, conn, childwire.OpenMethod)
	if err != nil {
		return err
	}
	sendErr := childwire.Send(stream, b.open)
	opened, err := childwire.Receive[childwire.Opened](stream)
	if err = cmp.Or(err, sendErr); err != nil {
		return err
	}
	limits, least := coordination.Limits{MaxOps: min(opened.MaxOps, maxOps), MaxBytes: min(opened.MaxBytes, maxBytes)}, coordination.PortableLimits()
	switch {
	case opened.Error != nil:
		return fmt.Errorf("check the settings plugin.%s.*: %w", b.name, opened.Error.Unpack(nil))
	case limits.MaxOps < least.MaxOps || limits.MaxBytes < least.MaxBytes:
		return fmt.Errorf("its limits are %+v, and a backend must take at least %+v", limits, least)
	case b.limits == coordination.Limits{}:
		b.limits = limits
	case b.limits != limits:
		return fmt.Errorf("its limits were %+v and are now %+v: restart the broker to take them up, or restore the file", b.limits, limits)
	}
	return nil
}

func newStream(ctx context.Context, conn *grpc.ClientConn, method string) (grpc.ClientStream, error) {
	return conn.NewStream(ctx, new(childwire.Describe(method, nil)), "/"+childwire.Service+"/"+method, grpc.MaxCallRecvMsgSize(childwire.MaxFrame))
}

// Connect waits for a new process if the last has ended.
func (b *Backend) Connect(ctx context.Context) (coordination.Session, error) {
	child, err := b.supervisor.Await(ctx)
	if err == nil {
		s := startSession(b, child)
		if err = s.awaitID(ctx); err == nil {
			return s, nil
		}
		_ = s.Close()
	}
	return nil, fmt.Errorf("coordination backend %s: %w", b.name, err)
}

// Limits returns what the first process said.
func (b *Backend) Limits() coordination.Limits { return b.limits }

// PID returns the id of the process that runs now.
func (b *Backend) PID() (int, error) {
	child, err := b.supervisor.Child()
	if err != nil {
		return 0, err
	}
	return child.PID(), nil
}

// Close returns when the process is gone.
func (b *Backend) Close() error {
	b.supervisor.Close()
	return nil
}
