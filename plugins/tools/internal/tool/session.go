package tool

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/klamm/klamm/internal/clientflags"
	"github.com/klamm/klamm/internal/configwire"
	"github.com/klamm/klamm/internal/human"
	"github.com/klamm/klamm/internal/wake"
)

// progressEvery is how long a command may be silent.
const progressEvery = 2 * time.Second

// A Session is one run of a command.
type Session struct {
	Flags *clientflags.Flags
	// Client is set inside [Session.Connect].
	Client *kgo.Client
	JSON   bool

	cmd      *cobra.Command
	out      *bufio.Writer
	failures []error
	// controller is the broker that the latest metadata names as such.
	controller int32

	mu    sync.Mutex // Guards standard error too.
	doing string
}

func newSession(cmd *cobra.Command, flags *clientflags.Flags, asJSON bool) *Session {
	return &Session{Flags: flags, JSON: asJSON, cmd: cmd, out: bufio.NewWriterSize(cmd.OutOrStdout(), 64<<10)}
}

func (s *Session) run(ctx context.Context, action func(context.Context, *Session) error) error {
	running, stop := context.WithCancel(ctx)
	var reporter sync.WaitGroup
	reporter.Go(func() {
		for start := time.Now(); wake.Sleep(running, progressEvery); {
			s.mu.Lock()
			if s.doing != "" {
				s.cmd.PrintErrf("[%v] %s\n", time.Since(start).Round(time.Second), s.doing)
			}
			s.mu.Unlock()
		}
	})
	err := action(ctx, s)
	stop()
	reporter.Wait()
	if err != nil {
		s.Fail(err)
	}
	if err := s.out.Flush(); err != nil {
		s.Fail(fmt.Errorf("write the output: %w", err))
	}
	if len(s.failures) == 0 {
		return nil
	}
	last := len(s.failures) - 1
	for _, failure := range s.failures[:last] {
		s.cmd.PrintErrf("klamm: %s\n", human.Text(failure.Error()))
	}
	return s.failures[last]
}

// Connect calls do with a client, and with a context that ends after default.api.timeout.ms.
func (s *Session) Connect(ctx context.Context, do func(context.Context) error) error {
	return s.connect(ctx, s.Flags.Run, do)
}

// Stream is like Connect, without the deadline.
func (s *Session) Stream(ctx context.Context, do func(context.Context) error) error {
	return s.connect(ctx, s.Flags.Stream, do)
}

type runner func(context.Context, func(context.Context, *kgo.Client) error, ...kgo.Opt) error

func (s *Session) connect(ctx context.Context, run runner, do func(context.Context) error) error {
	versions := kversion.Stable() // The versions after these name topics only by id.
	versions.SetMaxKeyVersion(kmsg.OffsetCommit.Int16(), 9)
	versions.SetMaxKeyVersion(kmsg.OffsetFetch.Int16(), 9)
	s.Doing("waiting for the cluster")
	return run(ctx, func(ctx context.Context, client *kgo.Client) error {
		s.Client = client
		return do(ctx)
	}, kgo.MaxVersions(versions))
}

// Given reports whether a flag is on the command line.
func (s *Session) Given(flag string) bool { return isGiven(s.cmd.Flags().Lookup(flag)) }

// Doing shows what has been printed so far, and sets what standard error is told while the work takes long.
func (s *Session) Doing(format string, args ...any) {
	_ = s.out.Flush() // The writer keeps its error for the last flush.
	s.mu.Lock()
	defer s.mu.Unlock()
	s.doing = fmt.Sprintf(format, args...)
}

// Text takes what Kafka's script would print. With --json it goes nowhere.
func (s *Session) Text() io.Writer {
	if s.JSON {
		return io.Discard
	}
	return s.out
}

// Printf writes to [Session.Text].
func (s *Session) Printf(format string, args ...any) { fmt.Fprintf(s.Text(), format, args...) }

// Emit prints the result if --json was given. A command calls it once.
func (s *Session) Emit(result any) {
	if !s.JSON {
		return
	}
	if err := human.JSON(s.out, result); err != nil {
		s.Fail(fmt.Errorf("write the output: %w", err))
	}
}

// Notef writes a line to standard error.
func (s *Session) Notef(format string, args ...any) {
	_ = s.out.Flush() // The writer keeps its error for the last flush.
	s.mu.Lock()
	defer s.mu.Unlock()
	s.cmd.PrintErrf(format+"\n", args...)
}

// Fail records the failure of one item among several, if err is one. The work goes on, and the command fails at its end.
func (s *Session) Fail(err error) {
	if err != nil {
		s.failures = append(s.failures, err)
	}
}

// Warn shows the warnings of a broker's config handlers, which the tagged fields of a response may hold.
func (s *Session) Warn(tags *kmsg.Tags) {
	answer, _ := configwire.Get[configwire.Response](tags)
	for _, warning := range answer.Warnings {
		s.Notef("Warning: %s", human.Text(warning))
	}
}

// Millis returns how long a broker may take over a request: somewhat less than the command will wait.
func Millis(ctx context.Context) int32 {
	if deadline, ok := ctx.Deadline(); ok {
		return int32(max(1, time.Until(deadline).Milliseconds()*9/10))
	}
	return int32(time.Minute.Milliseconds())
}

// Message returns an error's text, or "" for none.
func Message(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}

// ErrNoAnswer stands for an item that a response should have had.
var ErrNoAnswer = errors.New("the broker's answer leaves it out")
