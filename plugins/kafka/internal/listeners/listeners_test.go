package listeners

import (
	"fmt"
	"net"
	"strings"
	"syscall"
	"testing"

	"github.com/klamm/klamm/kernel/config"
	"github.com/klamm/klamm/kernel/metadata"
)

// planOf takes settings separated by semicolons.
func planOf(settings string) (*Plan, error) {
	values := map[string]string{}
	for setting := range strings.SplitSeq(settings, ";") {
		if key, value, ok := strings.Cut(setting, "="); ok {
			values[key] = value
		}
	}
	live, err := config.NewLive(config.FromMap(values), config.Options{Keys: Keys()})
	if err != nil {
		return nil, err
	}
	return NewPlan(live.Current().Broker(), "box")
}

func TestPlans(t *testing.T) {
	const two = "listener.security.protocol.map=IN:PLAINTEXT, OUT:PLAINTEXT;"
	for settings, want := range map[string]string{
		"":                                      "[PLAINTEXT://localhost:9092] as [PLAINTEXT://localhost:9092] by PLAINTEXT, 0 warnings",
		"listeners=plaintext://:9092":           "[PLAINTEXT://:9092] as [PLAINTEXT://box:9092] by PLAINTEXT, 0 warnings",
		"listeners=PLAINTEXT://[::1]:1":         "as [PLAINTEXT://[::1]:1]",
		"advertised.listeners=PLAINTEXT://k:19": "[PLAINTEXT://:19] as [PLAINTEXT://k:19]",
		"port=19;host.name=h":                   "[PLAINTEXT://h:19] as [PLAINTEXT://h:19] by PLAINTEXT, 1 warnings",
		"port=19;advertised.host.name=k":        "[PLAINTEXT://:19] as [PLAINTEXT://k:19] by PLAINTEXT, 2 warnings",
		"advertised.port=20":                    "[PLAINTEXT://:9092] as [PLAINTEXT://box:20]",
		"port=19;listeners=PLAINTEXT://h:1":     "[PLAINTEXT://h:1] as [PLAINTEXT://h:1] by PLAINTEXT, 1 warnings",

		"listeners=PLAINTEXT://h:1,C://0.0.0.0:2;controller.listener.names=C":                                      "[PLAINTEXT://h:1] as [PLAINTEXT://h:1]",
		"listeners=PLAINTEXT://:1,C://:2;advertised.listeners=PLAINTEXT://k:1,C://k:2;controller.listener.names=c": "[PLAINTEXT://:1] as [PLAINTEXT://k:1]",
		"listeners=PLAINTEXT://0.0.0.0:1;advertised.listeners=PLAINTEXT://k:2":                                     "[PLAINTEXT://0.0.0.0:1] as [PLAINTEXT://k:2]",
		two + `listeners="IN://a:1", 'OUT://b:2'`:                                                                  "as [IN://a:1 OUT://b:2] by IN",
		two + "listeners=IN://a:1,OUT://b:2;inter.broker.listener.name=out":                                        "by OUT",
		two + "listeners=IN://a:1,OUT://b:2;advertised.listeners=IN://a:1":                                         "1 warnings",

		"listeners=PLAINTEXT://0.0.0.0:1":                                         "clients cannot connect to PLAINTEXT://0.0.0.0:1: set advertised.listeners",
		"advertised.listeners=PLAINTEXT://[::]:1":                                 "clients cannot connect",
		"listeners=PLAINTEXT://:1,SSL://:2":                                       "by PLAINTEXT",
		"listeners=PLAINTEXT://:1,SSL://:2;security.inter.broker.protocol=ssl":    "by SSL",
		"listeners=SSL://:1;security.inter.broker.protocol=PLAINTEXT":             "over listener SSL, which is SSL",
		"security.inter.broker.protocol=SSL;inter.broker.listener.name=PLAINTEXT": "which is PLAINTEXT",
		"security.inter.broker.protocol=SSL":                                      `"SSL" is not advertised`,
		"listeners=A://:1;listener.security.protocol.map=A:TLS":                   "must be one of PLAINTEXT, SSL",
		"listeners=A://:1":                                      "add A:PLAINTEXT or another to listener.security.protocol.map",
		"listeners=localhost:9092":                              "NAME://host:port",
		"listeners=PLAINTEXT://h:65536":                         "up to 65535",
		"listeners=PLAINTEXT://h:1 # mine":                      "NAME://host:port",
		"listeners=PLAINTEXT://:1,plaintext://:2":               "twice",
		"listeners=C://:2;controller.listener.names=C":          "no listener for clients",
		"inter.broker.listener.name=X":                          "choose among PLAINTEXT",
		"listeners=PLAINTEXT://:1;advertised.listeners=X://k:1": "listeners has only PLAINTEXT",
	} {
		p, err := planOf(settings)
		got := fmt.Sprint(err)
		if err == nil {
			got = fmt.Sprintf("%s as %s by %s, %d warnings", mapped(p.Listen, format), mapped(p.Advertise, format), p.InterBroker, len(p.Warnings))
		}
		if !strings.Contains(got, want) {
			t.Errorf("%s\n got: %s\nwant: %s", settings, got, want)
		}
	}
}

func bind(t *testing.T, settings string) (*Bound, error) {
	t.Helper()
	p, err := planOf(settings)
	if err != nil {
		t.Fatal(err)
	}
	b, err := p.Bind()
	if err == nil {
		t.Cleanup(b.Close)
	}
	return b, err
}

func TestLocalhostIsReachedByEitherAddressAtTheAdvertisedPort(t *testing.T) {
	hosts := []string{"127.0.0.1"}
	if l, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "[::1]:0"); err == nil {
		hosts = append(hosts, "::1")
		_ = l.Close()
	}
	b, err := bind(t, "listeners=PLAINTEXT://localhost:0")
	if err != nil {
		t.Fatal(err)
	}
	for _, host := range hosts {
		conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", metadata.Endpoint{Host: host, Port: b.Advertised[0].Port}.Address())
		if err != nil {
			t.Fatal(err)
		}
		_ = conn.Close()
	}
	_, err = bind(t, "listeners="+format(b.Advertised[0]))
	if got := fmt.Sprint(err); !strings.Contains(got, "already in use") || strings.Contains(got, "\n") {
		t.Errorf("a busy port gave: %s", got)
	}
}

func TestSocketsHaveTheirBuffersAndTheBrokersListenerIsReserved(t *testing.T) {
	b, err := bind(t, "listeners=PLAINTEXT://127.0.0.1:0,OUT://127.0.0.1:0;listener.security.protocol.map=OUT:PLAINTEXT;"+
		"socket.send.buffer.bytes=20000;socket.receive.buffer.bytes=30000")
	if err != nil || !b.Sockets[0].Reserved || b.Sockets[1].Reserved {
		t.Fatalf("%+v, %v", b, err)
	}
	raw, _ := b.Sockets[0].Listener.(*net.TCPListener).SyscallConn()
	_ = raw.Control(func(fd uintptr) {
		for option, want := range map[int]int{syscall.SO_SNDBUF: 20000, syscall.SO_RCVBUF: 30000} {
			// Linux doubles the size, for its own bookkeeping.
			if got, _ := syscall.GetsockoptInt(int(fd), syscall.SOL_SOCKET, option); got != want && got != 2*want {
				t.Errorf("option %d is %d, want %d", option, got, want)
			}
		}
	})
}

func FuzzAddresses(f *testing.F) {
	f.Add("a://h:1, 'B://[::1]:0'")
	f.Fuzz(func(t *testing.T, text string) {
		first, err := parseAddresses(strings.Split(text, ","))
		if again, errAgain := parseAddresses(mapped(first, format)); err == nil && (errAgain != nil || fmt.Sprint(again) != fmt.Sprint(first)) {
			t.Fatalf("%v was read back as %v, %v", first, again, errAgain)
		}
	})
}
