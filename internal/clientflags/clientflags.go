// Package clientflags gives a command the flags with which Kafka's tools find a cluster, and a
// client that obeys them.
package clientflags

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm/klamm/internal/configtype"
	"github.com/klamm/klamm/internal/properties"
)

const (
	defaultServer  = "localhost:9092"
	defaultTimeout = 60 * time.Second
	dialTimeout    = 5 * time.Second
)

// Flags holds --bootstrap-server, --zookeeper and --command-config.
type Flags struct {
	cmd                      *cobra.Command
	servers, file            string
	zooKeeper, zooKeeperFile string
	properties               []string
	timeout                  time.Duration
	wrap                     func(net.Conn) net.Conn
}

// Add declares the flags on cmd and its subcommands.
func Add(cmd *cobra.Command) *Flags {
	f := &Flags{cmd: cmd}
	set := cmd.PersistentFlags()
	set.StringVar(&f.servers, "bootstrap-server", "", "`host:port` of one or more brokers, with commas between (default "+defaultServer+")")
	set.StringVar(&f.file, "command-config", "", "`file` of client properties")
	set.StringArrayVar(&f.properties, "command-property", nil, "a client property as `key=value`, which wins over the file; may be repeated")
	set.StringVar(&f.zooKeeper, "zookeeper", "", "find the brokers in the ZooKeeper at `host:port/chroot`")
	set.StringVar(&f.zooKeeperFile, "zk-tls-config-file", "", "`file` of zookeeper.* settings, for a ZooKeeper with TLS or a login")
	f.Alias("broker-list", "bootstrap-server")
	return f
}

// Alias gives one of the flags that [Add] declared an older name, which the help leaves out.
func (f *Flags) Alias(old, name string) {
	alias := *f.cmd.PersistentFlags().Lookup(name)
	alias.Name, alias.Hidden = old, true
	f.cmd.PersistentFlags().AddFlag(&alias)
}

// SetTimeout overrides default.api.timeout.ms, for a command that has a flag for it.
func (f *Flags) SetTimeout(d time.Duration) { f.timeout = d }

// WrapConnections has the client use what wrap makes of each connection, above TLS.
func (f *Flags) WrapConnections(wrap func(net.Conn) net.Conn) { f.wrap = wrap }

// Run calls do with a client that has reached a broker, and closes it afterwards. The context ends
// after default.api.timeout.ms.
func (f *Flags) Run(ctx context.Context, do func(context.Context, *kgo.Client) error, opts ...kgo.Opt) error {
	return f.run(ctx, true, do, opts)
}

// Stream is like Run for work that has no end in time: default.api.timeout.ms bounds only the way to the first broker.
func (f *Flags) Stream(ctx context.Context, do func(context.Context, *kgo.Client) error, opts ...kgo.Opt) error {
	return f.run(ctx, false, do, opts)
}

func (f *Flags) run(ctx context.Context, bound bool, do func(context.Context, *kgo.Client) error, opts []kgo.Opt) error {
	settings, err := f.read()
	if err != nil {
		return err
	}
	ctx, giveUp := context.WithCancel(ctx)
	defer giveUp()
	bounded, cancel := context.WithTimeout(ctx, settings.timeout)
	defer cancel()
	if f.zooKeeper != "" && f.servers == "" {
		if settings.servers, err = f.findBrokers(bounded, settings.security.protocol()); err != nil {
			return err
		}
	}
	d := &dialer{security: settings.security, giveUp: giveUp, wrap: f.wrap}
	client, err := kgo.NewClient(slices.Concat(settings.options(d), opts)...)
	if err != nil {
		return fmt.Errorf("--bootstrap-server %q: %w", settings.servers, err)
	}
	defer client.Close()
	if err := client.Ping(bounded); err != nil {
		if err = settings.security.explain(bounded, settings.servers, err); f.zooKeeper != "" && f.servers == "" {
			return fmt.Errorf("%w That address is what ZooKeeper has from the broker's advertised.listeners; --bootstrap-server takes another", sentence{err})
		}
		return err
	}
	d.client.Store(client)
	if bound {
		ctx = bounded
	}
	err = do(ctx, client)
	switch verdict, last := d.verdict.Load(), d.lastFailure.Load(); {
	case verdict != nil && (err != nil || !bound): // A stream takes the end of its context for an order to stop.
		return *verdict
	case errors.Is(err, context.DeadlineExceeded) && last != nil:
		return fmt.Errorf("no answer within %v: %w", settings.timeout, *last)
	case errors.Is(err, context.DeadlineExceeded):
		return fmt.Errorf("no answer within %v (%w); the client property default.api.timeout.ms sets that time", settings.timeout, err)
	}
	return err
}

// A sentence is an error that more text can follow.
type sentence struct{ error }

func (s sentence) Error() string {
	if text := s.error.Error(); !strings.HasSuffix(text, "?") {
		return text + "."
	}
	return s.error.Error()
}

type settings struct {
	servers, clientID string
	timeout           time.Duration
	security          security
}

// options makes kgo, whose pauses suit a long-lived client, quick to try again.
func (s settings) options(d *dialer) []kgo.Opt {
	options := []kgo.Opt{
		kgo.SeedBrokers(configtype.Split(s.servers)...), kgo.ClientID(s.clientID), kgo.DisableClientMetrics(), kgo.Dialer(d.dial),
		kgo.MetadataMinAge(10 * time.Millisecond), kgo.RequestRetries(40),
		kgo.RetryBackoffFn(func(tries int) time.Duration { return min(time.Millisecond<<min(tries, 9), 500*time.Millisecond) }),
	}
	if s.security.sasl != nil {
		options = append(options, kgo.SASL(s.security.sasl))
	}
	return options
}

// Properties returns the client properties: those of --command-config, and over them those of --command-property.
func (f *Flags) Properties() (map[string]string, error) {
	all := map[string]string{}
	if f.file != "" {
		data, err := os.ReadFile(f.file)
		if err == nil {
			all, err = properties.ParseMap(data)
		}
		if err != nil {
			return nil, fmt.Errorf("--command-config %s: %w", f.file, err)
		}
	}
	for _, pair := range f.properties {
		name, value, ok := strings.Cut(pair, "=")
		if !ok {
			return nil, errors.New("write each client property as key=value")
		}
		all[strings.TrimSpace(name)] = value
	}
	return all, nil
}

func (f *Flags) read() (s settings, err error) {
	all, err := f.Properties()
	if err != nil {
		return s, err
	}
	source := "client properties"
	if len(f.properties) == 0 {
		source = "--command-config " + f.file
	}
	get := func(name string) string { return strings.TrimSpace(all[name]) }
	s = settings{servers: cmp.Or(f.servers, get("bootstrap.servers"), defaultServer), clientID: cmp.Or(get("client.id"), "klamm"), timeout: defaultTimeout}
	s.servers = withoutListenerNames(s.servers)
	if s.security, err = readSecurity(all); err != nil {
		return s, fmt.Errorf("%s: %w", source, err)
	}
	if text := get("default.api.timeout.ms"); text != "" {
		ms, err := strconv.ParseInt(text, 10, 32)
		if err != nil || ms <= 0 {
			return s, fmt.Errorf("%s: default.api.timeout.ms is %q, but must be a positive number", source, text)
		}
		s.timeout = time.Duration(ms) * time.Millisecond
	}
	s.timeout = cmp.Or(f.timeout, s.timeout)
	return s, nil
}

// withoutListenerNames turns PLAINTEXT://host:port, which Kafka's clients take, into host:port.
func withoutListenerNames(servers string) string {
	all := configtype.Split(servers)
	for i, server := range all {
		if _, address, ok := strings.Cut(server, "://"); ok {
			all[i] = address
		}
	}
	return strings.Join(all, ",")
}

// Error returns a broker's error with its message first, or nil for code 0.
func Error(code int16, message *string) error {
	wire := kerr.TypedErrorForCode(code)
	if wire == nil {
		return nil
	}
	text := wire.Description
	if message != nil && *message != "" {
		text = *message
	}
	return &brokerError{text + " (" + wire.Message + ")", wire}
}

type brokerError struct {
	text string
	code *kerr.Error
}

func (e *brokerError) Error() string { return e.text }
func (e *brokerError) Unwrap() error { return e.code }
