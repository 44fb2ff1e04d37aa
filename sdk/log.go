package sdk

import (
	"context"
	"log/slog"
)

type loggerKey struct{}

// Logger returns the plugin's log, given the context of a call. Its lines go to the broker's
// log, and `klamm plugin logs` shows the latest. Outside a call it is [slog.Default].
func Logger(ctx context.Context) *slog.Logger {
	if logger, ok := ctx.Value(loggerKey{}).(*slog.Logger); ok {
		return logger
	}
	return slog.Default()
}

// WithLogger returns a context for which [Logger] returns logger. It is for whatever calls a plugin.
func WithLogger(ctx context.Context, logger *slog.Logger) context.Context {
	return context.WithValue(ctx, loggerKey{}, logger)
}
