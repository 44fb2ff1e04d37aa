package server

import (
	"log/slog"
	"sync"
	"time"
)

const alarmInterval = time.Minute

// alarms tell the operator that a limit has been reached, without letting a flood fill the log.
type alarms struct {
	logger *slog.Logger

	mu   sync.Mutex
	last map[string]time.Time
}

func newAlarms(logger *slog.Logger) *alarms {
	return &alarms{logger: logger, last: map[string]time.Time{}}
}

// raise logs a warning, unless it was logged within alarmInterval. The message must be a constant.
func (a *alarms) raise(message string, args ...any) {
	a.mu.Lock()
	last, raised := a.last[message]
	due := !raised || time.Since(last) >= alarmInterval
	if due {
		a.last[message] = time.Now()
	}
	a.mu.Unlock()
	if due {
		a.logger.Warn(message, args...)
	}
}
