package archive

import (
	"context"
	"errors"
	"fmt"
	"path"
	"reflect"
	"slices"

	"github.com/klamm/klamm/coordination"
	"github.com/klamm/klamm/internal/confignode"
	"github.com/klamm/klamm/internal/znode"
)

// A Target is a tree to write to.
type Target struct {
	coordination.Session
	coordination.Limits
	// Progress is told how many nodes are written.
	Progress func(done, total int)
}

// Import fills an empty tree. No broker can start on it until all is there.
func Import(ctx context.Context, a *Archive, to Target) error {
	seal, err := to.fill(ctx, a)
	if err != nil {
		return err
	}
	return to.unseal(ctx, a, seal)
}

// Migrate moves a stopped cluster's tree, and seals the source so that no broker starts on it again.
// At no moment can brokers start on both.
func Migrate(ctx context.Context, from coordination.Session, to Target) (a *Archive, movedBefore bool, err error) {
	if a, movedBefore, err = readStopped(ctx, from); err != nil {
		return nil, false, err
	}
	seal, err := to.fill(ctx, a)
	if err != nil {
		return nil, false, err
	}
	if _, err := from.Commit(ctx, coordination.Set(znode.ClusterID, (&znode.Seal{Cluster: a.Cluster, Moved: true}).Encode(), coordination.AnyVersion)); err != nil {
		return nil, false, fmt.Errorf("seal the source: %w", err)
	}
	// A broker may have started while the copy was made.
	again, _, err := readStopped(ctx, from)
	if err == nil && !reflect.DeepEqual(a, again) {
		err = errors.New("the source changed while it was copied")
	}
	if err != nil {
		return nil, false, fmt.Errorf("%w; both stores are sealed until you run this again", err)
	}
	return a, movedBefore, to.unseal(ctx, a, seal)
}

func readStopped(ctx context.Context, s coordination.Session) (*Archive, bool, error) {
	live, err := s.Children(ctx, znode.Brokers)
	if len(live) > 0 {
		return nil, false, fmt.Errorf("the brokers %v are registered: stop them, and after a crash wait for their sessions to end", live)
	} else if err != nil && !errors.Is(err, coordination.ErrNoNode) {
		return nil, false, err
	}
	return Read(ctx, s)
}

// fill writes all but the cluster's id. It returns a check that fails if another import has taken over.
func (t Target) fill(ctx context.Context, a *Archive) (seal coordination.Op, err error) {
	if seal, err = t.claim(ctx, a.Cluster); err != nil {
		return seal, err
	}
	var ops []coordination.Op
	for _, n := range a.Nodes {
		switch dir := path.Dir(n.Path); {
		case n.Path == path.Dir(znode.ClusterID):
		case dir == confignode.History: // A sequence's counter can't be set, so its nodes are numbered anew.
			ops = append(ops, coordination.CreateSequential(dir+"/"+confignode.HistoryPrefix, n.Data))
		default:
			ops = append(ops, coordination.Create(n.Path, n.Data))
		}
	}
	for range a.Brokers { // The next id is this node's version.
		ops = append(ops, coordination.Set(znode.BrokerSequence, nil, coordination.AnyVersion))
	}
	return seal, t.commit(ctx, seal, ops, t.Progress)
}

// claim seals a tree that is empty, or holds only an unfinished import of the same cluster, which it clears.
func (t Target) claim(ctx context.Context, cluster string) (seal coordination.Op, _ error) {
	content := (&znode.Seal{Cluster: cluster}).Encode()
	paths, err := walk(ctx, t)
	if err != nil {
		return seal, err
	}
	if len(paths) == 0 {
		_, err := t.Commit(ctx, coordination.Create(path.Dir(znode.ClusterID), nil), coordination.Create(znode.ClusterID, content))
		return coordination.Check(znode.ClusterID, 0), err
	}
	id, err := t.Get(ctx, znode.ClusterID)
	if err != nil && !errors.Is(err, coordination.ErrNoNode) {
		return seal, err
	}
	if !slices.Equal(id.Data, content) {
		return seal, fmt.Errorf("the target is not empty (it has %d nodes, such as %.100q), so nothing was changed: choose an empty chroot, prefix or folder", len(paths), paths[0])
	}
	if _, err := t.Commit(ctx, coordination.Set(znode.ClusterID, content, id.Version)); err != nil {
		return seal, err
	}
	var ops []coordination.Op
	for _, p := range slices.Backward(paths) {
		if p != znode.ClusterID && p != path.Dir(znode.ClusterID) {
			ops = append(ops, coordination.Delete(p, coordination.AnyVersion))
		}
	}
	seal = coordination.Check(znode.ClusterID, id.Version+1)
	return seal, t.commit(ctx, seal, ops, func(int, int) {})
}

func (t Target) commit(ctx context.Context, seal coordination.Op, ops []coordination.Op, progress func(done, total int)) error {
	for done := 0; done < len(ops); {
		n := max(t.Fit(ops[done:], seal), 1) // Commit says what is wrong with a node that fits nowhere.
		if _, err := t.Commit(ctx, append([]coordination.Op{seal}, ops[done:done+n]...)...); err != nil {
			return fmt.Errorf("write the target, which stays sealed until you run this again: %w", err)
		}
		done += n
		progress(done, len(ops))
	}
	return nil
}

func (t Target) unseal(ctx context.Context, a *Archive, seal coordination.Op) error {
	_, err := t.Commit(ctx, coordination.Set(znode.ClusterID, znode.EncodeClusterID(a.Cluster), seal.Version))
	return err
}
