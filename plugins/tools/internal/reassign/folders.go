package reassign

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/internal/clientflags"
	"github.com/klamm/klamm/internal/wake"
	"github.com/klamm/klamm/plugins/tools/internal/tool"
)

// A replica has no folder if its broker doesn't have it. future is the folder that it is being moved to.
type replica struct {
	folder, future string
	size           int64
}

// disks asks each broker about its folders once.
type disks struct {
	session  *tool.Session
	replicas map[int32]map[tool.Partition]replica
	failures map[int32]error
}

func newDisks(s *tool.Session) *disks {
	return &disks{s, map[int32]map[tool.Partition]replica{}, map[int32]error{}}
}

func (d *disks) find(ctx context.Context, broker int32, p tool.Partition) (replica, error) {
	if d.replicas[broker] == nil {
		dirs, err := d.session.Folders(ctx, broker)
		d.replicas[broker], d.failures[broker] = index(dirs), err
	}
	return d.replicas[broker][p], d.failures[broker]
}

func index(dirs []kmsg.DescribeLogDirsResponseDir) map[tool.Partition]replica {
	replicas := map[tool.Partition]replica{}
	for _, dir := range dirs {
		for _, t := range dir.Topics {
			for _, p := range t.Partitions {
				key := tool.Partition{Topic: t.Topic, Number: p.Partition}
				r := replicas[key]
				if p.IsFuture {
					r.future = dir.Dir
				} else {
					r.folder, r.size = dir.Dir, p.Size
				}
				replicas[key] = r
			}
		}
	}
	return replicas
}

// nameFolders writes into a plan where its replicas are, for the brokers that could be told to put them back there.
// It leaves "any" for one that doesn't say.
func nameFolders(ctx context.Context, s *tool.Session, p plan) {
	d, able := newDisks(s), map[int32]bool{}
	for _, a := range p {
		for i, id := range a.Replicas {
			if _, asked := able[id]; !asked {
				able[id], _ = s.Serves(ctx, id, kmsg.AlterReplicaLogDirs)
			}
			if able[id] {
				r, _ := d.find(ctx, id, a.Partition)
				a.Folders[i] = cmp.Or(r.folder, anyFolder)
			}
		}
	}
}

// A folderMove is a replica for which a plan names a log folder.
type folderMove struct {
	tool.Partition
	Broker int32  `json:"broker"`
	Target string `json:"target"`
	State  state  `json:"state"`
	replica
}

func folderMoves(ctx context.Context, s *tool.Session, p plan) (moves []folderMove, err error) {
	d := newDisks(s)
	for _, a := range p {
		for i, folder := range a.Folders {
			if folder == anyFolder {
				continue
			}
			m := folderMove{Partition: a.Partition, Broker: a.Replicas[i], Target: path.Clean(folder), State: elsewhere}
			if m.replica, err = d.find(ctx, m.Broker, m.Partition); err != nil {
				return nil, err
			}
			if m.future == m.Target {
				m.State = inProgress
			} else if m.future == "" && m.folder == m.Target {
				m.State = completed
			}
			moves = append(moves, m)
		}
	}
	return moves, nil
}

func (m folderMove) describe() string {
	switch {
	case m.State == completed:
		return fmt.Sprintf("Reassignment of replica %s-%d completed successfully.", m.Partition, m.Broker)
	case m.State == inProgress:
		return fmt.Sprintf("Reassignment of replica %s-%d is still in progress.", m.Partition, m.Broker)
	case m.folder == "":
		return fmt.Sprintf("Partition %s cannot be found in any live log directory on broker %d.", m.Partition, m.Broker)
	case m.future != "":
		return fmt.Sprintf("Partition %s on broker %d is being moved to log dir %s instead of %s.", m.Partition, m.Broker, m.future, m.Target)
	}
	return fmt.Sprintf("Partition %s on broker %d is not being moved from log dir %s to %s.", m.Partition, m.Broker, m.folder, m.Target)
}

// folderMovesToStart fails if a broker can't make its move, so that nothing of such a plan is begun.
func folderMovesToStart(ctx context.Context, s *tool.Session, p plan) ([]folderMove, error) {
	moves, err := folderMoves(ctx, s, p)
	moves = slices.DeleteFunc(moves, func(m folderMove) bool { return m.State == completed })
	able := map[int32]bool{}
	for _, m := range moves {
		if !able[m.Broker] {
			if able[m.Broker], err = s.Serves(ctx, m.Broker, kmsg.AlterReplicaLogDirs); !able[m.Broker] {
				return nil, cmp.Or(err, fmt.Errorf("broker %d chooses its log folders itself: in the log_dirs of %s, write %q for %q", m.Broker, m.Partition, anyFolder, m.Target))
			}
		}
	}
	return moves, err
}

// startFolderMoves waits for replicas that their brokers have yet to make.
func (o *options) startFolderMoves(ctx context.Context, s *tool.Session, moves []folderMove) error {
	deadline := time.Now().Add(time.Duration(o.timeoutMillis) * time.Millisecond)
	for _, m := range moves {
		err := m.start(ctx, s)
		for errors.Is(err, kerr.ReplicaNotAvailable) && time.Now().Before(deadline) && wake.Sleep(ctx, 50*time.Millisecond) {
			err = m.start(ctx, s)
		}
		if err != nil {
			return fmt.Errorf("move %s to %q on broker %d: %w", m.Partition, m.Target, m.Broker, err)
		}
		s.Printf("Successfully started moving log directory to %s for replica %s with broker %d \n", m.Target, m.Partition, m.Broker)
	}
	return nil
}

func (m folderMove) start(ctx context.Context, s *tool.Session) error {
	req := &kmsg.AlterReplicaLogDirsRequest{Dirs: []kmsg.AlterReplicaLogDirsRequestDir{
		{Dir: m.Target, Topics: []kmsg.AlterReplicaLogDirsRequestDirTopic{{Topic: m.Topic, Partitions: []int32{m.Number}}}},
	}}
	resp, err := req.RequestWith(ctx, s.Client.Broker(int(m.Broker)))
	if err != nil || len(resp.Topics) == 0 || len(resp.Topics[0].Partitions) == 0 {
		return cmp.Or(err, tool.ErrNoAnswer)
	}
	return clientflags.Error(resp.Topics[0].Partitions[0].ErrorCode, nil)
}

// cancelFolderMoves moves each replica that is on its way to the folder that it is in.
func (o *options) cancelFolderMoves(ctx context.Context, s *tool.Session, p plan) error {
	moves, err := folderMoves(ctx, s, p)
	if err != nil {
		return err
	}
	moves = slices.DeleteFunc(moves, func(m folderMove) bool { return m.future == "" })
	for i, m := range moves {
		moves[i].Target = m.folder
	}
	if len(moves) == 0 {
		s.Printf("None of the specified partition moves are active.\n")
	}
	return o.startFolderMoves(ctx, s, moves)
}
