package site

import (
	"fmt"
	"net/http"
	"net/url"
	"slices"

	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/plugins/admin/web"
	"github.com/klamm/klamm/plugins/internal/pluginreport"
	"github.com/klamm/klamm/plugins/kafka/api"
)

const pluginsRoute = "GET " + pluginreport.Path

func (s *site) addPlugins() {
	need := api.Cluster(kernel.DescribeConfigs)
	addHTMLPage(s, place{"/plugins", need}, page[pluginsView]{look{"plugins", "Plugins", "plugins"}, loadPlugins})
	addHTMLPage(s, place{"/plugins/{plugin}", need}, page[pluginView]{look{"plugin", "Plugin", "plugins"}, loadPlugin})
}

// A pluginRow adds up a plugin's instances.
type pluginRow struct {
	pluginreport.Plugin
	instance
	// Unhealthy are the brokers on which it is.
	Unhealthy []int32
	Instances []instance
}

type instance struct{ pluginreport.Instance }

// BusySeconds is the time spent in all calls, and MeanSeconds that in one.
func (i instance) BusySeconds() float64 { return i.BusyMs / 1000 }
func (i instance) MeanSeconds() float64 { return i.BusySeconds() / float64(max(i.Calls, 1)) }

// Link escapes the name, which is a file's if that failed to load.
func (p pluginRow) Link() string { return "/plugins/" + url.PathEscape(p.Name) }

func newPluginRow(p pluginreport.Plugin) pluginRow {
	row := pluginRow{Plugin: p}
	for i, on := range p.Brokers {
		if i == 0 {
			row.Source, row.Runtime, row.Version = on.Source, on.Runtime, on.Version
		}
		if !on.Healthy {
			row.Unhealthy, row.Reason = append(row.Unhealthy, int32(on.Broker)), on.Reason
		}
		row.Calls, row.Failures, row.BusyMs = row.Calls+on.Calls, row.Failures+on.Failures, row.BusyMs+on.BusyMs
		row.Instances = append(row.Instances, instance{on})
	}
	return row
}

var pluginColumns = columns[pluginRow]{
	text:  func(p pluginRow) string { return fmt.Sprint(p.Name, " ", p.Runtime, p.Contracts) },
	usual: "health",
	sorts: map[string]func(a, b pluginRow) int{
		"name":     by(func(p pluginRow) string { return p.Name }),
		"health":   by(func(p pluginRow) int { return -len(p.Unhealthy) }),
		"users":    by(func(p pluginRow) int { return len(p.UsedBy) }),
		"calls":    by(func(p pluginRow) int64 { return p.Calls }),
		"failures": by(func(p pluginRow) int64 { return p.Failures }),
		"mean":     by(pluginRow.MeanSeconds),
	},
}

type pluginsView struct {
	listing[pluginRow]
	Warnings []string
}

func (r *request) plugins() (rows []pluginRow, warnings []string, err error) {
	if !r.site.router.Has(pluginsRoute) {
		return nil, nil, web.Errorf(http.StatusNotFound, "this build lacks the module loader, which reports on plugins")
	}
	var list pluginreport.List
	err = r.Do(http.MethodGet, pluginreport.Path, nil, &list)
	for _, p := range list.Plugins {
		rows = append(rows, newPluginRow(p))
	}
	for _, missing := range list.Unreached {
		warnings = append(warnings, fmt.Sprintf("Plugins of broker %d are missing: %s", missing.Broker, missing.Error))
	}
	return rows, warnings, err
}

func loadPlugins(r *request) (pluginsView, error) {
	rows, warnings, err := r.plugins()
	if err != nil {
		return pluginsView{}, err
	}
	v := pluginsView{pluginColumns.list(r, rows), warnings}
	return v, r.form.err
}

type pluginView struct {
	pluginRow
	Log      listing[pluginreport.Line]
	Warnings []string
}

var lineColumns = columns[pluginreport.Line]{
	text:  func(l pluginreport.Line) string { return l.Level + " " + l.Text },
	usual: "-time",
	sorts: map[string]func(a, b pluginreport.Line) int{
		"time":   func(a, b pluginreport.Line) int { return a.Time.Compare(b.Time) },
		"broker": by(func(l pluginreport.Line) int32 { return int32(l.Broker) }),
	},
}

func loadPlugin(r *request) (pluginView, error) {
	rows, warnings, err := r.plugins()
	if err != nil {
		return pluginView{}, err
	}
	name := r.Request.PathValue("plugin")
	i := slices.IndexFunc(rows, func(p pluginRow) bool { return p.Name == name })
	if i < 0 {
		return pluginView{}, web.Errorf(http.StatusNotFound, "no broker has a plugin %.100q", name)
	}
	var log pluginreport.Log
	if err := r.Do(http.MethodGet, pluginreport.Path+"/"+url.PathEscape(name)+"/logs", nil, &log); err != nil {
		warnings = append(warnings, "The log is missing: "+err.Error())
	}
	v := pluginView{rows[i], lineColumns.list(r, log.Lines), warnings}
	return v, r.form.err
}
