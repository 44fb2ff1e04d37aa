package guest

import (
	"context"
	"log/slog"
	"runtime/debug"
	"slices"

	"github.com/klamm/klamm/sdk"
	"github.com/klamm/klamm/sdk/internal/wire"
)

// Level returns the lowest level that the sender of a request logs.
func Level(request []byte) slog.Level { return wire.HeaderOf(request).Level }

// Logger returns a logger that encodes each line for the broker, and hands it to send.
func Logger(level slog.Level, send func(message []byte)) *slog.Logger {
	return slog.New(handler{level: level, send: send})
}

type handler struct {
	level  slog.Level
	send   func([]byte)
	prefix string
	attrs  []wire.Pair
}

func (h handler) Enabled(_ context.Context, level slog.Level) bool { return level >= h.level }

func (h handler) Handle(_ context.Context, r slog.Record) error {
	line := wire.Line{Level: r.Level, Message: r.Message, Attrs: slices.Clip(h.attrs)}
	r.Attrs(func(a slog.Attr) bool {
		line.Attrs = flatten(line.Attrs, h.prefix, a)
		return true
	})
	h.write(&line)
	return nil
}

func (h handler) write(line *wire.Line) {
	var c wire.Coder
	wire.Int8(&c, new(wire.Log))
	c.Line(line)
	message, _ := c.End()
	h.send(message)
}

// logPanic goes around the logger, whose use would link encoding/json into plugins that never log.
func logPanic(ctx context.Context, err error) {
	if h, ok := sdk.Logger(ctx).Handler().(handler); ok {
		h.write(&wire.Line{Level: slog.LevelError, Message: err.Error(), Attrs: []wire.Pair{{Key: "stack", Value: string(debug.Stack())}}})
	}
}

func (h handler) WithAttrs(attrs []slog.Attr) slog.Handler {
	h.attrs = flatten(slices.Clip(h.attrs), h.prefix, attrs...)
	return h
}

func (h handler) WithGroup(name string) slog.Handler {
	h.prefix += name + "."
	return h
}

// flatten writes groups as dotted keys, as slog's text handler does.
func flatten(pairs []wire.Pair, prefix string, attrs ...slog.Attr) []wire.Pair {
	for _, a := range attrs {
		switch value := a.Value.Resolve(); {
		case value.Kind() == slog.KindGroup && a.Key == "":
			pairs = flatten(pairs, prefix, value.Group()...)
		case value.Kind() == slog.KindGroup:
			pairs = flatten(pairs, prefix+a.Key+".", value.Group()...)
		case a.Key != "":
			text, isBytes := value.Any().([]byte)
			if !isBytes {
				text = []byte(value.String())
			}
			pairs = append(pairs, wire.Pair{Key: prefix + a.Key, Value: string(text)})
		}
	}
	return pairs
}
