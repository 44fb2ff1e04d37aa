//go:build interop

// Package shipping builds and installs Klamm as its users do, outside the checkout, and runs the result.
package shipping

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm/klamm/internal/process"
	"github.com/klamm/klamm/internal/realklamm"
	"github.com/klamm/klamm/tests/internal/fixture"
)

func TestMain(m *testing.M) { fixture.Main(m) }

// buildPatience allows for compiling every library.
const buildPatience = 20 * time.Minute

// run returns what a command that must succeed prints. Leading words such as A=b are its environment.
func run(t *testing.T, dir string, words ...string) string {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), buildPatience)
	defer cancel()
	cmd := process.Command(ctx, "env", words...)
	cmd.Dir = dir
	out, err := process.Output(cmd)
	fixture.Check(t, err)
	return out
}

func checkout(t *testing.T) string {
	root, err := filepath.Abs("../..")
	fixture.Check(t, err)
	return root
}

// repository returns the URL of a new git repository that holds the checkout's files as they are now.
func repository(t *testing.T) string {
	dir := t.TempDir()
	git := "git --git-dir=" + dir + " --work-tree=. -c user.name=test -c user.email=test@localhost -c commit.gpgsign=false "
	run(t, dir, "git", "init", "--quiet", "--bare", "--initial-branch=main")
	run(t, checkout(t), "sh", "-ec", "git ls-files -z --cached --others --exclude-standard | "+git+"update-index -z --add --remove --stdin; "+git+"commit -qm test")
	return "file://" + dir
}

// serve starts a binary, and shows that it takes a record, gives it back, and keeps a commit.
func serve(t *testing.T, binary string, settings ...string) *process.Broker {
	t.Helper()
	b, err := realklamm.Klamm(binary).NewStandalone(t.TempDir(), append(settings, "offsets.topic.num.partitions=1")...)
	fixture.Check(t, err)
	fixture.Start(t, &b.Server)
	fixture.CreateTopic(t, b.Addr, "orders", 1, 1)
	fixture.Produce(t, fixture.Client(t, b.Addr), &kgo.Record{Topic: "orders", Value: []byte("hello")})
	fixture.Commit(t, b.Addr, "readers", "orders", 1)
	if got := fixture.ReadAll(t, b.Addr, "orders"); len(got) != 1 || string(got[0].Value) != "hello" {
		t.Fatalf("read %v", got)
	}
	return b
}

func readFile(t *testing.T, name string) string {
	t.Helper()
	text, err := os.ReadFile(name)
	fixture.Check(t, err)
	return string(text)
}

func only(t *testing.T, pattern string) string {
	t.Helper()
	found, _ := filepath.Glob(pattern)
	if len(found) != 1 {
		t.Fatalf("%s matches %s", pattern, strings.Join(found, ", "))
	}
	return found[0]
}
