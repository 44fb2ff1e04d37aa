package quorum

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/klamm/klamm/coordination"
	"github.com/klamm/klamm/coordination/etcd"
	"github.com/klamm/klamm/internal/wake"
	"github.com/klamm/klamm/plugins/backends/quorum/internal/link"
	"github.com/klamm/klamm/plugins/backends/quorum/internal/voter"
)

const (
	// commandPatience is how long a command waits for voters that are running to have a leader.
	commandPatience = 10 * time.Second
	pollInterval    = 250 * time.Millisecond
)

// A backend is a client of the quorum, with the voter that this process runs.
type backend struct {
	coordination.Backend
	voter io.Closer
}

func (b backend) Close() error { return errors.Join(b.Backend.Close(), b.voter.Close()) }

// client describes a connection that begins at first, and may go to any voter that the settings or the quorum name.
func (n *node) client(first string, members []link.Member) etcd.Config {
	c := etcd.Config{
		SessionTimeout: max(n.sessionTimeout, 2*n.ElectionTimeout), LeaseMargin: voter.LeaseMargin, ConnectTimeout: time.Minute,
		MaxTxnOps: voter.MaxTxnOps, Dial: n.Link.Dial, Logger: n.Logger,
	}
	for _, address := range slices.Concat([]string{first}, link.Addresses(members), n.Seeds) {
		if !slices.Contains(c.Endpoints, address) {
			c.Endpoints = append(c.Endpoints, address)
		}
	}
	return c
}

func newBackend(c etcd.Config, v io.Closer) (coordination.Backend, error) {
	client, err := etcd.New(c)
	if err != nil {
		return nil, errors.Join(err, v.Close())
	}
	return backend{client, v}, nil
}

// serve returns once the quorum has a leader.
func (n *node) serve(ctx context.Context, fail func(error)) (coordination.Backend, error) {
	if !n.votes {
		answer, err := n.awaitLeader(ctx)
		if err != nil {
			return nil, err
		}
		return etcd.New(n.client(answer.Address, answer.Members))
	}
	v, err := voter.Start(ctx, n.Config, fail)
	if err != nil {
		return nil, err
	}
	return newBackend(n.client(v.Address(), v.Members()), v)
}

func (n *node) awaitLeader(ctx context.Context) (link.Answer, error) {
	waiting := voter.Waiting{Logger: n.Logger}
	for backoff := (wake.Backoff{}); ; wake.Sleep(ctx, min(backoff.Next(), pollInterval)) {
		answer, err := led(n.Link.Survey(ctx, n.Seeds))
		if err == nil || ctx.Err() != nil {
			return answer, ctx.Err()
		}
		if len(n.Seeds) == 1 {
			err = fmt.Errorf("%w; a lone voter that is also a broker needs coordination.backend=quorum, or it runs standalone", err)
		}
		waiting.For("the quorum", err)
	}
}

// led returns the answer of a voter that has a leader, or else says what each one lacks.
func led(answers []link.Answer) (link.Answer, error) {
	var reasons []string
	for _, a := range answers {
		switch {
		case a.Err != nil:
			reasons = append(reasons, fmt.Sprintf("%s: %v", a.Address, a.Err))
		case a.Leader != 0:
			return a, nil
		case a.Blank:
			reasons = append(reasons, a.Address+": it waits for a seat")
		default:
			reasons = append(reasons, a.Address+": it has no leader")
		}
	}
	return link.Answer{}, errors.New(strings.Join(reasons, "; "))
}

// visit gives a command the running quorum. If there is none, and the settings are a stopped voter's, it runs that voter.
func (n *node) visit(ctx context.Context) (coordination.Backend, error) {
	for deadline := time.Now().Add(commandPatience); ; {
		answers := n.Link.Survey(ctx, n.Seeds)
		answer, err := led(answers)
		running := slices.DeleteFunc(slices.Clone(answers), func(a link.Answer) bool { return a.Err != nil })
		seated := slices.ContainsFunc(running, func(a link.Answer) bool { return !a.Blank })
		switch {
		case err == nil:
			return etcd.New(n.client(answer.Address, answer.Members))
		case n.votes && !seated && !slices.ContainsFunc(running, func(a link.Answer) bool { return a.Node == n.Node }):
			return n.runOffline(ctx, slices.DeleteFunc(answers, func(a link.Answer) bool { return a.Address == n.Address }))
		case n.votes && !seated && slices.ContainsFunc(running, func(a link.Answer) bool { return a.Logs != "" }):
			return nil, fmt.Errorf("node %d is running, and has no metadata yet: stop it, and leave the other voters running", n.Node)
		case len(running) == 0 || time.Now().After(deadline) || !wake.Sleep(ctx, pollInterval):
			return nil, fmt.Errorf("%w (%w)", voter.ErrNoMajority, err)
		}
	}
}

func (n *node) runOffline(ctx context.Context, others []link.Answer) (coordination.Backend, error) {
	v, err := voter.StartOffline(ctx, n.Config, others)
	if err != nil {
		return nil, err
	}
	c := n.client(n.Address, nil)
	c.Dial = v.Dial
	return newBackend(c, v)
}
