package coordinationtest

import (
	"maps"
	"math/rand/v2"
	"path"
	"slices"
	"strconv"

	co "github.com/klamm/klamm/coordination"
)

func modelCases() []testCase {
	return []testCase{{"RandomCommitsMatchAModel", randomCommitsMatchAModel}}
}

// A model is the contract at its plainest.
type model map[string]modelNode

type modelNode struct {
	data      string
	version   int32
	ephemeral bool
}

func (m model) children(dir string) (names []string) {
	for _, p := range slices.Sorted(maps.Keys(m)) {
		if p != "/" && path.Dir(p) == dir {
			names = append(names, path.Base(p))
		}
	}
	return names
}

func (m model) apply(op co.Op) error {
	node, exists := m[op.Path]
	parent, hasParent := m[path.Dir(op.Path)]
	creates := op.Kind == co.OpCreate || op.Kind == co.OpCreateEphemeral
	switch {
	case !hasParent, !creates && !exists:
		return co.ErrNoNode
	case creates && exists:
		return co.ErrNodeExists
	case creates && parent.ephemeral:
		return co.ErrInvalid
	case creates:
		m[op.Path] = modelNode{data: string(op.Data), ephemeral: op.Kind == co.OpCreateEphemeral}
	case op.Version != co.AnyVersion && op.Version != node.version:
		return co.ErrBadVersion
	case op.Kind == co.OpSet:
		m[op.Path] = modelNode{data: string(op.Data), version: node.version + 1, ephemeral: node.ephemeral}
	case op.Kind == co.OpDelete && m.children(op.Path) != nil:
		return co.ErrNotEmpty
	case op.Kind == co.OpDelete:
		delete(m, op.Path)
	}
	return nil
}

func randomCommitsMatchAModel(f *fixture, s co.Session) {
	random := rand.New(rand.NewPCG(1, 2)) //nolint:gosec // Every run must make the same commits.
	paths := []string{"/a", "/b", "/a/a", "/a/b", "/b/a", "/a/a/a"}
	kinds := []co.OpKind{co.OpCreate, co.OpCreate, co.OpCreateEphemeral, co.OpSet, co.OpDelete, co.OpDelete, co.OpCheck}
	want := model{"/": {}}
	for step := range 200 {
		next := maps.Clone(want)
		var ops []co.Op
		var refusal error
		for size := 1 + random.IntN(6); len(ops) < size && refusal == nil; {
			op := co.Op{
				Kind: kinds[random.IntN(len(kinds))], Path: paths[random.IntN(len(paths))],
				Data: []byte(strconv.Itoa(step)), Version: random.Int32N(3) - 1,
			}
			// Most random operations fail; keeping them all would leave few commits that succeed.
			if err := next.apply(op); err == nil || random.IntN(10) == 0 {
				ops, refusal = append(ops, op), err
			}
		}
		if refusal != nil {
			f.wantRefusal(s, len(ops)-1, refusal, ops...)
		} else {
			f.commit(s, ops...)
			want = next
		}

		nodes, err := co.GetAll(f.ctx, s, paths)
		f.must(err)
		got := model{"/": {}}
		for p, node := range nodes {
			got[p] = modelNode{data: string(node.Data), version: node.Version, ephemeral: node.Owner != 0}
		}
		if !maps.Equal(got, want) || !slices.Equal(f.children(s, "/"), want.children("/")) {
			f.Fatalf("after step %d, %v, the tree is %v, want %v", step, ops, got, want)
		}
	}
}
