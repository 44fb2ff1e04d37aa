// Package voter runs one member of a quorum: an etcd server, its port, and the rules by which it gets a seat.
//
// Raft is safe only while a member remembers its votes and its log. So a seat belongs to a disk. A node that comes with
// another disk never speaks as the old member: the others remove that one, and add a new one.
package voter

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/klamm/klamm/internal/wake"
	"github.com/klamm/klamm/plugins/backends/quorum/internal/link"
)

// Config describes one voter.
type Config struct {
	Node int32
	Dir  string
	// Listen is where the port is opened. Address is where the others reach it, unless one of Seeds leads to it.
	Listen, Address string
	// Seeds are the addresses of the voters, as the settings have them.
	Seeds []string
	// Logs is the cluster that the broker's logs belong to, if any.
	Logs            string
	Link            link.Link
	ElectionTimeout time.Duration
	// History is how long old revisions are kept, and how often they are dropped.
	History time.Duration
	Logger  *slog.Logger
}

// A Voter holds its folder until it is closed.
type Voter struct {
	config  Config
	disk    *disk
	record  atomic.Pointer[record]
	port    *port
	waiting *Waiting
	keys    *keyFiles
	// alone makes etcd drop all other members as it starts.
	alone bool
	// server is set once etcd runs.
	server atomic.Pointer[server]
	// changing lets one change of the members through at a time.
	changing sync.Mutex

	// life ends at Close, or with the reason why the voter can't go on.
	life  context.Context
	end   context.CancelCauseFunc
	tasks sync.WaitGroup
}

func open(config Config) (*Voter, error) {
	d, r, err := openDisk(config.Dir, config.Node)
	if err != nil {
		return nil, err
	}
	v := &Voter{config: config, disk: d, waiting: &Waiting{Logger: config.Logger}}
	v.record.Store(&r)
	v.life, v.end = context.WithCancelCause(context.Background())
	v.port = newPort(v.routes(), config.Link.TLS, config.Logger)
	return v, nil
}

// Start returns once the node votes in a quorum that has a leader, however long that takes.
// fail is called if the voter later can't go on.
func Start(ctx context.Context, config Config, fail func(error)) (*Voter, error) {
	v, err := open(config)
	if err != nil {
		return nil, err
	}
	err = v.during(ctx, func(ctx context.Context) error {
		if err := v.port.listen(config.Listen); err != nil {
			return err
		}
		if err := v.takeSeat(ctx); err != nil {
			return err
		}
		return v.awaitVote(ctx)
	})
	if err != nil {
		return nil, err
	}
	v.port.serveClients(v.server.Load().clients())
	v.tasks.Go(v.callRoll)
	v.tasks.Go(func() {
		v.watch()
		if cause := context.Cause(v.life); !errors.Is(cause, context.Canceled) {
			fail(cause)
		}
	})
	return v, nil
}

// during runs a start until ctx or the voter's life ends, and closes the voter if it fails.
func (v *Voter) during(ctx context.Context, start func(context.Context) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(v.life, func() { cancel(context.Cause(v.life)) })()
	err := start(ctx)
	if err == nil {
		return nil
	}
	if ctx.Err() != nil && v.life.Err() != nil {
		err = context.Cause(v.life)
	}
	return errors.Join(err, v.Close())
}

// Address is where the other nodes reach this voter.
func (v *Voter) Address() string { return v.config.Address }

// Members returns the voters as this one knows them.
func (v *Voter) Members() []link.Member { return v.server.Load().members() }

func (v *Voter) change(edit func(*record)) error {
	next := *v.record.Load()
	edit(&next)
	if err := v.disk.write(next); err != nil {
		return fmt.Errorf("write to the voter's folder: %w", err)
	}
	v.record.Store(&next)
	return nil
}

// watch tells of each new leader, and passes renewed certificates to etcd.
func (v *Voter) watch() {
	s, known := v.server.Load(), uint64(0)
	for {
		if leader, ok := s.member(s.Lead()); ok && leader.ID != known {
			known = leader.ID
			v.config.Logger.Info("the quorum has a leader", "node", leader.Node, "term", s.Term())
		}
		if err := v.keys.refresh(); err != nil {
			v.config.Logger.Warn("cannot pass the new certificate to etcd", "error", err)
		}
		if !wake.Sleep(v.life, v.config.ElectionTimeout/2) {
			return
		}
	}
}

// callRoll has the leader warn of absent voters, or every voter if there is no leader.
func (v *Voter) callRoll() {
	for s := v.server.Load(); wake.Sleep(v.life, reminderInterval); {
		if leader := s.Lead(); leader == 0 || leader == uint64(s.MemberID()) {
			if absent := absentAmong(v.life, v.config.Link, s.members()); len(absent) > 0 && v.life.Err() == nil {
				v.config.Logger.Warn("voters are down", "absent", strings.Join(absent, "; "), "majority", s.Lead() != 0)
			}
		}
	}
}

// Close hands the lead to another voter, and stops.
func (v *Voter) Close() error {
	v.end(nil)
	if s := v.server.Load(); s != nil {
		s.handOver()
		v.port.dropClients()
		s.stop()
	}
	v.port.close()
	v.tasks.Wait()
	return errors.Join(v.keys.close(), v.disk.close())
}

// reminderInterval is how often a wait or an absence is told of again.
const reminderInterval = 30 * time.Second

// Waiting says what a node waits for, without saying it over and over.
type Waiting struct {
	Logger *slog.Logger
	last   string
	told   time.Time
}

// For logs the reason if it is new, or was last told a while ago.
func (w *Waiting) For(what string, reason error) {
	if text := what + reason.Error(); text != w.last || time.Since(w.told) > reminderInterval {
		w.last, w.told = text, time.Now()
		w.Logger.Info("waiting for "+what, "reason", reason)
	}
}
