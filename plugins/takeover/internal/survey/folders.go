package survey

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"

	"github.com/klamm/klamm/internal/properties"
	"github.com/klamm/klamm/kernel/metadata"
)

const (
	metaFile = "meta.properties"
	// bootFile is written by every start of Klamm.
	bootFile = ".klamm_boot"
	// metadataLog is KRaft's.
	metadataLog = "__cluster_metadata-0"
)

var (
	partitionFolder = regexp.MustCompile(`^[\w.-]+-\d+$`)
	retiredFolder   = regexp.MustCompile(`^[\w.-]+-\d+\.\S+-(delete|future|stray)$`)
)

// A folder is one of log.dirs.
type folder struct {
	path string
	// meta is the content of meta.properties, and identity what it says.
	meta     []byte
	identity map[string]string
	// children are the names of the folders in it.
	children []string
	// kafkas is set if Kafka has used it and Klamm never has.
	kafkas, kraft bool
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func isKafkas(dir string) bool {
	return exists(filepath.Join(dir, metaFile)) && !exists(filepath.Join(dir, bootFile))
}

func (s *survey) findFolders(dirs []string) {
	for _, dir := range dirs {
		f := folder{path: dir, kafkas: isKafkas(dir)}
		entries, err := os.ReadDir(dir)
		if err == nil {
			f.meta, err = os.ReadFile(filepath.Join(dir, metaFile))
		}
		switch {
		case errors.Is(err, fs.ErrNotExist):
			s.warn(dir, "no broker has used this log folder yet, so there are no logs in it to take over", "if there should be, correct log.dirs")
		case err != nil: // A broker starts with its other folders.
			s.warn(dir, "the log folder can't be read, so it was not checked, and would be offline: "+err.Error(), "run as the broker's user")
		}
		f.identity, _ = properties.ParseMap(f.meta) // The store refuses what is unreadable.
		for _, entry := range entries {
			if entry.IsDir() || entry.Type() == fs.ModeSymlink && exists(filepath.Join(dir, entry.Name())+"/.") {
				f.children = append(f.children, entry.Name())
			}
		}
		if f.kraft = strings.TrimSpace(f.identity["version"]) == "1" || len(f.meta) == 0 && exists(filepath.Join(dir, metadataLog)); f.kraft {
			s.block(dir, "the folder was formatted for KRaft, whose metadata Klamm can't read, and is left untouched",
				"set log.dirs to another folder; to leave a KRaft cluster, start a new one and copy the topics with MirrorMaker")
		}
		s.folders = append(s.folders, f)
	}
}

// findID finds the id that the broker will have, if it has one yet.
func (s *survey) findID() {
	candidates := []string{cmp.Or(s.usable["broker.id"], s.usable["node.id"])}
	for _, f := range s.folders {
		candidates = append(candidates, strings.TrimSpace(f.identity["broker.id"]))
	}
	s.id = metadata.NoBroker
	for _, text := range candidates {
		if id, err := strconv.ParseInt(text, 10, 32); err == nil && s.id < 0 {
			s.id = metadata.BrokerID(id)
		}
	}
}

func (s *survey) isSelf(id metadata.BrokerID) bool { return id == s.id }

func (s *survey) judgeFolders() {
	for _, f := range s.folders {
		for _, name := range f.children {
			switch where := filepath.Join(f.path, name); {
			case retiredFolder.MatchString(name) && strings.HasSuffix(name, "-future"):
				s.block(where, "Kafka is moving this replica between log folders, which Klamm can't finish",
					"let Kafka run until kafka-reassign-partitions.sh --verify says that the move is complete")
			case name == metadataLog:
				s.block(where, "this is KRaft's metadata log, from a migration that is under way or was reverted, and Klamm would take it for a topic",
					"revert the migration, stop the broker, and remove the folder")
			}
		}
	}
}
