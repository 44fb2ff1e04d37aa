// Package sdktest tries a plugin on made-up facts, with no broker.
//
//	cuts := sdktest.New(t, Plugin, "days=7").Retain(sdktest.Partition("orders", sdktest.Segment{Age: 240 * time.Hour}))
//
// A call fails the test where a broker would count it as the plugin's failure. To run a plugin
// through the broker's own engine, use `klamm plugin test`.
package sdktest

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/klamm/klamm/sdk"
)

// Now is the time in the made-up facts: 2030-01-01 00:00 UTC.
const Now int64 = 1_893_456_000_000

// A Rig calls one plugin. Change its fields between calls as a test needs.
type Rig struct {
	// Now starts as the constant of that name.
	Now int64
	// Settings are the plugin's, with their defaults filled in.
	Settings sdk.Values
	// Config holds Kafka's cleanup keys, and starts with their defaults.
	Config sdk.Values
	// TotalBytes is the disk's size, and OtherBytes what lies on it beside the partitions of a call.
	// They start as 1 TiB and 0.
	TotalBytes, OtherBytes int64
	// Topic and Principal are what [Rig.Compact] and [Rig.Check] give. They start as "orders" and "User:ANONYMOUS".
	Topic, Principal string

	t      testing.TB
	plugin sdk.Plugin
	log    strings.Builder
}

// New returns a rig for p. Each setting is written "name=value", and must be one that a broker would accept.
func New(t testing.TB, p sdk.Plugin, settings ...string) *Rig {
	t.Helper()
	r := &Rig{
		Now: Now, Settings: sdk.Values{}, TotalBytes: 1 << 40, Topic: "orders", Principal: "User:ANONYMOUS", t: t, plugin: p,
		Config: sdk.Values{
			"cleanup.policy": p.Name, "retention.ms": "604800000", "retention.bytes": "-1", "delete.retention.ms": "86400000",
			"min.compaction.lag.ms": "0", "max.compaction.lag.ms": "9223372036854775807", "min.cleanable.dirty.ratio": "0.5",
		},
	}
	for _, s := range p.Settings {
		if r.Settings[s.Name] = s.Default; s.Default != "" {
			r.Set(s.Name + "=" + s.Default)
		}
	}
	r.Set(settings...)
	return r
}

// Set changes settings, as [New] takes them.
func (r *Rig) Set(settings ...string) {
	r.t.Helper()
	for _, setting := range settings {
		name, value, _ := strings.Cut(setting, "=")
		i := slices.IndexFunc(r.plugin.Settings, func(s sdk.Setting) bool { return s.Name == name })
		if i < 0 {
			r.t.Fatalf("%s declares no setting %q", r.plugin.Name, name)
		}
		if want := unmet(r.plugin.Settings[i], value); want != "" {
			r.t.Fatalf("the setting %s is %q, but must be %s", name, value, want)
		}
		r.Settings[name] = value
	}
}

// unmet returns the demand that value fails, if any.
func unmet(s sdk.Setting, value string) string {
	items := []string{value}
	switch s.Type {
	case sdk.Int:
		switch n, err := strconv.ParseInt(value, 10, 64); {
		case err != nil:
			return "a whole number"
		case s.Min != nil && n < *s.Min:
			return fmt.Sprint("at least ", *s.Min)
		case s.Max != nil && n > *s.Max:
			return fmt.Sprint("at most ", *s.Max)
		}
	case sdk.Bool:
		if !strings.EqualFold(value, "true") && !strings.EqualFold(value, "false") {
			return "true or false"
		}
	case sdk.List:
		items = sdk.Values{s.Name: value}.List(s.Name)
	case sdk.String:
	}
	if len(s.Choices) > 0 && slices.ContainsFunc(items, func(item string) bool { return !slices.Contains(s.Choices, item) }) {
		return "among " + strings.Join(s.Choices, ", ")
	}
	return ""
}

// Log returns all that the plugin has logged. The test's output has it too.
func (r *Rig) Log() string { return r.log.String() }

// call fails the test if the plugin lacks a contract, or f fails.
func (r *Rig) call(contract string, has bool, f func(context.Context) error) {
	r.t.Helper()
	if !has {
		r.t.Fatalf("%s has no %s", r.plugin.Name, contract)
	}
	logger := slog.New(slog.NewTextHandler(io.MultiWriter(&r.log, r.t.Output()), &slog.HandlerOptions{Level: slog.LevelDebug}))
	if err := f(sdk.WithLogger(r.t.Context(), logger)); err != nil {
		r.t.Fatalf("%s: %s failed: %v", r.plugin.Name, contract, err)
	}
}

func (r *Rig) topic(name string) sdk.Topic {
	return sdk.Topic{Name: name, Settings: r.Settings, Config: r.Config}
}
