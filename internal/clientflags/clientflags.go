// Package clientflags gives a command the flags with which Kafka's tools find a cluster, and a
// client that obeys them.
package clientflags

import (
	"cmp"
	"context"
	"fmt"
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
	dialTimeout    = 10 * time.Second
)

// Flags holds --bootstrap-server and --command-config.
type Flags struct{ servers, file string }

// Add declares the flags on cmd and its subcommands.
func Add(cmd *cobra.Command) *Flags {
	f := &Flags{}
	cmd.PersistentFlags().StringVar(&f.servers, "bootstrap-server", "", "`host:port` of one or more brokers, with commas between (default "+defaultServer+")")
	cmd.PersistentFlags().StringVar(&f.file, "command-config", "", "`file` of client properties")
	return f
}

// Run calls do with a client that has reached a broker, and closes it afterwards. The context ends
// after default.api.timeout.ms.
func (f *Flags) Run(ctx context.Context, do func(context.Context, *kgo.Client) error, opts ...kgo.Opt) error {
	settings, err := f.read()
	if err != nil {
		return fmt.Errorf("--command-config %s: %w", f.file, err)
	}
	common := []kgo.Opt{kgo.SeedBrokers(configtype.Split(settings.servers)...), kgo.ClientID(settings.clientID), kgo.DisableClientMetrics()}
	client, err := kgo.NewClient(slices.Concat(common, settings.security.options(), opts)...)
	if err != nil {
		return fmt.Errorf("--bootstrap-server %q: %w", settings.servers, err)
	}
	defer client.Close()
	ctx, cancel := context.WithTimeout(ctx, settings.timeout)
	defer cancel()
	if err := client.Ping(ctx); err != nil {
		return settings.security.explain(ctx, settings.servers, err)
	}
	return do(ctx, client)
}

type settings struct {
	servers, clientID string
	timeout           time.Duration
	security          security
}

func (f *Flags) read() (s settings, err error) {
	var file map[string]string
	if f.file != "" {
		data, err := os.ReadFile(f.file)
		if err != nil {
			return s, err
		}
		if file, err = properties.ParseMap(data); err != nil {
			return s, err
		}
	}
	get := func(name string) string { return strings.TrimSpace(file[name]) }
	s = settings{servers: cmp.Or(f.servers, get("bootstrap.servers"), defaultServer), clientID: cmp.Or(get("client.id"), "klamm"), timeout: defaultTimeout}
	if s.security, err = readSecurity(file); err != nil {
		return s, err
	}
	if text := get("default.api.timeout.ms"); text != "" {
		ms, err := strconv.ParseInt(text, 10, 32)
		if err != nil || ms <= 0 {
			return s, fmt.Errorf("default.api.timeout.ms is %q, but must be a positive number", text)
		}
		s.timeout = time.Duration(ms) * time.Millisecond
	}
	return s, nil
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
