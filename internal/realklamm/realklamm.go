// Package realklamm builds the klamm binary and runs it as a child process, for tests and benchmarks.
package realklamm

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/klamm/klamm/internal/process"
)

// Klamm is the path of a klamm binary.
type Klamm string

// Build compiles the binary into dir, without the debug information that doubles the time to link it.
// The working folder must be inside the module.
func Build(ctx context.Context, dir string) (Klamm, error) {
	binary, err := filepath.Abs(filepath.Join(dir, "klamm"))
	if err != nil {
		return "", err
	}
	// Go leaves an output alone that is up to date, and replaces any other. So the last binary saves most links.
	cache, _ := os.UserCacheDir()
	last := filepath.Join(cmp.Or(cache, dir), "klamm-under-test")
	_ = os.Link(last, binary)
	if _, err := process.Output(process.Command(ctx, "go", "build", "-ldflags=-w", "-o", binary, "github.com/klamm/klamm/cmd/klamm")); err != nil {
		return "", fmt.Errorf("build klamm: %w", err)
	}
	_ = os.Remove(last)
	_ = os.Link(binary, last)
	return Klamm(binary), nil
}

// Command prepares a short-lived command, such as "configs".
func (k Klamm) Command(ctx context.Context, args ...string) *exec.Cmd {
	return process.Command(ctx, string(k), args...)
}

// NewStandalone prepares a broker with id 1 in dir, on a free loopback port. It is not started. Settings are key=value lines.
func (k Klamm) NewStandalone(dir string, settings ...string) (*process.Broker, error) {
	return k.NewBroker(dir, 1, settings...)
}

// NewZooKeeperBroker prepares a member of the cluster at connect. It is not started.
func (k Klamm) NewZooKeeperBroker(dir string, id int, connect string, settings ...string) (*process.Broker, error) {
	return k.NewBroker(dir, id, append([]string{"zookeeper.connect=" + connect}, settings...)...)
}

// NewBroker prepares a broker whose settings choose its backend. It is not started.
func (k Klamm) NewBroker(dir string, id int, settings ...string) (*process.Broker, error) {
	broker, err := process.NewBroker(fmt.Sprint("Klamm broker ", id), dir, append([]string{fmt.Sprint("broker.id=", id), "admin.listener=127.0.0.1:0"}, settings...)...)
	if err != nil {
		return nil, err
	}
	broker.Command = []string{string(k), "serve", broker.ConfigFile}
	return broker, nil
}
