package znode

import (
	"encoding/json"
	"errors"
	"fmt"
)

// A Seal takes the place of the id in ClusterID, so that no broker, not even Kafka's, starts on the tree.
// It is the error of [DecodeClusterID].
type Seal struct { //nolint:errname // It is a node's content first.
	Cluster string `json:"cluster"`
	// Moved is set on a tree that the cluster has left. Otherwise the tree is being imported.
	Moved bool `json:"moved,omitempty"`
	// Migration is the same on the two trees of a migration, so that the source can complete no other target.
	Migration string `json:"migration,omitempty"`
}

func (s *Seal) Error() string {
	if s.Moved {
		return "cluster " + s.Cluster + " has moved to another coordination store: start the broker with the settings that were given to `klamm cluster metadata migrate --to`"
	}
	return "the import of cluster " + s.Cluster + " into this coordination store has not finished: wait for it, or run it again"
}

// Encode returns the content of ClusterID.
func (s *Seal) Encode() []byte { return encode(object{"version": "1", "klamm_seal": s}) }

// EncodeClusterID returns the content of ClusterID.
func EncodeClusterID(id string) []byte { return encode(object{"version": "1", "id": id}) }

// DecodeClusterID reads the content of ClusterID.
func DecodeClusterID(data []byte) (string, error) {
	var node struct {
		ID   string `json:"id"`
		Seal *Seal  `json:"klamm_seal"`
	}
	switch err := json.Unmarshal(data, &node); {
	case err != nil:
		return "", fmt.Errorf("read %s: %w", ClusterID, err)
	case node.Seal != nil:
		return "", node.Seal
	case node.ID == "":
		return "", errors.New("read " + ClusterID + ": it holds no id")
	}
	return node.ID, nil
}
