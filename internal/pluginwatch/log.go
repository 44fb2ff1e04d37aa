package pluginwatch

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
	"unicode"
)

// The bounds of one plugin's log.
const (
	maxLines     = 1000
	maxLineBytes = 2000
	// maxPerSecond is how many lines are passed on to the broker's log.
	maxPerSecond = 100
)

// A Line is one entry of a plugin's log.
type Line struct {
	// Number counts from 1 at the broker's start.
	Number int64
	Time   time.Time
	Level  slog.Level
	// Text is the message and its attributes, without control characters.
	Text string
}

// A Log keeps a plugin's latest lines.
type Log struct {
	broker *slog.Logger
	now    func() time.Time

	mu     sync.Mutex
	lines  []Line
	count  int64
	second int64 // The second in which passed lines went to the broker's log.
	passed int
}

func newLog(broker *slog.Logger, now func() time.Time) *Log { return &Log{broker: broker, now: now} }

// Lines returns the lines that are kept and whose number is above after, oldest first.
func (l *Log) Lines(after int64) []Line {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(l.lines), func(line Line) bool { return line.Number <= after })
}

func (l *Log) add(level slog.Level, text string) {
	line := Line{Time: l.now(), Level: level, Text: printable(text)}
	l.mu.Lock()
	l.count++
	line.Number = l.count
	l.lines = append(l.lines[max(0, len(l.lines)+1-maxLines):], line)
	if line.Time.Unix() != l.second {
		l.second, l.passed = line.Time.Unix(), 0
	}
	l.passed++
	passed := l.passed
	l.mu.Unlock()

	if passed <= maxPerSecond {
		l.broker.Log(context.Background(), level, line.Text)
	} else if passed == maxPerSecond+1 {
		l.broker.Warn("the plugin logs too fast for the broker's log; `klamm plugin logs` has its latest lines")
	}
}

// printable cuts text short, and escapes whatever could forge a line or steer a terminal.
func printable(text string) string {
	var out strings.Builder
	for _, r := range text {
		switch {
		case out.Len() >= maxLineBytes:
			return out.String() + "…"
		case unicode.IsGraphic(r):
			out.WriteRune(r)
		default:
			out.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return out.String()
}

// A handler writes records to a Log as "message key=value".
type handler struct {
	log          *Log
	attrs, group string
}

func (h handler) Enabled(ctx context.Context, level slog.Level) bool {
	return level >= slog.LevelInfo || h.log.broker.Enabled(ctx, level)
}

func (h handler) Handle(_ context.Context, r slog.Record) error {
	for a := range r.Attrs {
		h.attrs += format(h.group, a)
	}
	h.log.add(r.Level, r.Message+h.attrs)
	return nil
}

func (h handler) WithAttrs(attrs []slog.Attr) slog.Handler {
	for _, a := range attrs {
		h.attrs += format(h.group, a)
	}
	return h
}

func (h handler) WithGroup(name string) slog.Handler {
	h.group += name + "."
	return h
}

func format(group string, a slog.Attr) string {
	value := a.Value.Resolve().String()
	if value == "" || strings.ContainsAny(value, ` "`) {
		value = strconv.Quote(value)
	}
	return fmt.Sprintf(" %s%s=%s", group, a.Key, value)
}
