package faultfs

import (
	"io/fs"
	"maps"
	"math/rand/v2"
	"slices"
	"time"
)

const sectorBytes = 512

// node is a file or a folder: as programs see it, as the platter has it, and the changes that lie between.
type node struct {
	data, durableData []byte
	edits             []edit
	syncedEdits       int // How many edits went before those.

	entries, durableEntries map[string]*node // Nil for a file.
	links                   []link

	modified time.Time
	locked   bool
}

func newFile() *node { return &node{modified: time.Now()} }

func newFolder() *node {
	return &node{entries: map[string]*node{}, durableEntries: map[string]*node{}, modified: time.Now()}
}

func (n *node) isFolder() bool { return n.entries != nil }

// edit is a write at a position, or a resize to it.
type edit struct {
	position int
	data     []byte
	resize   bool
}

func (e edit) apply(data []byte) []byte {
	if end := e.position + len(e.data); e.resize || end > len(data) {
		data = resize(data, end)
	}
	copy(data[e.position:], e.data)
	return data
}

func resize(data []byte, size int) []byte {
	return append(data[:min(size, len(data))], make([]byte, max(0, size-len(data)))...)
}

func (n *node) edit(e edit) {
	n.data, n.edits, n.modified = e.apply(n.data), append(n.edits, e), time.Now()
}

// link is an atomic change to a folder: it removes one name, adds one, or both.
type link struct {
	unlink, name string
	node         *node
}

func (l link) apply(entries map[string]*node) {
	delete(entries, l.unlink)
	if l.node != nil {
		entries[l.name] = l.node
	}
}

func (n *node) link(l link) {
	l.apply(n.entries)
	n.links = append(n.links, l)
}

func (n *node) sync() {
	n.syncEdits(len(n.edits))
	for _, l := range n.links {
		l.apply(n.durableEntries)
	}
	n.links = nil
}

func (n *node) syncEdits(count int) {
	for _, e := range n.edits[:count] {
		n.durableData = e.apply(n.durableData)
	}
	n.edits, n.syncedEdits = slices.Clone(n.edits[count:]), n.syncedEdits+count
}

func (n *node) walk(visit func(*node)) {
	visit(n)
	for _, child := range n.entries {
		child.walk(visit)
	}
}

// clone copies the tree with its unsynced changes.
func (n *node) clone(seen map[*node]*node) *node {
	if n == nil || seen[n] != nil {
		return seen[n]
	}
	c := &node{
		data: slices.Clone(n.data), durableData: slices.Clone(n.durableData), edits: slices.Clone(n.edits),
		entries: maps.Clone(n.entries), durableEntries: maps.Clone(n.durableEntries), links: slices.Clone(n.links),
		modified: n.modified,
	}
	seen[n] = c
	for _, entries := range []map[string]*node{c.entries, c.durableEntries} {
		for name, child := range entries {
			entries[name] = child.clone(seen)
		}
	}
	for i := range c.links {
		c.links[i].node = c.links[i].node.clone(seen)
	}
	return c
}

// survivor returns what a power loss leaves of the tree. With no randomness, that is only what was synced.
func (n *node) survivor(random *rand.Rand) *node {
	if !n.isFolder() {
		data := n.survivingData(random)
		return &node{data: data, durableData: slices.Clone(data), modified: n.modified}
	}
	entries := maps.Clone(n.durableEntries)
	for _, l := range n.links[:moment(random, len(n.links))] {
		l.apply(entries)
	}
	for _, name := range slices.Sorted(maps.Keys(entries)) {
		entries[name] = entries[name].survivor(random)
	}
	return &node{entries: entries, durableEntries: maps.Clone(entries), modified: n.modified}
}

// moment picks how many of the pending changes reached the platter. All is likelier than any other number.
func moment(random *rand.Rand, pending int) int {
	switch {
	case random == nil:
		return 0
	case random.IntN(3) == 0:
		return pending
	}
	return random.IntN(pending + 1)
}

// survivingData gives the file the size of one moment, and some of its sectors the content of earlier moments.
func (n *node) survivingData(random *rand.Rand) []byte {
	count := moment(random, len(n.edits))
	data := n.dataAfter(count)
	if count == 0 {
		return data
	}
	if last := n.edits[count-1]; !last.resize && random.IntN(3) == 0 { // The last write got only so far.
		reached := (last.position + random.IntN(len(last.data))) / sectorBytes * sectorBytes
		data = data[:max(reached, len(n.dataAfter(count-1)))]
	}
	for range random.IntN(3) {
		old := resize(n.dataAfter(random.IntN(count)), len(data))
		for start := 0; start < len(data); start += sectorBytes {
			if random.IntN(4) == 0 {
				copy(data[start:min(start+sectorBytes, len(data))], old[start:])
			}
		}
	}
	return data
}

func (n *node) dataAfter(edits int) []byte {
	data := slices.Clone(n.durableData)
	for _, e := range n.edits[:edits] {
		data = e.apply(data)
	}
	return data
}

type info struct {
	name     string
	size     int64
	folder   bool
	modified time.Time
}

func (n *node) info(name string) info {
	return info{name, int64(len(n.data)), n.isFolder(), n.modified}
}

func (i info) Name() string       { return i.name }
func (i info) Size() int64        { return i.size }
func (i info) ModTime() time.Time { return i.modified }
func (i info) IsDir() bool        { return i.folder }
func (info) Sys() any             { return nil }

func (i info) Mode() fs.FileMode {
	if i.folder {
		return fs.ModeDir | 0o755
	}
	return 0o644
}
