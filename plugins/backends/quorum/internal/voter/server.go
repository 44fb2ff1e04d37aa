package voter

import (
	"context"
	"fmt"
	"math"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	bolt "go.etcd.io/bbolt"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"go.etcd.io/etcd/client/pkg/v3/types"
	"go.etcd.io/etcd/server/v3/config"
	"go.etcd.io/etcd/server/v3/etcdserver"
	"go.etcd.io/etcd/server/v3/etcdserver/api/etcdhttp"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3compactor"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3rpc"
	"go.etcd.io/etcd/server/v3/features"
	"google.golang.org/grpc"

	"github.com/klamm/klamm/internal/wake"
	"github.com/klamm/klamm/plugins/backends/quorum/internal/link"
)

const (
	// MaxTxnOps lets a commit have 1,024 operations.
	MaxTxnOps = 2*1024 + 1
	// maxRequestBytes fits the largest commit, in which a path may stand four times.
	maxRequestBytes = 6 << 20
	electionTicks   = 10
)

// A server is a running etcd.
type server struct {
	*etcdserver.EtcdServer
	peers  http.Handler
	log    *etcdLog
	hungUp wake.Bell // rung when another voter's stream ends
}

func (v *Voter) urls(address string) types.URLs {
	if v.config.Link.TLS != nil {
		return types.URLs{{Scheme: "https", Host: address}}
	}
	return types.URLs{{Scheme: "http", Host: address}}
}

// run starts etcd: on its files if it has run before, or else as a founder by the charter, or else as one of the members.
func (v *Voter) run(ctx context.Context, charter *link.Charter, members []link.Member) (err error) {
	if v.keys == nil {
		if v.keys, err = newKeyFiles(v.config.Link.TLS, v.config.Dir); err != nil {
			return err
		}
	}
	log := newEtcdLog(v.config.Logger, func(err error) {
		v.end(fmt.Errorf("the voter in %s has failed: %w; check the disk; %s", v.config.Dir, err, adviceToRejoin))
	})
	c := v.etcdConfig(log)
	if charter != nil {
		c.NewCluster, c.InitialClusterToken = true, charter.Token
		for _, seat := range charter.Seats {
			members = append(members, link.Member{Node: seat.Node, Address: seat.Address})
		}
	}
	for _, m := range members {
		c.InitialPeerURLsMap[fmt.Sprint(m.Node)] = v.urls(m.Address)
	}
	if !v.record.Load().Started {
		if err := v.disk.clear(); err != nil {
			return err
		}
		c.PeerURLs = c.InitialPeerURLsMap[c.Name]
	}

	s := &server{log: log, hungUp: wake.NewBell()}
	if s.EtcdServer, err = newServer(ctx, c); err != nil {
		return fmt.Errorf("start the voter in %s: %w", v.config.Dir, err)
	}
	if err := v.change(func(r *record) { r.Started = true }); err != nil {
		v.end(err) // It holds the folder, so there is no second try.
		return err
	}
	s.Start()
	s.peers = etcdhttp.NewPeerHandler(c.Logger, s.EtcdServer)
	v.server.Store(s)
	v.tasks.Go(func() { v.expireSessions(s) })
	v.tasks.Go(func() { v.succeedDeadLeaders(s) })
	v.tasks.Go(func() {
		select {
		case <-s.StopNotify():
			v.end(fmt.Errorf("node %d has been removed from the quorum: give it process.roles=broker, or move %s away to let it join anew", v.config.Node, v.config.Dir))
		case <-v.life.Done():
		}
	})
	return v.checkAddress(s)
}

func (v *Voter) etcdConfig(log *etcdLog) config.ServerConfig {
	logger, name := log.zap(), fmt.Sprint(v.config.Node)
	return config.ServerConfig{
		Name: name, DataDir: v.config.Dir, Logger: logger, ServerFeatureGate: features.NewDefaultServerFeatureGate(name, logger),
		PeerURLs: v.urls(v.config.Address), ClientURLs: v.urls(v.config.Address), PeerTLSInfo: v.keys.info(), InitialPeerURLsMap: types.URLsMap{},
		TickMs: uint(v.config.ElectionTimeout.Milliseconds() / electionTicks), ElectionTicks: electionTicks, InitialElectionTickAdvance: true, PreVote: true,
		MaxLearners: maxMembers, MaxTxnOps: MaxTxnOps, MaxRequestBytes: maxRequestBytes, MaxConcurrentStreams: math.MaxUint32,
		ForceNewCluster: v.alone,

		// These keep the store, the log and its copy in memory level.
		AutoCompactionMode: v3compactor.ModePeriodic, AutoCompactionRetention: v.config.History,
		SnapshotCount: 1000, SnapshotCatchUpEntries: 500, MaxSnapFiles: 2, MaxWALFiles: 2,
		BackendFreelistType: bolt.FreelistMapType, BootstrapDefragThresholdMegabytes: 64,

		WarningApplyDuration: v.config.ElectionTimeout, WarningUnaryRequestDuration: 5 * v.config.ElectionTimeout,
		V2Deprecation: config.V2DeprDefault, BcryptCost: 10,
	}
}

// newServer does not wait for an etcd that has given up, or that is still asking for its peers when ctx ends.
func newServer(ctx context.Context, c config.ServerConfig) (*etcdserver.EtcdServer, error) {
	type result struct {
		server *etcdserver.EtcdServer
		err    error
	}
	done := make(chan result, 1)
	go func() {
		var r result
		defer func() {
			if cause := recover(); cause != nil {
				r.err = fmt.Errorf("its files are damaged (%v); %s", cause, adviceToRejoin)
			}
			done <- r
		}()
		r.server, r.err = etcdserver.NewServer(c)
	}()
	select {
	case r := <-done:
		return r.server, r.err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// checkAddress stops a voter that the others would look for elsewhere, or with another protocol.
func (v *Voter) checkAddress(s *server) error {
	own, known := s.member(uint64(s.MemberID()))
	if !known { // It has yet to read the log that says so.
		return nil
	}
	stored := s.Cluster().Member(s.MemberID()).PeerURLs
	if slices.Contains(v.config.Seeds, own.Address) {
		v.config.Address = own.Address
	}
	if wanted := v.urls(v.config.Address).StringSlice(); !slices.Equal(stored, wanted) {
		return fmt.Errorf("the quorum knows this voter as %s, but the settings make it %s: change them back; "+
			"a new address needs a new seat, and another protocol a new quorum (see docs/quorum.md)", stored[0], wanted[0])
	}
	return v.checkCertificate()
}

// clients returns etcd's gRPC service. A call that went to a leader which then died or froze would wait for seven seconds, so
// writes and renewals end soon after there is a new one.
func (s *server) clients() *grpc.Server {
	unary := func(ctx context.Context, request any, _ *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (reply any, err error) {
		err = s.underOneLeader(ctx, func(ctx context.Context) (err error) {
			reply, err = handle(ctx, request)
			return err
		})
		return reply, err
	}
	stream := func(service any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handle grpc.StreamHandler) error {
		if info.FullMethod != pb.Lease_LeaseKeepAlive_FullMethodName {
			return handle(service, stream)
		}
		return s.underOneLeader(stream.Context(), func(ctx context.Context) error { return handle(service, boundStream{stream, ctx}) })
	}
	return v3rpc.Server(s.EtcdServer, nil, unary, grpc.ChainStreamInterceptor(stream))
}

type boundStream struct {
	grpc.ServerStream
	ctx context.Context
}

func (b boundStream) Context() context.Context { return b.ctx }

func (s *server) underOneLeader(ctx context.Context, call func(context.Context) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var outlived atomic.Bool
	changed := s.LeaderChangedNotify()
	go func() {
		select {
		case <-changed:
			if wake.Sleep(ctx, s.Cfg.ElectionTimeout()/4) { // After an orderly change, the call still succeeds.
				outlived.Store(true)
				cancel()
			}
		case <-ctx.Done():
		}
	}()
	err := call(ctx)
	if err != nil && outlived.Load() {
		return rpctypes.ErrGRPCLeaderChanged
	}
	return err
}

// handOver gives up after the time that an election would take.
func (s *server) handOver() {
	s.log.stopping.Store(true)
	s.unlessStuck(s.Cfg.ElectionTimeout(), func() { _ = s.TryTransferLeadershipOnShutdown() })
}

// stopTimeout bounds the wait for etcd to close its files. They need no clean stop.
const stopTimeout = 20 * time.Second

func (s *server) stop() { s.unlessStuck(stopTimeout, s.HardStop) }

// unlessStuck waits for f, but not on an etcd that has given up: one of its goroutines then never returns.
func (s *server) unlessStuck(timeout time.Duration, f func()) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		f()
	}()
	select {
	case <-done:
	case <-s.log.gaveUp:
	case <-time.After(timeout):
	}
}
