package survey

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"strconv"

	"github.com/klamm/klamm/coordination"
	"github.com/klamm/klamm/internal/confignode"
	"github.com/klamm/klamm/internal/human"
	"github.com/klamm/klamm/internal/zktree"
	"github.com/klamm/klamm/internal/znode"
	"github.com/klamm/klamm/kernel/metadata"
	"github.com/klamm/klamm/plugins/takeover/internal/roster"
	"github.com/klamm/klamm/sdk"
)

// Nodes of Kafka's that Klamm has no other use for.
const (
	migrationNode    = "/migration"
	featureNode      = "/feature"
	reassignmentNode = "/admin/reassign_partitions"
	tokensNode       = "/delegation_token/tokens"
	pluginsNode      = "/klamm/plugins/catalog"
)

// A tree is what was read of ZooKeeper.
type tree struct {
	clusterID string
	// nodes holds single nodes by path, among them one ACL's if there is any.
	nodes   map[string]coordination.Node
	acl     string
	brokers *roster.Roster
	topics  map[string]coordination.Node
	configs []storedConfig
	tokens  int
}

type storedConfig struct {
	entity sdk.Entity
	values map[string]string
	node   coordination.Node
}

func (s *survey) withSession(ctx context.Context, f func(coordination.Session) error) error {
	return s.broker.WithBackend(zktree.Looking(ctx), func(backend coordination.Backend) error {
		session, err := backend.Connect(ctx)
		if err != nil {
			return err
		}
		return errors.Join(f(session), session.Close())
	})
}

func (s *survey) readTree(ctx context.Context) {
	t := new(tree)
	if err := s.withSession(ctx, func(session coordination.Session) error { return t.read(ctx, session, s.id) }); err != nil {
		s.block(s.origins[connectKey], err.Error(), "check zookeeper.connect, and that this process has the broker's login to ZooKeeper")
		return
	}
	if s.tree = t; t.clusterID != "" {
		s.seeBrokers()
	}
}

func (t *tree) read(ctx context.Context, s coordination.Session, self metadata.BrokerID) (err error) {
	if t.acl, err = anyACL(ctx, s); err != nil {
		return err
	}
	paths := []string{znode.ClusterID, znode.Controller, migrationNode, featureNode, reassignmentNode, pluginsNode, cmp.Or(t.acl, znode.ClusterID)}
	if t.nodes, err = coordination.GetAll(ctx, s, paths); err != nil {
		return err
	}
	t.clusterID, _ = znode.DecodeClusterID(t.nodes[znode.ClusterID].Data) // The kernel refuses one that is unreadable.
	if t.brokers, err = roster.Read(ctx, s); err != nil {
		return err
	}
	if t.topics, err = roster.Children(ctx, s, znode.Topics); err != nil {
		return err
	}
	for _, node := range t.topics {
		_, partitions, _ := znode.DecodeTopic(node.Data)
		for _, p := range partitions {
			t.brokers.AddHolders(p.Replicas)
		}
	}
	tokens, err := roster.Names(ctx, s, tokensNode)
	if t.tokens = len(tokens); err != nil {
		return err
	}
	return t.readConfigs(ctx, s, self)
}

func (t *tree) readConfigs(ctx context.Context, s coordination.Session, self metadata.BrokerID) error {
	entities, err := confignode.List(ctx, s)
	if err != nil {
		return err
	}
	entities = append(entities, sdk.Entity{Kind: sdk.BrokerEntity}, brokerEntity(self))
	nodes, err := confignode.Read(ctx, s, entities)
	for _, e := range entities {
		values, _ := confignode.Decode(nodes[e].Data) // A broker runs without a node that is unreadable, and says so.
		t.configs = append(t.configs, storedConfig{e, values, nodes[e]})
	}
	return err
}

func brokerEntity(id metadata.BrokerID) sdk.Entity {
	return sdk.Entity{Kind: sdk.BrokerEntity, Name: strconv.Itoa(int(id))}
}

// anyACL returns the path of one resource's ACLs, or "".
func anyACL(ctx context.Context, s coordination.Session) (string, error) {
	for _, root := range znode.ACLRoots() {
		kinds, err := roster.Names(ctx, s, root)
		if err != nil {
			return "", err
		}
		for _, kind := range kinds {
			if names, err := roster.Names(ctx, s, root+"/"+kind); err != nil {
				return "", err
			} else if len(names) > 0 {
				return root + "/" + kind + "/" + names[0], nil
			}
		}
	}
	return "", nil
}

// brokerConfig returns the dynamic config of the surveyed broker, with the defaults for all.
func (t *tree) brokerConfig() map[string]string {
	merged := map[string]string{}
	for _, stored := range t.configs {
		if stored.entity.Kind == sdk.BrokerEntity {
			maps.Copy(merged, stored.values)
		}
	}
	return merged
}

func (s *survey) judgeTree() {
	t := s.tree
	var controller struct{ KRaftControllerEpoch int }
	_ = json.Unmarshal(t.nodes[znode.Controller].Data, &controller)
	if _, found := t.nodes[migrationNode]; found {
		s.block(migrationNode, migrating, endMigration)
	} else if controller.KRaftControllerEpoch > 0 {
		s.block(znode.Controller, migrating, endMigration)
	}
	var feature struct{ Status *int }
	if _ = json.Unmarshal(t.nodes[featureNode].Data, &feature); feature.Status != nil && *feature.Status == 0 {
		s.block(featureNode, "the cluster's last controller had an inter-broker protocol older than 2.7", upgrade)
	}
	if t.tokens > 0 {
		s.block(tokensNode, "the cluster has "+human.Count(t.tokens, "delegation token")+", and Klamm takes none",
			"give their holders SCRAM users, and expire the tokens with kafka-delegation-tokens.sh")
	}
	if _, found := t.nodes[reassignmentNode]; found {
		s.block(reassignmentNode, "an old tool has asked for a reassignment by this node, which Klamm's controller doesn't read",
			"wait until Kafka has finished and removed it, or delete it")
	}
	for _, stored := range t.configs {
		for _, name := range slices.Sorted(maps.Keys(stored.values)) {
			s.judgeSetting(stored.entity.String(), name, stored.values[name])
		}
	}
}
