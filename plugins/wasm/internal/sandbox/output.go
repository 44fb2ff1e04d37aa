package sandbox

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"log/slog"
	"strings"

	"github.com/tetratelabs/wazero/api"

	"github.com/klamm/klamm/sdk"
	"github.com/klamm/klamm/sdk/abi"
)

// These bound what a call prints. The rest is dropped.
const (
	maxLines     = 100
	maxLineBytes = 1000
)

// An output carries what an instance prints and logs to the logger of the call that is under way,
// and remembers what may explain a crash.
type output struct {
	ctx     context.Context
	streams []*stream
	lines   int
	last    string // The latest complaint.
	fatal   string // The line with which Go's runtime began to die. A long trace follows it.
}

type outputKey struct{}

func (o *output) begin(ctx context.Context) context.Context {
	o.ctx, o.lines, o.last, o.fatal = ctx, 0, "", ""
	return context.WithValue(ctx, outputKey{}, o)
}

func (o *output) end() {
	o.flush()
	if o.lines > maxLines {
		sdk.Logger(o.ctx).WarnContext(o.ctx, "dropped the rest of what a call printed", "lines", o.lines-maxLines)
	}
	o.ctx = nil
}

func (o *output) flush() {
	for _, s := range o.streams {
		s.endLine()
	}
}

// lastWords returns an ending for an error's text, which is empty if the guest said nothing.
func (o *output) lastWords() string {
	o.flush()
	if words := cmp.Or(o.fatal, o.last); words != "" {
		return fmt.Sprintf(": %.*s", maxLineBytes, strings.Join(strings.Fields(words), " "))
	}
	return ""
}

// A stream is standard output or standard error.
type stream struct {
	*output
	level slog.Level
	line  []byte
}

func (o *output) stream(level slog.Level) io.Writer {
	s := &stream{output: o, level: level}
	o.streams = append(o.streams, s)
	return s
}

func (s *stream) Write(text []byte) (int, error) {
	for piece := range bytes.Lines(text) {
		// One fd_write can name the whole memory millions of times, and the meter pauses only after it.
		if err := s.ctx.Err(); err != nil {
			return 0, err
		}
		piece, ended := bytes.CutSuffix(piece, []byte("\n"))
		s.line = append(s.line, piece[:min(len(piece), maxLineBytes-len(s.line))]...)
		if ended {
			s.endLine()
		}
	}
	return len(text), nil
}

func (s *stream) endLine() {
	if len(s.line) == 0 {
		return
	}
	line := strings.ToValidUTF8(string(s.line), "?")
	s.line = s.line[:0]
	if s.level >= slog.LevelWarn {
		s.last = line
		if s.fatal == "" && (strings.HasPrefix(line, "panic: ") || strings.HasPrefix(line, "fatal error: ")) {
			s.fatal = line
		}
	}
	if s.lines++; s.lines <= maxLines {
		sdk.Logger(s.ctx).Log(s.ctx, s.level, line)
	}
}

// hostLog is the import klamm.log.
func hostLog(ctx context.Context, guest api.Module, params []uint64) {
	o, _ := ctx.Value(outputKey{}).(*output)
	message, _ := guest.Memory().Read(api.DecodeU32(params[0]), api.DecodeU32(params[1]))
	if !abi.Log(sdk.WithLogger(ctx, slog.New(witness{sdk.Logger(ctx).Handler(), o})), message) {
		panic(fmt.Errorf("%s.%s was given no log line", abi.ImportModule, abi.ImportLog))
	}
}

// A witness notes the errors that a guest logs, since one without WASI has no other way to tell of its panic.
type witness struct {
	slog.Handler
	output *output
}

func (w witness) Enabled(ctx context.Context, level slog.Level) bool {
	return level >= slog.LevelError || w.Handler.Enabled(ctx, level)
}

func (w witness) Handle(ctx context.Context, r slog.Record) error {
	if r.Level >= slog.LevelError {
		w.output.last = r.Message
		for attr := range r.Attrs {
			w.output.last += " " + attr.String()
		}
	}
	return w.Handler.Handle(ctx, r)
}
