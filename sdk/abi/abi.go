// Package abi is the broker's end of the plugin ABI, for those who write a runtime. Authors of plugins need only
// packages sdk and serve. docs/plugin-abi.md gives the bytes.
//
// Nothing that a plugin says is trusted: an answer of the wrong shape, count or size is an error.
// Whether a well-formed answer makes sense is for the kernel to judge, as it does for a compiled-in plugin.
package abi

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"

	"github.com/klamm/klamm/sdk"
	"github.com/klamm/klamm/sdk/internal/wire"
)

// Version is the version of the ABI that this package speaks.
const Version = wire.Version

// MaxMessage is the most bytes that a request or a reply can have.
const MaxMessage = 256 << 20

// The functions of a WASM plugin, which also exports its memory.
const (
	// ExportBuffer is (size i32) -> (address i32). It makes room for requests of up to that size,
	// and the room is good for any number of calls until it is called again.
	ExportBuffer = "klamm_buffer"
	// ExportCall is (size i32) -> i64. It answers the request that is in the buffer, and returns the reply's
	// address in the high 32 bits and its size in the low 32. The reply is good until the next call.
	ExportCall = "klamm_call"

	// ImportLog, in ImportModule, is (address i32, size i32) -> (). Its bytes are for [Log].
	ImportModule, ImportLog = "klamm", "log"
)

// What a process plugin and go-plugin's client agree on.
const (
	CookieKey, CookieValue = "KLAMM_PLUGIN", "policy"
	// LifelineKey is the variable that has the number of an inherited pipe. The pipe ends when the broker does.
	LifelineKey = "KLAMM_LIFELINE"
	// Service has one method, which takes a request and streams log lines and then the reply.
	// Each message is a google.protobuf.BytesValue.
	Service, ServiceMethod = "klamm.plugin.v1.Plugin", "Call"
	// TimeoutKey, in a call's metadata, has the milliseconds until its answer is no longer wanted.
	TimeoutKey = "klamm-timeout-ms"
)

// A Transport carries a request to a plugin, and returns what read makes of the reply. It is called concurrently.
// The reply can be a view of a guest's memory, since read keeps none of it. The request's memory is used again
// after a success, and never after an error.
type Transport func(ctx context.Context, request []byte, read func(reply []byte) error) error

// ErrMalformed is wrapped by the error for a reply that breaks the ABI. The plugin's memory may be damaged,
// unlike after an error that it reports in good order.
var ErrMalformed = errors.New("its answer is malformed")

const (
	// maxProse bounds a manifest, a verdict and a log line, whose sizes don't follow the request's.
	maxProse = 1 << 20
	maxText  = 8 << 10
	maxAttrs = 64
)

// Log writes a plugin's log line to the context's logger, and reports whether the message was one.
// It keeps 64 attributes, and 8 KiB of text in all.
func Log(ctx context.Context, message []byte) bool {
	if len(message) == 0 || wire.Kind(message[0]) != wire.Log {
		return false
	}
	var c wire.Coder
	var line wire.Line
	c.Read(message[1:min(len(message), maxProse)])
	c.Line(&line)
	if _, err := c.End(); err != nil {
		line = wire.Line{Level: slog.LevelWarn, Message: fmt.Sprintf("dropped a log line of %d bytes that is malformed or too long", len(message))}
	}
	text := clip(line.Message, maxText)
	room := maxText - len(text)
	var attrs []slog.Attr
	for _, p := range line.Attrs[:min(len(line.Attrs), maxAttrs)] {
		if room -= len(p.Key); room <= 0 {
			break
		}
		value := clip(p.Value, room)
		room -= len(value)
		attrs = append(attrs, slog.String(clip(p.Key, maxText), value))
	}
	sdk.Logger(ctx).LogAttrs(ctx, min(max(line.Level, slog.LevelDebug), slog.LevelError), text, attrs...)
	return true
}

// clip returns valid UTF-8 that keeps no more than limit bytes of text alive.
func clip(text string, limit int) string {
	if len(text) > limit {
		text = text[:limit] + "…"
	}
	return strings.ToValidUTF8(text, "?")
}
