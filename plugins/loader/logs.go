package loader

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/kernel/metadata"
	"github.com/klamm/klamm/plugins/admin/web"
	"github.com/klamm/klamm/plugins/internal/pluginreport"
)

// A mark is the last line that a reader has of one broker. A restart, and a removal of the plugin, start the numbers anew.
type mark struct {
	Started int64 `json:"started"`
	Number  int64 `json:"number"`
}

// A cursor is written as broker.started.number, with commas between.
type cursor map[metadata.BrokerID]mark

func parseCursor(text string) (cursor, error) {
	c := cursor{}
	for item := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == ',' }) {
		var id metadata.BrokerID
		var m mark
		if _, err := fmt.Sscanf(item+"\n", "%d.%d.%d\n", &id, &m.Started, &m.Number); err != nil {
			return nil, web.Errorf(http.StatusBadRequest, "the parameter after must be the field next of an earlier answer")
		}
		c[id] = m
	}
	return c, nil
}

func (c cursor) String() string {
	var items []string
	for _, id := range slices.Sorted(maps.Keys(c)) {
		items = append(items, fmt.Sprintf("%d.%d.%d", id, c[id].Started, c[id].Number))
	}
	return strings.Join(items, ",")
}

type logRequest struct {
	Name  string `json:"name"`
	After cursor `json:"after"`
}

type logReply struct {
	Known bool                `json:"known"`
	Lines []pluginreport.Line `json:"lines"`
	Last  mark                `json:"last"`
}

// lines answers for this broker.
func (l *loader) lines(_ context.Context, req logRequest) (logReply, error) {
	l.mu.Lock()
	known := l.installed[req.Name] != nil
	l.mu.Unlock()
	reply := logReply{
		Known: known || slices.ContainsFunc(l.host.Plugins(), func(p kernel.PluginStatus) bool { return p.Plugin.Name == req.Name }),
		Last:  mark{Started: l.started},
	}
	lines := l.host.PluginLog(req.Name, 0)
	if len(lines) > 0 {
		reply.Last.Number = lines[len(lines)-1].Number
	}
	after := req.After[l.host.ID()]
	for _, line := range lines {
		if after.Started != l.started || after.Number > reply.Last.Number || line.Number > after.Number {
			reply.Lines = append(reply.Lines, pluginreport.Line{Broker: l.host.ID(), Time: line.Time.UTC(), Level: line.Level.String(), Text: line.Text})
		}
	}
	return reply, nil
}

// log gathers the lines of all brokers.
func (l *loader) log(c *web.Call) (pluginreport.Log, error) {
	name, log := c.Request.PathValue("name"), pluginreport.Log{Lines: []pluginreport.Line{}}
	at, err := parseCursor(c.Request.URL.Query().Get("after"))
	if err != nil {
		return log, err
	}
	ctx, cancel := context.WithTimeout(c.Context(), askTimeout)
	defer cancel()
	known := false
	for _, a := range askLog.AskAll(ctx, l.link, logRequest{name, at}) {
		if a.Err != nil {
			log.Unreached = append(log.Unreached, pluginreport.Outcome{Broker: a.Broker, Error: a.Err.Error()})
			continue
		}
		known, at[a.Broker] = known || a.Reply.Known, a.Reply.Last
		log.Lines = append(log.Lines, a.Reply.Lines...)
	}
	if !known && len(log.Unreached) == 0 {
		return log, web.Errorf(http.StatusNotFound, "no broker has a plugin %q: see `klamm plugin list`", name)
	}
	slices.SortStableFunc(log.Lines, func(a, b pluginreport.Line) int { return a.Time.Compare(b.Time) })
	log.Next = at.String()
	return log, nil
}
