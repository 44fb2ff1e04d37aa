// Package survey looks at a broker's settings, its log folders and its ZooKeeper, and says whether Klamm can take
// Kafka's place there, or Kafka Klamm's. It writes to none of them.
package survey

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"

	"github.com/klamm/klamm/internal/configkey"
	"github.com/klamm/klamm/internal/configtype"
	"github.com/klamm/klamm/internal/human"
	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/kernel/config"
	"github.com/klamm/klamm/kernel/metadata"
)

const connectKey = "zookeeper.connect"

type survey struct {
	*Report
	static  *config.Static
	origins map[string]string
	build   []kernel.Module
	// asked is set for "klamm check", which no broker is waiting for.
	asked bool

	// usable are the settings without those that are refused, so that one fault doesn't hide the rest.
	// broker has them, and never runs. It is nil if they make no broker.
	usable map[string]string
	broker *kernel.Broker
	// remarks are the warnings about the settings that a start logs anyway.
	remarks []string

	folders []folder
	tree    *tree // nil unless ZooKeeper was read
	id      metadata.BrokerID
}

func newSurvey(static *config.Static, build []kernel.Module) *survey {
	s := &survey{Report: &Report{Seen: []string{}, Findings: []Finding{}}, static: static, origins: static.Origins(), build: build, usable: map[string]string{}}
	for name := range s.origins {
		s.usable[name] = static.Get(name)
	}
	return s
}

// Takeover reports whether Klamm can take the place of the Kafka broker that has these settings.
func Takeover(ctx context.Context, static *config.Static, build []kernel.Module) *Report {
	s := newSurvey(static, build)
	if s.asked = true; s.look(ctx) {
		s.judge(ctx, true)
	}
	if !s.onZooKeeper() && s.Count(Blocker) == 0 {
		s.block(connectKey, "it is not set, so these are not the settings of a Kafka broker on ZooKeeper",
			"give the broker's own server.properties; a KRaft cluster can't be taken over, only mirrored")
	}
	for _, remark := range s.remarks {
		s.warn("", remark, "")
	}
	return s.finish()
}

// BeforeStart is [Takeover] for a broker that is about to start. It finds the same blockers, but spares a broker that
// has nothing to do with Kafka the costly ways to look, and the warnings. It waits for the session of a Kafka that was killed.
func BeforeStart(ctx context.Context, static *config.Static, build []kernel.Module, log *slog.Logger) *Report {
	s := newSurvey(static, build)
	if !s.onZooKeeper() && !slices.ContainsFunc(s.namedDirs(), isKafkas) {
		return s.finish()
	}
	if !s.look(ctx) {
		return s.finish()
	}
	first := slices.ContainsFunc(s.folders, func(f folder) bool { return f.kafkas })
	nearKafka := first || s.tree != nil && len(s.tree.brokers.Kafka()) > 0
	s.judge(ctx, nearKafka)
	if !nearKafka {
		s.Findings = slices.DeleteFunc(s.Findings, func(f Finding) bool { return f.Level == Warning })
	}
	if s.Count(Blocker) == 0 && s.tree != nil {
		s.awaitOwnID(ctx, log)
	}
	return s.finish()
}

func (s *survey) onZooKeeper() bool { return s.static.Get(connectKey) != "" }

func (s *survey) namedDirs() []string {
	return configtype.Split(cmp.Or(s.static.Get("log.dirs"), s.static.Get("log.dir")))
}

// look gathers the facts. It returns false if there is no use in judging them.
func (s *survey) look(ctx context.Context) bool {
	s.setAsideMigration()
	if !s.makeBroker() {
		s.findFolders(s.namedDirs())
		return false
	}
	s.findFolders(s.broker.Host().LogDirs())
	if slices.ContainsFunc(s.folders, func(f folder) bool { return f.kraft }) {
		return false
	}
	s.findID()
	if s.onZooKeeper() {
		s.readTree(ctx)
	}
	return true
}

// makeBroker lets the kernel judge the settings, as a start does.
func (s *survey) makeBroker() bool {
	static := s.static
	for {
		if len(s.usable) < len(s.origins) {
			static = config.FromMap(s.usable)
		}
		var heard listener
		broker, err := kernel.NewWith(kernel.Edges{Logger: heard.logger()}, static, s.build...)
		faults, ok := errors.AsType[configkey.StaticErrors](err)
		switch {
		case err == nil:
			s.broker, s.remarks = broker, heard.take()
			return true
		case !ok:
			s.block("", err.Error(), "")
			return false
		}
		for _, f := range faults {
			s.block(s.origins[f.Name], f.Reason, fixOf(f.Name, s.usable[f.Name]))
			delete(s.usable, f.Name)
		}
	}
}

// judge runs the checks of a takeover. The thorough ones are those that matter only where Kafka has been.
func (s *survey) judge(ctx context.Context, thorough bool) {
	for _, name := range s.names() {
		s.judgeSetting(s.origins[name], name, s.static.Get(name))
	}
	s.judgeFolders()
	if s.tree != nil {
		s.judgeTree()
	}
	if !thorough {
		return
	}
	s.scanSegments(ctx)
	if s.tree != nil {
		s.judgeDefaults()
		s.judgeStoredConfig()
		s.judgePlugins()
		s.askVersions(ctx)
		s.rehearse(ctx)
	}
}

func (s *survey) names() []string { return slices.Sorted(maps.Keys(s.origins)) }

func (s *survey) isSet(names ...string) bool {
	return slices.ContainsFunc(names, func(name string) bool { return s.static.Get(name) != "" })
}

func (s *survey) seeBrokers() {
	kafkas := s.tree.brokers.Kafka()
	klamms := slices.DeleteFunc(s.tree.brokers.All(), func(id metadata.BrokerID) bool { return slices.Contains(kafkas, id) })
	who := func(ids []metadata.BrokerID) string {
		if len(ids) == 0 {
			return "no broker"
		}
		return human.Numbered("broker", ids)
	}
	s.see("Cluster %s has %s. Kafka runs %s, and Klamm %s; %d of them up.",
		s.tree.clusterID, human.Count(len(s.tree.topics), "topic"), who(kafkas), who(klamms), len(s.tree.brokers.Live))
}
