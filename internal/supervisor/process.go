package supervisor

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/klamm/klamm/sdk/abi"
)

// A process is go-plugin's runner. The one that comes with it hands a child the broker's stdin, lets it outlive
// the broker, and misses its end while a grandchild holds its output open.
type process struct {
	cmd    *exec.Cmd
	config Config
	exited chan struct{}

	// go-plugin reads the handshake's line from this pipe. The child's other output goes to the log.
	handshake   *io.PipeReader
	toHandshake *io.PipeWriter
	shookHands  atomic.Bool
	otherKind   atomic.Bool

	mu        sync.Mutex
	pid       int
	killedFor error
	ended     string // How, once it has.
	lastWords string
	crashed   bool
}

func newProcess(config Config) *process {
	p := &process{cmd: &exec.Cmd{Path: config.Path, Args: []string{config.Path}, SysProcAttr: attributes(config.TidiesUp)}, config: config, exited: make(chan struct{})}
	p.handshake, p.toHandshake = io.Pipe()
	return p
}

func (p *process) Start(context.Context) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.killedFor != nil {
		return p.killedFor
	}
	theirs, lifeline, err := os.Pipe()
	if err != nil {
		return err
	}
	defer theirs.Close()
	stdout, stderr := &lines{each: p.printedOrShookHands}, &lines{each: p.complained}
	p.cmd.Stdout, p.cmd.Stderr, p.cmd.WaitDelay = stdout, stderr, time.Second
	p.cmd.ExtraFiles, p.cmd.Env = []*os.File{theirs}, append(p.cmd.Env, abi.LifelineKey+"=3")
	if err := p.cmd.Start(); err != nil {
		_ = lifeline.Close()
		if errors.Is(err, syscall.ENOEXEC) {
			return fmt.Errorf("%w: build it for this machine with %s", err, p.config.BuiltBy)
		}
		return err
	}
	p.pid = p.cmd.Process.Pid
	go func() {
		defer close(p.exited)
		_ = p.cmd.Wait()
		stdout.flush()
		stderr.flush()
		p.mu.Lock()
		defer p.mu.Unlock()
		p.killGroup() // What it started goes with it.
		p.ended = p.cmd.ProcessState.String()
		_, _ = lifeline.Close(), p.toHandshake.Close()
	}()
	return nil
}

// kill records the first reason that it is given while the process runs.
func (p *process) kill(reason error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.ended != "" {
		return
	}
	if p.killedFor == nil {
		p.killedFor = reason
	}
	if p.pid != 0 {
		p.killGroup()
		_ = p.cmd.Process.Kill() // It may have left its group.
	}
}

// doomed reports whether the process has ended, or is about to.
func (p *process) doomed() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.ended != "" || p.killedFor != nil
}

func (p *process) killGroup() { _ = syscall.Kill(-p.pid, syscall.SIGKILL) }

// fate says why a process that has exited or been killed did so.
func (p *process) fate() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case p.killedFor != nil:
		return fmt.Errorf("its process was killed, since %w", p.killedFor)
	case p.lastWords != "":
		return fmt.Errorf("its process ended (%s) after printing %.300q", p.ended, p.lastWords)
	}
	return fmt.Errorf("its process ended (%s)", p.ended)
}

func (p *process) printedOrShookHands(line string) {
	if strings.HasPrefix(line, "1|") && strings.Count(line, "|") >= 3 && p.shookHands.CompareAndSwap(false, true) {
		_, _ = io.WriteString(p.toHandshake, line+"\n")
		return
	}
	if !p.shookHands.Load() && strings.HasPrefix(line, p.config.Handshake.MagicCookieKey+"=") {
		p.otherKind.Store(true)
		return
	}
	p.printed(line)
}

func (p *process) printed(line string) { p.config.Logger().Info(line, "stream", "stdout") }

func (p *process) complained(line string) {
	p.config.Logger().Warn(line, "stream", "stderr")
	p.mu.Lock()
	defer p.mu.Unlock()
	// Go's last words are the first line of its crash report.
	if !p.crashed {
		p.lastWords, p.crashed = line, strings.HasPrefix(line, "panic: ") || strings.HasPrefix(line, "fatal error: ")
	}
}

func (p *process) Wait(context.Context) error {
	<-p.exited
	return nil
}

// Kill is go-plugin's, which comes after a failure that it reports itself.
func (p *process) Kill(context.Context) error {
	p.kill(nil)
	return nil
}

// ID is empty until the process has started.
func (p *process) ID() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.pid == 0 {
		return ""
	}
	return strconv.Itoa(p.pid)
}

func (p *process) Name() string                  { return p.cmd.Path }
func (p *process) Stdout() io.ReadCloser         { return p.handshake }
func (*process) Stderr() io.ReadCloser           { return io.NopCloser(strings.NewReader("")) }
func (*process) Diagnose(context.Context) string { return "" }

// PluginToHost refuses TCP, where any user of the machine could call the plugin.
func (*process) PluginToHost(network, address string) (string, string, error) {
	if network != "unix" {
		return "", "", fmt.Errorf("it listens on %.20q, and must use a Unix socket in the folder PLUGIN_UNIX_SOCKET_DIR", network)
	}
	return network, address, nil
}

func (*process) HostToPlugin(network, address string) (string, string, error) {
	return network, address, nil
}

const maxLine = 4 << 10

// lines hands on each line that is written to it, a long one in pieces.
type lines struct {
	each    func(string)
	pending []byte
}

func (l *lines) Write(b []byte) (int, error) {
	for rest := b; len(rest) > 0; {
		piece, _, ended := bytes.Cut(rest[:min(len(rest), maxLine-len(l.pending))], []byte{'\n'})
		l.pending, rest = append(l.pending, piece...), rest[len(piece):]
		if ended {
			rest = rest[1:]
		}
		if ended || len(l.pending) == maxLine {
			l.flush()
		}
	}
	return len(b), nil
}

func (l *lines) flush() {
	if line := bytes.TrimRight(l.pending, " \t\r"); len(line) > 0 {
		l.each(strings.ToValidUTF8(string(line), "?"))
	}
	l.pending = l.pending[:0]
}
