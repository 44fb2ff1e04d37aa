package process

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/klamm/klamm/internal/rawkafka"
)

// A Broker is a server that reads a server.properties and speaks Kafka's protocol: Klamm, or Kafka itself.
type Broker struct {
	Server
	ConfigFile string
	DataDir    string // log.dirs, unless a setting names another.
}

// NewBroker picks a free port and writes dir/server.properties. The settings are key=value lines; they follow, and so
// override, those for the listener and the data folder. The caller sets Command.
func NewBroker(name, dir string, settings ...string) (*Broker, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	if strings.ContainsAny(dir, `,\`) {
		return nil, fmt.Errorf("log.dirs can't name the folder %q: it has a comma or a backslash", dir)
	}
	addr, err := FreeAddr()
	if err != nil {
		return nil, err
	}
	b := &Broker{
		Server:     Server{Name: name, Addr: addr, Dir: dir, LogFile: filepath.Join(dir, "server.log"), Probe: rawkafka.Probe},
		ConfigFile: filepath.Join(dir, "server.properties"),
		DataDir:    filepath.Join(dir, "data"),
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return nil, err
	}
	if err := os.WriteFile(b.ConfigFile, nil, 0o644); err != nil {
		return nil, err
	}
	return b, b.Configure(slices.Concat([]string{"listeners=PLAINTEXT://" + addr, "log.dirs=" + b.DataDir}, settings)...)
}

// Configure sets key=value lines in the broker's file, for its next start.
func (b *Broker) Configure(settings ...string) error {
	text, err := os.ReadFile(b.ConfigFile)
	if err != nil {
		return fmt.Errorf("configure %s: %w", b.Name, err)
	}
	lines := slices.Collect(strings.Lines(string(text)))
	for _, setting := range settings {
		key, _, _ := strings.Cut(setting, "=")
		lines = slices.DeleteFunc(lines, func(line string) bool { return strings.HasPrefix(line, key+"=") })
		lines = append(lines, setting+"\n")
	}
	return os.WriteFile(b.ConfigFile, []byte(strings.Join(lines, "")), 0o644)
}
