// Package process runs servers as child processes, for tests and benchmarks. A server can be stopped, killed, frozen and
// started again on the same port and folder. On Linux it dies with its parent, however that ends.
package process

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"time"
)

// A Server is a program that listens on a port. Set the fields, then call Start.
type Server struct {
	Name    string   // Names the server in errors.
	Addr    string   // Where it listens.
	Command []string // The program and its arguments; read at each Start.
	Env     []string // Added to Environ.
	Dir     string   // The working folder.
	LogFile string   // Every run appends its standard output and error here.

	// Probe returns nil once the server serves. Start calls it over and over.
	Probe func(ctx context.Context, addr string) error

	mu      sync.Mutex
	current *run
}

// A run is one life of a server.
type run struct {
	process *os.Process
	done    chan struct{}
	err     error // Set before done closes.
}

// Start launches the server and waits until it serves. If it exits or ctx ends first, no process is left and the error
// quotes the end of the log.
func (s *Server) Start(ctx context.Context) error {
	if err := s.Launch(); err != nil {
		return err
	}
	if err := s.AwaitReady(ctx); err != nil {
		s.Kill()
		return err
	}
	return nil
}

// Launch starts the process without waiting for it to serve.
func (s *Server) Launch() error {
	if s.Running() {
		return fmt.Errorf("%s is already running", s.Name)
	}
	log, err := os.OpenFile(s.LogFile, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	if err != nil {
		return fmt.Errorf("start %s: %w", s.Name, err)
	}
	defer log.Close()
	cmd := exec.Command(s.Command[0], s.Command[1:]...)
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = s.Dir, append(Environ(), s.Env...), log, log
	cmd.SysProcAttr = attributes()

	r := &run{done: make(chan struct{})}
	started := make(chan error)
	go func() {
		// The death signal follows the thread that forked, so that thread must live as long as the child.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		defer close(r.done)
		err := cmd.Start()
		r.process = cmd.Process
		started <- err
		if err == nil {
			r.err = cmd.Wait()
		}
	}()
	if err := <-started; err != nil {
		return fmt.Errorf("start %s: %w", s.Name, err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.current = r
	return nil
}

// AwaitReady waits until Probe passes. It is late by a twentieth of the wait at most, so it can time a start.
func (s *Server) AwaitReady(ctx context.Context) error {
	r, began := s.run(), time.Now()
	for {
		attempt, cancel := context.WithTimeout(ctx, 2*time.Second)
		err := s.Probe(attempt, s.Addr)
		cancel()
		if err == nil {
			return nil
		}
		select {
		case <-r.done:
			return fmt.Errorf("%s ended before it served (%s):\n%s", s.Name, outcome(r.err), s.LogTail())
		case <-ctx.Done():
			return fmt.Errorf("%s does not serve: %w (last probe: %w):\n%s", s.Name, context.Cause(ctx), err, s.LogTail())
		case <-time.After(min(max(time.Since(began)/20, time.Millisecond), 100*time.Millisecond)):
		}
	}
}

func outcome(err error) string {
	if err == nil {
		return "exit status 0"
	}
	return err.Error()
}

// Stop sends SIGTERM and waits for the exit, which must be a clean one. If ctx ends first it kills the server.
func (s *Server) Stop(ctx context.Context) error {
	if !s.Running() {
		return nil
	}
	if err := errors.Join(s.signal(syscall.SIGTERM), s.signal(syscall.SIGCONT)); err != nil {
		return err
	}
	err := s.Wait(ctx)
	const jvmAfterSIGTERM = 128 + int(syscall.SIGTERM)
	if exit, ok := errors.AsType[*exec.ExitError](err); err == nil || ok && exit.ExitCode() == jvmAfterSIGTERM {
		return nil
	}
	s.Kill()
	return fmt.Errorf("stop %s: %w:\n%s", s.Name, err, s.LogTail())
}

// Kill is kill -9. It returns once the process is gone, and does nothing to a server that isn't running.
func (s *Server) Kill() {
	if r := s.run(); r != nil {
		_ = r.process.Kill() // Fails only if it has ended already.
		<-r.done
	}
}

// Freeze returns once the process is suspended. Its connections stay open and its port still accepts.
func (s *Server) Freeze() error {
	if err := s.signal(syscall.SIGSTOP); err != nil || !s.Running() {
		return err
	}
	return awaitStopped(s.PID())
}

// Thaw undoes Freeze.
func (s *Server) Thaw() error { return s.signal(syscall.SIGCONT) }

// Wait returns how the last run ended: nil, or an *exec.ExitError. If ctx ends first it returns the cause.
func (s *Server) Wait(ctx context.Context) error {
	r := s.run()
	select {
	case <-r.done:
		return r.err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// Running reports whether a process is alive, even if frozen.
func (s *Server) Running() bool {
	r := s.run()
	if r == nil {
		return false
	}
	select {
	case <-r.done:
		return false
	default:
		return true
	}
}

// PID is the process id of the last run.
func (s *Server) PID() int { return s.run().process.Pid }

// Log returns all that the server has printed, in every run.
func (s *Server) Log() string {
	text, err := os.ReadFile(s.LogFile)
	if err != nil {
		return err.Error()
	}
	return string(text)
}

// LogTail returns the last 60 lines of Log.
func (s *Server) LogTail() string {
	lines := strings.SplitAfter(s.Log(), "\n")
	return strings.Join(lines[max(0, len(lines)-60):], "")
}

func (s *Server) run() *run {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.current
}

func (s *Server) signal(signal syscall.Signal) error {
	if err := s.run().process.Signal(signal); err != nil && !errors.Is(err, os.ErrProcessDone) {
		return fmt.Errorf("signal %s: %w", s.Name, err)
	}
	return nil
}
