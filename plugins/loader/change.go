package loader

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/klamm/klamm/coordination"
	"github.com/klamm/klamm/plugins/admin/web"
	"github.com/klamm/klamm/plugins/internal/pluginreport"
	"github.com/klamm/klamm/plugins/internal/runtimes"
	"github.com/klamm/klamm/plugins/loader/internal/store"
	"github.com/klamm/klamm/sdk"
)

const (
	// A broker has fitTimeout to load and check a module, and outcomeTimeout to act on a change.
	fitTimeout     = 25 * time.Second
	outcomeTimeout = 45 * time.Second
	// maxNamedUsers is how many users a refusal names.
	maxNamedUsers = 20
)

// An edit changes what the catalog has under one name.
type edit struct {
	name  string
	apply func(store.Catalog) error
}

// change takes this broker's turn, stores the edit that plan returns, and waits for the live brokers to act on it.
func (l *loader) change(c *web.Call, plan func(*web.Call, coordination.Session) (edit, error)) (pluginreport.Change, error) {
	change, revision, err := l.commit(c, plan)
	if err != nil {
		return change, err
	}
	l.host.Logger().Info("changed an installed plugin", "plugin", change.Name, "from", change.Previous, "to", change.Version, "principal", c.Principal)
	c.Note(fmt.Sprintf("%s from %q to %q", change.Name, change.Previous, change.Version))

	ctx, cancel := context.WithTimeout(c.Context(), outcomeTimeout)
	defer cancel()
	for _, a := range askOutcome.AskAll(ctx, l.link, awaited{change.Name, revision}) {
		if a.Err != nil {
			a.Reply = pluginreport.Outcome{Broker: a.Broker, Error: a.Err.Error()}
		}
		change.Brokers = append(change.Brokers, a.Reply)
	}
	return change, nil
}

func (l *loader) commit(c *web.Call, plan func(*web.Call, coordination.Session) (edit, error)) (change pluginreport.Change, revision int64, err error) {
	if err := l.changing.Acquire(c.Context()); err != nil {
		return change, 0, fmt.Errorf("wait for another change of a plugin: %w", err)
	}
	defer l.changing.Release()
	s, err := l.host.Session()
	if err != nil {
		return change, 0, err
	}
	defer l.collect(context.WithoutCancel(c.Context()), s)
	e, err := plan(c, s)
	if err != nil {
		return change, 0, err
	}
	catalog, err := store.Update(c.Context(), s, e.name, func(catalog store.Catalog) error {
		change.Previous = catalog.InForce(e.name).Version
		return e.apply(catalog)
	})
	switch {
	case errors.Is(err, store.ErrFull):
		err = web.Errorf(http.StatusConflict, "%w", err)
	case errors.Is(err, coordination.ErrNoNode):
		err = web.Errorf(http.StatusConflict, "the cluster no longer has all of that version of %s: install its file again", e.name)
	case errors.Is(err, coordination.ErrUnknownOutcome):
		err = web.Errorf(http.StatusServiceUnavailable, "%w; `klamm plugin list` shows whether the change was made", err)
	}
	change.Name, change.Version = e.name, catalog.InForce(e.name).Version
	return change, catalog.Revision, err
}

// planInstall reads the body only now, so a broker holds one upload at a time.
func (l *loader) planInstall(c *web.Call, s coordination.Session) (edit, error) {
	code, err := io.ReadAll(c.Request.Body)
	if err != nil {
		return edit{}, fmt.Errorf("read the module: %w", err)
	}
	p, err := l.inspect(c.Context(), code)
	if err != nil {
		return edit{}, err
	}
	c.Note(p.Name + " " + p.Version)
	v := store.Version{Module: store.Identify(code), Version: p.Version, InstalledAt: l.host.Now().UTC().Truncate(time.Second), InstalledBy: c.Principal}
	if v.StoredBytes, err = store.Put(c.Context(), s, code); err != nil {
		return edit{}, web.Errorf(http.StatusServiceUnavailable, "store the module in the cluster: %w", err)
	}
	return edit{p.Name, func(catalog store.Catalog) error { return catalog.Install(p.Name, v) }}, l.vet(c.Context(), p.Name, v)
}

// inspect finds what is wrong with a module before any of it is stored.
func (l *loader) inspect(ctx context.Context, code []byte) (sdk.Plugin, error) {
	if err := l.loading.Acquire(ctx); err != nil {
		return sdk.Plugin{}, err
	}
	defer l.loading.Release()
	defer l.sweep()
	p, err := l.shelf.put(ctx, code)
	if err != nil {
		return sdk.Plugin{}, web.Errorf(http.StatusBadRequest, "%w", err)
	}
	if err = l.checkName(p.Plugin.Name); err == nil {
		err = l.host.Config().CheckPlugin(p.Plugin)
	}
	if err != nil {
		return sdk.Plugin{}, web.Errorf(http.StatusConflict, "%w", err)
	}
	return p.Plugin, nil
}

// vet lets any live broker object, since each has its own build, folder and config. One that doesn't answer can't hold up a fix.
func (l *loader) vet(ctx context.Context, name string, v store.Version) error {
	ctx, cancel := context.WithTimeout(ctx, fitTimeout)
	defer cancel()
	for _, a := range askFit.AskAll(ctx, l.link, candidate{name, v.Module}) {
		if a.Reply != "" {
			return web.Errorf(http.StatusConflict, "broker %d can't run %s %s: %s", a.Broker, name, v.Version, a.Reply)
		}
	}
	return nil
}

func (l *loader) planRollback(c *web.Call, s coordination.Session) (edit, error) {
	name := c.Request.PathValue("name")
	seen, err := l.versionsOf(c.Context(), s, name)
	if err != nil {
		return edit{}, err
	}
	if len(seen) < 2 {
		return edit{}, web.Errorf(http.StatusConflict, "the cluster has no version of %s from before %s: install one, or remove the plugin", name, seen[0].Version)
	}
	return edit{name, func(catalog store.Catalog) error {
		versions := catalog.Plugins[name]
		if !slices.EqualFunc(versions, seen, func(a, b store.Version) bool { return a.Module == b.Module }) {
			return web.Errorf(http.StatusConflict, "%s was changed meanwhile: look at `klamm plugin list %[1]s`, and try again", name)
		}
		catalog.Plugins[name] = versions[1:]
		return nil
	}}, l.vet(c.Context(), name, seen[1])
}

func (l *loader) planRemoval(c *web.Call, s coordination.Session) (edit, error) {
	name := c.Request.PathValue("name")
	if _, err := l.versionsOf(c.Context(), s, name); err != nil {
		return edit{}, err
	}
	removal := edit{name, func(catalog store.Catalog) error { delete(catalog.Plugins, name); return nil }}
	if l.checkName(name) != nil {
		return removal, nil // Its users are those of the plugin that hides it.
	}
	ctx, cancel := context.WithTimeout(c.Context(), askTimeout)
	defer cancel()
	users := l.users(name)
	for _, a := range askUsers.AskAll(ctx, l.link, name) {
		users = append(users, a.Reply...)
	}
	if len(users) > 0 {
		return edit{}, web.Errorf(http.StatusConflict,
			"%s is in use by %s: take it out of their cleanup.policy, produce.checks or config.handlers first", name, nameUsers(c, users))
	}
	return removal, nil
}

func nameUsers(c *web.Call, users []pluginreport.User) string {
	users = distinct(users)
	shown := visible(c, users)
	var names []string
	for _, u := range shown[:min(len(shown), maxNamedUsers)] {
		names = append(names, u.String())
	}
	if others := len(users) - len(names); others > 0 {
		names = append(names, fmt.Sprintf("%d not named here", others))
	}
	return strings.Join(names, ", ")
}

// versionsOf fails unless the plugin is installed.
func (l *loader) versionsOf(ctx context.Context, s coordination.Session, name string) ([]store.Version, error) {
	catalog, err := store.Read(ctx, s)
	switch {
	case err != nil || catalog.Plugins[name] != nil:
		return catalog.Plugins[name], err
	case l.checkName(name) != nil:
		return nil, web.Errorf(http.StatusConflict, "%s was not installed, but is part of the build or a file in %s: change that, and restart the broker", name, runtimes.Dir.Name())
	default:
		return nil, web.Errorf(http.StatusNotFound, "no plugin %q is installed: see `klamm plugin list`", name)
	}
}
