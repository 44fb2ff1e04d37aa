package archive

import (
	"context"
	"crypto/rand"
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
	seal, err := to.fill(ctx, a, "")
	if err != nil {
		return err
	}
	return to.unseal(ctx, a, seal)
}

// Migrate moves a stopped cluster's tree, and seals the source so that no broker starts on it again.
// At no moment can brokers start on two trees: a sealed source only finishes the migration that sealed it.
func Migrate(ctx context.Context, from coordination.Session, to Target) (*Archive, error) {
	a, err := readStopped(ctx, from)
	if err != nil {
		return nil, err
	}
	left, version, err := readSeal(ctx, from)
	if err != nil {
		return nil, err
	}
	migration := rand.Text()
	if left.Moved {
		begun, _, err := readSeal(ctx, to)
		if err != nil {
			return nil, err
		}
		if migration = left.Migration; begun != (znode.Seal{Cluster: a.Cluster, Migration: migration}) {
			return nil, errors.New("the cluster has already left the source, so nothing was changed: migrate from the store that it is in now; if that is lost, export the source and import the file")
		}
	}
	seal, err := to.fill(ctx, a, migration)
	if err != nil {
		return nil, err
	}
	left = znode.Seal{Cluster: a.Cluster, Moved: true, Migration: migration}
	if _, err := from.Commit(ctx, coordination.Set(znode.ClusterID, left.Encode(), version)); err != nil {
		return nil, fmt.Errorf("seal the source: %w", err)
	}
	// A broker may have started while the copy was made.
	again, err := readStopped(ctx, from)
	if err == nil && !reflect.DeepEqual(a, again) {
		err = errors.New("the source changed while it was copied")
	}
	if err != nil {
		return nil, fmt.Errorf("%w; both stores are sealed until you run this again", err)
	}
	return a, to.unseal(ctx, a, seal)
}

func readStopped(ctx context.Context, s coordination.Session) (*Archive, error) {
	live, err := s.Children(ctx, znode.Brokers)
	if len(live) > 0 {
		return nil, fmt.Errorf("the brokers %v are registered: stop them, and after a crash wait for their sessions to end", live)
	} else if err != nil && !errors.Is(err, coordination.ErrNoNode) {
		return nil, err
	}
	a, _, err := Read(ctx, s)
	return a, err
}

// readSeal returns a tree's seal, which is zero if it has none, and the version of the node for it.
func readSeal(ctx context.Context, s coordination.Session) (seal znode.Seal, version int32, _ error) {
	id, err := s.Get(ctx, znode.ClusterID)
	if err != nil && !errors.Is(err, coordination.ErrNoNode) {
		return seal, 0, err
	}
	_, err = znode.DecodeClusterID(id.Data)
	if found, ok := errors.AsType[*znode.Seal](err); ok {
		seal = *found
	}
	return seal, id.Version, nil
}

// fill writes all but the cluster's id. It returns a check that fails if another import has taken over.
func (t Target) fill(ctx context.Context, a *Archive, migration string) (seal coordination.Op, err error) {
	if seal, err = t.claim(ctx, znode.Seal{Cluster: a.Cluster, Migration: migration}); err != nil {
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
func (t Target) claim(ctx context.Context, own znode.Seal) (seal coordination.Op, _ error) {
	content := own.Encode()
	paths, err := walk(ctx, t)
	if err != nil {
		return seal, err
	}
	if len(paths) == 0 {
		_, err := t.Commit(ctx, coordination.Create(path.Dir(znode.ClusterID), nil), coordination.Create(znode.ClusterID, content))
		return coordination.Check(znode.ClusterID, 0), err
	}
	found, version, err := readSeal(ctx, t)
	if err != nil {
		return seal, err
	}
	if found.Cluster != own.Cluster || found.Moved {
		return seal, fmt.Errorf("the target is not empty (it has %d nodes, such as %.100q), so nothing was changed: choose an empty chroot, prefix or folder", len(paths), paths[0])
	}
	if _, err := t.Commit(ctx, coordination.Set(znode.ClusterID, content, version)); err != nil {
		return seal, err
	}
	var ops []coordination.Op
	for _, p := range slices.Backward(paths) {
		if p != znode.ClusterID && p != path.Dir(znode.ClusterID) {
			ops = append(ops, coordination.Delete(p, coordination.AnyVersion))
		}
	}
	seal = coordination.Check(znode.ClusterID, version+1)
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
