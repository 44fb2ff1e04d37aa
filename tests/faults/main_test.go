//go:build faults

// Package faults tries to make three real brokers lose what they have acknowledged. It runs in user, network and mount
// namespaces of its own, which vanish with it, so it needs Linux, unshare, nsenter and ip.
package faults

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/klamm/klamm/internal/process"
	"github.com/klamm/klamm/internal/realkafka"
	"github.com/klamm/klamm/internal/realklamm"
	"github.com/klamm/klamm/tests/internal/fixture"
)

var (
	faultCount = flag.Int("faults", 200, "how many faults must take effect, on both stores together; under -short, just each kind")
	seed       = flag.Uint64("seed", rand.Uint64N(1e9), "chooses the faults, their victims and their order")
	onlyKind   = flag.String("kind", "", "use only the kinds of fault that match this regular expression")
	trace      = flag.Bool("trace", false, "print the schedule as it unfolds")
	session    = flag.Duration("session", time.Second, "the brokers' session and lag time, in whole seconds; the load slows to match, which suits a busy machine")
	keep       = flag.Bool("keep", false, "keep the logs of a run that passes too")
)

// binaryVariable is set for the run inside the namespaces.
const binaryVariable = "KLAMM_FAULTS_BINARY"

var klamm = realklamm.Klamm(os.Getenv(binaryVariable))

func TestMain(m *testing.M) {
	var err error
	if klamm == "" {
		err = enterNamespaces()
	} else {
		err = prepareHub()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "the fault suite cannot run:", err)
		os.Exit(1)
	}
	defer os.RemoveAll(filepath.Dir(string(klamm)))
	m.Run()
}

// enterNamespaces does all that may need the machine's network, and then starts this program over without it.
func enterNamespaces() error {
	for _, tool := range []string{"unshare", "nsenter", "mount", "ip"} {
		if _, err := exec.LookPath(tool); err != nil {
			return fmt.Errorf("it needs Linux with util-linux and iproute2: %w", err)
		}
	}
	if _, err := realkafka.Install(context.Background(), realkafka.V3); err != nil {
		return err
	}
	dir, err := os.MkdirTemp("", "klamm-binary-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	binary, err := realklamm.Build(context.Background(), dir)
	if err != nil {
		return err
	}
	unshare, _ := exec.LookPath("unshare")
	return syscall.Exec(unshare, append([]string{"unshare", "--map-root-user", "--net", "--mount", "--"}, os.Args...),
		append(os.Environ(), binaryVariable+"="+string(binary)))
}

// prepareHub makes this namespace the router between the servers'. It refuses a network that is in use.
func prepareHub() error {
	interfaces, err := net.Interfaces()
	if err != nil {
		return err
	}
	if slices.ContainsFunc(interfaces, func(i net.Interface) bool { return i.Flags&net.FlagUp != 0 }) {
		return fmt.Errorf("%s is set, but this is no new network namespace", binaryVariable)
	}
	_, err = process.Output(process.Command(context.Background(), "ip", "link", "set", "lo", "up"))
	// A check of the reverse path would turn a cut in one direction into one in both.
	for key, value := range map[string]string{"ip_forward": "1", "conf/all/rp_filter": "0", "conf/default/rp_filter": "0"} {
		err = errors.Join(err, os.WriteFile("/proc/sys/net/ipv4/"+key, []byte(value), 0o644))
	}
	return errors.Join(err, os.Setenv("NO_PROXY", "*"))
}

func run(t *testing.T, program string, args ...string) {
	t.Helper()
	_, err := process.Output(process.Command(context.Background(), program, args...))
	fixture.Check(t, err)
}
