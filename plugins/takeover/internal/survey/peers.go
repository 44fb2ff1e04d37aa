package survey

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/coordination"
	"github.com/klamm/klamm/internal/rawkafka"
	"github.com/klamm/klamm/internal/wake"
	"github.com/klamm/klamm/internal/znode"
	"github.com/klamm/klamm/kernel/metadata"
)

const (
	// fetchOf39 is the version of Fetch that Klamm's followers send. No Kafka before 3.9 has it.
	fetchOf39 = 17
	// askTimeout bounds the wait for a broker's versions.
	askTimeout = 3 * time.Second
	// kafkasSession is Kafka's default for zookeeper.session.timeout.ms.
	kafkasSession = 18 * time.Second

	upgrade = "upgrade every broker to Kafka 3.9, then set inter.broker.protocol.version to 3.9 and restart them one by one"
)

// askVersions asks the other live Kafka brokers how new they are, since no setting or node tells.
func (s *survey) askVersions(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	live := s.tree.brokers.Live
	ids := slices.DeleteFunc(slices.Sorted(maps.Keys(live)), func(id metadata.BrokerID) bool { return s.isSelf(id) || !live[id].IsKafka() })
	newest, errs := make([]int16, len(ids)), make([]error, len(ids))
	var asking sync.WaitGroup
	for i, id := range ids {
		asking.Go(func() { newest[i], errs[i] = newestFetch(ctx, live[id].Endpoints) })
	}
	asking.Wait()
	for i, id := range ids {
		if where := fmt.Sprint("broker ", id); errs[i] != nil {
			s.warn(where, "its version of Kafka is unknown: "+errs[i].Error(), "make sure that it is 3.9")
		} else if newest[i] < fetchOf39 {
			s.block(where, "it runs a Kafka older than 3.9, from which Klamm can't replicate", upgrade)
		}
	}
}

// newestFetch needs no login, as ApiVersions comes before that.
func newestFetch(ctx context.Context, endpoints []metadata.Endpoint) (int16, error) {
	at := slices.IndexFunc(endpoints, func(e metadata.Endpoint) bool { return strings.HasSuffix(e.Protocol, "PLAINTEXT") })
	if at < 0 {
		return 0, errors.New("all its listeners use TLS")
	}
	conn, err := rawkafka.Dial(ctx, endpoints[at].Address())
	if err != nil {
		return 0, err
	}
	defer conn.Close()
	conn.ClientID = "klamm-check"
	var response kmsg.ApiVersionsResponse
	if err := errors.Join(conn.Send(ctx, new(kmsg.ApiVersionsRequest)), conn.Receive(ctx, &response)); err != nil {
		return 0, err
	}
	for _, api := range response.ApiKeys {
		if api.ApiKey == kmsg.Fetch.Int16() {
			return api.MaxVersion, nil
		}
	}
	return 0, errors.New("it doesn't serve Fetch")
}

// awaitOwnID returns once no Kafka is registered with this broker's id. Kafka can't be challenged as Klamm can,
// so after kill -9 its session has to run out.
func (s *survey) awaitOwnID(ctx context.Context, log *slog.Logger) {
	holder, held := s.tree.brokers.Live[s.id]
	if !held || !holder.IsKafka() {
		return
	}
	where, fix := znode.Broker(s.id), "stop it first, or give each broker its own broker.id"
	if slices.ContainsFunc(holder.Endpoints, func(e metadata.Endpoint) bool { return accepts(ctx, e) }) {
		s.block(where, fmt.Sprintf("Kafka is running as broker %d", s.id), fix)
		return
	}
	patience := kafkasSession
	if millis, err := strconv.Atoi(s.usable["zookeeper.session.timeout.ms"]); err == nil {
		patience = time.Duration(millis) * time.Millisecond
	}
	patience += kafkasSession // ZooKeeper may have granted more, and ends sessions by the tick.
	log.Info("waiting for the ZooKeeper session of the Kafka that had this broker's id to expire", "at_most", patience)
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	if err := s.withSession(ctx, func(session coordination.Session) error { return awaitGone(ctx, session, where) }); err != nil {
		s.block(where, fmt.Sprintf("Kafka is still registered as broker %d (%s)", s.id, err), fix)
	}
}

func accepts(ctx context.Context, e metadata.Endpoint) bool {
	conn, err := (&net.Dialer{Timeout: askTimeout}).DialContext(ctx, "tcp", e.Address())
	return err == nil && conn.Close() == nil
}

func awaitGone(ctx context.Context, s coordination.Session, path string) error {
	changed := wake.NewBell()
	err := s.WatchNode(ctx, path, changed.Ring)
	for err == nil {
		if _, err = s.Get(ctx, path); err == nil {
			select {
			case <-changed:
			case <-ctx.Done():
				err = ctx.Err()
			}
		}
	}
	if errors.Is(err, coordination.ErrNoNode) {
		return nil
	}
	return err
}
