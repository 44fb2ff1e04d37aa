// Package audit keeps the log of changes and refusals.
package audit

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/internal/httpcall"
	"github.com/klamm/klamm/internal/wake"
	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/kernel/config"
	"github.com/klamm/klamm/plugins/kafka/api"
)

// The keys are read-only, so that whoever can alter config can't cover their tracks.
var (
	enabled  = config.Bool("audit.log.enable", true, "Whether changes and refusals are recorded.")
	fileName = config.String("audit.log.file", "",
		"The file that the audit log goes to, as lines of JSON. Without one it goes to the broker's log, whatever log.level says.")
	maxFileBytes = config.Long("audit.log.max.bytes", 100<<20,
		"The size at which audit.log.file is set aside and begun anew. The last nine are kept.", config.AtLeast(4096))
)

// Keys returns the package's settings.
func Keys() []config.Declared { return []config.Declared{enabled, fileName, maxFileBytes} }

// Bounds on the text of one line.
const (
	maxNameBytes   = 300
	maxDetailBytes = 2000
)

// Authenticate is the action of a login, which is recorded only if it fails.
const Authenticate = "Authenticate"

// The results of an event.
const (
	done    = "done"
	refused = "refused" // for want of a login or a right
	failed  = "failed"
)

// A Log is an [api.Auditor]. A change is in it before its reply is sent.
type Log struct {
	out, fallback slog.Handler
	now           func() time.Time
	config        *config.Live
	readers       map[kmsg.Key]reader
	flood         flood
}

// Open makes the table's events go where the settings say.
func Open(h *kernel.Host, table *api.Table) error {
	settings := h.Config().Current().Broker()
	if !enabled.Get(settings) {
		return nil
	}
	// Handlers leave it to their caller to heed the level.
	l := &Log{out: h.Logger().Handler(), now: h.Now, config: h.Config(), readers: readers()}
	if name := fileName.Get(settings); name != "" {
		f, err := openFile(name, maxFileBytes.Get(settings))
		if err != nil {
			return errors.New(settings.Origin(fileName) + ": cannot write audit.log.file: " + err.Error())
		}
		h.OnClose(f.Close)
		l.out, l.fallback = slog.NewJSONHandler(f, nil), l.out
	}
	table.SetAuditor(l)
	h.OnClose(func() error { l.sumUp(); return nil })
	h.Go(func(ctx context.Context) error {
		for wake.Sleep(ctx, floodWindow) {
			l.sumUp()
		}
		return nil
	})
	return nil
}

// Record writes every change. Of the refusals and failures it counts those that repeat, or are too many.
func (l *Log) Record(e api.Event) {
	line := newLine(e)
	if line.result == done || l.flood.admit(line) {
		l.write(line)
	}
}

// sumUp writes what was only counted, and starts a new window.
func (l *Log) sumUp() {
	for line, times := range l.flood.drain() {
		l.write(line, slog.Int("repeats", times))
	}
}

// A line is an event as it is written.
type line struct {
	result, action                         string
	principal, host, listener, via, client string
	resource, name, detail, reason         string
}

func newLine(e api.Event) line {
	l := line{
		result: done, action: clip(e.Action, maxNameBytes),
		principal: clip(e.Principal, maxNameBytes), host: e.Host, listener: e.Listener, via: e.Via, client: clip(e.ClientID, maxNameBytes),
		resource: string(e.Resource), name: clip(e.Name, maxNameBytes), detail: clip(e.Detail, maxDetailBytes),
	}
	if e.Err == nil {
		return l
	}
	status, _ := errors.AsType[*httpcall.Error](e.Err)
	forbidden := status != nil && (status.Status == http.StatusUnauthorized || status.Status == http.StatusForbidden)
	if l.result = failed; forbidden || e.Action == Authenticate || lacksRight(api.Code(e.Err)) {
		l.result = refused
	}
	if wire, ok := e.Err.(*kerr.Error); ok { //nolint:errorlint // A wrapped one has a better text.
		l.reason = wire.Message
	} else {
		l.reason = clip(e.Err.Error(), maxNameBytes)
	}
	return l
}

func lacksRight(code int16) bool {
	switch code {
	case kerr.TopicAuthorizationFailed.Code, kerr.GroupAuthorizationFailed.Code,
		kerr.ClusterAuthorizationFailed.Code, kerr.TransactionalIDAuthorizationFailed.Code:
		return true
	}
	return false
}

// clip copies what it keeps, so that a line never holds on to a large request.
func clip(text string, maxBytes int) string {
	if len(text) > maxBytes {
		return strings.ToValidUTF8(text[:maxBytes], "") + "..."
	}
	return strings.Clone(text)
}

// write leaves the quoting of users' text to the handler.
func (l *Log) write(line line, more ...slog.Attr) {
	level := slog.LevelWarn
	if line.result == done {
		level = slog.LevelInfo
	}
	record := slog.NewRecord(l.now(), level, "audit", 0)
	for _, field := range [...][2]string{
		{"result", line.result}, {"action", line.action}, {"resource", line.resource}, {"name", line.name}, {"detail", line.detail},
		{"principal", line.principal}, {"host", line.host}, {"listener", line.listener}, {"via", line.via}, {"client", line.client},
		{"reason", line.reason},
	} {
		if field[1] != "" {
			record.AddAttrs(slog.String(field[0], field[1]))
		}
	}
	record.AddAttrs(more...)
	if err := l.out.Handle(context.Background(), record); err != nil && l.fallback != nil {
		record.AddAttrs(slog.String("file_error", err.Error()))
		_ = l.fallback.Handle(context.Background(), record) // There is nowhere left to say that this failed.
	}
}
