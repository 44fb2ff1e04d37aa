//go:build interop

// Package tools compares Klamm's commands with Kafka's scripts, and runs the lines of old runbooks on a real ZooKeeper.
package tools

import (
	"bufio"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"strconv"
	"strings"
	"testing"

	"github.com/klamm/klamm/internal/process"
	"github.com/klamm/klamm/internal/realkafka"
	"github.com/klamm/klamm/tests/internal/fixture"
)

func TestMain(m *testing.M) { fixture.Main(m) }

// A result is how a command ended.
type result struct {
	code     int
	out, err string
}

// klamm runs a command of the binary.
func klamm(t *testing.T, input string, args ...string) result {
	t.Helper()
	var out, stderr strings.Builder
	cmd := process.Command(fixture.Context(t), string(fixture.Klamm(t)), args...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(input), &out, &stderr
	if err := cmd.Run(); !errors.As(err, new(*exec.ExitError)) {
		fixture.Check(t, err)
	}
	return result{cmd.ProcessState.ExitCode(), out.String(), stderr.String()}
}

// scripts runs Kafka 4's tools in one JVM, one at a time, since each start of one costs seconds.
type scripts struct {
	kafka    *realkafka.Kafka
	requests io.Writer
	answers  *bufio.Reader
}

func startScripts(t *testing.T) *scripts {
	kafka := fixture.Kafka(t, realkafka.V4)
	cmd := kafka.Command(t.Context(), "testdata/Scripts.java")
	cmd.Stderr = t.Output()
	requests, err := cmd.StdinPipe()
	fixture.Check(t, err)
	answers, err := cmd.StdoutPipe()
	fixture.Check(t, err)
	fixture.Check(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() }) // The end of the test's context has killed it.
	return &scripts{kafka, requests, bufio.NewReader(answers)}
}

// run takes the arguments that klamm does: "topics" is kafka-topics.sh.
func (s *scripts) run(t *testing.T, input string, args ...string) result {
	t.Helper()
	line := s.kafka.CommandLine("kafka-" + args[0])
	fields := append([]string{input, line[len(line)-1]}, args[1:]...)
	for i, field := range fields {
		fields[i] = base64.StdEncoding.EncodeToString([]byte(field))
	}
	_, err := fmt.Fprintln(s.requests, strings.Join(fields, ","))
	fixture.Check(t, err)
	answer, err := s.answers.ReadString('\n')
	fixture.Check(t, err)
	fields = strings.Split(strings.TrimSpace(answer), ",")
	if len(fields) != 3 {
		t.Fatalf("the JVM answered %q", answer)
	}
	code, codeErr := strconv.Atoi(fields[0])
	out, outErr := base64.StdEncoding.DecodeString(fields[1])
	stderr, errErr := base64.StdEncoding.DecodeString(fields[2])
	fixture.Check(t, errors.Join(codeErr, outErr, errErr))
	return result{code, string(out), string(stderr)}
}
