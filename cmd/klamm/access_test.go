package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/klamm/klamm/internal/accesswalk"
	"github.com/klamm/klamm/internal/brokertest"
	"github.com/klamm/klamm/internal/klammwire"
	"github.com/klamm/klamm/internal/rawkafka"
	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/plugins/kafka/api"
)

// A guarded is the standard build with ACLs, a listener with SASL and one without, and the hidden world.
type guarded struct {
	*brokertest.Broker
	t           *testing.T
	ctx         context.Context
	open, sasl  string // The listeners' addresses.
	world       accesswalk.World
	auditFile   string
	auditedSize int
}

func startGuarded(t *testing.T) *guarded {
	ctx, cancel := context.WithTimeout(t.Context(), 2*brokertest.Patience)
	t.Cleanup(cancel)
	g := &guarded{t: t, ctx: ctx, open: freeAddr(t), sasl: freeAddr(t), auditFile: filepath.Join(t.TempDir(), "audit.log")}
	settings := accesswalk.Settings()
	settings["listeners"] = "PLAINTEXT://" + g.open + ",SASL_PLAINTEXT://" + g.sasl
	settings["authorizer.class.name"], settings["super.users"] = "kafka.security.authorizer.AclAuthorizer", "User:root"
	settings["inter.broker.listener.name"] = "SASL_PLAINTEXT" // Or the listener alone would keep the users from brokers' APIs.
	settings["audit.log.file"] = g.auditFile
	provided := []string{"embedded", "delete", "compact"} // By brokertest.
	build := slices.DeleteFunc(modules(), func(m kernel.Module) bool { return slices.Contains(provided, m.Manifest().Name) })
	g.Broker = brokertest.Start(t, brokertest.Options{Modules: build, Settings: settings})
	g.world = accesswalk.Furnish(ctx, t, g.sasl)
	return g
}

func (g *guarded) must(err error) {
	g.t.Helper()
	if err != nil {
		g.t.Fatal(err)
	}
}

// connect logs in, or for no user comes in by the open listener.
func (g *guarded) connect(user string) *rawkafka.Conn {
	g.t.Helper()
	conn, err := rawkafka.Dial(g.ctx, g.open)
	if user != "" {
		g.must(errors.Join(err, conn.Close()))
		conn, err = accesswalk.Login(g.ctx, g.sasl, user)
	}
	g.must(err)
	g.t.Cleanup(func() { _ = conn.Close() })
	return conn
}

// audited returns what the audit log has gained since the last call.
func (g *guarded) audited() string {
	all, err := os.ReadFile(g.auditFile)
	g.must(err)
	fresh := string(all[g.auditedSize:])
	g.auditedSize = len(all)
	return fresh
}

// state spells out all that a request could change: the tree, the logs, the groups and the transactions.
func (g *guarded) state() string {
	var text strings.Builder
	session, err := g.Host().Session()
	g.must(err)
	for paths := []string{"/"}; len(paths) > 0; paths = paths[1:] {
		node, err := session.Get(g.ctx, paths[0])
		g.must(err)
		fmt.Fprintf(&text, "%s %d %.200q\n", paths[0], node.Modified, node.Data)
		children, err := session.Children(g.ctx, paths[0])
		g.must(err)
		for _, name := range children {
			paths = append(paths, path.Join(paths[0], name))
		}
	}
	requests := []kmsg.Request{&kmsg.MetadataRequest{Version: 12}, &kmsg.ListGroupsRequest{Version: 4}, &kmsg.ListTransactionsRequest{}}
	for _, topic := range g.Host().Image().Topics() {
		for _, earliestOrLatest := range []int64{-2, -1} {
			requests = append(requests, &kmsg.ListOffsetsRequest{Version: 3, ReplicaID: -1, Topics: []kmsg.ListOffsetsRequestTopic{
				{Topic: topic.Name, Partitions: []kmsg.ListOffsetsRequestTopicPartition{{Timestamp: earliestOrLatest}}},
			}})
		}
	}
	root := g.connect(accesswalk.Root)
	for _, req := range requests {
		resp, err := root.Do(g.ctx, req)
		g.must(err)
		g.must(json.NewEncoder(&text).Encode(resp))
	}
	return text.String()
}

// unchangedBy fails the test if the state differs after do.
func (g *guarded) unchangedBy(do func()) {
	before := g.state()
	do()
	for line := range strings.Lines(g.state()) {
		if !strings.Contains(before, line) {
			g.t.Errorf("a caller without rights brought this about: %s", line)
		}
		before = strings.Replace(before, line, "", 1)
	}
	if before != "" {
		g.t.Errorf("a caller without rights did away with:\n%s", before)
	}
}

// TestEveryAPIKeepsOutWhoHasNoRights sends each API of the table, in each version, a request that a super user
// could make.
func TestEveryAPIKeepsOutWhoHasNoRights(t *testing.T) {
	g := startGuarded(t)
	table, _ := kernel.Lookup[*api.Table](g.Host())
	cases, absent := g.world.Cases(), g.world
	absent.Prefix = accesswalk.Absent
	for _, e := range table.Entries() {
		g.wantCases(e, cases)
	}

	for _, c := range cases {
		if table.Entry(c.Key()) == nil {
			t.Fatalf("%s has a case, but is not served", c)
		}
	}

	g.unchangedBy(func() {
		// This comes first, since the audit log soon takes the walk for a flood.
		nobody := g.connect(accesswalk.Nobody)
		for _, c := range cases {
			g.wantAudited(nobody, table.Entry(c.Key()), c)
		}
		for _, e := range table.Entries() {
			g.wantClosedToStrangers(e, cases)
		}
		for _, conn := range []*rawkafka.Conn{nobody, g.connect("")} {
			for i, twin := range absent.Cases() {
				g.wantRefused(conn, table.Entry(twin.Key()), cases[i], twin)
			}
		}
	})

	// What was refused is no request that would have failed anyway.
	for _, c := range cases {
		g.wantServed(table.Entry(c.Key()), c)
	}
}

func (g *guarded) ask(conn *rawkafka.Conn, c accesswalk.Case, version int16) kmsg.Response {
	c.Request.SetVersion(version)
	resp, err := conn.Do(g.ctx, c.Request)
	if err != nil {
		g.t.Fatalf("%s v%d: %v", c, version, err)
	}
	return resp
}

// beforeLogin has the APIs that a client needs to log in.
var beforeLogin = []kmsg.Key{kmsg.ApiVersions, kmsg.SASLHandshake, kmsg.SASLAuthenticate}

func (g *guarded) wantCases(e *api.Entry, cases []accesswalk.Case) {
	switch {
	case slices.Contains(beforeLogin, e.Key), e.Key == klammwire.AdminCall: // The routes have a walk of their own.
		return
	case e.Public:
		g.t.Errorf("%s asks for no right: give it an access rule", e.Name())
	}
	for version := e.Min; version <= e.Max; version++ {
		if !slices.ContainsFunc(cases, func(c accesswalk.Case) bool { return c.Key() == e.Key && len(c.Versions(version, version)) > 0 }) {
			g.t.Errorf("%s v%d has no case: add one to internal/accesswalk", e.Name(), version)
		}
	}
}

// wantClosedToStrangers sends a request without logging in, on the listener that wants a login.
func (g *guarded) wantClosedToStrangers(e *api.Entry, cases []accesswalk.Case) {
	if slices.Contains(beforeLogin, e.Key) {
		return
	}
	req := e.NewRequest()
	if at := slices.IndexFunc(cases, func(c accesswalk.Case) bool { return c.Key() == e.Key }); at >= 0 {
		req = cases[at].Request
	}
	req.SetVersion(e.Max)
	conn, err := rawkafka.Dial(g.ctx, g.sasl)
	g.must(err)
	defer conn.Close()
	g.must(conn.Send(g.ctx, req))
	if answer, err := io.ReadAll(conn); len(answer) > 0 || err != nil && !errors.Is(err, syscall.ECONNRESET) {
		g.t.Errorf("%s before the login got %q and %v, want the connection closed", e.Name(), answer, err)
	}
}

// wantRefused sends a case, and its twin that names things which don't exist.
func (g *guarded) wantRefused(conn *rawkafka.Conn, e *api.Entry, c, twin accesswalk.Case) {
	var want []int16
	if c.Refusal != nil {
		want = []int16{c.Refusal.Code}
	}
	for _, version := range c.Versions(e.Min, e.Max) {
		resp := g.ask(conn, c, version)
		if got := accesswalk.Codes(resp); !slices.Equal(got, want) {
			g.t.Errorf("%s v%d has the error codes %v, want %v", c, version, got, want)
		}
		answer, twinAnswer := resp.AppendTo(nil), g.ask(conn, twin, version).AppendTo(nil)
		if bytes.Contains(twinAnswer, []byte(accesswalk.Hidden)) {
			g.t.Errorf("%s v%d leaks a name: %q", c, version, twinAnswer)
		} else if !bytes.Equal(bytes.ReplaceAll(answer, []byte(accesswalk.Hidden), []byte(accesswalk.Absent)), twinAnswer) {
			g.t.Errorf("%s v%d tells what exists from what doesn't:\n%q\n%q", c, version, answer, twinAnswer)
		}
	}
}

func (g *guarded) wantAudited(nobody *rawkafka.Conn, e *api.Entry, c accesswalk.Case) {
	g.audited()
	g.ask(nobody, c, slices.Max(c.Versions(e.Min, e.Max)))
	if lines := g.audited(); c.Refusal != nil || c.Mute {
		g.wantRefusalOfNobody(e.Name())
	} else if lines != "" {
		g.t.Errorf("%s only filters, yet the audit log gained %s", c, lines)
	}
}

// wantRefusalOfNobody looks at the whole audit log, since a refusal that repeats another is only counted.
func (g *guarded) wantRefusalOfNobody(action string) {
	all, err := os.ReadFile(g.auditFile)
	g.must(err)
	refusal := fmt.Sprintf(`"result":"refused","action":%q`, action)
	if !slices.ContainsFunc(strings.Split(string(all), "\n"), func(line string) bool {
		return strings.Contains(line, refusal) && strings.Contains(line, `"principal":"User:nobody","host":"127.0.0.1"`)
	}) {
		g.t.Errorf("the refusal of %s is not in the audit log", action)
	}
}

func (g *guarded) wantServed(e *api.Entry, c accesswalk.Case) {
	g.audited()
	resp := g.ask(g.connect(accesswalk.Root), c, slices.Max(c.Versions(e.Min, e.Max)))
	if len(accesswalk.Refusals(resp)) > 0 {
		g.t.Errorf("%s is refused to a super user", c)
	}
	change := fmt.Sprintf(`"result":"done","action":%q`, e.Name())
	if lines := g.audited(); strings.Contains(lines, change) != c.Changes || c.Changes && !strings.Contains(lines, `"principal":"User:root"`) {
		g.t.Errorf("%s makes a change: %t, yet the audit log gained %q", c, c.Changes, lines)
	}
}

func TestTheSecurityExampleMakesAnAdmin(t *testing.T) {
	readme, err := os.ReadFile("../../plugins/security/README.md")
	_, example, _ := strings.Cut(string(readme), "```properties\n")
	example, _, _ = strings.Cut(example, "```")
	file := filepath.Join(t.TempDir(), "server.properties")
	if err = errors.Join(err, os.WriteFile(file, []byte(example), 0o600)); err != nil {
		t.Fatal(err)
	}
	addr, log := boot(t, file)
	wantEveryKeyUsed(t, log)
	client, err := kgo.NewClient(kgo.SeedBrokers(addr), kgo.SASL(scram.Auth{User: "admin", Pass: "change-me"}.AsSha512Mechanism()))
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	if _, err := kadm.NewClient(client).CreateTopic(t.Context(), 1, 1, nil, "orders"); err != nil {
		t.Error(err)
	}
}
