//go:build interop

package takeover

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/coordination"
	"github.com/klamm/klamm/internal/process"
	"github.com/klamm/klamm/internal/rawkafka"
	"github.com/klamm/klamm/internal/znode"
	"github.com/klamm/klamm/tests/internal/fixture"
)

func TestAClusterChangesHandsOneBrokerAtATimeAndBack(t *testing.T) {
	t.Parallel()
	t.Run("stopped", func(t *testing.T) { roll(t, false) })
	t.Run("killed and with a control plane listener", func(t *testing.T) { roll(t, true) })
}

type cluster struct {
	site
	seats     map[int32]*seat
	bootstrap string
	load      *load
	// served holds the roles that each kind has had in the mixed cluster, such as "Klamm as controller".
	served map[string]bool
}

func roll(t *testing.T, rough bool) {
	c := startCluster(t, rough)
	c.load = startLoad(t, c.bootstrap)
	c.load.awaitProgress(t)
	for _, to := range []kind{klamm, kafka} {
		for step := range width {
			s := c.next(t, to, step)
			s.swap(t, rough, func() {
				if to == klamm && step == width-1 {
					c.wantPluginsRefused(t, s) // The last Kafka is down, and still counts.
				}
			})
			t.Logf("broker %d is %s", s.id, to)
			c.awaitHealth(t)
			if step == 1 && to == klamm {
				c.handControlToKlamm(t)
			}
			if step < width-1 {
				c.observe(t)
				c.administer(t, fmt.Sprint(to, step))
			}
			if step == 0 && to == klamm {
				c.wantSameConfigKeys(t)
			}
		}
		if c.load.awaitProgress(t); to == klamm {
			c.wantReturnBlockedByAPlugin(t)
		}
	}
	c.load.verify(t)
	c.awaitEqualReplicas(t, append(c.load.names, "orders", "__consumer_offsets", "__transaction_state"))
	for _, k := range []kind{kafka, klamm} {
		for _, role := range []string{"controller", "leader", "follower of the other", "group coordinator", "transaction coordinator"} {
			if !c.served[fmt.Sprint(k, " as ", role)] {
				t.Errorf("%s never was %s in the mixed cluster: %v", k, role, slices.Sorted(maps.Keys(c.served)))
			}
		}
	}
	for _, s := range c.seats {
		s.wantNoComplaint(t)
	}
}

func startCluster(t *testing.T, rough bool) *cluster {
	c := &cluster{site: newSite(t), seats: map[int32]*seat{}, served: map[string]bool{}}
	var addrs []string
	for id := int32(1); id <= width; id++ {
		s := c.newSeat(t, id, "min.insync.replicas=2", "auto.leader.rebalance.enable=false", "replica.fetch.backoff.ms=100", "zookeeper.connection.timeout.ms=60000")
		if rough {
			addr, err := process.FreeAddr()
			fixture.Check(t, err)
			fixture.Check(t, s.Configure("zookeeper.session.timeout.ms=9000", "listeners=PLAINTEXT://"+s.Addr+",CONTROL://"+addr,
				"listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROL:PLAINTEXT", "control.plane.listener.name=CONTROL"))
		}
		s.launch(t, kafka)
		c.seats[id], addrs = s, append(addrs, s.Addr)
	}
	for _, s := range c.seats {
		s.await(t)
	}
	c.bootstrap = strings.Join(addrs, ",")
	c.awaitHealth(t)
	return c
}

// next returns a broker that is yet to change. The first is not the controller and the second is, so that each kind
// commands the other, and hands that over.
func (c *cluster) next(t *testing.T, to kind, step int) (chosen *seat) {
	controller := c.awaitHealth(t).ControllerID
	for id, s := range c.seats {
		if s.kind != to && (chosen == nil || (id == controller) == (step == 1)) {
			chosen = s
		}
	}
	return chosen
}

// handControlToKlamm holds elections until Klamm wins one, so that the last Kafka has to ask Klamm to let it stop.
func (c *cluster) handControlToKlamm(t *testing.T) {
	fixture.Eventually(t, func() error {
		if c.seats[c.awaitHealth(t).ControllerID].kind == klamm {
			return nil
		}
		_, err := c.session.Commit(t.Context(), coordination.Delete(chroot+znode.Controller, coordination.AnyVersion))
		return errors.Join(errors.New("the controller is still Kafka's"), err)
	})
}

// observe gives every broker its partitions back, and notes the roles that held while all of the load made progress.
func (c *cluster) observe(t *testing.T) {
	t.Helper()
	admin := fixture.Admin(t, c.bootstrap)
	defer admin.Close()
	fixture.Eventually(t, func() error {
		if _, err := admin.ElectLeaders(fixture.Context(t), kadm.ElectPreferredReplica, nil); err != nil {
			return err
		}
		before, err := c.roles(t, admin)
		if err != nil {
			return err
		}
		c.load.awaitProgress(t)
		if after, err := c.roles(t, admin); err != nil || !maps.Equal(before, after) {
			return errors.Join(fmt.Errorf("the roles went from %v to %v", before, after), err)
		}
		maps.Copy(c.served, before)
		return nil
	})
}

func (c *cluster) roles(t *testing.T, admin *kadm.Client) (_ map[string]bool, err error) {
	roles := map[string]bool{}
	note := func(id int32, role string) { roles[fmt.Sprint(c.seats[id].kind, " as ", role)] = true }
	view := c.awaitHealth(t)
	note(view.ControllerID, "controller")
	for _, topic := range view.Topics {
		for _, p := range topic.Partitions {
			if p.Leader != p.Replicas[0] {
				err = fmt.Errorf("%s-%d is not with its preferred leader", *topic.Topic, p.Partition)
			}
			for _, id := range p.ISR {
				if *topic.Topic == "orders" && c.seats[id].kind != c.seats[p.Leader].kind {
					note(p.Leader, "leader")
					note(id, "follower of the other")
				}
			}
		}
	}
	for role, found := range map[string]kadm.FindCoordinatorResponses{
		"group coordinator":       admin.FindGroupCoordinators(fixture.Context(t), c.load.names...),
		"transaction coordinator": admin.FindTxnCoordinators(fixture.Context(t), c.load.names...),
	} {
		for _, coordinator := range found {
			if err = errors.Join(err, coordinator.Err); coordinator.Err == nil {
				note(coordinator.NodeID, role)
			}
		}
	}
	return roles, err
}

// administer creates, grows, moves and deletes a topic under the present controller.
func (c *cluster) administer(t *testing.T, topic string) {
	t.Helper()
	admin, ctx := fixture.Admin(t, c.bootstrap), fixture.Context(t)
	defer admin.Close()
	fixture.CreateTopic(t, c.bootstrap, topic, 1, 1, "min.insync.replicas=1")
	want := fixture.ProduceNumbers(t, c.bootstrap, topic, 0, 0, 10)
	grown, err := admin.CreatePartitions(ctx, 1, topic)
	fixture.Check(t, errors.Join(err, grown.Error()))
	var move kadm.AlterPartitionAssignmentsReq
	move.Assign(topic, 0, []int32{1, 2, 3})
	moved, err := admin.AlterPartitionAssignments(ctx, move)
	fixture.Check(t, errors.Join(err, moved.Error()))
	folders := func(want int) func() error {
		return func() error {
			var found []string
			for _, s := range c.seats {
				here, _ := filepath.Glob(filepath.Join(s.DataDir, topic+"-?"))
				found = append(found, here...)
			}
			if len(found) != want {
				return fmt.Errorf("the topic has the folders %v, want %d", found, want)
			}
			return nil
		}
	}
	fixture.Eventually(t, folders(width+1))
	c.awaitEqualReplicas(t, []string{topic})
	if got := fixture.Values(fixture.ReadAll(t, c.bootstrap, topic)); !slices.Equal(got, want) {
		t.Errorf("%s holds %q", topic, got)
	}
	_, err = admin.DeleteTopic(ctx, topic)
	fixture.Check(t, err)
	fixture.Eventually(t, folders(0))
}

// awaitHealth waits until all brokers agree on the controller and the leaders, and every replica is in sync.
func (c *cluster) awaitHealth(t *testing.T) (agreed *kmsg.MetadataResponse) {
	t.Helper()
	fixture.Eventually(t, func() error {
		pictures := map[string]bool{}
		for id, s := range c.seats {
			conn, err := rawkafka.Dial(fixture.Context(t), s.Addr)
			if err != nil {
				return err
			}
			answer, err := conn.Do(fixture.Context(t), &kmsg.MetadataRequest{Version: 9})
			if err = errors.Join(err, conn.Close()); err != nil {
				return err
			}
			if agreed = answer.(*kmsg.MetadataResponse); len(agreed.Brokers) != width || agreed.ControllerID < 0 {
				return fmt.Errorf("broker %d knows %d brokers and controller %d", id, len(agreed.Brokers), agreed.ControllerID)
			}
			picture := []string{fmt.Sprint("controller ", agreed.ControllerID)}
			for _, topic := range agreed.Topics {
				for _, p := range topic.Partitions {
					if p.Leader < 0 || len(p.ISR) != len(p.Replicas) {
						return fmt.Errorf("broker %d says of %s: %+v", id, *topic.Topic, p)
					}
					picture = append(picture, fmt.Sprint(*topic.Topic, "-", p.Partition, " on ", p.Leader))
				}
			}
			slices.Sort(picture)
			pictures[strings.Join(picture, ", ")] = true
		}
		if len(pictures) > 1 {
			return fmt.Errorf("the brokers disagree: %v", pictures)
		}
		return nil
	})
	return agreed
}

// awaitEqualReplicas waits until the replicas of each partition hold the same bytes, whichever kinds wrote them.
func (c *cluster) awaitEqualReplicas(t *testing.T, topics []string) {
	t.Helper()
	for _, topic := range c.awaitHealth(t).Topics {
		for _, p := range topic.Partitions {
			if folder := fmt.Sprint(*topic.Topic, "-", p.Partition); slices.Contains(topics, *topic.Topic) {
				fixture.Eventually(t, func() error {
					for _, id := range p.Replicas {
						if got, want := c.seats[id].logBytes(folder), c.seats[p.Leader].logBytes(folder); !bytes.Equal(got, want) {
							return fmt.Errorf("%s: broker %d has %d bytes that are not the %d of leader %d", folder, id, len(got), len(want), p.Leader)
						}
					}
					return nil
				})
			}
		}
	}
}

func (s *seat) logBytes(folder string) (all []byte) {
	segments, _ := filepath.Glob(filepath.Join(s.DataDir, folder, "*.log"))
	for _, segment := range segments {
		data, _ := os.ReadFile(segment) // What is missing shows as a difference.
		all = append(all, data...)
	}
	return all
}
