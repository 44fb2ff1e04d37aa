package controller

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/klamm/klamm/coordination"
	"github.com/klamm/klamm/internal/tap"
	"github.com/klamm/klamm/internal/wake"
	"github.com/klamm/klamm/internal/znode"
	"github.com/klamm/klamm/kernel/metadata"
	"github.com/klamm/klamm/kernel/peer"
	"github.com/klamm/klamm/kernel/refusal"
)

// Policy is the settings that the controller obeys, as they stand at one moment.
type Policy struct {
	Unclean           func(topic string) bool
	DeleteTopics      bool
	Rebalance         bool
	RebalanceInterval time.Duration
	ImbalancePercent  int
}

// Options are a Controller's edges.
type Options struct {
	Peers  peer.Peers
	Policy func() Policy
	// CheckName refuses the names of topics that brokers would refuse a command for.
	CheckName func(topic string) error
	Now       func() time.Time
	Rand      io.Reader
	Logger    *slog.Logger
	Tap       tap.Tap
}

// A Controller is one broker's bid for the office. Its methods are safe for concurrent use.
type Controller struct {
	Options
	term         atomic.Pointer[term]
	reconfigured wake.Bell
}

// New returns a controller that is not in office.
func New(o Options) *Controller { return &Controller{Options: o, reconfigured: wake.NewBell()} }

// PolicyChanged has the controller look at its policy again.
func (c *Controller) PolicyChanged() { c.reconfigured.Ring() }

// Campaign takes the office whenever it is free and serves until something goes wrong, over and over until ctx ends.
// There is one way back in after any trouble: a new election, whose epoch fences all that the old term left in flight.
func (c *Controller) Campaign(ctx context.Context, self metadata.BrokerID, s coordination.Session, limits coordination.Limits) error {
	vacancy := wake.NewBell()
	if err := s.WatchNode(ctx, znode.Controller, vacancy.Ring); err != nil {
		return err
	}
	var backoff wake.Backoff
	for {
		began := time.Now()
		won, err := c.stand(ctx, self, s)
		if won != nil {
			c.Logger.Info("elected controller", "epoch", won.epoch)
			err = c.serve(ctx, newTerm(c, self, *won, tree{s, limits}), vacancy)
		}
		if ctx.Err() != nil {
			return ctx.Err()
		}
		if err == nil {
			select {
			case <-vacancy:
			case <-ctx.Done():
			}
			continue
		}
		c.Logger.Warn("not acting as controller", "reason", err)
		if time.Since(began) > time.Minute {
			backoff = wake.Backoff{}
		}
		wake.Sleep(ctx, backoff.Next())
	}
}

// A mandate is a won election.
type mandate struct {
	epoch metadata.ControllerEpoch
	// fence fails any commit that it is part of once there has been another election.
	fence coordination.Op
}

// stand runs for election. It returns nil if another broker holds the office.
func (c *Controller) stand(ctx context.Context, self metadata.BrokerID, s coordination.Session) (*mandate, error) {
	for {
		// The epoch is read first: the commit then fails if anybody was elected after the claim was read.
		counter, err := s.Get(ctx, znode.ControllerEpoch)
		var ops []coordination.Op
		if errors.Is(err, coordination.ErrNoNode) {
			counter.Data = []byte("0")
			ops = append(ops, coordination.Create(znode.ControllerEpoch, counter.Data))
		} else if err != nil {
			return nil, err
		}
		epoch, err := strconv.ParseInt(string(counter.Data), 10, 32)
		if err != nil {
			return nil, fmt.Errorf("%s holds %q: set it to a number above any earlier controller's epoch", znode.ControllerEpoch, counter.Data)
		}

		switch claim, err := s.Get(ctx, znode.Controller); {
		case err == nil && claim.Owner != s.ID():
			return nil, nil
		case err == nil:
			ops = append(ops, coordination.Delete(znode.Controller, coordination.AnyVersion))
		case !errors.Is(err, coordination.ErrNoNode):
			return nil, err
		}

		_, err = s.Commit(ctx, append(ops,
			coordination.CreateEphemeral(znode.Controller, znode.EncodeController(self, c.Now())),
			coordination.Set(znode.ControllerEpoch, strconv.AppendInt(nil, epoch+1, 10), counter.Version))...)
		switch {
		case err == nil:
			return &mandate{metadata.ControllerEpoch(epoch + 1), coordination.Check(znode.ControllerEpoch, counter.Version+1)}, nil
		case !errors.Is(err, coordination.ErrNodeExists) && !errors.Is(err, coordination.ErrBadVersion):
			return nil, fmt.Errorf("run for election: %w", err)
		}
	}
}

var errDeposed = errors.New("the claim in " + znode.Controller + " is gone")

// serve runs a term until the session is in doubt, the claim goes or a write fails.
func (c *Controller) serve(ctx context.Context, t *term, claimChanged wake.Bell) error {
	ctx, end := context.WithCancelCause(ctx)
	defer t.tasks.Wait()
	defer end(nil)
	t.tasks.Go(func() {
		for {
			state, changed := t.tree.State()
			if state != coordination.Connected {
				end(fmt.Errorf("the coordination session is %s", state))
			}
			select {
			case <-changed:
			case <-claimChanged:
				if claim, err := t.tree.Get(ctx, znode.Controller); err != nil || claim.Owner != t.tree.ID() {
					end(errDeposed)
				}
			case <-ctx.Done():
				return
			}
		}
	})

	c.term.Store(t)
	defer c.term.Store(nil)
	end(t.run(ctx))
	return context.Cause(ctx)
}

// Ask runs an event on the state of the current term, and returns its result once its writes are in the tree.
// After refusal.NotController, or the end of ctx, the event may or may not have taken effect.
func Ask[T any](ctx context.Context, c *Controller, event func(*State) (T, error)) (T, error) {
	var zero T
	t := c.term.Load()
	if t == nil {
		return zero, refusal.NotController
	}
	var result T
	var err error
	done := make(chan struct{})
	ask := request{apply: func() { result, err = event(t.state) }, done: done}
	for requests := t.requests; ; {
		select {
		case requests <- ask:
			requests = nil
		case <-done:
			return result, err
		case <-t.over:
			return zero, refusal.NotController
		case <-ctx.Done():
			return zero, context.Cause(ctx)
		}
	}
}
