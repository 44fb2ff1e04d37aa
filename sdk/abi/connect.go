package abi

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"

	"github.com/klamm/klamm/sdk"
	"github.com/klamm/klamm/sdk/internal/wire"
)

const (
	knownNeeds = sdk.NeedKey | sdk.NeedValue | sdk.NeedHeaders | sdk.NeedStanding
	// maxKept is the largest request whose memory is used again.
	maxKept = 8 << 20
)

// Connect asks for a plugin's manifest, and returns a Plugin whose functions call it over t.
func Connect(ctx context.Context, t Transport) (sdk.Plugin, error) {
	h := &host{transport: t}
	var m wire.Manifest
	err := h.call(ctx, wire.Describe, (*wire.Coder).Nothing, func(c *wire.Coder) { c.Manifest(&m) })
	if err != nil {
		return sdk.Plugin{}, fmt.Errorf("read the plugin's manifest: %w", err)
	}
	if m.ABI != Version {
		return sdk.Plugin{}, fmt.Errorf("the plugin has ABI version %d, and this Klamm has version %d: "+
			"build it again with this Klamm's SDK, which klamm plugin new writes", m.ABI, Version)
	}
	if m.Name == "" || m.Name[0] < 'a' || len(m.Name) > 64 || strings.Trim(m.Name, "abcdefghijklmnopqrstuvwxyz0123456789-") != "" {
		return sdk.Plugin{}, fmt.Errorf("the plugin's name is %.60q: give it up to 64 lower-case letters, digits and hyphens, starting with a letter", m.Name)
	}
	// A policy would take a part that it never got for an empty one, and might drop the record for that.
	if unknown := (m.CompactionNeeds | m.ProduceNeeds) &^ knownNeeds; unknown != 0 {
		return sdk.Plugin{}, fmt.Errorf("plugin %s needs parts of a record (%#x) that this Klamm can't give: upgrade Klamm", m.Name, unknown)
	}
	p := h.plugin(&m)
	if p.Retention == nil && p.Compaction == nil && p.Config == nil && p.Produce == nil {
		return sdk.Plugin{}, fmt.Errorf("plugin %s fills no contract that this Klamm knows: give it a retention or compaction policy, a config handler or a produce check", m.Name)
	}
	return p, nil
}

type host struct {
	transport Transport
	calls     sync.Pool
}

func (h *host) plugin(m *wire.Manifest) sdk.Plugin {
	p := sdk.Plugin{Name: m.Name, Version: m.Version, Help: m.Help, Settings: m.Settings}
	if m.Has(wire.Retain) {
		p.Retention = &sdk.Retention{GroupsSetting: m.GroupsSetting, Decide: func(ctx context.Context, disk sdk.Disk, cuts []sdk.Cut) error {
			return h.call(ctx, wire.Retain, func(c *wire.Coder) { c.Disk(&disk) }, func(c *wire.Coder) { c.Cuts(cuts) })
		}}
	}

	if m.Has(wire.Rank) || m.Has(wire.Decide) {
		p.Compaction = &sdk.Compaction{Needs: m.CompactionNeeds, OverridesHolds: m.OverridesHolds}
	}
	if m.Has(wire.Rank) {
		p.Compaction.Rank = func(ctx context.Context, b sdk.Batch, ranks []int64) error {
			return h.call(ctx, wire.Rank, func(c *wire.Coder) { c.Batch(&b, m.CompactionNeeds) }, func(c *wire.Coder) { c.Ranks(ranks) })
		}
	}
	if m.Has(wire.Decide) {
		p.Compaction.Decide = func(ctx context.Context, b sdk.Batch, fates []sdk.Fate) error {
			return h.call(ctx, wire.Decide, func(c *wire.Coder) { c.Batch(&b, m.CompactionNeeds) }, func(c *wire.Coder) { c.Fates(fates) })
		}
	}

	if m.Has(wire.Review) || m.Has(wire.Apply) {
		p.Config = &sdk.ConfigHandler{}
	}
	if m.Has(wire.Review) {
		p.Config.Review = func(ctx context.Context, change sdk.Change) (v sdk.Verdict, err error) {
			if err := h.call(ctx, wire.Review, func(c *wire.Coder) { c.Change(&change) }, func(c *wire.Coder) { c.Verdict(&v) }); err != nil {
				return sdk.Verdict{}, err
			}
			return v, nil
		}
	}
	if m.Has(wire.Apply) {
		p.Config.Apply = func(ctx context.Context, config sdk.EntityConfig) error {
			return h.call(ctx, wire.Apply, func(c *wire.Coder) { c.EntityConfig(&config) }, (*wire.Coder).Nothing)
		}
	}

	if m.Has(wire.Check) {
		p.Produce = &sdk.ProduceCheck{Needs: m.ProduceNeeds, Check: func(ctx context.Context, w sdk.Write) (r *sdk.Rejection, err error) {
			if err := h.call(ctx, wire.Check, func(c *wire.Coder) { c.Produce(&w, m.ProduceNeeds) }, func(c *wire.Coder) { c.Rejection(&r) }); err != nil {
				return nil, err
			}
			return r, nil
		}}
	}
	return p
}

// A call is the memory of one exchange.
type call struct {
	coder   wire.Coder
	request []byte
}

func (h *host) call(ctx context.Context, method wire.Method, request, answer func(*wire.Coder)) error {
	c, ok := h.calls.Get().(*call)
	if !ok {
		c = &call{}
	}
	c.coder.Write(c.request)
	c.coder.Header(&wire.Header{Method: method, Level: lowestLevel(ctx)})
	request(&c.coder)
	c.request, _ = c.coder.End()
	if len(c.request) > MaxMessage {
		return fmt.Errorf("the request has %d bytes, and a plugin can be sent %d", len(c.request), MaxMessage)
	}
	err := h.transport(ctx, c.request, func(reply []byte) error { return read(&c.coder, method, reply, answer) })
	if err == nil && cap(c.request) <= maxKept {
		h.calls.Put(c)
	}
	return err
}

func lowestLevel(ctx context.Context) slog.Level {
	level, logger := slog.LevelDebug, sdk.Logger(ctx)
	for level < slog.LevelError && !logger.Enabled(ctx, level) {
		level += slog.LevelInfo - slog.LevelDebug
	}
	return level
}

func read(c *wire.Coder, method wire.Method, reply []byte, answer func(*wire.Coder)) error {
	limit := maxProse
	if method == wire.Retain || method == wire.Rank || method == wire.Decide {
		limit = MaxMessage
	}
	if len(reply) == 0 || len(reply) > limit {
		return fmt.Errorf("%w: it has %d bytes, and must have 1 to %d", ErrMalformed, len(reply), limit)
	}
	var failure string
	c.Read(reply[1:])
	kind := wire.Kind(reply[0])
	switch kind {
	case wire.Answer:
		answer(c)
	case wire.Failure:
		c.Failure(&failure)
	}
	switch rest, err := c.End(); {
	case kind != wire.Answer && kind != wire.Failure:
		return fmt.Errorf("%w: it starts with the byte %#02x", ErrMalformed, reply[0])
	case err != nil:
		return fmt.Errorf("%w: %w", ErrMalformed, err)
	case len(rest) > 0:
		return fmt.Errorf("%w: %d bytes follow its end", ErrMalformed, len(rest))
	case kind == wire.Failure:
		return errors.New(clip(failure, maxText))
	}
	return nil
}
