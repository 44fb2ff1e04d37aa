// Package archive copies a cluster's metadata out of a coordination tree, into a file, and back.
package archive

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path"
	"unicode/utf8"

	"github.com/klamm/klamm/coordination"
)

const (
	formatName    = "klamm-metadata"
	formatVersion = 1
	// maxLineBytes holds the largest node with each byte escaped.
	maxLineBytes = 8 << 20
)

// An Archive is the lasting part of a tree.
type Archive struct {
	Cluster string
	// Brokers counts the ids that the cluster has generated for brokers.
	Brokers int32
	// Nodes are in an order that has parents first. The cluster's id is not among them.
	Nodes []Node
}

// A Node is one entry.
type Node struct {
	Path string
	Data []byte
}

// A line is the header, a node or the trailer. docs/metadata.md describes the file.
type line struct {
	Format  string `json:"format,omitempty"`
	Version int    `json:"version,omitempty"`
	Cluster string `json:"cluster,omitempty"`
	Brokers int32  `json:"generated_broker_ids,omitempty"`

	Path   string `json:"path,omitempty"`
	Text   string `json:"text,omitempty"`
	Base64 []byte `json:"base64,omitempty"`

	SHA256 string `json:"sha256,omitempty"`
}

// Encode writes the file.
func (a *Archive) Encode(w io.Writer) error {
	buffered, sum := bufio.NewWriter(w), sha256.New()
	out := json.NewEncoder(io.MultiWriter(buffered, sum))
	out.SetEscapeHTML(false)
	// A buffered writer keeps its first error for Flush.
	_ = out.Encode(line{Format: formatName, Version: formatVersion, Cluster: a.Cluster, Brokers: a.Brokers})
	for _, n := range a.Nodes {
		l := line{Path: n.Path, Base64: n.Data}
		if utf8.Valid(n.Data) {
			l.Text, l.Base64 = string(n.Data), nil
		}
		_ = out.Encode(l)
	}
	_ = out.Encode(line{SHA256: hex.EncodeToString(sum.Sum(nil))})
	return buffered.Flush()
}

// Decode reads a file, and refuses one that is not whole.
func Decode(r io.Reader) (*Archive, error) {
	lines, sum := bufio.NewScanner(r), sha256.New()
	lines.Buffer(nil, maxLineBytes)
	var a *Archive
	known := map[string]bool{"/": true}
	for number := 1; lines.Scan(); number++ {
		var l line
		switch err := json.Unmarshal(lines.Bytes(), &l); {
		case a == nil && (err != nil || l.Format != formatName || l.Cluster == ""):
			return nil, errors.New("it was not written by `klamm cluster metadata export`")
		case a == nil && l.Version != formatVersion:
			return nil, fmt.Errorf("it has format version %d, and this build reads version %d: use a newer Klamm", l.Version, formatVersion)
		case a == nil:
			a = &Archive{Cluster: l.Cluster, Brokers: l.Brokers}
		case err != nil:
			return nil, fmt.Errorf("line %d is damaged: %w", number, err)
		case l.SHA256 == hex.EncodeToString(sum.Sum(nil)):
			return a, atEnd(lines)
		case l.SHA256 != "":
			return nil, errors.New("its checksum is wrong, so it was changed or damaged: use another copy")
		case coordination.ValidatePath(l.Path) != nil || known[l.Path] || !known[path.Dir(l.Path)]:
			return nil, fmt.Errorf("line %d is damaged: %.100q is no new path under a known parent", number, l.Path)
		default:
			known[l.Path] = true
			a.Nodes = append(a.Nodes, Node{l.Path, append(l.Base64, l.Text...)})
		}
		sum.Write(lines.Bytes())
		sum.Write([]byte{'\n'})
	}
	if err := lines.Err(); err != nil {
		return nil, err
	}
	return nil, errors.New("it is cut short: use another copy")
}

// atEnd fails if more than blank lines follow: exports that were appended to one file would restore the oldest.
func atEnd(lines *bufio.Scanner) error {
	for lines.Scan() {
		if len(bytes.TrimSpace(lines.Bytes())) > 0 {
			return errors.New("it goes on after its checksum: keep each export in a file of its own")
		}
	}
	return lines.Err()
}
