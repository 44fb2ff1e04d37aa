package voter

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/klamm/klamm/plugins/backends/quorum/internal/link"
)

// ErrNoMajority says that the quorum exists, and can't answer.
var ErrNoMajority = errors.New("too few voters are running: start most of them, with --override process.roles=controller if their brokers must stay off")

// Offline is a stopped voter that a command runs in its own process, with no port. It is the only member of its quorum.
type Offline struct {
	voter *Voter
	// founded says that the quorum began with this command.
	founded bool
}

// StartOffline founds a quorum of one if this voter and all others are blank. They then join it, and find what the command stored.
// others are the answers of the other voters.
func StartOffline(ctx context.Context, config Config, others []link.Answer) (*Offline, error) {
	v, err := open(config)
	if err != nil {
		return nil, err
	}
	o := &Offline{voter: v, founded: v.record.Load().blank()}
	err = v.during(ctx, func(ctx context.Context) error {
		if o.founded {
			if err := v.foundAlone(others); err != nil {
				return err
			}
		}
		return v.runAlone(ctx)
	})
	if err != nil && o.founded {
		err = errors.Join(err, os.RemoveAll(config.Dir))
	}
	return o, err
}

func (v *Voter) foundAlone(others []link.Answer) error {
	for _, a := range others {
		if a.Err != nil {
			return fmt.Errorf("the voter at %s must be running, to show that it has no metadata: %w; start the other voters, which will wait for this one", a.Address, a.Err)
		}
		if !a.Blank {
			return ErrNoMajority
		}
	}
	return v.change(func(r *record) {
		r.Charter = &link.Charter{Token: rand.Text(), Seats: []link.Seat{{Node: r.Node, Address: v.config.Address, Disk: r.Disk}}}
	})
}

func (v *Voter) runAlone(ctx context.Context) error {
	if err := v.run(ctx, v.record.Load().Charter, nil); err != nil {
		return err
	}
	s := v.server.Load()
	for {
		select {
		case <-s.ReadyNotify():
			v.port.serveClients(s.clients())
			return nil
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(pollInterval):
			if !v.alone && slices.ContainsFunc(s.members(), func(m link.Member) bool { return !m.Learner && m.Node != v.config.Node }) {
				return ErrNoMajority
			}
		}
	}
}

// Dial connects to the voter within the process.
func (o *Offline) Dial(context.Context, string) (net.Conn, error) { return o.voter.port.pipe() }

// Close leaves no quorum behind if the command stored nothing in a new one.
func (o *Offline) Close() error {
	ctx, cancel := context.WithTimeout(context.Background(), changeTimeout)
	defer cancel()
	all, err := o.voter.server.Load().Range(ctx, &pb.RangeRequest{Key: []byte{0}, RangeEnd: []byte{0}, CountOnly: true})
	if err = errors.Join(err, o.voter.Close()); err == nil && o.founded && all.Count == 0 {
		return os.RemoveAll(o.voter.config.Dir)
	}
	return err
}

// Recover makes a stopped voter the only member of its quorum, for when most of the others are lost for good.
func Recover(ctx context.Context, config Config) error {
	v, err := open(config)
	if err != nil {
		return err
	}
	v.alone = true
	err = v.during(ctx, func(ctx context.Context) error {
		if !v.record.Load().Started {
			return fmt.Errorf("%s holds no metadata: run this on a voter that has kept its disk", config.Dir)
		}
		if err := v.change(func(r *record) { r.Charter = nil }); err != nil {
			return err
		}
		return v.runAlone(ctx)
	})
	if err != nil {
		return err
	}
	return v.Close()
}
