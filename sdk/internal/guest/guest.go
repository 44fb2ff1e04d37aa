// Package guest is the plugin's end of the ABI, whatever carries its bytes.
package guest

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/klamm/klamm/sdk"
	"github.com/klamm/klamm/sdk/internal/wire"
)

// A Guest answers one request at a time, and uses its memory again for the next.
type Guest struct {
	Plugin *sdk.Plugin

	methods uint32
	in, out wire.Coder
	reply   []byte
	batch   sdk.Batch
	write   sdk.Write
	ranks   []int64
	fates   []sdk.Fate
}

// Answer returns the reply to a request, valid until the next call. The plugin's error or panic is a reply too.
func (g *Guest) Answer(ctx context.Context, request []byte) []byte {
	g.in.Read(request)
	g.begin(wire.Answer)
	if err := g.call(ctx); err != nil {
		g.begin(wire.Failure)
		g.out.Failure(new(err.Error()))
	}
	g.reply, _ = g.out.End()
	return g.reply
}

func (g *Guest) begin(kind wire.Kind) {
	g.out.Write(g.reply)
	wire.Int8(&g.out, &kind)
}

func (g *Guest) call(ctx context.Context) (err error) {
	defer func() {
		if p := recover(); p != nil {
			err = fmt.Errorf("panic: %v", p)
			logPanic(ctx, err)
		}
	}()
	var header wire.Header
	g.in.Header(&header)
	p, m := g.Plugin, header.Method
	if g.methods == 0 {
		g.methods = methods(p) | 1<<wire.Describe
	}
	if g.methods&(1<<m) == 0 {
		return fmt.Errorf("the plugin has no method %d", m)
	}

	switch m {
	case wire.Describe:
		g.in.Nothing()
		g.out.Manifest(manifest(p))
		return g.understood()
	case wire.Retain:
		var disk sdk.Disk
		g.in.Disk(&disk)
		cuts := make([]sdk.Cut, len(disk.Partitions))
		if err = g.understood(); err == nil {
			err = p.Retention.Decide(ctx, disk, cuts)
		}
		g.out.Cuts(cuts)
	case wire.Rank:
		g.in.Batch(&g.batch, 0)
		g.ranks = zeroed(g.ranks, len(g.batch.Records))
		if err = g.understood(); err == nil {
			err = p.Compaction.Rank(ctx, g.batch, g.ranks)
		}
		g.out.Ranks(g.ranks)
	case wire.Decide:
		g.in.Batch(&g.batch, 0)
		g.fates = zeroed(g.fates, len(g.batch.Records))
		if err = g.understood(); err == nil {
			err = p.Compaction.Decide(ctx, g.batch, g.fates)
		}
		g.out.Fates(g.fates)
	case wire.Review:
		var change sdk.Change
		var verdict sdk.Verdict
		g.in.Change(&change)
		if err = g.understood(); err == nil {
			verdict, err = p.Config.Review(ctx, change)
		}
		g.out.Verdict(&verdict)
	case wire.Apply:
		var config sdk.EntityConfig
		g.in.EntityConfig(&config)
		if err = g.understood(); err == nil {
			err = p.Config.Apply(ctx, config)
		}
		g.out.Nothing()
	case wire.Check:
		var rejection *sdk.Rejection
		g.in.Produce(&g.write, 0)
		if err = g.understood(); err == nil {
			rejection, err = p.Produce.Check(ctx, g.write)
		}
		g.out.Rejection(&rejection)
	}
	return err
}

func (g *Guest) understood() error {
	if _, err := g.in.End(); err != nil {
		return errors.New("the request is malformed: " + err.Error())
	}
	return nil
}

func zeroed[T any](buf []T, n int) []T {
	buf = slices.Grow(buf[:0], n)[:n]
	clear(buf)
	return buf
}

func methods(p *sdk.Plugin) (set uint32) {
	for method, has := range [...]bool{
		wire.Retain: p.Retention != nil && p.Retention.Decide != nil,
		wire.Rank:   p.Compaction != nil && p.Compaction.Rank != nil,
		wire.Decide: p.Compaction != nil && p.Compaction.Decide != nil,
		wire.Review: p.Config != nil && p.Config.Review != nil,
		wire.Apply:  p.Config != nil && p.Config.Apply != nil,
		wire.Check:  p.Produce != nil && p.Produce.Check != nil,
	} {
		if has {
			set |= 1 << method
		}
	}
	return set
}

func manifest(p *sdk.Plugin) *wire.Manifest {
	m := &wire.Manifest{ABI: wire.Version, Name: p.Name, Version: p.Version, Help: p.Help, Settings: p.Settings, Methods: methods(p)}
	if p.Retention != nil {
		m.GroupsSetting = p.Retention.GroupsSetting
	}
	if p.Compaction != nil {
		m.CompactionNeeds, m.OverridesHolds = p.Compaction.Needs, p.Compaction.OverridesHolds
	}
	if p.Produce != nil {
		m.ProduceNeeds = p.Produce.Needs
	}
	return m
}
