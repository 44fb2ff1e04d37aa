package loader

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/klamm/klamm/coordination"
	"github.com/klamm/klamm/internal/wake"
	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/kernel/refusal"
	"github.com/klamm/klamm/plugins/internal/pluginreport"
	"github.com/klamm/klamm/plugins/internal/runtimes"
	"github.com/klamm/klamm/plugins/kafka/api"
	"github.com/klamm/klamm/plugins/loader/internal/store"
	"github.com/klamm/klamm/sdk"
)

// What the broker that serves a request asks of each.
const (
	// askFit has a broker load a stored module, and answer why it can't be put in force, or "".
	askFit = api.Question[candidate, string]("loader.fit")
	// askOutcome waits until a broker has acted on a revision of the catalog.
	askOutcome = api.Question[awaited, pluginreport.Outcome]("loader.outcome")
	askStatus  = api.Question[struct{}, []pluginreport.Plugin]("loader.status")
	askUsers   = api.Question[string, []pluginreport.User]("loader.users")
	askLog     = api.Question[logRequest, logReply]("loader.log")
)

// treeLag is how long a broker looks for chunks that another session has written.
const treeLag = 3 * time.Second

type candidate struct {
	Name   string       `json:"name"`
	Module store.Module `json:"module"`
}

type awaited struct {
	Name     string `json:"name"`
	Revision int64  `json:"revision"`
}

func (l *loader) serveQuestions() {
	askFit.Serve(l.link, l.fit)
	askOutcome.Serve(l.link, l.outcome)
	askStatus.Serve(l.link, func(context.Context, struct{}) ([]pluginreport.Plugin, error) { return l.status(), nil })
	askUsers.Serve(l.link, func(_ context.Context, name string) ([]pluginreport.User, error) { return l.users(name), nil })
	askLog.Serve(l.link, l.lines)
}

func (l *loader) fit(ctx context.Context, c candidate) (objection string, err error) {
	if !c.Module.Valid() {
		return "", refusal.InvalidRequest
	}
	s, err := l.host.Session()
	if err != nil {
		return "", err
	}
	err = l.tryFit(ctx, s, c)
	for began := time.Now(); errors.Is(err, coordination.ErrNoNode) && time.Since(began) < treeLag && wake.Sleep(ctx, treeLag/30); {
		err = l.tryFit(ctx, s, c)
	}
	if err == nil || ctx.Err() != nil || errors.Is(err, coordination.ErrSessionEnded) {
		return "", err
	}
	return err.Error(), nil
}

// tryFit goes on compiling when the asker gives up, since the install then goes ahead and needs the same module.
func (l *loader) tryFit(ctx context.Context, s coordination.Session, c candidate) error {
	if err := l.loading.Acquire(ctx); err != nil {
		return err
	}
	verdict := make(chan error, 1)
	go func() {
		defer l.loading.Release() // close waits for this.
		defer l.sweep()
		p, err := l.fetch(l.life, s, c.Name, c.Module)
		if err == nil {
			err = l.host.Config().CheckPlugin(p.Plugin)
		}
		verdict <- err
	}()
	select {
	case err := <-verdict:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (l *loader) outcome(ctx context.Context, a awaited) (o pluginreport.Outcome, err error) {
	err = l.applied.Until(ctx, func() bool {
		l.mu.Lock()
		defer l.mu.Unlock()
		o = pluginreport.Outcome{Broker: l.host.ID()}
		if s := l.installed[a.Name]; s != nil {
			o.Version, o.Error = s.version(), text(s.err)
		}
		return l.catalog.Revision >= a.Revision
	})
	return o, err
}

func (s *slot) version() string {
	if s.running == nil {
		return ""
	}
	return s.running.Plugin.Version
}

func (s *slot) fault() error {
	if s.err == nil && s.running.Fault != nil {
		return s.running.Fault()
	}
	return s.err
}

func text(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}

// status describes this broker's plugins, those that failed to load included.
func (l *loader) status() (all []pluginreport.Plugin) {
	inForce := map[string]kernel.PluginStatus{}
	for _, p := range l.host.Plugins() {
		inForce[p.Plugin.Name] = p
	}
	l.mu.Lock()
	fromDir, installed, damage := l.fromDir, maps.Clone(l.installed), l.damage
	l.mu.Unlock()

	add := func(name string, source pluginreport.Source, runtime string, p kernel.PluginStatus, fault error) {
		report := describe(p.Plugin)
		if fault == nil {
			fault = p.Err
		}
		report.Name, report.UsedBy = name, l.users(name)
		report.Brokers = []pluginreport.Instance{{
			Broker: l.host.ID(), Source: source, Runtime: runtime, Version: p.Plugin.Version, Healthy: fault == nil, Reason: text(fault),
			Calls: p.Calls, Failures: p.Failures, BusyMs: float64(p.Busy.Microseconds()) / 1000,
		}}
		all = append(all, report)
	}
	addSlots := func(source pluginreport.Source, slots map[string]*slot) {
		for name, s := range slots {
			var p kernel.PluginStatus
			if s.running != nil {
				p = inForce[name]
				delete(inForce, name)
			}
			add(name, source, string(s.kind), p, s.fault())
		}
	}
	addSlots(pluginreport.Dir, fromDir)
	addSlots(pluginreport.Installed, installed)
	for name, p := range inForce {
		if p.CompiledIn {
			add(name, pluginreport.Build, pluginreport.CompiledIn, p, nil)
		}
	}
	if damage != nil {
		add(store.CatalogPath, pluginreport.Installed, string(runtimes.WASM), kernel.PluginStatus{}, damage)
	}
	return all
}

func describe(p sdk.Plugin) pluginreport.Plugin {
	report := pluginreport.Plugin{Help: p.Help, Contracts: []string{}}
	for contract, filled := range map[string]bool{
		"retention": p.Retention != nil, "compaction": p.Compaction != nil, "config": p.Config != nil, "produce": p.Produce != nil,
	} {
		if filled {
			report.Contracts = append(report.Contracts, contract)
		}
	}
	slices.Sort(report.Contracts)
	for _, s := range p.Settings {
		kind := string(s.Type)
		if s.Type == sdk.String {
			kind = "string"
		}
		report.Settings = append(report.Settings, pluginreport.Setting{Key: "plugin." + p.Name + "." + s.Name, Type: kind, Default: s.Default, Help: s.Help})
	}
	return report
}

// users returns what lists a plugin, as far as this broker can tell.
func (l *loader) users(name string) (users []pluginreport.User) {
	for _, e := range l.host.Config().Current().PluginUses(name) {
		if e.Kind == sdk.BrokerEntity {
			e.Name = fmt.Sprint(l.host.ID())
		}
		users = append(users, pluginreport.User{Kind: string(e.Kind), Name: e.Name})
	}
	return users
}
