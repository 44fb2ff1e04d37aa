// Package cluster brings the commands that show a cluster's health, move its replicas, and back up or move its metadata.
// The module adds nothing to a broker.
package cluster

import (
	"context"
	"errors"
	"fmt"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/klamm/klamm/internal/clientflags"
	"github.com/klamm/klamm/internal/human"
	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/plugins/cluster/internal/plan"
)

// Module adds "klamm cluster" to the command line.
var Module kernel.Module = module{}

type module struct{}

func (module) Manifest() kernel.Manifest { return kernel.Manifest{Name: "cluster"} }

func (module) Open(*kernel.Host) error { return nil }

// CommandsFor returns the module's subcommands.
func (module) CommandsFor(build []kernel.Module) []*cobra.Command {
	root := &cobra.Command{
		Use:     "cluster",
		Short:   "Show a cluster's health, balance it, drain a broker, or back up its metadata",
		Example: "  klamm cluster status\n  klamm cluster balance --execute",
		Args:    cobra.NoArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	o := &options{client: clientflags.Add(root)}
	root.PersistentFlags().BoolVar(&o.json, "json", false, "print JSON; progress goes to standard error")

	status := &cobra.Command{
		Use:     "status",
		Short:   "Show the brokers, their load, and the partitions that need attention",
		Example: "  klamm cluster status\n  klamm cluster status --zookeeper localhost:2181/kafka --json",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return o.connect(cmd, func(ctx context.Context, r *remote) error { return o.status(ctx, r, cmd.OutOrStdout()) })
		},
	}
	balance := &cobra.Command{
		Use:     "balance",
		Short:   "Even out replicas and leaders, across racks, with the fewest moves",
		Example: "  klamm cluster balance\n  klamm cluster balance --execute --throttle 50000000",
		Args:    cobra.NoArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return o.move(cmd, nil) },
	}
	drain := &cobra.Command{
		Use:               "drain BROKER...",
		Short:             "Move every replica off a broker, live or down",
		Example:           "  klamm cluster drain 3\n  klamm cluster drain 3 4 --execute",
		ValidArgsFunction: o.client.Brokers(),
		RunE: func(cmd *cobra.Command, args []string) error {
			drained, err := parseBrokers(args)
			if err != nil {
				return err
			}
			return o.move(cmd, drained)
		},
	}
	for _, cmd := range []*cobra.Command{balance, drain} {
		cmd.Flags().BoolVar(&o.execute, "execute", false, "carry the plan out; without it, nothing changes")
		cmd.Flags().IntVar(&o.batchSize, "batch-size", 50, "how many `partitions` move at a time")
		cmd.Flags().Int64Var(&o.throttle, "throttle", 0, "`bytes` a second that each broker may send, and receive, for the moves (default no limit)")
	}
	root.AddCommand(status, balance, drain, metadataCommand(build, o))
	return []*cobra.Command{root}
}

type options struct {
	client        *clientflags.Flags
	json, execute bool
	batchSize     int
	throttle      int64
}

func parseBrokers(args []string) (ids []int32, err error) {
	if len(args) == 0 {
		return nil, errors.New("name the broker to drain by its id, as klamm cluster status lists it")
	}
	for _, arg := range args {
		id, err := strconv.ParseInt(arg, 10, 32)
		if err != nil {
			return nil, fmt.Errorf("%q is not a broker id: klamm cluster status lists them", arg)
		}
		ids = append(ids, int32(id))
	}
	return ids, nil
}

// move drains the brokers given, or balances the cluster if there are none.
func (o *options) move(cmd *cobra.Command, drained []int32) error {
	if o.batchSize < 1 {
		return fmt.Errorf("--batch-size is %d, but must be at least 1", o.batchSize)
	}
	if o.throttle < 0 {
		return fmt.Errorf("--throttle is %d, but must be a positive number of bytes a second", o.throttle)
	}
	return o.connect(cmd, func(ctx context.Context, r *remote) error {
		s, err := r.survey(ctx)
		if err != nil {
			return err
		}
		if len(s.moving) > 0 {
			return fmt.Errorf("a reassignment is already running for %s: wait for it, or cancel it with klamm reassign-partitions --cancel",
				human.Count(len(s.moving), "partition"))
		}
		moves, err := s.plan(drained)
		if err != nil {
			return err
		}
		p := propose(s, moves, drained)
		progress := cmd.OutOrStdout()
		if o.json {
			err, progress = human.JSON(cmd.OutOrStdout(), p), cmd.ErrOrStderr()
		} else {
			p.print(cmd.OutOrStdout(), o.execute)
		}
		if err != nil || !o.execute || p.empty() {
			return err
		}
		e := execution{remote: r, progress: progress, batchSize: o.batchSize, rate: o.throttle}
		return e.run(ctx, s, p)
	})
}

func (s *survey) plan(drained []int32) ([]plan.Move, error) {
	var brokers []plan.Broker
	for _, b := range s.brokers {
		brokers = append(brokers, b.Broker)
	}
	var partitions []plan.Partition
	for _, p := range s.partitions {
		partitions = append(partitions, plan.Partition{Topic: p.Topic, Number: p.Partition, Replicas: p.Replicas})
	}
	if len(drained) > 0 {
		return plan.Drain(brokers, partitions, drained...)
	}
	return plan.Balance(brokers, partitions)
}
