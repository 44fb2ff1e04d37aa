package interbroker_test

import (
	"context"
	"io"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/klamm/klamm/internal/brokertest"
	"github.com/klamm/klamm/internal/process"
	"github.com/klamm/klamm/internal/wake"
	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/plugins/kafka"
)

// relay passes connections on to an address. Once it is cut, its own port refuses them.
func relay(t *testing.T, to string) (addr string, cut func()) {
	addr, err := process.FreeAddr()
	if err != nil {
		t.Fatal(err)
	}
	listener, err := net.Listen("tcp", addr)
	if err != nil {
		t.Fatal(err)
	}
	ctx, cut := context.WithCancel(t.Context())
	context.AfterFunc(ctx, func() { _ = listener.Close() })
	var pumps sync.WaitGroup
	t.Cleanup(pumps.Wait)
	pumps.Go(func() {
		for {
			in, err := listener.Accept()
			if err != nil {
				return
			}
			context.AfterFunc(ctx, func() { _ = in.Close() })
			if out, err := net.Dial("tcp", to); err == nil {
				pumps.Go(func() { _, _ = io.Copy(out, in); _ = out.Close() })
				pumps.Go(func() { _, _ = io.Copy(in, out); _ = in.Close() })
			}
		}
	})
	return addr, cut
}

func TestBadLinkToALiveControllerChangesNothing(t *testing.T) {
	c := brokertest.StartCluster(t, 0, brokertest.Options{Modules: []kernel.Module{kafka.Module}, Settings: map[string]string{"log.level": "DEBUG"}})
	controller := c.Add()
	addr, cut := relay(t, controller.Addr())
	controller.Settings["advertised.listeners"] = "PLAINTEXT://" + addr
	controller.Start()
	c.Add().Start()
	c.Add().Start()
	session, err := c.Tree.Connect(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	defer session.Close()
	revisions := func() (of [2]int64) {
		for i, path := range []string{"/controller", "/brokers/ids/1"} {
			node, _ := session.Get(t.Context(), path)
			of[i] = node.Created
		}
		return of
	}
	before := revisions()

	cut()
	ctx, cancel := context.WithTimeout(t.Context(), brokertest.Patience)
	defer cancel()
	for _, accuser := range c.Brokers[1:] {
		for strings.Count(accuser.Log(), "but it was not evicted") < 3 {
			if !wake.Sleep(ctx, 20*time.Millisecond) {
				t.Fatalf("broker %d made no three accusations", accuser.ID)
			}
		}
	}
	if after := revisions(); after != before {
		t.Fatalf("the controller's claim and registration were made at %v, and now at %v", before, after)
	}
}
