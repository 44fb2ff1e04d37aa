package survey

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/klamm/klamm/internal/configkey"
	"github.com/klamm/klamm/internal/kafkakeys"
	"github.com/klamm/klamm/internal/znode"
	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/kernel/config"
	"github.com/klamm/klamm/plugins/takeover/internal/kafka39"
	"github.com/klamm/klamm/sdk"
)

// Return reports what would stop Kafka 3.9 from taking the place of the Klamm broker that has these settings.
func Return(ctx context.Context, static *config.Static, build []kernel.Module) *Report {
	s := newSurvey(static, build)
	if !s.onZooKeeper() {
		s.block(connectKey, "it is not set, and Kafka can read the cluster's metadata only in ZooKeeper", "move it there with `klamm cluster metadata migrate`")
	}
	if s.look(ctx) {
		s.judgeFileForKafka()
		s.judgeFoldersForKafka()
	}
	if s.tree != nil {
		s.judgeTreeForKafka()
	}
	return s.finish()
}

func (s *survey) judgeFileForKafka() {
	var ignored []string
	for _, name := range s.names() {
		where, value := s.origins[name], s.static.Get(name)
		switch gap := kafka39.JudgePlugins(name, value); {
		case gap != nil:
			s.block(where, name+": "+gap.Reason, "remove it from every broker's settings, and restart them")
		case name == "authorizer.class.name" && strings.HasSuffix(value, ".StandardAuthorizer"), strings.HasSuffix(value, ".SimpleAclAuthorizer"):
			s.block(where, "Kafka 3.9 has no such authorizer on ZooKeeper", "set it to kafka.security.authorizer.AclAuthorizer, which means the same to Klamm")
		case strings.HasPrefix(name, "zookeeper.digest."), name == "zookeeper.jaas.file":
			s.block(where, "Kafka can't log in to ZooKeeper by this setting", "name a JAAS file with a Client section in KAFKA_OPTS, for a user that ZooKeeper's ACLs allow")
		case !kafkakeys.IsBroker(name) && !strings.HasPrefix(name, configkey.ListenerPrefix):
			ignored = append(ignored, configkey.Shown(name))
		case strings.HasPrefix(where, "environment variable KLAMM_"):
			s.warn(where, "Kafka doesn't read this variable", "put the setting in the file")
		}
	}
	if len(ignored) > 0 {
		s.warn("", "Kafka ignores these settings: "+strings.Join(ignored, ", "), "nothing, unless you rely on them")
	}
	if !s.isSet("log.dirs", "log.dir") {
		s.block("log.dirs", "it is not set, so Kafka would start empty in "+kafkasLogDir, "set it to the full path of klamm-data")
	}
	if !s.isSet("listeners") {
		s.warn("listeners", "it is not set, so Kafka will listen on port 9092 of every interface, whatever is advertised", "set it")
	}
}

func (s *survey) judgeFoldersForKafka() {
	for _, f := range s.folders {
		for _, name := range f.children {
			if !partitionFolder.MatchString(name) && !retiredFolder.MatchString(name) && name != "remote-log-index-cache" {
				s.block(filepath.Join(f.path, name), "Kafka doesn't start with a folder in log.dirs that is no partition's", "move it out")
			}
		}
	}
}

func (s *survey) judgeTreeForKafka() {
	t := s.tree
	if node, found := t.nodes[znode.ClusterID]; !found {
		s.block(s.origins[connectKey], "there is no cluster in this ZooKeeper", "check its address and chroot")
	} else if _, err := znode.DecodeClusterID(node.Data); err != nil {
		s.block(znode.ClusterID, err.Error(), "")
	}
	for _, f := range s.folders {
		if id := strings.TrimSpace(f.identity["cluster.id"]); id != "" && t.clusterID != "" && id != t.clusterID {
			s.block(f.path, "the logs belong to another cluster, "+id, "check log.dirs and zookeeper.connect")
		}
	}
	for _, stored := range t.configs {
		for _, name := range slices.Sorted(maps.Keys(stored.values)) {
			gap := kafka39.Judge(stored.entity, name, stored.values[name])
			if gap == nil {
				continue
			}
			level := Warning
			if gap.Plugin {
				level = Blocker
			}
			s.add(level, stored.entity.String(), configkey.Shown(name)+": "+gap.Reason, removal(stored.entity, name))
		}
	}
	var catalog struct{ Plugins map[string]json.RawMessage }
	_ = json.Unmarshal(t.nodes[pluginsNode].Data, &catalog)
	for _, name := range slices.Sorted(maps.Keys(catalog.Plugins)) {
		s.warn("plugin "+name, "it is installed, and stays in ZooKeeper, where Kafka ignores it", "to free the space, run `klamm plugin remove`")
	}
}

// removal returns the command that takes a key off an entity.
func removal(e sdk.Entity, name string) string {
	target := "--broker-defaults"
	if e.Kind == sdk.TopicEntity {
		target = "--topic NAME"
	} else if e.Name != "" {
		target = "--broker " + e.Name
	}
	if name == "cleanup.policy" {
		return "choose delete or compact, after a look at what they would remove: klamm configs " + target + " --alter --add-config cleanup.policy=delete,cleanup.policy.drop=POLICY"
	}
	return fmt.Sprintf("klamm configs %s --alter --delete-config %s", target, configkey.Shown(name))
}
