package voter

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
)

// routine holds parts of etcd's warnings and errors that any start, stop or absence of a voter brings, most of them every few seconds.
var routine = []string{
	"lost TCP streaming connection", "closed TCP streaming connection", "prober detected unhealthy status", "failed to reach the peer URL",
	"failed to get version", "failed to get cluster response", "failed to publish local member", "dropped internal Raft message",
	"waiting for ReadIndex response", "ignored out-of-date read index", "timed out waiting for read index", "rejecting promote learner",
	"failed to promote a member", "rejected stream from remote peer", "failed to find remote peer", "rejected Raft message",
	"failed to process Raft message", "failed to send lease keepalive", "failed to receive lease keepalive", "failed to receive watch",
	"failed to send watch", "failed to update storage version", "Failed to detect schema version", "failed to revoke lease",
	"skipped attributes update of removed member", "peer became inactive", "stepped down to follower",
	"failed to apply request", "bootstrap failed", "server error", "data-dir used by this member must be removed",
}

// An etcdLog passes etcd's lines to the broker's log.
type etcdLog struct {
	logger   *slog.Logger
	stopping atomic.Bool
	// gaveUp is closed, and fail told, where etcd would have ended the process.
	gaveUp chan struct{}
	fail   func(error)
	once   sync.Once
}

func newEtcdLog(logger *slog.Logger, fail func(error)) *etcdLog {
	return &etcdLog{logger: logger, fail: fail, gaveUp: make(chan struct{})}
}

func (l *etcdLog) zap() *zap.Logger {
	return zap.New(core{log: l}, zap.WithPanicHook(l), zap.WithFatalHook(l))
}

// OnWrite takes the place of a panic or an exit, so that the broker can close its logs. etcd counts on it not to return.
func (l *etcdLog) OnWrite(entry *zapcore.CheckedEntry, fields []zapcore.Field) {
	l.once.Do(func() {
		err := fmt.Errorf("%s", entry.Message)
		if cause, ok := decode(fields)["error"]; ok {
			err = fmt.Errorf("%s: %v", entry.Message, cause)
		}
		l.fail(err)
		close(l.gaveUp)
	})
	select {}
}

func (l *etcdLog) level(entry zapcore.Entry) slog.Level {
	switch {
	case entry.Level > zapcore.ErrorLevel:
		return slog.LevelError
	case entry.Level < zapcore.WarnLevel, l.stopping.Load(), slices.ContainsFunc(routine, func(r string) bool { return strings.Contains(entry.Message, r) }):
		return slog.LevelDebug
	case entry.Level == zapcore.WarnLevel:
		return slog.LevelWarn
	}
	return slog.LevelError
}

func decode(fields []zapcore.Field) map[string]any {
	encoder := zapcore.NewMapObjectEncoder()
	for _, field := range fields {
		field.AddTo(encoder)
	}
	return encoder.Fields
}

type core struct {
	log    *etcdLog
	fields []zapcore.Field
}

// Enabled leaves out etcd's own debugging, which has the content of every request.
func (c core) Enabled(level zapcore.Level) bool { return level >= zapcore.InfoLevel }

func (c core) With(fields []zapcore.Field) zapcore.Core {
	return core{c.log, slices.Concat(c.fields, fields)}
}

func (c core) Check(entry zapcore.Entry, checked *zapcore.CheckedEntry) *zapcore.CheckedEntry {
	if c.Enabled(entry.Level) && c.log.logger.Enabled(context.Background(), c.log.level(entry)) {
		return checked.AddCore(entry, c)
	}
	return checked
}

func (c core) Write(entry zapcore.Entry, fields []zapcore.Field) error {
	values := decode(slices.Concat(c.fields, fields))
	var attrs []slog.Attr
	for _, key := range slices.Sorted(maps.Keys(values)) {
		attrs = append(attrs, slog.Any(key, values[key]))
	}
	c.log.logger.LogAttrs(context.Background(), c.log.level(entry), "etcd: "+entry.Message, attrs...)
	return nil
}

func (core) Sync() error { return nil }
