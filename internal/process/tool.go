package process

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"
)

// Environ is our environment without the variables that would configure a broker behind a test's back.
func Environ() []string {
	return slices.DeleteFunc(os.Environ(), func(pair string) bool {
		return strings.HasPrefix(pair, "KAFKA_") || strings.HasPrefix(pair, "KLAMM_") || strings.HasPrefix(pair, "CLUSTER_ID=")
	})
}

// Command prepares a short-lived program, which is killed when ctx ends.
func Command(ctx context.Context, program string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Env, cmd.SysProcAttr, cmd.WaitDelay = Environ(), attributes(), 5*time.Second
	return cmd
}

// Output runs cmd and returns its standard output. An error quotes the command and all that it printed.
func Output(cmd *exec.Cmd) (string, error) {
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); err != nil {
		return stdout.String(), fmt.Errorf("%s: %w\n%s%s", cmd, err, &stdout, &stderr)
	}
	return stdout.String(), nil
}
