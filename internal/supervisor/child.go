package supervisor

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/go-plugin"
	"github.com/hashicorp/go-plugin/runner"
	"google.golang.org/grpc"
)

const (
	startTimeout = 10 * time.Second
	stopTimeout  = 2 * time.Second
)

// ErrOtherKind is an executable that answered the handshake's cookie by printing its own, as KEY=VALUE.
var ErrOtherKind = errors.New("it is another kind of plugin")

// A Child is one run of the executable.
type Child struct {
	Conn *grpc.ClientConn

	client  *plugin.Client
	process *process
}

// PID returns the child's process id.
func (c *Child) PID() int { return c.process.cmd.Process.Pid }

// Kill ends a child that has gone wrong, for the supervisor to start another.
func (c *Child) Kill(reason error) { c.process.kill(reason) }

// Lost is for a call whose connection broke. It makes sure that the child has ended, and returns why it did.
func (c *Child) Lost(err error) error {
	select {
	case <-c.process.exited:
	case <-time.After(stopTimeout):
		c.process.kill(fmt.Errorf("its connection broke: %w", err))
	}
	return c.process.fate()
}

// launch must run on a thread that outlives the child.
func launch(ctx context.Context, config Config) (*Child, error) {
	if err := verify(config.Path, config.Checksums); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, startTimeout, fmt.Errorf("it was not ready within %s", startTimeout))
	defer cancel()

	c := &Child{process: newProcess(config)}
	var socketDir string
	c.client = plugin.NewClient(&plugin.ClientConfig{
		HandshakeConfig:  config.Handshake,
		Plugins:          plugin.PluginSet{},
		AllowedProtocols: []plugin.Protocol{plugin.ProtocolGRPC},
		SkipHostEnv:      true,
		StartTimeout:     2 * startTimeout, // Ours comes first, and covers the greeting.
		UnixSocketConfig: &plugin.UnixSocketConfig{TempDir: socketRoot()},
		Logger:           hclog.NewNullLogger(),
		SyncStdout:       &lines{each: c.process.printed},
		SyncStderr:       &lines{each: c.process.complained},
		RunnerFunc: func(_ hclog.Logger, spec *exec.Cmd, dir string) (runner.Runner, error) {
			c.process.cmd.Env, socketDir = spec.Env, dir
			return c.process, nil
		},
	})
	spare := context.AfterFunc(ctx, func() { c.process.kill(context.Cause(ctx)) })
	err := c.connect(ctx, config)
	// The one connection is made. Without its socket nobody else can reach the child, and a kill -9 leaves no file.
	_ = os.RemoveAll(socketDir)
	if !spare() {
		err = context.Cause(ctx)
	}
	if err != nil {
		c.process.kill(err)
		c.stop()
		return nil, err
	}
	return c, nil
}

func (c *Child) connect(ctx context.Context, config Config) error {
	protocol, err := c.client.Client()
	switch {
	case err == nil:
		c.Conn = protocol.(*plugin.GRPCClient).Conn
		return config.Greet(ctx, c.Conn)
	case c.process.ID() == "":
		return err
	case c.process.otherKind.Load():
		return ErrOtherKind
	case strings.HasPrefix(err.Error(), "incompatible API version"):
		return fmt.Errorf("it was built for another ABI version (%w): build it again with this Klamm's %s", err, config.Library)
	case !c.process.shookHands.Load():
		return fmt.Errorf("no handshake came, so it may not be a %s (%s makes one): %w", config.Kind, config.BuiltBy, c.Lost(err))
	}
	return err
}

// stop asks the child to leave. go-plugin would wait for good for a frozen one's answer.
func (c *Child) stop() {
	late := time.AfterFunc(stopTimeout, func() { c.process.kill(errors.New("it did not stop")) })
	defer late.Stop()
	c.client.Kill()
}

// socketRoot avoids a temporary folder whose name is too long for a socket's, which has about 100 bytes.
func socketRoot() string {
	if dir := os.TempDir(); len(dir) <= 60 {
		return dir
	}
	return "/tmp"
}

func verify(path string, checksums []string) error {
	if len(checksums) == 0 {
		return nil
	}
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	hash := sha256.New()
	if _, err := io.Copy(hash, f); err != nil {
		return err
	}
	sum := hex.EncodeToString(hash.Sum(nil))
	if !slices.ContainsFunc(checksums, func(listed string) bool { return strings.EqualFold(listed, sum) }) {
		return fmt.Errorf("the file's SHA-256 checksum is %s, which plugin.checksums does not list: restore the file, or list it if you trust it", sum)
	}
	return nil
}
