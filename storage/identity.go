package storage

import (
	"cmp"
	"fmt"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/klamm/klamm/internal/properties"
	"github.com/klamm/klamm/storage/vfs"
)

// Identity is what meta.properties says about whose data this is.
type Identity struct {
	ClusterID   string // Empty until the first Claim.
	BrokerID    int32  // -1 until the first Claim.
	DirectoryID string // That of the first folder that could be opened. It is given at the folder's first Open, for good.
}

// Identity returns whose data the store holds.
func (s *Store) Identity() Identity {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.identity
}

// Claim marks the folders as those of a broker in a cluster, or fails if they are another's.
func (s *Store) Claim(clusterID string, brokerID int32) error {
	if clusterID == "" || brokerID < 0 || strings.ContainsFunc(clusterID, func(r rune) bool { return r <= ' ' || r > '~' || r == '\\' }) {
		return fmt.Errorf("the log folders can't be claimed for cluster %q and broker %d", clusterID, brokerID)
	}
	s.changing.acquire()
	defer s.changing.release()
	claim := Identity{ClusterID: clusterID, BrokerID: brokerID}
	for _, f := range s.folders {
		if err := f.checkOwner(claim); err != nil {
			return err
		}
	}
	err := s.eachOnline(func(f *folder) error {
		return f.writeIdentity(Identity{clusterID, brokerID, f.identity.DirectoryID})
	})
	if err == nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.identity.ClusterID, s.identity.BrokerID = clusterID, brokerID
	}
	return err
}

func (f *folder) checkOwner(owner Identity) error {
	path, has := filepath.Join(f.path, metaFile), f.identity
	if has.ClusterID != "" && owner.ClusterID != "" && has.ClusterID != owner.ClusterID {
		return fmt.Errorf("%s belongs to cluster %q, not %q: correct log.dirs or the coordination settings",
			path, has.ClusterID, owner.ClusterID)
	}
	if has.BrokerID >= 0 && owner.BrokerID >= 0 && has.BrokerID != owner.BrokerID {
		return fmt.Errorf("%s belongs to broker %d, not %d: correct log.dirs or broker.id", path, has.BrokerID, owner.BrokerID)
	}
	return nil
}

// identify makes sure that the folders have one owner, and each an id.
func (s *Store) identify() error {
	s.identity.BrokerID = -1
	for _, f := range s.folders {
		if err := f.checkOwner(s.identity); err != nil {
			return err
		}
		s.identity.ClusterID = cmp.Or(s.identity.ClusterID, f.identity.ClusterID)
		s.identity.BrokerID = max(s.identity.BrokerID, f.identity.BrokerID)
	}
	return s.eachOnline(func(f *folder) error {
		if identity := f.identity; identity.DirectoryID == "" {
			id, err := s.unique()
			if err != nil {
				return err
			}
			id[0] &= 0x7f // Kafka never makes an id that begins with a dash.
			identity.DirectoryID = TopicID(id).String()
			if err := f.writeIdentity(identity); err != nil {
				return f.unlessOffline(err)
			}
		}
		s.identity.DirectoryID = cmp.Or(s.identity.DirectoryID, f.identity.DirectoryID)
		return nil
	})
}

func (f *folder) writeIdentity(identity Identity) error {
	if identity == f.identity {
		return nil
	}
	text := "version=0\n"
	if identity.BrokerID >= 0 {
		text += fmt.Sprintf("broker.id=%d\n", identity.BrokerID)
	}
	if identity.ClusterID != "" {
		text += "cluster.id=" + identity.ClusterID + "\n"
	}
	if err := f.replace(metaFile, []byte(text+"directory.id="+identity.DirectoryID+"\n")); err != nil {
		return err
	}
	f.identity = identity
	return f.syncEntries()
}

// readIdentity takes the folder offline if the disk fails, and returns an error if the file is not for Klamm.
func (f *folder) readIdentity() error {
	path := filepath.Join(f.path, metaFile)
	data, err := vfs.ReadFile(f.store.fs, path)
	if isMissing(err) {
		return nil
	} else if err != nil {
		return f.unlessOffline(f.failed(err))
	}
	if f.identity, err = decodeIdentity(data); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

func decodeIdentity(data []byte) (Identity, error) {
	values, err := properties.ParseMap(data)
	if err != nil {
		return Identity{}, err
	}
	value := func(key string) string { return strings.TrimSpace(values[key]) }
	identity := Identity{ClusterID: value("cluster.id"), BrokerID: -1, DirectoryID: value("directory.id")}
	switch version := value("version"); {
	case version == "1":
		return Identity{}, errKRaft
	case version != "0":
		return Identity{}, fmt.Errorf("version is %q where 0 is expected: restore the file, or remove it if the folder is this broker's", version)
	}
	if text := value("broker.id"); text != "" {
		id, err := strconv.ParseInt(text, 10, 32)
		if err != nil {
			return Identity{}, fmt.Errorf("broker.id is %q, which is no broker's id", text)
		}
		identity.BrokerID = max(int32(id), -1)
	}
	return identity, nil
}
