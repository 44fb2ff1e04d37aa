package zookeeper

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/klamm/klamm/coordination"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantErrorWith(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Fatalf("got error %v, want one with %q", err, text)
	}
}

func TestConnectStringIsReadAsKafkaReadsIt(t *testing.T) {
	for connect, want := range map[string][]string{
		"a:1":                  {"a:1", ""},
		"a":                    {"a:2181", ""},
		"a:1/":                 {"a:1", ""},
		"a:1, b ,c:3/kafka/eu": {"a:1", "b:2181", "c:3", "/kafka/eu"},
		"[::1],[::2]:5,/k":     {"[::1]:2181", "[::2]:5", "/k"},
	} {
		servers, chroot, err := parseConnect(connect)
		if got := slices.Concat(servers, []string{chroot}); err != nil || !slices.Equal(got, want) {
			t.Errorf("%q gave %q, %v; want %q", connect, got, err, want)
		}
	}
}

func TestBadConfigNamesItsFault(t *testing.T) {
	for want, config := range map[string]Config{
		"no host":         {Connect: "/kafka"},
		"chroot once":     {Connect: "a:1/kafka,b:1/kafka"},
		"no scheme":       {Connect: "zk://a:1"},
		"1 to 65535":      {Connect: "a:99999"},
		"too many colons": {Connect: "::1"},
		"no empty":        {Connect: "a:1/kafka/"},
		"longer than":     {Connect: "a/" + strings.Repeat("x", maxChrootBytes)},
		"add a login":     {Connect: "a", SetACL: true},
		"colon":           {Connect: "a", Digest: &Login{User: "a:b"}},
		"negative":        {Connect: "a", SessionTimeout: -1},
	} {
		_, err := New(config)
		wantErrorWith(t, err, want)
	}
}

// impostor listens where a ZooKeeper should, and greets every client with the same bytes.
func impostor(t *testing.T, greeting string) net.Listener {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	var group sync.WaitGroup
	t.Cleanup(func() { listener.Close(); group.Wait() })
	group.Go(func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			group.Go(func() {
				defer conn.Close()
				_, _ = io.WriteString(conn, greeting)
				_, _ = io.Copy(io.Discard, conn)
			})
		}
	})
	return listener
}

func TestConnectSaysWhyItFailed(t *testing.T) {
	closed := impostor(t, "")
	must(t, closed.Close())
	for want, server := range map[string]net.Listener{
		"connection refused": closed,
		"timeout":            impostor(t, ""),
		`starts with "HTTP"`: impostor(t, "HTTP/1.1 400 Bad Request\r\n\r\n"),
		"too short":          impostor(t, "\x00\x00\x00\x01x"),
	} {
		t.Run(want, func(t *testing.T) {
			t.Parallel()
			b, err := New(Config{Connect: server.Addr().String(), ConnectTimeout: 2 * time.Second})
			must(t, err)
			_, err = b.Connect(t.Context())
			wantErrorWith(t, err, want)
			wantErrorWith(t, err, "no session within 2s")
		})
	}
}

func TestConnectEndsWithItsContext(t *testing.T) {
	b, err := New(Config{Connect: impostor(t, "").Addr().String(), SessionTimeout: time.Hour})
	must(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	if _, err := b.Connect(ctx); !errors.Is(err, context.DeadlineExceeded) {
		t.Fatal(err)
	}
}

func FuzzSASLNeedsTheServersProof(f *testing.F) {
	reply := func(token string) []byte { return appendFrame(nil, appendFrame(make([]byte, 16), []byte(token))) }
	f.Add(append(reply(`realm="zk-sasl-md5",nonce="abc",charset=utf-8`), reply("rspauth=00")...))
	f.Fuzz(func(t *testing.T, replies []byte) {
		conn := struct {
			io.Reader
			io.Writer
		}{bytes.NewReader(replies), io.Discard}
		if logInBySASL(conn, Login{"kafka", "secret"}) == nil {
			t.Fatal("a server that can't know the password was believed")
		}
	})
}

func FuzzParseConnect(f *testing.F) {
	f.Add("a:1,[::1]/kafka")
	f.Fuzz(func(t *testing.T, connect string) {
		servers, chroot, err := parseConnect(connect)
		if err == nil && (len(servers) == 0 || coordination.ValidatePath(chroot+"/node") != nil) {
			t.Fatalf("got %q and chroot %q", servers, chroot)
		}
	})
}
