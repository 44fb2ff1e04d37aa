package config

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/klamm/klamm/coordination"
	"github.com/klamm/klamm/internal/configdriver"
	"github.com/klamm/klamm/internal/configkey"
	"github.com/klamm/klamm/internal/sealed"
	"github.com/klamm/klamm/internal/wake"
	"github.com/klamm/klamm/sdk"
)

var (
	logLevel = String("log.level", "INFO", "The least severe message that is logged: DEBUG, INFO, WARN or ERROR.",
		ClusterWide(), Check(func(text string) error { _, err := parseLevel(text); return err }))
	handlerNames = List("config.handlers", nil,
		"The plugins that review changes to config and topics, and are told of them, in order.", ClusterWide())
	encoderSecret = Password("password.encoder.secret", "",
		"Encrypts the passwords in dynamic config. Without it, none can be set there.")
	oldEncoderSecret = Password("password.encoder.old.secret", "",
		"The previous password.encoder.secret. What it encrypted is encrypted anew when the broker starts.")
)

// Options are what a [Live] needs besides the static settings.
type Options struct {
	// Keys are all the keys of the build. A key may be listed more than once.
	Keys []Declared
	// Plugins are in force from the start.
	Plugins []sdk.Plugin
	// Logger defaults to slog.Default, and Now to time.Now.
	Logger *slog.Logger
	Now    func() time.Time
}

// Live is the config of a running broker. It is safe for concurrent use.
type Live struct {
	current     atomic.Pointer[Snapshot]
	attachment  atomic.Pointer[attachment]
	log         *slog.Logger
	now         func() time.Time
	static      *Static
	builtIn     atomic.Pointer[[]*handler]
	undelivered wake.Bell
	vets        []func(Change, *Values) error

	// mu is held from reading a node until its config is in force, so that an older read never
	// replaces a newer one.
	mu    sync.Mutex
	nodes map[sdk.Entity]coordination.Node // those in force; the zero Node for a broker that has none
}

// An attachment is one session's worth of following the tree.
type attachment struct {
	session coordination.Session
	broker  sdk.Entity
	// handled is the number of the last notification that is in force, or -1. Follow owns it.
	handled int64
}

// NewLive validates the static settings, and logs warnings about them. Until the broker joins its cluster,
// they are all that is in force.
func NewLive(static *Static, opts Options) (*Live, error) {
	var defs []*configkey.Definition
	for _, key := range append([]Declared{logLevel, handlerNames, encoderSecret, oldEncoderSecret}, opts.Keys...) {
		defs = append(defs, key.definition())
	}
	c, err := configkey.NewCatalog(defs)
	if err != nil {
		return nil, err
	}
	warnings, err := c.CheckStatic(&static.sources)
	if err != nil {
		return nil, err
	}
	l := &Live{now: opts.Now, static: static, undelivered: wake.NewBell(), nodes: map[sdk.Entity]coordination.Node{}}
	if l.now == nil {
		l.now = time.Now
	}
	l.log = slog.New(leveled{cmp.Or(opts.Logger, slog.Default()).Handler(), l})
	l.builtIn.Store(new([]*handler))
	l.current.Store(newSnapshot(c, static))
	for _, p := range opts.Plugins {
		if err := (driver{l}).SetPlugin(p.Name, &p); err != nil {
			return nil, err
		}
	}
	for _, warning := range warnings {
		l.log.Warn(warning)
	}
	return l, nil
}

// ForKernel returns the methods that no module may call.
func (l *Live) ForKernel(sealed.Mark) configdriver.Driver { return driver{l} }

type driver struct{ *Live }

// Current returns the config in force, at the cost of one atomic load.
func (l *Live) Current() *Snapshot { return l.current.Load() }

// Static returns the settings that the node started with, for a module that must read a key of another.
func (l *Live) Static() *Static { return l.static }

// Logger returns Options.Logger under the rule of the key log.level, for the whole broker to use.
// While the key is not set, the logger keeps its own level.
func (l *Live) Logger() *slog.Logger { return l.log }

type leveled struct {
	slog.Handler
	live *Live
}

func (h leveled) Enabled(ctx context.Context, level slog.Level) bool {
	name, set := h.live.Current().Broker().lookup(logLevel.def)
	if !set {
		return h.Handler.Enabled(ctx, level)
	}
	least, _ := parseLevel(name.(string))
	return level >= least
}

func (h leveled) WithAttrs(attrs []slog.Attr) slog.Handler {
	return leveled{h.Handler.WithAttrs(attrs), h.live}
}

func (h leveled) WithGroup(name string) slog.Handler {
	return leveled{h.Handler.WithGroup(name), h.live}
}

// parseLevel also takes log4j's TRACE and FATAL, which Kafka's operators are used to.
func parseLevel(name string) (slog.Level, error) {
	switch strings.ToUpper(name) {
	case "DEBUG", "TRACE":
		return slog.LevelDebug, nil
	case "INFO":
		return slog.LevelInfo, nil
	case "WARN":
		return slog.LevelWarn, nil
	case "ERROR", "FATAL":
		return slog.LevelError, nil
	}
	return 0, errors.New("the level must be one of DEBUG, INFO, WARN, ERROR")
}
